"""What Numba compiled (the PTX that really runs, and its parameters), and the changes that capture makes to Numba."""

import contextlib
import functools
import re
import sys
import warnings
from collections.abc import Iterable
from typing import Any
from unittest import mock

from numba import cuda
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devicearray, devices, driver

from workbench.capture.numba.line_info import add_line_info
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Binary, Device, LoadedKernel
from workbench.model.errors import WorkbenchError
from workbench.ptx.parser import parse
from workbench.ptx.writer import write

_PRIVATE_VARIABLE = re.compile(r"^\s*\.(?:global|const)\s[^=;]*?([\w$]+)(?:\[\d*\])?\s*[=;]", re.MULTILINE)


@functools.lru_cache(maxsize=64)
def running_ptx(library: Any) -> str:
    """The PTX behind a code library's binary. With link-time optimisation, `inspect_asm` is not that."""
    if not library._lto:
        modules: list[str] = library.get_asm_strs()
        return modules[0] if len(modules) == 1 else _link_modules(modules)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about linked binaries; their functions stay visible as `.extern`
        return str(library.get_lto_ptx().rstrip("\0"))


def export_binary(device: Device, kernel: LoadedKernel, library: Any) -> Binary | None:
    """The binary that ran on a GPU. A set-up callback of the user's may have set its module's variables."""
    if not isinstance(device, Gpu):
        return None
    variables = parse(running_ptx(library)).variables if has_user_setup(library) else ()
    # A variable that points to another is set by the driver, to an address of the process that loads it.
    names = [
        item.name for item in variables if item.space in ("global", "const") and "(" not in (item.initializer or "")
    ]
    return device.export(kernel, bytes(library.get_cubin().code), names)


def has_user_setup(library: Any) -> bool:
    """Whether the user linked code with a set-up callback. Numba's own only warn, or start its allocator's counts."""
    return any(not callback.__module__.startswith("numba.") for callback in library._setup_functions)


@functools.lru_cache(maxsize=64)
def has_tables(library: Any) -> bool:
    """Whether a global NumPy array was compiled into a code library."""
    return any("_cudapy_cmem" in text for text in library.llvm_strs)


def _link_modules(modules: list[str]) -> str:
    """Join the modules that `debug=True` makes, one for each function, renaming their constant arrays apart."""
    renamed = []
    for number, text in enumerate(dict.fromkeys(modules)):
        for name in set(_PRIVATE_VARIABLE.findall(text)):
            text = re.sub(rf"(?<![\w$]){re.escape(name)}(?![\w$])", f"{name}${number}", text)
        renamed.append(text)
    return write(parse("\n".join(renamed)))


def pack_params(arguments: Iterable[Any]) -> tuple[bytes, ...]:
    """The bytes of each flat parameter, as cuda.core lays out the bools, integers and ctypes that Numba gives it."""
    return tuple(_pack(argument) for argument in arguments)


def _pack(argument: Any) -> bytes:
    if isinstance(argument, bool):
        return bytes([argument])
    if isinstance(argument, int):
        return (argument % 2**64).to_bytes(8, "little")
    return bytes(memoryview(argument))


def free_unused_memory() -> None:
    """Free the memory of arrays that have gone, which Numba, PyTorch and CuPy all hold on to."""
    with contextlib.suppress(Exception):  # after a fault, or in a library that was never started
        cuda.current_context().memory_manager.deallocations.clear()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()


def cache_function_lookups() -> contextlib.AbstractContextManager[object]:
    """Skip Numba's lookup of its context at every launch, which saves about what watching one costs."""
    look_up, current = codegen.CUDACodeLibrary.get_cufunc, driver.binding.cuCtxGetCurrent
    known: dict[tuple[object, int], object] = {}

    def get_function(library: object) -> object:
        if (function := known.get((library, int(current()[1])))) is None:
            function = known[library, int(current()[1])] = look_up(library)  # which gives a new thread its context
        return function

    return mock.patch.object(codegen.CUDACodeLibrary, "get_cufunc", get_function)


@functools.cache
def adapt_numba() -> None:
    """Make Numba fit to be captured, for the rest of this process."""
    add_line_info()
    _keep_context()
    _explain_lost_pointers()
    # A kernel from the disk cache has no Python function, and perhaps no line information.
    dispatcher.CUDADispatcher.enable_caching = lambda _: None


def _keep_context() -> None:
    """Have `cuda.close()` and `reset()` only wait: they would destroy the context of the captured launches."""
    devices._Runtime.reset = driver.Device.reset = driver.Context.reset = lambda _: cuda.synchronize()


def _explain_lost_pointers() -> None:
    """Explain that a slice of a mapped or managed array has no device pointer, where Numba fails on None."""

    def view(array: Any) -> Any:
        if not hasattr(array, "gpu_data"):
            raise WorkbenchError(
                "Numba cannot give a kernel a slice or copy of a mapped or managed array. "
                "Slice cuda.as_cuda_array(array) instead"
            )
        return devicearray.DeviceNDArrayBase._strided_memory_view_shim.func(array)

    for kind in (devicearray.MappedNDArray, devicearray.ManagedNDArray):
        kind._strided_memory_view_shim = property(view)
