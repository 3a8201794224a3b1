"""A stretch of a timeline as lines of text, for the screen and the report. NumPy is imported here."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from workbench.analysis.program.tracks import ALL, TrackColumns, TrackEvent, Tracks
from workbench.model.formatting import format_value
from workbench.model.timeline import HOST, Activity
from workbench.report.components.wall_time import DIRECTIONS, GUTTER, OTHER_KERNEL, SPENT_STYLES, RankedKernels
from workbench.report.formatting import LEVELS, printable

SOLID = 0.5  # the share of a column from which it is filled in

_ACTIVITIES: dict[int, tuple[str, str, str]] = {
    Activity.TO_DEVICE: ("↑", SPENT_STYLES["copies"], f"copy {DIRECTIONS['to_device']}"),
    Activity.TO_HOST: ("↓", SPENT_STYLES["copies"], f"copy {DIRECTIONS['to_host']}"),
    Activity.ON_DEVICE: ("=", SPENT_STYLES["copies"], f"copy or fill {DIRECTIONS['on_device']}"),
    Activity.COMPILING: ("C", SPENT_STYLES["compiling"], "compiling"),
    Activity.CAPTURING: ("#", "default", "gpuwb capturing"),
    Activity.UNRECORDED: ("/", "dim", "not recorded"),
}
_HEADROOM = 3  # eighths of a row above a full bar, which keep the tracks apart
_LEAST_BOXED, _LEAST_NAMED = 3, 10  # columns of one event
_TICK_COLUMNS = 11


@dataclass
class TimelineDrawing:
    """A drawing of the time from `left_ns` to `right_ns`, in `width` columns that include the tracks' names."""

    lanes: Tracks
    rows: RankedKernels
    left_ns: int
    right_ns: int
    width: int
    cursor_ns: int | None = None
    seen: set[int] = field(default_factory=set)  # what has been drawn

    @property
    def count(self) -> int:
        """The number of columns of time."""
        return max(self.width - GUTTER, 1)

    @property
    def _cursor(self) -> int | None:
        if self.cursor_ns is None:
            return None
        return min((self.cursor_ns - self.left_ns) * self.count // (self.right_ns - self.left_ns), self.count - 1)

    def caption(self) -> str:
        """Say how long the stretch is, and where it starts."""
        width_ns = self.right_ns - self.left_ns
        return f"{format_value(width_ns, 'ns')} from {instant(self.left_ns, width_ns / self.count)}"

    def axis(self) -> Text:
        """Draw the time axis. Times count from the left edge, since absolute ones would need many digits."""
        column_ns = (self.right_ns - self.left_ns) / self.count
        power = 10 ** math.floor(math.log10(max(_TICK_COLUMNS * column_ns, 1)))
        step_ns = next(step * power for step in (1, 2, 5, 10) if step * power >= _TICK_COLUMNS * column_ns)
        cells = ["─"] * self.count
        sign = "+" if self.left_ns else ""
        for time_ns in range(0, self.right_ns - self.left_ns, step_ns):
            number, unit = format_value(time_ns, "ns").split()
            label = f"┬{sign}{float(number.replace(',', '')):g} {unit}" if time_ns else "┬0"
            if (at := int(time_ns / column_ns)) + len(label) <= self.count:
                cells[at : at + len(label)] = label
        if (cursor := self._cursor) is None:
            return Text(" " * GUTTER + "".join(cells), "dim")
        ruler = "".join(cells)
        for tick in re.finditer("┬[^─┬]*", ruler):  # part of a label would misread
            if tick.start() < cursor < tick.end():
                ruler = ruler[: tick.start()] + "┬".ljust(len(tick[0]), "─") + ruler[tick.end() :]
        return Text.assemble((" " * GUTTER + ruler[:cursor], "dim"), ("▼", "bold"), (ruler[cursor + 1 :], "dim"))

    def lane(self, lane: int, bar_rows: int = 0) -> list[Text]:
        """Draw a track as a row of letters.

        The `bar_rows` above it show the share of each column in which something ran.
        """
        columns = self.lanes.columns(lane, self.left_ns, self.right_ns, self.count)
        present = set(itertools.compress(columns.what, columns.busy))
        self.seen |= present
        looks = {what: self._look(what) for what in present}
        lines = [self._line("", self._bars(columns, looks, bar_rows, row)) for row in reversed(range(bar_rows))]
        stream = f"{'stream' if lane < 100 else 'str.'} {lane}"
        name = {HOST: "host", ALL: f"all {len(self.lanes.streams):,}"}.get(lane, stream)
        return [*lines, self._line(name, self._letters(columns, looks))]

    def legend(self) -> list[Text]:
        """Draw the key to the symbols that have been drawn."""
        names: dict[tuple[str, str], str] = {}
        for symbol, style, name in map(self._look, self.seen):
            names[symbol, style] = "other kernels" if symbol == OTHER_KERNEL[0] else name
        lines = [Text()]
        for (symbol, style), name in sorted(names.items(), key=lambda item: (not item[0][0].islower(), item[0][0])):
            item = Text.assemble((symbol, style), (f" {name}  ", "dim"))
            if lines[-1] and lines[-1].cell_len + item.cell_len > self.width + 2:
                lines.append(Text())
            lines[-1].append_text(item)
        for line in lines:
            line.rstrip()
        return lines

    def described(self, event: TrackEvent) -> str:
        """Describe an event: its duration, start, stream and name."""
        where = "" if event.stream == HOST else f" on stream {event.stream}"
        start = instant(event.start_ns, min(event.duration_ns, (self.right_ns - self.left_ns) / self.count))
        index = self.rows.places.get(str(event.what))
        name = self._look(event.what)[2] if index is None else self.rows.name(index)
        return f"{format_value(event.duration_ns, 'ns')} at {start}{where}: {name}"

    def _look(self, what: int) -> tuple[str, str, str]:
        """Give the symbol, style and name of a kernel or an activity."""
        if (index := self.rows.places.get(str(what))) is not None and what >= 0:
            name = printable(self.rows.run.kernels[index].name) if self.rows.by_name else self.rows.name(index)
            return *self.rows.symbol(index), name
        return _ACTIVITIES.get(what, (*OTHER_KERNEL, "a kernel that was left out"))

    def _line(self, name: str, pieces: Iterable[tuple[str, str]]) -> Text:
        line = Text.assemble((name.ljust(GUTTER), "dim"))
        for style, alike in itertools.groupby(pieces, key=lambda piece: piece[1]):
            line.append("".join(cells for cells, _ in alike), style)
        return line

    def _blank(self, columns: Iterable[int]) -> Iterator[tuple[str, str]]:
        cursor = self._cursor
        return (("│", "dim") if at == cursor else (" ", "") for at in columns)

    def _bars(
        self, columns: TrackColumns, looks: dict[int, tuple[str, str, str]], rows: int, row: int
    ) -> Iterator[tuple[str, str]]:
        for at, (busy, what) in enumerate(zip(columns.busy, columns.what, strict=True)):
            height = max(round((8 * rows - _HEADROOM) * busy), 1) if busy > 0 else 0
            eighths = height - 8 * row
            if eighths > 0:
                yield LEVELS[min(eighths, 8)], looks[what][1]
            else:
                yield from self._blank([at])

    def _letters(self, columns: TrackColumns, looks: dict[int, tuple[str, str, str]]) -> Iterator[tuple[str, str]]:
        def event(at: int) -> tuple[int, int] | None:
            return (columns.what[at], columns.starts_ns[at]) if columns.busy[at] else None

        for key, group in itertools.groupby(range(self.count), event):
            if key is None:
                yield from self._blank(group)
                continue
            (symbol, style, name), places = looks[key[0]], list(group)
            if len(places) >= _LEAST_BOXED:
                label = Text(f"▏{symbol} {name}" if len(places) >= _LEAST_NAMED else f"▏{symbol}")
                label.truncate(len(places), overflow="ellipsis", pad=True)
                yield label.plain, f"reverse {style}"
            else:
                yield from ((symbol, f"reverse {style}" if columns.busy[at] >= SOLID else style) for at in places)


def instant(time_ns: int, step_ns: float) -> str:
    """Format an instant, with enough digits to tell it from one a step later."""
    places, unit = (9, "s") if time_ns >= 1e9 else (6, "ms")
    digits = max(places - math.floor(math.log10(max(step_ns, 1))), 0)
    return f"{time_ns / 10**places:.{digits}f} {unit}" if time_ns else "the start"


def top_tracks(lanes: Tracks, room: int) -> Sequence[int]:
    """List the host's track, and one for all the streams if they do not fit in `room` rows."""
    host = [HOST] if HOST in lanes else []
    return [*host, ALL] if len(lanes.streams) > max(room - len(host), 1) else host


def printed_timeline(
    rows: RankedKernels, chunks: tuple[bytes, ...], wall_ns: int, width: int, most_lanes: int
) -> list[Text]:
    """Draw the whole run; then, if they take under half of it, its kernels from first to last."""
    lanes, lines, seen = Tracks(chunks), [], set[int]()
    top = top_tracks(lanes, most_lanes)
    streams = lanes.streams[: most_lanes - len(top)]
    stretches = {"The whole run": (0, max(wall_ns, 1))}
    if (span_ns := lanes.kernels_span_ns) and 2 * (span_ns[1] - span_ns[0]) < wall_ns:
        stretches["From the first kernel to the last"] = span_ns
    for title, (left_ns, right_ns) in stretches.items():
        picture = TimelineDrawing(lanes, rows, left_ns, right_ns, width, seen=seen)
        lines += [Text.assemble(title, (f" · {picture.caption()}", "dim")), picture.axis()]
        drawn = (picture.lane(lane, 0 if lane == HOST else 1) for lane in (*top, *streams))
        lines += [line for lane in drawn if lane[-1].plain[GUTTER:].strip() for line in lane]
        if more := len(lanes.streams) - len(streams):
            lines.append(Text(f"and {more:,} more streams", "dim"))
        lines.append(Text())
    return [*lines, *picture.legend(), Text("A bar's height is the share of its column in which something ran.", "dim")]
