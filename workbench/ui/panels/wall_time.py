"""Where a run's wall time went."""

from rich.text import Text

from workbench.analysis.summary import RunSummary
from workbench.model.formatting import format_value
from workbench.report.components.wall_time import WALL_TERMS, copy_facts, wall_lines
from workbench.ui.panels.whole_run import EventLoader, LoadedRun
from workbench.ui.styles import QUIET, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec

_EXPLANATION = f"""\
The time from the program's start to its end. Where activities overlap, the one listed first gets the time, so \
kernels that run side by side count once, and a copy hidden behind a kernel counts for nothing.

kernels: At least one kernel ran.
copies: Memory was copied or filled. Below them, each direction has its bytes and its rate.
compiling: Numba compiled a kernel. gpuwb turns Numba's disk cache off, so this may be more than usual.
capturing: {WALL_TERMS["capturing"]}
idle: {WALL_TERMS["idle"]}

What --skip or cuda.profile_stop() left out is not recorded, and is in none of these. While the program runs there \
are only sums, because the GPU's latest work may not have been reported yet. An imported trace lasts \
from its first GPU work to its last."""


def _draw(context: PanelContext, reading: LoadedRun) -> Drawing:
    run, width = reading.run, context.width
    summary = RunSummary(run)
    ending = summary.early_end
    if context.view.running(context.entry):
        ending = "running"
    elif not ending and run.exit_status is not None:
        ending = f"exit status {run.exit_status}"
    if not run.timeline:
        return Drawing(wrap(f"Not known: {summary.why_no_timeline}.", width, QUIET), caption=ending)
    lines = wall_lines(summary, run.timeline, width)
    if run.timeline.copies:
        lines.append(Text())
    for label, content in copy_facts(run.timeline):
        lines += wrap(Text.assemble((f"{label:<10} ", QUIET), content), width)
    return Drawing(lines, format_value(run.timeline.wall_ns, "ns"), ending)


def wall_time(reader: EventLoader) -> PanelSpec:
    """Make the panel of a run's wall time, whose events `reader` loads."""
    return PanelSpec(
        "Wall time",
        reader.drawing(_draw),
        _EXPLANATION,
        inputs=lambda view, entry: (entry.run, view.running(entry)),
    )
