"""The text report's table of a run's kernels, grouped by NVTX range if the program has any."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from workbench.analysis.summary import KernelSummary, RunSummary
from workbench.analysis.summary.kernel import is_generated
from workbench.analysis.summary.ranges import KernelGroup, KernelPart, group_kernels
from workbench.model.formatting import ABSENT, format_value, plural
from workbench.model.metrics import METRICS
from workbench.report.components.grid import Cell, columns, measure_name_room, text
from workbench.report.components.markup import kernel_anchor, mark
from workbench.report.components.priorities import format_line
from workbench.report.components.wall_time import RankedKernels
from workbench.report.formatting import format_metric

KERNELS = "Kernels"
_ROOMY_NAME = 28  # columns


def kernel_table(
    summary: RunSummary, ranked: RankedKernels, most_rows: int, width: int | None = None
) -> Iterator[RenderableType]:
    """Give the `most_rows` largest rows, and add up the rest. With a `width`, names are cut so that no row wraps."""
    groups = group_kernels(summary.run)
    parts = sorted((part for group in groups for part in group.parts), key=lambda part: -(part.share or 0))
    if not summary.shares_by:
        position = {index: rank for rank, index in enumerate(ranked.order)}
        parts.sort(key=lambda part: position[part.index])
    listed, rest = parts[:most_rows], parts[most_rows:]
    margin = "  " if summary.run.ranges else ""
    metrics = _choose_metrics(summary)
    headings, figures = _tabulate(summary, listed, metrics)
    room = width and width - len(margin)
    longest = measure_name_room(headings, list(figures.values()), room)
    wanted = min(max((len(ranked.name(part.index)) for part in listed), default=0), _ROOMY_NAME)
    if longest < wanted and any(kernel.timings for kernel in summary.run.kernels):  # the throughput gives way
        headings, figures = _tabulate(summary, listed, metrics[1:])
        longest = measure_name_room(headings, list(figures.values()), room)
    rows: list[list[Cell]] = []
    for group in groups:
        own = [part for part in listed if part in group.parts]
        if own and summary.run.ranges:
            rows.append([*_group_cells(group), *[""] * (len(headings) - 3)])
        for part in own:
            name = text(margin + ranked.name(part.index, longest))
            rows.append([mark(name, "link", kernel_anchor(summary.run.kernels[part.index].id)), *figures[part]])
    yield columns(("kernel", *headings), rows, "~" + ">" * (len(headings) - 2) + "<~")
    if rest:
        share = sum(part.share or 0 for part in rest)
        together = f", {format_value(share, 'ratio')} together" if share else ""
        yield Text(f"and {plural(len(rest), 'smaller row')}{together}. --format csv or json gives them all.", "dim")


def _tabulate(
    summary: RunSummary, parts: Sequence[KernelPart], metrics: Sequence[str]
) -> tuple[list[str], dict[KernelPart, list[str]]]:
    """Give the headings and each row's cells, for all that follows the names."""
    names_file = any(
        item.line.file != summary.run.name and not is_generated(kernel.kernel, item.line.file)
        for kernel in summary.kernels
        for item in kernel.timed_lines[:1]
    )
    figures = {}
    for part in parts:
        kernel = summary.kernels[part.index]
        figures[part] = [
            format_value(part.calls, "count"),
            format_value(part.mean_ns, "ns"),
            "outside" if summary.run.steady and not part.share else format_value(part.share, "ratio"),
            *(format_metric(kernel.kernel, metric) for metric in metrics),
            _format_limit(kernel),
            _format_costliest(kernel, names_file),
        ]
    labels = (METRICS[metric].label for metric in metrics)
    return ["calls", "mean", "share", *labels, "limit", "costliest line"], figures


def _choose_metrics(summary: RunSummary) -> tuple[str, ...]:
    """Choose the figures that say most in little room: what was replayed, or else what was counted."""
    kernels = summary.run.kernels
    if any(kernel.line_times for kernel in kernels):
        return ("bytes_per_s",)
    if any(kernel.timings for kernel in kernels):
        return "bytes_per_s", "peak_bandwidth_share"
    return "gld_efficiency", "theoretical_occupancy"


def _group_cells(group: KernelGroup) -> list[Cell]:
    """Give the name, count and share of a range, for the row above its kernels."""
    share = sum(part.share or 0 for part in group.parts)
    count = format_value(group.count, "count") if group.count else ""
    name = text(group.name or "in no range", "bold cyan")
    return [name, Text(count, "dim"), "", Text(format_value(share, "ratio"), "bold") if share else ""]


def _format_limit(summary: KernelSummary) -> str:
    """Give the verdict, or else the likely side as an estimate."""
    return summary.kernel.verdict or (f"~{summary.likely_side}" if summary.likely_side else ABSENT)


def _format_costliest(summary: KernelSummary, names_file: bool) -> str:
    """Give the line with the most measured time, and its share of the kernel's."""
    if not summary.timed_lines:
        return ABSENT
    costliest = summary.timed_lines[0]
    if is_generated(summary.kernel, costliest.line.file):
        place = f"generated:{costliest.line.number}"
    else:
        place = format_line(costliest.line) if names_file else f"line {costliest.line.number},"
    return f"{place} {format_value(costliest.share, 'ratio')}"
