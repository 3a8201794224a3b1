"""What the clocks round some lines read, and the SASS between them, for the screen and the report."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Group
from rich.text import Text

from workbench.analysis.summary.regions import Cycles, quantile, region_cycles
from workbench.model.formatting import format_value, plural
from workbench.model.profile import Lines, ListedInstruction, Region
from workbench.report.components.grid import heading, indent, text
from workbench.report.components.markup import Preformatted
from workbench.report.formatting import LEVELS, printable

REGION_TERMS = {
    "issue": "Cycles until a region's last instruction had started. For a load, that is before its data arrives.",
    "ready": "Cycles until every value that it made could be used. Both include waiting while other warps run.",
    "a turn": "A warp's cycles over the number of times that a loop took it through the region.",
}

_COLOURS = {"issue": "magenta", "ready": "cyan"}
_QUANTILES = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}
_LABEL, _MOST_WIDTH = 6, 100  # columns
_MANGLED = re.compile(r"_Z\w{24,}?((?:_param_\d+)?)\b")
_OPCODE = re.compile(r"^(?:@\S+ )?(\S+)")
_ACCESS = re.compile(r"(ld|st|atom|red)\.(?!param)|(LD|ST)[GSL]?\b|ATOM|RED(?!UX)")


def region_report(region: Region, width: int) -> Group:
    """Draw all of a region under its title, in `width` columns."""
    lines = region_figures(region, width - 2)
    if code := region_code(region):
        lines += [Text(), Text("SASS, by source line", "dim"), *code]
    return Group(heading(f"Clocks round {region_name(region.lines)}", level=4), indent(Preformatted(lines)))


def region_name(lines: Lines) -> str:
    """Name a region as `--region` takes it, after any name from its marker."""
    place = f"{lines.file}:{lines.first}"
    if lines.last != lines.first:
        place += f"-{lines.last}"
    return printable(f"{lines.name} ({place})" if lines.name else place)


def region_headline(region: Region) -> str:
    """Give the median warp's cycles in a few words."""
    if region.refusal:
        return "not timed"
    issue, ready = (_count(quantile(cycles, 0.5)) for cycles in region_cycles(region, bool(region.turns)).values())
    return f"issue {issue}, ready {ready} cycles" + (" a turn" if region.turns else "")


def region_figures(region: Region, width: int, rows: int = 2) -> list[Text]:
    """Draw the warnings, figures and histograms, which are `rows` high; or else the refusal."""
    width = min(width, _MOST_WIDTH)
    if region.refusal:
        return _prose(f"Not timed: {region.refusal.removesuffix('.')}.", width, "yellow")
    lines = [line for warning in region.warnings for line in _prose(f"! {warning}", width, "yellow")]
    first = region_cycles(region, bool(region.turns))
    lines += _table("a turn" if region.turns else "", first, region.clock_mhz, width)
    if len(region.ready_cycles) > 1:
        lines += _histograms(first, width, rows)
    if region.turns:
        lines += _table("in all", region_cycles(region, False), region.clock_mhz, width)
    return lines + _prose(" ".join(_remarks(region)), width, "dim")


def region_code(region: Region) -> list[Text]:
    """List a region's SASS by source line. Instructions with no line, which are mostly the clocks' own, are dim."""
    places = [_place(item, region.lines) for item in region.machine]
    width, lines = max(map(len, places), default=0), []
    for place, item in zip(places, region.machine, strict=True):
        code, _, note = item.text.partition("  // ")
        clock = note.startswith("clock")
        start = Text.assemble((f"{place:>{width}} ", "dim"))
        if clock:
            start.append("▶ ", "bold green")
        else:
            start.append("! " if note else "  ")
        body = instruction(code) if item.line else text(code, "dim")
        if clock:  # what it reads matters more than its registers, so it comes first
            lines.append(Text.assemble(start, text(note, "bold green"), "  ", body))
        else:
            lines.append(Text.assemble(start, body, text(f"  {note}" if note else "", "yellow")))
    if lines and "// clock" not in region.machine[-1].text:
        lines.append(Text(f"… only the first {len(lines)} instructions were kept", "dim"))
    return lines


