"""A kernel without PTX is only timed, comes last, and cannot fail the run. The emulator's made-up clock times it."""

import numpy as np
import pytest

from tests.clockwork import Timer
from workbench.capture.launch import CapturedKernel, Snapshot, without_ptx
from workbench.devices.emulator import Emulator
from workbench.measure.call_choice import ChosenCall, RecordedKernel, open_profilers
from workbench.measure.pipeline import PENDING_AT_FIRST
from workbench.model.errors import DeviceError
from workbench.model.profile import CLOSED, OWN_PTX, Kernel, Run, SampledCall, Shape
from workbench.protocol.messages import Settings
from workbench.worker.analysis import ExperimentRunner

HEADER = ".version 8.0\n.target sm_90\n.address_size 64\n"
ADD = """.visible .entry add(.param .u64 given, .param .u64 total) {
    .reg .b64 a, b; .reg .b32 x, y;
    ld.param.u64 a, [given]; ld.param.u64 b, [total];
    ld.global.u32 x, [a]; ld.global.u32 y, [b]; add.u32 y, y, x; st.global.u32 [b], y;
    ret;
}"""
SHAPE, BUFFERS = Shape((1, 1, 1), (1, 1, 1)), (range(2**40, 2**40 + 4), range(2**41, 2**41 + 4))


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("workbench.measure.changed_memory.module_header", lambda _: HEADER)
    return Timer(Emulator("H100"))


def analyse(clock, *compilers):
    device, recorded, events = clock.gpu.emulator, [], []
    for compiler in compilers:
        loaded = device.load(HEADER + ADD, "add")
        ptx = without_ptx("no PTX") if compiler == CLOSED else lambda: HEADER + ADD
        captured = CapturedKernel("add", compiler, "", SHAPE, loaded.resources, None, ptx, None, False, compiler)
        params = tuple(buffer.start.to_bytes(8, "little") for buffer in BUFFERS)
        snapshot = Snapshot(device, loaded, params, BUFFERS, ("given", "total"), (np.ones(4, np.uint8),) * 2)
        kernel = Kernel(compiler, compiler, 1, "", SHAPE, loaded.resources, compiler=compiler, pending=PENDING_AT_FIRST)
        recorded.append(RecordedKernel(kernel, ChosenCall(captured, snapshot, SampledCall(1, 1.0, 1), 1000)))
    profilers, runner = open_profilers(recorded, device.info), ExperimentRunner(Settings(), clock, events.append)
    list(runner.analyse(Run("0", "t", "t", device.info, ""), profilers, pauses=False))
    return runner, profilers, events[-1].run.kernels


def test_it_is_timed_and_only_the_buffers_that_it_changes_are_restored(clock):
    runner, [profiler], [kernel] = analyse(clock, CLOSED)
    assert (set(kernel.timings), kernel.pending, kernel.missing["counting"]) == ({"cold", "warm"}, (), "no PTX")
    assert (profiler.replay.carried, runner.had_tolerated_fault) == ([1], False)


def test_its_fault_costs_only_its_own_figures(clock, monkeypatch):
    def fault(*_):
        monkeypatch.setattr(clock.gpu.emulator, "synchronize", fault)
        raise DeviceError("an illegal memory access was encountered")

    monkeypatch.setattr("workbench.measure.replay.find_changed_buffers", fault)
    runner, _, [closed, other] = analyse(clock, CLOSED, OWN_PTX)
    assert runner.had_tolerated_fault and not closed.pending
    assert closed.missing["replay"] == "the replay of closed faulted, so it needs memory that gpuwb could not copy"
    assert other.ablation and other.value("gld_transactions") == 2
