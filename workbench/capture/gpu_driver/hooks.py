"""Hands `LaunchHooks` the launches that reach a GPU's driver, other than numba-cuda's, which have their own hooks.

It sees a kernel's first calls, and copies the first two, or a closed kernel's first. After those it sees only a call
that the trace shows to be needed. The trace later tells which call each copy was of.
"""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from ctypes import c_size_t
from typing import NamedTuple

from cuda.bindings import driver

from workbench.capture.call import Call
from workbench.capture.copier import CHEAP_BYTES
from workbench.capture.gpu_driver.callback import NEVER, Action, NativeCallback, Slot, get_callback
from workbench.capture.gpu_driver.functions import LoadedCubins, describe_function
from workbench.capture.gpu_driver.graphs import list_graph_launches
from workbench.capture.gpu_driver.kernels import DriverKernel, KernelCode
from workbench.capture.gpu_driver.launches import CallbackData, DriverLaunch, choose_stream, read_launch
from workbench.capture.gpu_driver.pytorch import outside_dynamo, yield_to_torch_profiler
from workbench.capture.hooks import FIRST_CALLS, LaunchHooks
from workbench.capture.launch import NO_CALL, CapturedKernel
from workbench.capture.user_code import list_frames
from workbench.devices.gpu.cupti import Tracer
from workbench.devices.gpu.driver import Gpu
from workbench.model.errors import Unsupported, WorkbenchError, without_folders
from workbench.model.profile import CLOSED, NUMBA_MLIR, Shape

MOST_SHAPES = 64  # of one function that are counted apart. Of its other shapes, only some are seen

# Callback ids, with their forms for per-thread streams.
_LAUNCH, _LAUNCH_EX, _LAUNCH_GRAPH = (307, 442, 477, 478), (652, 653), (514, 515)
_LOAD_IMAGE, _LOAD_FILE, _UNLOAD = (19, 20, 678), (18, 679), (22, 680)
_INSTANTIATE_GRAPH, _DESTROY_GRAPH = (513, 578, 643, 656, 657), (516,)
_UPDATE_GRAPH = 538, 561, 586, 650, 692, 696, 714  # of an executable graph's kernels
_ACTIONS = {
    Action.COUNT_LAUNCH: _LAUNCH,
    Action.COUNT_LAUNCH_EX: _LAUNCH_EX,
    Action.REPORT_EXIT: (*_LOAD_FILE, *_UNLOAD, *_INSTANTIATE_GRAPH, *_DESTROY_GRAPH),
    Action.REPORT_EXIT_IF_ELF: _LOAD_IMAGE,
    Action.NONE: (*_LAUNCH_GRAPH, *_UPDATE_GRAPH),  # until a graph has a kernel to copy
}

_get_cubins = functools.cache(LoadedCubins)  # which outlast a run, as the modules do


class _GraphNode(NamedTuple):
    kernel: DriverKernel
    params: Sequence[bytes] | None  # None once the graph has been updated


@dataclasses.dataclass
class _Function:
    code: KernelCode
    tags: list[int] = dataclasses.field(default_factory=list)  # of its slots


