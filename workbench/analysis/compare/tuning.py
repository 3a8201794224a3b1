"""What a search has found."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.compare.ratio import Ratio, TimeEstimate, ratio
from workbench.model.profile import Search, Trial

SMALL = 256  # configurations, which are all tried
FINALISTS = 5  # besides the starting point


@dataclass(frozen=True)
class Winner:
    trial: Trial
    against_start: Ratio | None  # None if it is the starting point, or that has no time


def is_start(trial: Trial) -> bool:
    return not any(trial.point) and trial.max_registers is None


def ranked(search: Search) -> list[Trial]:
    """The fastest first; then those without a time, in the order tried."""
    return sorted(search.trials, key=lambda trial: (trial.time_ns is None, trial.time_ns or 0))


def least_ns(trials: Iterable[Trial]) -> float | None:
    return min((trial.time_ns for trial in trials if trial.time_ns), default=None)


def tried(search: Search) -> int:
    return len({trial.point for trial in search.trials})


def contenders(search: Search) -> list[Trial]:
    """Those to be timed again: the starting point, the fastest, and those same configurations without their caps."""
    timed = [trial for trial in ranked(search) if trial.time_ns]
    fastest = [trial for trial in timed if not is_start(trial)][:FINALISTS]
    points = {trial.point for trial in fastest}
    uncapped = [trial for trial in timed if trial.point in points and trial.max_registers is None]
    return [*dict.fromkeys([*filter(is_start, timed), *fastest, *uncapped])]


def winner(search: Search) -> Winner | None:
    """Only finalists can win. The starting point stays unless another is surely faster, and so does no cap."""
    if not search.finalists:
        return None

    def against(baseline: Trial, other: Trial) -> Ratio:
        return ratio(
            TimeEstimate.sampled(baseline.samples_ns, baseline.calls),
            TimeEstimate.sampled(other.samples_ns, other.calls),
            "in turn",
        )

    start, best = search.finalists[0], min(search.finalists, key=lambda trial: trial.time_ns or 0)
    uncapped = (trial for trial in search.finalists if trial.point == best.point and trial.max_registers is None)
    best = next((trial for trial in uncapped if against(trial, best).outcome != "faster"), best)
    if not is_start(start):
        return Winner(best, None)
    return Winner(best, found) if (found := against(start, best)).outcome == "faster" else Winner(start, None)
