"""What Numba compiled (the PTX that really runs, and its parameters), and the changes that capture makes to Numba."""

import contextlib
import functools
import re
import threading
import warnings
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, Literal
from unittest import mock

from numba import cuda
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devicearray, devices, driver
from numba.cuda.cudadrv.linkable_code import CUSource, LinkableCode, PTXSource
from numba.cuda.descriptor import cuda_target

from workbench.capture.launch import locate_variables
from workbench.capture.numba.line_info import add_line_info
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Binary, Device, LoadedKernel
from workbench.model.errors import WorkbenchError
from workbench.ptx.linking import link, list_plain_variables
from workbench.ptx.parser import parse

_EXTERN = re.compile(r"\.extern\s+\.(?:func|global|const)\b")


@functools.lru_cache(maxsize=64)
def running_ptx(library: Any) -> str:
    """The PTX behind a code library's binary, with that of the files linked to it. `inspect_asm` is not that.

    The functions of a linked binary have no PTX, so they stay `.extern`.
    """
    with warnings.catch_warnings():
        if library._cubin_cache:  # Numba's own link has shown the compiler's warnings
            warnings.simplefilter("ignore")
        warnings.filterwarnings("ignore", "(?s)Not adding .* not optimizable at link time")
        return link(_list_modules(library))


def _list_modules(library: Any) -> list[str]:
    """List the modules of PTX that make up a code library, with the kernel's own first."""
    sources, ptx_files = list_linked_files(library, "cu"), list_linked_files(library, "ptx")
    linked_ptx = _read_ptx(library, ptx_files)
    # Link-time optimisation to PTX cannot see linked PTX, so it would drop the CUDA C that only that calls.
    if library._lto and not (sources and any(map(_EXTERN.search, linked_ptx))):
        return [library.get_lto_ptx().rstrip("\0"), *linked_ptx]
    return [*library.get_asm_strs(), *linked_ptx, *_read_ptx(library, sources)]


def _read_ptx(library: Any, files: Iterable[Any]) -> list[str]:
    """Read linked files of PTX, or compile those of CUDA C, as Numba's link does."""
    texts = []
    for file in files:
        linker = driver._Linker(cc=library._ensure_cc(None), lto=False)
        linker.add_file_guess_ext(file)
        [added] = linker._object_codes
        texts.append(added.code if isinstance(added.code, str) else bytes(added.code).decode())
    return texts


def list_linked_files(library: Any, kind: Literal["cu", "ptx", "binary"]) -> list[Any]:
    """List the paths and `LinkableCode` objects of one kind that are linked to a code library, in order of name."""

    def find_kind(file: Any) -> str:
        if isinstance(file, LinkableCode):
            return {CUSource.kind: "cu", PTXSource.kind: "ptx"}.get(file.kind, "binary")
        return {".cu": "cu", ".ptx": "ptx"}.get(PurePath(str(file)).suffix, "binary")

    return sorted((file for file in library._linking_files if find_kind(file) == kind), key=name_linked_file)


def name_linked_file(file: Any) -> str:
    """Name a linked file, without its folder."""
    return PurePath(file.name if isinstance(file, LinkableCode) else str(file)).name


def export_binary(device: Device, kernel: LoadedKernel, library: Any) -> Binary | None:
    """Return the binary that ran on a GPU."""
    return device.export(kernel, bytes(library.get_cubin().code)) if isinstance(device, Gpu) else None


def locate_set_up_variables(kernel: LoadedKernel, library: Any) -> dict[str, range]:
    """Find the variables of a library's module that a set-up callback of the user's may have set."""
    plain = list_plain_variables(parse(running_ptx(library))) if has_user_setup(library) else []
    return locate_variables(kernel, {variable.name: variable.size_bytes for variable in plain})


def has_user_setup(library: Any) -> bool:
    """Whether the user linked code with a set-up callback. Numba's own only warn, or start its allocator's counts."""
    return any(not callback.__module__.startswith("numba.") for callback in library._setup_functions)


@functools.lru_cache(maxsize=64)
def has_tables(library: Any) -> bool:
    """Whether a global NumPy array was compiled into a code library."""
    return any("_cudapy_cmem" in text for text in library.llvm_strs)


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


def load_numbas_registries() -> None:
    """Load the implementations that Numba would load at its first compilation, so that they can be frozen too."""
    cuda_target.typing_context.refresh()
    cuda_target.target_context.refresh()


def _keep_context() -> None:
    """Have `cuda.close()` and `reset()` keep the context, which holds the captured launches.

    They only wait for the GPU, and call the teardown callbacks of linked code.
    """

    def reset(owner: object) -> None:
        cuda.synchronize()
        for module in list(cuda.current_context().modules.values()):
            while module.teardown_functions:  # emptied, since Numba would call them again at exit
                module.teardown_functions.pop(0)(module.object_code)

    def close(owner: object) -> None:
        if threading.current_thread() is threading.main_thread():
            reset(owner)
        else:  # in which Numba destroys nothing
            cuda.synchronize()

    driver.Device.reset = driver.Context.reset = reset
    devices._Runtime.reset = close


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
