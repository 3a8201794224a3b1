"""Pickles a function that has no file, with the kernels, globals and arrays that it uses, as they are now.

The front end never imports Numba. It knows Numba's objects by the names of their classes, and reads a device array
through the Numba that the user's own cells have imported. `capture/numba/cells.py` makes them again.
"""

import contextlib
import marshal
import operator
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import IO, Any

import cloudpickle  # type: ignore[import-untyped]
import msgspec
import numpy as np

from workbench.api.cells import LiveCell, find_cell, get_shell
from workbench.capture.user_code import is_user_file
from workbench.model.errors import UsageError
from workbench.protocol.pickled_function import BUFFERS_SUFFIX, PICKLES_SUFFIX, FunctionHeader

_CHUNK_BYTES = 1 << 26


def pickle_function(function: Callable[..., object], path: Path) -> None:
    """Write a function to this file and two beside it, for `recorder/notebook/function.py` to read."""
    try:
        with path.with_suffix(PICKLES_SUFFIX).open("wb") as file:
            pickler = _dump(function, file)
        buffers = list(_merge_spans(pickler.spans))
        with path.with_suffix(BUFFERS_SUFFIX).open("wb") as file:
            _write_device_memory(buffers, file)
        environment = sys.prefix, sys.base_prefix
        header = FunctionHeader(
            python=sys.version_info[:2],
            import_path=[str(entry) for entry in sys.path if not any(map(Path(entry).is_relative_to, environment))],
            sources={cell.path: cell.text for cell in pickler.cells},
            buffers=[(span.start, len(span)) for span in buffers],
        )
        path.write_bytes(msgspec.msgpack.encode(header))
    except OSError as error:
        raise UsageError(
            f"cannot copy the function's arrays to {path.parent.parent}: {error.strerror}. TMPDIR chooses that folder"
        ) from None


def _dump(function: Callable[..., object], file: IO[bytes]) -> "_Pickler":
    """Pickle a function, and return the pickler, which knows what else must go with it."""
    pickler = _Pickler(file)
    try:
        pickler.dump(function)
        pickler.dump(pickler.signatures)
    except (OSError, UsageError):
        raise
    except Exception as error:  # any object's own way of pickling may raise anything
        culprit = _name_unpicklable_variable(pickler) or "something that it uses"
        raise UsageError(
            f"the function runs in a process of its own, and {culprit} "
            f"cannot be copied there: {error}. Make that inside the function"
        ) from None
    return pickler


class _Rebuilder:
    """Stands in a pickle for a function of `capture/numba/cells.py`, which this process must not import."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self) -> None:
        """Do nothing. Pickle only requires that it can be called."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"workbench.capture.numba.cells:{self._name}",)


class _DeviceAddress(int):
    """An address on the device, which the unpickler turns into the memory that has taken its place."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Adds Numba's objects to what cloudpickle knows, and names each cell's code by its prompt."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.cells: set[LiveCell] = set()
        self.spans: list[range] = []  # the addresses of each device array
        self.signatures: list[tuple[object, list[object], bool]] = []  # which Numba's own pickle forgets
        self.functions: list[FunctionType] = []
        self._shell = get_shell()

    def persistent_id(self, item: object) -> int | None:
        return int(item) if type(item) is _DeviceAddress else None

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, CodeType):
            return self._reduce_code(item)
        if item is self._shell:
            raise UsageError("the function runs outside IPython, so it cannot use magics, ! commands or get_ipython")
        if isinstance(item, FunctionType):
            self.functions.append(item)
        elif type(item) is np.ndarray and _is_pinned(item):
            return _Rebuilder("make_pinned_array"), (item.copy(order="K"),)
        elif type(item).__module__.startswith("numba.") and not isinstance(item, type):
            return _find_importable_name(item) or self._reduce_numba_object(item)
        return super().reducer_override(item)

    def _reduce_code(self, code: CodeType) -> Any:
        if cell := find_cell(code):
            self.cells.add(cell)
            code = _move_code(code, cell)
        return marshal.loads, (marshal.dumps(code),)  # cloudpickle would drop its file name

    def _reduce_numba_object(self, item: Any) -> Any:
        """Reduce an object whose own pickle would fail, or would lose what decides how a kernel runs."""
        match type(item).__name__:
            case "CUDADispatcher" if not item._can_compile and item.overloads:
                self.signatures.append((item, [each.signature for each in item.overloads.values()], item.specialized))
            case "_CustomPickled":  # a dispatcher's parts, which Numba would give to a pickler of its own
                return item._reduce()
            case "DeviceNDArray":
                address = item.__cuda_array_interface__["data"][0]
                self.spans.append(_find_span(address, item))
                start = _DeviceAddress(address) if item.size else None
                return _Rebuilder("make_device_array"), (start, item.shape, item.strides, item.dtype, item.stream)
            case "Stream":
                return _Rebuilder("make_stream"), (int(item),)
            case "_LaunchConfiguration" if int(item.stream.handle):
                raise pickle.PicklingError("it is a launch that was configured with a stream")
            case "MappedNDArray" | "ManagedNDArray":
                raise pickle.PicklingError("it is a mapped or managed array")
            # The rest are those of Numba's simulator, which NUMBA_ENABLE_CUDASIM chooses.
            case "FakeCUDAKernel":
                return _Rebuilder("make_kernel"), (item.fn, item._device, item._fastmath)
            case "stream":
                return _Rebuilder("make_stream"), (None,)
            case "FakeCUDAArray":
                return _Rebuilder("copy_to_device"), (item._ary,)
        return NotImplemented


def _move_code(code: CodeType, cell: LiveCell) -> CodeType:
    """Give code, and that inside it, its cell's name and the line numbers that Jupyter shows."""
    constants = tuple(_move_code(each, cell) if isinstance(each, CodeType) else each for each in code.co_consts)
    first_line = code.co_firstlineno + cell.lines_removed
    return code.replace(co_filename=cell.path, co_firstlineno=first_line, co_consts=constants)


