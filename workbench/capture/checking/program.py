"""Checks a program's launches, and follows its allocations and copies, whichever compiler it uses."""

import threading
from collections.abc import Callable
from typing import SupportsInt

from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import LaunchChecker
from workbench.capture.checking.written import WatchedAllocation
from workbench.capture.copier import find_foreign_launch
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device
from workbench.model.errors import Unsupported, without_folders

MOST_NOTES = 12


class ProgramChecker:
    """Checks the launches that `LaunchHooks` hands it.

    If checking is all that the run is for, it is `strict`: no access is made at a bad index, and managed and mapped
    memory is poisoned too. Otherwise the program does just what it would have done.
    """

    def __init__(self, device: Device, strict: bool) -> None:
        self.device, self.strict = device, strict
        self.launches = LaunchChecker(device, suppress=strict)
        self.unchecked: dict[str, str] = {}  # why some launches of a kernel were not checked, by its name
        self.notes: list[str] = []  # for the run: the CUDA calls that failed, and the memory that was not followed
        self._written = self.launches.written
        self._lock = threading.RLock()
        self.outputs: list[WatchedAllocation] = []  # the device's copies of the next launch's `cuda.Out` arguments

    def launch(self, name: str, call: Call, prepare: Callable[[Call], LaunchToCheck]) -> bool:
        """Make a launch with checks, and tell whether that could be done."""
        with self._lock:
            try:
                if reason := find_foreign_launch(self.device, call.stream):
                    raise Unsupported(reason)
                self.launches.launch(prepare(call))
            except Unsupported as error:
                self.unchecked[name] = without_folders(str(error))
                return False
            finally:
                self._forget_outputs()
        return True

    def add_note(self, note: str) -> None:
        """Add a sentence to the run's notes, unless it is there or they are full. It may hold no value of the run."""
        if note not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(note)

    def skip_launch(self, name: str = "", reason: str = "") -> None:
        """Allow for a launch without checks, which may write anything. The user is told of any reason."""
        with self._lock:
            if reason:
                self.unchecked[name] = reason
            self._written.note_write_anywhere()
            self._forget_outputs()

    def _forget_outputs(self) -> None:
        """Stop watching the memory that lasts only for one launch."""
        while self.outputs:
            self._written.note_free(self.outputs.pop())

    def note_allocation(self, addresses: range, poison: Callable[[], None] | None = None) -> WatchedAllocation | None:
        """Start watching new memory, if that can be done.

        The host and other libraries write memory unseen. Theirs needs `poison`, to tell afterwards what has changed.
        """
        if not self._can_use_device():
            return None
        with self._lock:
            if poison:
                self.device.synchronize()  # an allocation that is ordered in a stream may not be there yet
                poison()
                self.device.synchronize()
            return self._written.add(addresses, is_poisoned=poison is not None)

    def note_free(self, allocation: WatchedAllocation) -> None:
        """Stop watching an allocation. A finaliser may call this at any moment."""
        self._written.note_free(allocation)

    def _can_use_device(self) -> bool:
        """Tell whether this thread is using the GPU that the checks use."""
        return not isinstance(self.device, Gpu) or self.device.is_current()

    def note_write(self, destination: SupportsInt | None, _: object, size: int, stream: object = 0) -> None:
        """Note a copy from the host, or a memset."""
        if destination and size and self._can_use_device():
            with self._lock:
                self._written.note_write(range(int(destination), int(destination) + size))

    def note_copy(self, destination: SupportsInt | None, source: SupportsInt, size: int, stream: object = 0) -> None:
        """Note a copy within the device."""
        if destination and size and self._can_use_device():
            with self._lock:
                self._written.note_copy(int(destination), range(int(source), int(source) + size))
