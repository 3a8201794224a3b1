"""One run in detail: how it ended, what to do first, each kernel, and the program as a whole."""

from collections.abc import Collection, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.program.weighting import SHARED_TIME
from workbench.analysis.summary import RunSummary
from workbench.model.formatting import format_value
from workbench.model.host import HostLine, Steady
from workbench.model.profile import Line, Run
from workbench.report.components.grid import Cell, columns, heading, indent, labelled_rows, measure_name_room, text
from workbench.report.components.markup import Alternatives, Heading, mark
from workbench.report.components.priorities import priorities_list, quote_line, steady_sentences
from workbench.report.components.wall_time import RankedKernels, copy_facts, traced_cells, wall_lines, wall_table
from workbench.report.formatting import format_params, printable
from workbench.report.kernel import kernel_section
from workbench.report.kernel_table import kernel_table
from workbench.report.lines import kernel_lines

MOST_ROWS = 20
MOST_TRACKS = 16
TIMELINE = "Timeline"
HOST_HEADINGS = ("time", "GPU idle", "copying", "waiting")
_WALL_COLUMNS = 57
_HOST_COLUMNS = 42  # of the times beside a host line


def run_paragraphs(
    summary: RunSummary, width: int, lines: bool, said: Collection[str]
) -> Iterator[list[RenderableType]]:
    """Give a run's paragraphs, of which some may be empty. The first follows the run's title."""
    run = summary.run
    rows = RankedKernels(run)
    many = len(run.kernels) > MOST_ROWS
    listed = rows.order[:MOST_ROWS] if many else range(len(run.kernels))
    yield [*run_notices(run), *steady_sentences(summary)]
    if items := summary.priorities:
        # Without --lines the user has asked about some kernels, so the program's own costs are only named.
        explained = len(items) if lines or not run.steady else 0
        yield list(priorities_list(items, width, explained, len(items)))
    if run.kernels:
        yield list(kernel_table(summary, rows, MOST_ROWS, width))
    if lines and run.steady:
        yield list(_host_lines_table(run, run.steady, width))
    further = [i for i in rows.order[MOST_ROWS:] if run.kernels[i].regions or (lines and run.kernels[i].lines)]
    for index in (*listed, *further):
        section = list(kernel_section(rows.name(index), summary.kernels[index], width, said))
        if lines:
            section += kernel_lines(summary.kernels[index], width)
        yield section
    yield from traced_paragraphs(summary, rows, listed, width)
    if lines:
        yield list(_timeline(summary, rows, width))


def full_run_name(run: Run, among: Sequence[Run]) -> str:
    """Name a run with its target. Runs that have one name, as from two files, are numbered in order."""
    namesakes = [other.id for other in among if other.name == run.name]
    return f"{run.name} #{namesakes.index(run.id) + 1}" if len(namesakes) > 1 else run.name


def short_run_name(run: Run, among: Sequence[Run]) -> str:
    """Name a run among others of its target."""
    name = run.name.removeprefix(run.target).strip()
    if not name and run.imported_from:
        name = run.name
    elif not name:
        name = "main process" if not run.params and any(other.process for other in among) else "defaults"
    return name + full_run_name(run, among).removeprefix(run.name)


def run_notices(run: Run, alone: bool = True) -> Iterator[Text]:
    """Give the run's parameters, how it ended, and its notes. Among other runs, its own figures are left out."""
    if run.params and alone:
        yield text(format_params(run.params), "dim")
    if run.error is not None:
        yield _format_ending(f"Failed: {run.error}", "red")
    if run.stopped:
        yield _format_ending(run.stopped[0].upper() + run.stopped[1:], "yellow")
    if run.unfinished:
        yield Text("Unfinished: these are the results so far, and findings wait for the rest.", "yellow")
    if run.exit_status:
        yield Text(f"Exit status {run.exit_status}.", "dim")
    if run.busy_ns is not None and run.span_ns and alone and not run.steady:
        busy, span = format_value(run.busy_ns, "ns"), format_value(run.span_ns, "ns")
        yield text(f"Kernels ran for {busy} of the {span} from the first's start to the last's end.", "dim")
    yield from (text(note, "yellow") for note in run.notes)
    if not run.kernels and run.error is None and not run.notes:
        yield Text("No kernels were recorded.")


