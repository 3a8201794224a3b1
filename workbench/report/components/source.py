"""A kernel's source, with each line's cost in the margin, for the screen and the report."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.text import Text

from workbench.analysis.summary.kernel import TIME_SHARE, is_generated
from workbench.model.formatting import format_figure
from workbench.model.profile import Code, Figure, Kernel, Line
from workbench.report.components.grid import Cell, Grid, columns, labelled_rows
from workbench.report.components.markup import bar_text, mark
from workbench.report.formatting import bar, printable

NO_SOURCE = "# its text was not found"

_BAR_CELLS, _NARROW_BAR_CELLS = 8, 5
_NARROW_BELOW, _ROOMY_SOURCE, _LEAST_SOURCE = 100, 64, 52  # columns
_FIRST_TO_GO = ("lanes", "sectors", "instr", "diverge", "conflicts", "excess")  # the leading column always stays
_FULL_WARP = 0.95
_LEAST_TIME_SHARE = 0.01
_SYNTAX = re.compile(
    r"(?P<dim>#.*|(?<=[;{}]) *//.*|^\s*//.*|\"\"\".*|\"[^\"]*\"|'[^']*')"
    r"|(?P<magenta>\b(?:def|if|elif|else|for|in|while|return|break|continue|and|or|not|__(?:global|device|shared)__)\b|^\s*@[\w.]+)"
)

LineMetrics = Mapping[str, float]


@dataclass(frozen=True)
class _Column:
    heading: str
    metric: str  # whose origin it has
    value: Callable[[LineMetrics], float]  # 0 leaves the cell empty
    style: str = ""
    ratio: bool = False


def _sum(*names: str) -> Callable[[LineMetrics], float]:
    return lambda costs: sum(costs.get(name, 0) for name in names)


def _notable_time(costs: LineMetrics) -> float:
    """Give a line's share of the time, or 0 if that is lost in the noise."""
    share = costs.get(TIME_SHARE, 0)
    return share if share >= _LEAST_TIME_SHARE else 0


def _divergent(costs: LineMetrics) -> float:
    return costs.get("divergent_branches", 0) / (costs.get("branches") or 1)


def _idling(costs: LineMetrics) -> float:
    active = costs.get("warp_execution_efficiency", 0)
    return active if active < _FULL_WARP else 0


def _columns(kernel: Kernel) -> tuple[_Column, ...]:
    """List the margin's columns."""
    total = kernel.value("inst_executed") or 1
    return (
        _Column("time", TIME_SHARE, _notable_time, "bold cyan", ratio=True),
        _Column("instr", "inst_executed", lambda costs: costs.get("inst_executed", 0) / total, "bold", ratio=True),
        _Column("sectors", "gld_transactions", _sum("gld_transactions", "gst_transactions", "atomic_transactions")),
        _Column("excess", "gld_excess_sectors", _sum("gld_excess_sectors", "gst_excess_sectors"), "yellow"),
        _Column("conflicts", "shared_bank_conflicts", _sum("shared_bank_conflicts"), "yellow"),
        _Column("diverge", "divergent_branches", _divergent, "yellow", ratio=True),
        _Column("lanes", "warp_execution_efficiency", _idling, ratio=True),
    )


def source_lines(kernel: Kernel, code: Code | None) -> list[Line]:
    """List every line that there is text or a cost for. The kernel's own file comes first, unless it is generated."""
    numbers: dict[str, set[int]] = {}
    costed = [cost.line for cost in kernel.lines] + [site.line for site in kernel.sites]
    for line in costed + [timed.line for timed in kernel.line_times]:
        numbers.setdefault(line.file, set()).add(line.number)
    for file, texts in code.sources.items() if code else ():
        numbers.setdefault(file, set()).update(texts)
    files = sorted(numbers, key=lambda file: is_generated(kernel, file))
    return [Line(file, number) for file in files for number in sorted(numbers[file])]


