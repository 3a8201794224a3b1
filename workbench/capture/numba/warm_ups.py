"""Undoes a warm-up: a launch, made while a study's file is imported, that already writes the study's results.

A launch at import may instead make an input, or clear a buffer, and that must stay. So it counts as a warm-up only when
the study launches a kernel that stores to the same array without loading it, and that kernel has the same Python code
or reads one of the same inputs.
"""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.capture.numba.arrays import Memory
from workbench.capture.numba.launch_accesses import LaunchAccesses
from workbench.devices.interface import Device


@dataclass
class _ImportWrite:
    """What one kernel overwrote in one array."""

    memory: Memory
    code: object  # the kernel's, which the kernels from one factory share
    inputs: frozenset[Memory]
    before: NDArray[np.uint8]


class WarmUps:
    """Remembers what launches at import overwrote. The caller waits for the device before each method."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._writes: list[_ImportWrite] = []  # oldest first
        self._checksums: dict[Memory, int] = {}  # of each array, as the last of those launches left it

    def __bool__(self) -> bool:
        """Whether there is anything that may have to be undone."""
        return bool(self._writes)

    def note_before_launch(self, kernel: Any, accesses: LaunchAccesses) -> None:
        """Copy the arrays that a launch at import is about to write, unless its kernel has written them already."""
        code = kernel.py_func.__code__
        for memory in accesses.stored:
            if not any(write.memory == memory and write.code is code for write in self._writes):
                self._writes.append(_ImportWrite(memory, code, accesses.loaded, memory.read(self._device)))

    def note_after_launch(self, accesses: LaunchAccesses) -> None:
        """Take checksums of the arrays that it wrote, to tell later whether anything else has written them."""
        for memory in accesses.stored:
            self._checksums[memory] = self._checksum(memory)

    def keep_only(self, arrays: list[Memory]) -> None:
        """Forget the writes outside these arrays, whose memory may have been freed."""
        self._writes = [write for write in self._writes if any(array.contains(write.memory) for array in arrays)]

    def undo(self, kernel: Any, accesses: LaunchAccesses) -> list[Memory]:
        """Before a study's launch, undo the warm-ups of the arrays that it only stores to. Returns those restored."""
        outputs = accesses.stored - accesses.loaded
        warm_ups: dict[Memory, _ImportWrite] = {}
        for write in self._writes:
            does_same_work = write.code is kernel.py_func.__code__ or write.inputs & accesses.loaded
            if does_same_work and any(output.overlaps(write.memory.addresses) for output in outputs):
                warm_ups.setdefault(write.memory, write)
        intact = [memory for memory in warm_ups if self._checksum(memory) == self._checksums.get(memory)]
        for memory in reversed(intact):  # where views overlap, the oldest contents go in last
            memory.write(self._device, warm_ups[memory].before)
        self._writes = [write for write in self._writes if write.memory not in warm_ups]
        return intact

    def _checksum(self, memory: Memory) -> int:
        return zlib.crc32(memory.read(self._device).data)
