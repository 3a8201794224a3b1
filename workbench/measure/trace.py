"""A run's GPU work, gathered as it arrives."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.analysis.program.overlap import covered_ns, shared_ns, split_at_idle, split_ns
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
        """The time of each call, in the order launched."""
        return np.concatenate(self.parts) if self.parts else np.empty(0, np.int64)


class Trace:
    """Gathers a run's timeline and each kernel's calls.

    Times are on the tracer's clock. `selects` says by entry name whether a kernel is listed on its own.
    """

    def __init__(self, started_ns: int, selects: Callable[[str], bool] = lambda _: True) -> None:
        self.started_ns, self.selects = started_ns, selects
        self.kernels: dict[KernelKey, TracedCalls] = {}
        self.timeline = Timeline()
        self._streams: dict[int, int] = {}
        self._on_host: list[tuple[int, int, Activity, int]] = []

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
        directions, totals = self._find_directions(copies), dict(self.timeline.copies)
        parts = self._make_events(kernels, self._group_calls(kernels, names)), self._make_events(copies, directions)
        for name, activity in COPIES.items():
            some = copies.compress(directions == activity)
            if len(some):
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
                traced.calls += len(calls)
                traced.total_ns += int(traced.parts[-1].sum())
                what[calls] = traced.id
        return what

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
