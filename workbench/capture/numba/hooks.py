"""Hands Numba's launches to `LaunchHooks`, and notes its compilations and its copies of host arrays."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast
from unittest import mock

from numba.cuda import dispatcher, vectorizers
from numba.cuda.cudadrv import devicearray

from workbench.analysis.kernel.occupancy import explain_register_refusal
from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.hooks import LaunchHooks, WatchedKernel
from workbench.capture.launch import CapturedKernel
from workbench.capture.numba.arguments import Arguments, Growth
from workbench.capture.numba.calls import describe_call
from workbench.capture.numba.checking import forget_checked_kernels, prepare_check, watch_memory
from workbench.capture.numba.compiled import (
    cache_function_lookups,
    export_binary,
    has_tables,
    locate_set_up_variables,
    running_ptx,
)
from workbench.capture.numba.driver_patches import replace_driver_function, watch_driver_function
from workbench.capture.numba.specialisation import NumbaSpecialisation
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device, LoadedKernel
from workbench.model.profile import Resources, Shape

_COPY_FUNCTIONS = [f"cuMemcpy{way}{form}" for way in ("HtoD", "DtoH", "DtoD") for form in ("", "Async")]


class _NumbaKernel(WatchedKernel):
    """A kernel of Numba's. A call's `params` are its flat arguments, and its `stream` is cuda.core's."""

    def __init__(self, device: Device, frame: dict[str, Any], params: Sequence[Any]) -> None:
        """Describe it, given the local variables of `_Kernel.launch`."""
        kernel, function, config = frame["self"], frame["cufunc"], frame["config"]
        self.device, self.kernel, self.function, self.arguments = device, kernel, function, _arguments_of(kernel)
        growth = Growth(self.arguments, params)
        library = kernel._codelibrary
        original: LoadedKernel
        if isinstance(device, Gpu):
            resources = Resources(function.attrs.regs, function.attrs.shared, function.attrs.local)
            original = device.adopt(int(function.handle), resources)
        else:
            original = function.loaded
        captured = CapturedKernel(
            entry=kernel.entry_name,
            name=kernel.py_func.__name__,
            signature=self.arguments.signature,
            shape=Shape(config.grid, config.block, config.shmem_size),
            resources=original.resources,
            max_registers=library._max_registers,
            ptx=functools.partial(running_ptx, library),
            binary=None,
            has_tables=has_tables(library),
            array_sizes=growth.array_sizes,  # which that keeps up to date
        )
        super().__init__(captured, original, growth)

    def describe(self, params: Sequence[Any], stream: Any) -> Call:
        return describe_call(self.kernel, self.arguments, params, int(stream.handle))

    def describe_specialisation(self) -> NumbaSpecialisation:
        """Describe it for `gpuwb fix`, during a launch."""
        return NumbaSpecialisation(self.kernel, self.arguments)

    def export(self) -> None:
        self.captured.binary = export_binary(self.device, self.original, self.kernel._codelibrary)

    def locate_variables(self) -> dict[str, range]:
        return locate_set_up_variables(self.original, self.kernel._codelibrary)

    def prepare_check(self, call: Call) -> LaunchToCheck:
        return prepare_check(self.kernel, self.function, self.captured.shape, call)


class NumbaHooks:
    """The patches that report to a `LaunchHooks`."""

    def __init__(self, hooks: LaunchHooks) -> None:
        self._hooks, self._device = hooks, hooks.device
        self._uploaded = False  # a host array may be among the next launch's arguments
        self._ufunc_inputs: dict[str, int] = {}  # the bytes of each host array that a ufunc copied for the next launch

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Patch Numba inside this context."""
        observer, checker = self._hooks.observer, self._hooks.checker

        def on_compile(compile: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            with observer.compiling():
                return compile(*arguments, **options)

        def on_host_array(view: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            self._uploaded = True
            observer.transferring()
            return view(*arguments, **options)

        def on_ufunc_input(
            to_device: Callable[..., Any], ufunc: Any, array: Any, *arguments: Any, **options: Any
        ) -> Any:
            if getattr(array, "size", 0) > 1 and any(array.strides):  # not a scalar, nor one that was broadcast
                self._ufunc_inputs[f"host input {len(self._ufunc_inputs) + 1}"] = array.nbytes
                self._uploaded = True
            return to_device(ufunc, array, *arguments, **options)

        with (
            mock.patch.object(dispatcher, "launch", self._on_launch(dispatcher.launch)),
            cache_function_lookups() if isinstance(self._device, Gpu) else contextlib.nullcontext(),
            _wrap(dispatcher.CUDADispatcher, "compile", on_compile),
            _wrap(dispatcher.CUDADispatcher, "compile_device", on_compile),
            _wrap(devicearray, "_make_strided_memory_view", on_host_array),
            _wrap(vectorizers.CUDAUFuncMechanism, "to_device", on_ufunc_input),
            _wrap(vectorizers._CUDAGUFuncCallSteps, "to_device", on_ufunc_input),
            replace_driver_function("cuProfilerStart", functools.partial(observer.profiling, True)),
            replace_driver_function("cuProfilerStop", functools.partial(observer.profiling, False)),
            contextlib.ExitStack() as patches,
        ):
            for name in _COPY_FUNCTIONS if isinstance(self._device, Gpu) else ():
                patches.enter_context(watch_driver_function(name, lambda *_: observer.transferring()))
            if checker:
                patches.enter_context(watch_memory(checker))
            yield

    def _on_launch(self, launch: Callable[..., None]) -> Callable[..., None]:
        """Wrap cuda.core's `launch`, which `_Kernel.launch` calls. This runs for every launch, so keep it short."""
        hooks = self._hooks
        known = cast(dict[object, _NumbaKernel], hooks.watched)

        def on_launch(stream: Any, config: Any, function: Any, *params: Any) -> None:
            if hooks.asking and not hooks.admits():
                self._ufunc_inputs = {}
                launch(stream, config, function, *params)
                return
            key = id(function), config.grid, config.block, config.shmem_size
            watched = known.get(key) or hooks.watch(key, _NumbaKernel(self._device, sys._getframe(1).f_locals, params))
            if hooks.call_log:
                hooks.call_log.note(watched.kernel, watched.describe_specialisation, watched, params, stream)
            if self._uploaded:
                self._uploaded = False
                inputs, self._ufunc_inputs = self._ufunc_inputs, {}
                if arrays := inputs or watched.arguments.on_host(sys._getframe(1).f_locals["args"]):
                    watched.captured.host_arrays |= arrays
                    watched.captured.host_calls += 1
            try:
                hooks.launch(watched, params, stream, launch, (stream, config, function, *params))
            except Exception as error:
                self._explain_refusal(error, watched.captured)
                raise

        return on_launch

    def _explain_refusal(self, error: Exception, captured: CapturedKernel) -> None:
        """Add a note if a launch had too many registers: the driver does not say which resource it lacked."""
        threads, registers = captured.shape.threads_per_block, captured.resources.registers
        if not isinstance(self._device, Gpu):
            return
        if sentence := explain_register_refusal(self._device.info, threads, registers):
            error.add_note(f"gpuwb: {sentence}")


_arguments_of = functools.lru_cache(maxsize=64)(Arguments)


def forget_numbas_kernels() -> None:
    """Empty the caches that refer to the program's kernels."""
    for cache in (_arguments_of, running_ptx, has_tables):
        cache.cache_clear()
    forget_checked_kernels()


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[object]:
    """Patch a function with a wrapper, which gets the original before its arguments."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))
