"""Joins the captured launches to the GPU's trace, and chooses the call of each kernel that will be replayed."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.capture.launch import CapturedKernel, Launch, Snapshot
from workbench.measure.pipeline import EXPERIMENTS, PENDING_AT_FIRST
from workbench.measure.profiler import KernelProfiler
from workbench.measure.replay import Replay
from workbench.measure.trace import Trace, TracedCalls
from workbench.model.closed import LEAST_CLOSED_SHARE, TOO_SMALL_TO_REPLAY
from workbench.model.errors import DeviceError
from workbench.model.names import name_and_signature
from workbench.model.profile import CLOSED, DeviceInfo, Figure, Kernel, Line, Run, SampledCall, Shape

MOST_ANALYSED = 32
MOST_KEPT = 2 * MOST_ANALYSED  # while the program runs, and their order can still change
ALIKE = 2  # calls whose times are within this ratio stand for one another
JITTER_NS = 4000  # as do calls this close: a first launch, or one beside others, is slower by a few microseconds
ENOUGH_SHARE = 0.8  # of a kernel's time: no more snapshots are asked for once a call stands for so much
_FROM_GRAPH = "Its arrays were copied after its CUDA graph had run, so they may no longer have held its inputs."


@dataclass(frozen=True)
class TracedKernel:
    """One specialisation at one shape. Only a GPU traces, and not every launch is captured."""

    entry: str
    shape: Shape
    traced: TracedCalls
    captured: CapturedKernel | None
    launched_from: tuple[Line, ...] = ()

    @property
    def work(self) -> NDArray[np.int64]:
        """The size of each finished call: its time, or on the emulator its steps."""
        if self.captured and self.captured.work:
            return np.array(self.captured.work)
        return self.traced.durations_ns

    @property
    def size(self) -> float:
        """The work of all its calls, by which kernels are ranked."""
        if self.traced.total_ns or not self.captured:
            return self.traced.total_ns
        return sum(self.captured.work)

    def is_minor(self, total: float) -> bool:
        """Whether it has no PTX, and too little of all the kernels' work to be worth copying just for two times."""
        return bool(self.captured and self.captured.compiler == CLOSED and self.size < LEAST_CLOSED_SHARE * total)

    def choose_call(self) -> tuple[SampledCall, float] | None:
        """Choose the call with a snapshot that stands for most of the work, and give the median work of its like."""
        calls = list(self.captured.snapshots) if self.captured else []
        if not calls:
            return None
        work = np.maximum(self.work, 1)  # an empty kernel takes no steps, and its calls then count equally
        jitter = JITTER_NS if self.traced.calls else 0
        is_kept = self.traced.is_kept
        kept = work[is_kept] if is_kept is not None and len(is_kept) == len(work) else work

        def find_alike(call: int) -> NDArray[np.int64]:
            low = min(work[call] / ALIKE, work[call] - jitter)
            high = max(work[call] * ALIKE, work[call] + jitter)
            return kept.compress((kept >= low) & (kept <= high))

        def rate(call: int) -> tuple[float, int]:
            return round(find_alike(call).sum() / kept.sum(), 2), call  # a later call is less likely to be a warm-up

        finished = [call for call in calls if call < len(work)]
        if not finished:
            return None
        best = max(finished, key=rate)
        alike = find_alike(best)
        if not len(alike):  # it was copied outside the profiler's windows, and no call inside is like it
            return None
        return SampledCall(best + 1, float(alike.sum() / kept.sum()), len(alike)), float(np.median(alike))

    def kernel(self, ended: bool) -> Kernel:
        """Make its `Kernel`, with the figures that need no replay. Until the run has ended, only the cheapest."""
        traced, captured = self.traced, self.captured
        times_ns: dict[str, float] = {}
        if traced.calls:
            times_ns = {"total_time_ns": traced.total_ns, "mean_time_ns": traced.total_ns / traced.calls}
        if traced.calls and ended:
            durations_ns = traced.kept_durations_ns
            times_ns |= {"min_time_ns": int(durations_ns.min()), "max_time_ns": int(durations_ns.max())}
        metrics = {name: Figure(value, "measured") for name, value in times_ns.items()}
        if traced.calls and traced.busy_ns is not None:
            metrics["busy_time_ns"] = Figure(traced.busy_ns, "derived")
        kernel = Kernel(str(traced.id), "", traced.calls, "", self.shape, traced.resources, metrics=metrics)
        kernel = replace(kernel, launched_from=self.launched_from)
        if captured is None:
            name, signature = name_and_signature(self.entry)
            return replace(kernel, name=name, signature=signature)
        return replace(
            kernel,
            name=captured.name,
            signature=captured.signature,
            calls=traced.calls or captured.calls,
            resources=captured.resources,
            host_calls=captured.host_calls,
            host_arrays=dict(captured.host_arrays),
            array_sizes=dict(captured.array_sizes),
            compiler=captured.compiler,
            pending=PENDING_AT_FIRST,
        )


