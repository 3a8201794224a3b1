"""The times of two kernels, or of two runs, from the best evidence that a profile holds."""

import math
from dataclasses import dataclass

from workbench.analysis.compare.ratio import (
    INTERLEAVED,
    Basis,
    Ratio,
    TimeEstimate,
    is_steady,
    ratio,
    replays_stand_for,
)
from workbench.model.profile import Agreement, Cache, Kernel, Profile, ResultRef, Run


@dataclass(frozen=True)
class Side:
    """One side of a comparison: a kernel, or a whole run.

    A kernel's time is that of a call. A run's is the time in which its kernels kept the GPU busy.
    """

    run: Run
    kernel: Kernel | None = None

    @classmethod
    def of(cls, profile: Profile, ref: ResultRef) -> "Side":
        """Look up a side by its ids."""
        run = next(run for run in profile.runs if run.id == ref.run)
        return cls(run, next((kernel for kernel in run.kernels if kernel.id == ref.kernel), None))

    @property
    def ref(self) -> ResultRef:
        """Its ids."""
        return ResultRef(self.run.id, self.kernel.id if self.kernel else None)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """Its kernel, or all the kernels of its run."""
        return (self.kernel,) if self.kernel else self.run.kernels

    @property
    def calls(self) -> int:
        """The number of kernel calls in its time."""
        return 1 if self.kernel else sum(kernel.calls for kernel in self.run.kernels)


@dataclass(frozen=True)
class TimeComparison:
    """Two sides' times, taken in the same way, and their ratio."""

    baseline: TimeEstimate
    other: TimeEstimate
    ratio: Ratio
    cache: Cache | None  # of the replays; None for traced or imported times
    samples_ns: tuple[tuple[int, ...], ...] = ()  # of each side, where there are any


def compare_times(profile: Profile, baseline: Side, other: Side) -> TimeComparison | None:
    """Compare two sides' times, or return None unless both have measured or imported times.

    Interleaved samples are best, then replays in one cache state, and then the trace.
    """
    sides = baseline, other
    for timing in reversed(profile.interleaved):
        if timing.samples_ns and all(side.ref in timing.refs for side in sides):
            samples = tuple(timing.samples_ns[timing.refs.index(side.ref)] for side in sides)
            one, two = (
                TimeEstimate.sampled(times_ns, side.calls) for times_ns, side in zip(samples, sides, strict=True)
            )
            return TimeComparison(one, two, ratio(one, two, INTERLEAVED), timing.cache, samples)
    cache = _main_cache_state(baseline)
    if cache:
        first, second = (_estimate_from_replays(side, cache) for side in sides)
        if first and second:
            cards = {side.run.device.card for side in sides}
            basis: Basis = "same card" if len(cards) == 1 and all(cards) else "other card"
            samples = tuple(side.kernel.timings[cache].samples_ns for side in sides if side.kernel)
            return TimeComparison(first, second, ratio(first, second, basis), cache, samples)
    # A busy time includes the kernels that were left out, so it cannot be set against a sum of those that were kept.
    use_busy = all(side.run.busy_ns for side in sides) or not any(side.run.left_out for side in sides)
    first, second = (_estimate_from_trace(side, use_busy) for side in sides)
    if first and second:
        return TimeComparison(first, second, ratio(first, second, "traced"), None)
    return None


def own_time_ns(side: Side) -> float | None:
    """Return one side's time, from its replays or else its trace, for when there is nothing to compare it with."""
    cache = _main_cache_state(side)
    replayed = _estimate_from_replays(side, cache) if cache else None
    estimate = replayed or _estimate_from_trace(side)
    return estimate.time_ns if estimate else None


def _main_cache_state(side: Side) -> Cache | None:
    """Return the cache state of the side's longest kernel."""
    longest = max(side.kernels, key=lambda kernel: kernel.value("total_time_ns") or 0, default=None)
    return longest.cache if longest else None


def find_agreement(profile: Profile, baseline: Side, other: Side) -> Agreement | None:
    """Look up whether two sides computed the same results. That is known only after a live comparison."""
    for timing in reversed(profile.interleaved):
        for ref, found in zip(timing.refs[1:], timing.agreements, strict=True):
            if {timing.refs[0], ref} == {baseline.ref, other.ref}:
                return found
    return None


def _estimate_from_replays(side: Side, cache: Cache) -> TimeEstimate | None:
    """Estimate a side's time from replays, if the replayed calls stand for all of its calls."""
    steady = [kernel for kernel in side.kernels if is_steady(kernel)]
    if not steady or not all(cache in kernel.timings for kernel in steady):
        return None
    if side.kernel:
        return TimeEstimate.of(side.kernel.timings[cache])
    estimates = [(kernel.calls, TimeEstimate.of(kernel.timings[cache])) for kernel in steady]
    time_ns = sum(n * estimate.time_ns for n, estimate in estimates)
    uncertainty_ns = math.hypot(*(n * estimate.uncertainty_ns for n, estimate in estimates))
    return TimeEstimate(time_ns, uncertainty_ns, side.calls) if replays_stand_for(side.run) else None


def _estimate_from_trace(side: Side, use_busy: bool = True) -> TimeEstimate | None:
    """Take a side's time from its trace. With `use_busy`, overlapping kernels count once."""
    totals = [kernel.metrics.get("total_time_ns") for kernel in side.kernels]
    if not all(total and total.origin != "estimated" for total in totals):
        return None
    time_ns = sum(total.value for total in totals if total)
    if side.kernel:
        time_ns /= side.kernel.calls
    elif use_busy and side.run.busy_ns:
        time_ns = side.run.busy_ns
    return TimeEstimate(time_ns, 0, side.calls) if time_ns else None
