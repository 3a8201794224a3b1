"""Attaches the adapters of the compilers that are installed. No compiler is imported but numba-cuda."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, cast

from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device
from workbench.system.imports import call_when_imported

if TYPE_CHECKING:
    from workbench.capture.hooks import LaunchHooks
    from workbench.devices.emulator import Emulator
    from workbench.devices.gpu.cupti import Tracer


_is_python = True  # whether this process's program is
_adapts_mlir = False  # whether numba-cuda-mlir's launches will reach the hooks


def has_numba_cuda() -> bool:
    """Whether this process may use numba-cuda. If no Numba is installed, importing it gives the error that says so."""
    return _is_python and (_is_installed("numba_cuda") or not _is_installed("numba_cuda_mlir"))


@functools.cache
def _is_installed(package: str) -> bool:
    return find_spec(package) is not None


def attach_compilers(device: Device, is_python: bool = True, is_child: bool = False) -> None:
    """Make the compilers fit to be recorded, and point them at the emulator if that is the device.

    A program that is not Python gets no Numba, whose import would load NVIDIA's runtime ahead of the emulator's.
    """
    global _is_python, _adapts_mlir
    _is_python, _adapts_mlir = is_python, is_python and _is_installed("numba_cuda_mlir")
    if not isinstance(device, Gpu):
        _attach_to_emulator(cast("Emulator", device), is_child)
    else:
        _attach_to_gpu()
    import_adapters()


def import_adapters() -> None:
    """Import what recording will need, before the user's own files can stand in for any of its imports."""
    if has_numba_cuda():
        for name in "hooks", "isolation", "markers":
            import_module(f"workbench.capture.numba.{name}")


def preload_adapters() -> None:
    """Import them before the device is known, unless Numba would then load a real driver ahead of the emulator's."""
    if not _is_installed("numba_cuda_mlir"):
        import_adapters()


@functools.cache
def _attach_to_gpu() -> None:
    import_module("workbench.capture.gpu_driver.hooks")
    if _is_python:
        from workbench.capture.cupy.patches import adapt_cupy_when_imported
        from workbench.capture.mlir.patches import adapt_mlir_when_imported
        from workbench.capture.triton.patches import adapt_triton_when_imported

        adapt_cupy_when_imported()
        adapt_triton_when_imported()
        adapt_mlir_when_imported(is_emulated=False)
    if has_numba_cuda():
        from workbench.capture.numba.compiled import adapt_numba

        adapt_numba()


def _attach_to_emulator(device: "Emulator", is_child: bool) -> None:
    from workbench.capture.fake_driver import FakeDriver

    import_module("workbench.capture.driver_hooks")
    fake = FakeDriver(device)
    if _adapts_mlir:
        from workbench.capture.fake_driver.c_interface import load_fake_library
        from workbench.capture.mlir.patches import adapt_mlir_when_imported

        load_fake_library(fake)  # before Numba's import loads any real driver
        adapt_mlir_when_imported(is_emulated=True)
    if not has_numba_cuda():
        fake.install()
        return
    from workbench.capture.numba import fake_driver
    from workbench.capture.numba.compiled import adapt_numba, load_numbas_registries

    fake.install()
    fake_driver.install(fake)
    adapt_numba()
    if not is_child:  # where it is quick, since the imports are then frozen. On a GPU, a program may not use Numba
        load_numbas_registries()


@contextlib.contextmanager
def watch_launches(hooks: "LaunchHooks", tracer: "Tracer | None") -> Iterator[None]:
    """Have every compiler's launches reported inside this context."""
    with contextlib.ExitStack() as stack:
        if has_numba_cuda():
            from workbench.capture.numba.hooks import NumbaHooks

            stack.enter_context(NumbaHooks(hooks).recording())
        if not isinstance(hooks.device, Gpu):
            from workbench.capture.driver_hooks import watch_driver
            from workbench.capture.fake_driver import find_fake_driver

            if fake := find_fake_driver(hooks.device):
                stack.enter_context(watch_driver(fake, hooks))
        elif tracer:
            from workbench.capture.gpu_driver.hooks import watch_gpu_driver

            stack.enter_context(watch_gpu_driver(hooks, hooks.device, tracer))
        yield


def mark_indices() -> None:
    """Have the kernels that are compiled from now on mark each index with its axis, if their compiler can."""
    if has_numba_cuda():
        from workbench.capture.numba.markers import add_markers

        add_markers()
    if _adapts_mlir:
        _mark_mlir_when_imported()


@functools.cache
def _mark_mlir_when_imported() -> None:
    def add_notes() -> None:
        import_module("workbench.capture.mlir.lowering").add_notes()

    call_when_imported("numba_cuda_mlir.mlir_compiler", add_notes)


def forget_kernels() -> None:
    """Empty the caches that refer to the program's kernels, and through them to its global variables."""
    if has_numba_cuda():
        from workbench.capture.numba.hooks import forget_numbas_kernels

        forget_numbas_kernels()


def free_unused_memory() -> None:
    """Free the memory of arrays that have gone, which Numba, PyTorch and CuPy all hold on to."""
    with contextlib.suppress(Exception):  # after a fault, or in a library that was never started
        for name in "numba.cuda", "numba_cuda_mlir.cuda":
            if cuda := sys.modules.get(name):
                cuda.current_context().memory_manager.deallocations.clear()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()
        if cupy := sys.modules.get("cupy"):
            cupy.get_default_memory_pool().free_all_blocks()
