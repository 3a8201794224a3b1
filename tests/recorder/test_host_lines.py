"""The sampler names the user's line, in a real process."""

import asyncio
import sys

import pytest

from workbench.capture.user_code import is_user_file
from workbench.protocol.messages import Scope, Settings
from workbench.session.session import Session

PROGRAM = """import threading, time
import numpy as np
from numba import cuda

@cuda.jit
def double(values):
    values[cuda.grid(1)] *= 2

def prepare():
    time.sleep(0.02)

def loop():
    values = cuda.to_device(np.ones(64))
    for _ in range(25):
        double[2, 32](values)
        prepare()
"""


def profile_of(body, settings, folder):
    async def run():
        session = Session(settings)
        try:
            await session.run(str(folder / "program.py"))
        finally:
            await session.close()
        return session.profile.runs[0]

    (folder / "program.py").write_text(PROGRAM + body)
    return asyncio.run(run())


@pytest.mark.parametrize("body", ["loop()", "thread = threading.Thread(target=loop)\nthread.start()\nthread.join()"])
def test_the_innermost_line_of_the_working_thread_comes_first(body, clockwork, tmp_path):
    run = profile_of(body, Settings(python=clockwork), tmp_path)
    first = max(run.host_lines, key=lambda line: line.cost_ns)
    assert (first.file, first.line, first.function) == ("program.py", 10, "prepare")
    assert [line.number for line in run.kernels[0].launched_from] == [15]
    assert run.steady.steps


def test_a_wait_for_a_pool_is_not_charged_to_a_thread_outside_it(clockwork, tmp_path):
    body = """
from concurrent.futures import ThreadPoolExecutor
threading.Thread(target=lambda: time.sleep(600), daemon=True).start()
with ThreadPoolExecutor(1) as pool:
    def prepare(): pool.submit(time.sleep, 0.02).result()
    loop()
"""
    run = profile_of(body, Settings(python=clockwork), tmp_path)
    assert max(run.host_lines, key=lambda line: line.cost_ns).function == "prepare"


def test_skip_counts_the_launches_of_other_libraries(clockwork, tmp_path):
    body = """
from tests.clockwork import Clockwork
from workbench.model.profile import Shape
cuda.synchronize()
for _ in range(10):
    Clockwork.latest.record("library_kernel", Shape((1, 1, 1), (32, 1, 1)), 0)
"""
    run = profile_of(body, Settings(python=clockwork, scope=Scope(skip_launches=7)), tmp_path)
    assert [(kernel.name, kernel.calls) for kernel in run.kernels] == [("library_kernel", 3)]


def test_a_folder_that_pip_installed_into_is_not_the_users_code(tmp_path, monkeypatch):
    (tmp_path / "site" / "library-1.0.dist-info").mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site"), str(tmp_path / "mine")])
    assert not is_user_file(str(tmp_path / "site" / "library" / "core.py"))
    assert is_user_file(str(tmp_path / "mine" / "core.py"))
