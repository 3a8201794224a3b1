"""Estimates achieved occupancy from when warps start and end.

A warp cannot see its own arrival: the scheduler favours older warps, so a new one may wait long for its first
instruction. A block is therefore taken to arrive soon after the one whose place it takes has ended.
"""

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.kernel.architectures import architecture
from workbench.capture.launch import Allocation
from workbench.measure.experiments.residency import ResidencyMatcher
from workbench.measure.replay import Replay, words
from workbench.measure.timing import Timer
from workbench.model.errors import Unsupported
from workbench.model.profile import Cache
from workbench.ptx.passes.warp_lifetimes import NOTED_WARPS, SM_SHIFT, with_lifetimes

REFILL_CYCLES = 200  # from a block's last instruction to the arrival of the next; fitted to Nsight Compute on an H100
SAMPLED_SMS = 16


class Lifetimes:
    """Starts building the probed kernel at once."""

    def __init__(self, subject: Replay) -> None:
        self.subject = subject
        self.max_warps_per_sm = architecture(subject.launch.device.info).max_warps_per_sm
        self.holder = ResidencyMatcher(subject, with_lifetimes(subject.program), light=True)

    def achieved_occupancy(self, timer: Timer, cache: Cache, about_ns: float, empty_ns: float) -> float:
        gpu, held, shape = timer.gpu, self.holder.result(), self.subject.captured.shape
        if not held.equal:
            raise Unsupported("reading the clock in it would change its occupancy")
        block_warps = shape.warps // shape.blocks
        table = Allocation(gpu, 16 * min(shape.warps, NOTED_WARPS))
        gpu.fill(table.address, 0, table.size)
        start = gpu.prepare(held.kernel, held.shape, self.subject.launch.params + words(table.address))
        timer.sample(self.subject, {"probed": start}, cache, 2, about_ns)  # the first also loads the code
        noted = gpu.read(table.address, table.size // (16 * block_warps) * 16 * block_warps).view(np.int64)
        start_cycles = empty_ns * gpu.info.clock_mhz / 1000 * gpu.info.sm_count / shape.blocks
        warps = resident_warps(noted.reshape(-1, block_warps, 2), self.holder.wanted, start_cycles)
        return warps / self.max_warps_per_sm


def resident_warps(noted: NDArray[np.int64], places: int, start_cycles: float) -> float:
    """The mean over busy SMs. An SM has `places` for blocks, and gets one at most every `start_cycles`."""
    sms = noted[:, 0, 1] >> SM_SHIFT
    used = np.unique(sms)
    lived = busy = 0.0
    for sm in used[:: -(-len(used) // SAMPLED_SMS)]:
        blocks = noted[sms == sm]
        starts = blocks[:, :, 0] - blocks[:, :, 0].min()
        ends = starts + (blocks[:, :, 1] & (1 << SM_SHIFT) - 1)
        free = np.concatenate([np.zeros(places), np.sort(ends.max(axis=1)) + REFILL_CYCLES])[: len(blocks)]
        paced = start_cycles * np.arange(len(blocks))
        arrivals = np.minimum(np.maximum.accumulate(free - paced) + paced, np.sort(starts.min(axis=1)))
        lived += ends.sum() - blocks.shape[1] * arrivals.sum()
        busy += ends.max()
    if not busy:
        raise Unsupported("its warps ended too soon for the clock to show their lives")
    return float(lived / busy)
