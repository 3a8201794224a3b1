"""Tables that take every string as plain text, never as markup.

An `align` string has a character for each column: `<` left, `>` right, or `~` left and narrowed when room is short.
A printed table wraps what does not fit, and a table on the screen cuts it short.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Literal

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from workbench.model.formatting import ABSENT
from workbench.model.name_cutting import LONGEST_LABEL
from workbench.report.components.markup import Heading
from workbench.report.formatting import printable

Cell = str | Text
# A `table` has a row of headings, and `rows` has none. In `labels` each row is a label and its text, and `terms` are
# such rows in small print. In a `list` a row is an item's mark and its text, or without a mark continues the item.
# `source` is a table that ends in code.
GridKind = Literal["table", "rows", "labels", "terms", "list", "source"]

_GAP = 2  # columns
_NARROWEST_WRAPPED, _NARROWEST_CUT = 8, 4
_NARROWEST_NAME = 16


def text(content: Cell, style: str = "") -> Text:
    """Turn a cell into styled text, with any control characters spelt out."""
    return content if isinstance(content, Text) else Text(printable(content), style)


def render_to_string(report: RenderableType, width: int, colour: bool | None = False) -> str:
    """Render a report to a string.

    A line that is to be pasted may be longer than the width. With `colour` None, FORCE_COLOR decides.
    """
    file = io.StringIO()
    Console(file=file, width=width, force_terminal=colour, force_jupyter=False).print(report, crop=False)
    return "".join(line.rstrip(" ") + "\n" for line in file.getvalue().splitlines())


def rule(title: str, width: int, *, is_folded: bool = False) -> Heading:
    """Draw a horizontal rule with a title."""
    return Heading(text(title), level=2, width=width, is_folded=is_folded)


def heading(title: str, note: str = "", level: int = 3, *, is_folded: bool = False) -> Heading:
    """Make a heading in bold, with a dim note beside it."""
    return Heading(text(title, "bold"), text(note, "dim"), level, is_folded=is_folded)


def indent(content: RenderableType) -> Padding:
    """Indent by two columns."""
    return Padding(content, (0, 0, 0, 2))


class Grid:
    """A table whose cells wrap. Rich's own table would take most of the time of a report, which may hold thousands."""

    def __init__(self, rows: Sequence[Sequence[Text]], align: str, kind: GridKind) -> None:
        self.rows, self.align, self.kind = rows, align, kind
        self._widths = [
            max(cell_len(line) for cell in column for line in cell.plain.split("\n"))
            for column in zip(*rows, strict=True)
        ]
        self._width = sum(self._widths) + _GAP * (len(self._widths) - 1)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(0, self._width)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        widths = self._fit_widths(options.max_width)
        for row in self.rows:
            cells = [
                cell.wrap(console, width, overflow="fold") if cell.cell_len > width or "\n" in cell.plain else [cell]
                for cell, width in zip(row, widths, strict=True)
            ]
            for line in zip_longest(*cells, fillvalue=Text()):
                owed = 0  # spaces
                for part, width, align in zip(line, widths, self.align, strict=True):
                    spare = width - part.cell_len
                    before, after = (spare, 0) if align == ">" else (0, spare)
                    if part:
                        yield Segment(" " * (owed + before))
                        if part.spans:
                            yield from part.render(console)
                        else:  # `render` would drop its style
                            yield Segment(part.plain, console.get_style(part.style))
                    owed = _GAP + (after if part else owed + width)
                yield Segment.line()

    def _fit_widths(self, room: int) -> list[int]:
        """Narrow the `~` columns, and if that is not enough the others too, since nothing may be cut."""
        widths = narrow_columns([min(width, room) for width in self._widths], self.align, room, _NARROWEST_WRAPPED)
        return narrow_columns(widths, "~" * len(widths), room, 1)


def narrow_columns(widths: Sequence[int], align: str, room: int, narrowest: int = _NARROWEST_CUT) -> list[int]:
    """Narrow the widest of the `~` columns until the table fits, or until none is wider than `narrowest`."""
    fitted = list(widths)
    excess = sum(widths) + _GAP * (len(widths) - 1) - room
    for _ in range(excess):
        elastic = [index for index, width in enumerate(fitted) if align[index] == "~" and width > narrowest]
        if not elastic:
            break
        fitted[max(elastic, key=fitted.__getitem__)] -= 1
    return fitted


def align_row(cells: Sequence[Cell], widths: Sequence[int], align: str) -> Text:
    """Lay out one row on one line. A cell that is too long is cut short."""
    parts = [text(cell).copy() for cell in cells]
    for part, width, side in zip(parts, widths, align, strict=True):
        part.truncate(width, overflow="ellipsis")
        part.align("right" if side == ">" else "left", width)
    return Text(" " * _GAP).join(parts)


def _drop_empty_columns(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], align: str
) -> tuple[list[list[Text]], str]:
    """Give the heading row and the other rows, and their alignment, without columns in which every figure is absent."""
    kept = [index for index in range(len(headings)) if any(row[index] not in (ABSENT, "") for row in rows)]
    cells = [[text(headings[index], "dim") for index in kept]]
    for row in rows:
        cells.append([text(row[index]) for index in kept])
    return cells, "".join(align[index] for index in kept)


def columns(headings: Sequence[str], rows: Sequence[Sequence[Cell]], align: str, kind: GridKind = "table") -> Grid:
    """Make a table to print, without the columns in which every figure is absent."""
    cells, align = _drop_empty_columns(headings, rows, align)
    if not align:
        return Grid([], "", "rows")
    return Grid(cells, align, kind) if any(headings) else Grid(cells[1:], align, "rows")


def measure_name_room(headings: Sequence[str], rows: Sequence[Sequence[Cell]], width: int | None) -> int:
    """Measure the room for a column of kernels' names beside these figures. Without a width, there is the most."""
    if width is None:
        return LONGEST_LABEL
    cells, _ = _drop_empty_columns(headings, rows, "<" * len(headings))
    spare = width - sum(max(cell.cell_len for cell in column) + _GAP for column in zip(*cells, strict=True))
    return min(max(spare, _NARROWEST_NAME), LONGEST_LABEL)


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]], align: str, width: int) -> list[Text]:
    """Make the same table for the screen: a line for the heading, then one for each row."""
    cells, align = _drop_empty_columns(headings, rows, align)
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    widths = narrow_columns(widths, align, width)
    return [align_row(row, widths, align) for row in cells]


def labelled_rows(rows: Iterable[tuple[str, Cell]], kind: GridKind = "labels") -> Grid:
    """Make a table of labels, each with text that wraps beside it."""
    return Grid([(text(label, "dim"), text(content)) for label, content in rows], "<~", kind)