def _format_ending(ending: str, style: str) -> Text:
    """Give why a run ended early. What follows the first line is a traceback."""
    shown = Text(printable(ending.rstrip(), lines=True), style)
    return mark(shown, "code", start=shown.plain.index("\n") + 1) if "\n" in shown.plain else shown


def host_heading(steady: Steady) -> Heading:
    """Head the host's lines."""
    return heading("Host lines", "in each step" if steady.steps else "")


def host_cells(host: HostLine, steady: Steady) -> list[str]:
    """Format a host line's times, under `HOST_HEADINGS`."""
    times_ns = host.time_ns, host.idle_ns, host.copy_ns, host.waiting_ns
    return [f"~{format_value(time_ns / (steady.steps or 1), 'ns')}" if time_ns else "" for time_ns in times_ns]


def _host_lines_table(run: Run, steady: Steady, width: int) -> Iterator[RenderableType]:
    """Give the host's lines with the most steady time. All their times come from samples."""
    lines = sorted(run.host_lines, key=lambda host: (-host.cost_ns, -host.time_ns))
    rows: list[list[Cell]] = []
    for host in [host for host in lines if host.time_ns or host.cost_ns][:MOST_ROWS]:
        source = run.host_source.get(host.file, {}).get(host.line, "")
        rows.append([*host_cells(host, steady), quote_line(Line(host.file, host.line), source, width - _HOST_COLUMNS)])
    if rows:
        yield host_heading(steady)
        yield indent(columns((*HOST_HEADINGS, "line"), rows, ">>>>~"))


def traced_paragraphs(
    summary: RunSummary, rows: RankedKernels, listed: Sequence[int], width: int | None = None
) -> Iterator[list[RenderableType]]:
    """Give the paragraphs on the wall time, the copies, and the calls of the `listed` kernels."""
    run, timeline = rows.run, rows.run.timeline
    if timeline:
        split = Alternatives(
            lambda: wall_lines(summary, timeline, _WALL_COLUMNS), lambda: wall_table(summary, timeline)
        )
        yield [heading("Wall time", format_value(timeline.wall_ns, "ns"), is_folded=True), indent(split)]
        if timeline.copies:
            yield [heading("Copies", is_folded=True), indent(labelled_rows(copy_facts(timeline)))]
    if any("mean_time_ns" in kernel.metrics for kernel in run.kernels):
        gains = summary.best_gains
        cells = [traced_cells(run.kernels[i], rows.shares[i], gains.get(run.kernels[i].id)) for i in listed]
        headings = ("min", "mean", "max", "replay", "total", "gain")
        figures = [[row[name] for name in headings] for row in cells]
        room = measure_name_room(headings, figures, width and width - 2)
        table = [(rows.name(i, room), *row) for i, row in zip(listed, figures, strict=True)]
        notes = []
        if gains:
            notes.append("gain: the most of the running time that fixing the kernel could save.")
        if summary.program.time_is_shared:
            notes.append(f"share: {SHARED_TIME}")
        body = Group(columns(("kernel", *headings), table, "~>>>>>>"), *(Text(note, "dim") for note in notes))
        yield [heading("Calls as the program made them", is_folded=True), indent(body)]


def explain_no_timeline(summary: RunSummary) -> str:
    """Say why a run has no timeline, in a sentence."""
    return f"No timeline: {summary.why_no_timeline}."


def _timeline(summary: RunSummary, rows: RankedKernels, width: int) -> Iterator[RenderableType]:
    timeline = summary.run.timeline
    if timeline and timeline.events:
        from workbench.report.components.timeline import printed_timeline

        drawn = printed_timeline(rows, timeline.chunks, timeline.wall_ns, width - 2, MOST_TRACKS)
        yield from (heading(TIMELINE), indent(Group(*drawn)))
    elif not timeline:
        yield Text(explain_no_timeline(summary), "dim")
