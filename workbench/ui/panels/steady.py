"""A run's step time and start-up, and how its steady time divides into kernels, copies and idle time."""

from statistics import median

from rich.text import Text

from workbench.analysis.program.steady import format_steady_time
from workbench.model.formatting import format_value, plural
from workbench.report.components.wall_time import SPENT_STYLES
from workbench.report.formatting import bar
from workbench.ui.styles import ACCENT, QUIET, format_share, sparkline
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec

_LABEL_COLUMNS, _TIME_COLUMNS, _SHARE_COLUMNS = 9, 15, 6


def _draw(context: PanelContext) -> Drawing:
    """Draw the three parts on one line, or with a bar each if there is room."""
    steady = context.entry.run.steady if context.entry.run else None
    if not steady:
        return Drawing(())
    whole_ns = steady.time_ns or 1
    parts = (
        ("kernels", sum(steady.kernels_ns.values()), SPENT_STYLES["kernels"]),
        ("copies", steady.copies_ns, SPENT_STYLES["copies"]),
        ("GPU idle", steady.idle_ns, "magenta"),
    )
    if steady.step_ns:
        detail = f"{format_value(steady.step_ns, 'ns')} a step · {plural(steady.steps, 'step')}"
    else:
        detail = f"{format_value(steady.time_ns, 'ns')}, with no repeating step"
    caption = f"after {format_value(steady.start_ns, 'ns')} of start-up"
    if context.height < len(parts):
        cells = context.width // 4
        shares = [
            Text.assemble(f"{name} ", (format_share(time_ns / whole_ns), "bold"), " ")
            + Text(bar(time_ns / whole_ns, cells).rstrip(), style)
            for name, time_ns, style in parts
        ]
        return Drawing([Text("   ").join(shares)], f"{detail} · {caption}")
    cells = context.width - _LABEL_COLUMNS - _TIME_COLUMNS - _SHARE_COLUMNS - 1
    lines = [
        Text.assemble(
            name.ljust(_LABEL_COLUMNS),
            format_steady_time(time_ns, steady).rjust(_TIME_COLUMNS),
            (format_share(time_ns / whole_ns).rjust(_SHARE_COLUMNS), "bold"),
            (f" {bar(time_ns / whole_ns, cells)}", style),
        )
        for name, time_ns, style in parts
    ]
    if len(samples_ns := steady.step_samples_ns) > 1:
        extremes = f" {format_value(min(samples_ns), 'ns')} to {format_value(max(samples_ns), 'ns')}"
        history = sparkline(samples_ns, median(samples_ns))
        lines += Text(), Text.assemble("step ", (history, ACCENT), (extremes, QUIET))
    return Drawing(lines, detail, caption)


STEADY = PanelSpec(
    "Steady state",
    _draw,
    "The part of the run that repeats. gpuwb finds the step from the order of the kernels. If there is none, the "
    "steady state lasts from the first GPU work to the last. Compiling and gpuwb's own copying are left out.\n\n"
    "start-up: all that came before, such as imports, compiling and the first step. No share counts it.\n"
    "kernels: at least one kernel ran.\n"
    "copies: a copy ran, and no kernel did.\n"
    "GPU idle: the GPU had nothing to do. If this is large, faster kernels will gain little.\n"
    "step: the step's time from the start of the steady state to its end, taller for slower.",
    inputs=lambda view, entry: entry.run and entry.run.steady,
)
