"""The kernel's Python, with each line's cost in the margin and a cursor."""

from dataclasses import replace
from functools import partial

from rich.text import Text

from workbench.model.profile import Kernel, Region
from workbench.model.profile import Line as SourceLine
from workbench.report.components.region import region_headline, region_name
from workbench.report.components.source import MARGIN_TERMS, Margin
from workbench.report.formatting import printable
from workbench.ui.styles import ACCENT, WARNING
from workbench.ui.view import View, holds
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec, about_kernel, absent

_LEAST_SOURCE = 30  # columns


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    view = subject.view
    if not view.line:
        return Drawing(absent(subject, kernel, "counting"))
    selection, gutter = view.selection, 2 + bool(view.regions)
    margin = Margin(kernel, subject.entry.code, subject.width - gutter, _LEAST_SOURCE)
    flagged, breaks = {finding.line for finding in view.findings if finding.matters}, margin.breaks()

    def start(line: SourceLine, cursor: str = " ") -> Text:
        return Text.assemble(cursor, ("!" if line in flagged else " ", WARNING), _bracket(view, line))

    def row(line: SourceLine) -> Text:
        chosen = selection and holds(selection, line)
        return start(line, "•" if chosen else " ") + margin.rows(line, "reverse" if chosen else "", wrap=False)[0]

    titles: dict[SourceLine | None, list[Text]] = {}
    for region in view.regions:
        opening = next((line for line in view.lines if holds(region.lines, line)), None)
        titles.setdefault(opening, []).append(_title(region, region is view.region))

    lines: list[PanelLine] = []
    items: list[int | None] = []
    for index, line in enumerate(view.lines):
        if line in breaks:
            lines.append(Text(" " * gutter) + breaks[line])
            items.append(None)
        lines += titles.get(line, ())
        if line == view.line:  # it alone is given whole
            first, *rest = margin.rows(line, "bold reverse")
            lines += [start(line, "▸") + first, *(Text("  ") + _bracket(view, line) + more for more in rest)]
        else:
            lines.append(partial(row, line))
        items += [index] * (len(lines) - len(items))
    lacking = next((name for name in ("gld_requests", "inst_executed") if name not in kernel.metrics), None)
    caption = "~ estimated" + " · ! has a finding" * any(flagged)
    if lacking:
        what, experiment = ("costs", "counting") if lacking == "gld_requests" else ("instructions", "disassembly")
        caption = f"{what}: {' '.join(line.plain for line in absent(subject, kernel, experiment))}"
    if reason := kernel.missing.get("regions"):
        caption = f"clocks: {reason}"
    detail = f"selecting {region_name(selection)}" if selection else f"{view.line.file}:{view.line.number}"
    heading = Text(" " * gutter) + margin.heading()

    def choose(current: View, item: int) -> View:
        return replace(current, line_cursor=view.lines[item])

    return Drawing(lines, detail, caption, heading, items, view.lines.index(view.line), choose)


def _title(region: Region, chosen: bool) -> Text:
    lines, style = region.lines, "yellow" if region.refusal else ACCENT
    name = lines.name or (f"line {lines.first}" if lines.first == lines.last else f"lines {lines.first}-{lines.last}")
    said = region_headline(region) + (f", as {region.refusal}" if region.refusal else "")
    words = Text.assemble("  ", (printable(f"╭ {name}: {said}"), f"bold {style}" if chosen else style))
    return words.append(" ! see the warning" * bool(region.warnings), WARNING)


def _bracket(view: View, line: SourceLine) -> Text:
    """It is heavy beside the region that the Clocks panel shows."""
    if view.region and holds(view.region.lines, line):
        return Text("┃", ACCENT)
    return Text("│" if any(holds(region.lines, line) for region in view.regions) else " " * bool(view.regions), ACCENT)


PYTHON = PanelSpec(
    "Source",
    about_kernel(_draw),
    "The kernel's Python and the device functions that it calls, with what each line costs in one launch. A column "
    "appears only if some line has that cost, and there is room. "
    "↑ and ↓ choose a line, and a goes to the next memory access.\n\n"
    + "\n".join(f"{term}: {meaning}" for term, meaning in MARGIN_TERMS.items())
    + "\n\nThe compiler merges and moves work, so a line may be charged for its neighbour's, and one that was folded "
    "away shows no cost. What has no line of its own goes to the def line. "
    "! marks a line that the Advice page has a finding about.\n\n"
    "v starts selecting lines, as do shift with ↑ and ↓, and enter then puts clocks round them. A bar in the margin "
    "marks a region that has been timed, under its median warp's cycles. n goes to the next region.",
    inputs=lambda view, entry: (entry.kernel, view.line, view.selection, view.region),
)


def _at_finding(subject: PanelContext) -> Drawing:
    finding = subject.view.finding
    view = replace(subject.view, line_cursor=finding.line if finding else None)
    return replace(PYTHON.draw(replace(subject, view=view)), choose=None)


PYTHON_AT_FINDING = replace(PYTHON, draw=_at_finding, inputs=lambda view, entry: (entry.kernel, view.finding))
