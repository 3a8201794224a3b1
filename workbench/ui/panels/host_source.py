"""The program's host files with each line's cost in the margin, and the selected line in full."""

from collections.abc import Callable
from functools import partial

from rich.text import Text

from workbench.analysis.program.steady import format_steady_time
from workbench.model.formatting import format_value, join_names, plural
from workbench.model.host import HostLine, Steady
from workbench.model.name_cutting import BRIEF_NAME, cut_name, cut_names
from workbench.model.profile import Kernel, Line, Run
from workbench.report.components.priorities import format_line
from workbench.report.components.source import highlight_source
from workbench.report.components.wall_time import DIRECTIONS
from workbench.report.formatting import bar, join_present, printable
from workbench.report.names import fit_names
from workbench.ui.kernel_list import Entry
from workbench.ui.pages.host_state import host_cursor, with_host_line
from workbench.ui.pages.priorities_state import priorities_of
from workbench.ui.styles import ACCENT, PROSE_WIDTH, QUIET, WARNING, format_share, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec

_COLUMNS: dict[str, tuple[Callable[[HostLine], int], str]] = {
    "time": (lambda host: host.time_ns, "bold"),
    "idle": (lambda host: host.idle_ns, "magenta"),
    "wait": (lambda host: host.waiting_ns, ""),
    "copy": (lambda host: host.copy_ns, "yellow"),
    "alloc": (lambda host: host.allocation_ns, "yellow"),
}
_CELL_COLUMNS = 6
_LEAST_COLUMNS = 3  # the others give way to the source, since the Line panel has them too
_ROOMY_SOURCE = 56  # columns: with fewer, indents are halved
_BESIDE_NAME, _LEAST_NAME = 26, 24  # columns for a label and a time, and for the kernel between them
_LAUNCHES = "↳ launches "
_MOST_KERNELS = 3  # named under a line


