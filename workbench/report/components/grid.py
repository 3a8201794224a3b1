"""Tables that take every string as plain text, never as markup."""

import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from workbench.model.formatting import ABSENT
from workbench.report.formatting import printable

Cell = str | Text

_GAP, _NARROWEST = 2, 8  # columns


def text(content: Cell, style: str = "") -> Text:
    return content if isinstance(content, Text) else Text(printable(content), style)


def rendered(report: RenderableType, width: int, colour: bool | None = False) -> str:
    """A line that is to be pasted may be longer than the width. With `colour` None, FORCE_COLOR decides."""
    file = io.StringIO()
    Console(file=file, width=width, force_terminal=colour, force_jupyter=False).print(report, crop=False)
    return "".join(line.rstrip(" ") + "\n" for line in file.getvalue().splitlines())


def rule(title: str, width: int) -> Text:
    line = Text.assemble(("── ", "dim"), text(title, "bold cyan"), " ")
    return line.append("─" * (width - line.cell_len), "dim")


def indent(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2))


class _Grid:
    """Rich's own table would take most of the time of a report, which may hold thousands."""

    def __init__(self, rows: Sequence[Sequence[Text]], align: str) -> None:
        self._rows, self._align = rows, align
        self._widths = [
            max(cell_len(line) for cell in column for line in cell.plain.split("\n"))
            for column in zip(*rows, strict=True)
        ]
        self._width = sum(self._widths) + _GAP * (len(self._widths) - 1)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(0, self._width)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        widths = self._fitted(options.max_width)
        for row in self._rows:
            cells = [
                cell.wrap(console, width, overflow="fold") if cell.cell_len > width or "\n" in cell.plain else [cell]
                for cell, width in zip(row, widths, strict=True)
            ]
            for line in zip_longest(*cells, fillvalue=Text()):
                owed = 0  # spaces
                for part, width, align in zip(line, widths, self._align, strict=True):
                    spare = width - part.cell_len
                    if part:
                        yield Segment(" " * (owed + spare * (align == ">")))
                        if part.spans:
                            yield from part.render(console)
                        else:  # `render` would drop its style
                            yield Segment(part.plain, console.get_style(part.style))
                    owed = _GAP + (spare * (align != ">") if part else owed + width)
                yield Segment.line()

    def _fitted(self, room: int) -> list[int]:
        """The widest column that may wrap gives way. Failing that the others wrap too, since nothing may be cut."""
        widths = [min(width, room) for width in self._widths]
        for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
            may = [at for at, width in enumerate(widths) if self._align[at] == "~" and width > _NARROWEST]
            widths[max(may or range(len(widths)), key=widths.__getitem__)] -= 1
        return widths


def columns(headings: Sequence[str], rows: Sequence[Sequence[Cell]], align: str) -> RenderableType:
    """A table without the columns in which every figure is absent.

    `align` has a character for each column: `<` left, `>` right, or `~` left and wrapped when room is short.
    """
    shown = [index for index in range(len(headings)) if any(row[index] not in (ABSENT, "") for row in rows)]
    head = [[text(headings[index], "dim") for index in shown]] if any(headings) else []
    cells = [*head, *([text(row[index]) for index in shown] for row in rows)]
    return _Grid(cells if shown else [], "".join(align[index] for index in shown))


def labelled(rows: Iterable[tuple[str, Cell]]) -> RenderableType:
    """Labels, each with text that wraps beside it."""
    return _Grid([(text(label, "dim"), text(content)) for label, content in rows], "<~")
