"""Copies a call's buffers, within budgets of device memory, host memory and time."""

import contextlib
import functools
import os
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.capture.call import Call
from workbench.capture.launch import Snapshot, device_copy
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device, LoadedKernel
from workbench.model.errors import DeviceError, Unsupported
from workbench.system.host_memory import usable_host_bytes

DEVICE_SHARE = 0.005  # of its memory: little enough that no program misses it. The rest waits on the host
HOST_SHARE = 0.25
MOST_HELD = 512
CHEAP_BYTES = 2**24  # a copy of so few stalls no loop
HOST_BYTES_PER_S = 2e9  # about the rate of a copy to new pageable memory
# Past a specialisation's first few, copying may take this many seconds, and then this share of the run.
ESSENTIAL, FREE_S, TIME_SHARE = 4, 1.0, 0.05

ReadMemory = Callable[[int, int], NDArray[np.uint8]]  # given an address and a size
ReadVariables = Callable[[Call, ReadMemory], dict[str, bytes]]


class Copier:
    """Takes snapshots of launches, and accounts for the memory and time that they take."""

    def __init__(self, device: Device, host_bytes: int | None = None) -> None:
        self.device = device
        self._host_bytes = host_bytes
        self._held: weakref.WeakSet[Snapshot] = weakref.WeakSet()
        self._made: Counter[str] = Counter()
        self._started_s, self._spent_s = time.monotonic(), 0.0

    @functools.cached_property
    def _left(self) -> dict[str, int]:
        """The bytes that copies may still take. Asking the device initialises CUDA, so it waits for a launch."""
        info = self.device.info
        if self._host_bytes is not None:
            return {"device": 0, "host": self._host_bytes}
        on_device = 0 if info.emulated else int(DEVICE_SHARE * info.memory_bytes)
        return {"device": on_device, "host": int(HOST_SHARE * usable_host_bytes() / _count_local_ranks())}

    @property
    def is_full(self) -> bool:
        """Whether as many snapshots are held as may be."""
        return len(self._held) >= MOST_HELD

    def fits_on_device(self, size: int) -> bool:
        """Whether a copy of so many bytes can stay on the device, which is far quicker than the host."""
        return size <= self._left["device"] and 8 * size <= self.device.free_bytes()

    def require_time(self, entry: str, is_optional: bool = False, size: int = 0) -> None:
        """Raise `Unsupported` if there is no time for a copy. A kernel's first few are made anyway, unless optional."""
        if self._made[entry] < ESSENTIAL and not is_optional:
            return
        allowed_s = FREE_S + TIME_SHARE * (time.monotonic() - self._started_s)
        if self._spent_s + size / HOST_BYTES_PER_S > allowed_s or self.is_full:
            many = "so many kernels" if is_optional else "so many launch shapes"
            raise Unsupported(f"copying the arrays of {many} would have slowed the program")

    def snapshot(self, entry: str, original: LoadedKernel, call: Call, read_variables: ReadVariables) -> Snapshot:
        """Copy the memory of a launch that is about to start. Raises `Unsupported` with the reason if it may not."""
        with self.charging():
            return self._take_snapshot(entry, original, call, read_variables)

    @contextlib.contextmanager
    def charging(self) -> Iterator[None]:
        """Charge the time inside this context to the budget, once however often it is nested."""
        spent_s, started_s = self._spent_s, time.monotonic()
        try:
            yield
        finally:
            self._spent_s = spent_s + time.monotonic() - started_s

    def _take_snapshot(self, entry: str, original: LoadedKernel, call: Call, read_variables: ReadVariables) -> Snapshot:
        device = self.device
        self.require_time(entry)
        if reason := find_foreign_launch(device, call.stream) or call.refusal:
            raise Unsupported(reason)
        buffers, size, stream = call.buffers, call.size, call.stream
        if isinstance(device, Gpu) and any(device.is_host_memory(buffer.start) for buffer in buffers):
            raise Unsupported("one of its arrays is mapped from the host's memory")
        place = "device" if self.fits_on_device(size) else "host"
        if size > self._left[place]:
            raise Unsupported(f"a copy of its {size / 1e6:,.0f} MB of arrays would take too much of the host's memory")
        try:
            read = functools.partial(device.read, stream=stream) if isinstance(device, Gpu) else device.read
            variables = read_variables(call, read)
            copies = tuple(
                device_copy(device, buffer, stream) if place == "device" else read(buffer.start, len(buffer))
                for buffer in buffers
            )
        except (DeviceError, MemoryError) as error:
            raise Unsupported(f"its arrays could not be copied: {error}") from error
        fixed = frozenset(buffer for buffer in buffers if any(item.start in buffer for item in call.compiled_in))
        snapshot = Snapshot(device, original, call.params, buffers, call.names, copies, fixed, call.dtypes, variables)
        if variables and snapshot.variable_bytes > self._left["host"]:
            raise Unsupported("a copy of its variables would take too much of the host's memory")
        for budget, held_bytes in (place, size), ("host", snapshot.variable_bytes):
            self._add_to_budget(budget, -held_bytes)
            weakref.finalize(snapshot, self._add_to_budget, budget, held_bytes).atexit = False
        self._held.add(snapshot)
        self._made[entry] += 1
        return snapshot

    def _add_to_budget(self, place: str, size: int) -> None:
        self._left[place] += size


def _count_local_ranks() -> int:
    """Count the processes of a torchrun job on this machine, which share its memory."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(1, int(ranks)) if ranks.isdecimal() else 1


def find_foreign_launch(device: Device, stream: int) -> str | None:
    """Say why a launch is not about to run on the GPU that gpuwb uses, or return None if it is."""
    if isinstance(device, Gpu) and not device.is_current():
        return "it ran on another GPU"
    if isinstance(device, Gpu) and device.is_building_graph(stream):
        return "it was recorded into a CUDA graph"
    return None