def join_trace(trace: Trace, captured: Iterable[CapturedKernel]) -> list[TracedKernel]:
    """Pair each kernel's traced calls with what was captured of it, in the order first seen."""
    by_key = {item.key: item for item in captured}
    for key, item in by_key.items():
        traced = trace.get_calls(key)  # so that a kernel with no traced call is listed too
        for correlation in list(item.unplaced):
            if (position := traced.find_call(correlation)) is not None:
                item.snapshots[position] = item.unplaced.pop(correlation)
    return [
        TracedKernel(*key, traced, by_key.get(key))
        for key, traced in trace.kernels.items()
        if traced.calls or traced.is_kept is None
    ]


def make_call_weigher(joined: Iterable[TracedKernel]) -> Callable[[CapturedKernel], tuple[float, int | None, float]]:
    """Make a function that gives a kernel's work, the most typical of its snapshots, and the work of such a call."""
    by_key = {(item.entry, item.shape): item for item in joined}

    def weigh(captured: CapturedKernel) -> tuple[float, int | None, float]:
        if captured.key not in by_key:
            return 0, None, 0
        kernel = dataclasses.replace(by_key[captured.key], captured=captured)
        best = kernel.choose_call()
        return (kernel.size, best[0].call - 1, best[1]) if best else (kernel.size, None, 0)

    return weigh


class SnapshotReviewer:
    """While the program runs, drops the snapshots that will not be needed, and asks for better ones."""

    def __init__(self) -> None:
        self._reviewed: dict[int, tuple[float, int]] = {}  # each kernel's size and snapshots when last looked at

    def review(self, joined: Iterable[TracedKernel]) -> None:
        """Drop the smallest kernels' snapshots, and look again at each kernel that has grown or has new ones."""
        ranked = sorted((kernel for kernel in joined if kernel.captured), key=lambda kernel: -kernel.size)
        total = sum(kernel.size for kernel in ranked)
        for rank, kernel in enumerate(ranked):
            captured = kernel.captured
            assert captured
            last_size, last_snapshots = self._reviewed.get(kernel.traced.id, (0, 0))
            if rank >= MOST_KEPT and kernel.size:
                captured.snapshots.clear()
                captured.refusal = "it was among the smallest kernels when it ran, so its arrays were not kept"
            elif kernel.is_minor(total):
                continue
            elif kernel.size > 1.25 * last_size or len(captured.snapshots) > last_snapshots:
                _prune_snapshots(kernel, captured)
                self._reviewed[kernel.traced.id] = kernel.size, len(captured.snapshots)


def _prune_snapshots(kernel: TracedKernel, captured: CapturedKernel) -> None:
    """Keep the most typical and the longest of the finished calls, and ask for another if neither is typical enough."""
    work, calls, best = kernel.work, list(captured.snapshots), kernel.choose_call()
    finished = [call for call in calls if call < len(work)]
    kept, time_share = set(), 0.0
    if best:
        sampled, _ = best
        longest = max(finished, key=lambda call: work[call])
        kept, time_share = {sampled.call - 1, longest}, sampled.time_share
    for call in set(finished) - kept:
        captured.snapshots.pop(call, None)
    if len(finished) == len(calls) and not captured.unplaced and time_share < ENOUGH_SHARE:
        captured.want_next_call()