class DriverHooks:
    """Answers the calls that the native callback reports."""

    def __init__(self, hooks: LaunchHooks, gpu: Gpu, callback: NativeCallback) -> None:
        self._hooks, self._gpu, self._callback, self._cubins = hooks, gpu, callback, _get_cubins(callback)
        self._functions: dict[int, _Function] = {}  # by handle
        self._ignored: set[int] = set()  # the handles of numba-cuda's and gpuwb's own kernels
        self._graphs: dict[int, list[_GraphNode]] = {}  # by executable graph, until its first recorded launch
        self._only_named: dict[int, CapturedKernel] = {}  # by tag: those that are reported only to give their alias
        self._lock, self._answering = threading.RLock(), False

    def forget(self) -> None:
        """Have every kernel's next launch count as its first. It takes no lock, since its caller holds the run's."""
        self._callback.clear_slots()
        self._callback.keep_to_context(0)
        for known in self._functions, self._ignored, self._only_named:
            known.clear()

    def receive(self, callback_id: int, address: int, tag: int) -> None:
        """Answer a call. Whatever goes wrong, the program's own call goes ahead."""
        if (named := self._only_named.get(tag)) and named.next_wanted == NO_CALL:
            self._hooks.aliases[CallbackData.from_address(address).correlation] = named.alias
            return
        with self._lock:
            if self._answering:  # the call is one that the answer itself makes
                return
            self._answering = True
            try:
                with outside_dynamo(), self._gpu.sparing_graphs():
                    self._answer(callback_id, CallbackData.from_address(address), tag)
            except Exception:
                if checker := self._hooks.checker:
                    checker.skip_launch("A kernel", "gpuwb could not read its launch")
                if tag:
                    self._ignore(read_launch(CallbackData.from_address(address)).handle)
            finally:
                self._answering = False

    def _answer(self, callback_id: int, data: CallbackData, tag: int) -> None:
        arguments = data.arguments
        if tag:
            self._see_launch(read_launch(data), tag)
        elif callback_id in _LOAD_IMAGE:
            self._cubins.note_image(_read_handle(arguments[0]), arguments[1])
        elif callback_id in _LOAD_FILE:
            self._cubins.note_file(_read_handle(arguments[0]), arguments[1])
        elif callback_id in _UNLOAD:
            self._unload(arguments[0])
        elif callback_id in _INSTANTIATE_GRAPH:
            self._graphs[_read_handle(arguments[0])] = list(self._list_uncopied_nodes(arguments[1]))
        elif callback_id in _DESTROY_GRAPH:
            self._graphs.pop(arguments[0], None)
        elif callback_id in _UPDATE_GRAPH:
            self._refuse_updated_graph(arguments[0])
        else:
            self._see_graph_launch(arguments[0], choose_stream(data, arguments[1]), data.correlation)
        if not tag:
            for graph_call in _ACTIONS[Action.NONE]:
                self._callback.actions[graph_call] = Action.REPORT_EXIT if any(self._graphs.values()) else Action.NONE

    # Launches

    def _see_launch(self, launch: DriverLaunch, tag: int) -> None:
        hooks, callback = self._hooks, self._callback
        slot = callback.get_slot(tag)
        if not slot and _is_made_by_gpuwb():
            self._ignore(launch.handle)
            return
        if not (self._gpu.has_context and self._gpu.is_current()):
            if hooks.checker:
                hooks.checker.skip_launch("A kernel", "it ran on another GPU, or in a context of the program's own")
            elif self._gpu.has_context:
                callback.keep_to_context(int(self._gpu.context))
            return
        if self._gpu.is_building_graph(launch.stream):  # it is seen when the graph is instantiated
            if slot:
                slot.launches -= 1
            return
        if hooks.asking and not hooks.admits():
            return
        kernel = self._find_kernel(launch)
        slot = slot or self._choose_slot(launch.handle, tag)
        captured = kernel.captured
        hooks.last = captured if hooks.checker else None  # otherwise later launches may go unseen
        if slot and slot.tag == tag:
            captured.calls = max(captured.calls, slot.launches - 1)
        if slot:
            self._choose_next_report(slot, tag, captured)
        if captured.alias:
            hooks.aliases[launch.correlation] = captured.alias
        if captured.calls < FIRST_CALLS:
            hooks.observer.launching(captured)
        if hooks.checker or hooks.call_log or captured.calls >= captured.next_wanted:
            with _noting_refusal(kernel):
                self._capture(kernel, launch)
        captured.calls += 1

    def _choose_next_report(self, slot: Slot, tag: int, captured: CapturedKernel) -> None:
        """Decide which of a slot's launches will next reach Python."""
        hooks = self._hooks
        if slot.launches < FIRST_CALLS or hooks.checker or (hooks.call_log and captured.compiler == NUMBA_MLIR):
            slot.next_reported = 0
        elif slot.tag != tag:  # it is shared by many shapes, of which ever fewer are seen
            slot.next_reported = slot.launches * 3 // 2
        elif captured.alias:
            self._only_named[tag] = captured
        else:
            slot.next_reported, captured.on_wanted = NEVER, functools.partial(_report_next, slot, tag)

    def _capture(self, kernel: DriverKernel, launch: DriverLaunch) -> None:
        """Log, copy or check the call that is starting, as the run needs."""
        hooks, captured, code = self._hooks, kernel.captured, kernel.code
        if hooks.checker and captured.compiler == CLOSED:
            hooks.checker.skip_launch(captured.name, "its library comes without PTX")
            return
        params: Sequence[bytes] | Call = launch.read_params(code.function.layout)
        if hooks.call_log and (specialise := kernel.read_details().specialise):
            params = kernel.describe(params, launch.stream)
            hooks.call_log.note(code, functools.partial(specialise, captured.entry), kernel, params, launch.stream)
        if hooks.checker:
            hooks.launch_checked(hooks.checker, kernel, params, launch.stream)
        elif captured.calls >= captured.next_wanted:
            self._copy(kernel, params, launch.stream, launch.correlation)

    def _copy(self, kernel: DriverKernel, params: Sequence[bytes] | Call, stream: int, correlation: int) -> None:
        """Copy a call's arrays. A program may have hundreds of closed kernels, so theirs must fit in a time budget."""
        hooks, captured = self._hooks, kernel.captured
        is_closed, captured.next_wanted = captured.compiler == CLOSED, NO_CALL
        if not hooks.keeps_arrays or not hooks.observer.selects(captured.name):
            return
        if is_closed and not hooks.copies_closed:
            raise Unsupported("a search does not replay kernels that have no PTX")
        is_optional = is_closed and not captured.calls
        hooks.copier.require_time(captured.entry, is_optional)
        with hooks.observer.copying(), hooks.copier.charging():
            call = kernel.describe(params, stream)
            hooks.copier.require_time(captured.entry, is_optional, call.size)
            kernel.require_no_stored_pointers(call)
            captured.unplaced[correlation] = hooks.take_snapshot(kernel, call)
        if not (is_closed or captured.calls) and (call.size <= CHEAP_BYTES or hooks.copier.fits_on_device(call.size)):
            captured.next_wanted = 1  # the first call is often a warm-up

    def _find_kernel(self, launch: DriverLaunch) -> DriverKernel:
        """Return a launch's kernel, which is watched from now on if it is new."""
        if launch.handle not in self._functions:
            self._functions[launch.handle] = _Function(KernelCode(describe_function(launch.handle), self._cubins))
        code = self._functions[launch.handle].code
        key = code.function.entry, code.cubin, launch.shape  # a graph's node has another handle than its launch had
        if not (kernel := self._hooks.watched.get(key)):
            kernel = self._hooks.watch_under_own_name(key, DriverKernel(self._gpu, code, launch))
        assert isinstance(kernel, DriverKernel)
        kernel.code, kernel.original = code, code.function.loaded  # the same cubin may have been loaded again
        return kernel

    def _choose_slot(self, handle: int, tag: int) -> Slot | None:
        """Give a new shape a slot, or the function's common one if it has many shapes."""
        tags = self._functions[handle].tags
        if len(tags) > MOST_SHAPES:
            return self._callback.get_slot(handle)
        tags.append(tag if len(tags) < MOST_SHAPES else handle)
        return self._callback.add_slot(tags[-1])

    def _ignore(self, handle: int) -> None:
        """Have a function's launches reported no more."""
        for tag in self._functions.pop(handle).tags if handle in self._functions else ():
            self._callback.delete_slot(tag)
        if handle and not self._callback.get_slot(handle):
            self._ignored.add(handle)
            self._callback.add_slot(handle, NEVER)

    def _unload(self, owner: int) -> None:
        """Forget the functions of a module or a library, whose handles may be used again."""
        self._cubins.forget(owner)
        gone = [handle for handle, function in self._functions.items() if owner in function.code.function.owners]
        for tag in (*self._ignored, *(tag for handle in gone for tag in self._functions.pop(handle).tags)):
            self._callback.delete_slot(tag)
            self._only_named.pop(tag, None)
        self._ignored.clear()

    # CUDA graphs

    def _list_uncopied_nodes(self, graph: int) -> Iterator[_GraphNode]:
        """Yield a node for each of a graph's kernels that has not been launched outside it."""
        seen = {item.captured.key for item in self._hooks.watched.values() if item.captured.calls}
        for launch in list_graph_launches(driver.CUgraph(graph)):
            key = describe_function(launch.handle).entry, launch.shape
            if key in seen and key not in self._hooks.namesakes:  # it is numba-cuda's
                continue
            kernel = self._find_kernel(launch)
            if self._hooks.call_log and kernel.captured.compiler == NUMBA_MLIR:
                self._hooks.call_log.saw_every_call = False
            if kernel.captured.alias:
                self._refuse_namesake(key)
            elif key not in seen:
                seen.add(key)
                with _noting_refusal(kernel):
                    yield _GraphNode(kernel, launch.read_params(kernel.code.function.layout))

    def _refuse_namesake(self, key: tuple[str, Shape]) -> None:
        """Give up the kernel to which the trace will charge a graph's launches of other code."""
        for item in list(self._hooks.watched.values()):
            if isinstance(item, DriverKernel) and item.captured.key == key:
                item.code.refusal = item.captured.refusal = "a CUDA graph has other code of the same name and shape"
                item.captured.snapshots.clear()
                item.captured.unplaced.clear()

    def _refuse_updated_graph(self, graph: int) -> None:
        """Copy none of a graph's kernels at its first launch, since the parameters that were read may be stale."""
        if nodes := self._graphs.get(graph):
            self._graphs[graph] = [node._replace(params=None) for node in nodes]

    def _see_graph_launch(self, graph: int, stream: int, correlation: int) -> None:
        """Copy the arrays of a graph's kernels as its first launch leaves them, since it cannot be stopped midway."""
        hooks = self._hooks
        if not self._graphs.get(graph) or self._gpu.is_building_graph(stream) or (hooks.asking and not hooks.admits()):
            return
        for kernel, params in self._graphs.pop(graph):
            hooks.observer.launching(kernel.captured)
            if hooks.checker:
                hooks.checker.skip_launch(kernel.captured.name, "it ran in a CUDA graph")
            elif params is None:
                kernel.captured.refusal = "its CUDA graph was updated before its first launch"
            else:
                kernel.captured.is_from_graph = True
                with _noting_refusal(kernel):
                    self._copy(kernel, params, stream, correlation)
            kernel.captured.calls += 1


