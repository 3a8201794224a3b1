"""A stretch of a timeline as lines of text, for the screen and the report. NumPy is imported here."""

import itertools
import math
import re
import string
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from workbench.analysis.program.tracks import ALL, TrackColumns, TrackEvent, Tracks
from workbench.model.formatting import format_value
from workbench.model.name_cutting import LONGEST_LABEL
from workbench.model.profile import Run
from workbench.model.timeline import HOST, Activity
from workbench.report.components.wall_time import GUTTER, OTHER_KERNEL, SPENT_STYLES, RankedKernels
from workbench.report.events import KERNEL_SPAN, WHOLE_RUN, name_event
from workbench.report.formatting import LEVELS, printable

SOLID = 0.5  # the share of a column from which it is filled in

Look = tuple[str, str, str]  # how an event is drawn: its symbol, style and name

_ACTIVITY_SYMBOLS: dict[int, tuple[str, str]] = {
    Activity.TO_DEVICE: ("↑", SPENT_STYLES["copies"]),
    Activity.TO_HOST: ("↓", SPENT_STYLES["copies"]),
    Activity.ON_DEVICE: ("=", SPENT_STYLES["copies"]),
    Activity.COMPILING: ("C", SPENT_STYLES["compiling"]),
    Activity.CAPTURING: ("#", "default"),
    Activity.UNRECORDED: ("/", "dim"),
}
_HEADROOM = 3  # eighths of a row above a full bar, which keep the tracks apart
_LEAST_BOXED = 3  # columns: an event this wide gets a bar of its own, rather than one for a stretch of its kind
_LEAST_NAME = 10  # columns that a bar must have for a longer name
_TICK_COLUMNS = 11
_STEADY_MARK = "├ steady → "
_LINE_SYMBOLS, _RANGE_SYMBOLS = "123456789", string.ascii_uppercase.replace("C", "")  # C is compiling
_LINE_STYLES, _RANGE_STYLES = ("magenta", "blue", "green", "cyan"), ("green", "blue", "yellow", "magenta")
_OTHER_LINE, _OTHER_RANGE = "+", "&"
_OTHERS = {OTHER_KERNEL[0]: "other kernels", _OTHER_LINE: "other lines", _OTHER_RANGE: "other ranges"}


class HostTracks:
    """The host line that a run was on at each moment, and its NVTX ranges with a track for each depth."""

    def __init__(self, run: Run) -> None:
        assert run.timeline
        self.lines, self.ranges = Tracks(run.timeline.host_chunks), Tracks(run.timeline.range_chunks)
        line_names = [f"{host.file}:{host.line}" for host in run.host_lines]
        line_sizes = [(host.time_ns, host.outside_ns) for host in run.host_lines]
        self.line_looks = _assign_looks(line_names, line_sizes, _LINE_SYMBOLS, _LINE_STYLES, _OTHER_LINE)
        range_names, range_sizes = [each.name for each in run.ranges], [(each.time_ns,) for each in run.ranges]
        self.range_looks = _assign_looks(range_names, range_sizes, _RANGE_SYMBOLS, _RANGE_STYLES, _OTHER_RANGE)

    def describe(self, time_ns: int) -> list[str]:
        """Name the host line at a time, and the ranges that were open then, outermost first."""
        line = _name_events(self.lines, [HOST], self.line_looks, time_ns)
        ranges = _name_events(self.ranges, self.ranges.streams, self.range_looks, time_ns)
        return [*line, " / ".join(ranges)] if ranges else line


def _name_events(tracks: Tracks, lanes: Iterable[int], looks: Mapping[int, Look], time_ns: int) -> list[str]:
    """Name the event that each of these lanes has at a time, if it has one."""
    events = filter(None, (tracks.nearest(lane, time_ns) for lane in lanes))
    return [looks[event.what][2] for event in events if event.what in looks and not event.distance_ns(time_ns)]


def _assign_looks(
    names: Sequence[str], sizes: Sequence[tuple[int, ...]], symbols: str, styles: Sequence[str], other: str
) -> dict[int, Look]:
    """Give the largest of some lines or ranges a symbol each, and the rest the symbol `other`."""
    ranked = sorted(range(len(names)), key=sizes.__getitem__, reverse=True)
    marks = itertools.chain(zip(symbols, itertools.cycle(styles)), itertools.repeat((other, "dim")))
    return {index: (*mark, printable(names[index])) for index, mark in zip(ranked, marks, strict=False)}


