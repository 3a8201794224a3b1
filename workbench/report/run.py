"""One run in the text report: how it ended, its rows, and the program as a whole."""

from collections.abc import Collection, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.findings.program import program_findings
from workbench.analysis.kernel.derived import likely_side
from workbench.analysis.program.wall_time import best_gains
from workbench.analysis.program.weighting import SHARED_TIME
from workbench.model.formatting import ABSENT, format_value
from workbench.model.metrics import METRICS
from workbench.model.profile import Profile, Run
from workbench.report.components.grid import columns, indent, labelled, text
from workbench.report.components.wall_time import RankedKernels, copy_facts, no_timeline, traced_cells, wall_lines
from workbench.report.facts import shown
from workbench.report.formatting import format_params, printable
from workbench.report.kernel import finding_rows, kernel_section
from workbench.report.lines import kernel_lines

MOST_ROWS = 20  # the rest are added up by name
MOST_NAMES = 8
MOST_LANES = 16
_WALL_COLUMNS = 57


def run_parts(
    run: Run, profile: Profile, width: int, lines: bool, said: Collection[str]
) -> Iterator[list[RenderableType]]:
    """Paragraphs, of which some may be empty. The first follows the run's title."""
    rows = RankedKernels(run)
    many = len(run.kernels) > MOST_ROWS
    listed = rows.order[:MOST_ROWS] if many else range(len(run.kernels))
    yield list(_preamble(run))
    if run.kernels:
        yield [_kernels_table(rows, listed)]
    if many:
        yield list(_rest(rows, rows.order[MOST_ROWS:]))
    yield from _program(rows, listed, width, lines)
    further = [i for i in rows.order[MOST_ROWS:] if run.kernels[i].regions or (lines and run.kernels[i].lines)]
    for index in (*listed, *further):
        kernel = run.kernels[index]
        code = profile.code.get(kernel.code or "")
        section = kernel_section(rows.name(index), kernel, run, code, width, said)
        yield [*section, *(kernel_lines(kernel, code, width) if lines else ())]


def _preamble(run: Run) -> Iterator[RenderableType]:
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


def _kernels_table(rows: RankedKernels, listed: Sequence[int]) -> RenderableType:
    kernels = rows.run.kernels
    timed = any("time_ns" in kernel.metrics for kernel in kernels)
    metrics = ("bytes_per_s", "peak_bandwidth_share") if timed else ("gld_efficiency", "theoretical_occupancy")
    cells = [
        (
            rows.name(index),
            format_value(kernel.calls, "count"),
            shown(kernel, "time_ns"),
            format_value(kernel.timing.spread if kernel.timing else None, "ratio"),
            format_value(rows.shares[index], "ratio"),
            *(shown(kernel, metric) for metric in metrics),
            kernel.verdict or (f"~{side}" if (side := likely_side(kernel)) else ABSENT),
        )
        for index in listed
        for kernel in [kernels[index]]
    ]
    headings = "kernel", "calls", "time", "±", "share", *(METRICS[metric].label for metric in metrics), "limit"
    return columns(headings, cells, "~>>>>>><")


def _rest(rows: RankedKernels, rest: Sequence[int]) -> Iterator[RenderableType]:
    kernels = rows.run.kernels
    named: dict[str, list[int]] = {}
    for index in rest:
        named.setdefault(kernels[index].name, []).append(index)
    groups = sorted(named.items(), key=lambda item: -sum(rows.shares[index] or 0 for index in item[1]))
    if smallest := groups[MOST_NAMES + 1 :] and groups[MOST_NAMES:]:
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


def _program(rows: RankedKernels, listed: Sequence[int], width: int, lines: bool) -> Iterator[list[RenderableType]]:
    run, timeline = rows.run, rows.run.timeline
    if timeline:
        title = Text.assemble(("Wall time", "bold"), (f"  {format_value(timeline.wall_ns, 'ns')}", "dim"))
        yield [title, indent(Group(*wall_lines(run, timeline, _WALL_COLUMNS)))]
        yield [Text("Copies", "bold"), indent(labelled(copy_facts(timeline)))] if timeline.copies else []
    if any("mean_time_ns" in kernel.metrics for kernel in run.kernels):
        gains = best_gains(run)
        cells = [traced_cells(run.kernels[i], rows.shares[i], gains.get(run.kernels[i].id)) for i in listed]
        headings = ("min", "mean", "max", "replay", "total", "gain")
        table = [(rows.name(i), *map(row.__getitem__, headings)) for i, row in zip(listed, cells, strict=True)]
        notes = ["gain: the most of the running time that fixing the kernel could save."] * bool(gains)
        notes += [f"share: {SHARED_TIME}"] * rows.time_is_shared
        body = Group(columns(("kernel", *headings), table, "~>>>>>>"), *(Text(note, "dim") for note in notes))
        yield [Text("Calls as the program made them", "bold"), indent(body)]
    if found := program_findings(run):
        yield [Text("Findings for the program", "bold"), indent(labelled(finding_rows(found, None, "of running time")))]
    if lines and timeline and timeline.events:
        from workbench.report.components.timeline import printed_timeline

        drawn = printed_timeline(rows, timeline.chunks, timeline.wall_ns, width - 2, MOST_LANES)
        yield [Text("Timeline", "bold"), indent(Group(*drawn))]
    elif lines and not timeline:
        yield [Text(f"No timeline: {no_timeline(run)}.", "dim")]
