"""Joins what Numba launched to what the GPU traced, giving a run's rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.capture.launch import Captured, Launch
from workbench.measure.representative import ENOUGH, JITTER_NS, choose
from workbench.measure.row import Row
from workbench.measure.trace import Trace, Traced
from workbench.model.errors import DeviceError
from workbench.model.names import name_and_signature
from workbench.model.profile import DeviceInfo, Figure, Kernel, Sampled, Shape

MOST_ANALYSED = 32
MOST_KEPT = 2 * MOST_ANALYSED  # while the program runs, and their order can still change


@dataclass(frozen=True)
class Joined:
    """One specialisation at one shape. Only a GPU traces, and only Numba's launches are captured."""

    entry: str
    shape: Shape
    traced: Traced
    captured: Captured | None

    @property
    def work(self) -> NDArray[np.int64]:
        return np.array(self.captured.work) if self.captured and self.captured.work else self.traced.durations_ns

    @property
    def size(self) -> float:
        return self.traced.total_ns or (sum(self.captured.work) if self.captured else 0)

    def best_call(self) -> tuple[Sampled, float] | None:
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
        known = {"host_calls": item.host_calls, "host_arrays": dict(item.host_arrays), "resources": item.resources}
        kernel = replace(kernel, array_sizes=dict(item.array_sizes))
        return replace(kernel, name=item.name, signature=item.signature, calls=traced.calls or item.calls, **known)


def join(trace: Trace, captured: Iterable[Captured]) -> list[Joined]:
    """In the order first seen."""
    numba = {(item.entry, item.shape): item for item in captured}
    for key in numba:
        trace.row(key)
    return [Joined(*key, traced, numba.get(key)) for key, traced in trace.rows.items()]


class Reviewer:
    """While the program runs, drops the snapshots that will not be needed, and asks for better ones."""

    def __init__(self) -> None:
        self._reviewed: dict[int, tuple[float, int]] = {}  # a row's size and snapshots when last looked at

    def review(self, joined: Iterable[Joined]) -> None:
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


def gather_rows(joined: list[Joined], device: DeviceInfo, obstacle: str | None = None) -> list[Row]:
    """The largest kernels get memory to be replayed in. The run's GPU work must have ended."""
    rows = {item.traced.id: Row(item.kernel(ended=True), device, item.captured) for item in joined}
    rank = 0  # among those that can be replayed
    for item, captured in _largest_first(joined):
        row, best = rows[item.traced.id], item.best_call() if rank < MOST_ANALYSED else None
        if not item.size:
            row.give_up("none of its calls finished on this GPU", "trace")
        elif obstacle or rank >= MOST_ANALYSED:
            row.give_up(obstacle or f"only a run's {MOST_ANALYSED} largest kernels are replayed")
        elif not best:
            row.give_up(captured.refusal)
        elif launch := _opened(captured, best[0].call - 1):
            row.stand_for(launch, *best)
            rank += 1
        else:
            row.give_up("the device has too little free memory for two copies of its arrays")
        captured.snapshots.clear()
    return list(rows.values())


def _largest_first(joined: list[Joined]) -> Iterator[tuple[Joined, Captured]]:
    return ((item, item.captured) for item in sorted(joined, key=lambda item: -item.size) if item.captured)


def _opened(captured: Captured, call: int) -> Launch | None:
    """Counting and flushing the cache need memory too."""
    snapshot = captured.snapshots[call]
    try:
        fits = 2.2 * sum(map(len, snapshot.buffers)) + 3 * snapshot.device.info.l2_bytes < snapshot.device.free_bytes()
        return snapshot.open() if fits else None
    except DeviceError:
        return None
