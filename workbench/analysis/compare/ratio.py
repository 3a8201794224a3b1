"""Whether one time differs from another by more than measuring can explain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.analysis.statistics import summarise
from workbench.model.profile import Kernel, Run, Timing

# How two times were taken: interleaved in one process, replayed apart on one card or two, or only traced.
Basis = Literal["in turn", "same card", "other card", "traced"]
RatioOutcome = Literal["faster", "slower", "same", "too close to call"]

INTERLEAVED: Basis = "in turn"  # as JSON and CSV spell it

# What more samples cannot remove: a share of the time, and nanoseconds for each call. The same kernel's time depends
# on where its code and arrays happen to lie, more so in another process, and more again on another card.
ALLOWANCES: dict[Basis, tuple[float, float]] = {
    INTERLEAVED: (0.01, 300),
    "same card": (0.015, 400),
    "other card": (0.05, 500),
    "traced": (0.08, 1000),  # one execution, or another profiler's figure: clocks and caches were not controlled
}
SAME = 0.03  # times known to differ by less are the same
NEARLY_ALL = 0.98  # of a run: a figure that covers so much stands for the whole
WARM_UP_NS = 4000  # by which a kernel's first call can raise the mean of two


@dataclass(frozen=True)
class TimeEstimate:
    """A time, with half its 95% interval from sampling alone."""

    time_ns: float
    uncertainty_ns: float
    calls: float = 1  # the number of kernel calls in that time

    @classmethod
    def of(cls, timing: Timing, calls: float = 1, least_uncertainty: float = 0.1) -> "TimeEstimate":
        """Make an estimate from a timing.

        Too few samples for an interval leave it as wide as their range, and at least `least_uncertainty` of the time.
        """
        if timing.uncertainty is None:
            uncertainty_ns = max(timing.max_ns - timing.min_ns, least_uncertainty * timing.median_ns)
        else:
            uncertainty_ns = timing.uncertainty * timing.median_ns
        return cls(timing.median_ns, uncertainty_ns, calls)

    @classmethod
    def sampled(cls, samples_ns: Sequence[int], calls: float = 1) -> "TimeEstimate":
        """Make an estimate from raw samples."""
        return cls.of(summarise(samples_ns), calls)


@dataclass(frozen=True)
class Ratio:
    """A time over the baseline's. The interval holds the allowance as well as the uncertainty from sampling."""

    value: float
    low: float
    high: float
    uncertainty: float  # from sampling alone, as a share
    basis: Basis

    @property
    def outcome(self) -> RatioOutcome:
        """The verdict that the whole interval supports."""
        if self.high < 1:
            return "faster"
        if self.low > 1:
            return "slower"
        return "same" if self.low >= 1 / (1 + SAME) and self.high <= 1 + SAME else "too close to call"


def ratio(baseline: TimeEstimate, other: TimeEstimate, basis: Basis) -> Ratio:
    """Divide a time by the baseline's, with an interval. Comparisons, searches and what-ifs all judge noise by this."""
    share, call_ns = ALLOWANCES[basis]
    uncertainty = math.hypot(baseline.uncertainty_ns / baseline.time_ns, other.uncertainty_ns / other.time_ns)
    margin = (
        1 + uncertainty + share + call_ns * max(estimate.calls / estimate.time_ns for estimate in (baseline, other))
    )
    value = other.time_ns / baseline.time_ns
    return Ratio(value, value / margin, value * margin, uncertainty, basis)


def is_steady(kernel: Kernel) -> bool:
    """Whether its calls all do about the same work, so that the one replayed stands for them."""
    least_ns, mean_ns = kernel.value("min_time_ns"), kernel.value("mean_time_ns")
    alike = kernel.sampled is not None and kernel.sampled.time_share >= 0.9
    return alike and least_ns is not None and mean_ns is not None and mean_ns <= 1.1 * least_ns + WARM_UP_NS


def replays_stand_for(run: Run) -> bool:
    """Whether its busy time is the sum of its steady kernels' calls. Otherwise only a trace can give it."""
    times_ns = [(is_steady(kernel), kernel.value("total_time_ns") or 0) for kernel in run.kernels]
    total_ns = sum(time_ns for _, time_ns in times_ns)
    steady_ns = sum(time_ns for steady, time_ns in times_ns if steady)
    busy_ns = run.busy_ns or 0
    return busy_ns > 0 and min(busy_ns, steady_ns) >= NEARLY_ALL * max(busy_ns, total_ns)