class _HostMargin:
    """Lays out a run's host lines beside their shares of the steady time. A column with no figure is left out."""

    def __init__(self, run: Run, costs: dict[Line, HostLine], lines: list[Line], width: int) -> None:
        self._source, self._costs = run.host_source, costs
        self._whole_ns = (run.steady.time_ns if run.steady else 0) or 1
        self._most_ns = max((host.time_ns for host in costs.values()), default=0)
        self._columns = {name: column for name, column in _COLUMNS.items() if any(map(column[0], costs.values()))}
        self._bar_cells = width // 14 if self._most_ns else 0
        self._number_width = len(str(max(line.number for line in lines))) + 1
        self.width = self._bar_cells + _CELL_COLUMNS * len(self._columns) + self._number_width + 2
        longest = max((len(text) for texts in self._source.values() for text in texts.values()), default=0)
        while len(self._columns) > _LEAST_COLUMNS and width - self.width < min(longest, _ROOMY_SOURCE):
            self._columns.popitem()
            self.width -= _CELL_COLUMNS
        self._room = max(width - self.width, 8)

    def format_heading(self) -> str:
        """Format the columns' headings."""
        return " " * self._bar_cells + "".join(name.rjust(_CELL_COLUMNS) for name in self._columns)

    def format_row(self, line: Line, chosen: bool) -> Text:
        """Format a line's bar, shares, number and text."""
        host = self._costs.get(line)
        row = Text()
        row.append(bar(host.time_ns / (self._most_ns or 1) if host else 0, self._bar_cells), ACCENT)
        for time_of, style in self._columns.values():
            share = time_of(host) / self._whole_ns if host else 0
            row.append((format_share(share, sampled=True) if share else "").rjust(_CELL_COLUMNS), style)
        row.append(" ")
        number, text = f"{line.number:>{self._number_width}} ", self._format_text(line)
        if chosen:
            return row.append(number + text.ljust(self._room), "bold reverse")
        return Text.assemble(row, (number, QUIET), highlight_source(text))

    def format_launches(self, line: Line, names: list[str]) -> Text:
        """Name as many of a line's kernels as fit under it, at its indent."""
        text = self._format_text(line)
        indent = len(text) - len(text.lstrip())
        room = self._room - indent - len(_LAUNCHES)
        names = list(cut_names(names).values())
        listings = (join_names(names, most) for most in range(_MOST_KERNELS, 0, -1))
        listing = next((each for each in listings if len(each) <= room), None)
        if listing is None:
            listing = plural(len(names), "kernel") if names[1:] else cut_name(names[0], room)
        return Text.assemble(" " * (self.width + indent), (_LAUNCHES + printable(listing), ACCENT))

    def _format_text(self, line: Line) -> str:
        """Return a line's text, with less indent if room is short."""
        text = _find_text(self._source, line)
        depth = len(text) - len(text.lstrip())
        if self._room < _ROOMY_SOURCE:
            depth //= 2
        return " " * min(depth, self._room // 2) + text.lstrip()


def _find_text(source: dict[str, dict[int, str]], line: Line) -> str:
    """Return a host line's text, ready to show."""
    return printable(source.get(line.file, {}).get(line.number, "# its text was not found").expandtabs(4).rstrip())


def _draw_files(context: PanelContext) -> Drawing:
    """Draw every host file, with the kernels that a line launches below it."""
    run, cursor = context.entry.run, host_cursor(context.view)
    if not (run and cursor.line):
        return Drawing(())
    margin = _HostMargin(run, cursor.costs, cursor.lines, context.width - 2)
    flagged = {priority.line for priority in priorities_of(context.view) if priority.kind != "kernel"}

    def format_row(line: Line) -> Text:
        chosen = line == cursor.line
        gutter = Text.assemble("▸" if chosen else " ", ("!" if line in flagged else " ", WARNING))
        return gutter + margin.format_row(line, chosen)

    def format_launches(line: Line) -> Text:
        return Text("  ") + margin.format_launches(line, [kernel.name for kernel in cursor.launches[line]])

    lines: list[PanelLine] = []
    items: list[int | None] = []
    for index, (before, line) in enumerate(zip([None, *cursor.lines], cursor.lines, strict=False)):
        if before is None or before.file != line.file:
            lines.append(Text.assemble(" " * (margin.width + 2), (printable(line.file), "bold")))
            items.append(None)
        elif line.number > before.number + 1:
            lines.append(Text())
            items.append(None)
        lines.append(partial(format_row, line))
        if line in cursor.launches:
            lines.append(partial(format_launches, line))
        items += [index] * (len(lines) - len(items))

    def choose(current: View, item: int) -> View:
        return with_host_line(current, cursor.lines[item])

    caption = "shares of the steady time · ~ sampled · ! is on the Overview's list"
    heading = Text(f"  {margin.format_heading()}", QUIET)
    chosen = cursor.lines.index(cursor.line)
    return Drawing(lines, format_line(cursor.line), caption, heading, items, chosen, choose, centres=True)


def _draw_line(context: PanelContext) -> Drawing:
    """Draw the selected line's whole text, its times, copies and kernels, and any advice about it."""
    run, cursor = context.entry.run, host_cursor(context.view)
    if not (run and cursor.line):
        return Drawing(())
    width, host = min(context.width, PROSE_WIDTH), cursor.costs.get(cursor.line)
    facts = _list_costs(host, run.steady) if host and run.steady else []
    kernels = cursor.launches.get(cursor.line, [])
    names = fit_names(kernels, min(max(width - _BESIDE_NAME, _LEAST_NAME), BRIEF_NAME))
    for index, (kernel, (name, tag)) in enumerate(zip(kernels, names, strict=True)):
        facts.append(("" if index else "launches", _describe_kernel(name + tag, kernel, run.steady)))
    lines = wrap(highlight_source(_find_text(run.host_source, cursor.line).strip()), width)
    gap = [Text()] if context.view.roomy else []
    lines += gap
    for label, fact in facts:
        for part in wrap(fact, width - 10):
            lines.append(Text.assemble((label.ljust(10), QUIET), part))
            label = ""
    if not facts:
        lines += wrap("No sample found the host on this line.", width, QUIET)
    for priority in priorities_of(context.view):
        if priority.kind != "kernel" and priority.line == cursor.line and priority.advice:
            lines += [*gap, *wrap(f"→ {priority.advice}", width, ACCENT)]
    detail = f"{cursor.line.number} in {host.function}" if host else str(cursor.line.number)
    return Drawing(lines, detail, plural(host.samples, "sample") if host and host.samples else "")


def _list_costs(host: HostLine, steady: Steady) -> list[tuple[str, str]]:
    """List a line's times and copies, each with a label."""

    def describe(time_ns: int, what: str) -> str:
        return f"~{format_value(time_ns / (steady.steps or 1), 'ns')} {what}" if time_ns else ""

    facts = []
    if host.time_ns:
        time = "~" + format_steady_time(host.time_ns, steady)
        facts.append(("time", join_present(time, describe(host.waiting_ns, "of it waiting for kernels"))))
    if host.idle_ns:
        causes = join_present(
            describe(host.allocation_ns, "allocating"),
            describe(host.transfer_ns, "in copy calls"),
            describe(host.launch_ns, "launching"),
            describe(host.loader_ns, "in a data loader"),
        )
        idle = "~" + format_steady_time(host.idle_ns, steady)
        facts.append(("GPU idle", join_present(idle, causes, separator=": ")))
    for direction, label in DIRECTIONS.items():
        if copies := host.copies.get(direction):
            size = format_value(copies.bytes / (copies.count or 1), "bytes")
            pageable = "pageable" if copies.pageable_bytes else ""
            time = format_steady_time(copies.time_ns, steady)
            facts.append((label, join_present(f"{copies.count:,} × {size}", time, pageable)))
    if host.outside_ns:
        facts.append(("outside", f"~{format_value(host.outside_ns, 'ns')} in all, outside the steady state"))
    return facts


def _describe_kernel(name: str, kernel: Kernel, steady: Steady | None) -> str:
    """Give a kernel's steady time over all the lines that launch it, and its name."""
    time_ns = steady.kernels_ns.get(kernel.id) if steady else None
    if not (steady and time_ns):
        return name
    lines = f" from its {len(kernel.launched_from)} lines" if len(kernel.launched_from) > 1 else ""
    return f"{name}, {format_steady_time(time_ns, steady)}{lines}"


def _inputs(view: View, entry: Entry) -> object:
    """Return all that the two panels draw from."""
    return entry.run, host_cursor(view).line


_EXPLANATION = """\
Your program's Python on the host, with each line's share of the steady running time. Time in a library counts for \
the line of yours that called it. gpuwb samples the host every few milliseconds, so the figures are marked ~.

time: the host was on this line. The bar shows this.
idle: the GPU had nothing to do meanwhile. This is the time to win back.
wait: the host was waiting for kernels to end. The kernels are the cost, and not this line.
copy: the line's copies ran, and no kernel did.
alloc: the part of idle that went on allocating or freeing device or pinned memory.

↳ names the kernels that a line launches. g goes to that kernel's source, and g there comes back to its launching \
line. n goes to the next costliest line, and a to the next launch. Text in quotes is hidden, since a profile may be \
shared."""

HOST_FILES = PanelSpec("Host source", _draw_files, _EXPLANATION, inputs=_inputs)
HOST_LINE = PanelSpec("Line", _draw_line, _EXPLANATION, inputs=_inputs, follows=lambda view: host_cursor(view).line)
