"""Theoretical and achieved occupancy, what limits it, and how it would change."""

from collections.abc import Sequence

from rich.text import Text

from workbench.analysis.kernel.occupancy import Limiter, architecture, curves, kernel_occupancy
from workbench.model.formatting import format_value
from workbench.model.profile import Kernel
from workbench.report.components.plot import Mark, Series, line_plot, unframed
from workbench.ui.panels.shares import gauges
from workbench.ui.styles import QUIET, beside, meter, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, absent, figure

_LIMITERS: dict[Limiter, str] = {
    "registers": "registers",
    "shared": "shared memory",
    "warps": "warp slots",
    "blocks": "block slots",
}
_LEAST_CURVE_WIDTH, _LEAST_CURVE_HEIGHT = 24, 5


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    run, shape, resources, width = subject.entry.run, kernel.shape, kernel.resources, subject.width
    if not (run and shape and resources and (result := kernel_occupancy(kernel, run.device))):
        given = gauges(kernel, ("theoretical_occupancy", "achieved_occupancy"), width)
        unknown = wrap("The file does not show what limits it.", width, QUIET)
        return Drawing([*given, *unknown] if given else absent(subject, kernel, "occupancy"))
    device, share = run.device, result.theoretical_occupancy
    shared_bytes = resources.static_shared_bytes + shape.dynamic_shared_bytes
    warps = f" {result.warps_per_sm}/{architecture(device).max_warps_per_sm} warps"
    cells = width - 5 - len(warps)
    lines = [Text.assemble((f"{format_value(share, 'ratio'):<5}", "bold"), meter(share, cells), warps)]
    achieved = kernel.value("achieved_occupancy")
    if achieved is not None or subject.view.arriving(subject.entry, "lifetimes"):
        shown = figure(subject.view, subject.entry, "achieved_occupancy")
        lines.append(Text.assemble((f"{shown:<5}", "bold"), meter(achieved or 0, cells), " achieved"))
    uses: dict[Limiter, str] = {
        "registers": f"{resources.registers} a thread",
        "shared": format_value(shared_bytes, "bytes"),
        "warps": f"{shape.threads_per_block} threads",
        "blocks": "",
    }
    for limiter, blocks in result.limits.items():
        binds = limiter == result.limiter
        use = f"{'▸' if binds else ' '}{_LIMITERS[limiter].removesuffix(' memory'):<12}{uses[limiter]:<12}"
        lines.append(Text(f"{use}{' ' * (width > 36)}→{blocks:>3} block{'s' * (blocks != 1)}"))
        lines[-1].stylize("bold" if binds else QUIET)
    if shape.blocks < device.sm_count:
        lines += wrap(f"The grid uses only {shape.blocks} of {device.sm_count} SMs.", width, "yellow")
    if resources.spill_bytes:
        lines += wrap(f"Each thread spills {format_value(resources.spill_bytes, 'bytes')}.", width, "yellow")

    lines_of = curves(device, shape.threads_per_block, resources.registers, shared_bytes)
    settings = (
        ("threads a block", lines_of.threads, shape.threads_per_block),
        ("registers a thread", lines_of.registers, resources.registers),
        ("shared kB a block", [(size / 1000, value) for size, value in lines_of.shared_bytes], shared_bytes / 1000),
    )
    across = len(settings) if width >= len(settings) * _LEAST_CURVE_WIDTH else 1
    room = subject.height - len(lines) - 1
    plot_width, plot_height = width // across, min(max(room, _LEAST_CURVE_HEIGHT), 14)
    if below := room < _LEAST_CURVE_HEIGHT:  # half a curve would show nothing
        lines += [Text()] * (room + 1)
    plots = [
        [Text(f"by {label}", QUIET), *_plot(curve, now, share, plot_width, plot_height)]
        for label, curve, now in settings
    ]
    for start in range(0, len(plots), across):
        lines += beside(plots[start : start + across], plot_width)
    detail = f"limited by {_LIMITERS[result.limiter]}" if share < 1 else "full"
    return Drawing(lines, detail, "curves below" if below else "● is this launch")


def _plot(curve: Sequence[tuple[float, float]], now: float, share: float, width: int, height: int) -> list[Text]:
    plot = line_plot(
        [Series([value for _, value in curve], [setting for setting, _ in curve])],
        width,
        height + 1,
        x_format=lambda setting: f"{setting:.0f}",
        y_format=lambda value: format_value(value, "ratio"),
        y_limits=(0, 1),
        marks=[Mark(now, share, colour="magenta")],
    )
    return unframed(plot)


OCCUPANCY = PanelSpec(
    "Occupancy",
    about_kernel(_draw),
    "A streaming multiprocessor (SM) hides waiting by switching between the warps that it holds. Each of its resources "
    "has room for the number of blocks after its arrow, and ▸ marks the one that runs out first. The curves show the "
    "occupancy that another block size, register count or shared size would give. Achieved occupancy is lower "
    "where blocks start late or end unevenly.\n\n"
    "More is not always faster: it cannot help a grid with too few blocks to fill the GPU, and capping registers can "
    "spill them to memory.",
    ("theoretical_occupancy", "achieved_occupancy", "registers_per_thread"),
    inputs=lambda view, entry: (
        (kernel := entry.kernel)
        and (
            kernel.shape,
            kernel.resources,
            kernel.missing,
            entry.imported and kernel,
            figure(view, entry, "achieved_occupancy"),
        )
    ),
    plots=True,
)
