"""Kernels that do nothing, whose figures are zeros."""

import subprocess
import sys

import pytest

from tests.ui.stories import LARGE, watching
from workbench.model.file import load
from workbench.ui.pages import PAGES

pytest.importorskip("numba")

SCRIPT = """
import numpy as np
from numba import cuda


@cuda.jit
def nothing():
    pass


@cuda.jit
def double(a):
    i = cuda.grid(1)
    if i < a.size:
        a[i] *= 2


for _ in range(3):
    nothing[1, 32]()
double[1, 32](cuda.device_array(0, np.float32))
"""


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.slow_except("True")
async def test_kernels_that_do_nothing_are_analysed_and_shown_on_every_page(timed, clockwork, tmp_path):
    (tmp_path / "idle.py").write_text(SCRIPT)
    device = ["--python", clockwork] if timed else ["--device", "emulator"]
    command = [sys.executable, "-m", "workbench", "run", "idle.py", "-o", "idle.gpuwb", *device]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "RuntimeWarning" not in done.stdout + done.stderr

    profile = load(tmp_path / "idle.gpuwb")
    nothing, double = profile.runs[0].kernels
    assert (nothing.sampled.time_share, double.sampled.time_share) == (1, 1)
    assert nothing.value("inst_executed") > 0 and not double.value("gld_transactions")

    async with watching(profile, size=LARGE) as user:
        for name in "nothing", "double":
            for number in range(2, len(PAGES) + 1):
                await user.press(str(number))
                await user.sees_no(r"\b(nan|inf)\b")
            await user.press("2")
            await user.sees(name)
            await user.press("right")
