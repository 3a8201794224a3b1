"""Rows of cells as lines of text."""

from collections.abc import Sequence

from rich.text import Text

from workbench.model.formatting import ABSENT
from workbench.report.components.grid import Cell, text
from workbench.ui.styles import QUIET

_GAP, _NARROWEST = 2, 4


def aligned(cells: Sequence[Cell], widths: Sequence[int], align: str) -> Text:
    """`align` is as for `layout.columns`. A cell that is too long is cut short."""
    parts = [text(cell).copy() for cell in cells]
    for part, width, side in zip(parts, widths, align, strict=True):
        part.truncate(width, overflow="ellipsis")
        part.align("right" if side == ">" else "left", width)
    return Text(" " * _GAP).join(parts)


def narrowed(widths: Sequence[int], align: str, room: int) -> list[int]:
    """The widest of the `~` columns give way until all fit."""
    fitted, elastic = list(widths), [place for place, side in enumerate(align) if side == "~"]
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room if elastic else 0):
        widest = max(elastic, key=fitted.__getitem__)
        fitted[widest] -= fitted[widest] > _NARROWEST
    return fitted


def table(headings: Sequence[str], rows: Sequence[Sequence[Cell]], align: str, width: int) -> list[Text]:
    """The first line is the heading. Columns in which every figure is absent are left out."""
    shown = [place for place in range(len(headings)) if any(row[place] not in (ABSENT, "") for row in rows)]
    lines = [
        [text(headings[place], QUIET) for place in shown],
        *([text(row[place]) for place in shown] for row in rows),
    ]
    align = "".join(align[place] for place in shown)
    widths = narrowed([max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)], align, width)
    return [aligned(line, widths, align) for line in lines]
