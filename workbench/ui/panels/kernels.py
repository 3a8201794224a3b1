"""The list of kernels, grouped by target and run."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import ClassVar, overload

from rich.cells import cell_len
from rich.text import Text
from textual.actions import SkipAction
from textual.binding import BindingType

from workbench.model.profile import Kernel
from workbench.report.facts import BUSY
from workbench.report.formatting import format_params, format_shape, printable
from workbench.report.names import fit_names
from workbench.ui.kernel_columns import choose_columns
from workbench.ui.kernel_list import IN_ORDER, Entry
from workbench.ui.pages.overview_state import is_folded, listed_groups
from workbench.ui.pages.priorities_state import shows_priorities
from workbench.ui.panels.output import describe_ending
from workbench.ui.panels.replay import is_typical, replay_remark
from workbench.ui.styles import ERROR, QUIET, WARNING, fit, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelLine, PanelSpec, explain_no_kernel

_GUTTER = 3  # the cursor, the mark and a space
_RUN_COLUMN_FROM = 96  # the panel's width from which a run's name goes beside its kernels, rather than above them


class KernelListRows(Sequence[PanelLine]):
    """The list's rows for one view at one width. There may be thousands, so only those in sight are made."""

    def __init__(self, view: View, width: int) -> None:
        self._view, self._width = view, width
        groups = listed_groups(view)
        variants = {group[0].variant for group in groups}
        self._run_width = 0
        if width >= _RUN_COLUMN_FROM and any(variants):
            self._run_width = min(max(map(cell_len, {*variants, "defaults"})) + 2, width // 3)
        self._columns, self._name_width = choose_columns(view, width - _GUTTER - self._run_width)

        self._names: dict[str, dict[str, tuple[str, str]]] = {}  # by the ids of a run and a kernel
        self.entries: list[Entry] = []
        self.items: list[int | None] = []  # for each row, the index in `entries` of what a click selects
        self._blocks: list[Sequence[PanelLine | Entry]] = []  # each is a run's entries, or one other row
        for group in groups:
            self._add_run(group)
        self._block_starts = list(accumulate(map(len, self._blocks), initial=0))

    def _add_run(self, group: Sequence[Entry]) -> None:
        """Add a run's entries, with any title above them and any failure below."""
        first, start = group[0], len(self.entries)
        new_target = not self.entries or first.target != self.entries[-1].target
        if new_target and self.entries and self._view.roomy:
            self._add_row(Text(), None)
        if new_target or not self._run_width:
            self._add_row(partial(self._format_title, first, new_target), start)
        self._blocks.append(group)
        self.entries += group
        self.items += range(start, len(self.entries))
        if first.run and first.kernel and (first.run.error or first.run.stopped):
            indent = " " * (_GUTTER + self._run_width)
            self._add_row(partial(self._format_absence, first, indent), len(self.entries) - 1)

    def _add_row(self, line: PanelLine, item: int | None) -> None:
        self._blocks.append([line])
        self.items.append(item)

    def __len__(self) -> int:
        return len(self.items)

    @overload
    def __getitem__(self, index: int) -> PanelLine: ...
    @overload
    def __getitem__(self, index: slice) -> list[PanelLine]: ...
    def __getitem__(self, index: int | slice) -> PanelLine | list[PanelLine]:
        positions = range(len(self))
        if isinstance(index, slice):
            return [self._make_row(position) for position in positions[index]]
        return self._make_row(positions[index])

    def _make_row(self, position: int) -> PanelLine:
        block = bisect_right(self._block_starts, position) - 1
        offset = position - self._block_starts[block]
        row = self._blocks[block][offset]
        return partial(self._format_entry, row, offset == 0) if isinstance(row, Entry) else row

    def format_heading(self) -> Text:
        """Format the columns' headings."""
        cells = "".join(f" {column.heading:{column.align}{column.width}}" for column in self._columns)
        return Text(" " * _GUTTER + fit("run", self._run_width) + fit("kernel", self._name_width) + cells, QUIET)

    def _format_title(self, entry: Entry, new_target: bool) -> Text:
        """Format the row above a run: its name, and how it ended or how many runs its target has."""
        runs = self._view.listing.runs[entry.target]
        variant = "" if self._run_width else entry.variant
        target = printable(entry.target), "bold" if new_target else QUIET
        to_come = self._view.status.variants_left.get(entry.target)
        if len(runs) < 2 and not to_come:
            remark = describe_ending(self._view, entry)
        elif not new_target:
            remark = ""
        else:
            count = f"{to_come} more to run" if to_come else f"{len(runs)} runs"
            hides_runs = len(runs) > 1 and is_folded(self._view, entry.target)
            remark = f"{count} · → shows all" if hides_runs else count
        return spread(Text.assemble(target, " ", (printable(variant), "bold")), Text(remark, QUIET), self._width)

    def _format_entry(self, entry: Entry, new_run: bool) -> Text:
        """Format a kernel's row, or the row that says why a run has no kernel."""
        selected, kernel = entry is self._view.selected, entry.kernel
        start = f"{'▸' if selected else ' '}{'●' if entry.key in self._view.marks else ' '} "
        if self._run_width:
            variant = (entry.variant or "defaults") if new_run and entry.run else ""
            start += fit(variant, self._run_width - 1) + " "
        if kernel is None:
            line, highlight_end = self._format_absence(entry, start), _GUTTER - 1
        else:
            name, tag = self._fit_name(entry, kernel)
            line = Text(start + fit(name + tag, self._name_width))
            highlight_end = len(line)
            if tag and not selected:
                line.stylize(QUIET, len(start + name))
            for column in self._columns:
                text, style = column.cell(self._view, entry, kernel)
                line.append(f" {text:{column.align}{column.width}}", style)
        if selected:
            line.stylize("bold reverse", 0, highlight_end)
        return line

    def _fit_name(self, entry: Entry, kernel: Kernel) -> tuple[str, str]:
        """Give a kernel's name and its tag, cut to the column."""
        run = entry.run
        if run is None or self._view.listing.name_widths[run.id] <= self._name_width:
            return printable(kernel.name), printable(entry.tag)
        if run.id not in self._names:
            ids = (each.id for each in run.kernels)
            self._names[run.id] = dict(zip(ids, fit_names(run.kernels, self._name_width), strict=True))
        return self._names[run.id][kernel.id]

    def _format_absence(self, entry: Entry, start: str) -> Text:
        """Say why a run has no kernels, or no more of them."""
        if entry.run and entry.run.stopped and not entry.run.error:
            return Text.assemble(start, (printable(f"■ {entry.run.stopped.splitlines()[0]}"), WARNING))
        text, failed = explain_no_kernel(self._view, entry)
        if failed:
            return Text.assemble(start, (printable(f"✗ {text}"), ERROR))
        return Text.assemble(start, (printable(text), QUIET))


def _format_caption(entry: Entry) -> str:
    """Describe the selected kernel's launch. A study's parameters take the place of an unremarkable replay."""
    kernel, run = entry.kernel, entry.run
    params = format_params(run.params) if run and run.params else ""
    parts = []
    if run and kernel:
        if run.error:
            parts.append("o shows the error")
        if kernel.shape:
            parts.append(format_shape(kernel.shape))
        if not (params and is_typical(kernel)):
            parts.append(replay_remark(kernel))
    return " · ".join(filter(None, (*parts, params)))


def _draw(context: PanelContext) -> Drawing:
    view = context.view
    if view.status.failure and not view.listing.profile.runs:
        return Drawing(wrap(view.status.failure, context.width), "cannot start", "d another device")
    rows = KernelListRows(view, context.width)
    chosen = next((index for index, entry in enumerate(rows.entries) if entry is view.selected), 0)
    details = ["counted on the emulator, which has no times"] if view.emulated else []
    if shows_priorities(view):
        details.append("shares of the kernels' time")
    if len(rows) > max(context.height - 1, 1):
        details.append(f"{chosen + 1:,} of {len(rows.entries):,}")

    def choose(current: View, item: int) -> View:
        return replace(current, cursor=rows.entries[item].key)

    caption = _format_caption(context.entry)
    return Drawing(rows, " · ".join(details), caption, rows.format_heading(), rows.items, chosen, choose)


_ROWS = f"""\
Each row is one kernel at one launch shape. Rows are grouped by run: one execution of a sample or script at one choice \
of parameters. They are in launch order, or if there are over {IN_ORDER} the largest first. Kernels of one name are \
told apart by their (types) and [blocks, threads], or in little room by [blocks] or a number. The bottom border \
gives the selected kernel's shape, its run's parameters, and the call that was replayed or why none was.

"""
_TIMED = """\
time: the median time of one captured call, replayed again and again by itself.
traced: the GPU time of a call as the program ran it, on average. It is shown only where it differs from the time by \
over 10% and 1 µs, or there is no replay.
in all: the GPU time of all its calls.
change: after r, a call's time over what it was. It is judged as gpuwb compare would: same is within 3%, and in \
noise is too close to call. ~ marks a change in traced time.
±: half the interquartile range of the times, as a share of their median.
recent: the last few times, scaled to at least 2% either side of the median.
share: the kernel's part of its run's traced GPU time.
limit: what holds it back. "Memory or math?" gives the evidence.
A dash is a figure that was not measured, and the Kernel page says why. … is still to come. ~ marks an estimate."""
_IMPORTED = """\
traced, in all: the GPU time of a call as the other profiler recorded it, on average; and of all its calls.
share: the kernel's part of its run's GPU time.
Only the columns that the file has figures for are shown. The Kernel page has the rest."""
_COUNTED = """\
Δ sectors, Δ instr: after r, a call's load and store sectors, and its instructions, over what they were. Within 1% is \
given as same, and for unclear the Kernel page says why."""


class KernelsPanel(Panel):
    """The list of kernels. Its cursor is the selection, which the Overview moves whichever panel has the focus."""

    BINDINGS: ClassVar[list[BindingType]] = [("enter", "app.page('kernel')")]

    def __init__(self, move_cursor: Callable[[int], None]) -> None:
        timed = ("time_ns", "bytes_per_s", "peak_bandwidth_share", "gld_efficiency", "theoretical_occupancy")
        counted = ("gld_transactions", "gld_efficiency", "gst_efficiency", "theoretical_occupancy")
        imported = (*counted, "achieved_occupancy", *BUSY)
        super().__init__(
            PanelSpec("Kernels", _draw, _ROWS + _TIMED, timed, lists_kernels=True),
            emulated=PanelSpec("Kernels", _draw, _ROWS + _COUNTED, counted, lists_kernels=True),
            imported=PanelSpec("Kernels", _draw, _ROWS + _IMPORTED, imported, lists_kernels=True),
            id="kernels",
        )
        self._move_cursor = move_cursor

    def action_slide(self, step: int, pages: bool = False) -> None:
        """Leave the key to the page, unless the panel shows why the device cannot start."""
        if not self.view.status.failure or self.view.listing.profile.runs:
            raise SkipAction
        super().action_slide(step, pages)

    def turn_wheel(self, direction: int, x: int) -> None:
        """Move the cursor, rather than scroll."""
        self._move_cursor(direction)
