"""A framed, scrollable panel, and the description of what it shows."""

import asyncio
import importlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, cast

from rich.text import Text
from textual import events
from textual.actions import SkipAction
from textual.binding import BindingType
from textual.geometry import Size

from workbench.model.closed import describe_closed, lacks_ptx_for
from workbench.model.formatting import format_figure
from workbench.model.metrics import METRICS
from workbench.model.profile import CLOSED, Kernel
from workbench.report.formatting import printable
from workbench.ui.kernel_list import Entry
from workbench.ui.styles import ACCENT, ERROR, QUIET, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.canvas import Canvas

if TYPE_CHECKING:
    from workbench.ui.workbench import Workbench

PanelLine = Text | Callable[[], Text]  # a long list makes its lines only as they come into sight

PENDING = "…"
_WHEEL_LINES = 3
_MANY_KERNELS = 100
_DRAWING_SHARE = 0.03  # of the time, at most, that goes on keeping up with so many


@dataclass(frozen=True, eq=False)
class Drawing:
    """A panel's contents: its lines, and the words in its borders."""

    lines: Sequence[PanelLine]
    detail: str = ""  # follows the title
    caption: str = ""  # in the bottom border
    heading: Text | None = None  # stays still above the lines
    # In a list with a cursor: the number of the item that each line belongs to, and of the item under the cursor.
    items: Sequence[int | None] = ()
    chosen: int = 0
    # Puts the cursor on an item. It looks the number up in the list that was drawn, which the view may no longer have.
    choose: Callable[[View, int], View] | None = None
    centres: bool = False  # whether a cursor that jumps out of sight is brought to the middle


@dataclass(frozen=True)
class PanelContext:
    """What a panel is asked to draw, and the room that it has."""

    view: View
    entry: Entry
    width: int
    height: int


@dataclass(frozen=True)
class PanelSpec:
    """One kind of panel: its title, its help, and the function that draws it from a view."""

    title: str
    draw: Callable[[PanelContext], Drawing]
    explanation: str = ""
    metrics: tuple[str, ...] = ()  # explained from the metric table
    inputs: Callable[[View, Entry], object] = lambda view, entry: view  # it is drawn again when this changes
    plots: bool = False  # plots are drawn after the rest of the screen has answered a key
    whole: bool = False  # it covers `View.program`. With many kernels it is drawn in another thread, and seldom
    lists_kernels: bool = False  # its cursor is the selection, so it keeps its place when that changes
    tail: bool = False  # it starts at its last line, and stays there until it is scrolled up
    follows: Callable[[View], object] = lambda view: None  # it scrolls back to the top when this changes


def about_kernel(draw: Callable[[PanelContext, Kernel], Drawing]) -> Callable[[PanelContext], Drawing]:
    """Wrap a function that draws a kernel, so that it says why if the entry has none."""

    def draw_or_explain(context: PanelContext) -> Drawing:
        if context.entry.kernel:
            return draw(context, context.entry.kernel)
        text, failed = explain_no_kernel(context.view, context.entry)
        return Drawing(wrap(text, context.width, ERROR if failed else QUIET), caption="o full text" if failed else "")

    return draw_or_explain


def explain_no_kernel(view: View, entry: Entry) -> tuple[str, bool]:
    """Return why an entry has no kernel, and whether that is a failure."""
    cause = entry.run.cause if entry.run else view.status.refusals.get(entry.target)
    if cause:
        return cause.partition("\n")[0], True
    if entry.target in view.status.waiting:
        return "Running…" if entry.target == view.status.current_target else "Waiting for its turn…", False
    if entry.run:
        return "No kernel was recorded.", False
    return "No kernel to show." if view.status.failure or view.status.recording else "Not run yet: r runs it.", False


def explain_no_replay(kernel: Kernel) -> str | None:
    """Return why no call of a kernel was replayed, or None if one was."""
    return None if kernel.sampled or kernel.timings else kernel.missing.get("counting")


def explain_no_rebuild(kernel: Kernel) -> str | None:
    """Return why a kernel cannot be rebuilt with clocks or a change and replayed, or None if it can."""
    if reason := explain_no_replay(kernel):
        return f"This kernel was not replayed: {reason}."
    return "This kernel comes without PTX, so it cannot be rebuilt." if kernel.compiler == CLOSED else None


def can_rebuild(view: View) -> bool:
    """Say whether the selected kernel is live, and could be given clocks or a change."""
    kernel = view.selected.kernel
    return not (view.status.recording or view.selected.imported or (kernel and explain_no_rebuild(kernel)))


def explain_absence(context: PanelContext, kernel: Kernel, experiment: str) -> list[Text]:
    """Return lines that say why an experiment has given no figures."""
    if lacks_ptx_for(kernel, experiment):
        return wrap(describe_closed([kernel]), context.width, QUIET)
    pending = context.view.is_pending(context.entry, experiment)
    unknown = "An imported file does not hold this. gpuwb run finds it." if context.entry.imported else "Not measured."
    reason = kernel.missing.get(experiment) or ("Measuring…" if pending else unknown)
    if reason[-1].isalnum():
        reason += "."
    return wrap(reason[0].upper() + reason[1:], context.width, QUIET)