class ChosenCall(NamedTuple):
    """The call of a kernel that will be replayed."""

    captured: CapturedKernel
    snapshot: Snapshot
    sampled: SampledCall
    typical_ns: float  # of the calls that it stands for


class RecordedKernel(NamedTuple):
    """A kernel of a run that has ended, with the call to replay or the reason that there is none."""

    kernel: Kernel  # with its traced figures
    call: ChosenCall | None
    refusal: str = ""  # why there is no call

    def without_launch(self, refusal: str) -> "RecordedKernel":
        """Return a copy with no call to replay, keeping any earlier reason."""
        return RecordedKernel(self.kernel, None, self.refusal or refusal)


def choose_calls(joined: list[TracedKernel], run: Run, obstacle: str | None = None) -> list[RecordedKernel]:
    """Return every kernel with its call to replay, or the reason that it has none.

    Only the largest get a call, and the other snapshots are dropped. The GPU's work must have ended.
    """
    recorded, chosen, total = {}, 0, sum(item.size for item in joined)
    for item in sorted(joined, key=lambda item: -item.size):
        kernel, captured, call, refusal = item.kernel(ended=True), item.captured, None, ""
        if not captured:
            refusal = "gpuwb saw it only in the trace"
        elif not len(item.work):
            lost = run.lost_records or run.trace_lost
            refusal = "the trace lost its calls" if lost else "none of its calls finished on this GPU"
            kernel = replace(kernel, missing={"trace": refusal})
        elif captured.is_cut_short:
            refusal = "its first launch did not finish"
        elif item.is_minor(total):
            refusal = TOO_SMALL_TO_REPLAY
        elif obstacle or chosen >= MOST_ANALYSED:
            refusal = obstacle or f"only a run's {MOST_ANALYSED} largest kernels are replayed"
        elif best := item.choose_call():
            sampled, typical_ns = best
            call = ChosenCall(captured, captured.snapshots[sampled.call - 1], sampled, typical_ns)
            chosen += 1
        else:
            refusal = captured.refusal
        if captured:
            captured.snapshots.clear()
            captured.unplaced.clear()
        recorded[item.traced.id] = RecordedKernel(kernel, call, refusal)
    return [recorded[item.traced.id] for item in joined]


def open_profilers(recorded: list[RecordedKernel], device: DeviceInfo) -> list[KernelProfiler]:
    """Make each kernel's profiler, giving memory for replays to the longest kernels first."""
    profilers = [KernelProfiler(item.kernel, device, EXPERIMENTS) for item in recorded]
    pairs = zip(profilers, recorded, strict=True)
    for profiler, (_, call, refusal) in sorted(pairs, key=lambda pair: -(pair[0].kernel.value("total_time_ns") or 0)):
        if call and (launch := _open_if_room(call.snapshot)):
            profiler.captured, profiler.traced_ns = call.captured, call.typical_ns
            profiler.replay = Replay(call.captured, launch)
            profiler.update(sampled=call.sampled)
            if call.captured.is_from_graph:
                profiler.update(notes=(*profiler.kernel.notes, _FROM_GRAPH))
            if reason := profiler.replay.no_ptx:
                profiler.mark_missing(reason, *(name for name in PENDING_AT_FIRST if name != "replay"))
        else:
            profiler.give_up(refusal or "the device has too little free memory for two copies of its arrays")
    return profilers


def _open_if_room(snapshot: Snapshot) -> Launch | None:
    """Give a snapshot its own memory, if that leaves room for counting and for flushing the cache."""
    try:
        needed_bytes = 2.2 * sum(map(len, snapshot.buffers)) + 3 * snapshot.device.info.l2_bytes
        return snapshot.open() if needed_bytes < snapshot.device.free_bytes() else None
    except DeviceError:
        return None
