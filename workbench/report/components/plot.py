"""The one plotext adapter: line plots and histograms as Rich text, in the terminal's 16 colours.

plotext has one global figure, so call these from one thread only. It aborts the process on a NaN or on a point far
outside the limits, so it is given only finite points, scaled to the unit square. Importing it is slow, and waits for
the first plot.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rich.color import ANSI_COLOR_NAMES
from rich.text import Text

from workbench.report.formatting import LEVELS, printable

TickFormat = Callable[[float], str]
Limits = tuple[float, float]
PlotPoint = tuple[float, float]

_FRAME_COLUMNS, _FRAME_ROWS = 2, 2
_MIN_COLUMNS, _MIN_ROWS = 4, 1


@dataclass(frozen=True)
class Series:
    """A line through the points (`x`, `y`). Without `x`, they are numbered from 0."""

    y: Sequence[float]
    x: Sequence[float] | None = None
    colour: str = "cyan"  # one of the 16 ANSI colours, by Rich's name
    marker: str = "hd"  # quarter blocks; or one character, to tell series apart without colour


@dataclass(frozen=True)
class Mark:
    """One point, drawn over the lines."""

    x: float
    y: float
    symbol: str = "●"
    colour: str = "yellow"


@dataclass(frozen=True)
class _Axis:
    limits: Limits
    ticks: dict[float, str]

    @property
    def label_width(self) -> int:
        return max(map(len, self.ticks.values()), default=0)

    def position(self, value: float) -> float:
        """Scale a value to between 0 and 1, clipping it to the limits."""
        low, high = self.limits
        return min(max((value / 2 - low / 2) / (high / 2 - low / 2), 0), 1)  # halved, or the span could overflow


def _plain(value: float) -> str:
    return f"{value:.4g}"


def line_plot(
    series: Sequence[Series],
    width: int,
    height: int,
    *,
    x_format: TickFormat | None = _plain,
    y_format: TickFormat = _plain,
    x_ticks: Sequence[float] | None = None,
    y_ticks: Sequence[float] | None = None,
    y_limits: Limits | None = None,
    marks: Sequence[Mark] = (),
) -> Text:
    """Draw lines in a frame, `width` by `height` cells with the labels. It is empty without points or room.

    `x_format=None` leaves out the x axis's numbers, and saves their row. The y axis spans the data unless `y_limits`
    is given, and points outside those limits are drawn at the edge. Long series are thinned, keeping their extremes.
    """
    lines = []
    for one in series:
        xs = range(len(one.y)) if one.x is None else one.x
        lines.append(_finite(zip(xs, one.y, strict=True)))
    marks = [mark for mark in marks if _finite([(mark.x, mark.y)])]
    points = [*itertools.chain(*lines), *((mark.x, mark.y) for mark in marks)]
    rows = height - _FRAME_ROWS - (1 if x_format else 0)
    if not points or rows < _MIN_ROWS:
        return Text()
    y_count = 5 if rows >= 9 else min(rows, 2 + rows % 2)
    y_axis = _axis(y_limits or [y for _, y in points], y_format, y_count, y_ticks)
    columns = width - _FRAME_COLUMNS - y_axis.label_width
    if columns < _MIN_COLUMNS:
        return Text()
    x_axis = _axis([x for x, _ in points], x_format, _count_x_ticks(columns), x_ticks)

    figure = _figure(width, height, x_axis, y_axis)
    for one, line in zip(series, lines, strict=True):
        if scaled := _thin([(x_axis.position(x), y_axis.position(y)) for x, y in line], columns):
            figure.draw(_signal(figure, scaled, one.marker, one.colour).lines())
    for mark in marks:
        figure.draw(_signal(figure, [(x_axis.position(mark.x), y_axis.position(mark.y))], mark.symbol, mark.colour))
    return _text(figure)


def histogram(
    values: Sequence[float],
    width: int,
    height: int,
    *,
    x_format: TickFormat = _plain,
    x_limits: Limits | None = None,
    colour: str = "cyan",
) -> Text:
    """Draw how often values occur, one bin to a column, in `width` by `height` cells. Empty without values or room.

    Values outside `x_limits` count in the end bins. Give two histograms the same limits to compare them.
    """
    values = [value for value in values if math.isfinite(value)]
    label_width = len(str(len(values)))
    rows, columns = height - _FRAME_ROWS - 1, width - _FRAME_COLUMNS - label_width
    if not values or rows < _MIN_ROWS or columns < _MIN_COLUMNS:
        return Text()
    x_axis = _axis(x_limits or values, x_format, 3 if columns >= 30 else 2)
    counts = [0] * columns
    for value in values:
        counts[round(x_axis.position(value) * (columns - 1))] += 1
    tallest = max(counts)

    cells: dict[str, list[PlotPoint]] = {}
    for column, count in enumerate(counts):
        eighths = math.ceil(count / tallest * rows * 8)
        for row in range(math.ceil(eighths / 8)):
            symbol = LEVELS[min(eighths - row * 8, 8)]
            cells.setdefault(symbol, []).append((column / (columns - 1), row / max(rows - 1, 1)))
    figure = _figure(width, height, x_axis, _Axis((0, 1), {1: str(tallest).rjust(label_width)}))
    for symbol, points in cells.items():
        figure.draw(_signal(figure, points, symbol, colour))
    return _text(figure)


def strip_frame(plot: Text) -> list[Text]:
    """Split a plot into lines, without the top and right of its frame, which a panel's own border replaces."""
    lines = list(plot.split())[1:]
    for line in lines:
        if line.plain.endswith(("│", "┘")):
            line.right_crop(1)
    return lines


