"""The emulator's address space: regions with wide gaps between them, so that a stray access lands in none."""

import ctypes
import mmap
import threading
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.devices.emulator.native.layout import (
    ALLOCATION_BITS,
    ALLOCATION_SLOTS,
    CACHE_LINE_BYTES,
    FIRST_ALLOCATION,
    RegionEntry,
)
from workbench.model.errors import DeviceError

Bytes = NDArray[np.uint8]


def allocate_bytes(size: int) -> Bytes:
    """Allocate zeroed bytes that start on a cache line. The word after them can be read too."""
    room = np.zeros(size + CACHE_LINE_BYTES + 8, np.uint8)
    return room[-room.ctypes.data % CACHE_LINE_BYTES :][:size]


@dataclass(eq=False)
class MemoryRegion:
    """An allocation or a variable. If it is local, `data` has a row for each thread."""

    space: str
    base: int  # a generic address
    size: int
    data: Bytes
    row_bytes: int = 0

    def make_entry(self) -> RegionEntry:
        """Describe the region for native code."""
        return RegionEntry(self.base, self.size, self.data.ctypes.data, self.row_bytes)


def find_containing(regions: Iterable[MemoryRegion], address: int) -> MemoryRegion | None:
    """Find the region that holds an address."""
    return next((region for region in regions if 0 <= address - region.base < region.size), None)


class GlobalMemory:
    """Allocations, whose addresses are not used again until 2^25 more have been made, and mapped host memory."""

    def __init__(self, capacity_bytes: int) -> None:
        self.free_bytes = capacity_bytes
        self.by_base: dict[int, MemoryRegion] = {}
        self.table = (RegionEntry * ALLOCATION_SLOTS).from_buffer(
            _map_zeros(ctypes.sizeof(RegionEntry) * ALLOCATION_SLOTS)
        )
        self._mapped: dict[int, MemoryRegion] = {}
        self.heap_limit_bytes = capacity_bytes  # for all that kernels have allocated and not freed
        self._heap_bytes = 0
        self._in_heap: set[int] = set()  # the addresses of those allocations
        self._next_address = FIRST_ALLOCATION
        self._lock = threading.RLock()  # a finaliser may free memory in the middle of an allocation

    def containing(self, address: int) -> MemoryRegion | None:
        """Find the allocation or mapped host memory that holds an address."""
        if address < FIRST_ALLOCATION:
            return find_containing(self.list_mapped(), address)
        region = self.by_base.get(address >> ALLOCATION_BITS << ALLOCATION_BITS)
        return region if region and address < region.base + region.size else None

    def list_mapped(self) -> list[MemoryRegion]:
        """List the regions of mapped host memory."""
        return list(self._mapped.copy().values())

    def allocate(self, size: int) -> int:
        """Allocate zeroed memory, and return its address."""
        with self._lock:
            if not 0 <= size <= self.free_bytes:
                raise DeviceError(f"cannot allocate {size:,} bytes: the modelled GPU has {self.free_bytes:,} free")
            if len(self.by_base) >= ALLOCATION_SLOTS:
                raise DeviceError(
                    f"cannot allocate {size:,} bytes: the emulator holds {ALLOCATION_SLOTS:,} allocations"
                )
            try:
                data = allocate_bytes(size)
            except MemoryError:
                raise DeviceError(f"cannot allocate {size:,} bytes: this machine has too little memory") from None
            address = self._choose_address()
            region = self.by_base[address] = MemoryRegion("global", address, size, data)
            self._set_entry(address, region.make_entry())
            self.free_bytes -= size
            return address

    def allocate_in_heap(self, size: int) -> int:
        """Allocate memory for a kernel's `malloc`, and return its address."""
        with self._lock:
            if self._heap_bytes + size > self.heap_limit_bytes:
                raise DeviceError(f"cannot allocate {size:,} bytes: the heap holds {self.heap_limit_bytes:,} in all")
            address = self.allocate(size)
            self._in_heap.add(address)
            self._heap_bytes += size
            return address

    def _set_entry(self, address: int, entry: RegionEntry) -> None:
        """Copy an allocation's entry into the table. Assigning it would make ctypes keep an object for each slot."""
        ctypes.memmove(ctypes.byref(self.table[_find_slot(address)]), ctypes.byref(entry), ctypes.sizeof(entry))

    def _choose_address(self) -> int:
        """Return the next address whose slot in the table is free."""
        while True:
            address, following = self._next_address, self._next_address + (1 << ALLOCATION_BITS)
            self._next_address = following if following < 1 << 63 else FIRST_ALLOCATION
            if not self.table[_find_slot(address)].base:
                return address

    def free(self, address: int) -> None:
        """Free the allocation that starts at an address."""
        with self._lock:
            if address < FIRST_ALLOCATION or address not in self.by_base:
                raise DeviceError(f"cannot free {address:#x}: no allocation starts there")
            self._set_entry(address, RegionEntry())
            size = self.by_base.pop(address).size
            self.free_bytes += size
            if address in self._in_heap:
                self._in_heap.remove(address)
                self._heap_bytes -= size

    def map_host(self, address: int, size: int) -> None:
        """Add this process's own memory as a region, at its own address."""
        data = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        with self._lock:
            if address in self.by_base:
                raise DeviceError(f"the host memory at {address:#x} is already mapped")
            self.by_base[address] = self._mapped[address] = MemoryRegion("global", address, size, data)

    def unmap_host(self, address: int) -> None:
        """Remove a region that `map_host` added."""
        if not self._mapped.pop(address, None):
            raise DeviceError(f"no host memory is mapped at {address:#x}")
        del self.by_base[address]

    def region(self, address: int) -> MemoryRegion:
        """Find the region that holds or starts at an address, or raise `DeviceError`."""
        if region := self.containing(address) or self.by_base.get(address):
            return region
        raise DeviceError(f"{address:#x} is not in any allocation")

    def view(self, address: int, size: int) -> Bytes:
        """Return these bytes themselves, not a copy. They must lie in one region."""
        if not size:
            return np.zeros(0, np.uint8)
        region = self.region(address)
        start = address - region.base
        if not 0 <= size <= region.size - start:
            raise DeviceError(f"{size:,} bytes at offset {start:,} do not fit in an allocation of {region.size:,}")
        return region.data[start : start + size]


def _find_slot(address: int) -> int:
    """Return where an allocation is in the table."""
    return (address >> ALLOCATION_BITS) % ALLOCATION_SLOTS


def _map_zeros(size: int) -> mmap.mmap:
    """Map zeroed memory that costs nothing until it is written, and that a forked process does not share."""
    return mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
