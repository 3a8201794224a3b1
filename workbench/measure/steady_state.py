"""Separates a run's start-up from the part that repeats, and finds its step."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.program.overlap import split_at_idle
from workbench.analysis.program.totals import group_indices
from workbench.measure.spans import Spans, Times
from workbench.model.timeline import HOST, Activity, Events

LEAST_CALLS = 4  # of a kernel that marks the steps: one step to warm up, and two whole ones
MOST_OF_THE_WORK = 0.7  # of the launches and of the GPU's time must lie in a loop, for its step to be the program's
OUTLIER = 3  # times the longest step in the middle: an early or a last step that took so long is not the loop's
LAST_STEPS = 3
LONG_STEP_NS = 10_000_000  # a step must take so long, and longer than any copying in it, to be slow for its own work
RARE_SHARE = 0.1  # of the steps
SAMPLES = 32


class SteadyPart(NamedTuple):
    """The spans of a run that count as its steady state, and the steps that they hold."""

    spans: Spans
    steps_ns: Times  # each step's time; empty if no step was found
    samples_ns: tuple[int, ...] = ()
    loop_steps: int = 0  # with those that are not steady

    def count_slow_steps(self) -> int:
        """Count the steps that took over twice the median, or give 0 if they hold under a tenth of the time."""
        if not len(self.steps_ns):
            return 0
        slow_ns = self.steps_ns[self.steps_ns > 2 * np.median(self.steps_ns)]
        return len(slow_ns) if 10 * slow_ns.sum() >= self.steps_ns.sum() else 0


@dataclass
class _Calls:
    """The calls of all the kernels of one name."""

    first_ns: int
    last_ns: int = 0
    count: int = 0
    time_ns: int = 0


def find_steady_part(
    chunks: Sequence[bytes],
    names: Sequence[str],
    start_up: Spans,
    tuning: Spans,
    first_lines: Mapping[int, Sequence[Hashable]],
) -> SteadyPart | None:
    """The steady part of a timeline, or None if the GPU did nothing.

    `names` gives each kernel id's name, since a loop may change a kernel's launch shape. `start_up` holds the spans in
    which the host was seen importing, compiling or auto-tuning, and `tuning` those in which the GPU's work was an
    auto-tuner's. `first_lines` gives, by kernel id, the lines that made its first calls.
    """
    calls: dict[str, _Calls] = {}
    overhead, compiling, work_ns = [], [start_up, tuning], []
    for events in _leave_out_tuning(chunks, tuning):
        starts, what = events["start_ns"], events["what"]
        ends = starts + events["duration_ns"]
        is_overhead = (what == Activity.CAPTURING) | (what == Activity.UNRECORDED)
        overhead.append(Spans.merge(starts[is_overhead], ends[is_overhead]))
        compiling.append(Spans.merge(starts[what == Activity.COMPILING], ends[what == Activity.COMPILING]))
        if (on_gpu := events["stream"] != HOST).any():
            work_ns += [int(starts[on_gpu][0]), int(ends[on_gpu].max())]
        for kernel_id, places in group_indices(what).items():
            if kernel_id >= 0:
                found = calls.setdefault(names[kernel_id], _Calls(int(starts[places[0]])))
                found.first_ns = min(found.first_ns, int(starts[places[0]]))
                found.last_ns = max(found.last_ns, int(starts[places[-1]]))
                found.count += len(places)
                found.time_ns += int(events["duration_ns"][places].sum())
    if not work_ns:
        return None
    overhead_spans, setting_up = Spans.union(overhead), Spans.union(compiling)
    left_out = Spans.union([overhead_spans, setting_up])
    if marker := _choose_marker(calls, left_out):
        marker_ids = [number for number, name in enumerate(names) if name == marker]
        edges_ns = np.concatenate(
            [item["start_ns"][np.isin(item["what"], marker_ids)] for item in _leave_out_tuning(chunks, tuning)]
        )
        if len(marker_ids) == 1:
            edges_ns = edges_ns[:: _count_calls_in_step(first_lines.get(marker_ids[0], ()))]
        firsts_ns = np.array([found.first_ns for found in calls.values()])
        part = _keep_steady_steps(edges_ns[1:], overhead_spans, setting_up, firsts_ns, chunks)
        if part.spans.total_ns:
            return part._replace(loop_steps=len(edges_ns))
    spans = Spans.merge(work_ns[:1], work_ns[-1:]).without(left_out)
    return SteadyPart(spans, np.empty(0, np.int64)) if spans.total_ns else None


def _leave_out_tuning(chunks: Sequence[bytes], tuning: Spans) -> Iterator[Events]:
    """Yield the timeline in parts, without the GPU's work that started while an auto-tuner was timing kernels."""
    for events in split_at_idle(chunks):
        is_tuning = (tuning.covered_ns(events["start_ns"], events["start_ns"] + 1) > 0) & (events["stream"] != HOST)
        yield events.compress(~is_tuning) if is_tuning.any() else events


