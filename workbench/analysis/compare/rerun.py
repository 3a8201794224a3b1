"""How each kernel differs from what it was in the run that a re-run replaced."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workbench.analysis.compare.matching import match_kernels, specialisation
from workbench.analysis.compare.ratio import RatioOutcome
from workbench.analysis.compare.times import Side, compare_times
from workbench.model.profile import Kernel, Profile, Run

Quantity = Literal["time", "sectors", "instructions"]
ChangeOutcome = Literal["changed", "same", "in noise", "unclear"]

COUNT_SHARE = 0.01  # counts that differ by less are the same: programs often make their data at random

_COUNTED_METRICS = {"sectors": ("gld_transactions", "gst_transactions"), "instructions": ("inst_executed",)}
_TIME_OUTCOMES: dict[RatioOutcome, ChangeOutcome] = {
    "faster": "changed",
    "slower": "changed",
    "same": "same",
    "too close to call": "in noise",
}


@dataclass(frozen=True)
class RerunChange:
    """One quantity of one call of a kernel, before and after a re-run."""

    before: float
    after: float
    outcome: ChangeOutcome
    basis: str = ""  # what was compared, and any reason to distrust it
    estimated: bool = False


class RerunComparison:
    """Matches a re-run's kernels with those of the run before, and compares each pair."""

    def __init__(self, before: Run, after: Run) -> None:
        self.before, self.after = before, after

    @cached_property
    def earlier(self) -> dict[str, Kernel]:
        """The kernels of the run before, by the id of the kernel that each became."""
        return match_kernels(self.before.kernels, self.after.kernels)

    @cached_property
    def _earlier_specialisations(self) -> set[tuple[str, str]]:
        return set(map(specialisation, self.before.kernels))

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        """What can be compared: times on a GPU, and counts on the emulator."""
        return ("sectors", "instructions") if self.after.device.emulated else ("time",)

    def is_new(self, kernel: Kernel) -> bool:
        """Say whether the run before had no kernel of this name and these argument types."""
        return specialisation(kernel) not in self._earlier_specialisations

    def count_not_launched(self) -> int:
        """Count the kernels of the run before whose name and argument types the re-run lacks."""
        launched = set(map(specialisation, self.after.kernels))
        return sum(specialisation(kernel) not in launched for kernel in self.before.kernels)

    def compare_kernel(self, kernel: Kernel, quantity: Quantity) -> RerunChange | None:
        """Compare one call of a kernel with its match. Return None if it has none, or either lacks the figure."""
        earlier = self.earlier.get(kernel.id)
        if earlier is None:
            return None
        if quantity == "time":
            return _compare_time(Side(self.before, earlier), Side(self.after, kernel))
        return _compare_count(earlier, kernel, _COUNTED_METRICS[quantity])


def _compare_time(before: Side, after: Side) -> RerunChange | None:
    """Compare two times by the rule of `gpuwb compare`."""
    times = compare_times(Profile(), before, after)
    if times is None:
        return None
    basis = f"replayed, {times.cache} cache" if times.cache else "traced mean"
    if before.run.disturbed or after.run.disturbed:
        basis += "; the GPU was shared or throttled"
    outcome = _TIME_OUTCOMES[times.ratio.outcome]
    return RerunChange(times.baseline.time_ns, times.other.time_ns, outcome, basis, estimated=not times.cache)


def _compare_count(before: Kernel, after: Kernel, metrics: Sequence[str]) -> RerunChange | None:
    """Compare the sums of some counted metrics."""
    if not all(name in before.metrics and name in after.metrics for name in metrics):
        return None
    old = sum(before.metrics[name].value for name in metrics)
    new = sum(after.metrics[name].value for name in metrics)
    estimated = after.metrics[metrics[0]].origin == "estimated"
    if abs(new - old) <= COUNT_SHARE * min(old, new):
        return RerunChange(old, new, "same", "", estimated)
    if before.sampled and after.sampled and before.sampled.call != after.sampled.call and before.calls == after.calls:
        return RerunChange(old, new, "unclear", "another call was replayed", estimated)
    return RerunChange(old, new, "changed", "", estimated)
