"""Reports the uninitialised arrays that a study allocates, whose memory may hold what an earlier call freed."""

import contextlib
import dis
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

from numba.cuda.cudadrv import devicearray, driver

from workbench.capture.numba.arrays import Memory, memory_of
from workbench.capture.user_code import is_user_file

AllocationHandler = Callable[[Memory], None]


@contextlib.contextmanager
def watch_allocations(handle: AllocationHandler) -> Iterator[None]:
    """Call `handle` with the memory of each uninitialised array, before the study gets the array."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_watch_numba(handle))
        for name in ("numpy", "cupy", "torch"):
            if library := sys.modules.get(name):
                stack.enter_context(_watch_empty(library, handle))
        yield


@contextlib.contextmanager
def _watch_numba(handle: AllocationHandler) -> Iterator[None]:
    """Watch device, managed, mapped and pinned allocations, except those that `to_device` is about to fill."""
    thread, auto_device = threading.local(), devicearray.auto_device

    def upload(array: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False) -> Any:
        thread.uploading = copy
        try:
            return auto_device(array, stream, copy, user_explicit)
        finally:
            thread.uploading = False

    view_argument = devicearray._to_strided_memory_view

    def pass_argument(array: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False) -> Any:
        view, is_new = view_argument(array, stream, copy, user_explicit)
        if is_new and not copy and view.size:  # a host array in `cuda.Out`
            handle(Memory(range(view.ptr, view.ptr + view.size * view.dtype.itemsize), on_host=False))
        return view, is_new

    def watch(name: str, on_host: bool) -> contextlib.AbstractContextManager[object]:
        original = getattr(driver.Context, name)

        def allocate(context: Any, bytesize: int, *arguments: Any, **options: Any) -> Any:
            pointer = original(context, bytesize, *arguments, **options)
            if bytesize and not getattr(thread, "uploading", False):
                address = int(pointer.host_pointer) if on_host else driver.device_pointer(pointer)
                handle(Memory(range(address, address + bytesize), on_host))
            return pointer

        return mock.patch.object(driver.Context, name, allocate)

    with (
        mock.patch.object(devicearray, "auto_device", upload),
        mock.patch.object(devicearray, "_to_strided_memory_view", pass_argument),
        watch("memalloc", on_host=False),
        watch("memallocmanaged", on_host=False),
        watch("memhostalloc", on_host=True),
    ):
        yield


@contextlib.contextmanager
def _watch_empty(library: ModuleType, handle: AllocationHandler) -> Iterator[None]:
    """Watch a library's `empty` and `empty_like`, where the user's code looks them up.

    Other code must get the real functions, since compilers such as Numba's know them by identity. So the module gets
    properties, which can see who is asking.
    """

    def watch(name: str) -> property:
        def allocate(*arguments: Any, **options: Any) -> Any:
            array = vars(library)[name](*arguments, **options)
            if memory := memory_of(array):
                handle(memory)
            return array

        def look_up(_: ModuleType) -> Any:
            caller = sys._getframe(1)
            is_import = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
            return allocate if is_user_file(caller.f_code.co_filename) and not is_import else vars(library)[name]

        return property(look_up, lambda _, value: vars(library).update({name: value}))

    plain = type(library)
    members: dict[str, object] = {name: watch(name) for name in ("empty", "empty_like")}
    members["__reduce__"] = lambda _: (importlib.import_module, (library.__name__,))  # as cloudpickle saves a module
    library.__class__ = type(plain.__name__, (plain,), members)
    try:
        yield
    finally:
        library.__class__ = plain
