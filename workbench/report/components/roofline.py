"""The roofline as lines of text, for the screen and the report. Prose is left for the caller to wrap."""

import math
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.kernel.roofline import Precision, RooflinePoint, Roofs, place_on_roofline, roofs
from workbench.model.formatting import format_value, join_names
from workbench.model.name_cutting import cut_names
from workbench.model.profile import CLOSED, DeviceInfo, Kernel, Run
from workbench.report.components.plot import Mark, Series, line_plot, strip_frame
from workbench.report.formatting import printable


class RoofStyle(NamedTuple):
    """How a roof is drawn."""

    colour: str
    stroke: str  # plotext's marker
    sample: str  # of the stroke, for the key


FOOTPRINT_NOTE = "Bytes are the footprint, which is not DRAM traffic: a cache may hold it."

_STYLES = {"float32": RoofStyle("cyan", "hd", "▄▄"), "float64": RoofStyle("magenta", "·", "··")}
_TENSOR_STYLE = RoofStyle("green", "=", "==")
_SELECTED = "●"
_FIGURES_FROM = 64  # columns


@dataclass(frozen=True)
class _Placed:
    name: str
    symbol: str
    point: RooflinePoint


def roofline(
    runs: Sequence[Run], device: DeviceInfo, width: int, plot_height: int, selected: Kernel | None = None
) -> list[Text]:
    """Draw the kernels of these runs under the roofs of `device`. Without times there is only their intensity."""
    if (device_roofs := roofs(device)) is None:
        return [Text("This device's arithmetic rates are not known.", "dim")]
    placed: list[_Placed] = []
    left_out: dict[str, list[str]] = {}
    brief = cut_names(kernel.name for run in runs for kernel in run.kernels)
    for run in runs:
        here = (run.device.name, run.device.emulated) == (device.name, device.emulated)
        for kernel in run.kernels:
            name = printable(f"{brief[kernel.name]}{run.name.removeprefix(run.target)}")
            point = place_on_roofline(kernel, device_roofs) if here else "run on another device"
            if isinstance(point, RooflinePoint) and (point.flop_per_s or device.emulated):
                letter = string.ascii_letters[len(placed)] if len(placed) < len(string.ascii_letters) else "+"
                placed.append(_Placed(name, _SELECTED if kernel is selected else letter, point))
            else:
                reason = point if isinstance(point, str) else kernel.missing.get("replay", "not timed")
                if kernel.compiler == CLOSED and here:
                    reason = "without PTX nothing is counted"
                left_out.setdefault(printable(reason), []).append(f"{_SELECTED} {name}" if kernel is selected else name)

    verdict = [_verdict(one.point, device_roofs) for one in placed if one.symbol == _SELECTED]
    verdict += [
        Text(f"{_SELECTED} is not placed: {reason}.", "yellow")
        for reason, names in left_out.items()
        if any(name.startswith(_SELECTED) for name in names)
    ]
    if device.emulated:
        lines = [*verdict, Text("With no times, only operations per byte can be shown.", "dim"), Text()]
        lines += [*_tracks(placed, device_roofs, width), Text(), *_key(placed, device_roofs, strokes=False)]
    else:
        lines = [
            *_plot(placed, device_roofs, width, plot_height),
            *verdict,
            *_key(placed, device_roofs, strokes=True),
            Text(),
        ]
        lines += _table(placed, device_roofs, width)
    for reason, names in left_out.items():
        lines.append(Text.assemble((f"Not placed, {reason}: ", "dim"), join_names(dict.fromkeys(names))))
    return [*lines, Text(FOOTPRINT_NOTE, "dim")]


def _estimate(value: float) -> str:
    return "~" + format_value(value, "number")


def _of_roof(point: RooflinePoint, device_roofs: Roofs) -> str:
    return "~" + format_value((point.flop_per_s or 0) / device_roofs.at(point.intensity, point.precision), "ratio")


def _verdict(point: RooflinePoint, device_roofs: Roofs) -> Text:
    """Say which roof the selected kernel is under, and how near to it."""
    roof = "memory" if point.intensity < device_roofs.ridge(point.precision) else name_roof(point.precision)
    where = f"{_of_roof(point, device_roofs)} of" if point.flop_per_s else "under"
    return Text(f"{_SELECTED} {_estimate(point.intensity)} FLOP/B, {where} the {roof} roof", "bold")


def style_roof(precision: Precision) -> RoofStyle:
    """Give the colour and the stroke of a roof."""
    return _STYLES.get(precision, _TENSOR_STYLE)


def name_roof(precision: Precision) -> str:
    """Name a roof, such as `float32` or `float16 tensor`."""
    return precision if precision in _STYLES else f"{precision} tensor"


def qualify_roof(precision: Precision) -> str:
    """Give the remark that follows a tensor core's roof, or "" for another."""
    return "" if precision in _STYLES else " (dense, theoretical)"


def _list_roofs(placed: Sequence[_Placed]) -> list[Precision]:
    """List the roofs to draw: a tensor core's only if some kernel is held against it."""
    return list(dict.fromkeys([*_STYLES, *(one.point.precision for one in placed)]))


