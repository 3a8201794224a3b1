"""Carries a sample's kernel from the process that compiles it to the one that launches it, by pickling it."""

import contextlib
import pickle
from collections.abc import Iterable, Mapping
from typing import Any
from unittest import mock

from numba.cuda import dispatcher


def pack_kernel(jitted: Any, signature: str | None) -> bytes:
    """Compile and link a dispatcher's one kernel, and pickle it. It must be called inside `without_loading`."""
    if signature:
        jitted.compile(signature)
    [kernel] = jitted.overloads.values()
    library = kernel._codelibrary
    library.get_cubin()
    key = _describe_kernel(jitted.py_func, kernel.argtypes, jitted.targetoptions)
    return pickle.dumps((key, kernel, library.get_lto_ptx() if library._lto else None))


def without_loading() -> contextlib.AbstractContextManager[object]:
    """Compile kernels inside this context without loading them, which would need a GPU."""
    return mock.patch.object(dispatcher._Kernel, "bind", lambda _: None)


def using_kernels(packed: Iterable[bytes]) -> contextlib.AbstractContextManager[object]:
    """Inside this context, take one of these kernels in place of compiling its function with its types and options."""
    ready = {key: (kernel, lto_ptx) for key, kernel, lto_ptx in map(pickle.loads, packed)}
    compile_kernel = dispatcher._Kernel.__init__

    def take_or_compile(kernel: Any, function: Any, argument_types: Any, **options: Any) -> None:
        found = ready.pop(_describe_kernel(function, argument_types, options), None)
        if not found:
            compile_kernel(kernel, function, argument_types, **options)
            return
        compiled, lto_ptx = found
        vars(kernel).update(vars(compiled), py_func=function, argtypes=argument_types)
        if lto_ptx:
            kernel._codelibrary.get_lto_ptx = lambda: lto_ptx

    return mock.patch.object(dispatcher._Kernel, "__init__", take_or_compile)


def _describe_kernel(function: Any, argument_types: Any, options: Mapping[str, Any]) -> str:
    """Describe what a sample's kernel is compiled from, alike in every process. Its globals are constants."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    described = [
        _describe_kernel(item.py_func, (), item.targetoptions) if isinstance(item, dispatcher.CUDADispatcher) else item
        for item in closure
    ]
    return repr((function.__module__, function.__qualname__, described, argument_types, sorted(options.items())))
