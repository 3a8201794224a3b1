"""The emulator's address space: regions with wide gaps between them, so that a stray access lands in none."""

import ctypes
import itertools
import threading
from dataclasses import dataclass, field

import numpy as np

from workbench.devices.emulator.values import UNSIGNED, Array
from workbench.model.errors import DeviceError

# A generic address of shared or local memory is its window's plus its own. Everything that the emulator places lies
# above 2^48, so that mapped host memory can keep its host address.
WINDOW_BITS = 36
WINDOWS = {"shared": 1 << 48, "local": (1 << 48) + (1 << WINDOW_BITS)}
_FIRST_ALLOCATION = 1 << 49
_ALLOCATION_STEP = 1 << 38
VARIABLE_STEP = 1 << 21  # between shared or local variables, none of which can pass 512 KiB


@dataclass(eq=False)
class MemoryRegion:
    """An allocation or a variable. `data` has a row for each block if it is shared, and for each lane if local."""

    space: str
    base: int  # a generic address
    size: int
    data: Array  # bytes
    row_bytes: int = 0
    _items: dict[int, Array] = field(default_factory=dict)

    def items(self, width: int) -> Array:
        """View the data as unsigned integers of `width` bytes, from the first address that is aligned for them."""
        if width not in self._items:
            data = self.data[-self.base % width :]
            self._items[width] = data[: len(data) // width * width].view(UNSIGNED[width])
        return self._items[width]


class MemoryRegions:
    """Regions that start at multiples of `step`."""

    def __init__(self, step: int) -> None:
        self._step = step
        self.by_base: dict[int, MemoryRegion] = {}

    def add(self, region: MemoryRegion) -> None:
        """Add a region."""
        self.by_base[region.base] = region

    def containing(self, address: int) -> MemoryRegion | None:
        """Find the region that holds an address."""
        region = self.by_base.get(address - address % self._step)
        return region if region and address < region.base + region.size else None

    def nearest(self, address: int) -> MemoryRegion | None:
        """Find the region that starts nearest to an address, to name it in an error."""
        return min(self.by_base.copy().values(), key=lambda region: abs(region.base - address), default=None)


class GlobalMemory(MemoryRegions):
    """Allocations, whose addresses are never used again, and mapped host memory."""

    def __init__(self, capacity_bytes: int) -> None:
        super().__init__(_ALLOCATION_STEP)
        self.free_bytes = capacity_bytes
        self._addresses = itertools.count(_FIRST_ALLOCATION, _ALLOCATION_STEP)
        self._lock = threading.RLock()  # a finaliser may free memory in the middle of an allocation

    def containing(self, address: int) -> MemoryRegion | None:
        """Find the allocation or mapped host memory that holds an address."""
        if address >= _FIRST_ALLOCATION:
            return super().containing(address)
        regions = self.by_base.copy().values()
        return next((region for region in regions if 0 <= address - region.base < region.size), None)

    def allocate(self, size: int) -> int:
        """Allocate zeroed memory, and return its address."""
        with self._lock:
            if not 0 <= size <= self.free_bytes:
                raise DeviceError(f"cannot allocate {size:,} bytes: the modelled GPU has {self.free_bytes:,} free")
            try:
                data = np.zeros(size, np.uint8)
            except MemoryError:
                raise DeviceError(f"cannot allocate {size:,} bytes: this machine has too little memory") from None
            address = next(self._addresses)
            self.add(MemoryRegion("global", address, size, data))
            self.free_bytes -= size
            return address

    def free(self, address: int) -> None:
        """Free the allocation that starts at an address."""
        with self._lock:
            if address < _FIRST_ALLOCATION or address not in self.by_base:
                raise DeviceError(f"cannot free {address:#x}: no allocation starts there")
            self.free_bytes += self.by_base.pop(address).size

    def map_host(self, address: int, size: int) -> None:
        """Add this process's own memory as a region, at its own address."""
        data = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        with self._lock:
            if address in self.by_base:
                raise DeviceError(f"the host memory at {address:#x} is already mapped")
            self.add(MemoryRegion("global", address, size, data))

    def unmap_host(self, address: int) -> None:
        """Remove a region that `map_host` added."""
        if address >= _FIRST_ALLOCATION or not self.by_base.pop(address, None):
            raise DeviceError(f"no host memory is mapped at {address:#x}")

    def region(self, address: int) -> MemoryRegion:
        """Find the region that holds or starts at an address, or raise `DeviceError`."""
        if region := self.containing(address) or self.by_base.get(address):
            return region
        raise DeviceError(f"{address:#x} is not in any allocation")

    def view(self, address: int, size: int) -> Array:
        """Return these bytes themselves, not a copy. They must lie in one region."""
        if not size:
            return np.zeros(0, np.uint8)
        region = self.region(address)
        start = address - region.base
        if not 0 <= size <= region.size - start:
            raise DeviceError(f"{size:,} bytes at offset {start:,} do not fit in an allocation of {region.size:,}")
        return region.data[start : start + size]
