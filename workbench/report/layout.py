"""Rich tables that take every string as plain text, never as markup."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from workbench.model.numbers import ABSENT
from workbench.report.numbers import printable

Cell = str | Text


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
    return Padding(content, (0, 0, 0, 2), expand=False)


def columns(headings: Sequence[str], rows: Sequence[Sequence[Cell]], align: str) -> Table:
    """A table without the columns in which every figure is absent.

    `align` has a character for each column: `<` left, `>` right, or `~` left and wrapped when room is short.
    """
    shown = [index for index in range(len(headings)) if any(row[index] not in (ABSENT, "") for row in rows)]
    table = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headings))
    for index in shown:
        table.add_column(
            text(headings[index]),
            justify="right" if align[index] == ">" else "left",
            no_wrap=align[index] != "~",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(text(row[index]) for index in shown))
    return table


def labelled(rows: Iterable[tuple[str, Cell]]) -> Table:
    """Labels, each with text that wraps beside it."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for label, content in rows:
        table.add_row(text(label), text(content))
    return table
