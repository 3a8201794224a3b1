"""A run's GPU work, gathered as it arrives."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.analysis.program.overlap import covered_ns, shared_ns, split_ns, stretches
from workbench.devices.gpu.cupti import COPY_KINDS, Records
from workbench.model.profile import Copies, Resources, Run, Shape, Timeline
from workbench.model.timeline import COPIES, EVENT, HOST, Activity, Events, is_kernel, pack

KernelKey = tuple[str, Shape]  # a kernel's entry name and launch shape

_MIXERS = np.frombuffer(hashlib.sha512().digest(), np.int64) | 1  # arbitrary: they hash a name and seven sizes


@dataclass
class TracedCalls:
    """The calls of one specialisation at one shape."""

    id: int
    resources: Resources | None = None
    parts: list[NDArray[np.int64]] = field(default_factory=list)  # of durations, in the order launched
    calls: int = 0
    total_ns: int = 0
    busy_ns: float | None = None  # known once the run has ended

    @property
    def durations_ns(self) -> NDArray[np.int64]:
        return np.concatenate(self.parts) if self.parts else np.empty(0, np.int64)


class Trace:
    """Times are on the tracer's clock. `selects` says by entry name whether a kernel gets a row."""

    def __init__(self, started_ns: int, selects: Callable[[str], bool] = lambda _: True) -> None:
        self.started_ns, self.selects = started_ns, selects
        self.rows: dict[KernelKey, TracedCalls] = {}
        self.timeline = Timeline()
        self._streams: dict[int, int] = {}
        self._on_host: list[tuple[int, int, Activity, int]] = []

    def row(self, key: KernelKey) -> TracedCalls:
        return self.rows.get(key) or self.rows.setdefault(key, TracedCalls(len(self.rows)))

    def note(self, activity: Activity, start_ns: int, end_ns: int) -> None:
        """Something that happened on the host. Any thread may call this."""
        start_ns = max(start_ns, self.started_ns)
        self._on_host.append((start_ns - self.started_ns, max(0, end_ns - start_ns), activity, HOST))

    def add(self, kernels: Records, copies: Records, names: list[str], now_ns: int) -> None:
        on_host = [self._on_host.pop(0) for _ in range(len(self._on_host))]
        directions, totals = self._directions(copies), dict(self.timeline.copies)
        parts = self._events(kernels, self._group(kernels, names)), self._events(copies, directions)
        for name, activity in COPIES.items():
            if len(some := copies.compress(directions == activity)):
                so_far = totals.get(name, Copies(0, 0, 0))
                size, time_ns = int(some["bytes"].sum()), int((some["end"] - some["start"]).sum())
                totals[name] = Copies(so_far.count + len(some), so_far.bytes + size, so_far.time_ns + time_ns)
        events = np.concatenate([*parts, np.array(on_host, EVENT)])
        self.timeline = replace(
            self.timeline,
            chunks=(*self.timeline.chunks, pack(events)) if len(events) else self.timeline.chunks,
            events=self.timeline.events + len(events),
            wall_ns=max(now_ns - self.started_ns, int((events["start_ns"] + events["duration_ns"]).max(initial=0))),
            copies=totals,
        )

    def finish(self, run: Run) -> Run:
        """Adds the figures that need all the events."""
        chunks, parts_ns, busy_ns = self.timeline.chunks, np.zeros(len(self.rows) + 1), 0
        streams: set[int] = set()
        edges_ns: list[int] = []
        for events in stretches(chunks):
            if len(kernels := events.compress(is_kernel(events["what"]))):
                starts, durations = kernels["start_ns"], kernels["duration_ns"]
                parts_ns += np.bincount(kernels["what"].clip(-1) + 1, shared_ns(starts, durations), len(parts_ns))
                busy_ns += covered_ns(starts, durations)
                streams.update(np.unique(kernels["stream"]).tolist())
                edges_ns += int(starts[0]), int((starts + durations).max())
        split = split_ns(stretches(chunks), self.timeline.wall_ns)
        run = replace(run, timeline=replace(self.timeline, split_ns=split, kernel_streams=len(streams)))
        if not edges_ns:
            return run
        for traced in self.rows.values():
            traced.busy_ns = float(parts_ns[traced.id + 1])
        return replace(run, busy_ns=busy_ns, span_ns=edges_ns[-1] - edges_ns[0])

    def _group(self, kernels: Records, names: list[str]) -> NDArray[np.int32]:
        """Adds the calls to their rows, and gives each one's `what`."""
        what = np.full(len(kernels), Activity.OTHER_KERNEL, np.int32)
        keys = np.column_stack(
            [kernels[name].astype(np.int64) for name in ("name", "gridX", "blockX", "dynamicSharedMemory")]
        )
        order = np.argsort(hashes := keys @ _MIXERS, kind="stable")
        edges = np.flatnonzero(np.diff(hashes[order])) + 1
        durations_ns = (kernels["end"] - kernels["start"]).astype(np.int64)
        for calls in sorted(np.split(order, edges) if len(order) else [], key=lambda calls: int(calls[0])):
            first, (name, *sizes) = kernels[calls[0]], keys[calls[0]].tolist()
            if self.selects(names[name]):
                row = self.row((names[name], Shape(tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6])))
                row.resources = Resources(int(first["registersPerThread"]), int(first["staticSharedMemory"]))
                row.parts.append(durations_ns[calls])
                row.calls, row.total_ns = row.calls + len(calls), row.total_ns + int(row.parts[-1].sum())
                what[calls] = row.id
        return what

    def _directions(self, copies: Records) -> NDArray[np.int32]:
        kinds = [np.isin(copies["copyKind"], COPY_KINDS[name]) for name in ("to_device", "to_host")]
        return np.select(kinds, [Activity.TO_DEVICE, Activity.TO_HOST], Activity.ON_DEVICE).astype(np.int32)

    def _events(self, records: Records, what: NDArray[np.int32]) -> Events:
        """Streams are numbered from 0, in the order first seen."""
        events = np.empty(len(records), EVENT)
        streams, which = np.unique(records["streamId"], return_inverse=True)
        numbers = [self._streams.setdefault(stream, len(self._streams)) for stream in streams.tolist()]
        events["start_ns"] = (records["start"].astype(np.int64) - self.started_ns).clip(0)
        events["duration_ns"] = records["end"] - records["start"]
        events["what"], events["stream"] = what, np.array(numbers, np.int32)[which]
        return events
