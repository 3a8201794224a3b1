"""Tells the driver's hooks what only numba-cuda-mlir knows, and on the emulator points it at the fake driver.

Its launcher is C++, and reaches the fake driver through `c_interface.py`. gpuwb never imports it: these patches are
made when the program does, and what they need is imported only then.
"""

import contextlib
import functools
import sys
from importlib import import_module
from typing import Any

from workbench.capture.kernel_sources import add_source_finder
from workbench.system.imports import call_when_imported


def adapt_mlir_when_imported(is_emulated: bool) -> None:
    """Patch numba-cuda-mlir for the rest of this process, as soon as the program has imported it."""
    call_when_imported("numba_cuda_mlir.descriptor", _adapt_to_emulator if is_emulated else _adapt_to_gpu)


def _import(name: str) -> Any:
    return import_module(f"numba_cuda_mlir.{name}")


def _adapt_to_gpu() -> None:
    """Patch what can be patched. With a version whose internals differ, the kernels have no source or no names."""
    from workbench.capture.linked_cubins import find_registered_source

    for patch in _watch_compiler, _describe_launches:
        with contextlib.suppress(AttributeError, ImportError):
            patch()
    add_source_finder(lambda cubin, _: find_registered_source(cubin))


def _adapt_to_emulator() -> None:
    from workbench.capture.fake_driver.core import FakeDevice, Stream

    driver = _import("numba_cuda.cudadrv.driver")
    driver.ExperimentalDevice, driver.ExperimentalStream = FakeDevice, Stream
    if not _import("numba_cuda.core.config").DISABLE_CUDA:  # it may have looked for a driver before this was loaded
        vars(driver.driver).update(is_initialized=False, initialization_error=None)
    _watch_compiler()
    _raise_emulators_failures()
    _describe_launches()


def _watch_compiler() -> None:
    """Have each kernel compiled in this process, with line information, and its cubin registered."""
    from workbench.capture.mlir.links import watch_links

    watch_links()
    dispatcher_class = _import("descriptor").MLIRDispatcher
    initialise = dispatcher_class.__init__

    def add_line_info(dispatcher: Any, *arguments: Any, **options: Any) -> None:
        initialise(dispatcher, *arguments, **options)
        target_options = getattr(dispatcher, "targetoptions", {})
        if not target_options.get("debug"):  # which has lines already
            target_options["lineinfo"] = True

    dispatcher_class.__init__ = add_line_info
    # A kernel from the disk cache has no line information, and its PTX would not be seen.
    dispatcher_class.enable_caching = lambda _: None


def _describe_launches() -> None:
    """Set `call_details` round each launch. Nothing is worked out unless the hooks ask."""
    from workbench.capture.call_details import call_details
    from workbench.capture.mlir.details import describe_call

    marshaller_class = _import("descriptor")._ArgMarshaller
    launch = marshaller_class._launch
    if launch.__code__.co_argcount != 4:
        return

    def launch_with_details(marshaller: Any, kinds: Any, flat: Any, values: Any = None) -> Any:
        token = call_details.set(functools.partial(describe_call, marshaller, kinds, values or flat, sys._getframe(1)))
        try:
            return launch(marshaller, kinds, flat, values)
        finally:
            call_details.reset(token)

    marshaller_class._launch = launch_with_details


def _raise_emulators_failures() -> None:
    """Have a launch raise again an error that C could not carry, such as Ctrl-C."""
    from workbench.capture.fake_driver.c_interface import take_failure
    from workbench.capture.fake_driver.errors import CallFailed

    marshaller_class = _import("descriptor")._ArgMarshaller
    launch = marshaller_class._launch

    def launch_and_raise(marshaller: Any, kinds: Any, flat: Any, values: Any = None) -> Any:
        take_failure()
        try:
            return launch(marshaller, kinds, flat, values)
        except Exception:
            if (failure := take_failure()) and not isinstance(failure, CallFailed):
                raise failure from None
            raise

    marshaller_class._launch = launch_and_raise