def highlight_source(source: str) -> Text:
    """Colour a line's keywords, strings and comments."""
    text = Text(source)
    text.highlight_regex(_SYNTAX)
    return text


class SourceRow(NamedTuple):
    """A line of annotated source."""

    fill: float  # of its bar
    costs: Sequence[Cell]
    source: str


def source_tables(headings: Sequence[str], rows: Mapping[Line, SourceRow]) -> list[Grid]:
    """Make a table of annotated source for each file. `⋮` stands for lines that are left out."""
    by_file: dict[str, list[list[Cell]]] = {}
    for line, row in rows.items():
        table = by_file.setdefault(line.file, [])
        if table and Line(line.file, line.number - 1) not in rows:
            table.append(["", *("" for _ in headings), Text("⋮", "dim"), ""])
        source = mark(highlight_source(row.source), "code")
        table.append([bar_text(row.fill, _BAR_CELLS, "cyan"), *row.costs, Text(str(line.number), "dim"), source])
    align = "<" + ">" * len(headings) + "><"
    return [columns(("", *headings, "", file), table, align, "source") for file, table in by_file.items()]


def is_definition(code: Code | None, line: Line) -> bool:
    """Say whether a line is a `def` or its decorator, which is charged with whatever has no line of its own."""
    text = code.sources.get(line.file, {}).get(line.number, "") if code else ""
    return text.lstrip().startswith(("def ", "@"))


