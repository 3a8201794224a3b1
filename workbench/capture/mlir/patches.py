"""Runs numba-cuda-mlir on the emulator, and tells the driver's hooks what only that compiler knows.

Its launcher is C++, and reaches the fake driver through `c_interface.py`. gpuwb never imports it: these patches are
made when the program does.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from workbench.capture.call import Argument, span
from workbench.capture.call_details import CallDetails, call_details
from workbench.capture.fake_driver.c_interface import take_failure
from workbench.capture.fake_driver.core import FakeDevice, Stream
from workbench.capture.fake_driver.errors import CallFailed
from workbench.capture.fake_driver.images import ModuleSource, register_cubin
from workbench.capture.signatures import name_arguments, number_repeats, write_signature
from workbench.capture.specialisation import Specialisation
from workbench.capture.user_code import is_user_file
from workbench.model.profile import NUMBA_MLIR
from workbench.ptx.linking import link
from workbench.system.imports import call_when_imported


def adapt_mlir_when_imported() -> None:
    """Patch numba-cuda-mlir for the rest of this process, as soon as the program has imported it."""
    call_when_imported("numba_cuda_mlir.descriptor", _adapt)


def _import(name: str) -> Any:
    return import_module(f"numba_cuda_mlir.{name}")


def _adapt() -> None:
    driver, descriptor = _import("numba_cuda.cudadrv.driver"), _import("descriptor")
    driver.ExperimentalDevice, driver.ExperimentalStream = FakeDevice, Stream
    if not _import("numba_cuda.core.config").DISABLE_CUDA:  # it may have looked for a driver before this was loaded
        vars(driver.driver).update(is_initialized=False, initialization_error=None)
    # A kernel from the disk cache has no line information, and its PTX would not be seen.
    descriptor.MLIRDispatcher.enable_caching = lambda _: None
    _wrap(descriptor.MLIRDispatcher, "__init__", _add_line_info)
    watch_links()
    _wrap(descriptor._ArgMarshaller, "_launch", _launch_with_details)


def watch_links() -> None:
    """Register each cubin that is linked from now on, with its PTX."""
    _wrap(_import("numba_cuda.cudadrv.driver")._Linker, "complete", _link_and_register)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a method with a wrapper, which gets the original before its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))


def _add_line_info(initialise: Callable[..., None], dispatcher: Any, *arguments: Any, **options: Any) -> None:
    initialise(dispatcher, *arguments, **options)
    if not dispatcher.targetoptions.get("debug"):  # which has lines already
        dispatcher.targetoptions["lineinfo"] = True


def _link_and_register(complete: Callable[[Any], Any], linker: Any) -> Any:
    """Link a cubin, and remember the PTX that went into it."""
    code = complete(linker)
    read_ptx = functools.cache(functools.partial(read_linked_ptx, linker))
    register_cubin(bytes(code.code), ModuleSource(read_ptx, NUMBA_MLIR, linker.max_registers or None))
    return code


def read_linked_ptx(linker: Any) -> str:
    """Return a link's PTX, after any link-time optimisation. The functions of a linked binary stay `.extern`."""
    texts = [_decode(item.code) for item in reversed(linker._object_codes) if item.code_type == "ptx"]
    if any(item.code_type == "ltoir" for item in linker._object_codes):
        optimiser = linker.recreate_with_lto(lto=True, ltoir_only=True)
        optimiser.additional_flags = ["-ptx"]
        texts.insert(0, _decode(optimiser.get_linked_ptx()))
    return link(texts)


def _decode(code: str | bytes) -> str:
    return (code if isinstance(code, str) else bytes(code).decode()).rstrip("\0")


def _launch_with_details(launch: Callable[..., Any], marshaller: Any, kinds: Any, flat: Any, values: Any = None) -> Any:
    """Launch with the call's details at hand. An error that C could not carry, such as Ctrl-C, is raised again."""
    # The arguments before any was copied. A wrapper round `_call_impl` would be blamed for the compiler's warnings.
    given = sys._getframe(2).f_locals.get("args", ())
    token = call_details.set(functools.partial(_describe, marshaller._dispatcher, kinds, values or flat, given))
    take_failure()
    try:
        return launch(marshaller, kinds, flat, values)
    except Exception:
        if (failure := take_failure()) and not isinstance(failure, CallFailed):
            raise failure from None
        raise
    finally:
        call_details.reset(token)


def _describe(dispatcher: Any, kinds: Sequence[Any], values: Sequence[Any], given: Sequence[object]) -> CallDetails:
    """Describe a call, given its arguments as they are launched and as the program gave them."""
    function = dispatcher.py_func
    names = name_arguments(function, len(values))
    arrays = [(name, array) for name, value in zip(names, values, strict=True) for array in _list_arrays(value)]
    sizes = [int(np.prod(array["shape"])) for _, array in arrays]
    plain = (value.value if hasattr(value, "to_device") and hasattr(value, "value") else value for value in given)
    return CallDetails(
        function.__name__,
        write_signature(kinds, _import("numba_cuda.types")),
        arguments=[_locate(name, array) for name, array in arrays],
        array_sizes=dict(zip(number_repeats([name for name, _ in arrays]), sizes, strict=True)),
        host_arrays={
            name: item.nbytes for name, item in zip(names, plain, strict=False) if isinstance(item, np.ndarray)
        },
        has_tables=_reads_tables(function, set()),
        specialise=functools.partial(_describe_specialisation, dispatcher),
    )


def _describe_specialisation(dispatcher: Any, entry: str) -> Specialisation:
    from workbench.capture.mlir.specialisation import MlirSpecialisation

    return MlirSpecialisation(dispatcher, entry)


def _reads_tables(function: Any, seen: set[object]) -> bool:
    """Whether a function, or one that it calls, names a NumPy array outside itself, which is then compiled in."""
    seen.add(function)
    names = function.__code__.co_names
    values = [function.__globals__.get(name) for name in names]
    values += inspect.getclosurevars(function).nonlocals.values() if function.__closure__ else ()
    for value in values:  # which grows
        if isinstance(value, np.ndarray):
            return True
        if isinstance(value, tuple):
            values += value
        elif (
            isinstance(value, ModuleType)
            and value not in seen
            and is_user_file(getattr(value, "__file__", None) or "<")
        ):
            seen.add(value)
            values += map(vars(value).get, names)
        elif (called := getattr(value, "py_func", None)) and called not in seen and _reads_tables(called, seen):
            return True
    return False


def _list_arrays(value: Any) -> Iterator[dict[str, Any]]:
    """Yield the CUDA array interface of an argument, or of each array in a tuple."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _list_arrays(item)
    elif interface := getattr(value, "__cuda_array_interface__", None):
        yield interface


def _locate(name: str, array: dict[str, Any]) -> Argument:
    """Find the memory that an array covers."""
    dtype, shape = np.dtype(array["typestr"]), array["shape"]
    strides = array.get("strides") or [dtype.itemsize * int(np.prod(shape[at + 1 :])) for at in range(len(shape))]
    return Argument(
        name, span(array["data"][0], shape, strides, dtype.itemsize), dtype.name if dtype.kind in "biufc" else ""
    )
