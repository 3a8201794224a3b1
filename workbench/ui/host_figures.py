"""How source lines, and times in the steady state, are written on the screen."""

from workbench.model.formatting import format_value
from workbench.model.host import Steady
from workbench.model.profile import Line
from workbench.report.formatting import printable


def format_line(line: Line) -> str:
    """Format a line as `file:number`."""
    return printable(f"{line.file}:{line.number}")


def format_share(share: float, *, sampled: bool = False) -> str:
    """Format a share as a whole percentage, marked `~` if it comes from samples."""
    if 0 < share < 0.005:
        return "<1%"
    return f"~{share:.0%}" if sampled else f"{share:.0%}"


def format_steady_time(time_ns: float, steady: Steady, *, sampled: bool = False) -> str:
    """Format a part of the steady time: for one step, if the run has steps."""
    mark = "~" if sampled else ""
    if steady.steps:
        return f"{mark}{format_value(time_ns / steady.steps, 'ns')} a step"
    return f"{mark}{format_value(time_ns, 'ns')}"
