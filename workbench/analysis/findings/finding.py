"""A finding, and the most that it could gain."""

from dataclasses import dataclass

from workbench.model.profile import Line

WORTHWHILE = 0.1  # a smaller share of the time does not repay a change to the code


def is_editable(line: Line) -> bool:
    """Say whether a line is in a file or a notebook cell, unlike generated code such as the wrapper of a ufunc."""
    return line.file != "<string>"


@dataclass(frozen=True)
class Finding:
    """One reason why a kernel or a run is slow, with the evidence and what to try."""

    kind: str
    title: str
    evidence: str
    advice: str
    line: Line | None = None
    gain: float | None = None  # the largest share of the kernel's time to be won
    matters: bool = True  # false if the measurements show that it cannot
    source: str = ""  # the text of `line`, if that is a host line. A kernel's lines are in its `Code`
    is_guess: bool = False  # `gain` is neither measured nor a bound, so it only ranks the finding


@dataclass(frozen=True, order=True)
class Limit:
    """A share of the time that a change cannot gain more than. The least of several is the one that binds."""

    share: float
    reason: str = ""  # a clause, to follow "Little to gain: "
    is_bound: bool = False  # whether measurements prove it. Otherwise it is a rule's guess
