"""Compares kernels or runs that this worker holds: their times, in turn, and their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.analysis.compare.ratio import is_steady, replays_stand_for
from workbench.measure.interleaved import WeightedReplays, sample_replays, sample_reruns, time_interleaved
from workbench.measure.profiler import KernelProfiler
from workbench.measure.timing import TimedLaunch, Timer
from workbench.measure.verify import Outputs, compare_outputs, replay_outputs
from workbench.model.errors import UsageError
from workbench.model.profile import Cache, InterleavedTiming, ResultRef, Run

PRECISION, LIMIT_S = 0.002, 0.5


@dataclass
class RetainedRun:
    """A run that has ended, with its launches."""

    run: Run
    rows: list[KernelProfiler]
    returned: Outputs | None = None
    tolerance: float | None = None
    again: Callable[[], int] | None = None  # runs a study once more, and gives its busy time

    @property
    def replayable(self) -> list[KernelProfiler]:
        return [row for row in self.rows if row.subject]

    @property
    def largest(self) -> KernelProfiler | None:
        return max(self.replayable, key=lambda row: row.kernel.value("total_time_ns") or 0, default=None)

    @property
    def held_bytes(self) -> int:
        return sum(row.subject.launch.held_bytes for row in self.rows if row.subject)

    @property
    def adds_up(self) -> bool:
        """Whether replays can give its busy time."""
        return replays_stand_for(self.run) and all(row.subject for row in self.rows if is_steady(row.kernel))

    def results(self) -> Outputs:
        return self.returned or replay_outputs([row.subject for row in self.rows if row.subject])

    def legs(self, timer: Timer) -> WeightedReplays:
        return [(replay_of(row, timer), row.kernel.calls) for row in self.replayable if is_steady(row.kernel)]


def replay_of(row: KernelProfiler, timer: Timer) -> TimedLaunch:
    assert row.subject
    return TimedLaunch(row.subject, timer.original(row.subject), row.traced_ns)


def compare_retained(
    refs: tuple[ResultRef, ...], kept: dict[str, RetainedRun], timer: Timer | None
) -> InterleavedTiming:
    if len(refs) < 2 or len({ref.kernel is None for ref in refs}) > 1:
        raise UsageError("a comparison needs two or more kernels, or two or more runs")
    runs = [kept[ref.run] for ref in refs if ref.run in kept]
    pairs = zip(refs, runs, strict=False)
    rows = [row for ref, held in pairs for row in held.replayable if row.kernel.id == ref.kernel]
    if len(runs) < len(refs) or len(rows) < len(refs) * (refs[0].kernel is not None):
        raise UsageError("gpuwb no longer holds all these launches, so it cannot time them in turn")
    # A run of one kernel has returned that kernel's results.
    whole = not rows or all(held.returned and len(held.rows) == 1 for held in runs)
    if whole and all(held.returned for held in runs) and len({held.results().inputs for held in runs}) == 1:
        results = [held.results() for held in runs]
    else:
        groups = [[row] for row in rows] or [held.replayable for held in runs]
        results = [replay_outputs([row.subject for row in group if row.subject]) for group in groups]
    agreements = tuple(compare_outputs(results[0], other, runs[0].tolerance) for other in results[1:])
    first = rows[0] if rows else runs[0].largest
    cache: Cache = (first and first.kernel.cache) or "cold"
    if timer and rows:
        sampler = sample_replays(timer, [[(replay_of(row, timer), 1)] for row in rows], cache)
        return InterleavedTiming(refs, agreements, tuple(time_interleaved(sampler, PRECISION, LIMIT_S)), cache)
    return InterleavedTiming(refs, agreements, *(time_runs_interleaved(runs, timer, cache) if timer else ()))


def time_runs_interleaved(
    runs: Sequence[RetainedRun], timer: Timer, cache: Cache
) -> tuple[tuple[tuple[int, ...], ...], Cache | None]:
    """Each one's busy times, and the state of the cache if they are from replays. Scripts cannot be run again."""
    if all(held.adds_up for held in runs):
        return tuple(
            time_interleaved(sample_replays(timer, [held.legs(timer) for held in runs], cache), PRECISION, LIMIT_S)
        ), cache
    again = [held.again for held in runs if held.again and held.run.busy_ns]
    return tuple(time_interleaved(sample_reruns(again), PRECISION, LIMIT_S)) if len(again) == len(runs) else (), None
