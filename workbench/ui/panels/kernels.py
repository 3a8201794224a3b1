"""The list of kernels, grouped by target and run."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.message import Message

from workbench.report.facts import BUSY
from workbench.report.formatting import format_params, format_shape, printable
from workbench.ui.kernel_columns import chosen_columns
from workbench.ui.kernel_list import IN_ORDER, Entry, EntryKey
from workbench.ui.panels.output import ending
from workbench.ui.panels.replay import is_typical, replay_remark
from workbench.ui.styles import ERROR, QUIET, WARNING, both_ends, fit, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelSpec, no_kernel

_GUTTER = 3  # the cursor, the mark and a space
_RUN_COLUMN_FROM = 96  # the panel's width from which a run's name goes beside its kernels, rather than above them
_LEAST_BESIDE_TAG = 8  # columns of a name


@dataclass(frozen=True)
class KernelListRow:
    key: EntryKey | None  # what a click selects
    line: Callable[[], Text]


class KernelListLayout:
    """The rows for one view at one width. Only those in sight are made."""

    def __init__(self, view: View, width: int) -> None:
        self.view, self.width = view, width
        variants = {group[0].variant for group in view.listed}
        beside = width >= _RUN_COLUMN_FROM and any(variants)
        self.run_width = min(max(map(cell_len, {*variants, "defaults"})) + 2, width // 3) if beside else 0
        self.columns, self.name_width = chosen_columns(view, width - _GUTTER - self.run_width)

        self._blocks: list[Sequence[KernelListRow | Entry]] = []
        self.cursor = self.place = 0  # the selected entry's position among the rows, and among the entries
        for number, group in enumerate(view.listed):
            first = group[0]
            new_target = not number or first.target != view.listed[number - 1][0].target
            if new_target and number and view.roomy:
                self._blocks.append([KernelListRow(None, Text)])
            if new_target or not self.run_width:
                self._blocks.append([KernelListRow(first.key, partial(self._title, first, new_target))])
            if first.run is view.selected.run and first.target == view.selected.target:
                within = next(index for index, entry in enumerate(group) if entry is view.selected)
                self.cursor = sum(map(len, self._blocks)) + within
                self.place = sum(map(len, view.listed[:number])) + within
            self._blocks.append(group)
            if first.run and first.kernel and (first.run.error or first.run.stopped):
                self._blocks.append(
                    [KernelListRow(group[-1].key, partial(self._absence, first, " " * (_GUTTER + self.run_width)))]
                )
        *self._starts, self.count = accumulate(map(len, self._blocks), initial=0)

    def heading(self) -> Text:
        cells = "".join(f" {column.heading:{column.align}{column.width}}" for column in self.columns)
        return Text(" " * _GUTTER + fit("run", self.run_width) + fit("kernel", self.name_width) + cells, QUIET)

    def row(self, position: int) -> KernelListRow:
        block = bisect_right(self._starts, position) - 1
        item = self._blocks[block][within := position - self._starts[block]]
        return (
            item if isinstance(item, KernelListRow) else KernelListRow(item.key, partial(self._entry, item, not within))
        )

    def _title(self, entry: Entry, first: bool) -> Text:
        runs = self.view.listing.runs[entry.target]
        variant = "" if self.run_width else entry.variant
        left = Text.assemble((printable(entry.target), "bold" if first else QUIET), " ", (printable(variant), "bold"))
        if len(runs) < 2:
            return spread(left, Text(ending(self.view, entry), QUIET), self.width)
        count = f"{len(runs)} runs" + " · → shows all" * self.view.folded(entry.target)
        return spread(left, Text(count * first, QUIET), self.width)

    def _entry(self, entry: Entry, new_run: bool) -> Text:
        selected, kernel = entry is self.view.selected, entry.kernel
        variant = (entry.variant or "defaults") if new_run and entry.run else ""
        start = f"{'▸' if selected else ' '}{'●' if entry.key in self.view.marks else ' '} "
        start += fit(variant, self.run_width - 1) + " " * bool(self.run_width)
        if kernel is None:
            line, end = self._absence(entry, start), _GUTTER - 1
        else:
            # A long name gives way to its tag, which is what tells the row apart.
            room = max(self.name_width - len(entry.tag), _LEAST_BESIDE_TAG)
            name = fit(both_ends(kernel.name, room) if entry.imported else kernel.name, room).rstrip()
            line = Text(start + fit(name + entry.tag, self.name_width))
            end = len(line)
            if entry.tag and not selected:
                line.stylize(QUIET, len(start + name))
            for column in self.columns:
                text, style = column.cell(self.view, entry, kernel)
                line.append(f" {text:{column.align}{column.width}}", style)
        if selected:
            line.stylize("bold reverse", 0, end)
        return line

    def _absence(self, entry: Entry, start: str) -> Text:
        if entry.run and entry.run.stopped and not entry.run.error:
            return Text.assemble(start, (printable(f"■ {entry.run.stopped.splitlines()[0]}"), WARNING))
        text, failed = no_kernel(self.view, entry)
        return Text.assemble(start, (printable("✗ " * failed + text), ERROR if failed else QUIET))


def _caption(entry: Entry) -> str:
    """A study's parameters take the place of a replay that there is nothing to remark on."""
    kernel, run = entry.kernel, entry.run
    parts = [format_params(run.params)] if run and run.params else []
    if run and kernel:
        parts[:0] = (
            format_shape(kernel.shape) * bool(kernel.shape),
            replay_remark(kernel) * (not (parts and is_typical(kernel))),
        )
        parts.insert(0, "o shows the error" * bool(run.error))
    return " · ".join(filter(None, parts))


