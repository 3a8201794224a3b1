"""A run's kernels and copies by stream, to zoom into and move along."""

from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.message import Message

from workbench.analysis.summary import RunSummary
from workbench.model.formatting import format_value
from workbench.report.components.wall_time import GUTTER
from workbench.ui.panels.whole_run import EventLoader, LoadedRun
from workbench.ui.styles import ACCENT, QUIET, wrap
from workbench.ui.timeline_window import Window
from workbench.ui.widgets.panel import Drawing, Panel, PanelContext, PanelSpec

if TYPE_CHECKING:
    from workbench.analysis.program.tracks import TrackEvent, Tracks

_ZOOM = 2
_STEP = 1 / 24  # of the window, for an arrow key
_RULERS = 2  # rows: the axis, and the place in the run
_MOST_BAR_ROWS = 4

_EXPLANATION = """\
What the GPU did, with a lane for each stream, and above them what kept the host busy. Streams are numbered in the \
order first seen. It starts on the stretch from the first kernel to the last, and the bottom row shows where that lies \
in the run. The bottom border describes what is under the cursor (▼).

a, b, c: The kernels, as in the Calls panel. Where there are too many, those of one name share a letter. After \
z comes *.
↑ is a copy to the device, ↓ a copy to the host, and = a copy or fill on the device. On the host, C is compiling, # is \
gpuwb capturing a call's arrays, and / was not recorded.

A column may hold many calls. It has the letter of what takes most of it, judged from a sample, and is filled in if it \
is at least half busy. Where there is room, a bar above gives the busy share. A single call that is wide enough has \
its name.

+ and - zoom in and out round the cursor, as does the wheel. ← and → move the cursor, and with shift a screenful. \
n and b go to the next kernel or copy and the one before, and home and end to the first and last. f fits the kernels, \
and then the whole run. ↑ and ↓ scroll the streams, and enter enlarges the panel. < and > go to another run."""


