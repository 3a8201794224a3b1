"""Describes a launch of numba-cuda-mlir's for the driver's hooks, which know only its bytes."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Sequence
from importlib import import_module
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from workbench.capture.call import Argument, span
from workbench.capture.call_details import CallDetails
from workbench.capture.signatures import name_arguments, number_repeats, write_signature
from workbench.capture.specialisation import Specialisation
from workbench.capture.user_code import is_user_file


def describe_call(marshaller: Any, kinds: Sequence[Any], values: Sequence[Any], caller: FrameType) -> CallDetails:
    """Describe a call, given its arguments as they are launched, and the frame of the marshaller's `_call_impl`."""
    dispatcher = marshaller._dispatcher
    # The arguments before any was copied. A wrapper round `_call_impl` would be blamed for the compiler's warnings.
    given = caller.f_locals.get("args", ())
    function = dispatcher.py_func
    names = name_arguments(function, len(values))
    arrays = [(name, array) for name, value in zip(names, values, strict=True) for array in _list_arrays(value)]
    sizes = [int(np.prod(array["shape"])) for _, array in arrays]
    plain = (value.value if hasattr(value, "to_device") and hasattr(value, "value") else value for value in given)
    return CallDetails(
        function.__name__,
        write_signature(kinds, import_module("numba_cuda_mlir.numba_cuda.types")),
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
        return
    with contextlib.suppress(AttributeError, RuntimeError, TypeError):  # PyTorch refuses for some tensors
        yield value.__cuda_array_interface__


def _locate(name: str, array: dict[str, Any]) -> Argument:
    """Find the memory that an array covers."""
    dtype, shape = np.dtype(array["typestr"]), array["shape"]
    strides = array.get("strides") or [dtype.itemsize * int(np.prod(shape[at + 1 :])) for at in range(len(shape))]
    return Argument(
        name, span(array["data"][0], shape, strides, dtype.itemsize), dtype.name if dtype.kind in "biufc" else ""
    )
