"""Compiles an edited kernel with numba-cuda-mlir, in the process of `capture/source_compiler.py`."""

from typing import Any

from numba_cuda_mlir import cuda  # noqa: F401  (so that each forked child has it)
from numba_cuda_mlir.numba_cuda.cudadrv import devices

from workbench.capture.editable import CompiledSource
from workbench.capture.linked_cubins import find_registered_source
from workbench.capture.mlir.links import watch_links
from workbench.capture.mlir.specialisation import PARTS

__all__ = ["PARTS", "compile_device_function", "compile_kernel", "prepare"]


def prepare(context: object) -> None:
    """Stand a context in for the GPU's. Nothing is compiled yet, since a fork would lose MLIR's threads."""
    devices._runtime.get_or_create_context = lambda *_: context
    watch_links()


def compile_device_function(jitted: Any, signature: Any) -> None:
    """Compile a device function for a signature that its decorator gave."""
    jitted.compile_device(signature.args)


def compile_kernel(jitted: Any, argument_types: tuple[Any, ...]) -> CompiledSource:
    """Compile a dispatcher's kernel without loading it."""
    metadata = jitted.compile(argument_types).metadata
    if not (source := find_registered_source(bytes(metadata["cubin"]))):
        return CompiledSource(error="its link was not seen")
    return CompiledSource(source.read_ptx(), metadata["func_name"], source.max_registers)
