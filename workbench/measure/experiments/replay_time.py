"""Times a kernel's replay from a cold and from a warm cache, and keeps that time up to date on a live screen."""

import math
from collections.abc import Mapping

from workbench.analysis import statistics
from workbench.measure.counter import UncapturedMemory
from workbench.measure.profiler import ExperimentInputs, KernelProfiler
from workbench.measure.replay import Replay
from workbench.measure.timing import Timer
from workbench.model.profile import Cache, Figure, Timing

NEAR, NEAR_NS = 1.3, 1000  # a replay within this ratio or this distance stands for the traced calls
LIVE_SAMPLES, LIVE_NS = 4, 10e6  # at most, for each kernel in each round
_CACHES: tuple[Cache, ...] = ("cold", "warm")


def time_replay(profiler: KernelProfiler, replay: Replay, inputs: ExperimentInputs) -> None:
    """Time the replay in both cache states, and take as its time the one nearer the traced calls."""
    timer, traced_ns = inputs.timer, profiler.traced_ns
    assert timer
    if replay.heap_calls == {"free"}:
        raise UncapturedMemory("it frees memory that another launch allocated")
    if replay.heap_calls and "free" not in replay.heap_calls:
        raise UncapturedMemory("it keeps what it allocates, so replays would fill the device's heap")
    starts = {"whole": timer.original(replay)}
    timings = {cache: timer.settle(replay, starts, cache, traced_ns)["whole"] for cache in _CACHES}
    cache = _choose_cache(timings, traced_ns)
    replay_ns = timings[cache].median_ns
    if _distance(replay_ns, traced_ns) > math.log(NEAR) and abs(replay_ns - traced_ns) > NEAR_NS:
        note = (
            f"In the program, calls like the one replayed took {traced_ns / replay_ns:.2g}× as long: "
            "they may have run beside other kernels, or waited for managed memory."
        )
        profiler.update(notes=(*profiler.kernel.notes, note))
    _store_timings(profiler, timings, cache)


def resample_replay(profiler: KernelProfiler, timer: Timer) -> None:
    """Add a few samples to a kernel that has been timed, and drop the oldest."""
    replay, cache, timing = profiler.replay, profiler.kernel.cache, profiler.kernel.timing
    if not (replay and cache and timing):
        return
    rounds = max(1, min(LIVE_SAMPLES, int(LIVE_NS / timing.median_ns)))
    new_ns = timer.sample(replay, {"whole": timer.original(replay)}, cache, rounds, timing.median_ns)["whole"]
    samples_ns = (*timing.samples_ns, *new_ns)[-statistics.KEPT_SAMPLES :]
    _store_timings(profiler, {**profiler.kernel.timings, cache: statistics.summarise(samples_ns)}, cache)


def _choose_cache(timings: Mapping[Cache, Timing], traced_ns: float) -> Cache:
    """Choose the cache state whose time is nearer the traced time.

    Where the two hardly differ it is cold, since the throughput is then a true bound on DRAM traffic.
    """
    warm, cold = _distance(timings["warm"].median_ns, traced_ns), _distance(timings["cold"].median_ns, traced_ns)
    return "warm" if warm < cold - 0.01 else "cold"


def _distance(replay_ns: float, traced_ns: float) -> float:
    """How far apart two times are, on a log scale."""
    return abs(math.log(replay_ns / traced_ns))


def _store_timings(profiler: KernelProfiler, timings: dict[Cache, Timing], cache: Cache) -> None:
    profiler.update(timings=timings, cache=cache)
    profiler.add_metrics({"time_ns": Figure(timings[cache].median_ns, "measured")})
