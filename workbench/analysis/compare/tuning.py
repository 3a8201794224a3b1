"""What a search has found."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.compare.ratio import INTERLEAVED, Ratio, TimeEstimate, ratio
from workbench.model.profile import Search, Trial

MOST_EXHAUSTIVE = 256  # configurations, which are all tried
FINALISTS = 5  # besides the starting point


@dataclass(frozen=True)
class Winner:
    """The configuration that a search recommends."""

    trial: Trial
    against_start: Ratio | None  # None if it is the starting point, or that has no time


def is_start(trial: Trial) -> bool:
    """Say whether a trial is the search's starting point."""
    return not any(trial.point) and trial.max_registers is None


def rank_trials(search: Search) -> list[Trial]:
    """Sort a search's trials: the fastest first, and then those without a time in the order tried."""
    return sorted(search.trials, key=lambda trial: (trial.time_ns is None, trial.time_ns or 0))


def least_ns(trials: Iterable[Trial]) -> float | None:
    """Return the shortest of these trials' times, or None if none has one."""
    return min((trial.time_ns for trial in trials if trial.time_ns), default=None)


def count_tried(search: Search) -> int:
    """Count the configurations that a search has tried, ignoring register caps."""
    return len({trial.point for trial in search.trials})


def choose_finalists(search: Search) -> list[Trial]:
    """Choose the trials to time again: the starting point, the fastest, and those without their register caps."""
    timed = [trial for trial in rank_trials(search) if trial.time_ns]
    fastest = [trial for trial in timed if not is_start(trial)][:FINALISTS]
    points = {trial.point for trial in fastest}
    uncapped = [trial for trial in timed if trial.point in points and trial.max_registers is None]
    return [*dict.fromkeys([*filter(is_start, timed), *fastest, *uncapped])]


def choose_winner(search: Search) -> Winner | None:
    """Choose the best finalist, if there are any.

    The starting point stays unless another is surely faster, and a register cap must surely beat having none.
    """
    if not search.finalists:
        return None

    def against(baseline: Trial, other: Trial) -> Ratio:
        return ratio(
            TimeEstimate.sampled(baseline.samples_ns, baseline.calls),
            TimeEstimate.sampled(other.samples_ns, other.calls),
            INTERLEAVED,
        )

    start, best = search.finalists[0], min(search.finalists, key=lambda trial: trial.time_ns or 0)
    uncapped = (trial for trial in search.finalists if trial.point == best.point and trial.max_registers is None)
    best = next((trial for trial in uncapped if against(trial, best).outcome != "faster"), best)
    if not is_start(start):
        return Winner(best, None)
    against_start = against(start, best)
    return Winner(best, against_start) if against_start.outcome == "faster" else Winner(start, None)
