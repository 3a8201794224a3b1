"""The kernel's source, with each line's cost in the margin and a cursor."""

from dataclasses import replace
from functools import partial

from rich.text import Text

from workbench.model.profile import Kernel, Region
from workbench.model.profile import Line as SourceLine
from workbench.report.components.region import region_headline, region_name
from workbench.report.components.source import MARGIN_TERMS, Margin
from workbench.report.formatting import printable
from workbench.ui.kernel_list import Entry
from workbench.ui.pages.source_state import SourceCursors, contains, source_cursors, with_line
from workbench.ui.styles import ACCENT, BUG_MARK, ERROR, WARNING
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec, about_kernel, explain_absence


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    cursors = source_cursors(context.view)
    if not cursors.line:
        return Drawing(explain_absence(context, kernel, "counting"))
    selection = cursors.selection
    gutter = 3 if cursors.regions else 2
    margin = Margin(kernel, context.entry.code, context.width - gutter, on_screen=True)
    flagged = {line for finding in context.view.findings if finding.matters for line in finding.lines}
    with_bugs = {line for bug in context.entry.bugs for line in bug.lines}
    breaks = margin.breaks()

    def format_gutter(line: SourceLine, cursor: str) -> Text:
        mark = (BUG_MARK, ERROR) if line in with_bugs else ("!" if line in flagged else " ", WARNING)
        return Text.assemble(cursor, mark, _format_bracket(cursors, line))

    def format_row(line: SourceLine, row: int) -> Text:
        cursor, style = " ", ""
        if line == cursors.line:
            cursor, style = "▸", "bold reverse"
        elif selection and contains(selection, line):
            cursor, style = "•", "reverse"
        start = Text("  ") + _format_bracket(cursors, line) if row else format_gutter(line, cursor)
        return start + margin.rows(line, style)[row]

    titles: dict[SourceLine | None, list[Text]] = {}
    for region in cursors.regions:
        opening = cursors.first_line_in(region.lines)
        titles.setdefault(opening, []).append(_format_region_title(region, region is cursors.region))

    lines: list[PanelLine] = []
    items: list[int | None] = []
    for index, line in enumerate(cursors.lines):
        if line in breaks:
            lines.append(Text(" " * gutter) + breaks[line])
            items.append(None)
        lines += titles.get(line, ())
        lines += (partial(format_row, line, row) for row in range(margin.count_rows(line)))
        items += [index] * (len(lines) - len(items))
    caption = _format_caption(context, kernel, has_findings=any(flagged - with_bugs))
    if with_bugs:
        caption = f"{BUG_MARK} has a bug · {caption}"
    detail = f"selecting {region_name(selection)}" if selection else f"{cursors.line.file}:{cursors.line.number}"
    heading = Text(" " * gutter) + margin.heading()

    def choose(current: View, item: int) -> View:
        return with_line(current, cursors.lines[item])

    return Drawing(lines, detail, caption, heading, items, cursors.lines.index(cursors.line), choose, centres=True)


def _format_caption(context: PanelContext, kernel: Kernel, has_findings: bool) -> str:
    """Say why some of the margin's figures are absent, or else explain its signs."""
    if reason := kernel.missing.get("regions"):
        return f"clocks: {reason}"
    for figures, experiment in ("costs", "counting"), ("instructions", "disassembly"):
        if kernel.imported or kernel.status(experiment) != "done":
            return f"{figures}: {' '.join(line.plain for line in explain_absence(context, kernel, experiment))}"
    signs = "~ estimated · ! has a finding" if has_findings else "~ estimated"
    return f"time is measured · {signs}" if kernel.line_times else signs


def _format_region_title(region: Region, chosen: bool) -> Text:
    """Format the line above a timed region: its name and its cycles."""
    lines, style = region.lines, "yellow" if region.refusal else ACCENT
    name = lines.name or (f"line {lines.first}" if lines.first == lines.last else f"lines {lines.first}-{lines.last}")
    headline = region_headline(region) + (f", as {region.refusal}" if region.refusal else "")
    title = Text.assemble("  ", (printable(f"╭ {name}: {headline}"), f"bold {style}" if chosen else style))
    if region.warnings:
        title.append(" ! see the warning", WARNING)
    return title


def _format_bracket(cursors: SourceCursors, line: SourceLine) -> Text:
    """Draw the bar beside a timed line. It is heavy beside the region that the Clocks panel shows."""
    if cursors.region and contains(cursors.region.lines, line):
        return Text("┃", ACCENT)
    if any(contains(region.lines, line) for region in cursors.regions):
        return Text("│", ACCENT)
    return Text(" " if cursors.regions else "", ACCENT)


def _inputs(view: View, entry: Entry) -> object:
    cursors = source_cursors(view)
    return entry.kernel, entry.bugs, cursors.line, cursors.selection, cursors.region


PYTHON = PanelSpec(
    "Source",
    about_kernel(_draw),
    "The kernel's source and the device functions that it calls, with what each line costs in one launch. A column "
    "appears only if some line has that cost, and there is room. "
    "The bars show each line's time where that was measured, and otherwise its instructions. ↑ and ↓ choose a line, "
    "a goes to the next memory access, and g to the host line that launches the kernel.\n\n"
    + "\n".join(f"{term}: {meaning}" for term, meaning in MARGIN_TERMS.items())
    + "\n\nThe compiler merges and moves work, so a line may be charged for its neighbour's, and one that was folded "
    "away shows no cost. What has no line of its own goes to the def line, which therefore has no bar. "
    "! marks a line that the Advice page has a finding about, and ✗ one that is part of a bug.\n\n"
    "v starts selecting lines, as do shift with ↑ and ↓, and enter then puts clocks round them. A bar in the margin "
    "marks a region that has been timed, under its median warp's cycles. n goes to the next region.",
    inputs=_inputs,
)


def _draw_at_finding(context: PanelContext) -> Drawing:
    """Draw the source round the selected finding's line, with a cursor that keys cannot move."""
    finding = context.view.finding
    view = with_line(context.view, finding.line if finding else None)
    return replace(PYTHON.draw(replace(context, view=view)), choose=None)


PYTHON_AT_FINDING = replace(PYTHON, draw=_draw_at_finding, inputs=lambda view, entry: (entry.kernel, view.finding))
