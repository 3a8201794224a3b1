"""Remembers the PTX that goes into each cubin that numba-cuda-mlir links."""

import contextlib
import functools
from importlib import import_module
from typing import Any

from workbench.capture.kernel_sources import KernelSource
from workbench.capture.linked_cubins import register_cubin
from workbench.model.errors import Unsupported
from workbench.model.profile import NUMBA_MLIR
from workbench.ptx.cubin import read_ptxas_options
from workbench.ptx.linking import link
from workbench.ptx.ptxas_options import with_options


def watch_links() -> None:
    """Register each cubin that is linked from now on."""
    linker_class = import_module("numba_cuda_mlir.numba_cuda.cudadrv.driver")._Linker
    complete = linker_class.complete

    def link_and_register(linker: Any) -> Any:
        code = complete(linker)
        with contextlib.suppress(AttributeError):  # in a version whose internals differ
            cubin = bytes(code.code)
            read_ptx = functools.cache(functools.partial(_read_ptx_with_options, linker, cubin))
            register_cubin(cubin, KernelSource(NUMBA_MLIR, read_ptx, linker.max_registers or None))
        return code

    linker_class.complete = link_and_register


def _read_ptx_with_options(linker: Any, cubin: bytes) -> str:
    try:
        ptx, options = read_linked_ptx(linker), read_ptxas_options(cubin)
        if len(options) == 1 and not _has_lto(linker):  # before CUDA 13 a cubin records only its GPU
            options += "-c", f"-O{linker._optimization_level}"
    except Unsupported:
        raise
    except Exception as error:  # nvJitLink's errors have no base class of their own
        raise Unsupported(f"numba-cuda-mlir did not give its PTX ({type(error).__name__})") from error
    return with_options(ptx, options)


def _has_lto(linker: Any) -> bool:
    return any(item.code_type == "ltoir" for item in linker._object_codes)


def read_linked_ptx(linker: Any) -> str:
    """Return a link's PTX, after any link-time optimisation. The functions of a linked binary stay `.extern`."""
    texts = [_decode(item.code) for item in reversed(linker._object_codes) if item.code_type == "ptx"]
    if _has_lto(linker):
        optimiser = linker.recreate_with_lto(lto=True, ltoir_only=True)
        optimiser.additional_flags = ["-ptx"]
        texts.insert(0, _decode(optimiser.get_linked_ptx()))
    return link(texts)


def _decode(code: str | bytes) -> str:
    return (code if isinstance(code, str) else bytes(code).decode()).rstrip("\0")
