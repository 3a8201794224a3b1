"""A framed, scrollable panel, and the topics that it can show."""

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

from workbench.model.formatting import format_figure
from workbench.model.metrics import METRICS
from workbench.model.profile import Kernel
from workbench.report.formatting import printable
from workbench.ui.kernel_list import Entry
from workbench.ui.styles import ACCENT, ERROR, QUIET, spread, wrap
from workbench.ui.view import View
from workbench.ui.widgets.canvas import Canvas

if TYPE_CHECKING:
    from workbench.ui.shell import Shell

PanelLine = Text | Callable[[], Text]  # a long list makes its lines only as they come into sight

PENDING = "…"
_WHEEL_LINES = 3
_MANY_KERNELS = 100
_DRAWING_SHARE = 0.03  # of the time, at most, that goes on keeping up with so many


@dataclass(frozen=True, eq=False)
class Drawing:
    lines: Sequence[PanelLine]
    detail: str = ""  # follows the title
    caption: str = ""  # in the bottom border
    heading: Text | None = None  # stays still above the lines
    # In a list with a cursor: the number of the item that each line belongs to, and of the item under the cursor.
    items: Sequence[int | None] = ()
    chosen: int = 0
    # Puts the cursor on an item. It looks the number up in the list that was drawn, which the view may no longer have.
    choose: Callable[[View, int], View] | None = None


@dataclass(frozen=True)
class PanelContext:
    """What a topic is asked to draw, and the room it has."""

    view: View
    entry: Entry
    width: int
    height: int


@dataclass(frozen=True)
class PanelSpec:
    title: str
    draw: Callable[[PanelContext], Drawing]
    explanation: str = ""
    metrics: tuple[str, ...] = ()  # explained from the metric table
    inputs: Callable[[View, Entry], object] = lambda view, entry: view  # it is drawn again when this changes
    plots: bool = False  # plots are drawn after the rest of the screen has answered a key
    whole: bool = False  # it covers `View.program`. With many kernels it is drawn in another thread, and seldom
    tail: bool = False  # it starts at its last line, and stays there until it is scrolled up
    follows: Callable[[View], object] = lambda view: None  # it scrolls back to the top when this changes


def about_kernel(draw: Callable[[PanelContext, Kernel], Drawing]) -> Callable[[PanelContext], Drawing]:
    """Where the entry has no kernel, say why instead."""

    def drawn(subject: PanelContext) -> Drawing:
        if subject.entry.kernel:
            return draw(subject, subject.entry.kernel)
        text, failed = no_kernel(subject.view, subject.entry)
        return Drawing(wrap(text, subject.width, ERROR if failed else QUIET), caption="o full text" if failed else "")

    return drawn


def no_kernel(view: View, entry: Entry) -> tuple[str, bool]:
    """Why an entry has no kernel, and whether that is a failure."""
    if cause := entry.run.error if entry.run else view.status.refusals.get(entry.target):
        return cause.partition("\n")[0], True
    if entry.target in view.status.waiting:
        return "Running…" if entry.target == view.status.waiting[0] else "Waiting for its turn…", False
    if entry.run:
        return "No kernel was recorded.", False
    return "No kernel to show." if view.status.failure or view.status.recording else "Not run yet: r runs it.", False


def no_replay(kernel: Kernel) -> str | None:
    """Why no call of a kernel was replayed, if none was."""
    return None if kernel.sampled or kernel.timings else kernel.missing.get("counting")


def absent(subject: PanelContext, kernel: Kernel, experiment: str) -> list[Text]:
    """Why an experiment has given no figures."""
    pending = subject.view.arriving(subject.entry, experiment)
    unknown = "An imported file does not hold this. gpuwb run finds it." if subject.entry.imported else "Not measured."
    reason = kernel.missing.get(experiment) or ("Measuring…" if pending else unknown)
    return wrap(reason[:1].upper() + reason[1:] + "." * reason[-1].isalnum(), subject.width, QUIET)


def figure(view: View, entry: Entry, name: str) -> str:
    known, metric = entry.kernel.metrics.get(name) if entry.kernel else None, METRICS[name]
    return PENDING if known is None and view.arriving(entry, metric.experiment) else format_figure(known, metric.unit)


async def load_plotext() -> None:
    """In another thread, since the first import would hold up the keys."""
    await asyncio.to_thread(importlib.import_module, "plotext")


