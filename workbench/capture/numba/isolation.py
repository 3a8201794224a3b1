"""Keeps the results of one call of a study out of the next, so that each configuration has to compute its own.

Results can reach the next call in two ways. Memory that was freed is allocated again: so uninitialised arrays are
filled with poison. Or the study keeps an array, in a global or a cache: so its outputs and scratch buffers are put back
as they were before a call first wrote them. An input that the study makes on its first call must stay, and is told
from a scratch buffer by never being written again. `warm_ups` deals with results that were written at import.
"""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
from numba.cuda import dispatcher
from numba.cuda.cudadrv import driver
from numpy.typing import NDArray

from workbench.capture.numba.allocations import watch_allocations
from workbench.capture.numba.arrays import Memory, kept_arrays
from workbench.capture.numba.launch_accesses import find_launch_accesses, list_memories
from workbench.capture.numba.warm_ups import WarmUps
from workbench.capture.poison import poison_bytes
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device
from workbench.model.errors import DeviceError

Copying = Callable[[], contextlib.AbstractContextManager[object]]

SMALL_BYTES = 2**22  # a larger array is checked for changes only in the calls that first see it and first launch on it
# These bound the cost for a study that launches or copies thousands of times.
MOST_INSPECTED = 32  # launches of each kernel in a call
MOST_WARM_UPS = 8  # launches of each kernel at import
MOST_SEARCHES = 16  # for kept arrays in a call, at launches and again at copies to the host


@dataclass
class _Kept:
    """An array that outlives a call."""

    array: object  # held, so that its addresses stay its own
    before: NDArray[np.uint8] | None = None  # its contents early in this call, while it is being checked for changes
    original: NDArray[np.uint8] | None = None  # its contents before the first call that changed it
    is_output: bool = False  # or a scratch buffer: it gets `original` back before each call
    was_checked: bool = False
    was_launched_on: bool = False


