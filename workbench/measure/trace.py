"""A run's GPU work, gathered as it arrives."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.analysis.program.overlap import covered_ns, shared_ns, split_at_idle, split_ns
from workbench.devices.gpu.cupti import COPY_KINDS, PAGEABLE, Records, name_calls
from workbench.devices.gpu.driver_calls import DriverCall, Marker
from workbench.measure.spans import Spans
from workbench.model.profile import Copies, Direction, Resources, Run, Shape, Timeline
from workbench.model.timeline import COPIES, EVENT, HOST, Activity, Events, is_kernel, pack, unpack

KernelKey = tuple[str, Shape]  # a kernel's entry name and launch shape

# A driver call and a copy, as the trace keeps them. A copy comes `after` the work of that `what` in the launch order.
CALL_ROW = np.dtype([("start_ns", "i8"), ("end_ns", "i8"), ("correlation", "u4"), ("thread", "u4"), ("call", "u1")])
COPY_ROW = np.dtype(
    {
        "names": ["start_ns", "end_ns", "bytes", "correlation", "what", "after", "pageable"],
        "formats": ["i8", "i8", "i8", "u4", "i4", "i4", "?"],
    }
)
MOST_MARKERS = 2_000_000
_MIXERS = np.frombuffer(hashlib.sha512().digest(), np.int64) | 1  # arbitrary: they hash a name and seven sizes


@dataclass
class TracedCalls:
    """The calls of one specialisation at one shape."""

    id: int
    resources: Resources | None = None
    parts: list[NDArray[np.int64]] = field(default_factory=list)  # of durations, in the order launched
    correlations: list[NDArray[np.uint32]] = field(default_factory=list)  # of the same calls
    calls: int = 0
    total_ns: int = 0
    busy_ns: float | None = None  # known once the run has ended
    is_kept: NDArray[np.bool_] | None = None  # for each call in `parts`, if some lay outside the profiler's windows

    @property
    def durations_ns(self) -> NDArray[np.int64]:
        """The time of each call, in the order launched."""
        return np.concatenate(self.parts) if self.parts else np.empty(0, np.int64)

    def find_call(self, correlation: int) -> int | None:
        """Return the position of the first call from a correlation id on, or None if none has been traced."""
        before = 0
        for part in self.correlations:
            if len(found := np.flatnonzero(part >= correlation)):
                return before + int(found[0])
            before += len(part)
        return None

    @property
    def kept_durations_ns(self) -> NDArray[np.int64]:
        """The times of the calls that `calls` counts."""
        return self.durations_ns if self.is_kept is None else self.durations_ns[self.is_kept]


class Trace:
    """Gathers a run's timeline and each kernel's calls.

    Times are on the tracer's clock. `selects` says by entry name whether a kernel is listed on its own. `aliases`
    gives some launches, by correlation id, another name than their entry's.
    """

    def __init__(
        self, started_ns: int, selects: Callable[[str], bool] = lambda _: True, aliases: dict[int, str] | None = None
    ) -> None:
        self.started_ns, self.selects = started_ns, selects
        self._aliases = {} if aliases is None else aliases
        self.kernels: dict[KernelKey, TracedCalls] = {}
        self.timeline = Timeline()
        self._streams: dict[int, int] = {}
        self._on_host: list[tuple[int, int, Activity, int]] = []
        self._correlations: list[NDArray[np.uint32]] = []  # of each chunk's events, which tie them to driver calls
        self._copies, self._calls = [np.empty(0, COPY_ROW)], [np.empty(0, CALL_ROW)]
        self._markers: list[Marker] = []
        self._last_what = int(Activity.UNRECORDED)  # nothing came before

    def get_calls(self, key: KernelKey) -> TracedCalls:
        """Return a kernel's calls so far, giving it the next id if it is new."""
        return self.kernels.setdefault(key, TracedCalls(len(self.kernels)))

    def note(self, activity: Activity, start_ns: int, end_ns: int) -> None:
        """Record something that happened on the host. Any thread may call this."""
        start_ns = max(start_ns, self.started_ns)
        self._on_host.append((start_ns - self.started_ns, max(0, end_ns - start_ns), activity, HOST))

    def add(self, kernels: Records, copies: Records, names: list[str], now_ns: int) -> None:
        """Add a batch of CUPTI's records, and the host's activity since the last batch."""
        on_host = [self._on_host.pop(0) for _ in range(len(self._on_host))]
        parts = (
            self._make_events(kernels, self._group_calls(kernels, names)),
            self._make_events(copies, self._find_directions(copies)),
        )
        events = np.concatenate([*parts, np.array(on_host, EVENT)])
        correlations = np.concatenate([kernels["correlationId"], copies["correlationId"], np.zeros(len(on_host), "u4")])
        totals = _add_up_copies(self.timeline.copies, self._keep_copies(copies, events, correlations, len(kernels)))
        if len(events):
            self._correlations.append(correlations)
        self.timeline = replace(
            self.timeline,
            chunks=(*self.timeline.chunks, pack(events)) if len(events) else self.timeline.chunks,
            events=self.timeline.events + len(events),
            wall_ns=max(now_ns - self.started_ns, int((events["start_ns"] + events["duration_ns"]).max(initial=0))),
            copies=totals,
        )

    def add_host_records(self, calls: Records, markers: list[Marker]) -> None:
        """Add a batch of driver calls and NVTX markers."""
        rows = np.empty(len(calls), CALL_ROW)
        rows["start_ns"], rows["end_ns"] = (calls[name].astype(np.int64) - self.started_ns for name in ("start", "end"))
        rows["correlation"], rows["thread"], rows["call"] = calls["correlationId"], calls["threadId"], name_calls(calls)
        self._calls.append(rows)
        self._markers += markers[: MOST_MARKERS - len(self._markers)]

    def driver_calls(self) -> Records:
        """All the driver calls, in order of their start."""
        calls = np.concatenate(self._calls)
        self._calls = [calls[np.argsort(calls["start_ns"], kind="stable")]]
        return self._calls[0]

    def copy_rows(self) -> Records:
        """All the copies, in order of their start."""
        copies = np.concatenate(self._copies)
        return copies[np.argsort(copies["start_ns"], kind="stable")]

    def list_markers(self) -> Iterator[Marker]:
        """The NVTX markers, with times from the start of the run."""
        return (marker._replace(time_ns=marker.time_ns - self.started_ns) for marker in self._markers)

    def list_work(self) -> Iterator[tuple[Events, NDArray[np.uint32]]]:
        """The timeline a chunk at a time, with each event's correlation id."""
        return zip((unpack([chunk]) for chunk in self.timeline.chunks), self._correlations, strict=True)

    def keep_profiled_windows(self) -> bool:
        """Drop the work that was queued before cuProfilerStart or after cuProfilerStop. Returns whether any was called.

        Any library may call them, and the trace learns of it only afterwards. Numba's calls never reach the driver.
        """
        calls = self.driver_calls()
        switches = calls[np.isin(calls["call"], (DriverCall.PROFILER_START, DriverCall.PROFILER_STOP))]
        if not len(switches):
            return False
        turns_on = switches["call"] == DriverCall.PROFILER_START
        is_on = np.concatenate([[not turns_on.any()], turns_on])  # before the first switch, and after each

        def is_kept(correlations: NDArray[np.uint32]) -> NDArray[np.bool_]:
            return np.asarray(is_on[np.searchsorted(switches["correlation"], correlations)])

        edges_ns = np.concatenate([[0], switches["start_ns"], [self.timeline.wall_ns]]).clip(0, self.timeline.wall_ns)
        self._keep_work(is_kept, Spans.merge(edges_ns[:-1][~is_on], edges_ns[1:][~is_on]))
        return True

    def _keep_work(self, is_kept: Callable[[NDArray[np.uint32]], NDArray[np.bool_]], dropped: Spans) -> None:
        """Keep only the kernels and copies with some correlation ids, and mark the rest of the time as unrecorded."""
        chunks, all_correlations, kept_work = [], [], []
        kept_calls: dict[int, list[NDArray[np.bool_]]] = {traced.id: [] for traced in self.kernels.values()}
        for events, correlations in self.list_work():
            on_gpu = events["stream"] != HOST
            kept = is_kept(correlations) | ~on_gpu
            for kernel_id in np.unique(events["what"][events["what"] >= 0]).tolist():
                kept_calls[kernel_id].append(kept[events["what"] == kernel_id])
            if kept.any():
                chunks.append(pack(events[kept]))
                all_correlations.append(correlations[kept])
            starts_ns = events["start_ns"][kept & on_gpu]
            kept_work.append(Spans.merge(starts_ns, starts_ns + events["duration_ns"][kept & on_gpu]))
        for traced in self.kernels.values():
            traced.is_kept = np.concatenate([np.empty(0, bool), *kept_calls[traced.id]])
            traced.calls, traced.total_ns = int(traced.is_kept.sum()), int(traced.kept_durations_ns.sum())
        copies = self.copy_rows()
        self._copies, self._correlations = [copies[is_kept(copies["correlation"])]], all_correlations
        self.timeline = replace(
            self.timeline,
            chunks=tuple(chunks),
            events=sum(map(len, all_correlations)),
            copies=_add_up_copies({}, self._copies[0]),
        )
        for start_ns, end_ns in zip(*dropped.without(Spans.union(kept_work)), strict=True):
            self.note(Activity.UNRECORDED, self.started_ns + int(start_ns), self.started_ns + int(end_ns))

    def finish(self, run: Run) -> Run:
        """Return the run with its timeline, and with the figures that need all the events."""
        chunks, parts_ns, busy_ns = self.timeline.chunks, np.zeros(len(self.kernels) + 1), 0
        streams: set[int] = set()
        edges_ns: list[int] = []
        for events in split_at_idle(chunks):
            kernels = events.compress(is_kernel(events["what"]))
            if len(kernels):
                starts, durations = kernels["start_ns"], kernels["duration_ns"]
                parts_ns += np.bincount(kernels["what"].clip(-1) + 1, shared_ns(starts, durations), len(parts_ns))
                busy_ns += covered_ns(starts, durations)
                streams.update(np.unique(kernels["stream"]).tolist())
                edges_ns += int(starts[0]), int((starts + durations).max())
        split = split_ns(split_at_idle(chunks), self.timeline.wall_ns)
        run = replace(run, timeline=replace(self.timeline, split_ns=split, kernel_streams=len(streams)))
        if not edges_ns:
            return run
        for traced in self.kernels.values():
            traced.busy_ns = float(parts_ns[traced.id + 1])
        return replace(run, busy_ns=busy_ns, span_ns=edges_ns[-1] - edges_ns[0])

    def _group_calls(self, kernels: Records, names: list[str]) -> NDArray[np.int32]:
        """Add each call to its kernel's calls, and return each one's `what` for the timeline."""
        what = np.full(len(kernels), Activity.OTHER_KERNEL, np.int32)
        keys = np.column_stack(
            [kernels[name].astype(np.int64) for name in ("name", "gridX", "blockX", "dynamicSharedMemory")]
        )
        if self._aliases:
            names = self._apply_aliases(keys[:, 0], kernels["correlationId"].tolist(), names)
        hashes = keys @ _MIXERS
        order = np.argsort(hashes, kind="stable")
        edges = np.flatnonzero(np.diff(hashes[order])) + 1
        durations_ns = (kernels["end"] - kernels["start"]).astype(np.int64)
        groups = np.split(order, edges) if len(order) else []
        for calls in sorted(groups, key=lambda calls: int(calls[0])):
            first = kernels[calls[0]]
            name, *sizes = keys[calls[0]].tolist()
            if self.selects(names[name]):
                traced = self.get_calls((names[name], Shape(tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6])))
                traced.resources = Resources(int(first["registersPerThread"]), int(first["staticSharedMemory"]))
                traced.parts.append(durations_ns[calls])
                traced.correlations.append(kernels["correlationId"][calls])
                traced.calls += len(calls)
                traced.total_ns += int(traced.parts[-1].sum())
                what[calls] = traced.id
        return what

    def _apply_aliases(self, positions: NDArray[np.int64], correlations: list[int], names: list[str]) -> list[str]:
        """Change the positions in `names` of the launches that have an alias, and return the names with those added."""
        added: dict[str, int] = {}
        names = list(names)  # the tracer's may grow meanwhile
        for at, correlation in enumerate(correlations):
            if alias := self._aliases.pop(correlation, None):
                positions[at] = added.setdefault(alias, len(names) + len(added))
        return [*names, *added]

    def _keep_copies(self, copies: Records, events: Events, correlations: NDArray[np.uint32], first: int) -> Records:
        """Keep and return the rows of a batch's copies, whose events begin at position `first`."""
        on_gpu, own = first + len(copies), events[first : first + len(copies)]
        order = np.argsort(correlations[:on_gpu], kind="stable")
        after = np.empty(on_gpu, np.int32)
        after[order] = np.concatenate([[self._last_what], events["what"][order]])[:-1]
        if on_gpu:
            self._last_what = events["what"][order[-1]]
        rows = np.empty(len(copies), COPY_ROW)
        rows["start_ns"], rows["end_ns"] = own["start_ns"], own["start_ns"] + own["duration_ns"]
        rows["bytes"], rows["correlation"] = copies["bytes"], copies["correlationId"]
        rows["what"], rows["after"] = own["what"], after[first:]
        rows["pageable"] = (copies["srcKind"] == PAGEABLE) | (copies["dstKind"] == PAGEABLE)
        self._copies.append(rows)
        return rows

    def _find_directions(self, copies: Records) -> NDArray[np.int32]:
        kinds = [np.isin(copies["copyKind"], COPY_KINDS[name]) for name in ("to_device", "to_host")]
        return np.select(kinds, [Activity.TO_DEVICE, Activity.TO_HOST], Activity.ON_DEVICE).astype(np.int32)

    def _make_events(self, records: Records, what: NDArray[np.int32]) -> Events:
        """Turn records into timeline events. Streams are numbered from 0, in the order first seen."""
        events = np.empty(len(records), EVENT)
        streams, which = np.unique(records["streamId"], return_inverse=True)
        numbers = [self._streams.setdefault(stream, len(self._streams)) for stream in streams.tolist()]
        events["start_ns"] = (records["start"].astype(np.int64) - self.started_ns).clip(0)
        events["duration_ns"] = records["end"] - records["start"]
        events["what"], events["stream"] = what, np.array(numbers, np.int32)[which]
        return events


def _add_up_copies(totals: dict[Direction, Copies], copies: Records) -> dict[Direction, Copies]:
    """Return the totals for each direction, with these rows added."""
    totals = dict(totals)
    for direction, activity in COPIES.items():
        some = copies[copies["what"] == activity]
        if len(some):
            so_far = totals.get(direction, Copies(0, 0, 0))
            size, time_ns = int(some["bytes"].sum()), int((some["end_ns"] - some["start_ns"]).sum())
            totals[direction] = Copies(so_far.count + len(some), so_far.bytes + size, so_far.time_ns + time_ns)
    return totals
