"""Finds the memory that a word among a launch's parameters points into."""

import bisect
import contextlib
import functools
import sys
from collections.abc import Iterable

import numpy as np
from cuda.bindings import driver

from workbench.capture.cupy import pool
from workbench.capture.launch import POINTER_BYTES
from workbench.devices.gpu.driver import Gpu
from workbench.model.errors import Unsupported

ADDRESSES = range(2**32, 2**57)  # no pointer to a GPU's memory lies outside these
MOST_POOL_BYTES = 2**30  # of an allocation that a pointer leads into the middle of
SCANNED_BYTES = 2**13  # at the start of each buffer, which is enough to show whether it holds pointers
MOST_SCANNED_WORDS = SCANNED_BYTES // POINTER_BYTES  # that look like pointers, in a variable of any size


class MemoryMap:
    """The program's arrays at one moment. PyTorch and CuPy cut theirs from larger allocations, so they are asked.

    For a kernel in a CUDA graph they are not, since by then its arrays may have been freed and cut up anew.
    """

    def __init__(self, asks_pools: bool = True) -> None:
        self._asks_pools = asks_pools

    def find(self, word: int) -> range | None:
        """Return the array that a word points into, or None if it is a number."""
        if word not in ADDRESSES:
            return None
        if self._asks_pools and (block := self._find_torch_block(word) or pool.find_block(word)):
            return block
        allocation = find_allocation(word)
        if allocation and word != allocation.start and len(allocation) > MOST_POOL_BYTES:
            size_gb = len(allocation) / 1e9
            raise Unsupported(f"it points into a pool of {size_gb:,.1f} GB, whose arrays gpuwb cannot tell apart")
        return allocation

    def _find_torch_block(self, word: int) -> range | None:
        blocks = self._torch_blocks
        at = bisect.bisect_right(blocks, word, key=lambda block: block.start) - 1
        return blocks[at] if at >= 0 and word in blocks[at] else None

    @functools.cached_property
    def _torch_blocks(self) -> list[range]:
        """The blocks of PyTorch's allocator, in order. A pointer into a free one may be left over in a struct."""
        blocks = []
        with contextlib.suppress(Exception):  # it is not in use, or has another allocator
            cuda = sys.modules["torch"].cuda
            for segment in cuda.memory_snapshot() if cuda.is_initialized() else ():
                start = segment["address"]
                for block in segment["blocks"]:
                    is_used = block["state"] == "active_allocated"
                    blocks.append(range(start, start + block["requested_size" if is_used else "size"]))
                    start += block["size"]
        return sorted(blocks, key=lambda block: block.start)


def find_allocation(address: int) -> range | None:
    """Return the driver's allocation that holds an address."""
    status, start, size = driver.cuMemGetAddressRange(address)
    return None if status else range(int(start), int(start) + size)


def holds_pointers(data: bytes) -> bool:
    """Tell whether some bytes hold a pointer to the GPU's memory."""
    words = np.frombuffer(data, np.uint64, len(data) // POINTER_BYTES)
    likely = np.unique(words[(words >= ADDRESSES.start) & (words < ADDRESSES.stop)])
    return any(map(find_allocation, likely[-MOST_SCANNED_WORDS:].tolist()))


def any_holds_pointers(gpu: Gpu, buffers: Iterable[range], stream: int) -> bool:
    """Tell whether any of these buffers starts with pointers to the GPU's memory, as a table of arrays does."""
    return any(
        holds_pointers(gpu.read(item.start, min(len(item), SCANNED_BYTES), stream).tobytes()) for item in buffers
    )
