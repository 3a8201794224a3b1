"""What to do first in a program: host lines, copies and kernels in one list, and the selected item's evidence."""

import textwrap
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.binding import BindingType

from workbench.analysis.program.steady import format_steady_time
from workbench.analysis.summary.priorities import Priority
from workbench.model.profile import Line
from workbench.report.components.priorities import format_line
from workbench.report.components.source import highlight_source
from workbench.report.formatting import bar, join_present, printable
from workbench.ui.pages.priorities_state import chosen_priority, chosen_rank, priorities_of, with_priority
from workbench.ui.panels.output import describe_ending
from workbench.ui.styles import ACCENT, PROSE_WIDTH, QUIET, elide_middle, format_share, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelLine, PanelSpec

ROWS_PER_ITEM = 2
_KIND_STYLES = {"host": "magenta", "copy": "yellow", "kernel": ACCENT}
_MOST_LOCATION = 24  # columns
_NEIGHBOURS = 3  # lines quoted on each side of an item's


def _draw_list(context: PanelContext) -> Drawing:
    """Draw each item's share and title, with its line of source below."""
    view = context.view
    priorities, chosen = priorities_of(view), chosen_rank(view)
    if not priorities:
        return Drawing(())
    bar_cells, rank_width = context.width // 7, len(str(len(priorities)))
    locations = [elide_middle(format_line(each.line), _MOST_LOCATION) if each.line else "" for each in priorities]
    location_width = max(map(cell_len, locations))

    def format_title(rank: int) -> Text:
        priority = priorities[rank]
        return Text.assemble(
            f"{'▸' if rank == chosen else ' '}{rank + 1:>{rank_width}} ",
            (f"{_format_priority_share(priority):>5} ", "bold"),
            (bar(priority.share / (priorities[0].share or 1), bar_cells), _KIND_STYLES[priority.kind]),
            " ",
            (printable(priority.title), "bold reverse" if rank == chosen else "bold"),
        )

    def format_source(rank: int) -> Text:
        priority = priorities[rank]
        kind = " " * (rank_width + 8) + priority.kind.ljust(bar_cells + 1)
        location = locations[rank].ljust(location_width), _KIND_STYLES[priority.kind]
        return Text.assemble((kind, QUIET), location, "  ", highlight_source(printable(priority.source)))

    spaced = context.height >= (ROWS_PER_ITEM + 1) * len(priorities) - 1
    lines: list[PanelLine] = []
    items: list[int | None] = []
    for rank in range(len(priorities)):
        if spaced and rank:
            lines.append(Text())
            items.append(None)
        lines += partial(format_title, rank), partial(format_source, rank)
        items += rank, rank

    def choose(current: View, rank: int) -> View:
        return with_priority(current, priorities[rank])

    detail = join_present(context.entry.target, describe_ending(view, context.entry), separator=" · ")
    if len(lines) > context.height:
        detail += f" · {chosen + 1} of {len(priorities)}"
    caption = "shares of the steady running time"
    if any(priority.is_estimate for priority in priorities):
        caption += " · ~ sampled"
    return Drawing(lines, detail, caption, items=items, chosen=chosen, choose=choose)


def _format_priority_share(priority: Priority) -> str:
    """Format an item's share, or give "" if it was not measured."""
    return format_share(priority.share, sampled=priority.is_estimate) if priority.share else ""


def _draw_evidence(context: PanelContext) -> Drawing:
    """Draw the selected item's evidence and advice, and on a large screen the source round its line."""
    priority, run = chosen_priority(context.view), context.entry.run
    if not (priority and run and run.steady):
        return Drawing(())
    width = min(context.width, PROSE_WIDTH)
    parts = []
    if context.view.roomy:
        parts.append(wrap(priority.title, width, "bold"))
    if priority.evidence:
        parts.append(wrap(priority.evidence, width))
    if priority.advice:
        parts.append(wrap(f"→ {priority.advice}", width, ACCENT))
    if context.view.roomy and priority.line:
        parts.append(_quote_source(context, priority, priority.line))
    elif priority.source:  # the list may have cut it short
        quote = wrap(highlight_source(printable(priority.source)), width)
        if len(quote) + sum(map(len, parts)) <= context.height:
            parts.insert(0, quote)
    gap = [Text()] if sum(map(len, parts)) + len(parts) - 1 <= context.height else []
    lines = [line for index, part in enumerate(parts) for line in ([*gap, *part] if index else part)]
    is_kernel = priority.kind == "kernel"  # whose time is that of all its lines, and stands in its evidence
    time = format_steady_time(priority.time_ns, run.steady) if priority.time_ns and not is_kernel else ""
    if time and priority.is_estimate:
        time = f"~{time}"
    return Drawing(lines, join_present(format_line(priority.line) if priority.line else "", time, separator=" · "))


def _quote_source(context: PanelContext, priority: Priority, line: Line) -> list[Text]:
    """Quote an item's line whole, between its neighbours."""
    run = context.entry.run
    assert run, "only a run has priorities"
    files = run.host_source
    entry = context.view.listing.entries.get((run.target, run.id, priority.kernel_id))
    if entry and entry.code and entry.kernel and line not in entry.kernel.launched_from:
        files = entry.code.sources
    texts = files.get(line.file, {})
    numbers = [number for number in range(line.number - _NEIGHBOURS, line.number + _NEIGHBOURS + 1) if number in texts]
    excerpt = textwrap.dedent("\n".join(printable(texts[number].expandtabs(4)) for number in numbers))
    lines = []
    for number, text in zip(numbers, excerpt.split("\n"), strict=False):
        if number != line.number:
            lines.append(Text(f" {number:>4} {text}", QUIET))
            continue
        first, *rest = wrap(highlight_source(text), context.width - 6)
        lines += [Text.assemble((f"▸{number:>4} ", "bold"), first), *(Text(" " * 6) + more for more in rest)]
    return lines


_EXPLANATION = """\
Where the program's time goes once it has started up, largest first. Begin at the top: an item's share is the most \
that mending it can save. The Why panel gives the selected item's evidence, and after the arrow something to try.

host: a line of your Python that ran while the GPU had nothing to do.
copy: a line whose copies held up the kernels.
kernel: time in which this kernel ran, with its costliest line if that was measured.
~: found by sampling the host every few milliseconds, so it is an estimate.

enter goes to the item's line on the Source page. Moving onto a kernel selects it for the other pages. v shows the \
list of all kernels instead, and v again comes back."""

PRIORITY_EVIDENCE = PanelSpec(
    "Why",
    _draw_evidence,
    _EXPLANATION,
    inputs=lambda view, entry: chosen_priority(view),
    follows=chosen_rank,
)
_PRIORITIES = PanelSpec(
    "What to do first",
    _draw_list,
    _EXPLANATION,
    inputs=lambda view, entry: (priorities_of(view), chosen_rank(view), describe_ending(view, entry)),
    lists_kernels=True,
)


class PrioritiesPanel(Panel):
    """The ranked list. `open_item` goes to the item under its cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [("enter", "open_item")]

    def __init__(self, open_item: Callable[[], Awaitable[None]]) -> None:
        super().__init__(_PRIORITIES, id="priorities")
        self._open_item = open_item

    async def action_open_item(self) -> None:
        """Go to the selected item's line."""
        await self._open_item()
