"""The words and colours for what a re-run changed."""

from collections import Counter
from dataclasses import dataclass

from workbench.analysis.compare.rerun import Quantity, RerunChange, RerunComparison
from workbench.model.formatting import ABSENT, format_value
from workbench.model.profile import Kernel
from workbench.report.names import name_suffixes

_CHANGES_NAMED = 2  # in the summary


@dataclass(frozen=True)
class DisplayedChange(RerunChange):
    """A change, with its text and style."""

    @property
    def brief(self) -> str:
        """The ratio with an arrow, or the outcome if it is not a change."""
        if self.outcome != "changed":
            return self.outcome
        if not self.before:
            return "▲ from 0"
        ratio = self.after / self.before
        digits = f"{ratio:.2f}" if 0.095 <= ratio < 9.995 else format_value(float(f"{ratio:.2g}"), "number")
        arrow = "▲" if ratio > 1 else "▼"
        tilde = "~" if self.estimated else ""
        return f"{arrow} {tilde}{digits}×"

    @property
    def style(self) -> str:
        """Yellow for more, green for less, and dim for no change."""
        if self.outcome != "changed":
            return "dim"
        return "yellow" if self.after > self.before else "green"


class RerunDisplay(RerunComparison):
    """A re-run's changes, as the screen gives them."""

    def difference(self, kernel: Kernel, quantity: Quantity) -> DisplayedChange | None:
        """Return a kernel's change, ready to show."""
        change = self.compare_kernel(kernel, quantity)
        return DisplayedChange(**vars(change)) if change else None

    def format_cell(self, kernel: Kernel, quantity: Quantity) -> tuple[str, str]:
        """Return the text and style of a kernel's change, for the list of kernels."""
        if change := self.difference(kernel, quantity):
            return change.brief, change.style
        return ("new", "cyan") if self.is_new(kernel) else (ABSENT, "")

    def summary(self) -> str:
        """Return a sentence that names the largest kernels that changed, and counts the rest."""
        changed: list[str] = []
        others = Counter[str]()
        tagged = zip(self.after.kernels, name_suffixes(self.after.kernels), strict=True)
        for kernel, tag in sorted(tagged, key=lambda pair: -(pair[0].value("total_time_ns") or 0)):
            changes = {name: change for name in self.quantities if (change := self.difference(kernel, name))}
            ratios = [f"{name} {change.brief}" for name, change in changes.items() if change.outcome == "changed"]
            if ratios:
                changed.append(f"{kernel.name}{tag} {', '.join(ratios)}")
            elif any(change.outcome == "unclear" for change in changes.values()):
                others["unclear"] += 1
            elif changes:
                others["with no change seen"] += 1
            else:
                others["new" if self.is_new(kernel) else "not compared"] += 1
        counts = {"more changed": len(changed[_CHANGES_NAMED:]), **others, "not launched": self.count_not_launched()}
        parts = [*changed[:_CHANGES_NAMED], *(f"{count:,} {what}" for what, count in counts.items() if count)]
        return f"Against the previous run: {'; '.join(parts)}."
