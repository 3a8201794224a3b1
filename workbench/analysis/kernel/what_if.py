"""What a what-if showed."""

from workbench.analysis.compare.ratio import INTERLEAVED, Ratio, TimeEstimate, ratio
from workbench.model.fixes import Speedup
from workbench.model.profile import Change, WhatIf


def time_ratio(what_if: WhatIf) -> float | None:
    """The time with the change over the time without. Exactly 1 unless it is surely faster or slower."""
    if not (found := _compare_times(what_if)):
        return None
    return found.value if found.outcome in ("faster", "slower") else 1


def find_speedup(what_if: WhatIf) -> Speedup | None:
    """The time without the change over the time with it, and its interval."""
    found = _compare_times(what_if)
    return Speedup(1 / found.value, 1 / found.high, 1 / found.low) if found else None


def _compare_times(what_if: WhatIf) -> Ratio | None:
    if not what_if.before or not what_if.after:
        return None
    # Only a kernel of many milliseconds gets too few samples for an interval, and its time barely varies.
    before, after = (TimeEstimate.of(timing, least_uncertainty=0) for timing in (what_if.before, what_if.after))
    return ratio(before, after, INTERLEAVED)


def describe_change(change: Change) -> str:
    """Describe a change as a noun phrase, such as `a cap of 32 registers`."""
    if change.max_registers:
        return f"a cap of {change.max_registers} registers"
    return f"a preference for {'L1' if change.prefer == 'l1' else 'shared memory'}"


def describe_time_ratio(ratio: float) -> str:
    """Put a what-if's `time_ratio` into words."""
    return "no change" if ratio == 1 else f"{ratio:.2f}× the time"
