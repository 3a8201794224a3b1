"""The times of two kernels, or of two runs, from the best evidence that a profile holds."""

import math
from dataclasses import dataclass

from workbench.analysis.compare.ratio import Basis, Ratio, TimeEstimate, is_steady, ratio, replays_stand_for
from workbench.model.profile import Agreement, Cache, Kernel, Profile, ResultRef, Run


@dataclass(frozen=True)
class Side:
    """A kernel's time is that of a call. A run's is the time in which its kernels kept the GPU busy."""

    run: Run
    kernel: Kernel | None = None

    @classmethod
    def of(cls, profile: Profile, ref: ResultRef) -> "Side":
        run = next(run for run in profile.runs if run.id == ref.run)
        return cls(run, next((kernel for kernel in run.kernels if kernel.id == ref.kernel), None))

    @property
    def ref(self) -> ResultRef:
        return ResultRef(self.run.id, self.kernel.id if self.kernel else None)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return (self.kernel,) if self.kernel else self.run.kernels

    @property
    def calls(self) -> int:
        return 1 if self.kernel else sum(kernel.calls for kernel in self.run.kernels)


@dataclass(frozen=True)
class TimeComparison:
    baseline: TimeEstimate
    other: TimeEstimate
    ratio: Ratio
    cache: Cache | None  # of the replays; None for traced or imported times
    samples_ns: tuple[tuple[int, ...], ...] = ()  # of each side, where there are any


def compare_times(profile: Profile, baseline: Side, other: Side) -> TimeComparison | None:
    """None unless both have measured or imported times. Both are taken in the same way, and the same cache state."""
    sides = baseline, other
    for race in reversed(profile.interleaved):
        if race.samples_ns and all(side.ref in race.refs for side in sides):
            samples = tuple(race.samples_ns[race.refs.index(side.ref)] for side in sides)
            one, two = (
                TimeEstimate.sampled(times_ns, side.calls) for times_ns, side in zip(samples, sides, strict=True)
            )
            return TimeComparison(one, two, ratio(one, two, "in turn"), race.cache, samples)
    cache = _cache(baseline)
    if cache and (first := _replayed(baseline, cache)) and (second := _replayed(other, cache)):
        cards = {side.run.device.card for side in sides}
        basis: Basis = "same card" if len(cards) == 1 and all(cards) else "other card"
        samples = tuple(side.kernel.timings[cache].samples_ns for side in sides if side.kernel)
        return TimeComparison(first, second, ratio(first, second, basis), cache, samples)
    # A busy time includes the kernels that were left out, so it cannot be set against a sum of those that were kept.
    use_busy = all(side.run.busy_ns for side in sides) or not any(side.run.left_out for side in sides)
    if (first := _traced(baseline, use_busy)) and (second := _traced(other, use_busy)):
        return TimeComparison(first, second, ratio(first, second, "traced"), None)
    return None


def own_time_ns(side: Side) -> float | None:
    """Where there is nothing to set it against."""
    pace = ((cache := _cache(side)) and _replayed(side, cache)) or _traced(side)
    return pace.time_ns if pace else None


def _cache(side: Side) -> Cache | None:
    return max(side.kernels, key=lambda kernel: kernel.value("total_time_ns") or 0, default=Kernel("", "", 0)).cache


def find_agreement(profile: Profile, baseline: Side, other: Side) -> Agreement | None:
    """Known only if the two were compared while their worker held them."""
    for race in reversed(profile.interleaved):
        for ref, found in zip(race.refs[1:], race.agreements, strict=True):
            if {race.refs[0], ref} == {baseline.ref, other.ref}:
                return found
    return None


def _replayed(side: Side, cache: Cache) -> TimeEstimate | None:
    steady = [kernel for kernel in side.kernels if is_steady(kernel)]
    if not steady or not all(cache in kernel.timings for kernel in steady):
        return None
    if side.kernel:
        return TimeEstimate.of(side.kernel.timings[cache])
    paces = [(kernel.calls, TimeEstimate.of(kernel.timings[cache])) for kernel in steady]
    time_ns = sum(n * pace.time_ns for n, pace in paces)
    doubt_ns = math.hypot(*(n * pace.doubt_ns for n, pace in paces))
    return TimeEstimate(time_ns, doubt_ns, side.calls) if replays_stand_for(side.run) else None


def _traced(side: Side, use_busy: bool = True) -> TimeEstimate | None:
    totals = [kernel.metrics.get("total_time_ns") for kernel in side.kernels]
    if not all(total and total.origin != "estimated" for total in totals):
        return None
    time_ns = sum(total.value for total in totals if total)
    if side.kernel:
        time_ns /= side.kernel.calls
    elif use_busy and side.run.busy_ns:
        time_ns = side.run.busy_ns
    return TimeEstimate(time_ns, 0, side.calls) if time_ns else None
