"""A search as heat maps of two options at a time. A cell is the best that any values of the other options gave."""

import itertools
import math
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from workbench.analysis.compare.tuning import least_ns
from workbench.model.profile import Search, Trial
from workbench.report.formatting import format_param, printable

Axes = tuple[int, int | None]  # the places in the space of the rows' option, and of the columns' if there is one

# Up to each ratio to the best time. The shade says the same as the colour.
_SHADES = ((1.02, "██", "bold green"), (1.1, "▓▓", "green"), (1.5, "▒▒", "yellow"), (math.inf, "░░", "red"))
_CELL, _LONGEST_LABEL, _LEAST_ROWS = 7, 18, 16
KEY = "██ within 2%  ▓▓ 10%  ▒▒ 50%  ░░ slower  ✗ wrong or failed  · not tried"
UNTIMED_KEY = "✓ right results  ? not compared  ✗ wrong or failed  · not tried"


def axes(search: Search) -> list[Axes]:
    """Every pair of the options that vary. The first few hold each option once."""
    varied = [place for place, values in enumerate(search.space.values()) if len(values) > 1]
    if len(varied) < 2:
        return [(place, None) for place in varied]
    first = [
        (varied[at], varied[at + 1]) if at + 1 < len(varied) else (varied[0], varied[at])
        for at in range(0, len(varied), 2)
    ]
    return list(dict.fromkeys([*first, *itertools.combinations(varied, 2)]))


def choose_covering_axes(search: Search) -> list[Axes]:
    """Choose the fewest pairs of options that show every option that varies."""
    varied = sum(1 for values in search.space.values() if len(values) > 1)
    return axes(search)[: (varied + 1) // 2]


def key(search: Search) -> str:
    """Explain the heat map's symbols."""
    return UNTIMED_KEY if search.device.emulated else KEY


def _bins(search: Search, place: int | None, most: int) -> tuple[list[str], dict[int, int]]:
    """The labels along an axis, and each value's position on it. Where values are many, neighbours share one."""
    if place is None:
        return [""], {}
    values = list(search.space.values())[place]
    order = list(range(len(values)))
    if all(type(value) in (int, float) for value in values):
        order.sort(key=lambda at: values[at])  # type: ignore[arg-type, return-value]
    step = -(-len(values) // max(most, 1))
    ellipsis = "…" if step > 1 else ""
    labels = [format_param(values[at]) + ellipsis for at in order[::step]]
    return labels, {at: position // step for position, at in enumerate(order)}


def _fit_label(label: str, width: int) -> str:
    return set_cell_size(label, width) if cell_len(label) <= width else set_cell_size(label, width - 1) + "…"


def _cell(trials: Sequence[Trial], best_ns: float) -> tuple[str, str]:
    """Return the text and style of the cell that holds these trials."""
    if time_ns := least_ns(trials):
        ratio = time_ns / best_ns
        shade, style = next((shade, style) for limit, shade, style in _SHADES if ratio <= limit)
        if ratio == 1:
            return f"{shade}best", style
        if ratio > 999:
            return f"{shade}>999", style
        return shade + f"{ratio:#.3g}".rstrip("."), style
    if checked := [trial for trial in trials if trial.outcome == "checked"]:
        return ("?", "yellow") if all(trial.reason for trial in checked) else ("✓", "green")
    return ("✗", "red") if trials else ("·", "dim")


def heat_map(search: Search, shown: Axes, width: int, height: int) -> list[Text]:
    """Draw the best time at each pair of two options' values, as a ratio to the best of all."""
    (down, across), sizes = shown, [*map(len, search.space.values())]
    if across is not None and sizes[across] > max(sizes[down], (width - _LONGEST_LABEL) // _CELL):
        down, across = across, down
    names = [printable(name) for name in search.space]
    rows, profiler_of = _bins(search, down, max(height - 2, _LEAST_ROWS))
    margin = min(max(map(cell_len, (*rows, names[down]))), _LONGEST_LABEL) + 1
    columns, column_of = _bins(search, across, (width - margin) // _CELL)
    cell_width = max(_CELL, min(max(map(cell_len, columns)) + 1, (width - margin) // len(columns), _LONGEST_LABEL))
    cells: dict[tuple[int, int], list[Trial]] = {}
    for trial in search.trials:
        place = profiler_of[trial.point[down]], 0 if across is None else column_of[trial.point[across]]
        cells.setdefault(place, []).append(trial)
    best_ns = least_ns(search.trials) or 1

    lines = []
    if across is not None:
        title = _fit_label(names[across], max(width - margin, 2)).rstrip()
        lines.append(Text(" " * margin + title, "bold"))
    labels = "".join(_fit_label(label, cell_width - 1) + " " for label in columns)
    lines.append(Text.assemble((_fit_label(names[down], margin - 1), "bold"), " ", labels))
    for row, label in enumerate(rows):
        drawn = (_cell(cells.get((row, column), ()), best_ns) for column in range(len(columns)))
        padded = ((content.ljust(cell_width), style) for content, style in drawn)
        lines.append(Text.assemble(_fit_label(label, margin - 1), " ", *padded))
    return lines
