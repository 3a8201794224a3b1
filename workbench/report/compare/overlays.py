"""A pair's distributions on one axis, its ablations on one scale, and the difference in its source."""

import difflib
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.times import Side
from workbench.analysis.summary import KernelSummary
from workbench.model.formatting import format_value
from workbench.model.names import name_parts
from workbench.model.profile import Figure, Line, Profile
from workbench.report.compare.pairs import A_STYLE, B_STYLE
from workbench.report.components.ablation import Times, longest_time_ns, time_bar
from workbench.report.components.chart import Axis, Chart, Curve
from workbench.report.components.grid import Grid, text
from workbench.report.components.markup import mark
from workbench.report.formatting import format_params, format_shape, printable

_CELLS = {
    (False, False): (" ", ""),
    (True, False): ("░", A_STYLE),
    (False, True): ("█", B_STYLE),
    (True, True): ("▒", ""),
}
_OUTLIERS = 0.02  # of the samples at each end, which count in the end columns
_LEAST_SPAN = 0.04  # of the time: on a narrower axis the timer's steps would look like a difference
_CONTEXT_LINES = 2
_CHART_BINS, _TABLE_BAR_CELLS = 80, 16
_MAIN_VARIANTS = ("whole", "memory", "math", "empty")


def samples_of(pair: Pair) -> tuple[Pair, Sequence[Sequence[int]]]:
    """Give the pair whose samples are shown, and the samples.

    Two runs that were not timed interleaved have none, so their leading kernels are shown.
    """
    if pair.lead and not (pair.speed and pair.speed.samples_ns):
        pair = pair.lead
    return pair, pair.speed.samples_ns if pair.speed else ()


def _choose_axis(ordered: Sequence[Sequence[int]]) -> tuple[float, float]:
    """Give the start and the span of an axis for some sorted samples."""
    low = min(each[int(_OUTLIERS * len(each))] for each in ordered)
    high = max(each[-1 - int(_OUTLIERS * len(each))] for each in ordered)
    margin = max(0.04 * (high - low), (_LEAST_SPAN * high - (high - low)) / 2)
    return max(low - margin, 0), high - low + 2 * margin


def _find_bin(time_ns: float, start: float, span: float, bins: int) -> int:
    return min(max(int((time_ns - start) / span * bins), 0), bins - 1)


def _count_samples(samples_ns: Sequence[int], start: float, span: float, bins: int) -> list[int]:
    counts = Counter(_find_bin(time_ns, start, span, bins) for time_ns in samples_ns)
    return [counts[at] for at in range(bins)]


def distribution_chart(samples_ns: Sequence[Sequence[int]]) -> Chart:
    """Give the histograms of `distributions` as a chart."""
    start, span = _choose_axis([sorted(each) for each in samples_ns])
    curves = []
    for letter, colour, each in zip("AB", (A_STYLE, B_STYLE), samples_ns, strict=True):
        counts = _count_samples(each, start, span, _CHART_BINS)
        outline = [(start + span * (at + edge) / _CHART_BINS, n) for at, n in enumerate(counts) for edge in (0, 1)]
        curves.append(Curve(letter, outline, colour, "area"))
    time = Axis("time", lambda time_ns: format_value(time_ns, "ns"), limits=(start, start + span))
    samples = Axis("samples", lambda count: f"{count:g}" if count == int(count) else "")
    return Chart(time, samples, curves, "Outliers count in the end columns.")


