"""Each kernel's traced calls, and the most that the program could gain from it."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from workbench.analysis.program.weighting import SHARED_TIME
from workbench.model.formatting import ABSENT, format_value
from workbench.model.profile import Run
from workbench.report.components.wall_time import WALL_TERMS, traced_cells
from workbench.report.formatting import bar, printable
from workbench.ui.call_rows import CallRow
from workbench.ui.panels.whole_run import EventLoader, LoadedRun
from workbench.ui.styles import QUIET, elide_middle, fit, wrap
from workbench.ui.times import list_repeated_times
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelSpec, explain_no_kernel

_WIDTHS = {"calls": 8, "min": 9, "mean": 9, "max": 9, "replay": 9, "total": 9, "share": 7, "gain": 8}
_GUTTER, _LEAST_NAME, _MOST_NAME, _BAR, _LEAST_FINDING = 4, 16, 48, 12, 20

_EXPLANATION = f"""\
The run's kernels, largest first, as the program called them. Each one's letter stands for it on the timeline, and \
enter opens it. If the program has NVTX ranges, each kernel is listed under the innermost that launched it. \
A range's row gives how often it was entered, and the GPU time of the kernels below it.

replay: The median time of the one call that gpuwb ran again alone. The other pages describe that call. \
Like min and max, it is given only where it differs from the mean by over 10% and 1 µs.
share: Its part of the steady running time, or in a run without a steady state of the time in which kernels ran. Where \
they overlap, each instant is divided equally among them. ~ marks a share that was divided among ranges by their times.
gain: {WALL_TERMS["gain"]} That is the time in which any of its calls ran, so overlapping calls count once, and the \
gains of kernels that overlap do not add. A real fix gains less.
running time: {WALL_TERMS["running time"]}"""


@dataclass(frozen=True)
class CallsState:
    """The row that the user chose, which matters if its kernel is listed under several ranges."""

    row: int | None = None


def count_call_rows(run: Run) -> int:
    """Count the most rows that a run's table can have."""
    headings = len(run.ranges) + 1 if run.ranges else 0
    repeats = Counter(kernel_id for each in run.ranges for kernel_id in each.kernels_ns)
    return len(run.kernels) + headings + repeats.total() - len(repeats)


def _format_cells(row: CallRow, loaded: LoadedRun) -> dict[str, str]:
    """Format a row's figures, by column heading. Only sums are known of a range, or of some of a kernel's calls."""
    if row.kernel is not None and not row.partial:
        kernel = loaded.run.kernels[row.kernel]
        cells = traced_cells(kernel, row.share, loaded.gains.get(kernel.id))
        return cells | dict.fromkeys(list_repeated_times(kernel), "")
    share = format_value(row.share, "ratio")
    cells = {
        "calls": format_value(row.calls, "count") if row.calls else "",
        "mean": format_value(row.time_ns / row.calls, "ns") if row.calls else "",
        "total": format_value(row.time_ns, "ns"),
        "share": f"~{share}" if row.partial and share[0].isdigit() else share,
    }
    return dict.fromkeys(_WIDTHS, "") | cells


def _draw(context: PanelContext, loaded: LoadedRun) -> Drawing:
    run, rows, entry = loaded.run, loaded.rows, context.entry
    if not entry.kernel:
        return Drawing(wrap(explain_no_kernel(context.view, entry)[0], context.width, QUIET))
    timed, table = any(rows.shares), loaded.call_rows
    kernel_rows = [at for at, row in enumerate(table) if row.kernel is not None]
    selected = [at for at in kernel_rows if table[at].kernel == rows.places[entry.kernel.id]]
    chosen = context.view.page_state(CallsState).row
    if chosen is None or chosen not in selected:
        chosen = selected[0]
    widths = dict(_WIDTHS) if timed else {"calls": _WIDTHS["calls"]}
    for heading in loaded.repeated_times:
        widths.pop(heading, None)
    for heading in "total", "replay", "min":
        if sum(widths.values()) + _GUTTER + _LEAST_NAME > context.width:
            widths.pop(heading, None)
    room = context.width - _GUTTER - sum(widths.values())
    name_width = min(room, _MOST_NAME, max(len("kernel"), *(len(row.name) for row in table)) + 1)
    bar_width = _BAR if timed and room - name_width > _BAR else 0
    finding_width = room - name_width - bar_width - 2

    def format_figures(cells: dict[str, str], share_bar: Text) -> Text:
        line = Text()
        for heading, width in widths.items():
            line.append(cells[heading].rjust(width), "bold" if heading == "gain" else "")
            if heading == "share" and bar_width:
                line.append_text(share_bar)
        return line

    def format_row(at: int) -> Text:
        row = table[at]
        cells, share_bar = _format_cells(row, loaded), f" {bar(row.share or 0, _BAR - 1)}"
        if row.kernel is None:
            name = fit(elide_middle(printable(row.name), _GUTTER + name_width), _GUTTER + name_width)
            return Text.assemble((name, "bold"), format_figures(cells, Text(share_bar, QUIET)))
        symbol, style = rows.symbol(row.kernel)
        line = Text.assemble(
            "▸ " if at == chosen else "  ",
            (f"{symbol} ", style),
            (fit(rows.name(row.kernel, name_width - 1), name_width), "bold reverse" if at == chosen else ""),
            format_figures(cells, Text(share_bar, style)),
        )
        if finding_width >= _LEAST_FINDING:
            found = context.view.listing.entries[run.target, run.id, run.kernels[row.kernel].id].findings
            line.append("  " + fit(next((each.title for each in found if each.matters), ABSENT), finding_width), QUIET)
        return line

    def choose(view: View, rank: int) -> View:
        at = kernel_rows[rank]
        kernel = run.kernels[table[at].kernel or 0]
        return replace(view, cursor=(run.target, run.id, kernel.id)).with_page_state(CallsState(at))

    headings = Text(" " * _GUTTER + fit("kernel", name_width), QUIET)
    headings += format_figures({name: name for name in widths}, Text(" " * _BAR))
    if finding_width >= _LEAST_FINDING:
        headings += "  top finding"
    captions = ["share: of the steady time"] if run.steady else []
    if loaded.gains:
        captions.append("gain: at most, of the running time")
    if rows.time_is_shared:
        captions.append(SHARED_TIME if context.width > 120 else "overlap is shared equally")
    ranks = {at: rank for rank, at in enumerate(kernel_rows)}
    rank = ranks[chosen]
    return Drawing(
        [partial(format_row, index) for index in range(len(table))],
        f"{rank + 1:,} of {len(ranks):,}" if len(table) >= context.height else "",
        " · ".join(captions),
        headings,
        items=[ranks.get(at) for at in range(len(table))],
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
            inputs=lambda view, entry: (loader.inputs(entry.run), view.page_state(CallsState)),
        )
        super().__init__(spec, id="calls")
