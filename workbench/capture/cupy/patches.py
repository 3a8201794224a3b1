"""Notes what each of CuPy's cubins was compiled from. What the program compiles, caches and runs stays as it is.

Every kind of kernel goes through `_compile_with_cache_cuda` in `cupy.cuda.compiler`, which makes a `function.Module`
and loads the cubin into it, whether that is new or from the disk cache.
"""

import contextlib
import functools
import hashlib
import sys
from types import ModuleType
from typing import Any

from workbench.capture.cupy.compilation import Compilation
from workbench.capture.cupy.pool import watch_allocations
from workbench.capture.kernel_sources import KernelSource, add_source_finder
from workbench.system.imports import call_when_imported

_compilations: dict[bytes, Compilation] = {}  # by the digest of the cubin


@functools.cache
def adapt_cupy_when_imported() -> None:
    """Adapt CuPy once the program has imported it."""
    call_when_imported("cupy", _adapt)


def _adapt() -> None:
    """Patch what can be patched. With a CuPy whose internals differ, the kernels have no source."""
    with contextlib.suppress(Exception):
        watch_allocations(sys.modules["cupy"])
    with contextlib.suppress(Exception):
        _watch_modules(sys.modules["cupy.cuda.compiler"])


def _watch_modules(compiler: Any) -> None:
    original = compiler.function.Module

    def load(module: object, cubin: bytes) -> None:
        with contextlib.suppress(Exception):
            _compilations[_digest(cubin)] = Compilation.from_frame(compiler, sys._getframe(1))
        original.load(module, cubin)

    function = ModuleType(compiler.function.__name__)  # a copy, so that only the compiler sees the subclass
    members = {"load": load, "__slots__": (), "__module__": original.__module__}
    vars(function).update(vars(compiler.function), Module=type("Module", (original,), members))
    compiler.function = function
    add_source_finder(_find_source)


def _find_source(cubin: bytes, entry: str) -> KernelSource | None:
    compilation = _compilations.get(_digest(cubin)) if _compilations else None
    return compilation.describe(cubin, entry) if compilation else None


def _digest(cubin: bytes) -> bytes:
    """Digest a cubin without its last zeros: CuPy drops one, and the driver is not told the length."""
    return hashlib.sha256(bytes(cubin).rstrip(b"\0")).digest()