def _find_importable_name(item: object) -> Any:
    """Reduce a module's kernel or intrinsic to its name, as pickle does a module's function. Else return None."""
    module, name = getattr(item, "__module__", None), getattr(item, "__name__", None)
    if isinstance(name, str) and module != "__main__" and getattr(sys.modules.get(module or ""), name, None) is item:
        return pkgutil.resolve_name, (f"{module}:{name}",)
    return None


def _is_pinned(array: Any) -> bool:
    """Whether a NumPy array is from `cuda.pinned_array`, whose copies to the device are faster."""
    while isinstance(array, np.ndarray):
        array = array.base
    return type(array).__name__ == "PinnedMemory"


def _find_span(address: int, array: Any) -> range:
    """Return the addresses from a device array's lowest byte to its highest."""
    if not array.size:
        return range(0)
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides, strict=True)]
    below, above = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    return range(address + below, address + above + array.dtype.itemsize)


def _merge_spans(spans: list[range]) -> Iterator[range]:
    """Join the spans that overlap, so that views of one array stay views of one array."""
    merged = range(0)
    for span in sorted(filter(None, spans), key=operator.attrgetter("start")):
        if span.start < merged.stop:
            merged = range(merged.start, max(merged.stop, span.stop))
            continue
        if merged:
            yield merged
        merged = span
    if merged:
        yield merged


def _write_device_memory(buffers: list[range], file: IO[bytes]) -> None:
    if not buffers:
        return
    cuda = sys.modules["numba.cuda"]
    cuda.synchronize()
    for buffer in buffers:
        for start in buffer[::_CHUNK_BYTES]:
            size = min(_CHUNK_BYTES, buffer.stop - start)
            layout = {"shape": (size,), "typestr": "|u1", "data": (start, False), "version": 3}
            file.write(cuda.from_cuda_array_interface(layout).copy_to_host())


def _name_unpicklable_variable(failed: _Pickler) -> str | None:
    """Name the variable that could not be pickled. The functions that were reached last are searched first."""
    for function in reversed(failed.functions):
        is_inner = "<" in function.__qualname__ and is_user_file(function.__code__.co_filename)
        if function.__module__ != "__main__" and not is_inner:  # it is a library's, or went by its name alone
            continue
        for name, value in _list_variables(function, function.__code__):
            try:
                with Path(os.devnull).open("wb") as nowhere:
                    _Pickler(nowhere).dump(value)
            except Exception:
                return f"the variable {name}, which {function.__name__} uses,"
    return None


def _list_variables(function: FunctionType, code: CodeType) -> Iterator[tuple[str, object]]:
    """List the globals and the enclosing function's variables that this code of a function may use."""
    if code is function.__code__:
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it has no value yet
                yield name, cell.cell_contents
    yield from ((name, function.__globals__[name]) for name in code.co_names if name in function.__globals__)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_variables(function, constant)
