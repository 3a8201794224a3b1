"""A timeline indexed by stream, so that drawing any part of it takes no longer for more events. It imports NumPy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.program.totals import Numbers, group_indices
from workbench.model.timeline import HOST, is_kernel, unpack

ALL = -2  # the track of every stream together

_BLOCK_BYTES = 2**19  # of chunks. While a run grows, only its last block is indexed again
_SAMPLES = (np.arange(7) + 0.5) / 7  # of a column's busy time, to find what holds most of it


@dataclass(frozen=True)
class TrackEvent:
    """One kernel call, copy or host activity. `what` is a kernel's id or an `Activity`."""

    start_ns: int
    duration_ns: int
    what: int
    stream: int

    @property
    def end_ns(self) -> int:
        """When it ended."""
        return self.start_ns + self.duration_ns

    def distance_ns(self, time_ns: float) -> float:
        """Return how far a time lies outside the event, or 0 if it is within it."""
        return max(self.start_ns - time_ns, time_ns - self.end_ns, 0)


@dataclass(frozen=True)
class TrackColumns:
    """For each column of a track: the share in which something ran, what mostly did, and that event's start."""

    busy: list[float]
    what: list[int]
    starts_ns: list[int]


class _Track:
    """Events in the order that they started."""

    def __init__(self, starts: Numbers, ends: Numbers, what: NDArray[np.int32], streams: NDArray[np.int32]) -> None:
        self.starts, self.ends, self.what, self.streams = starts, ends, what, streams
        self.reach = ends if (ends[1:] >= ends[:-1]).all() else np.maximum.accumulate(ends)
        self.covered = np.cumsum(self.reach - np.maximum(starts, np.concatenate([starts[:1], self.reach[:-1]])))

    def covered_by(self, times_ns: Numbers) -> Numbers:
        """Return the time covered by events up to each of these times.

        From the last start before a time, all is covered up to the farthest end so far.
        """
        last = np.searchsorted(self.starts, times_ns, "right") - 1
        return np.where(last < 0, 0, self.covered[last] - np.maximum(self.reach[last] - times_ns, 0))

    def commonest(self, before_ns: Numbers, busy_ns: Numbers) -> NDArray[np.intp]:
        """For each stretch of the covered time, an event of the kind that most samples of it find."""
        samples = before_ns[:, None] + (busy_ns[:, None] * _SAMPLES).astype(np.int64)
        found = np.searchsorted(self.covered, samples, "right")
        what = self.what[found]
        votes = (what[:, :, None] == what[:, None, :]).sum(axis=2)
        return np.take_along_axis(found, votes.argmax(axis=1)[:, None], axis=1)[:, 0]

    def events(self, *places: int | np.intp) -> Iterator[TrackEvent]:
        for at in places:
            if 0 <= at < len(self.starts):
                start_ns = int(self.starts[at])
                yield TrackEvent(start_ns, int(self.ends[at]) - start_ns, int(self.what[at]), int(self.streams[at]))


def _index_block(chunks: Sequence[bytes]) -> dict[int, _Track]:
    """Unpack some chunks into a track for each stream, and one for all the GPU's streams together."""
    events = unpack(chunks)
    order = np.argsort(events["start_ns"], kind="stable")
    starts, what, streams = (events[name][order] for name in ("start_ns", "what", "stream"))
    ends = starts + events["duration_ns"][order].clip(1)

    def track(places: NDArray[np.intp]) -> _Track:
        return _Track(starts[places], ends[places], what[places], streams[places])

    tracks = {stream: track(places) for stream, places in group_indices(streams).items()}
    if on_gpu := [each for stream, each in tracks.items() if stream != HOST]:
        tracks[ALL] = track(np.flatnonzero(streams != HOST)) if on_gpu[1:] else on_gpu[0]
    return tracks


def _in_blocks(chunks: Sequence[bytes]) -> Iterator[tuple[bytes, ...]]:
    first = size = 0
    for last, chunk in enumerate(chunks, 1):
        size += len(chunk)
        if size >= _BLOCK_BYTES or last == len(chunks):
            yield tuple(chunks[first:last])
            first, size = last, 0


class Tracks:
    """A run's events, indexed by stream. `earlier` is the index of the same run before it grew."""

    def __init__(self, chunks: tuple[bytes, ...], earlier: "Tracks | None" = None) -> None:
        known = earlier._blocks if earlier else {}
        self.chunks = chunks
        self._blocks: dict[tuple[bytes, ...], dict[int, _Track]] = {
            some: known.get(some) or _index_block(some) for some in _in_blocks(chunks)
        }
        self._tracks: dict[int, list[_Track]] = {}
        for block in self._blocks.values():
            for stream, track in block.items():
                self._tracks.setdefault(stream, []).append(track)
        self.streams = sorted(stream for stream in self._tracks if stream >= 0)

    def __contains__(self, stream: int) -> bool:
        return stream in self._tracks

    @cached_property
    def kernels_span_ns(self) -> tuple[int, int] | None:
        """The first kernel's start and the last one's end, or None if no kernel ran."""
        tracks = sorted(self._tracks.get(ALL, ()), key=lambda track: int(track.starts[0]))
        first = next(filter(None, map(_kernels_span_ns, tracks)), None)
        last = next(filter(None, map(_kernels_span_ns, reversed(tracks))), None)
        return (first[0], max(first[1], last[1])) if first and last else None

    def columns(self, stream: int, left_ns: int, right_ns: int, count: int) -> TrackColumns:
        """Divide a span of one stream's time into `count` columns, and say what ran in each."""
        edges = np.linspace(left_ns, right_ns, count + 1).astype(np.int64)
        busy_ns, most_ns, what, starts_ns = np.zeros((4, count), np.int64)
        for track in self._tracks.get(stream, ()):
            if track.starts[0] < right_ns and track.reach[-1] > left_ns:
                covered = track.covered_by(edges)
                here_ns = np.diff(covered)
                busy_ns += here_ns
                more = np.flatnonzero(here_ns > most_ns)
                found = track.commonest(covered[more], here_ns[more])
                most_ns[more], what[more], starts_ns[more] = here_ns[more], track.what[found], track.starts[found]
        return TrackColumns((busy_ns / np.diff(edges).clip(1)).clip(0, 1).tolist(), what.tolist(), starts_ns.tolist())

    def nearest(self, stream: int, time_ns: int) -> TrackEvent | None:
        """Find a stream's event nearest to a time. Of several running then, it is the last to have started."""
        near: list[TrackEvent] = []
        for track in self._tracks.get(stream, ()):
            after = np.searchsorted(track.starts, time_ns, "right")
            longest_reaching = np.searchsorted(track.reach, track.reach[after - 1])
            near += track.events(after - 1, after, longest_reaching)
        return min(near, key=lambda event: (event.distance_ns(time_ns), -event.start_ns), default=None)

    def neighbour(self, time_ns: int, later: bool) -> TrackEvent | None:
        """The kernel or copy that starts next after a time, or last before it."""
        near: list[TrackEvent] = []
        for track in self._tracks.get(ALL, ()):
            if later:
                near += track.events(np.searchsorted(track.starts, time_ns + 1))
            else:
                near += track.events(np.searchsorted(track.starts, time_ns) - 1)
        return min(near, key=lambda event: abs(event.start_ns - time_ns), default=None)


def _kernels_span_ns(track: _Track) -> tuple[int, int] | None:
    kernels = is_kernel(track.what)
    return (int(track.starts[kernels.argmax()]), int(track.ends[kernels].max())) if kernels.any() else None