@contextlib.contextmanager
def _noting_refusal(kernel: DriverKernel) -> Iterator[None]:
    """Turn an error inside this context into the reason that a kernel has no copy."""
    try:
        yield
    except WorkbenchError as error:
        kernel.captured.refusal = without_folders(str(error))


def _report_next(slot: Slot, tag: int) -> None:
    """Have a slot's next launch reported, unless the slot has since gone to another tag."""
    if slot.tag == tag:
        slot.next_reported = 0


def _read_handle(address: int) -> int:
    return c_size_t.from_address(address).value


def _is_made_by_gpuwb() -> bool:
    """Tell whether the launch that is being reported comes from gpuwb's own code, as numba-cuda's all do."""
    frame = next(frame for frame in list_frames() if frame.f_code is NativeCallback._pass_on.__code__).f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return module.startswith(("workbench.capture.hooks", "workbench.capture.numba", "workbench.devices", "numba.cuda"))


@contextlib.contextmanager
def watch_gpu_driver(hooks: LaunchHooks, gpu: Gpu, tracer: Tracer) -> Iterator[None]:
    """Report the driver's launches inside this context."""
    callback = get_callback()
    driver_hooks = DriverHooks(hooks, gpu, callback)
    driver_hooks.forget()
    for action, callback_ids in _ACTIONS.items():
        for callback_id in callback_ids:
            callback.actions[callback_id] = action
    callback.receiver, hooks.on_forget = driver_hooks.receive, driver_hooks.forget
    tracer.subscribe(callback.address, [callback_id for ids in _ACTIONS.values() for callback_id in ids])
    yield_to_torch_profiler(tracer)
    try:
        yield
    finally:
        callback.receiver = hooks.on_forget = None
        if hooks.checker and not tracer.is_subscribed:
            hooks.checker.skip_launch("Code other than numba-cuda's", "another profiler was using CUPTI")
        tracer.unsubscribe()
