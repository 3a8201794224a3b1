"""Plots and tables of time and throughput against a parameter."""

import math
from collections.abc import Callable, Sequence

from rich.text import Text

from workbench.analysis.compare.sweeps import Sweep, SweepPoint
from workbench.model.formatting import format_figure, format_value
from workbench.model.metrics import Unit
from workbench.report.components.grid import Cell, text
from workbench.report.components.plot import Mark, Series, line_plot, strip_frame

_COLOURS = ("cyan", "magenta", "green", "yellow", "blue", "red")
_WIDE_RANGE = 8  # values that span this ratio get a logarithmic axis
_LEAST_PLOT_COLUMNS = 34
_MOST_TICKS = 4


def _scale(values: Sequence[float]) -> tuple[Callable[[float], float], Callable[[float], float]]:
    """Return the functions from a value to its place on an axis, and back. A wide range is logarithmic."""
    wide = min(values) > 0 and max(values) >= _WIDE_RANGE * min(values)
    return (math.log, math.exp) if wide else (float, float)


def _plot(sweep: Sweep, of: Callable[[SweepPoint], float | None], unit: Unit, width: int, height: int) -> list[Text]:
    """Plot one figure of every curve against the parameter, or return no lines if no point has it."""
    curves = [
        [(point.value, y) for point in curve.points if (y := of(point))] for curve in sweep.curves[: len(_COLOURS)]
    ]
    if not (heights := [y for curve in curves for _, y in curve]):
        return []
    to_x, from_x = _scale(sweep.values)
    to_y, from_y = _scale(heights) if unit == "ns" else (float, float)
    tick_step = math.ceil(len(sweep.values) / _MOST_TICKS)
    series, marks = [], []
    for number, (curve, colour) in enumerate(zip(curves, _COLOURS, strict=False), 1):
        series.append(Series([to_y(y) for _, y in curve], [to_x(x) for x, _ in curve], colour))
        marks += [Mark(to_x(x), to_y(y), str(number), colour) for x, y in curve]
    plot = line_plot(
        series,
        width,
        height + 1,
        x_format=lambda x: format_value(float(f"{from_x(x):.9g}"), "number"),
        y_format=lambda y: format_value(from_y(y), unit),
        x_ticks=[*map(to_x, sweep.values[::tick_step]), to_x(sweep.values[-1])],
        y_limits=None if unit == "ns" else (0, max(heights)),
        marks=marks,
    )
    return strip_frame(plot)


def _rate(point: SweepPoint) -> float | None:
    return point.bytes_per_s.value if point.bytes_per_s else None


def plots(sweep: Sweep, width: int, height: int) -> list[Text]:
    """Plot time and throughput, side by side if there is room, with their key. Without times there are no lines."""
    beside = width >= 2 * _LEAST_PLOT_COLUMNS
    each = width // 2 - 1 if beside else width
    drawn = [
        [text(f"{title} against {sweep.parameter}", "dim"), *lines]
        for title, lines in (
            ("time of a run", _plot(sweep, lambda point: point.time_ns, "ns", each, height - 1)),
            ("throughput", _plot(sweep, _rate, "bytes/s", each, height - 1)),
        )
        if lines
    ]
    if beside and len(drawn) == 2:
        drawn = [[left + " " * (each + 2 - left.cell_len) + right for left, right in zip(*drawn, strict=True)]]
    numbered = enumerate(zip(sweep.curves, _COLOURS, strict=False), 1)
    key = [text(f"{number} {curve.name}", colour) for number, (curve, colour) in numbered]
    return [*(line for lines in drawn for line in lines), Text("  ").join(key)] if drawn else []


def table(sweep: Sweep) -> tuple[Sequence[str], list[list[Cell]], str]:
    """Return the headings, rows and alignment of a sweep's table."""
    rows: list[list[Cell]] = [
        [
            curve.name if point is curve.points[0] else "",
            f"{point.value:,}",
            format_value(point.time_ns, "ns"),
            format_figure(point.footprint_bytes, "bytes"),
            format_figure(point.bytes_per_s, "bytes/s"),
        ]
        for curve in sweep.curves
        for point in curve.points
    ]
    return ("", sweep.parameter, "time", "bytes in all", "throughput"), rows, "~>>>>"
