"""How each kernel differs from what it was in the run that a re-run replaced. Noise is never given as a change."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workbench.analysis.compare.matching import matched_kernels, specialisation
from workbench.analysis.compare.times import Side, compare_times
from workbench.model.formatting import ABSENT, format_value
from workbench.model.profile import Kernel, Profile, Run
from workbench.report.names import tags

Quantity = Literal["time", "sectors", "instructions"]

FEW_CALLS = 10  # with fewer, a first call or a cold clock can double the traced mean
COUNT_SHARE = 0.01  # programs often make their data at random

_COUNTS = {"sectors": ("gld_transactions", "gst_transactions"), "instructions": ("inst_executed",)}


@dataclass(frozen=True)
class RerunChange:
    before: float
    after: float
    outcome: Literal["changed", "same", "in noise", "unclear"]
    basis: str = ""  # what was compared; or else why that is unclear
    estimated: bool = False

    @property
    def brief(self) -> str:
        if self.outcome != "changed":
            return self.outcome
        if not self.before:
            return "▲ from 0"
        ratio = self.after / self.before
        digits = f"{ratio:.2f}" if 0.095 <= ratio < 9.995 else format_value(float(f"{ratio:.2g}"), "number")
        return f"{'▲' if ratio > 1 else '▼'} {'~' * self.estimated}{digits}×"

    @property
    def style(self) -> str:
        return "dim" if self.outcome != "changed" else "yellow" if self.after > self.before else "green"


class RerunComparison:
    def __init__(self, before: Run, after: Run) -> None:
        self.before, self.after = before, after

    @cached_property
    def earlier(self) -> dict[str, Kernel]:
        """The kernels of the run before, by the id of the kernel that each became."""
        return matched_kernels(self.before.kernels, self.after.kernels)

    @cached_property
    def _known(self) -> set[tuple[str, str]]:
        return set(map(specialisation, self.before.kernels))

    @property
    def quantities(self) -> tuple[Quantity, ...]:
        return ("sectors", "instructions") if self.after.device.emulated else ("time",)

    def is_new(self, kernel: Kernel) -> bool:
        return specialisation(kernel) not in self._known

    def difference(self, kernel: Kernel, quantity: Quantity) -> RerunChange | None:
        """Of one call."""
        if not (earlier := self.earlier.get(kernel.id)):
            return None
        if quantity != "time":
            return _counted(earlier, kernel, _COUNTS[quantity])
        return _timed(Side(self.before, earlier), Side(self.after, kernel))

    def brief(self, kernel: Kernel, quantity: Quantity) -> tuple[str, str]:
        """Text and style."""
        if found := self.difference(kernel, quantity):
            return found.brief, found.style
        return ("new", "cyan") if self.is_new(kernel) else (ABSENT, "")

    def summary(self) -> str:
        changes, tally = [], Counter[str]()
        tagged = zip(self.after.kernels, tags(self.after.kernels), strict=True)
        for kernel, tag in sorted(tagged, key=lambda pair: -(pair[0].value("total_time_ns") or 0)):
            found = {name: one for name in self.quantities if (one := self.difference(kernel, name))}
            if said := [f"{name} {one.brief}" for name, one in found.items() if one.outcome == "changed"]:
                changes.append(f"{kernel.name}{tag} {', '.join(said)}")
            elif found:
                tally[
                    "unclear" if any(one.outcome == "unclear" for one in found.values()) else "with no change seen"
                ] += 1
            else:
                tally["new" if self.is_new(kernel) else "not compared"] += 1
        now = set(map(specialisation, self.after.kernels))
        tally["not launched"] = sum(specialisation(kernel) not in now for kernel in self.before.kernels)
        counts = {"more changed": len(changes[2:]), **tally}
        parts = [*changes[:2], *(f"{count:,} {what}" for what, count in counts.items() if count)]
        return f"Against the previous run: {'; '.join(parts)}."


def _timed(before: Side, after: Side) -> RerunChange | None:
    """As `gpuwb compare` judges it, but warier of traced times."""
    if not (before.kernel and after.kernel and (found := compare_times(Profile(), before, after))):
        return None
    old, new, outcome = found.baseline.time_ns, found.other.time_ns, found.ratio.outcome
    basis = f"replayed, {found.cache} cache" if found.cache else "traced mean"
    if outcome in ("same", "too close to call"):
        return RerunChange(old, new, "same" if outcome == "same" else "in noise", basis)
    quick, slow = (before.kernel, after.kernel) if old < new else (after.kernel, before.kernel)
    doubts = {
        "the GPU was shared or throttled": before.run.disturbed or after.run.disturbed,
        "too few calls were traced": not found.cache
        and min(quick.calls, slow.calls) < FEW_CALLS
        and 0.5 < new / old < 2,
        "the traced calls' times overlap": not found.cache
        and (quick.value("max_time_ns") or min(old, new)) >= (slow.value("min_time_ns") or max(old, new)),
    }
    doubt = next((reason for reason, holds in doubts.items() if holds), None)
    return RerunChange(old, new, "unclear" if doubt else "changed", doubt or basis, estimated=not found.cache)


def _counted(before: Kernel, after: Kernel, metrics: Sequence[str]) -> RerunChange | None:
    if not all(name in kernel.metrics for kernel in (before, after) for name in metrics):
        return None
    old, new = (sum(kernel.metrics[name].value for name in metrics) for kernel in (before, after))
    estimated = after.metrics[metrics[0]].origin == "estimated"
    if abs(new - old) <= COUNT_SHARE * min(old, new):
        return RerunChange(old, new, "same", "", estimated)
    if before.sampled and after.sampled and before.sampled.call != after.sampled.call and before.calls == after.calls:
        return RerunChange(old, new, "unclear", "another call was replayed", estimated)
    return RerunChange(old, new, "changed", "", estimated)