class Panel(Canvas, can_focus=True):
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
        topic: PanelSpec,
        *,
        emulated: PanelSpec | None = None,
        imported: PanelSpec | None = None,
        side: int = 0,
        id: str | None = None,
    ) -> None:
        """`emulated` and `imported` stand in for such runs. `side` is which of two compared kernels it shows."""
        super().__init__(id=id, classes="second" if side else None)
        self._topics, self.side = (topic, emulated or topic, imported or topic), side
        self.top = 0
        self._drawing = Drawing(())
        self._drawn: tuple[object, ...] = (None,)
        self._due, self._at_end = False, True
        self._asked: object = None  # what the user had chosen when it was last drawn in another thread
        self._rested_s = 0.0
        self._followed: tuple[object, ...] = ()
        self._framed: tuple[object, ...] = ()

    @property
    def topic(self) -> PanelSpec:
        return self._topics[2 if self.subject.entry.imported else self.view.emulated]

    @property
    def subject(self) -> PanelContext:
        shown, (width, height) = self.view.shown, self._frame_size
        return PanelContext(self.view, shown[min(self.side, len(shown) - 1)], width - 4, height - 2)

    @property
    def _frame_size(self) -> Size:
        """Its size, or the terminal's until it has been laid out."""
        return self.size or self.app.size

    def redraw(self) -> None:
        if not self.size:  # hidden, or not yet laid out
            return
        if self.topic.whole and len(self.view.program) > _MANY_KERNELS:
            self._draw_aside()
        elif not self.topic.plots or not self.subject.entry.kernel:
            self._draw()
        elif not self._due and self._inputs() != self._drawn:
            self._due = True
            self.call_after_refresh(self._draw_when_due)
        self._frame()

    def _inputs(self) -> tuple[object, ...]:
        view, entry = self.view, self.subject.entry
        inputs = self.topic.inputs(view, entry) if entry.kernel else view
        key = entry.key[:2] if self.topic.whole else entry.key
        return (key, self.topic.follows(view)), self.topic, self.size, view.roomy, view.status.waiting, inputs

    async def _draw_when_due(self) -> None:
        await load_plotext()
        self._due = False
        self._draw()
        self._frame()

    def _draw_aside(self) -> None:
        inputs, subject = self._inputs(), self.subject
        asked = inputs[:3], self.view.weight, self.view.marks
        if asked != self._asked or inputs[0] != self._drawn[0]:
            self._drawing, self._drawn = Drawing([Text("Adding up…", QUIET)]), (inputs[0],)
            self._asked, self._rested_s = asked, 0

        async def draw() -> None:
            started_s = time.monotonic()
            drawing = await asyncio.to_thread(self.topic.draw, subject)
            if asked == self._asked and inputs[0] == self._drawn[0]:
                self._drawn, self._drawing = inputs, drawing
                self._rested_s = started_s + (time.monotonic() - started_s) / _DRAWING_SHARE
            self._due = False
            self.redraw()

        if not self._due and time.monotonic() > self._rested_s and subject.width > 0 and inputs != self._drawn:
            self._due = True
            self.run_worker(draw())

    def _draw(self) -> None:
        inputs, subject = self._inputs(), self.subject
        if inputs != self._drawn and subject.width > 0 and subject.height > 0:
            if inputs[0] != self._drawn[0]:
                self.top, self._at_end = 0, True
            self._drawn, self._drawing = inputs, self.topic.draw(subject)
            if self._followed != (followed := (inputs[0], self.size, self._drawing.chosen, len(self._drawing.items))):
                self._followed = followed
                self._follow_cursor()

    @property
    def _room(self) -> int:
        return max(self._frame_size.height - 2 - (self._drawing.heading is not None), 0)

    def _follow_cursor(self) -> None:
        if rows := [row for row, item in enumerate(self._drawing.items) if item == self._drawing.chosen]:
            margin = min(2, max(self._room - len(rows), 0) // 2)
            self.top = min(max(self.top, rows[-1] + margin + 1 - self._room), rows[0] - margin)

    def _frame(self) -> None:
        width, height = self.size.width - 4, self._room
        if width < 1 or self.size.height < 2:
            return
        drawing, hidden = self._drawing, max(len(self._drawing.lines) - height, 0)
        self.top = hidden if self.topic.tail and self._at_end else min(max(self.top, 0), hidden)
        if self._framed == (framed := (drawing, self.topic, self.size, self.top, self.has_focus)):
            return
        self._framed = framed
        # The focused panel has a heavier frame, so that it stands out without colour.
        corners, rule, side, style = ("┏┓┗┛", "━", "┃", ACCENT) if self.has_focus else ("╭╮╰╯", "─", "│", QUIET)
        title = Text.assemble((f" {self.topic.title} ", "bold"), printable(drawing.detail and f"· {drawing.detail} "))
        caption = Text(printable(drawing.caption and f" {drawing.caption} "), QUIET)
        more = Text(f" {'↑' * (self.top > 0)}{'↓' * (self.top < hidden)} more " if hidden else "", QUIET)

        lines = [Text.assemble((corners[0], style), spread(title, Text(), width + 2, rule, style), (corners[1], style))]
        body = [line if isinstance(line, Text) else line() for line in drawing.lines[self.top : self.top + height]]
        for line in ([drawing.heading] if drawing.heading else []) + body + [Text()] * (height - len(body)):
            lines.append(Text.assemble((side, style), " ", spread(line, Text(), width), " ", (side, style)))
        lines.append(
            Text.assemble((corners[2], style), spread(caption, more, width + 2, rule, style), (corners[3], style))
        )
        self.paint(lines)

    def watch_has_focus(self, _has_focus: bool) -> None:
        if all(node.display for node in self.ancestors):  # a page that is being left can wait until it returns
            self._frame()

    def action_slide(self, step: int, pages: bool = False) -> None:
        """Move the cursor, if there is one. Past the last item, scroll on to the end of its lines."""
        if not (self.topic.plots or self.topic.whole):
            self._draw()  # the key may have come with the one that opened the page, before its first frame
        step *= self._room if pages else 1
        last = max(filter(None, self._drawing.items), default=0)
        item = min(max(self._drawing.chosen + step, 0), last)
        if self._drawing.choose and item != self._drawing.chosen:
            self._choose(item)
        elif len(self._drawing.lines) > self._room:
            self._slide(step)
        else:
            raise SkipAction  # leave the key to the page

    async def on_click(self, event: events.Click) -> None:
        row, items = event.y - 1 - bool(self._drawing.heading), self._drawing.items[self.top : self.top + self._room]
        if 0 <= row < len(items) and (item := items[row]) is not None:
            self._choose(item)

    def _choose(self, item: int) -> None:
        if self._drawing.choose:
            shell = cast("Shell", self.app)
            shell.show(self._drawing.choose(shell.view, item))

    def _slide(self, lines: int) -> None:
        self.top += lines
        self._at_end = self.top >= len(self._drawing.lines) - self._room
        self._frame()

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self._slide(_WHEEL_LINES)

    def on_mouse_scroll_up(self, _: events.MouseScrollUp) -> None:
        self._slide(-_WHEEL_LINES)