class Margin:
    """A kernel's source lines, with their costs beside them.

    It has only the columns in which some line has a cost. Its bars show time, or else instructions; a `def` has none.
    `on_screen`, the columns give way to the source, and bars of time show at any width.
    """

    def __init__(self, kernel: Kernel, code: Code | None, width: int, *, on_screen: bool = False) -> None:
        self.lines = source_lines(kernel, code)
        self._kernel, self._costs = kernel, {cost.line: cost.metrics for cost in kernel.lines}
        for timed in kernel.line_times:
            self._costs[timed.line] = {**self._costs.get(timed.line, {}), TIME_SHARE: timed.share}
        metric = TIME_SHARE if kernel.line_times else "inst_executed"
        self._sizes = {
            line: costs.get(metric, 0) for line, costs in self._costs.items() if not is_definition(code, line)
        }
        self._most = max(self._sizes.values(), default=0)
        self._number_width = len(str(max((line.number for line in self.lines), default=0)))
        self._one_file = len({line.file for line in self.lines}) == 1
        self._texts: dict[Line, str] = {}
        for file, texts in code.sources.items() if code else ():
            joined = "\n".join(printable(text.expandtabs(4).rstrip()) for text in texts.values())
            self._texts.update(zip((Line(file, at) for at in texts), textwrap.dedent(joined).split("\n"), strict=False))

        self._widths: dict[_Column, int] = {}
        for column in _columns(kernel):
            if widest := max((len(self._cell(column, line)) for line in self._costs), default=0):
                self._widths[column] = max(widest, len(column.heading)) + 1
        room = width - self._number_width - 3 - sum(self._widths.values())
        least_source = min(max(map(len, self._texts.values()), default=0), _LEAST_SOURCE) if on_screen else 0
        self._bar_cells = 0
        if on_screen and kernel.line_times:
            self._bar_cells = _NARROW_BAR_CELLS if width < _NARROW_BELOW else _BAR_CELLS
        elif self._most and room - _BAR_CELLS >= (_LEAST_SOURCE if on_screen else _ROOMY_SOURCE):
            self._bar_cells = _BAR_CELLS
        room -= self._bar_cells
        for column in sorted(list(self._widths)[1:], key=lambda column: _FIRST_TO_GO.index(column.heading)):
            if room < least_source:
                room += self._widths.pop(column)
        self._room = max(room, 8)

    def _cell(self, column: _Column, line: Line) -> str:
        value, whole = column.value(self._costs.get(line, {})), self._kernel.metrics.get(column.metric)
        if value and column.metric == TIME_SHARE:
            return format_figure(Figure(value, "measured"), "ratio")
        if not (value and whole):
            return ""
        return format_figure(Figure(value, whole.origin), "ratio" if column.ratio else "count")

    def _fill(self, line: Line) -> float:
        """Give the fraction that a line's bar fills."""
        return self._sizes.get(line, 0) / (self._most or 1)

    def tables(self) -> list[Grid]:
        """Give the same as a table for each file, and then a key to the columns, for a shared report."""
        rows = {
            line: SourceRow(
                self._fill(line),
                [Text(self._cell(column, line), column.style) for column in self._widths],
                self._texts.get(line, NO_SOURCE),
            )
            for line in self.lines
        }
        headings = [column.heading for column in self._widths]
        return [
            *source_tables(headings, rows),
            labelled_rows(((name, MARGIN_TERMS[name]) for name in headings), "terms"),
        ]

    def heading(self) -> Text:
        """Draw the columns' headings, and the file's name if there is only one file."""
        headings = "".join(column.heading.rjust(cells) for column, cells in self._widths.items())
        file = self._title_file(self.lines[0].file) if self._one_file else ""
        return Text.assemble((" " * self._bar_cells + headings, "dim"), "  ", file)

    def _title_file(self, file: str) -> Text:
        """Name a file, and say if the user did not write it."""
        note = " (generated)" if is_generated(self._kernel, file) else ""
        return Text.assemble((printable(file), "bold"), (note, "dim"))

    def _wrap(self, line: Line) -> list[str]:
        """Break a line's text into rows, with less indent if room is short."""
        source = self._texts.get(line, NO_SOURCE)
        depth = len(source) - len(source.lstrip())
        source = source.lstrip()
        indent = " " * min(depth // 2 if self._room < _ROOMY_SOURCE else depth, self._room // 2)
        if len(indent + source) <= self._room:
            return [indent + source]
        return textwrap.wrap(source, self._room, initial_indent=indent, subsequent_indent=indent + "  ") or [""]

    def count_rows(self, line: Line) -> int:
        """Count the rows that a line takes, without drawing them."""
        return len(self._wrap(line))

    def rows(self, line: Line, style: str = "") -> list[Text]:
        """Draw a source line, wrapped into rows. `style` replaces the colours of the line's number and text."""
        costs = Text.assemble(
            (bar(self._fill(line), self._bar_cells), "cyan"),
            *((self._cell(column, line).rjust(cells), column.style) for column, cells in self._widths.items()),
        )
        rows: list[Text] = []
        for part in self._wrap(line):
            number = f"{'' if rows else line.number:>{self._number_width + 1}} "
            shown = [(number + part.ljust(self._room), style)] if style else [(number, "dim"), highlight_source(part)]
            rows.append(Text.assemble(" " * costs.cell_len if rows else costs, " ", *shown))
        return rows

    def breaks(self) -> dict[Line, Text]:
        """Give the row that stands above each line that starts another file or function."""
        indent = " " * (self._bar_cells + sum(self._widths.values()) + 2)
        above: dict[Line, Text] = {}
        for before, line in zip([None, *self.lines], self.lines, strict=False):
            if before and before.file == line.file:
                if line.number > before.number + 1:
                    above[line] = Text()
            elif not self._one_file:
                above[line] = Text.assemble(indent, self._title_file(line.file))
        return above


MARGIN_TERMS = {
    "time": "the line's measured share of the kernel's time.",
    "instr": "the line's share of the SASS instructions that ran. It is not a share of the time.",
    "sectors": "32-byte pieces of global memory that it moved.",
    "excess": "load and store sectors beyond the fewest that could carry the same bytes.",
    "conflicts": "extra wavefronts of shared memory, taken where lanes want different words of one bank.",
    "diverge": "the share of its branches at which a warp's lanes went both ways.",
    "lanes": "the share of a warp's lanes that were active in it, where under 95%.",
}