def _count_x_ticks(columns: int) -> int:
    if columns >= 60:
        return 5
    return 3 if columns >= 24 else 2


def _finite(points: Iterable[PlotPoint]) -> list[PlotPoint]:
    return [(x, y) for x, y in points if math.isfinite(x) and math.isfinite(y)]


def _axis(values: Sequence[float], label: TickFormat | None, count: int, ticks: Sequence[float] | None = None) -> _Axis:
    """Make an axis that spans these values, with `ticks` or else `count` evenly spaced ones."""
    low, high = min(values), max(values)
    if high / 2 == low / 2:
        margin = max(abs(low) / 100, 1e-9)
        return _Axis((low - margin, high + margin), {low: printable(label(low))} if label else {})
    if ticks is None:
        fractions = [step / (count - 1) for step in range(count)] if count > 1 else [0.5]
        ticks = [low * (1 - fraction) + high * fraction for fraction in fractions]
    shown = [tick for tick in ticks if low <= tick <= high]
    return _Axis((low, high), {tick: printable(label(tick)) for tick in shown} if label else {})


def _thin(points: list[PlotPoint], columns: int) -> list[PlotPoint]:
    """Keep the lowest and the highest point of each column, in their order."""
    if len(points) <= 4 * columns:
        return points
    kept = []
    for _, group in itertools.groupby(points, key=lambda point: int(point[0] * columns)):
        column = list(group)
        kept += sorted({min(column, key=lambda point: point[1]), max(column, key=lambda point: point[1])})
    return kept


def _figure(width: int, height: int, x_axis: _Axis, y_axis: _Axis) -> Any:
    """Clear plotext's one figure, and set its size and axes."""
    import plotext

    plotext.terminal.limit(False, False)
    figure = plotext.figure
    figure.clear()
    figure.plot_size(width, height)
    figure.theme("simple")  # no background
    for name, axis in ("x", x_axis), ("y", y_axis):
        ruler = figure.ruler(name)
        ruler.lim(0, 1)
        if axis.ticks:
            ruler.ticks([axis.position(tick) for tick in axis.ticks], list(axis.ticks.values()))
        else:
            ruler.frequency(0)
    return figure


def _signal(figure: Any, points: Sequence[PlotPoint], symbol: str, colour: str) -> Any:
    import plotext

    marker = plotext.marker(symbol, plotext.pixel(ANSI_COLOR_NAMES[colour]))
    return figure.signal([x for x, _ in points], [y for _, y in points], marker=marker)


def _text(figure: Any) -> Text:
    return Text.from_ansi(figure.build().string().rstrip("\n"), no_wrap=True, overflow="crop")
