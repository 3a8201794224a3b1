"""Hands the launches that reach the fake driver to `LaunchHooks`, whichever compiler made their kernels."""

import contextlib
import dataclasses
import functools
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from workbench.capture.call import Argument, Call
from workbench.capture.call_details import CallDetails, call_details, find_arguments, note_details
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import parse_cached
from workbench.capture.checking.stored_pointers import NOT_FOLLOWED, follow_pointers, loads_pointers
from workbench.capture.fake_driver import FakeDriver
from workbench.capture.fake_driver.kernels import FakeKernel
from workbench.capture.fake_driver.modules import PtxCode
from workbench.capture.hooks import GROWTH, SMALL, GrowthWatcher, LaunchHooks, WatchedKernel
from workbench.capture.launch import CapturedKernel, locate_variables
from workbench.devices.emulator import Emulator
from workbench.model.errors import DeviceError
from workbench.model.names import demangle, name_and_signature
from workbench.model.profile import Shape
from workbench.ptx.linking import list_plain_variables
from workbench.ptx.syntax import Variable

_NUMBER_FORMATS = {
    "f32": "f",
    "f64": "d",
    **{sign + "32": "i" for sign in "bsu"},
    **{sign + "64": "q" for sign in "bsu"},
}
_LEAST_ADDRESS = 2**40


class _Growth(GrowthWatcher):
    """Notices a call whose buffers, or any of whose numbers, are much larger than before."""

    def __init__(self, params: Sequence[Variable]) -> None:
        numbers = ((at, item) for at, item in enumerate(params) if item.count is None and item.type in _NUMBER_FORMATS)
        self._formats = {at: struct.Struct(_NUMBER_FORMATS[item.type]) for at, item in numbers}
        self._limits: list[float] = [0, *[SMALL] * len(self._formats)]

    def has_grown(self, params: Call) -> bool:
        return any(map(operator.gt, self._read_sizes(params), self._limits))

    def accept(self, params: Call) -> None:
        self._limits = [
            max(old, GROWTH * size) for old, size in zip(self._limits, self._read_sizes(params), strict=True)
        ]

    def _read_sizes(self, call: Call) -> list[float]:
        numbers = (form.unpack_from(call.params[at])[0] for at, form in self._formats.items())
        return [call.size, *(number if number < _LEAST_ADDRESS else 0 for number in numbers)]


class _DriverKernel(WatchedKernel):
    """A kernel as the driver sees it. A call's `params` are its `Call`, made once for each launch."""

    def __init__(self, kernel: FakeKernel, shape: Shape, details: CallDetails, hooks: LaunchHooks) -> None:
        code = cast(PtxCode, kernel.code)
        captured = CapturedKernel(
            entry=kernel.entry,
            name=details.name,
            signature=details.signature,
            shape=shape,
            resources=kernel.loaded.resources,
            max_registers=code.max_registers,
            ptx=lambda: kernel.ptx,
            binary=None,
            has_tables=details.has_tables,
            compiler=code.source.compiler,
        )
        super().__init__(captured, kernel.loaded, _Growth(parse_cached(kernel.ptx).functions[kernel.entry].params))
        self._code, self._ptx, self._checker = code, kernel.ptx, hooks.checker

    def use_module_of(self, kernel: FakeKernel) -> None:
        """Turn to another module's variables, if the same code has been loaded again."""
        if kernel.code is not self._code:
            self._code, self.original = cast(PtxCode, kernel.code), kernel.loaded
            vars(self).pop("_variables", None)

    def describe(self, params: Call, stream: object) -> Call:
        return params

    def export(self) -> None:
        pass

    def locate_variables(self) -> dict[str, range]:
        return self._variables

    def prepare_check(self, call: Call) -> LaunchToCheck:
        captured = self.captured
        if self._checker and loads_pointers(self._ptx):
            roots = [*call.arguments, *(Argument(demangle(name), place) for name, place in self._variables.items())]
            if (reached := follow_pointers(self._code.device, roots)) is None:
                self._checker.add_note(f"{captured.name} {NOT_FOLLOWED}")
            else:
                call = dataclasses.replace(call, arguments=[*call.arguments, *reached])
        parts = captured.entry, captured.shape, call.params, call.buffers, call.names, captured.name
        return LaunchToCheck(self._ptx_to_check, *parts, self._variables, compiler=self.captured.compiler)

    @functools.cached_property
    def _ptx_to_check(self) -> str:
        if self._checker and self._code.has_lost_markers:
            self._checker.add_note(f"{self.captured.name} could not be compiled with markers, so it had fewer checks.")
        return self._code.get_ptx_to_check(self.captured.entry)

    @functools.cached_property
    def _variables(self) -> dict[str, range]:
        """The addresses of its module's variables, which the host and other kernels may set."""
        plain = list_plain_variables(parse_cached(self._ptx))
        return locate_variables(self.original, {variable.name: variable.size_bytes for variable in plain})


@contextlib.contextmanager
def watch_driver(fake: FakeDriver, hooks: LaunchHooks) -> Iterator[None]:
    """Report the driver's launches inside this context, and to the checks its allocations and copies."""

    def on_launch(
        kernel: FakeKernel, shape: Shape, params: Sequence[bytes], is_cooperative: bool, start: Callable[..., None]
    ) -> None:
        if not hooks.admits():
            start(kernel, shape, params)
            return
        describe = call_details.get()
        details = describe() if describe else CallDetails(*name_and_signature(kernel.entry))
        key = kernel.entry, kernel.ptx, shape
        known = hooks.watched.get(key) or hooks.watch_under_own_name(key, _DriverKernel(kernel, shape, details, hooks))
        watched = cast(_DriverKernel, known)
        watched.use_module_of(kernel)
        note_details(watched.captured, details)
        arguments = find_arguments(params, details, functools.partial(_find_allocation, fake.device))
        call = Call(tuple(params), arguments, refusal="it is a cooperative launch" if is_cooperative else None)
        if hooks.call_log and details.specialise:
            hooks.call_log.note(kernel, functools.partial(details.specialise, kernel.entry), watched, call, None)
        hooks.launch(watched, call, None, start, (kernel, shape, params))

    launches, memory = fake.launches, fake.memory
    before = launches.observer, launches.on_profiling, memory.checker
    launches.observer, launches.on_profiling, memory.checker = on_launch, hooks.observer.profiling, hooks.checker
    try:
        yield
    finally:
        launches.observer, launches.on_profiling, memory.checker = before


def _find_allocation(device: Emulator, word: int) -> range | None:
    try:
        start, size = device.extent(word)
    except DeviceError:  # it is a number
        return None
    return range(start, start + size)
