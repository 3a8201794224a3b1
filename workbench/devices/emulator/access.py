"""Loads and stores, each checked against the allocation or variable that it falls in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from workbench.devices.emulator.memory import WINDOW_BITS, WINDOWS, MemoryRegion, MemoryRegions
from workbench.devices.emulator.operands import Operands, items
from workbench.devices.emulator.state import Batch, LaneGroup, Lanes, Operation
from workbench.devices.emulator.values import DTYPES, Array, Fault, bits, constant, pick, spread
from workbench.ptx import effects
from workbench.ptx.syntax import Instruction, Register, Symbol

MODIFIERS = (
    "global shared shared::cta local const param param::entry param::func v2 v4 v8 "
    "weak volatile relaxed acquire release acq_rel cta cluster gpu sys nc ca cg cs lu cv wb wt"
)
_SPACES = {base >> WINDOW_BITS: space for space, base in WINDOWS.items()}
_VERBS = {"ld": "read", "ldu": "read", "st": "write"}


class AccessTarget(NamedTuple):
    """Where some lanes' addresses fall."""

    space: str
    memory: Array  # a region's items
    indices: Array
    positions: Array | None  # of those lanes in their group; None for all


def regions_for(batch: Batch, address: int) -> MemoryRegions:
    """Choose the regions to search for an address: the batch's shared and local ones, or global memory."""
    return batch.private if address >> WINDOW_BITS in _SPACES else batch.launch.memory