@dataclass
class TimelineDrawing:
    """A drawing of the time from `left_ns` to `right_ns`, in `width` columns that include the tracks' names."""

    lanes: Tracks
    rows: RankedKernels
    left_ns: int
    right_ns: int
    width: int
    cursor_ns: int | None = None
    seen: set[Look] = field(default_factory=set)  # what has been drawn

    @property
    def count(self) -> int:
        """The number of columns of time."""
        return max(self.width - GUTTER, 1)

    @property
    def _cursor(self) -> int | None:
        return None if self.cursor_ns is None else self._column_of(self.cursor_ns)

    def _column_of(self, time_ns: int) -> int:
        """Return the column that holds a time."""
        return min((time_ns - self.left_ns) * self.count // (self.right_ns - self.left_ns), self.count - 1)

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
        ruler, marks = "".join(cells), []
        steady = self.rows.run.steady
        if steady and self.left_ns <= steady.start_ns < self.right_ns:
            marks.append((self._column_of(steady.start_ns), _STEADY_MARK, "green"))
        if self._cursor is not None:
            marks.append((self._cursor, "▼", "bold"))
        for at, mark, _ in marks:
            ruler = _write_over(ruler, at, mark)
        axis = Text.assemble((" " * GUTTER + ruler, "dim"))
        for at, mark, style in marks:
            axis.stylize(f"not dim {style}", GUTTER + at, GUTTER + at + len(mark))
        return axis

    def lane(self, lane: int, bar_rows: int = 0) -> list[Text]:
        """Draw a track as bars, whose height is the share of each column in which something ran.

        They take `bar_rows` more rows than the one that has their names.
        """
        columns = self.lanes.columns(lane, self.left_ns, self.right_ns, self.count)
        looks = {what: self._look(what) for what in set(itertools.compress(columns.what, columns.busy))}
        self.seen.update(looks.values())
        heights = _measure_heights(columns, bar_rows + 1)
        lines = [self._line("", self._upper_row(columns, looks, heights, row)) for row in range(bar_rows, 0, -1)]
        stream = f"{'stream' if lane < 100 else 'str.'} {lane}"
        name = {HOST: "host", ALL: f"all {len(self.lanes.streams):,}"}.get(lane, stream)
        return [*lines, self._line(name, self._base_row(columns, looks, heights))]

    def line_lane(self, host: HostTracks) -> Text:
        """Draw the track of host lines."""
        return self._draw_named_lane("line", host.lines, HOST, host.line_looks, _OTHER_LINE)

    def range_lane(self, host: HostTracks, depth: int) -> Text:
        """Draw the track of the NVTX ranges at one depth."""
        name = f"range {depth + 1}" if depth else "range"
        return self._draw_named_lane(name, host.ranges, depth, host.range_looks, _OTHER_RANGE)

    def _draw_named_lane(self, name: str, tracks: Tracks, lane: int, known: Mapping[int, Look], other: str) -> Text:
        """Draw a track of host lines or ranges as one row of bars."""
        columns = tracks.columns(lane, self.left_ns, self.right_ns, self.count)
        present = set(itertools.compress(columns.what, columns.busy))
        looks = {what: known.get(what, (other, "dim", "")) for what in present}
        self.seen.update(looks.values())
        return self._line(name, self._base_row(columns, looks, _measure_heights(columns, 1)))

    def legend(self) -> list[Text]:
        """Draw the key to the symbols that have been drawn."""
        names: dict[tuple[str, str], str] = {}
        for symbol, style, name in self.seen:
            names[symbol, style] = _OTHERS.get(symbol, name)
        lines = [Text()]
        for (symbol, style), name in sorted(names.items(), key=lambda item: _place_in_legend(item[0][0])):
            item = Text.assemble((symbol, f"reverse {style}" if _is_kernel(symbol) else style), (f" {name}  ", "dim"))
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
        name = self._look(event.what)[2] if index is None else self.rows.name(index, LONGEST_LABEL)
        return f"{format_value(event.duration_ns, 'ns')} at {start}{where}: {name}"

    def _look(self, what: int) -> Look:
        """Give the symbol, style and name of a kernel or an activity."""
        if (index := self.rows.places.get(str(what))) is not None and what >= 0:
            rows = self.rows
            name = rows.brief_names[rows.run.kernels[index].name] if rows.by_name else rows.name(index, LONGEST_LABEL)
            return *rows.symbol(index), printable(name)
        return *_ACTIVITY_SYMBOLS.get(what, OTHER_KERNEL), name_event(self.rows, what)

    def _line(self, name: str, pieces: Iterable[tuple[str, str]]) -> Text:
        line = Text.assemble((name.ljust(GUTTER), "dim"))
        for style, alike in itertools.groupby(pieces, key=lambda piece: piece[1]):
            line.append("".join(cells for cells, _ in alike), style)
        return line

    def _blank(self, columns: Iterable[int]) -> Iterator[tuple[str, str]]:
        cursor = self._cursor
        return (("│", "dim") if at == cursor else (" ", "") for at in columns)

    def _upper_row(
        self, columns: TrackColumns, looks: dict[int, Look], heights: Sequence[int], row: int
    ) -> Iterator[tuple[str, str]]:
        for at, (height, what) in enumerate(zip(heights, columns.what, strict=True)):
            if height > 8 * row:
                yield LEVELS[min(height - 8 * row, 8)], looks[what][1]
            else:
                yield from self._blank([at])

    def _base_row(
        self, columns: TrackColumns, looks: dict[int, Look], heights: Sequence[int]
    ) -> Iterator[tuple[str, str]]:
        """Draw the bars' bottom row. A wide event is one named bar, and so is a busy stretch of one kind."""
        events = list(zip(columns.what, columns.starts_ns, strict=True))
        widths = Counter(itertools.compress(events, heights))

        def stretch(at: int) -> tuple[int, int | None, bool] | None:
            """Give what is in a column, the start of its event if that is wide, and whether the row is filled."""
            if not heights[at]:
                return None
            if widths[events[at]] >= _LEAST_BOXED:
                return *events[at], True
            return columns.what[at], None, heights[at] >= 8

        for key, group in itertools.groupby(range(self.count), stretch):
            if key is None:
                yield from self._blank(group)
                continue
            (what, _, is_filled), places = key, list(group)
            symbol, style, _ = looks[what]
            if is_filled and len(places) >= _LEAST_BOXED:
                yield from _draw_named_bar(looks[what], len(places))
            elif _is_kernel(symbol):
                yield "".join(LEVELS[min(heights[at], 8)] for at in places), style
            else:
                yield symbol * len(places), f"reverse {style}" if is_filled else style


def _measure_heights(columns: TrackColumns, rows: int) -> list[int]:
    """Give each column's bar in eighths of a row. In a single row, one that is mostly busy is filled."""
    if rows == 1:
        return [8 if busy >= SOLID else math.ceil(8 * busy) for busy in columns.busy]
    return [max(round((8 * rows - _HEADROOM) * busy), 1) if busy else 0 for busy in columns.busy]


def _draw_named_bar(look: Look, width: int) -> Iterator[tuple[str, str]]:
    """Draw a bar with its symbol, and its name if there is room. It ends in blocks, which show without colour."""
    symbol, style, name = look
    if len(name) + 3 <= width or width >= 3 + _LEAST_NAME:
        label = Text(f"▏{symbol} {name}")
    else:
        label = Text(f"▏{name}" if 0 < len(name) < width else f"▏{symbol}")
    label.truncate(width, overflow="ellipsis")
    yield label.plain, f"reverse {style}"
    yield LEVELS[8] * (width - label.cell_len), style


def _is_kernel(symbol: str) -> bool:
    return symbol.islower() or symbol == OTHER_KERNEL[0]


def _place_in_legend(symbol: str) -> tuple[bool, bool, str]:
    """Sort kernels first, then host lines, then the rest."""
    return not symbol.islower(), not symbol.isdigit(), symbol


def _write_over(ruler: str, at: int, mark: str) -> str:
    """Write a mark on the axis. Any label that it would cut goes, since part of one would misread."""
    for tick in re.finditer("┬[^─┬├]*", ruler):
        cuts_label = at < tick.end() and at + len(mark) > tick.start() + 1
        if cuts_label:
            ruler = ruler[: tick.start()] + "┬".ljust(len(tick[0]), "─") + ruler[tick.end() :]
    return (ruler[:at] + mark + ruler[at + len(mark) :])[: len(ruler)]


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
    lanes, lines, seen = Tracks(chunks), [], set[Look]()
    top = top_tracks(lanes, most_lanes)
    streams = lanes.streams[: most_lanes - len(top)]
    stretches = {WHOLE_RUN: (0, max(wall_ns, 1))}
    if (span_ns := lanes.kernels_span_ns) and 2 * (span_ns[1] - span_ns[0]) < wall_ns:
        stretches[KERNEL_SPAN] = span_ns
    for title, (left_ns, right_ns) in stretches.items():
        picture = TimelineDrawing(lanes, rows, left_ns, right_ns, width, seen=seen)
        lines += [Text.assemble(title, (f" · {picture.caption()}", "dim")), picture.axis()]
        drawn = (picture.lane(lane, 0 if lane == HOST else 1) for lane in (*top, *streams))
        lines += [line for lane in drawn if lane[-1].plain[GUTTER:].strip() for line in lane]
        if more := len(lanes.streams) - len(streams):
            lines.append(Text(f"and {more:,} more streams", "dim"))
        lines.append(Text())
    return [*lines, *picture.legend(), Text("A bar's height is the share of its column in which something ran.", "dim")]
