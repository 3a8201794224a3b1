"""What the trace loses is counted and stated, and the profile still saves."""

import asyncio
import types

import numpy as np
import pytest

from workbench.devices.gpu.cupti import KERNEL, _join_in_launch_order, is_timed
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError
from workbench.model.file import load, save
from workbench.model.timeline import Activity, unpack
from workbench.protocol.messages import Settings
from workbench.session.session import Session

PROGRAM = """
import numpy as np
from numba import cuda
from tests.clockwork import KERNEL, Clockwork

@cuda.jit
def double(values):
    values[cuda.grid(1)] *= 2

tracer, values = Clockwork.latest, cuda.to_device(np.ones(64))
for _ in range(3):
    double[2, 32](values)
"""
LOSE_RECORDS = """
tracer.dropped = 5
for start, end in ((0, 0), (2**62, 2**62 + 9)):  # no times, and times on another clock
    spoilt = np.zeros(1, KERNEL)
    spoilt["start"], spoilt["end"] = start, end
    tracer.records.append(spoilt)
"""


def run_and_save(body, clockwork, folder):
    async def run():
        session = Session(Settings(python=clockwork))
        try:
            await session.run(str(folder / "program.py"))
        finally:
            await session.close()
        return session.profile

    (folder / "program.py").write_text(PROGRAM + body)
    save(asyncio.run(run()), folder / "saved.gpuwb")
    return load(folder / "saved.gpuwb").runs[0]


def test_dropped_and_untimed_records_are_counted(clockwork, tmp_path):
    run = run_and_save(LOSE_RECORDS, clockwork, tmp_path)
    assert (run.error, run.lost_records, run.kernels[0].calls) == (None, 7, 3)
    assert "lost the times of 7 records" in run.notes[0]


def test_the_stretch_that_another_profiler_took_is_named(clockwork, tmp_path):
    run = run_and_save("tracer.taken_over = True\ndouble[1, 64](values)", clockwork, tmp_path)
    assert (run.error, run.trace_lost, "took CUPTI over" in run.notes[0]) == (None, True, True)
    assert (run.kernels[0].calls, bool(run.kernels[0].verdict)) == (3, True)
    assert (run.kernels[1].calls, run.kernels[1].value("total_time_ns")) == (1, None)
    events = unpack(run.timeline.chunks)
    [lost], last = events[events["what"] == Activity.UNRECORDED], events[events["what"] == 0][-1]
    assert lost["start_ns"] == last["start_ns"] + last["duration_ns"]


def records(*times_ns):
    found = np.zeros(len(times_ns), KERNEL)
    found["start"], found["end"] = zip(*times_ns, strict=True)
    return found


def test_a_kernel_shorter_than_a_tick_of_the_clock_is_kept():
    joined = _join_in_launch_order([records((5, 5), (0, 0), (7, 0), (7, 9))], KERNEL)
    assert is_timed(joined).tolist() == [True, False, False, True]


def test_a_batch_of_replays_that_loses_a_record_is_made_again():
    def time_batch(*batches):
        gpu, left = types.SimpleNamespace(synchronize=lambda: None), list(batches)
        timer = Timer(gpu, types.SimpleNamespace(take=lambda: (left.pop(0), None)))
        timer._wake = lambda: None
        return timer.durations_ns(lambda: [lambda: None] * 2)

    assert time_batch(records((1, 3)), records((1, 3), (0, 0)), records((1, 3), (4, 9))) == [2, 5]
    with pytest.raises(DeviceError, match="timed 1 kernels where gpuwb launched 2"):
        time_batch(*[records((1, 3))] * 4)
