"""Prepares Numba's launches for the checks, and tells them of its allocations and copies."""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from numba.cuda.cudadrv import devicearray, driver

from workbench.analysis.kernel.architectures import PLAIN_SHARED_BYTES
from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import parse_cached
from workbench.capture.checking.program import ProgramChecker
from workbench.capture.checking.written import WatchedAllocation
from workbench.capture.numba.arrays import Memory
from workbench.capture.numba.driver_patches import watch_driver_function
from workbench.capture.numba.markers import marked_ptx
from workbench.devices.gpu.driver import Gpu
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.profile import Shape
from workbench.ptx.accesses import LIBDEVICE_TABLE
from workbench.ptx.linking import list_plain_variables

# Parts of names that two builds may reuse.
_COMPILERS_TABLES = ("_cudapy_cmem", "__conststring__", LIBDEVICE_TABLE, "$")


def prepare_check(kernel: Any, function: Any, shape: Shape, call: Call) -> LaunchToCheck:
    """Return a call with its kernel's marked PTX. Raises `Unsupported` if it must reach the driver as it is."""
    _refuse_unusual(kernel, function, shape)
    ptx = _build_marked_ptx(kernel._codelibrary)
    if isinstance(ptx, Unsupported):
        raise ptx.with_traceback(None)
    name, variables = kernel.py_func.__name__, _find_variables(kernel, function, ptx)
    return LaunchToCheck(ptx, kernel.entry_name, shape, call.params, call.buffers, call.names, name, variables)


def _refuse_unusual(kernel: Any, function: Any, shape: Shape) -> None:
    """Raise `Unsupported` for a launch that the driver may refuse."""
    if shape.threads_per_block > function.attrs.maxthreads or not shape.blocks * shape.threads_per_block:
        raise Unsupported("it cannot be launched with that many threads")
    if kernel.cooperative and shape.blocks > kernel.max_cooperative_grid_blocks(
        shape.block, shape.dynamic_shared_bytes
    ):
        raise Unsupported("its grid is too large for a cooperative launch")
    if function.attrs.shared + shape.dynamic_shared_bytes > PLAIN_SHARED_BYTES:
        raise Unsupported(f"it asks for over {PLAIN_SHARED_BYTES:,} bytes of shared memory")


@contextlib.contextmanager
def watch_memory(checker: ProgramChecker) -> Iterator[None]:
    """Follow Numba's allocations inside this context, and on a GPU its copies. The fake driver reports its own."""
    view_argument = devicearray._to_strided_memory_view

    def pass_argument(array: Any, stream: Any = 0, copy: bool = True, user_explicit: bool = False) -> Any:
        view, is_new = view_argument(array, stream, copy, user_explicit)
        is_output = is_new and not copy and view.size
        if is_output and (allocation := _add(checker, view.ptr, view.size * view.dtype.itemsize)):
            checker.outputs.append(allocation)
        return view, is_new

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(devicearray, "_to_strided_memory_view", pass_argument))
        for name in "memalloc", "memallocmanaged", "memhostalloc":
            allocate = _watch_allocator(checker, getattr(driver.Context, name), on_host=name != "memalloc")
            stack.enter_context(mock.patch.object(driver.Context, name, allocate))
        if isinstance(checker.device, Gpu):
            write, copy = checker.note_write, checker.note_copy
            notes = {"cuMemcpyHtoD": write, "cuMemsetD8": write, "cuMemcpyDtoD": copy}
            for (name, note), form in itertools.product(notes.items(), ("", "Async")):
                stack.enter_context(watch_driver_function(name + form, note))
        yield


def _watch_allocator(checker: ProgramChecker, allocate: Callable[..., Any], on_host: bool) -> Callable[..., Any]:
    """Wrap one of a context's allocators. Memory that is only pinned is out of a kernel's reach."""

    def allocate_and_watch(context: Any, bytesize: int, *arguments: Any, **options: Any) -> Any:
        pointer = allocate(context, bytesize, *arguments, **options)
        is_reachable = bytesize and driver.is_device_memory(pointer)
        if is_reachable and (allocation := _add(checker, driver.device_pointer(pointer), bytesize, on_host)):
            owner = pointer.owner if isinstance(pointer, driver.OwnedPointer) else pointer
            weakref.finalize(owner, checker.note_free, allocation).atexit = False
        return pointer

    return allocate_and_watch


def _add(checker: ProgramChecker, address: int, size: int, on_host: bool = False) -> WatchedAllocation | None:
    """Have new memory watched, with poison if anything may write it unseen."""
    if on_host and not checker.strict:
        return None
    memory = Memory(range(address, address + size), on_host)
    needs_poison = on_host or isinstance(checker.device, Gpu)
    return checker.note_allocation(memory.addresses, (lambda: memory.poison(checker.device)) if needs_poison else None)


@functools.lru_cache(maxsize=256)
def _build_marked_ptx(library: Any) -> str | Unsupported:
    """Return a kernel's PTX with markers, or else why it cannot be had, so that no launch tries again."""
    try:
        return marked_ptx(library)
    except Exception as error:  # the compilers have many kinds, and the program must run all the same
        return Unsupported(f"it could not be compiled with markers: {type(error).__name__}")


def _find_variables(kernel: Any, function: Any, ptx: str) -> dict[str, range]:
    """Find the variables of a kernel's own module that the host may set or read, as for `debug=True`'s exceptions."""
    if not (kernel.debug or kernel._codelibrary._linking_files):
        return {}
    return _look_up_variables(function, ptx)


@functools.lru_cache(maxsize=64)
def _look_up_variables(function: Any, ptx: str) -> dict[str, range]:
    """Ask the driver for each variable of the PTX that holds no pointer to another."""
    found = {}
    for variable in list_plain_variables(parse_cached(ptx)):
        if not any(part in variable.name for part in _COMPILERS_TABLES):
            with contextlib.suppress(driver.CudaAPIError, DeviceError):  # the linker drops those that nothing uses
                pointer, size = function.module.get_global_symbol(variable.name)
                found[variable.name] = range(driver.device_pointer(pointer), driver.device_pointer(pointer) + size)
    return found


def forget_checked_kernels() -> None:
    """Empty the caches that refer to the program's kernels."""
    _build_marked_ptx.cache_clear()
    _look_up_variables.cache_clear()
