"""A short run's processes work side by side, and import only what they need."""

import subprocess
import sys

import numpy as np
import pytest
from numba import cuda

from tests.conftest import has_gpu
from tests.waiting import wait_until
from workbench.measure.replay import disassemble_ahead
from workbench.model.profile import Run
from workbench.protocol.messages import KernelLaunched, Scope
from workbench.ptx import sass
from workbench.recorder import run_recorder

on_emulator = pytest.mark.skipif(has_gpu(), reason="on a GPU, no tool runs beside the program")


def make_kernel(amount):
    @cuda.jit
    def add(values):
        values[cuda.grid(1)] += amount

    return add


def list_announced(device, function, **scope):
    events = []
    recorder = run_recorder.RunRecorder(device, None, Scope(**scope), Run("", "", "", device.info, ""), events.append)
    with recorder.watching():
        function()
    return [event for event in events if isinstance(event, KernelLaunched)]


@on_emulator
def test_only_the_first_few_kernels_that_are_kept_are_announced_and_each_once(device, monkeypatch):
    monkeypatch.setattr(run_recorder, "MOST_ANNOUNCED", 2)
    kernels, values = [make_kernel(amount) for amount in (1, 2, 3)], cuda.to_device(np.zeros(2))

    def launch_all():
        for kernel in kernels:
            for threads in (1, 1, 2):
                kernel[1, threads](values)

    entries = [kernel.compile("void(float64[::1])").entry_name for kernel in kernels[:2]]
    assert [event.entry for event in list_announced(device, launch_all)] == entries
    assert list_announced(device, launch_all, kernels=("other",)) == []


@on_emulator
def test_a_replay_shares_the_disassembly_that_began_at_the_launch(device, replay_of, monkeypatch):
    cubins, read_sass = [], sass.read_sass
    monkeypatch.setattr(sass, "read_sass", lambda cubin: cubins.append(cubin) or read_sass(cubin))
    kernel, values = make_kernel(4), cuda.to_device(np.zeros(1))
    replay = replay_of(kernel, 1, 1, [values])
    [event] = list_announced(device, lambda: kernel[1, 1](values))
    ahead = disassemble_ahead(event.ptx, event.entry, event.max_registers)
    assert replay.sass.result() is ahead.result()
    assert len(cubins) == 1


@on_emulator
def test_nvdisasm_starts_while_the_program_still_runs(profile, script):
    body = """
        import contextlib, glob
        from concurrent.futures import ThreadPoolExecutor

        def worker_runs_nvdisasm():
            for path in glob.glob("/proc/[0-9]*/stat"):
                with contextlib.suppress(OSError), open(path, "rb") as file:  # a process may just have ended
                    fields = file.read().split()
                    if fields[1:2] == [b"(nvdisasm)"] and int(fields[3]) == os.getppid():
                        return True

        def wait_for_nvdisasm():
            limit_s = time.monotonic() + 60
            while not worker_runs_nvdisasm() and time.monotonic() < limit_s:
                time.sleep(0.005)
            return time.monotonic() < limit_s

        with ThreadPoolExecutor() as pool:  # nvdisasm may have ended by the time that the launch returns
            seen = pool.submit(wait_for_nvdisasm)
            launch()
        print(seen.result())
    """
    assert profile(script(body))[1] == "True\n"


@on_emulator
def test_a_program_that_dies_while_ptxas_runs_leaves_no_files(profile, script, tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    body = """
        import glob
        from workbench.recorder.run_recorder import RunRecorder

        def announce_and_die(self, captured, announce=RunRecorder.launching):
            announce(self, captured)
            limit_s = time.monotonic() + 2
            while not glob.glob("*/kernel.ptx", root_dir=os.environ["TMPDIR"]) and time.monotonic() < limit_s:
                time.sleep(0.001)
            os.kill(os.getpid(), 9)

        RunRecorder.launching = announce_and_die
        launch()
    """
    assert "signal" in profile(script(body))[0].runs[0].error
    wait_until(lambda: not any((tmp_path / "temporary").iterdir()), 20)


@pytest.mark.parametrize(
    ("module", "unneeded"),
    [("workbench.cli.headless", "rich"), ("workbench.recorder.target_runner", "workbench.analysis.findings")],
)
def test_a_process_starts_without_what_only_the_report_needs(module, unneeded):
    subprocess.run([sys.executable, "-c", f"import sys, {module}; sys.exit({unneeded!r} in sys.modules)"], check=True)
