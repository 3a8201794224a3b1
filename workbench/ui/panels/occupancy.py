"""Theoretical and achieved occupancy, what limits it, and how it would change."""

from collections.abc import Sequence

from rich.text import Text

from workbench.analysis.kernel.occupancy import Limiter, architecture, curves
from workbench.analysis.summary import KernelSummary
from workbench.model.formatting import format_value
from workbench.report.components.occupancy import LIMITER_NAMES, OccupancyPlot, occupancy_plots
from workbench.report.components.plot import strip_frame
from workbench.ui.kernel_list import Entry
from workbench.ui.panels.shares import gauges
from workbench.ui.panels.summaries import about_summary
from workbench.ui.styles import QUIET, meter, side_by_side, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, explain_absence, format_metric_or_status

_LEAST_CURVE_WIDTH, _LEAST_CURVE_HEIGHT, _MOST_CURVE_HEIGHT = 24, 5, 14


def _draw(context: PanelContext, summary: KernelSummary) -> Drawing:
    kernel, result, width = summary.kernel, summary.occupancy, context.width
    shape, resources = kernel.shape, kernel.resources
    if not (shape and resources and result):
        given = gauges(kernel, ("theoretical_occupancy", "achieved_occupancy"), width)
        unknown = wrap("The file does not show what limits it.", width, QUIET)
        return Drawing([*given, *unknown] if given else explain_absence(context, kernel, "occupancy"))
    device, share = summary.device, result.theoretical_occupancy
    shared_bytes = resources.static_shared_bytes + shape.dynamic_shared_bytes
    warps = f" {result.warps_per_sm}/{architecture(device).max_warps_per_sm} warps"
    cells = width - 5 - len(warps)
    lines = [Text.assemble((f"{format_value(share, 'ratio'):<5}", "bold"), meter(share, cells), warps)]
    achieved = kernel.value("achieved_occupancy")
    if achieved is not None or context.view.is_pending(context.entry, "lifetimes"):
        shown = format_metric_or_status(context.view, context.entry, "achieved_occupancy")
        lines.append(Text.assemble((f"{shown:<5}", "bold"), meter(achieved or 0, cells), " achieved"))
    uses: dict[Limiter, str] = {
        "registers": f"{resources.registers} a thread",
        "shared": format_value(shared_bytes, "bytes"),
        "warps": f"{shape.threads_per_block} threads",
        "blocks": "",
    }
    for limiter, blocks in result.limits.items():
        binds = limiter == result.limiter
        use = f"{'▸' if binds else ' '}{LIMITER_NAMES[limiter].removesuffix(' memory'):<12}{uses[limiter]:<12}"
        gap = " " if width > 36 else ""
        lines.append(Text(f"{use}{gap}→{blocks:>3} {'block' if blocks == 1 else 'blocks'}"))
        lines[-1].stylize("bold" if binds else QUIET)
    if shape.blocks < device.sm_count:
        lines += wrap(f"The grid uses only {shape.blocks} of {device.sm_count} SMs.", width, "yellow")
    if resources.spill_bytes:
        lines += wrap(f"Each thread spills {format_value(resources.spill_bytes, 'bytes')}.", width, "yellow")

    launch = shape.threads_per_block, resources.registers, shared_bytes
    room = context.height - len(lines) - 1
    below = room < _LEAST_CURVE_HEIGHT
    if below:  # half a curve would show nothing
        lines += [Text()] * (room + 1)
    height = min(max(room, _LEAST_CURVE_HEIGHT), _MOST_CURVE_HEIGHT)
    lines += _draw_plots(occupancy_plots(curves(device, *launch), *launch), share, width, height)
    detail = f"limited by {LIMITER_NAMES[result.limiter]}" if share < 1 else "full"
    return Drawing(lines, detail, "curves below" if below else "● is this launch")


def _draw_plots(plots: Sequence[OccupancyPlot], occupancy: float, width: int, height: int) -> list[Text]:
    """Draw the curves side by side if they fit, or else one under another."""
    across = len(plots) if width >= len(plots) * _LEAST_CURVE_WIDTH else 1
    plot_width = width // across
    drawn = [
        [Text(f"by {plot.title}", QUIET), *strip_frame(plot.draw(occupancy, plot_width, height + 1))] for plot in plots
    ]
    lines = []
    for start in range(0, len(drawn), across):
        lines += side_by_side(drawn[start : start + across], plot_width)
    return lines


def _list_inputs(view: View, entry: Entry) -> object:
    """List what the panel depends on. Live timing must not redraw its plots."""
    kernel = entry.kernel
    if kernel is None or entry.imported:
        return kernel
    return kernel.shape, kernel.resources, kernel.missing, format_metric_or_status(view, entry, "achieved_occupancy")


OCCUPANCY = PanelSpec(
    "Occupancy",
    about_summary(_draw),
    "A streaming multiprocessor (SM) hides waiting by switching between the warps that it holds. Each of its resources "
    "has room for the number of blocks after its arrow, and ▸ marks the one that runs out first. The curves show the "
    "occupancy that another block size, register count or shared size would give. Achieved occupancy is lower "
    "where blocks start late or end unevenly.\n\n"
    "More is not always faster: it cannot help a grid with too few blocks to fill the GPU, and capping registers can "
    "spill them to memory.",
    ("theoretical_occupancy", "achieved_occupancy", "registers_per_thread"),
    inputs=_list_inputs,
    plots=True,
)
