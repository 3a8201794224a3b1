"""A captured launch: all that is needed to run it again, with nothing of Numba's in its interface.

Replays use memory of their own, so the program's arrays are neither changed nor kept from being freed.
"""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from workbench.devices.interface import Binary, Device, LoadedKernel
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.profile import NUMBA, Resources, Shape

POINTER_BYTES = 8
NO_CALL = sys.maxsize  # a position that no call reaches
MARGIN_BYTES = 1024  # round each buffer, since a kernel that reads just past its array usually gets away with it


class Allocation:
    """Device memory that is freed when this is dropped."""

    def __init__(self, device: Device, size: int) -> None:
        self.address, self.size = device.allocate(size), size
        weakref.finalize(self, device.free, self.address).atexit = False


@dataclass(frozen=True)
class Launch:
    """A launch with buffers of its own on the device, ready to replay."""

    device: Device
    original: LoadedKernel
    params: tuple[bytes, ...]
    buffers: tuple[range, ...]  # of device addresses, apart from one another
    names: tuple[str, ...]  # of the arguments in each buffer
    snapshots: tuple[Allocation, ...]  # each buffer as it was before the launch
    memory: tuple[Allocation | None, ...]  # None for an array whose address is compiled in, and so is the program's
    dtypes: Mapping[int, str] = field(default_factory=dict)  # by buffer, in the order of the arguments; "" if mixed
    variables: Mapping[str, bytes] = field(default_factory=dict)  # of its module, as they were before the launch

    @property
    def held_bytes(self) -> int:
        """The device memory that its buffers and their snapshots take."""
        return 2 * sum(map(len, self.buffers))

    def as_snapshot(self) -> "Snapshot":
        """Return it as a snapshot, which can be packed or opened again."""
        compiled_in = frozenset(buffer for buffer, memory in zip(self.buffers, self.memory, strict=True) if not memory)
        parts = self.params, self.buffers, self.names, self.snapshots, compiled_in, self.dtypes, self.variables
        return Snapshot(self.device, self.original, *parts)

    def restore(self, buffers: Iterable[int] | None = None) -> None:
        """Put these buffers, or all, back as they were before the launch."""
        for index in range(len(self.buffers)) if buffers is None else buffers:
            self.device.copy(self.buffers[index].start, self.snapshots[index].address, len(self.buffers[index]))

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Let replays use the arrays that are compiled in, and restore them afterwards for a study's next run."""
        theirs = [buffer for buffer, memory in zip(self.buffers, self.memory, strict=True) if not memory]
        saved = [device_copy(self.device, buffer) for buffer in theirs]
        yield
        for buffer, copy in zip(theirs, saved, strict=True):
            self.device.copy(buffer.start, copy.address, copy.size)
            self.device.synchronize()


@dataclass(frozen=True, eq=False)
class Snapshot:
    """One call's parameters, and its buffers and its module's variables as they were before it ran."""

    device: Device
    original: LoadedKernel
    params: tuple[bytes, ...]
    buffers: tuple[range, ...]  # where the program had them
    names: tuple[str, ...]
    copies: tuple[Allocation | NDArray[np.uint8], ...]
    compiled_in: frozenset[range] = frozenset()
    dtypes: Mapping[int, str] = field(default_factory=dict)
    variables: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def variable_bytes(self) -> int:
        """The size of its variables' values, which are in the host's memory."""
        return sum(map(len, self.variables.values()))

    def open(self) -> Launch:
        """Make it ready to replay. Each buffer gets a new place with the same alignment, and its pointers are moved."""
        device, moved, snapshots = self.device, {}, []
        memory: list[Allocation | None] = []
        places = _allocate_together(device, [buffer for buffer in self.buffers if buffer not in self.compiled_in])
        for old, copy in zip(self.buffers, self.copies, strict=True):
            new, moved[old] = places.get(old, (None, old))
            memory.append(new)
            if isinstance(copy, Allocation):
                snapshots.append(copy)
            else:
                snapshots.append(Allocation(device, len(old)))
                device.write(snapshots[-1].address, copy.data)
        params = relocate_params(self.params, moved)
        parts = tuple(moved.values()), self.names, tuple(snapshots), tuple(memory), self.dtypes, self.variables
        return Launch(device, self.original, params, *parts)


