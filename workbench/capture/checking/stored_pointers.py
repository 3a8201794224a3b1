"""Finds the allocations that a kernel on the emulator may reach through pointers which are stored in memory."""

import contextlib
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.capture.call import Argument
from workbench.capture.checking.launches import parse_cached
from workbench.capture.launch import POINTER_BYTES
from workbench.model.errors import DeviceError
from workbench.ptx.loaded_pointers import uses_loaded_pointers

if TYPE_CHECKING:
    from workbench.devices.emulator import Emulator

MOST_REACHED = 16  # each access through such a pointer is tested against them all
SCANNED_BYTES = 2**13  # at the start of each allocation, which is enough to show what a larger one holds
NOT_FOLLOWED = (
    f"may follow pointers in memory to over {MOST_REACHED} allocations, in which races and unwritten elements are "
    "not found."
)
_LOWEST_ADDRESS = 2**32


@functools.lru_cache(maxsize=256)
def loads_pointers(ptx: str) -> bool:
    """Tell whether any address in a module may be a word that was loaded from memory, or such a word plus an offset."""
    return any(map(uses_loaded_pointers, parse_cached(ptx).functions.values()))


def follow_pointers(device: "Emulator", roots: Sequence[Argument]) -> list[Argument] | None:
    """List the other allocations that this memory leads to, or return None if they are too many."""
    queue, starts = list(roots), {root.addresses.start for root in roots}
    for name, addresses, _ in queue:  # which grows
        size = min(len(addresses), SCANNED_BYTES)
        words = device.view(addresses.start, size - size % POINTER_BYTES).view(np.uint64)
        for word in np.unique(words[words >= _LOWEST_ADDRESS]).tolist():
            with contextlib.suppress(DeviceError):  # it is a number
                start, size = device.extent(word)
                if start not in starts:
                    starts.add(start)
                    source = name.removeprefix("an array reached through ")
                    queue.append(Argument(f"an array reached through {source}", range(start, start + size)))
            if len(queue) - len(roots) > MOST_REACHED:
                return None
    return queue[len(roots) :]