def _choose_marker(calls: dict[str, _Calls], left_out: Spans) -> str | None:
    """The name of a kernel that is called once a step. A step is the number of calls that most kernels share.

    There is none if the program has several loops, and none of them holds most of the work and of their time.
    """

    def measure_loops(kernels: Iterable[_Calls]) -> int:
        loops = [item for item in kernels if item.count >= LEAST_CALLS]
        spans = Spans.merge([item.first_ns for item in loops], [item.last_ns for item in loops])
        return spans.without(left_out).total_ns

    in_loops_ns = measure_loops(calls.values())
    total_count, total_ns = sum(item.count for item in calls.values()), sum(item.time_ns for item in calls.values())
    votes: dict[int, float] = defaultdict(float)
    for item in calls.values():
        for count in (item.count - 1, item.count, item.count + 1):  # a kernel may also run once before the loop
            votes[count] += 1 + item.time_ns / total_ns
    repeated = [name for name, item in calls.items() if item.count >= LEAST_CALLS]
    for name in sorted(repeated, key=lambda name: (-round(votes[calls[name].count], 6), calls[name].count))[:16]:
        marker = calls[name]
        inside = [
            item for item in calls.values() if item.last_ns >= marker.first_ns and item.first_ns <= marker.last_ns
        ]
        shares = sum(item.count for item in inside) / total_count, sum(item.time_ns for item in inside) / total_ns
        if min(shares) >= MOST_OF_THE_WORK and measure_loops(inside) >= MOST_OF_THE_WORK * in_loops_ns:
            return name
    return None


def _count_calls_in_step(lines: Sequence[Hashable]) -> int:
    """Find after how many calls a kernel's launching lines repeat, as they do when a step swaps two buffers."""
    lines = lines[2:]  # calls before the loop
    periods = range(1, len(lines) // 2 + 1)
    return next((period for period in periods if lines[period:] == lines[:-period]), 1)


def _keep_steady_steps(
    edges_ns: Times, overhead_spans: Spans, setting_up: Spans, first_calls_ns: Times, chunks: Sequence[bytes]
) -> SteadyPart:
    """Drop the steps that were setting up, or that gpuwb disturbed. What happens in most steps is part of the loop."""
    starts_ns, ends_ns = edges_ns[:-1], edges_ns[1:]
    overheads_ns = overhead_spans.covered_ns(starts_ns, ends_ns)
    steps_ns = ends_ns - starts_ns - overheads_ns
    has_first_call = np.diff(np.searchsorted(np.sort(first_calls_ns), edges_ns)) > 0
    early, is_disturbed = max(3, len(steps_ns) // 10), overheads_ns > 0
    if len(steps_ns) > early:  # a rare kernel is copied at most of its calls, whose steps may be the costly ones
        is_long = steps_ns > np.maximum(overheads_ns, max(LONG_STEP_NS, OUTLIER * np.median(steps_ns)))
        if is_long.mean() < RARE_SHARE:
            is_disturbed[early:] &= ~is_long[early:]
    kept = np.ones(len(steps_ns), bool)
    for unusual in (has_first_call, setting_up.covered_ns(starts_ns, ends_ns) > 0, is_disturbed):
        if np.count_nonzero(kept & ~unusual) >= max(1, np.count_nonzero(kept) / 4):
            kept &= ~unusual
    pause = _find_last_pause(steps_ns, kept, early)
    if pause is not None and 2 * _measure_gpu_work(chunks, *edges_ns[pause : pause + 2]) < steps_ns[pause]:
        kept[pause:] = False
    if (later_ns := steps_ns[early:][kept[early:]]).size >= early:
        for slow in np.flatnonzero(steps_ns[:early] > OUTLIER * later_ns.max())[-1:]:
            kept[: slow + 1] = False
    spans = Spans.merge(starts_ns[kept], ends_ns[kept]).without(overhead_spans)
    return SteadyPart(spans, steps_ns[kept], _sample_steps(steps_ns, kept))


def _find_last_pause(steps_ns: Times, kept: NDArray[np.bool_], early: int) -> int | None:
    """Find a lone long step among the last few, such as the wait before a final evaluation with the same kernels."""
    middle_ns = steps_ns[early:-LAST_STEPS][kept[early:-LAST_STEPS]]
    if middle_ns.size < early:
        return None
    slow = np.flatnonzero(steps_ns[-LAST_STEPS:] > max(LONG_STEP_NS, OUTLIER * middle_ns.max()))
    return len(steps_ns) - LAST_STEPS + int(slow[0]) if len(slow) == 1 else None


def _measure_gpu_work(chunks: Sequence[bytes], start_ns: int, end_ns: int) -> int:
    """Add up the time of the kernels and copies that start in a span."""
    total_ns = 0
    for events in split_at_idle(chunks):
        is_inside = (events["start_ns"] >= start_ns) & (events["start_ns"] < end_ns) & (events["stream"] != HOST)
        total_ns += int(events["duration_ns"][is_inside].sum())
    return total_ns


def _sample_steps(steps_ns: Times, kept: NDArray[np.bool_]) -> tuple[int, ...]:
    """The mean step in each of a few equal runs of steps.

    A step that was dropped counts as the median, so that a sample is of the same steps in every run of the program.
    """
    if not kept.any():
        return ()
    filled_ns = np.where(kept, steps_ns, np.median(steps_ns[kept])) if len(kept) > SAMPLES else steps_ns[kept]
    return tuple(int(part.mean()) for part in np.array_split(filled_ns, min(SAMPLES, len(filled_ns))))