def format_metric_or_status(view: View, entry: Entry, name: str) -> str:
    """Format a kernel's metric, or give an ellipsis if it is still to come."""
    metric = METRICS[name]
    value = entry.kernel.metrics.get(name) if entry.kernel else None
    if value is None and view.is_pending(entry, metric.experiment):
        return PENDING
    return format_figure(value, metric.unit)


async def load_plotext() -> None:
    """Import plotext in another thread, since the first import would hold up the keys."""
    await asyncio.to_thread(importlib.import_module, "plotext")


class Panel(Canvas, can_focus=True):
    """Shows a `PanelSpec` in a frame, scrolls it, and moves its cursor if it has one."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("up,k", "slide(-1)"),
        ("down,j", "slide(1)"),
        ("pageup", "slide(-1, True)"),
        ("pagedown", "slide(1, True)"),
        ("home", "slide(-1000000)"),
        ("end", "slide(1000000)"),
        ("enter", "app.zoom"),
    ]

    def __init__(
        self,
        spec: PanelSpec,
        *,
        emulated: PanelSpec | None = None,
        imported: PanelSpec | None = None,
        side: int = 0,
        id: str | None = None,
    ) -> None:
        """Show `spec`, or `emulated` or `imported` for such runs. `side` is which of two kernels it shows."""
        super().__init__(id=id, classes="second" if side else None)
        self._spec, self._emulated_spec, self._imported_spec = spec, emulated or spec, imported or spec
        self.side = side
        self.top = 0  # the first line in sight
        self._drawing = Drawing(())
        self._drawn: tuple[object, ...] = (None,)  # the inputs of that drawing
        self._due = False  # a drawing has been scheduled
        self._at_end = True
        self._asked: object = None  # what the user had chosen when it was last drawn in another thread
        self._next_draw_s = 0.0  # when it may next be drawn in another thread
        self._followed: tuple[object, ...] = ()  # where the cursor was when it was last brought into sight
        self._framed: tuple[object, ...] = ()  # what was last painted

    @property
    def spec(self) -> PanelSpec:
        """The spec that suits the selected run."""
        if self.context.entry.imported:
            return self._imported_spec
        return self._emulated_spec if self.view.emulated else self._spec

    @property
    def context(self) -> PanelContext:
        """The entry that this panel shows, and the room inside its frame."""
        shown, (width, height) = self.view.shown, self._frame_size
        return PanelContext(self.view, shown[min(self.side, len(shown) - 1)], width - 4, height - 2)

    @property
    def _frame_size(self) -> Size:
        """Its size, or the terminal's until it has been laid out."""
        return self.size or self.app.size

    def redraw(self) -> None:
        """Draw what has changed: at once, after the next frame for a plot, or in a thread for many kernels."""
        if not self.size:  # hidden, or not yet laid out
            return
        if self.spec.whole and len(self.view.program) > _MANY_KERNELS:
            self._draw_in_thread()
        elif not self.spec.plots or not self.context.entry.kernel:
            self._draw()
        elif not self._due and self._inputs() != self._drawn:
            self._due = True
            self.call_after_refresh(self._draw_when_due)
        self._paint_frame()

    def _inputs(self) -> tuple[object, ...]:
        """Return all that the drawing depends on, starting with its scroll key."""
        view, entry = self.view, self.context.entry
        inputs = self.spec.inputs(view, entry) if entry.kernel else view
        return self._scroll_key(), self.spec, self.size, view.roomy, view.status.waiting, inputs

    def _scroll_key(self) -> object:
        """Return what the drawing is about. The panel scrolls back to the top when this changes."""
        if self.spec.lists_kernels:
            return None
        key = self.context.entry.key
        return key[:2] if self.spec.whole else key, self.spec.follows(self.view)

    async def _draw_when_due(self) -> None:
        await load_plotext()
        self._due = False
        self._draw()
        self._paint_frame()

    def _draw_in_thread(self) -> None:
        """Draw in another thread, and then rest for long enough to leave the keys most of the time."""
        inputs, context = self._inputs(), self.context
        asked = inputs[:3], self.view.weight, self.view.marks
        if asked != self._asked or inputs[0] != self._drawn[0]:
            self._drawing, self._drawn = Drawing([Text("Adding up…", QUIET)]), (inputs[0],)
            self._asked, self._next_draw_s = asked, 0

        async def draw() -> None:
            started_s = time.monotonic()
            drawing = await asyncio.to_thread(self.spec.draw, context)
            if asked == self._asked and inputs[0] == self._drawn[0]:
                self._drawn, self._drawing = inputs, drawing
                self._next_draw_s = started_s + (time.monotonic() - started_s) / _DRAWING_SHARE
            self._due = False
            self.redraw()

        if not self._due and time.monotonic() > self._next_draw_s and context.width > 0 and inputs != self._drawn:
            self._due = True
            self.run_worker(draw())

    def _draw(self) -> None:
        """Make a new drawing if its inputs have changed."""
        inputs, context = self._inputs(), self.context
        if inputs != self._drawn and context.width > 0 and context.height > 0:
            if inputs[0] != self._drawn[0]:
                self.top, self._at_end = 0, True
            self._drawn, self._drawing = inputs, self.spec.draw(context)
            followed = inputs[0], self.size, self._drawing.chosen, len(self._drawing.items)
            if followed != self._followed:
                self._followed = followed
                self._follow_cursor()

    @property
    def _heading_rows(self) -> int:
        return 0 if self._drawing.heading is None else 1

    @property
    def _room(self) -> int:
        """The number of lines that fit between the heading and the bottom border."""
        return max(self._frame_size.height - 2 - self._heading_rows, 0)

    def _follow_cursor(self) -> None:
        """Scroll just far enough to show the chosen item's lines, with a margin, or put them in the middle."""
        items, chosen = self._drawing.items, self._drawing.chosen
        if count := items.count(chosen):
            first = items.index(chosen)
            margin = max(self._room - count, 0) // 2
            jumped = not self.top - 1 <= first <= self.top + self._room
            if not (self._drawing.centres and jumped):
                margin = min(2, margin)
            self.top = min(max(self.top, first + count + margin - self._room), first - margin)

    def _paint_frame(self) -> None:
        """Paint the lines in sight, inside the borders."""
        width, height = self.size.width - 4, self._room
        if width < 1 or self.size.height < 2:
            return
        drawing, hidden = self._drawing, max(len(self._drawing.lines) - height, 0)
        self.top = hidden if self.spec.tail and self._at_end else min(max(self.top, 0), hidden)
        framed = drawing, self.spec, self.size, self.top, self.has_focus
        if framed == self._framed:
            return
        self._framed = framed
        # The focused panel has a heavier frame, so that it stands out without colour.
        corners, rule, side, style = ("┏┓┗┛", "━", "┃", ACCENT) if self.has_focus else ("╭╮╰╯", "─", "│", QUIET)

        def border(ends: str, left: Text, right: Text) -> Text:
            return Text.assemble((ends[0], style), spread(left, right, width + 2, rule, style), (ends[1], style))

        detail = printable(f"· {drawing.detail} ") if drawing.detail else ""
        caption = printable(f" {drawing.caption} ") if drawing.caption else ""
        more = ""
        if hidden and not self.spec.lists_kernels:  # that list gives its position in its title
            up = "↑" if self.top > 0 else ""
            down = "↓" if self.top < hidden else ""
            more = f" {up}{down} more "

        body = [line if isinstance(line, Text) else line() for line in drawing.lines[self.top : self.top + height]]
        body += [Text()] * (height - len(body))
        if drawing.heading:
            body.insert(0, drawing.heading)
        lines = [border(corners[:2], Text.assemble((f" {self.spec.title} ", "bold"), detail), Text())]
        lines += (Text.assemble((side, style), " ", spread(line, Text(), width), " ", (side, style)) for line in body)
        lines.append(border(corners[2:], Text(caption, QUIET), Text(more, QUIET)))
        self.paint(lines)

    def watch_has_focus(self, _has_focus: bool) -> None:
        """Paint the frame heavier or lighter."""
        if all(node.display for node in self.ancestors):  # a page that is being left can wait until it returns
            self._paint_frame()

    def action_slide(self, step: int, pages: bool = False) -> None:
        """Move the cursor, if there is one. Past the last item, scroll on to the end of its lines."""
        if not (self.spec.plots or self.spec.whole):
            self._draw()  # the key may have come with the one that opened the page, before its first frame
        if pages:
            step *= self._room
        last = max(filter(None, self._drawing.items), default=0)
        item = min(max(self._drawing.chosen + step, 0), last)
        if self._drawing.choose and item != self._drawing.chosen:
            self._choose(item)
        elif len(self._drawing.lines) > self._room:
            self._scroll_lines(step)
        else:
            raise SkipAction  # leave the key to the page

    async def on_click(self, event: events.Click) -> None:
        """Put the cursor on the item that was clicked."""
        row = event.y - 1 - self._heading_rows
        items = self._drawing.items[self.top : self.top + self._room]
        if 0 <= row < len(items) and (item := items[row]) is not None:
            self._choose(item)

    def _choose(self, item: int) -> None:
        if self._drawing.choose:
            app = cast("Workbench", self.app)
            app.show(self._drawing.choose(app.view, item))

    def _scroll_lines(self, lines: int) -> None:
        self.top += lines
        self._at_end = self.top >= len(self._drawing.lines) - self._room
        self._paint_frame()

    def turn_wheel(self, direction: int, x: int) -> None:
        """Scroll down for 1 and up for -1. `x` is the pointer's column."""
        self._scroll_lines(direction * _WHEEL_LINES)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        """Pass the wheel to `turn_wheel`. Textual would call this handler even if a subclass overrode it."""
        self.turn_wheel(1, event.x)

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        """Pass the wheel to `turn_wheel`."""
        self.turn_wheel(-1, event.x)