@dataclass(eq=False)
class CapturedKernel:
    """One specialisation at one launch shape."""

    entry: str  # its name in the PTX
    name: str
    signature: str
    shape: Shape
    resources: Resources
    max_registers: int | None
    ptx: Callable[[], str]  # links the kernel again, so it waits until the run has ended. It may raise `Unsupported`
    binary: Binary | None  # as it was at the latest snapshot; None on the emulator
    has_tables: bool  # whether a global NumPy array was compiled into it
    compiler: str = NUMBA
    calls: int = 0
    snapshots: dict[int, Snapshot] = field(default_factory=dict)  # by the call's position, from 0
    unplaced: dict[int, Snapshot] = field(default_factory=dict)  # by correlation id, until the trace gives the position
    refusal: str = "none of its calls was copied"  # why the latest call that was wanted has no snapshot
    next_wanted: int = 0  # the position of the next call to be copied, whatever its arguments
    work: list[int] = field(default_factory=list)  # the emulator's steps in each call
    is_cut_short: bool = False  # whether the emulator was stopped in its first call, which is counted all the same
    host_calls: int = 0
    host_arrays: dict[str, int] = field(default_factory=dict)
    array_sizes: dict[str, int] = field(default_factory=dict)  # the elements of each array: the most in any call
    keeps_alive: object = None  # the memory whose addresses are compiled into it
    is_from_graph: bool = False  # whether it was copied only after its CUDA graph had run
    alias: str = ""  # its name in the trace, if other code has the same entry and shape
    on_wanted: Callable[[], None] | None = None  # has its next launch reported, if not all are

    def want_next_call(self) -> None:
        """Ask for its next call to be copied."""
        self.next_wanted = 0
        if self.on_wanted:
            self.on_wanted()

    @property
    def key(self) -> tuple[str, Shape]:
        """Its name and shape in the trace."""
        return self.alias or self.entry, self.shape


def without_ptx(reason: str) -> Callable[[], str]:
    """Make the `ptx` of a kernel that has none."""

    def refuse() -> str:
        raise Unsupported(reason)

    return refuse


def allocate_like(device: Device, buffer: range) -> tuple[Allocation, range]:
    """Allocate memory, and find a place in it with a buffer's size and alignment and a margin on each side."""
    memory = Allocation(device, len(buffer) + 3 * MARGIN_BYTES)
    start = memory.address + MARGIN_BYTES + (buffer.start - memory.address) % MARGIN_BYTES
    return memory, range(start, start + len(buffer))


def _allocate_together(device: Device, buffers: Iterable[range]) -> dict[range, tuple[Allocation, range]]:
    """Give each buffer new memory, and keep adjacent buffers adjacent.

    A parameter that points to the start of one may be meant as the end of the one before it.
    """
    groups: list[list[range]] = []
    for buffer in sorted(buffers, key=lambda buffer: buffer.start):
        if groups and groups[-1][-1].stop == buffer.start:
            groups[-1].append(buffer)
        else:
            groups.append([buffer])
    places: dict[range, tuple[Allocation, range]] = {}
    for group in groups:
        memory, whole = allocate_like(device, range(group[0].start, group[-1].stop))
        shift = whole.start - group[0].start
        places |= {buffer: (memory, range(buffer.start + shift, buffer.stop + shift)) for buffer in group}
    return places


def device_copy(device: Device, buffer: range, stream: int = 0) -> Allocation:
    """Copy a buffer to new device memory."""
    copy = Allocation(device, len(buffer))
    device.copy(copy.address, buffer.start, len(buffer), stream)
    return copy


def locate_variables(kernel: LoadedKernel, sizes: Mapping[str, int]) -> dict[str, range]:
    """Find the addresses of these variables in a kernel's module. The linker drops those that nothing uses."""
    places = {}
    for name, size in sizes.items():
        with contextlib.suppress(DeviceError):
            places[name] = range(address := kernel.global_address(name), address + size)
    return places


def write_variables(device: Device, kernel: LoadedKernel, values: Mapping[str, bytes]) -> None:
    """Give the variables of a kernel's module these values."""
    for name, place in locate_variables(kernel, {name: len(value) for name, value in values.items() if value}).items():
        device.write(place.start, values[name])


def relocate_address(value: int, moved: Mapping[range, range]) -> int:
    """Return an address after its buffer has moved, also one just past the end. Any other value is unchanged."""
    for inside in value, value - 1:
        for old, new in moved.items():
            if inside in old:
                return new.start + value - old.start
    return value


def list_words(param: bytes) -> list[int]:
    """List the values in a parameter that could be pointers. A struct has them at multiples of 8 bytes."""
    return [int.from_bytes(param[at : at + POINTER_BYTES], "little") for at in range(0, len(param) - 7, POINTER_BYTES)]


def relocate_params(params: Iterable[bytes], moved: Mapping[range, range]) -> tuple[bytes, ...]:
    """Return a launch's parameters with the pointers to moved buffers changed, inside structs too."""

    def relocate(param: bytes) -> bytes:
        words = b"".join(relocate_address(word, moved).to_bytes(POINTER_BYTES, "little") for word in list_words(param))
        return words + param[len(words) :]

    return tuple(map(relocate, params))


def merge_ranges(spans: Iterable[range]) -> Sequence[range]:
    """Merge address ranges into buffers, in order. Arrays that overlap, as views do, become one."""
    buffers: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if buffers and span.start < buffers[-1].stop:
            buffers[-1] = range(buffers[-1].start, max(buffers[-1].stop, span.stop))
        else:
            buffers.append(span)
    return buffers
