"""A finding, and what is known of its gain."""

from dataclasses import dataclass
from typing import Literal

from workbench.model.fixes import Fix
from workbench.model.profile import Line

WORTHWHILE = 0.1  # a smaller share of the time does not repay a change to the code


@dataclass(frozen=True)
class Finding:
    """One reason why a kernel or a run is slow, with the evidence and what to try."""

    kind: str
    title: str
    evidence: str
    advice: str
    line: Line | None = None
    gain: float | None = None  # the share of the time that the change saves, if `is_measured`, or else can at most
    matters: bool = True  # false if a trial or a bound shows that there is little to gain
    source: str = ""  # the text of `line`, if that is a host line. A kernel's lines are in its `Code`
    is_measured: bool = False  # the change was made and timed
    bound_reason: str = ""  # the measurement that makes `gain` a bound, as a clause
    estimate: float = 0  # a rule's guess at the gain. It ranks a kernel's findings, and is never shown
    was_tried: bool = False  # `gpuwb fix` timed an edit for it, which gained too little to offer
    fix: Fix | None = None  # the edit of `gpuwb fix` that answers it
    more_lines: tuple[Line, ...] = ()  # the other lines that have the same fault, costliest first

    @property
    def lines(self) -> tuple[Line, ...]:
        """All of its lines, with the main one first."""
        return (self.line, *self.more_lines) if self.line else self.more_lines

    @property
    def gain_basis(self) -> Literal["measured", "bound"] | None:
        """What `gain` is, if there is one."""
        if self.gain is None:
            return None
        return "measured" if self.is_measured else "bound"


@dataclass(frozen=True, order=True)
class GainBound:
    """A share of the time that a change cannot save more than, with the measurement that shows it as a clause."""

    share: float
    reason: str
