import ctypes
import functools
import sys
from pathlib import Path

import pytest

from tests.sshd import sshd


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session")
def device():
    """The GPU where there is one, and otherwise the emulator. Numba is pointed at it."""
    from workbench.capture.compiled import adapt_numba
    from workbench.worker.devices import open_device
    from workbench.worker.protocol import Settings

    adapt_numba()
    return open_device(Settings("auto" if has_gpu() else "emulator"), lambda *_: None)[0]


@pytest.fixture(scope="session")
def timer(device):
    from workbench.measure.timing import Timer

    return Timer(device)


@pytest.fixture(scope="session")
def capture(device):
    """Calls a function, and gives what was captured of its launches."""
    from workbench.capture.recorder import Recorder

    def run(function, host_bytes=None):
        recorder = Recorder(device, host_bytes=host_bytes)
        with recorder.recording():
            function()
        device.synchronize()
        return recorder.captured

    return run


@pytest.fixture(scope="session")
def subject(capture):
    """Launches a kernel once, and gives it ready for the experiments."""
    from workbench.measure.subject import Subject

    def launch(kernel, grid, block, arguments):
        [captured] = capture(lambda: kernel[grid, block](*arguments))
        return Subject(captured, captured.snapshots[0].open())

    return launch


@pytest.fixture(scope="session")
def row_of(device, request):
    """Calls a function that launches one kernel, and gives its row as the worker has it once the run has ended."""
    from workbench.measure.runs import gather_rows
    from workbench.model.profile import Run
    from workbench.worker.execution import Execution
    from workbench.worker.protocol import Scope

    def run(function):
        timer = request.getfixturevalue("timer") if has_gpu() else None
        execution = Execution(device, timer, Scope(), Run("", "", "", device.info, ""), lambda _: None)
        with execution.watching():
            function()
        [row] = gather_rows(execution.finish()[1], device.info)
        return row

    return run


@pytest.fixture(autouse=True)
def private_folders(tmp_path_factory, monkeypatch):
    """Nothing goes into the home folder of whoever runs the tests."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def clockwork_in(folder):
    """A path for `--python`, whose worker has made-up times."""
    path, worker = folder / "python", Path(__file__).with_name("clockwork.py")
    path.write_text(f'#!/bin/sh\nNUMBA_CUDA_LOW_OCCUPANCY_WARNINGS=0 exec "{sys.executable}" -P -u "{worker}" "$@"\n')
    path.chmod(0o755)
    return str(path)


@pytest.fixture(scope="session")
def clockwork(tmp_path_factory):
    return clockwork_in(tmp_path_factory.mktemp("clockwork"))


@pytest.fixture(scope="session")
def login(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as words:
        yield words
