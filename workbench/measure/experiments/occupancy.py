"""Estimates achieved occupancy from when warps start and end.

A warp cannot see its own arrival: the scheduler favours older warps, so a new one may wait long for its first
instruction. A block is therefore taken to arrive soon after the one whose place it takes has ended.
"""

import math

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.kernel.architectures import architecture
from workbench.capture.launch import Allocation
from workbench.measure.experiments.residency import ResidencyMatcher
from workbench.measure.profiler import ExperimentInputs, KernelProfiler
from workbench.measure.replay import Replay, encode_words
from workbench.measure.timing import Timer
from workbench.model.errors import Unsupported
from workbench.model.profile import Cache, Figure
from workbench.ptx.passes.warp_lifetimes import MAX_RECORDED_WARPS, SM_SHIFT, add_lifetimes

REFILL_CYCLES = 200  # from a block's last instruction to the arrival of the next; fitted to Nsight Compute on an H100
SAMPLED_SMS = 16


def build_probe(profiler: KernelProfiler, replay: Replay) -> "LifetimeProbe":
    """Start building the kernel that records its warps' lifetimes."""
    return LifetimeProbe(replay)


def estimate_occupancy(profiler: KernelProfiler, replay: Replay, inputs: ExperimentInputs) -> None:
    """Add the kernel's achieved occupancy."""
    cache, empty_ns = profiler.kernel.cache, profiler.kernel.value("empty_launch_ns")
    assert inputs.timer and cache
    if not empty_ns:
        raise Unsupported("an empty launch of its grid could not be timed")
    probe: LifetimeProbe = profiler.prepared["lifetimes"]
    achieved = probe.measure_occupancy(inputs.timer, cache, profiler.traced_ns, empty_ns)
    profiler.add_metrics({"achieved_occupancy": Figure(achieved, "estimated")})


class LifetimeProbe:
    """A copy of a kernel in which each warp records when it starts and ends. It is built in the background."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.max_warps_per_sm = architecture(replay.launch.device.info).max_warps_per_sm
        self.matcher = ResidencyMatcher(replay, add_lifetimes(replay.program), light=True)

    def measure_occupancy(self, timer: Timer, cache: Cache, about_ns: float, empty_ns: float) -> float:
        """Launch the probed kernel, and return its mean resident warps over the most that an SM can hold."""
        gpu, matched, shape = timer.gpu, self.matcher.result(), self.replay.captured.shape
        if not matched.has_same_occupancy:
            raise Unsupported("reading the clock in it would change its occupancy")
        block_warps = shape.warps // shape.blocks
        table = Allocation(gpu, 16 * min(shape.warps, MAX_RECORDED_WARPS))
        gpu.fill(table.address, 0, table.size)
        start = timer.prepare(self.replay, matched.kernel, encode_words(table.address), matched.shape)
        timer.sample(self.replay, {"probed": start}, cache, 2, about_ns)  # the first also loads the code
        whole_blocks_bytes = table.size - table.size % (16 * block_warps)
        lifetimes = gpu.read(table.address, whole_blocks_bytes).view(np.int64)
        start_cycles = empty_ns * gpu.info.clock_mhz / 1000 * gpu.info.sm_count / shape.blocks
        warps = estimate_resident_warps(lifetimes.reshape(-1, block_warps, 2), self.matcher.wanted, start_cycles)
        return warps / self.max_warps_per_sm


def estimate_resident_warps(lifetimes: NDArray[np.int64], places: int, start_cycles: float) -> float:
    """Estimate the mean number of warps on an SM while it is busy.

    An SM has `places` for blocks, and gets one at most every `start_cycles`.
    """
    sms = lifetimes[:, 0, 1] >> SM_SHIFT
    used = np.unique(sms)
    lived = busy = 0.0
    step = math.ceil(len(used) / SAMPLED_SMS)
    for sm in used[::step]:
        blocks = lifetimes[sms == sm]
        starts = blocks[:, :, 0] - blocks[:, :, 0].min()
        ends = starts + (blocks[:, :, 1] & ((1 << SM_SHIFT) - 1))
        free = np.concatenate([np.zeros(places), np.sort(ends.max(axis=1)) + REFILL_CYCLES])[: len(blocks)]
        paced = start_cycles * np.arange(len(blocks))
        arrivals = np.minimum(np.maximum.accumulate(free - paced) + paced, np.sort(starts.min(axis=1)))
        lived += ends.sum() - blocks.shape[1] * arrivals.sum()
        busy += ends.max()
    if not busy:
        raise Unsupported("its warps ended too soon for the clock to show their lives")
    return float(lived / busy)