def instruction(code: str) -> Text:
    """Style a PTX or SASS instruction: its operation is bold, and coloured if it is an access."""
    shown = text(_MANGLED.sub(r"…\1", code).removesuffix(";"))
    if opcode := _OPCODE.match(shown.plain):
        shown.stylize("bold cyan" if _ACCESS.match(opcode[1]) else "bold", *opcode.span(1))
    return shown


def _place(item: ListedInstruction, lines: Lines) -> str:
    if not item.line:
        return ""
    if item.line.file == lines.file:
        return str(item.line.number)
    return printable(f"{item.line.file}:{item.line.number}")


def _count(cycles: float) -> str:
    return format_value(round(cycles), "count")


def _table(corner: str, cycles: Cycles, clock_mhz: int, width: int) -> list[Text]:
    """Tabulate cycles, then time. Where room is short the inner quantiles go, and then the range of times."""

    def columns(names: Sequence[str], timed: Sequence[str]) -> list[list[str]]:
        counted = [[name, *(_count(quantile(one, _QUANTILES[name])) for one in cycles.values())] for name in names]
        times = [
            [
                name,
                *(format_value(1000 * quantile(one, _QUANTILES[name]) / clock_mhz, "ns") for one in cycles.values()),
            ]
            for name in timed
        ]
        return [*counted, ["", "cycles", "cycles"], *times]

    def widths(table: list[list[str]]) -> list[int]:
        return [max(map(len, column)) + (2 if column[0] else 1) for column in table]

    three, one = ("min", "median", "max"), ("median",)
    choices = [(list(_QUANTILES), three), (three, three), (three, one)] if len(cycles["ready"]) > 1 else []
    tables = (columns(*choice) for choice in choices)
    table = next((table for table in tables if _LABEL + sum(widths(table)) <= width), columns(one, one))
    lines = []
    for row, label in enumerate((corner, *cycles)):
        line = Text.assemble((label.ljust(_LABEL), _COLOURS.get(label, "bold")))
        for column, size in zip(table, widths(table), strict=True):
            style = "bold" if column[0] == "median" else ""
            if not row or not column[0]:  # a heading, or the unit
                style = "dim"
            line.append(column[row].rjust(size), style)
        lines.append(line)
    return lines


def _histograms(cycles: Cycles, width: int, rows: int) -> Iterator[Text]:
    """Draw issue and ready cycles on one axis from zero, so that the wait for the values shows as a distance."""
    most = max(ordered[-1] for ordered in cycles.values())
    bins = max(width - _LABEL - 1, 1)
    for name, ordered in cycles.items():
        counts = [0] * bins
        for value in ordered:
            counts[round(value / (most or 1) * (bins - 1))] += 1
        eighths = [math.ceil(8 * rows * count / max(counts)) for count in counts]
        for row in reversed(range(rows)):
            cells = "".join(LEVELS[min(max(height - 8 * row, 0), 8)] for height in eighths)
            yield Text.assemble(
                (("" if row else name).ljust(_LABEL), _COLOURS[name]), ("│", "dim"), (cells, _COLOURS[name])
            )
    end = f" {_count(most)} cycles"
    yield Text(f"{'warps':<{_LABEL}}0 " + end.rjust(bins - 1, "─"), "dim")


def _remarks(region: Region) -> Iterator[str]:
    warps = len(region.ready_cycles)
    sampled = f"{plural(warps, 'warp')} sampled"
    if region.turns:
        least, most = min(region.turns), max(region.turns)
        turns = plural(most, "turn") if least == most else f"{least:,} to {plural(most, 'turn')}"
        sampled += f", with {turns} each" if warps > 1 else f", with {turns}"
    yield f"{sampled}, at {region.clock_mhz} MHz."
    if region.slowdown is not None:
        yield f"With the clocks in it, the kernel took {region.slowdown:.2f}× its time."
    issue, ready = region.clock_cycles
    yield f"Their own cost is removed: {issue} cycles a reading from issue, and {ready} from ready."


def _prose(words: str, width: int, style: str) -> list[Text]:
    return [Text(line, style) for line in textwrap.wrap(printable(words), max(width, 2))]