def _key(placed: Sequence[_Placed], device_roofs: Roofs, *, strokes: bool) -> Iterator[Text]:
    for precision in _list_roofs(placed):
        rate = format_value(device_roofs.rate(precision), "flop/s")
        ridge = format_value(device_roofs.ridge(precision), "number")
        style, name = style_roof(precision), name_roof(precision)
        yield Text.assemble(
            (f"{style.sample} {name}" if strokes else name, style.colour),
            f" {rate}, ridge {ridge}",
            (qualify_roof(precision), "dim"),
        )
    origin = "measured" if device_roofs.measured else "theoretical"
    yield Text(f"memory {format_value(device_roofs.bytes_per_s, 'bytes/s')}; roofs are {origin}", "dim")


def _decades(values: Sequence[float]) -> tuple[int, int]:
    """Give the exponents of the powers of ten that enclose these values."""
    return math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1


def _span(placed: Sequence[_Placed], device_roofs: Roofs) -> tuple[int, int]:
    """Give the powers of ten that bound the x axis."""
    ridges = [device_roofs.ridge(precision) * factor for precision in _list_roofs(placed) for factor in (0.1, 2)]
    return _decades([*ridges, *(one.point.intensity for one in placed)])


def _power(exponent: float) -> str:
    """Format a power of ten, as `0.01`, `100` or `10G`."""
    thousands, rest = divmod(round(exponent), 3)
    return f"{10**rest}{'kMGTP'[thousands - 1]}" if 1 <= thousands <= 5 else f"{10**exponent:g}"


def _plot(placed: Sequence[_Placed], device_roofs: Roofs, width: int, height: int) -> list[Text]:
    left, right = _span(placed, device_roofs)
    rates = [one.point.flop_per_s or 1 for one in placed]
    precisions = _list_roofs(placed)
    bottom, top = _decades([*rates, device_roofs.at(10**left, "float64"), *map(device_roofs.rate, precisions)])
    series = []
    for precision in reversed(precisions):
        xs = [left, math.log10(device_roofs.ridge(precision)), right]
        ys = [math.log10(device_roofs.at(10**x, precision)) for x in xs]
        series.append(Series(ys, xs, style_roof(precision).colour, style_roof(precision).stroke))
    marks = [
        Mark(math.log10(one.point.intensity), math.log10(rate), one.symbol, _colour(one))
        for one, rate in zip(placed, rates, strict=True)
    ]
    plot = line_plot(
        series,
        width,
        height,
        x_format=_power,
        y_format=_power,
        x_ticks=range(left, right + 1, 1 + 7 * (right - left) // max(width, 1)),
        y_ticks=range(top, bottom - 1, -1 - 2 * (top - bottom) // max(height, 1)),
        y_limits=(bottom, top),
        marks=sorted(marks, key=lambda mark: mark.symbol == _SELECTED),
    )
    return [Text("↑ FLOP/s against → FLOP per byte", "dim"), *strip_frame(plot)]


def _colour(one: _Placed) -> str:
    return "yellow" if one.symbol == _SELECTED else style_roof(one.point.precision).colour


def _name(one: _Placed, symbol: str, width: int) -> Text:
    name = Text.assemble((symbol, _colour(one)), " ", (one.name, "bold" if one.symbol == _SELECTED else ""))
    name.truncate(max(width, 3), overflow="ellipsis", pad=True)
    return name


def _name_width(placed: Sequence[_Placed], most: int) -> int:
    return min(max((cell_len(one.name) for one in placed), default=0) + 2, most)


def _table(placed: Sequence[_Placed], device_roofs: Roofs, width: int) -> Iterator[Text]:
    def cells(precision: str, rate: str, intensity: str, share: str) -> str:
        always = f"{intensity:>9}{share:>8}"
        return f"{precision:>9}{rate:>9}{always}" if width >= _FIGURES_FROM else always

    headings = cells("type", "FLOP/s", "FLOP/B", "of roof")
    name_width = _name_width(placed, width - len(headings))
    if placed:
        yield Text(" " * name_width + headings, "dim")
    for one in placed:
        point = one.point
        row = cells(
            point.precision, _estimate(point.flop_per_s or 0), _estimate(point.intensity), _of_roof(point, device_roofs)
        )
        yield _name(one, one.symbol, name_width) + row


def _tracks(placed: Sequence[_Placed], device_roofs: Roofs, width: int) -> Iterator[Text]:
    """Draw each kernel's intensity on a logarithmic scale, with the ridge of its own precision."""
    left, right = _span(placed, device_roofs)
    name_width = _name_width(placed, (width - 9) // 2)
    cells = max(width - name_width - 9, 1)

    def column(intensity: float) -> int:
        return round((math.log10(intensity) - left) / (right - left) * (cells - 1))

    if placed:
        yield Text(" " * name_width + f"{'FLOP/B':>8} " + f"← memory{'math →':>{max(cells - 8, 7)}}", "dim")
    for one in placed:
        at, ridge = column(one.point.intensity), column(device_roofs.ridge(one.point.precision))
        track = [("·", "dim")] * cells
        track[ridge], track[at] = ("┃", style_roof(one.point.precision).colour), ("◆", _colour(one))
        name = _name(one, one.symbol if one.symbol == _SELECTED else " ", name_width)
        yield Text.assemble(name, f"{_estimate(one.point.intensity):>8} ", *track)
