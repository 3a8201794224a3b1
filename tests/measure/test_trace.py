from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.profiles import DEVICE
from workbench.analysis.program import overlap
from workbench.analysis.program.overlap import covered_ns, shared_ns
from workbench.analysis.program.totals import total_events
from workbench.capture.launch import CapturedKernel
from workbench.devices.gpu.cupti import COPY, KERNEL
from workbench.measure.call_choice import choose_calls, join_trace, open_profilers
from workbench.measure.trace import Trace
from workbench.model.errors import WorkbenchError
from workbench.model.file import load, save
from workbench.model.names import short_name
from workbench.model.profile import Copies, Profile, Resources, Run, Shape, Timeline
from workbench.model.timeline import EVENT, Activity, pack, unpack

NAMES = ["_Z4axpyPfi", "plain"]


def records(layout, rows, **constant):
    """Each row gives a start, an end, a stream, and a kernel's name or a copy's kind."""
    found = np.zeros(len(rows), layout)
    for name, column in zip(
        ("start", "end", "streamId", "name" if layout == KERNEL else "copyKind"), zip(*rows, strict=True), strict=False
    ):
        found[name] = column
    for name, value in constant.items():
        found[name] = value
    return found


def traced_run():
    trace = Trace(1000)
    shape = {"gridX": 1, "blockX": (32, 1, 1), "registersPerThread": 16}
    trace.note(Activity.COMPILING, 1000, 1150)
    trace.add(
        records(KERNEL, [(1200, 1600, 7, 0)], **shape), records(COPY, [(1100, 1250, 7, 1)], bytes=64), NAMES, 1600
    )
    trace.add(records(KERNEL, [(1400, 1800, 9, 1), (1900, 1950, 7, 0)], **shape), records(COPY, []), NAMES, 2000)
    run = trace.finish(Run("0", "t", "t", DEVICE, "2027-01-01"))
    return replace(
        run, kernels=tuple(row.kernel for row in open_profilers(choose_calls(join_trace(trace, []), run), DEVICE))
    )


def test_copies_made_at_the_driver_find_their_calls_and_namesakes_are_kept_apart():
    shape = Shape((1, 1, 1), (32, 1, 1))
    first, second = (
        CapturedKernel("plain", "plain", "", shape, Resources(16), None, str, None, False, calls=1, alias=alias)
        for alias in ("", "plain 2")
    )
    first.unplaced, second.unplaced = {13: "third call", 99: "not traced yet"}, {14: "second call"}
    trace = Trace(0, aliases={11: "plain 2", 14: "plain 2"})
    for correlations in [10, 11, 12], [13, 14]:
        rows = [(100 * at, 100 * at + at, 7, 1) for at in correlations]
        kernels = records(KERNEL, rows, gridX=1, blockX=(32, 1, 1), correlationId=correlations)
        trace.add(kernels, records(COPY, []), NAMES, 2000)
    joined = join_trace(trace, [first, second])
    assert [(item.captured, item.work.tolist()) for item in joined] == [(first, [10, 12, 13]), (second, [11, 14])]
    assert (first.snapshots, second.snapshots) == ({2: "third call"}, {1: "second call"})
    assert first.unplaced == {99: "not traced yet"}


def test_overlap_is_counted_once_and_shared_equally():
    run = traced_run()
    assert run.timeline.split_ns == {"kernels": 650, "copies": 100, "compiling": 100, "capturing": 0, "idle": 150}
    assert (run.busy_ns, run.span_ns, run.timeline.kernel_streams) == (650, 750, 2)
    assert run.timeline.copies == {"to_device": Copies(1, 64, 150)}
    names = ("total_time_ns", "busy_time_ns", "min_time_ns", "mean_time_ns", "max_time_ns")
    figures = [(kernel.name, kernel.calls, *map(kernel.value, names)) for kernel in run.kernels]
    assert figures == [("axpy", 2, 450, 350, 50, 225, 400), ("plain", 1, 400, 300, 400, 400, 400)]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 20)), min_size=1, max_size=12))
def test_shares_equal_those_found_instant_by_instant(spans):
    starts, durations = np.array(spans).T
    running = (np.arange(60) >= starts[:, None]) & (np.arange(60) < (starts + durations)[:, None])
    assert covered_ns(starts, durations) == running.any(axis=0).sum()
    assert shared_ns(starts, durations) == pytest.approx((running / running.sum(axis=0).clip(1)).sum(axis=1))


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 200), st.integers(1, 20), st.integers(-7, 2), st.integers(0, 2)), max_size=6),
        max_size=8,
    )
)
def test_figures_are_the_same_however_the_events_are_cut_up(parts):
    parts = [np.array([(start * 500, time * 500, *rest) for start, time, *rest in part], EVENT) for part in parts]
    chunks, whole = tuple(map(pack, parts)), np.concatenate([np.empty(0, EVENT), *parts])
    with mock.patch.object(overlap, "STRETCH", 1):
        found = list(overlap.split_at_idle(chunks))
        assert total_events.__wrapped__(chunks) == total_events.__wrapped__((pack(whole),))
    assert sorted(event for part in found for event in part.tolist()) == sorted(whole.tolist())
    assert overlap.split_ns(found, 10**6) == overlap.split_ns([whole], 10**6)


def test_a_timeline_is_saved_whole_and_a_damaged_one_is_refused(tmp_path):
    run, path = traced_run(), tmp_path / "run.gpuwb"
    save(Profile((run,)), path)
    events = unpack(load(path).runs[0].timeline.chunks)
    assert events[events["what"] >= 0].tolist() == [(200, 400, 0, 0), (400, 400, 1, 1), (900, 50, 0, 0)]
    damaged = [
        replace(run, kernels=run.kernels[:1]),
        replace(run, timeline=replace(run.timeline, wall_ns=10)),
        replace(run, timeline=replace(run.timeline, chunks=run.timeline.chunks[:1])),
        replace(run, timeline=Timeline((b"not zlib",), 1)),
    ]
    for each in damaged:
        with pytest.raises(WorkbenchError, match="its timeline"):
            save(Profile((each,)), path)


@pytest.mark.parametrize(
    ("full", "short"),
    [
        ("cupy_add__float32_float32_float32", "cupy_add__float32_float32_float32"),
        ("ns::(anonymous namespace)::scale<float, 4>(float*, int)", "scale"),
        (
            "at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, char*>(int)",
            "vectorized_elementwise_kernel<CUDAFunctor_add>",
        ),
        ("reduce(my_op_state*)", "reduce"),
    ],
)
def test_cpp_names_are_shortened_to_what_the_kernel_does(full, short):
    assert short_name(full) == short
