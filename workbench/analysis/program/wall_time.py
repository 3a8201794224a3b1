"""A run's wall time, and the most of it that each kernel could give back."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.model.profile import Run

if TYPE_CHECKING:
    from workbench.analysis.program.totals import TimelineTotals


@dataclass(frozen=True)
class Gain:
    """What a run would save, at most, if a kernel took no time."""

    time_ns: float
    share: float  # of the steady time, or else of `running_ns`


def has_whole_trace(run: Run) -> bool:
    """Whether the trace is whole. Until then it lacks what the GPU has done lately, which would pass for idleness."""
    return bool(run.timeline and run.timeline.split_ns)


def running_ns(run: Run) -> int:
    """The wall time that was recorded, or 0 until it is known.

    Capturing is gpuwb's, and so may compiling be, since it turns Numba's cache off. Both are left out.
    """
    split_ns = run.timeline.split_ns if run.timeline else {}
    return sum(time_ns for spent, time_ns in split_ns.items() if spent not in ("compiling", "capturing"))


def timeline_totals(run: Run) -> "TimelineTotals | None":
    """Return the totals of a run's timeline, or None until its trace is whole."""
    if not (run.timeline and running_ns(run)):
        return None
    from workbench.analysis.program.totals import total_events

    return total_events(run.timeline.chunks)


def best_gains(run: Run) -> dict[str, Gain]:
    """Give, by kernel id, the most that removing each kernel could save: the time in which any of its calls ran.

    Its traced time would count its own overlapping calls twice. Its busy time would be too little, since whatever ran
    beside it may have been slowed by it, or may have had time to spare.
    """
    if not (events := timeline_totals(run)):
        return {}
    traced_ns = {kernel.id: time_ns for kernel in run.kernels if (time_ns := kernel.value("total_time_ns"))}
    saved_ns = {key: events.covered_ns.get(key, time_ns) for key, time_ns in traced_ns.items()}
    whole_ns = running_ns(run)
    if steady := run.steady:
        # The steady state divides overlapping time among the kernels, as busy time does. Keep the same part of it.
        busy_ns = {kernel.id: kernel.value("busy_time_ns") or traced_ns.get(kernel.id, 0) for kernel in run.kernels}
        whole_ns = steady.time_ns
        saved_ns = {key: ns * min(1, steady.kernels_ns.get(key, 0) / busy_ns[key]) for key, ns in saved_ns.items()}
    return {key: Gain(time_ns, min(1, time_ns / whole_ns)) for key, time_ns in saved_ns.items()}
