"""Each kernel's traced calls, and the most that the program could gain from it."""

from dataclasses import replace
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from workbench.analysis.program.weighting import SHARED_TIME
from workbench.model.formatting import ABSENT
from workbench.report.components.wall_time import WALL_TERMS, traced_cells
from workbench.report.formatting import bar
from workbench.ui.panels.whole_run import EventLoader, LoadedRun
from workbench.ui.styles import QUIET, elide_middle, fit, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelSpec, explain_no_kernel

_WIDTHS = {"calls": 8, "min": 9, "mean": 9, "max": 9, "replay": 9, "total": 9, "share": 7, "gain": 7}
_GUTTER, _LEAST_NAME, _MOST_NAME, _BAR, _LEAST_FINDING = 4, 16, 48, 12, 20

_EXPLANATION = f"""\
The run's kernels, largest first, as the program called them. Each one's letter stands for it on the timeline, and \
enter opens it.

replay: The median time of the one call that gpuwb ran again alone. The other pages describe that call.
share: Its part of the time in which kernels ran. Where they overlap, each instant is divided equally among them.
gain: {WALL_TERMS["gain"]} That is the time in which any of its calls ran, so overlapping calls count once, and the \
gains of kernels that overlap do not add. A real fix gains less.
running time: {WALL_TERMS["running time"]}"""


def _draw(context: PanelContext, loaded: LoadedRun) -> Drawing:
    run, rows, entry = loaded.run, loaded.rows, context.entry
    if not entry.kernel:
        return Drawing(wrap(explain_no_kernel(context.view, entry)[0], context.width, QUIET))
    timed, chosen = any(rows.shares), rows.places[entry.kernel.id]
    widths = dict(_WIDTHS) if timed else {"calls": _WIDTHS["calls"]}
    if entry.imported:
        widths.pop("replay", None)
    for heading in "total", "replay", "min":
        if sum(widths.values()) + _GUTTER + _LEAST_NAME > context.width:
            widths.pop(heading, None)
    room = context.width - _GUTTER - sum(widths.values())
    name_width = min(room, _MOST_NAME, max(rows.longest_name, len("kernel")) + 1)
    bar_width = _BAR if timed and room - name_width > _BAR else 0
    finding_width = room - name_width - bar_width - 2

    def format_figures(cells: dict[str, str], share_bar: Text) -> Text:
        line = Text()
        for heading, width in widths.items():
            line.append(cells[heading].rjust(width), "bold" if heading == "gain" else "")
            if heading == "share" and bar_width:
                line.append_text(share_bar)
        return line

    def format_row(index: int) -> Text:
        kernel, (symbol, style), share = run.kernels[index], rows.symbol(index), rows.shares[index]
        cells = traced_cells(kernel, share, loaded.gains.get(kernel.id))
        row = Text.assemble(
            "▸ " if index == chosen else "  ",
            (f"{symbol} ", style),
            (fit(elide_middle(rows.name(index), name_width), name_width), "bold reverse" if index == chosen else ""),
            format_figures(cells, Text(f" {bar(share or 0, _BAR - 1)}", style)),
        )
        if finding_width >= _LEAST_FINDING:
            found = context.view.listing.entries[run.target, run.id, kernel.id].findings
            row.append("  " + fit(next((each.title for each in found if each.matters), ABSENT), finding_width), QUIET)
        return row

    def choose(view: View, rank: int) -> View:
        return replace(view, cursor=(run.target, run.id, run.kernels[rows.order[rank]].id))

    headings = Text(" " * _GUTTER + fit("kernel", name_width), QUIET)
    headings += format_figures({name: name for name in widths}, Text(" " * _BAR))
    if finding_width >= _LEAST_FINDING:
        headings += "  top finding"
    captions = ["gain: at most, of the running time"] if loaded.gains else []
    if rows.time_is_shared:
        captions.append(SHARED_TIME if context.width > 120 else "overlap is shared equally")
    rank = rows.order.index(chosen)
    return Drawing(
        [partial(format_row, index) for index in rows.order],
        f"{rank + 1:,} of {len(rows.order):,}" if len(rows.order) >= context.height else "",
        " · ".join(captions),
        headings,
        items=range(len(rows.order)),
        chosen=rank,
        choose=choose,
    )


class CallsPanel(Panel):
    """The selected run's kernels, largest first. Its cursor is the selection."""

    BINDINGS: ClassVar[list[BindingType]] = [("enter", "app.page('kernel')")]

    def __init__(self, loader: EventLoader) -> None:
        spec = PanelSpec(
            "Calls",
            loader.drawing(_draw),
            _EXPLANATION,
            ("min_time_ns", "mean_time_ns", "max_time_ns", "total_time_ns", "busy_time_ns"),
            inputs=lambda view, entry: loader.inputs(entry.run),
        )
        super().__init__(spec, id="calls")
