"""Launches a copy of a kernel that the counting pass has instrumented, and reads back its counts."""

import itertools
import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from workbench.capture.launch import Allocation, locate_variables
from workbench.measure.replay import Replay, encode_words
from workbench.model.errors import Unsupported
from workbench.model.profile import SECTOR_BYTES, WARP_SIZE
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.counting import (
    EXAMPLE_WORDS,
    FIRST_BLOCK_STRIPES,
    SEEN_BITS,
    STRIPES,
    Depth,
    Slot,
    instrument,
)

_CHUNK_BYTES = 1 << 22
_SCHEDULER_REGISTERS = 16_384  # a quarter of an SM's


class UncapturedMemory(Unsupported):
    """A launch reaches memory that was not captured, so it must not be replayed."""


@dataclass(frozen=True)
class Counts:
    """What an instrumented launch counted. A slot is a name and an owner: an instruction or a block's label."""

    program: FlatKernel
    slots: dict[Slot, int]
    table: NDArray[np.uint64]  # a row for each slot, a column for each stripe
    examples: dict[Slot, NDArray[np.uint64]]  # row n holds the lanes of a request of n + 1 transactions, or zeros
    footprint_sectors: int
    read_sectors: int
    first_block_sectors: int | None  # distinct ones that it loaded; None if too many to tell

    @cached_property
    def _sums(self) -> dict[Slot, int]:
        return dict(zip(self.slots, self.table.sum(axis=1).tolist(), strict=False))

    def of(self, owner: Hashable, name: str) -> int:
        """Return a slot's count over the whole launch."""
        return self._sums.get((owner, name), 0)

    def of_first_block(self, owner: Hashable, name: str) -> int:
        """Return a slot's count over the grid's first block."""
        return sum(self.samples(owner, name)[:FIRST_BLOCK_STRIPES])

    def samples(self, owner: Hashable, name: str) -> list[int]:
        """Return what some of the warps stored in a slot."""
        return list(self.table[self.slots[owner, name]].tolist()) if (owner, name) in self.slots else []

    def total(self, kind: str, name: str) -> int:
        """Sum a count over all the loads, stores or atomics."""
        return sum(self.of(item, name) for item, access in self.program.accesses.items() if access.kind == kind)

    @property
    def executed(self) -> set[int]:
        """The numbers of the basic blocks that any warp reached."""
        return {number for number, block in enumerate(self.program.flow.blocks) if self.of(block.label, "warps")}

    @cached_property
    def spoiled(self) -> dict[str, str]:
        """The groups of counts that would be wrong because of an instruction that ran, each with the reason."""
        program, executed = self.program, self.executed
        features = (feature for item, feature in program.unmodelled.items() if program.block_of[item] in executed)
        return {group: feature.reason for feature in features for group in feature.spoils}


class Counter:
    """Starts building an instrumented copy of a program at once, and runs it when asked."""

    def __init__(self, replay: Replay, program: FlatKernel, depth: Depth = "all", forbidden: Set[str] = frozenset()):
        if depth == "all" and program.replay_obstacle:
            raise UncapturedMemory(program.replay_obstacle)
        self.replay, self.program, self.depth = replay, program, depth
        self.instrumented = instrument(program, depth, forbidden)
        self.build = replay.build(self.instrumented.program, _register_cap(replay.captured.shape.threads_per_block))

    def run(self, extra: Sequence[bytes] = ()) -> Counts:
        """Launch the instrumented kernel on the captured arrays, with any `extra` parameters, and read its counts."""
        launch, slots, sites = self.replay.launch, self.instrumented.slots, self.instrumented.examples
        device = launch.device
        stride = math.ceil(8 * len(slots) / 128) * 128  # each stripe starts on a cache line of its own
        kernel = self.build.result()
        variables = locate_variables(kernel, self.instrumented.variables)
        buffers = *launch.buffers, *(variables.get(name, range(0)) for name in self.instrumented.variables)
        spans = [range(buffer.start // SECTOR_BYTES, -(-buffer.stop // SECTOR_BYTES)) for buffer in buffers]
        # Each buffer has a map with two bytes for each sector: whether it was read, and whether it was written.
        map_sizes = [0 if self.depth == "blocks" else 2 * len(span) for span in spans]
        sizes = [STRIPES * stride, 8 * len(sites) * WARP_SIZE * EXAMPLE_WORDS, 1 << SEEN_BITS, *map_sizes]
        memory = Allocation(device, sum(sizes))
        table_at, examples_at, seen_at, *maps_at = itertools.accumulate(sizes, initial=memory.address)
        params = [table_at, stride, examples_at, seen_at]
        for span, map_at in zip(spans, maps_at, strict=False):
            params += span.start, len(span), map_at
        device.fill(memory.address, 0, memory.size)
        launch.restore()
        self.replay.run(kernel, (*extra, *encode_words(*params)))

        table, examples, seen = np.split(device.read(table_at, sum(sizes[:3])), [sizes[0], sizes[0] + sizes[1]])
        lanes = examples.view(np.uint64).reshape(-1, WARP_SIZE, EXAMPLE_WORDS)[:, :, :WARP_SIZE]
        touched = read = 0
        for start in range(maps_at[0], maps_at[-1], _CHUNK_BYTES):
            marks = device.read(start, min(_CHUNK_BYTES, maps_at[-1] - start))
            touched += int(np.count_nonzero(marks))
            read += int(np.count_nonzero((marks.view(np.uint16) & 1).view(np.uint8)))
        counts = Counts(
            self.program,
            slots,
            table.view(np.uint64).reshape(STRIPES, -1).T,
            dict(zip(sites, lanes, strict=True)),
            touched,
            read,
            _estimate_distinct(seen),
        )
        if any(counts.of(owner, name) for owner, name in slots if name == "stray"):
            raise UncapturedMemory("it follows a pointer to memory that is not among its arguments")
        return counts


def _register_cap(threads_per_block: int) -> int | None:
    """Limit the registers that the probes may take, since a kernel with too many for its block size cannot start."""
    if threads_per_block <= 256:
        return None
    warps_per_scheduler = math.ceil(threads_per_block / (4 * WARP_SIZE))
    return _SCHEDULER_REGISTERS // (warps_per_scheduler * WARP_SIZE) // 8 * 8


def _estimate_distinct(hashes: NDArray[np.uint8]) -> int | None:
    """Estimate how many distinct values marked these cells. Beyond half full, too many will have collided."""
    marked = int(np.count_nonzero(hashes))
    return round(-len(hashes) * math.log1p(-marked / len(hashes))) if marked < len(hashes) / 2 else None