class AddressOperand:
    """One instruction's address operand."""

    def __init__(self, instruction: Instruction, operands: Operands, count: int = 1) -> None:
        self.space = "global" if instruction.space == "const" else instruction.space
        self.base, offset = operands.address(effects.address_of(instruction))
        self.offset = offset + WINDOWS.get(self.space or "", 0)
        self.item_bytes = DTYPES[instruction.types[-1]].itemsize
        self.width = self.item_bytes * count
        # The compiler widens a load of three items from an aligned array to four, even at the array's end.
        widened = instruction.opcode == "ld" and self.space in WINDOWS
        self.reach = self.item_bytes if widened else self.width
        self.verb = _VERBS.get(instruction.opcode, "atomic update")

    def targets(self, group: LaneGroup) -> list[AccessTarget]:
        """Find where each lane's address falls, or raise `Fault` if one is out of bounds or misaligned."""
        addresses, lanes = self.base(group), group.lanes
        region = self._region(addresses, lanes)
        offsets = addresses + constant(self.offset - region.base)
        if int(offsets.max()) + self.reach <= region.size:
            return [self._target(region, offsets, lanes, None)]
        found, positions = [], np.arange(len(addresses))
        while len(positions):
            region = self._region(addresses[positions], lanes.subset(positions))
            offsets = addresses[positions] + constant(self.offset - region.base)
            inside = offsets <= region.size - self.reach
            found.append(self._target(region, offsets[inside], lanes.subset(positions[inside]), positions[inside]))
            positions = positions[~inside]
        return found

    def _region(self, addresses: Array, lanes: Lanes) -> MemoryRegion:
        """Find the region of the first lane's access."""
        address = (int(addresses[0]) + self.offset) % 2**64
        regions = regions_for(lanes.batch, address)
        region = regions.containing(address)
        if region and self.space in (None, region.space) and address + self.reach <= region.base + region.size:
            return region
        region = region or regions.nearest(address)
        if region and self.space in (None, region.space) and abs(address - region.base) < 2**WINDOW_BITS:
            raise Fault(f"out-of-bounds {self._describe(region, address - region.base)}", lanes.index[0])
        problem = f"out-of-bounds {self.verb} of {self.width} bytes at {address:#x}, which is near no allocation"
        raise Fault(problem, lanes.index[0])

    def _describe(self, region: MemoryRegion, offset: int) -> str:
        kind = "an allocation" if region.space == "global" else f"a {region.space} array"
        return f"{self.verb} of {self.width} bytes at offset {offset:,} of {kind} of {region.size:,} bytes"

    def _target(self, region: MemoryRegion, offsets: Array, lanes: Lanes, positions: Array | None) -> AccessTarget:
        """Turn byte offsets in a region into indices of its items, after checking their alignment."""
        mask = self.width - 1
        if region.base & mask or int(np.bitwise_or.reduce(offsets)) & mask:
            wrong = np.flatnonzero((offsets + (region.base & mask)) & mask)
            if len(wrong):
                raise Fault(f"misaligned {self._describe(region, int(offsets[wrong[0]]))}", lanes.index[wrong[0]])
        index = (offsets >> self.item_bytes.bit_length() - 1).view(np.int64)
        if region.row_bytes < len(region.data) and region.space != "global":
            rows = lanes.block if region.space == "shared" else lanes.index
            index = index + rows * (region.row_bytes // self.item_bytes)
        return AccessTarget(region.space, region.items(self.item_bytes), index, positions)


def collect(targets: list[AccessTarget], count: int, get: Callable[[AccessTarget], Array]) -> Array:
    """Combine what each target gives for its lanes into one value."""
    if targets[0].positions is None:
        return get(targets[0])
    result = np.empty(count, targets[0].memory.dtype)
    for target in targets:
        result[target.positions] = bits(get(target))
    return result


def note_poll(batch: Batch, site: AddressOperand, targets: list[AccessTarget], seen: Array) -> None:
    """Mark the batch as stalled if a polling access shows that its lanes are waiting.

    They are if they see again just what they saw at the same addresses, or if they only ever look.
    """
    view = targets[0].indices.tobytes() + seen.tobytes()
    before, count = batch.polls.get(site, (b"", 0))
    batch.polls[site] = view, count + 1
    batch.stalled |= view == before or count % 10_000 == 9_999


def _load(instruction: Instruction, operands: Operands) -> Operation:
    if instruction.space == "param":
        return _load_parameter(instruction, operands)
    writers = [operands.writer(item) for item in items(instruction.operands[0])]
    site, dtype = AddressOperand(instruction, operands, len(writers)), DTYPES[instruction.types[-1]]
    polls = not {"volatile", "relaxed", "acquire", "cv"}.isdisjoint(instruction.modifiers)

    def load(group: LaneGroup) -> None:
        targets = site.targets(group)
        for item, write in enumerate(writers):
            value = collect(targets, group.lanes.count, lambda target: target.memory[item:].take(target.indices))  # noqa: B023
            write(group, value.view(dtype))
        if polls:
            note_poll(group.lanes.batch, site, targets, value)

    return load


def _store(instruction: Instruction, operands: Operands) -> Operation:
    if instruction.space == "param":
        return _store_parameter(instruction, operands)
    readers = [operands.reader(item, instruction.types[-1]) for item in items(instruction.operands[1])]
    site = AddressOperand(instruction, operands, len(readers))

    def store(group: LaneGroup) -> None:
        for _, memory, index, positions in site.targets(group):
            for item, read in enumerate(readers):
                value = pick(bits(read(group)), positions)
                memory[item:][spread(index, max(len(index), len(value)))] = value

    return store


def _parameter_words(instruction: Instruction, count: int) -> list[tuple[Register, int]]:
    """Find the register that holds each item of a parameter, and the item's first bit in it."""
    address, size = effects.address_of(instruction), DTYPES[instruction.types[-1]].itemsize
    if not isinstance(address.base, Symbol):
        raise KeyError(address)
    offsets = range(address.offset, address.offset + count * size, size)
    return [(Register(f"{address.base.name}+{offset // 8 * 8}"), offset % 8 * 8) for offset in offsets]


def _load_parameter(instruction: Instruction, operands: Operands) -> Operation:
    results, dtype = items(instruction.operands[0]), DTYPES[instruction.types[-1]]
    moves = [
        (operands.writer(result), operands.reader(word, "u64"), shift)
        for result, (word, shift) in zip(results, _parameter_words(instruction, len(results)), strict=True)
    ]
    unsigned = f"u{dtype.itemsize}"

    def load(group: LaneGroup) -> None:
        for write, read, shift in moves:
            write(group, (read(group) >> shift if shift else read(group)).astype(unsigned, copy=False).view(dtype))

    return load


def _store_parameter(instruction: Instruction, operands: Operands) -> Operation:
    values, kind = items(instruction.operands[1]), instruction.types[-1]
    size = DTYPES[kind].itemsize
    moves = []
    for value, (word, shift) in zip(values, _parameter_words(instruction, len(values)), strict=True):
        whole = size in (8, operands.variables[word.name.partition("+")[0]].size_bytes)
        old = None if whole else operands.reader(word, "u64")
        moves.append((operands.writer(word), operands.reader(value, kind), old, shift))

    def store(group: LaneGroup) -> None:
        for write, read, old, shift in moves:
            new = bits(read(group)).astype(np.uint64, copy=False)
            write(group, (old(group) & constant(~(256**size - 1 << shift))) | (new << shift) if old else new)

    return store


OPCODES: dict[str, tuple[Callable[[Instruction, Operands], Operation], str]] = {
    "ld": (_load, MODIFIERS),
    "ldu": (_load, MODIFIERS),
    "st": (_store, MODIFIERS),
}