class Isolation:
    """Isolates the calls of studies in this process. Use one object for all of them."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._copying: Copying = contextlib.nullcontext
        self._kept: dict[Memory, _Kept] = {}
        self._warm_ups = WarmUps(device)
        self._poisoned: set[int] = set()  # the addresses of this call's uninitialised arrays
        self._launched_on: set[Memory] = set()  # in this call
        self._counts: Counter[object] = Counter()  # of this call's launches by kernel, and of its searches

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Wrap the import of a study's file, to poison its uninitialised arrays and to note its warm-up launches."""
        original = dispatcher._Kernel.launch
        counts: Counter[object] = Counter()

        def launch(kernel: Any, args: Sequence[Any], griddim: Any, blockdim: Any, stream: Any = 0, *rest: Any) -> Any:
            counts[kernel] += 1
            if counts[kernel] > MOST_WARM_UPS or self._is_building_graph(stream):
                return original(kernel, args, griddim, blockdim, stream, *rest)
            accesses = find_launch_accesses(kernel, args, stream)
            with self._accessing(list(accesses.stored)):
                self._warm_ups.note_before_launch(kernel, accesses)
            result = original(kernel, args, griddim, blockdim, stream, *rest)
            with self._accessing(list(accesses.stored)):
                self._warm_ups.note_after_launch(accesses)
            return result

        with watch_allocations(self._poison), mock.patch.object(dispatcher._Kernel, "launch", launch):
            yield

    @contextlib.contextmanager
    def calling(
        self, function: Callable[..., Any], copying: Copying = contextlib.nullcontext, checked: bool = True
    ) -> Iterator[None]:
        """Wrap one call of a study's function. What the call returns stays intact until the next call.

        All work on the device is done inside `copying()`, which can hide it from a trace. A call that is only to be
        timed is not `checked`: its buffers are restored beforehand, and nothing is added between its launches.
        """
        self._function, self._copying = function, copying
        self._poisoned, self._launched_on, self._counts = set(), set(), Counter()
        try:
            found = dict(kept_arrays(function))
            self._kept = {memory: kept for memory, kept in self._kept.items() if memory in found}
            self._add_arrays(found)
            self._warm_ups.keep_only(list(self._kept))
            del found  # the study must be able to free them
            self._restore([memory for memory, kept in self._kept.items() if kept.is_output])
            if not checked:
                yield
                return
            with watch_allocations(self._poison), self._watch_launches(), self._watch_downloads():
                try:
                    yield
                finally:
                    # A call that raised has left its results too. After a fault, the process is about to end.
                    with contextlib.suppress(DeviceError):
                        self._find_changes()
        finally:
            self._copying = contextlib.nullcontext

    def _watch_launches(self) -> contextlib.AbstractContextManager[object]:
        original = dispatcher._Kernel.launch

        def launch(kernel: Any, args: Sequence[Any], griddim: Any, blockdim: Any, stream: Any = 0, *rest: Any) -> Any:
            self._counts[kernel] += 1
            if self._counts[kernel] <= MOST_INSPECTED and not self._is_building_graph(stream):
                self._inspect_launch(kernel, args, stream)
            return original(kernel, args, griddim, blockdim, stream, *rest)

        return mock.patch.object(dispatcher._Kernel, "launch", launch)

    def _watch_downloads(self) -> contextlib.AbstractContextManager[object]:
        """Look for kept arrays at copies to the host.

        A cached host array may be made only after the last launch, to receive the results.
        """
        original = driver.device_to_host

        def download(*arguments: Any, **options: Any) -> Any:
            if self._launched_on and not self._is_building_graph(options.get("stream", 0)):
                self._search_for_arrays("downloads")
            return original(*arguments, **options)

        return mock.patch.object(driver, "device_to_host", download)

    def _is_building_graph(self, stream: Any) -> bool:
        return isinstance(self._device, Gpu) and self._device.is_building_graph(driver._stream_handle(stream or 0))

    def _inspect_launch(self, kernel: Any, args: Sequence[Any], stream: Any) -> None:
        """Before a launch, restore any array that an earlier call changed and that this kernel writes again."""
        memories = {*list_memories([*args, *kernel._codelibrary.referenced_objects.values()])}
        is_new = not memories <= self._launched_on
        if not is_new and self._counts[kernel] > 1:
            return
        self._launched_on |= memories
        if is_new:
            self._search_for_arrays("launches")
        if self._warm_ups and memories:
            self._undo_warm_ups(kernel, args, stream, list(memories))
        on_device = [memory.addresses for memory in memories if not memory.on_host]
        used = {memory: kept for memory, kept in self._kept.items() if any(map(memory.overlaps, on_device))}
        self._save([memory for memory, kept in used.items() if not kept.was_launched_on])
        for kept in used.values():
            kept.was_launched_on = True
        changed = [memory for memory, kept in used.items() if kept.original is not None and not kept.is_output]
        if changed:
            with self._copying():
                accesses = find_launch_accesses(kernel, args, stream)
            stored = [memory.addresses for memory in accesses.stored if not memory.on_host]
            outputs = [memory for memory in changed if any(map(memory.overlaps, stored))]
            for memory in outputs:
                self._kept[memory].is_output = True
            self._restore(outputs)

    def _undo_warm_ups(self, kernel: Any, args: Sequence[Any], stream: Any, memories: list[Memory]) -> None:
        """Take the results of launches at import out of this launch's outputs, so that it is seen to change them."""
        with self._accessing(memories):
            restored = self._warm_ups.undo(kernel, find_launch_accesses(kernel, args, stream))
        outdated = [array for array in self._kept if any(array.contains(memory) for memory in restored)]
        for array in outdated:
            self._kept[array].before = None
        self._save(outdated)

    def _search_for_arrays(self, occasion: str) -> None:
        """Look for arrays that the study has begun to keep, and copy those that may be about to change."""
        self._counts[occasion] += 1
        if self._counts[occasion] <= MOST_SEARCHES:
            self._add_arrays(dict(kept_arrays(self._function)))
            for_checking = [
                memory
                for memory, kept in self._kept.items()
                if not kept.was_checked or len(memory.addresses) <= SMALL_BYTES
            ]
            self._save(for_checking)

    def _add_arrays(self, found: dict[Memory, object]) -> list[Memory]:
        """Keep track of those that are neither known nor views of known ones, and return them."""
        added, reached = [], 0
        for memory in sorted({*found, *self._kept}, key=lambda item: (item.addresses.start, -len(item.addresses))):
            if memory.addresses.stop > reached and memory not in self._kept:
                self._kept[memory] = _Kept(found[memory])
                added.append(memory)
            reached = max(reached, memory.addresses.stop)
        return added

    def _save(self, memories: list[Memory]) -> None:
        """Copy arrays, to see at the end of the call whether they have changed."""
        unsaved = [m for m in memories if self._kept[m].before is None and self._kept[m].original is None]
        with self._accessing(unsaved):
            for memory in unsaved:
                self._kept[memory].before = memory.read(self._device)

    def _find_changes(self) -> None:
        """At the end of a call, note which kept arrays it changed, and what they held before."""
        saved = {memory: kept.before for memory, kept in self._kept.items() if kept.before is not None}
        with self._accessing(list(saved)):
            for memory, before in saved.items():
                kept = self._kept[memory]
                if not np.array_equal(before, memory.read(self._device)):
                    # What changed after a launch, though no kernel had it, has received results.
                    kept.original, kept.is_output = before, not kept.was_launched_on
                kept.before, kept.was_checked = None, True
        for memory in self._add_arrays(dict(kept_arrays(self._function))):  # put away only after they were used
            if memory in self._launched_on and memory.addresses.start in self._poisoned:
                self._kept[memory].original = poison_bytes(len(memory.addresses))

    def _restore(self, memories: list[Memory]) -> None:
        with self._accessing(memories):
            for memory in memories:
                original = self._kept[memory].original
                assert original is not None
                memory.write(self._device, original)

    def _poison(self, memory: Memory) -> None:
        if not memory.on_host and _is_torch_building_graph():  # a copy would spoil the graph
            return
        self._poisoned.add(memory.addresses.start)
        with self._accessing([] if memory.on_host else [memory]):
            memory.poison(self._device)

    @contextlib.contextmanager
    def _accessing(self, memories: list[Memory]) -> Iterator[None]:
        """Order an access to these arrays with the work on all of the study's streams."""
        if not memories:
            yield
            return
        with self._copying():
            self._device.synchronize()
            yield
            self._device.synchronize()


def _is_torch_building_graph() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