def distributions(samples_ns: Sequence[Sequence[int]], width: int, height: int) -> list[Text]:
    """Draw two histograms on one axis.

    Each histogram is scaled to its own tallest column. The last three lines are the axis and the key.
    """
    ordered = [sorted(each) for each in samples_ns]
    rows, width = max(height - 3, 1), max(width, 20)
    start, span = _choose_axis(ordered)
    heights, axis = [], ["─"] * width
    for letter, each in zip("AB", ordered, strict=True):
        counts = _count_samples(each, start, span, width)
        heights.append([math.ceil(count / max(counts) * rows) for count in counts])
        median = _find_bin(each[len(each) // 2], start, span, width)
        axis[median] = letter if axis[median] == "─" else "="
    lines = [
        Text.assemble(*(_CELLS[one >= row, two >= row] for one, two in zip(*heights, strict=True)))
        for row in range(rows, 0, -1)
    ]
    left, middle, right = (format_value(start + span * share, "ns") for share in (0, 0.5, 1))
    ruler = Text("".join(axis), "dim")
    ruler.highlight_regex("[AB=]", "bold not dim")
    key = Text.assemble(_CELLS[True, False], " A  ", _CELLS[False, True], " B  ▒ both", ("  AB medians", "dim"))
    room = width - len(left) - len(right)
    return [*lines, ruler, Text(left + (middle if room > len(middle) + 2 else "").center(room) + right, "dim"), key]


def _bar_times(side: Side) -> tuple[Times, str]:
    """Give a kernel's main ablated times, or on the emulator its lower bounds, and the suffix of their labels."""
    if not side.kernel:
        return {}, ""
    summary = KernelSummary(side.kernel, side.run.device)
    if side.kernel.ablation:
        return {name: time for name, time in summary.ablation_times.items() if name in _MAIN_VARIANTS}, ""
    return (summary.lower_bounds if side.run.device.emulated else {}), " ≥"


def _label_times(pair: Pair) -> tuple[list[dict[str, Figure]], float]:
    """Give the times of each side's bars by their labels, and the time that fills a bar."""
    sides = [_bar_times(side) for side in pair.sides]
    parts = [{name + suffix: time for name, time in times.items()} for times, suffix in sides]
    return parts, longest_time_ns(times for times, _ in sides)


def _head_bars(pair: Pair) -> Iterator[Text]:
    """Head each side's bars with its letter, its verdict and its cache state."""
    for letter, style, side in zip("AB", (A_STYLE, B_STYLE), pair.sides, strict=True):
        about = (side.kernel.verdict, side.kernel.cache) if side.kernel else ()
        yield Text.assemble((letter, f"bold {style}"), (f" {', '.join(filter(None, about))}", "dim"))


def _draw_bars(parts: Sequence[dict[str, Figure]], scale_ns: float, cells: int) -> Iterator[tuple[str, list[Text]]]:
    """Yield each label, with both sides' bars."""
    for name in dict.fromkeys((*parts[0], *parts[1])):
        sides = zip(parts, (A_STYLE, B_STYLE), strict=True)
        yield name, [time_bar(each.get(name), scale_ns, cells, style, 9) for each, style in sides]


def ablation_table(pair: Pair) -> Grid:
    """Give the bars of `ablations` as a table, for a shared report."""
    rows = [[Text(name), *bars] for name, bars in _draw_bars(*_label_times(pair), _TABLE_BAR_CELLS)]
    return Grid([[Text(), *_head_bars(pair)], *rows], "<<<", "table")


def ablations(pair: Pair, width: int) -> list[Text]:
    """Draw both kernels' ablations as two columns of bars. It is empty if neither has any."""
    parts, scale_ns = _label_times(pair)
    if not scale_ns:
        return []
    label_width = max(len(name) for each in parts for name in each) + 1
    cell_width = max((width - label_width) // 2, 12)
    heading = Text(" " * label_width)
    for side in _head_bars(pair):
        side.truncate(cell_width - 1, pad=True)
        heading.append(side).append(" ")
    rows = _draw_bars(parts, scale_ns, cell_width - 10)
    return [heading, *(Text.assemble(name.ljust(label_width), a, " ", b, " ") for name, (a, b) in rows)]


def _source(profile: Profile, side: Side) -> list[tuple[Line, str]]:
    code = profile.code.get(side.kernel.code or "") if side.kernel else None
    files = code.sources.items() if code else ()
    return [
        (Line(file, number), line.expandtabs(4).rstrip()) for file, lines in files for number, line in lines.items()
    ]


def source_changes(pair: Pair) -> list[tuple[str, Line | None, str]] | None:
    """Give each changed line's mark, place and text, as in a unified diff.

    Indentation is ignored. It is None unless both kernels have source.
    """
    old, new = (sorted(_source(pair.profile, side)) for side in pair.sides)
    if not (old and new):
        return None
    matcher = difflib.SequenceMatcher(None, [line.lstrip() for _, line in old], [line.lstrip() for _, line in new])
    changes: list[tuple[str, Line | None, str]] = []
    for hunk in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        if changes:
            changes.append(("⋮", None, ""))
        for kind, old_start, old_end, new_start, new_end in hunk:
            changes += [("-", *line) for line in old[old_start:old_end] if kind != "equal"]
            changes += [(" " if kind == "equal" else "+", *line) for line in new[new_start:new_end]]
    return changes


def settings_changes(pair: Pair) -> Iterator[str]:
    """Describe the parameters, launch shapes and types that differ."""
    one, two = (side.run.params for side in pair.sides)
    if names := [name for name in one if name in two and one[name] != two[name]]:
        yield " → ".join(format_params({name: params[name] for name in names}) for params in (one, two))
    old, new = (side.kernel for side in pair.sides)
    if old and new and old.shape and new.shape and old.shape != new.shape:
        yield f"{format_shape(old.shape)} → {format_shape(new.shape)}"
    if old and new and old.signature and new.signature and old.signature != new.signature:
        yield describe_type_changes(old.signature, new.signature)


def describe_type_changes(old: str, new: str) -> str:
    """Name the types that differ between two signatures, or give both whole if their types do not pair up."""
    old_types, new_types = _types(old), _types(new)
    pairs = zip(old_types, new_types, strict=True) if len(old_types) == len(new_types) else []
    changes = ", ".join(dict.fromkeys(f"{one} → {other}" for one, other in pairs if one != other))
    return changes or " → ".join(text if text.endswith(")") else f"({text})" for text in (old, new))


def _types(signature: str) -> list[str]:
    """Split a signature into its types, but not at the commas within an array's brackets. A C++ one loses its name."""
    if signature.endswith(")") and (parts := name_parts(signature)):
        signature = parts[2]
    return [each.replace("\0", ", ") for each in signature.replace(", :", "\0:").split(", ")]


def source_lines(pair: Pair) -> list[Text]:
    """Draw what differs in the settings and the source. Lines of source are marked `no_wrap`."""
    lines, changes = [text(change, "bold") for change in settings_changes(pair)], source_changes(pair)
    if not changes:
        keys = {side.kernel.code for side in pair.sides if side.kernel}
        listings = {
            tuple(item.text for item in code.machine) for key in keys if (code := pair.profile.code.get(key or ""))
        }
        differs = len(listings) > 1 and all(listings)
        same = "The kernels' source is the same" + (", but the SASS differs." if differs else ".")
        return [*lines, Text("There is not source for both." if changes is None else same, "dim")]
    indent = min((len(line) - len(line.lstrip()) for _, _, line in changes if line), default=0)
    for sign, place, line in changes:
        style = {"-": A_STYLE, "+": B_STYLE}.get(sign, "dim")
        letter = {"-": "A", "+": "B"}.get(sign, " ")
        start = f"{letter}{sign}{place.number if place else '':>4} "
        shown = Text(start + printable(line[indent:]), style, no_wrap=True, overflow="ellipsis")
        lines.append(mark(shown, "diff", start=len(letter)))
    return lines
