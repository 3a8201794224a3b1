"""The one number formatter, shared by the findings, the screen and the text report."""

import math
from collections.abc import Iterable

from workbench.model.metrics import Unit
from workbench.model.profile import Figure

ABSENT = "–"

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_SUFFIXES: dict[Unit, tuple[str, ...]] = {
    "ns": (" ns", " µs", " ms", " s"),
    "bytes": tuple(f" {prefix}B" for prefix in _PREFIXES),
    "bytes/s": tuple(f" {prefix}B/s" for prefix in _PREFIXES),
    "flop/s": tuple(f" {prefix}FLOP/s" for prefix in _PREFIXES),
    "count": _PREFIXES,
    "number": _PREFIXES,
}
_EXACT_BELOW: dict[Unit, int] = {"ns": 1000, "bytes": 1000, "count": 1_000_000, "number": 1000}


def format_value(value: float | None, unit: Unit) -> str:
    """Format a value to three significant figures, such as `134 µs`, `2.50 TB/s` or `77%`. Small counts are exact."""
    if value is None or not math.isfinite(value):
        return ABSENT
    if value < 0:
        return "-" + format_value(-value, unit)
    if unit == "ratio":
        return _percentage(100 * value)
    suffixes = _SUFFIXES[unit]
    if value == 0 or (value == int(value) and value < _EXACT_BELOW.get(unit, 0)):
        return f"{int(value):,}{suffixes[0]}"
    rounded = float(f"{value:.3g}")  # first, so that 999.7 µs becomes 1.00 ms
    step = min(max(math.floor(math.log10(rounded)) // 3, 0), len(suffixes) - 1)
    return _three_figures(rounded / 1000**step) + suffixes[step]


def _three_figures(value: float) -> str:
    if not 0.001 <= value < 1e6:
        return f"{value:.2e}"
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}"


def _percentage(percent: float) -> str:
    """Format a percentage, in whole numbers from 10%. Only none is 0%, and only all is 100%."""
    percent = round(percent, 10) or percent  # the last bits of a sum of shares are noise
    if percent == 0:
        return "0%"
    if percent < 0.01:
        return "<0.01%"
    if percent != 100 and abs(percent - 100) <= 0.5:
        tenths = f"{percent:.1f}%"
        if tenths != "100.0%":
            return tenths
        return ">99.9%" if percent < 100 else ">100%"
    if percent < 0.095:
        return f"{percent:.2f}%"
    if percent < 9.95:
        return f"{percent:.1f}%"
    return f"{percent:,.0f}%"


def format_figure(figure: Figure | None, unit: Unit) -> str:
    """Format a figure as `format_value` does, with `~` before an estimate and a dash if it is absent."""
    if figure is None:
        return ABSENT
    return ("~" if figure.origin == "estimated" else "") + format_value(figure.value, unit)


def plural(count: int, noun: str) -> str:
    """Format a count with its noun, such as `1 launch`, `2 launches` or `4,096 blocks`."""
    if count == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{ending}"


def join_names(names: Iterable[str], most: int = 4) -> str:
    """Join the first few names and count the rest, as in `a, b and 7 more`."""
    names = list(names)
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text
