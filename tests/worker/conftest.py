import asyncio
import textwrap

import pytest

from workbench.protocol.messages import Settings
from workbench.session.session import Session

PRELUDE = """\
import os, sys, time
import numpy as np
from numba import cuda
import workbench

@cuda.jit
def double(values):
    values[cuda.grid(1)] *= 2

def launch(n=64):
    values = cuda.to_device(np.ones(n, np.float32))
    double[n // 32, 32](values)
    return values.copy_to_host()
"""


@pytest.fixture
def script(tmp_path):
    def write(body, name="program.py"):
        (tmp_path / name).write_text(PRELUDE + textwrap.dedent(body))
        return str(tmp_path / name)

    return write


@pytest.fixture
def profile():
    """Gives the profile of some targets, and all that they printed."""

    async def run(*targets, overrides=None, arguments=(), **settings):
        printed = []
        session = Session(Settings(**settings), output=printed.append)
        try:
            for target in targets:
                await session.run(target, overrides, arguments)
        finally:
            await session.close()
        return session.profile, "".join(printed)

    return lambda *targets, **options: asyncio.run(run(*targets, **options))
