"""Joins what Numba launched to what the GPU traced, giving a run's rows."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.capture.launch import CapturedKernel, Launch, Snapshot
from workbench.measure.profiler import KernelProfiler
from workbench.measure.representative import ENOUGH, JITTER_NS, choose
from workbench.measure.trace import Trace, TracedCalls
from workbench.model.errors import DeviceError
from workbench.model.names import name_and_signature
from workbench.model.profile import REPLAY_EXPERIMENTS, DeviceInfo, Figure, Kernel, Run, SampledCall, Shape

MOST_ANALYSED = 32
MOST_KEPT = 2 * MOST_ANALYSED  # while the program runs, and their order can still change


@dataclass(frozen=True)
class TracedKernel:
    """One specialisation at one shape. Only a GPU traces, and only Numba's launches are captured."""

    entry: str
    shape: Shape
    traced: TracedCalls
    captured: CapturedKernel | None

    @property
    def work(self) -> NDArray[np.int64]:
        return np.array(self.captured.work) if self.captured and self.captured.work else self.traced.durations_ns

    @property
    def size(self) -> float:
        return self.traced.total_ns or (sum(self.captured.work) if self.captured else 0)

    def best_call(self) -> tuple[SampledCall, float] | None:
        calls = list(self.captured.snapshots) if self.captured else []
        return choose(self.work, calls, JITTER_NS if self.traced.calls else 0) if calls else None

    def kernel(self, ended: bool) -> Kernel:
        """With the figures that need no replay. Until the run has ended, only the cheapest."""
        traced, item = self.traced, self.captured
        times_ns: dict[str, float] = {}
        if traced.calls:
            times_ns = {"total_time_ns": traced.total_ns, "mean_time_ns": traced.total_ns / traced.calls}
        if traced.calls and ended:
            durations_ns = traced.durations_ns
            times_ns |= {"min_time_ns": int(durations_ns.min()), "max_time_ns": int(durations_ns.max())}
        metrics = {name: Figure(value, "measured") for name, value in times_ns.items()}
        if traced.calls and traced.busy_ns is not None:
            metrics["busy_time_ns"] = Figure(traced.busy_ns, "derived")
        kernel = Kernel(str(traced.id), "", traced.calls, "", self.shape, traced.resources, metrics=metrics)
        if item is None:
            name, signature = name_and_signature(self.entry)
            return replace(kernel, name=name, signature=signature)
        kernel = replace(kernel, compiler="numba", pending=REPLAY_EXPERIMENTS)
        known = {"host_calls": item.host_calls, "host_arrays": dict(item.host_arrays), "resources": item.resources}
        kernel = replace(kernel, array_sizes=dict(item.array_sizes))
        return replace(kernel, name=item.name, signature=item.signature, calls=traced.calls or item.calls, **known)


def join_trace(trace: Trace, captured: Iterable[CapturedKernel]) -> list[TracedKernel]:
    """In the order first seen."""
    numba = {(item.entry, item.shape): item for item in captured}
    for key in numba:
        trace.row(key)
    return [TracedKernel(*key, traced, numba.get(key)) for key, traced in trace.rows.items()]


class SnapshotReviewer:
    """While the program runs, drops the snapshots that will not be needed, and asks for better ones."""

    def __init__(self) -> None:
        self._reviewed: dict[int, tuple[float, int]] = {}  # a row's size and snapshots when last looked at

    def review(self, joined: Iterable[TracedKernel]) -> None:
        ranked = sorted(((row, row.captured) for row in joined if row.captured), key=lambda pair: -pair[0].size)
        for rank, (row, item) in enumerate(ranked):
            size, held = self._reviewed.get(row.traced.id, (0, 0))
            if rank >= MOST_KEPT and row.size:
                item.snapshots.clear()
                item.refusal = "it was among the smallest kernels when it ran, so its arrays were not kept"
            elif row.size > 1.25 * size or len(item.snapshots) > held:
                work, calls, best = row.work, list(item.snapshots), row.best_call()
                ended = [call for call in calls if call < len(work)]
                kept = {best[0].call - 1, max(ended, key=work.__getitem__)} if best else set()
                for call in set(ended) - kept:
                    item.snapshots.pop(call, None)
                if len(ended) == len(calls) and (not best or best[0].time_share < ENOUGH):
                    item.next_wanted = 0
                self._reviewed[row.traced.id] = row.size, len(item.snapshots)


class ChosenCall(NamedTuple):
    """The call of a kernel that will be replayed."""

    captured: CapturedKernel
    snapshot: Snapshot
    sampled: SampledCall
    typical_ns: float  # of the calls that it stands for


class RecordedKernel(NamedTuple):
    kernel: Kernel  # with its traced figures
    call: ChosenCall | None
    refusal: str = ""  # why there is no call

    def without_launch(self, refusal: str) -> "RecordedKernel":
        return RecordedKernel(self.kernel, None, self.refusal or refusal)


def choose_calls(joined: list[TracedKernel], run: Run, obstacle: str | None = None) -> list[RecordedKernel]:
    """Choose a call of each of the largest kernels, and drop the other snapshots. The GPU's work must have ended."""
    recorded, chosen = {}, 0
    for item in sorted(joined, key=lambda item: -item.size):
        kernel, captured, call, refusal = item.kernel(ended=True), item.captured, None, ""
        if not captured:
            refusal = "Numba did not launch it"
        elif not len(item.work):
            lost = run.lost_records or run.trace_lost
            refusal = "the trace lost its calls" if lost else "none of its calls finished on this GPU"
            kernel = replace(kernel, missing={"trace": refusal})
        elif obstacle or chosen >= MOST_ANALYSED:
            refusal = obstacle or f"only a run's {MOST_ANALYSED} largest kernels are replayed"
        elif best := item.best_call():
            call, chosen = ChosenCall(captured, captured.snapshots[best[0].call - 1], *best), chosen + 1
        else:
            refusal = captured.refusal
        if captured:
            captured.snapshots.clear()
        recorded[item.traced.id] = RecordedKernel(kernel, call, refusal)
    return [recorded[item.traced.id] for item in joined]


def open_rows(recorded: list[RecordedKernel], device: DeviceInfo) -> list[KernelProfiler]:
    """Give the chosen calls memory to be replayed in, those of the longest kernels first."""
    rows = [KernelProfiler(item.kernel, device) for item in recorded]
    pairs = zip(rows, recorded, strict=True)
    for row, (_, call, refusal) in sorted(pairs, key=lambda pair: -(pair[0].kernel.value("total_time_ns") or 0)):
        if call and (launch := _open_if_room(call.snapshot)):
            row.stand_for(call.captured, launch, call.sampled, call.typical_ns)
        else:
            row.give_up(refusal or "the device has too little free memory for two copies of its arrays")
    return rows


def _open_if_room(snapshot: Snapshot) -> Launch | None:
    """Counting and flushing the cache need memory too."""
    try:
        fits = 2.2 * sum(map(len, snapshot.buffers)) + 3 * snapshot.device.info.l2_bytes < snapshot.device.free_bytes()
        return snapshot.open() if fits else None
    except DeviceError:
        return None
