"""One run in the text report: how it ended, its rows, and the program as a whole."""

from collections.abc import Collection, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.program.weighting import SHARED_TIME
from workbench.analysis.summary import RunSummary
from workbench.model.formatting import ABSENT, format_value
from workbench.model.metrics import METRICS
from workbench.model.profile import Run
from workbench.report.components.grid import columns, indent, labelled_rows, text
from workbench.report.components.wall_time import RankedKernels, copy_facts, traced_cells, wall_lines
from workbench.report.formatting import format_metric, format_params, printable
from workbench.report.kernel import findings_list, kernel_section
from workbench.report.lines import kernel_lines

MOST_ROWS = 20  # the rest are added up by name
MOST_NAMES = 8
MOST_TRACKS = 16
_WALL_COLUMNS = 57


def run_paragraphs(
    summary: RunSummary, width: int, lines: bool, said: Collection[str]
) -> Iterator[list[RenderableType]]:
    """Give a run's paragraphs, of which some may be empty. The first follows the run's title."""
    run = summary.run
    rows = RankedKernels(run)
    many = len(run.kernels) > MOST_ROWS
    listed = rows.order[:MOST_ROWS] if many else range(len(run.kernels))
    yield list(_preamble(run))
    if run.kernels:
        yield [_kernels_table(summary, rows, listed)]
    if many:
        yield list(_rest(rows, rows.order[MOST_ROWS:]))
    yield from _program(summary, rows, listed, width, lines)
    further = [i for i in rows.order[MOST_ROWS:] if run.kernels[i].regions or (lines and run.kernels[i].lines)]
    for index in (*listed, *further):
        section = list(kernel_section(rows.name(index), summary.kernels[index], width, said))
        if lines:
            section += kernel_lines(summary.kernels[index], width)
        yield section


def _preamble(run: Run) -> Iterator[RenderableType]:
    """Give the run's parameters, how it ended, and its notes."""
    if run.params:
        yield text(format_params(run.params), "dim")
    if run.error is not None:
        yield Text(printable(f"Failed: {run.error.rstrip()}", lines=True), "red")
    if run.stopped:
        yield Text(printable(run.stopped[0].upper() + run.stopped[1:].rstrip(), lines=True), "yellow")
    if run.unfinished:
        yield Text("Unfinished: these are the results so far, and findings wait for the rest.", "yellow")
    if run.exit_status is not None:
        yield Text(f"Exit status {run.exit_status}.", "dim")
    if run.busy_ns is not None and run.span_ns:
        busy, span = format_value(run.busy_ns, "ns"), format_value(run.span_ns, "ns")
        yield text(f"Kernels ran for {busy} of the {span} from the first's start to the last's end.", "dim")
    yield from (text(note, "yellow") for note in run.notes)
    if not run.kernels and run.error is None and not run.notes:
        yield Text("No kernels were recorded.")


def _kernels_table(summary: RunSummary, rows: RankedKernels, listed: Sequence[int]) -> RenderableType:
    timed = any("time_ns" in kernel.metrics for kernel in summary.run.kernels)
    metrics = ("bytes_per_s", "peak_bandwidth_share") if timed else ("gld_efficiency", "theoretical_occupancy")
    cells = []
    for index in listed:
        kernel = summary.run.kernels[index]
        side = summary.kernels[index].likely_side
        cells.append(
            (
                rows.name(index),
                format_value(kernel.calls, "count"),
                format_metric(kernel, "time_ns"),
                format_value(kernel.timing.spread if kernel.timing else None, "ratio"),
                format_value(summary.shares[index], "ratio"),
                *(format_metric(kernel, metric) for metric in metrics),
                kernel.verdict or (f"~{side}" if side else ABSENT),
            )
        )
    headings = "kernel", "calls", "time", "±", "share", *(METRICS[metric].label for metric in metrics), "limit"
    return columns(headings, cells, "~>>>>>><")


def _rest(rows: RankedKernels, rest: Sequence[int]) -> Iterator[RenderableType]:
    """Add up, by name, the kernels that are too small to list."""
    kernels = rows.run.kernels
    named: dict[str, list[int]] = {}
    for index in rest:
        named.setdefault(kernels[index].name, []).append(index)
    groups = sorted(named.items(), key=lambda item: -sum(rows.shares[index] or 0 for index in item[1]))
    if len(groups) > MOST_NAMES + 1:
        smallest = groups[MOST_NAMES:]
        groups[MOST_NAMES:] = [(f"{len(smallest):,} other names", [i for _, places in smallest for i in places])]
    cells = [
        (
            name,
            format_value(len(places), "count"),
            format_value(sum(kernels[index].calls for index in places), "count"),
            format_value(sum(rows.shares[index] or 0 for index in places) or None, "ratio"),
        )
        for name, places in groups
    ]
    yield columns(("smaller rows, by name", "rows", "calls", "share"), cells, "~>>>")
    yield Text(f"--format csv or json gives all {len(kernels):,} rows.", "dim")


def _program(
    summary: RunSummary, rows: RankedKernels, listed: Sequence[int], width: int, lines: bool
) -> Iterator[list[RenderableType]]:
    """Give the paragraphs on the wall time, the calls, the program's findings and the timeline."""
    run, timeline = rows.run, rows.run.timeline
    if timeline:
        title = Text.assemble(("Wall time", "bold"), (f"  {format_value(timeline.wall_ns, 'ns')}", "dim"))
        yield [title, indent(Group(*wall_lines(summary, timeline, _WALL_COLUMNS)))]
        if timeline.copies:
            yield [Text("Copies", "bold"), indent(labelled_rows(copy_facts(timeline)))]
    if any("mean_time_ns" in kernel.metrics for kernel in run.kernels):
        gains = summary.best_gains
        cells = [traced_cells(run.kernels[i], rows.shares[i], gains.get(run.kernels[i].id)) for i in listed]
        headings = ("min", "mean", "max", "replay", "total", "gain")
        table = [(rows.name(i), *map(row.__getitem__, headings)) for i, row in zip(listed, cells, strict=True)]
        notes = []
        if gains:
            notes.append("gain: the most of the running time that fixing the kernel could save.")
        if summary.program.time_is_shared:
            notes.append(f"share: {SHARED_TIME}")
        body = Group(columns(("kernel", *headings), table, "~>>>>>>"), *(Text(note, "dim") for note in notes))
        yield [Text("Calls as the program made them", "bold"), indent(body)]
    if summary.findings:
        yield [Text("Findings for the program", "bold"), indent(findings_list(summary.findings, None, "running time"))]
    if lines and timeline and timeline.events:
        from workbench.report.components.timeline import printed_timeline

        drawn = printed_timeline(rows, timeline.chunks, timeline.wall_ns, width - 2, MOST_TRACKS)
        yield [Text("Timeline", "bold"), indent(Group(*drawn))]
    elif lines and not timeline:
        yield [Text(f"No timeline: {summary.why_no_timeline}.", "dim")]