_ROWS = f"""\
Each row is one kernel at one launch shape. Rows are grouped by run: one execution of a sample or script at one choice \
of parameters. They are in launch order, or if there are over {IN_ORDER} the largest first. Kernels of one name are \
told apart by their (types) and [blocks, threads]. The bottom border gives the selected kernel's shape, its run's \
parameters, and the call that was replayed or why none was.

"""
_TIMED = """\
traced, in all: the GPU time of a call as the program ran it, on average; and of all its calls.
time, replay: the median time of one captured call, launched again and again by itself.
change: after r, a call's time over what it was. Same is within 3%, in noise is too close to call, and for unclear \
the Kernel page says why. ~ marks a change in traced time.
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
given as same."""


class KernelsPanel(Panel):
    """Scrolls itself, to keep the headings still and the cursor in sight."""

    BINDINGS: ClassVar[list[BindingType]] = [("enter", "app.page('kernel')")]

    @dataclass
    class Clicked(Message):
        key: EntryKey

    def __init__(self, id: str) -> None:
        timed = ("time_ns", "bytes_per_s", "peak_bandwidth_share", "gld_efficiency", "theoretical_occupancy")
        counted = ("gld_transactions", "gld_efficiency", "gst_efficiency", "theoretical_occupancy")
        super().__init__(
            PanelSpec("Kernels", self._list, _ROWS + _TIMED, timed),
            emulated=PanelSpec("Kernels", self._list, _ROWS + _COUNTED, counted),
            imported=PanelSpec("Kernels", self._list, _ROWS + _IMPORTED, (*counted, "achieved_occupancy", *BUSY)),
            id=id,
        )
        self._first = 0
        self._rows: list[KernelListRow] = []

    def _list(self, subject: PanelContext) -> Drawing:
        view = subject.view
        if view.status.failure and not view.listing.profile.runs:
            self._rows = []
            return Drawing(wrap(view.status.failure, subject.width), "cannot start", "d another device")
        table, height = KernelListLayout(view, subject.width), max(subject.height - 1, 1)
        cursor, margin = table.cursor, min(2, (height - 1) // 2)
        self._first = min(max(self._first, cursor + margin + 1 - height), cursor - margin, table.count - height)
        self._first = max(self._first, 0)
        self._rows = [table.row(position) for position in range(self._first, min(self._first + height, table.count))]

        details = ["counted on the emulator, which has no times"] if view.emulated else []
        if table.count > height:
            details.append(f"{table.place + 1:,} of {sum(map(len, view.listed)):,}")
        return Drawing(
            [table.heading(), *(row.line for row in self._rows)], " · ".join(details), _caption(subject.entry)
        )

    async def on_click(self, event: events.Click) -> None:
        index = event.y - 2  # below the border and the headings
        if 0 <= index < len(self._rows) and (key := self._rows[index].key):
            self.post_message(self.Clicked(key))

    async def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:  # type: ignore[override]
        await self.app.run_action("move(1)")

    async def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:  # type: ignore[override]
        await self.app.run_action("move(-1)")
