"""What a launch is made of while it runs: batches of blocks, call frames, and groups of lanes that move together."""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from workbench.devices.emulator.memory import VARIABLE_STEP, WINDOWS, GlobalMemory, MemoryRegion, MemoryRegions
from workbench.devices.emulator.values import Array, constant, pick, spread
from workbench.model.profile import WARP_SIZE, DeviceInfo, Dim3, Shape

if TYPE_CHECKING:
    from workbench.devices.emulator.routines import Routine


@dataclass
class LaunchState:
    """What all the batches of a launch share."""

    info: DeviceInfo
    memory: GlobalMemory
    shape: Shape
    arguments: dict[str, Array]  # the entry's parameters, as the registers that stand for them
    shared_sizes: dict[int, int]  # by address
    clock: int  # counts the instructions run
    work: int = 0  # likewise, for each thread that ran them


@functools.lru_cache(maxsize=8)
def _layout(block: Dim3, blocks: int) -> dict[str, Array]:
    """Work out what is the same in all batches of a size. A lane's `slot` is 32 times its warp, plus its place."""
    threads = block[0] * block[1] * block[2]
    owner, thread = np.divmod(np.arange(blocks * threads), threads)
    slot = owner * (-(-threads // WARP_SIZE) * WARP_SIZE) + thread
    lane = (slot % WARP_SIZE).astype(np.uint32)
    bit = np.uint32(1) << lane
    return {
        **{"index": np.arange(len(slot)), "block": owner, "slot": slot},
        **{f"%tid.{axis}": value for axis, value in zip("xyz", _coordinates(thread, block), strict=True)},
        **{"%laneid": lane, "%warpid": (thread // WARP_SIZE).astype(np.uint32), "%lanemask_eq": bit},
        **{"%lanemask_lt": bit - 1, "%lanemask_le": 2 * bit - 1, "%lanemask_ge": -bit, "%lanemask_gt": -(2 * bit)},
    }


def _coordinates(index: Array, size: Dim3) -> list[Array]:
    values = (index % size[0], index // size[0] % size[1], index // (size[0] * size[1]))
    return [value[: 1 if extent == 1 else None].astype(np.uint32) for value, extent in zip(values, size, strict=True)]


class Batch:
    """Consecutive blocks that run together, with their shared and local memory."""

    def __init__(self, launch: LaunchState, first_block: int, blocks: int) -> None:
        self.launch, self.blocks = launch, blocks
        shape = launch.shape
        self.size = blocks * shape.threads_per_block
        self.layout = _layout(shape.block, blocks)
        self._numbers = np.arange(first_block, first_block + blocks)
        self._per_block = dict(
            zip(("%ctaid.x", "%ctaid.y", "%ctaid.z"), _coordinates(self._numbers, shape.grid), strict=True)
        )
        self._per_block["%smid"] = (self._numbers % launch.info.sm_count).astype(np.uint32)
        self.private = MemoryRegions(VARIABLE_STEP)
        self._locals: dict[tuple[str, int, int], Array] = {}
        self.polls: dict[object, tuple[bytes, int]] = {}  # what each polling instruction last saw, and how often
        self.stalled = False  # whether the running group is waiting for another to change memory
        for address, size in launch.shared_sizes.items():
            self._add("shared", address, size, blocks)

    def _add(self, space: str, address: int, size: int, rows: int) -> None:
        row_bytes = -(-size // 16) * 16
        self.private.add(
            MemoryRegion(space, WINDOWS[space] + address, size, np.zeros(rows * row_bytes, np.uint8), row_bytes)
        )

    def local_address(self, name: str, size: int, depth: int) -> Array:
        """Return the address of a local variable at a depth of calls, allocating it on first use."""
        if (name, size, depth) not in self._locals:
            address = (len(self._locals) + 1) * VARIABLE_STEP
            self._add("local", address, size, self.size)
            self._locals[name, size, depth] = constant(address)
        return self._locals[name, size, depth]

    def special(self, name: str) -> Array:
        """Return a special register's value in every lane."""
        if name in self._per_block:
            value = self._per_block[name]
            return value if len(value) == 1 else value.repeat(self.launch.shape.threads_per_block)
        return self.layout[name]

    def describe(self, lane: int) -> str:
        """Name a lane by its block's and its thread's coordinates."""
        block, thread = (
            tuple(int(spread(self.special(f"{name}.{axis}"), self.size)[lane]) for axis in "xyz")
            for name in ("%ctaid", "%tid")
        )
        return f"block {block}, thread {thread}"


class Lanes:
    """Some of a batch's lanes, in rising order. `indices` is None for all of them."""

    def __init__(self, batch: Batch, indices: Array | None = None) -> None:
        self.batch, self.indices = batch, indices
        self.count = batch.size if indices is None else len(indices)

    @classmethod
    def union(cls, parts: Sequence["Lanes"]) -> "Lanes":
        """Join sets of lanes that do not overlap."""
        batch = parts[0].batch
        if len(parts) == 1:
            return parts[0]
        if sum(part.count for part in parts) == batch.size:
            return cls(batch)
        return cls(batch, np.sort(np.concatenate([part.index for part in parts]), kind="stable"))

    def subset(self, positions: Array) -> "Lanes":
        """Take the lanes at these positions."""
        return Lanes(self.batch, positions if self.indices is None else self.indices.take(positions))

    def special(self, name: str) -> Array:
        """Return a special register's value in these lanes."""
        return pick(self.batch.special(name), self.indices)

    @property
    def index(self) -> Array:
        """Each lane's index in the batch."""
        return self.batch.layout["index"] if self.indices is None else self.indices

    @cached_property
    def block(self) -> Array:
        """Each lane's block, counted within the batch."""
        return self.special("block")

    @cached_property
    def slot(self) -> Array:
        """32 times each lane's warp, plus its place in it."""
        return self.special("slot")

    @cached_property
    def warp(self) -> Array:
        """Each lane's warp, counted within the batch."""
        return self.slot >> 5

    @cached_property
    def bit(self) -> Array:
        """Each lane's own bit in a mask of its warp."""
        return self.special("%lanemask_eq")

    @cached_property
    def warps(self) -> "Runs":
        """The lanes, grouped by warp."""
        return Runs(self.warp[1:] != self.warp[:-1])

    @cached_property
    def active(self) -> Array:
        """For each lane, the mask of its warp's lanes that are among these."""
        return self.warps.reduce(np.bitwise_or, self.bit)


class Runs:
    """Stretches of neighbouring elements, given whether each but the first starts a new one."""

    def __init__(self, changes: Array) -> None:
        edges = np.flatnonzero(np.concatenate(([True], changes, [True])))
        self.starts, self.lengths = edges[:-1], edges[1:] - edges[:-1]

    def reduce(self, function: np.ufunc, values: Array) -> Array:
        """Give each element the reduction of its stretch."""
        return function.reduceat(values, self.starts, dtype=values.dtype).repeat(self.lengths)


@dataclass(eq=False)
class Frame:
    """One call of a function, with the registers of the lanes that are not running."""

    routine: "Routine"
    path: tuple[int, ...] = ()  # the block of each call that led here
    caller: "Frame | None" = None
    registers: dict[str, Array] = field(default_factory=dict)
    owned: set[str] = field(default_factory=set)  # registers whose array nothing else refers to
    callees: "weakref.WeakValueDictionary[int, Frame]" = field(default_factory=weakref.WeakValueDictionary)

    def store(self, name: str, value: Array, lanes: Lanes) -> None:
        """Save a register's value for some lanes."""
        if lanes.indices is None:
            self.registers[name] = value
            self.owned.discard(name)
            return
        if name not in self.owned:
            old, size = self.registers.get(name), lanes.batch.size
            self.registers[name] = np.zeros(size, value.dtype) if old is None else spread(old, size).copy()
            self.owned.add(name)
        self.registers[name].view(value.dtype)[lanes.indices] = value


class LaneGroup(dict[str, Array]):
    """Lanes at one place in the code. As a dictionary, it holds their own elements of the registers in use."""

    __slots__ = ("changed", "frame", "lanes")

    def __init__(self, lanes: Lanes, frame: Frame) -> None:
        self.lanes, self.frame = lanes, frame
        self.changed: set[str] = set()  # registers that are newer here than in the frame

    def __missing__(self, name: str) -> Array:
        frame, indices = self.frame, self.lanes.indices
        value = frame.registers.get(name)
        if value is None:
            return np.zeros(1, frame.routine.registers[name])
        if indices is None:
            frame.owned.discard(name)
        value = self[name] = pick(value, indices)
        return value

    def save(self, live: frozenset[str]) -> None:
        """Move registers to the frame. A value that only these lanes share stays, so that it remains one number."""
        whole, kept = self.lanes.indices is None, {}
        for name in self.changed & live:
            if (value := self.get(name)) is None:
                continue
            if whole or len(value) > 1:
                self.frame.store(name, value, self.lanes)
            else:
                kept[name] = value
        self.clear()
        self.update(kept)
        self.changed = set(kept)

    def subset(self, positions: Array) -> "LaneGroup":
        """Take some lanes of a saved group."""
        part = LaneGroup(self.lanes.subset(positions), self.frame)
        part.update(self)
        part.changed.update(self)
        return part

    def assign(self, names: Iterable[str], values: Iterable[Array]) -> None:
        """Set these registers to these values."""
        for name, value in zip(names, values, strict=False):
            self[name] = value
            self.changed.add(name)

    @classmethod
    def merge(cls, parts: Sequence["LaneGroup"], live: frozenset[str]) -> "LaneGroup":
        """Join saved groups."""
        if len(parts) == 1:
            return parts[0]
        merged = cls(Lanes.union([part.lanes for part in parts]), parts[0].frame)
        for name in live.intersection(set().union(*parts)):
            if len({part[name].tobytes() if name in part else None for part in parts}) == 1:
                merged.assign([name], [parts[0][name]])
                continue
            for part in parts:
                if name in part:
                    merged.frame.store(name, part[name], part.lanes)
        return merged


class Guarded(LaneGroup):
    """The lanes of a group in which one instruction's guard holds."""

    __slots__ = ("parent", "positions")

    def __init__(self, parent: LaneGroup, positions: Array) -> None:
        super().__init__(parent.lanes.subset(positions), parent.frame)
        self.parent, self.positions = parent, positions

    def __missing__(self, name: str) -> Array:
        return pick(self.parent[name], self.positions)


OperandReader = Callable[[LaneGroup], Array]
Operation = Callable[[LaneGroup], None]