class TimelinePanel(Panel):
    """Scrolls its own streams, to keep the rulers still."""

    BINDINGS: ClassVar[list[BindingType]] = [
        ("plus,equals_sign", f"zoom({_ZOOM})"),
        ("minus,underscore", f"zoom({1 / _ZOOM})"),
        ("left,h", "move(-1)"),
        ("right,l", "move(1)"),
        ("shift+left,H", "pan(-1)"),
        ("shift+right,L", "pan(1)"),
        ("n", "step(True)"),
        ("b", "step(False)"),
        ("home", "step(True, -1)"),
        ("end", f"step(False, {2**62})"),
        ("f", "fit"),
        ("up,k", "streams(-1)"),
        ("down,j", "streams(1)"),
        ("pageup", "streams(-10)"),
        ("pagedown", "streams(10)"),
        ("enter", "enlarge"),
    ]

    class Enlarged(Message):
        """Or made small again."""

    def __init__(self, reader: EventLoader) -> None:
        self._reader = reader
        self._chosen: dict[object, Window] = {}  # by run. Without one, the window follows a run that grows
        self._first = 0  # of the streams on show
        topic = PanelSpec(
            "Timeline",
            reader.drawing(self._picture),
            _EXPLANATION,
            inputs=lambda view, entry: (self._shown, self._first, self._window(), entry.run and entry.run.timeline),
        )
        super().__init__(topic, id="timeline")

    @property
    def _shown(self) -> LoadedRun | None:
        return self._reader.reading(run) if (run := self.view.selected.run) else None

    @property
    def _lanes(self) -> "Tracks | None":
        return self._shown.lanes if self._shown else None

    @property
    def _wall_ns(self) -> int:
        run = self.view.selected.run
        return run.timeline.wall_ns if run and run.timeline else 0

    @property
    def _run_key(self) -> object:
        return (run := self.view.selected.run) and (run.id, run.date)

    def _fitted(self) -> Window:
        span_ns = self._lanes.kernels_span_ns if self._lanes else None
        return Window.around(*(span_ns or (0, self._wall_ns)), self._wall_ns)

    def _window(self) -> Window:
        return (self._chosen.get(self._run_key) or self._fitted()).within(self._wall_ns)

    def _look_at(self, window: Window) -> None:
        if self._lanes:
            self._chosen[self._run_key] = window.within(self._wall_ns)
            self.redraw()

    def rows_wanted(self) -> int:
        """With its frame, and room for bars."""
        return 2 + _RULERS + 2 + (1 + _MOST_BAR_ROWS) * len(self._lanes.streams) if self._lanes else 3

    def _nearest(self, time_ns: int) -> "TrackEvent | None":
        """The GPU's work comes before the host's, which may last far longer."""
        if not self._lanes:
            return None
        from workbench.analysis.program.tracks import ALL
        from workbench.model.timeline import HOST

        near = filter(None, (self._lanes.nearest(lane, time_ns) for lane in (ALL, HOST)))
        return min(near, key=lambda event: max(event.distance_ns(time_ns), self._column_ns), default=None)

    @property
    def _column_ns(self) -> float:
        return self._window().width_ns / max(self.size.width - 4 - GUTTER, 1)

    def _picture(self, subject: PanelContext, reading: LoadedRun) -> Drawing:
        run, lanes, width = reading.run, reading.lanes, subject.width
        if not run.timeline:
            return Drawing(wrap(f"There is none: {RunSummary(run).why_no_timeline}.", width, QUIET), run.name)
        if not lanes or not run.timeline.events:
            return Drawing([Text("Nothing was traced yet." if lanes else "Reading the trace…", QUIET)], run.name)
        from workbench.report.components.timeline import Picture, top_lanes

        window, room = self._window(), max(subject.height - _RULERS, 1)
        picture = Picture(lanes, reading.rows, window.left_ns, window.right_ns, width, window.cursor_ns)
        top = top_lanes(lanes, room)
        count = min(max(room - len(top), 1), len(lanes.streams))
        self._first = min(max(self._first, 0), len(lanes.streams) - count)
        bar_rows = min(max((room - len(top) - 1) // max(count, 1) - 1, 0), _MOST_BAR_ROWS)
        lines = [line for lane in top for line in picture.lane(lane)]
        lines += [line for lane in lanes.streams[self._first :][:count] for line in picture.lane(lane, bar_rows)]
        lines += [Text()] * (room - len(lines) - len(legend := picture.legend())) + legend

        details = [run.name, picture.caption()]
        if count < len(lanes.streams):
            details.append("↑↓ more streams")
        event = self._nearest(window.cursor_ns)
        under = event and event.distance_ns(window.cursor_ns) <= self._column_ns
        caption = picture.described(event) if event and under else "nothing ran here"
        lines = [picture.axis(), *lines[:room], _place_in_run(window, self._wall_ns, width)]
        return Drawing(lines, " · ".join(details), f"▼ {caption}")

    def action_zoom(self, factor: float) -> None:
        """Zooming in takes the cursor to the nearest event, if that is in its column or would go out of sight."""
        window = self._window()
        if factor > 1 and (event := self._nearest(window.cursor_ns)):
            closer = window.zoomed(factor)
            depth_ns = int(min(event.duration_ns / 2, self._column_ns)) * (event.distance_ns(window.cursor_ns) > 0)
            inside_ns = min(max(window.cursor_ns, event.start_ns + depth_ns), event.end_ns - depth_ns)
            if event.distance_ns(window.cursor_ns) <= self._column_ns:
                window = replace(window, cursor_ns=inside_ns)
            elif not closer.holds(inside_ns):
                window = window.centred(inside_ns)
        self._look_at(window.zoomed(factor).at(window.cursor_ns))

    def action_move(self, steps: int) -> None:
        window = self._window()
        self._look_at(window.at(window.cursor_ns + round(steps * _STEP * window.width_ns)))

    def action_pan(self, widths: int) -> None:
        self._look_at(self._window().panned(widths))

    def action_step(self, later: bool, from_ns: int | None = None) -> None:
        window = self._window()
        if self._lanes and (event := self._lanes.neighbour(window.cursor_ns if from_ns is None else from_ns, later)):
            self._look_at((window.at if window.holds(event.start_ns) else window.centred)(event.start_ns))

    def action_fit(self) -> None:
        if self._chosen.pop(self._run_key, None):
            self.redraw()
        else:
            self._look_at(Window(0, 2**62, self._window().cursor_ns))

    def action_streams(self, step: int) -> None:
        self._first += step
        self.redraw()

    def action_enlarge(self) -> None:
        self.post_message(self.Enlarged())

    def _point_at(self, x: int) -> Window:
        window = self._window()
        return replace(window, cursor_ns=window.left_ns + int((max(x - 2 - GUTTER, 0) + 0.5) * self._column_ns))

    async def on_click(self, event: events.Click) -> None:
        self._look_at(self._point_at(event.x))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self._look_at(self._point_at(event.x))
        self.action_zoom(_ZOOM)

    def on_mouse_scroll_down(self, _: events.MouseScrollDown) -> None:
        self.action_zoom(1 / _ZOOM)


def _place_in_run(window: Window, wall_ns: int, width: int) -> Text:
    end = f" {format_value(wall_ns, 'ns')}"
    count, wall_ns = max(width - GUTTER - len(end), 1), max(wall_ns, window.right_ns)
    first = window.left_ns * count // wall_ns
    shown = max(window.right_ns * count // wall_ns - first, 1)
    before, after = "whole run".ljust(GUTTER) + "·" * first, "·" * (count - first - shown) + end
    return Text.assemble((before, QUIET), ("━" * shown, f"bold {ACCENT}"), (after, QUIET))
