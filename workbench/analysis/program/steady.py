"""A run's steady state as it is reported: times for each step, and what lies outside it."""

from dataclasses import dataclass

from workbench.model.formatting import format_value
from workbench.model.host import HostLine, Steady
from workbench.model.profile import Run

NOTABLE_LINE = 0.1  # of the time outside the steady state


@dataclass(frozen=True)
class OutsideSteady:
    """The time before and after the steady state."""

    start_up_ns: int
    ending_ns: int
    largest_line: HostLine | None  # pauses between steps count. Given if start-up and ending outlast the steps
    compiling_ns: int


def measure_outside(run: Run) -> OutsideSteady | None:
    """Measure a run's start-up and its ending, if it has a steady state and a timeline."""
    if not (run.steady and run.timeline):
        return None
    start_up_ns, ending_ns = run.steady.start_ns, max(run.timeline.wall_ns - run.steady.end_ns, 0)
    outside_ns = start_up_ns + ending_ns
    largest = max(run.host_lines, key=lambda host: host.outside_ns, default=None)
    is_notable = largest and outside_ns > run.steady.time_ns and largest.outside_ns >= NOTABLE_LINE * outside_ns
    return OutsideSteady(
        start_up_ns, ending_ns, largest if is_notable else None, run.timeline.split_ns.get("compiling", 0)
    )


def format_steady_time(time_ns: float, steady: Steady) -> str:
    """Format a part of the steady time, as `9.17 ms a step`, or as `449 ms in all` if no step was found."""
    if steady.steps:
        return f"{format_value(time_ns / steady.steps, 'ns')} a step"
    return f"{format_value(time_ns, 'ns')} in all"
