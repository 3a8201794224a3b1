"""The recorder in a target's own process. It answers the worker, and hands over the launches when a run ends.

The process is ordinary Python, and ends as Python ends. The hand-over is its last exit handler, so it sees what the
program's threads and other handlers launch.
"""

import atexit
import functools
import os
import pkgutil
import signal
import sys
import threading
import weakref
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from workbench.capture.user_code import imported_files
from workbench.model.errors import WorkbenchError
from workbench.protocol.channel import ServerChannel, flush_output, leave, silence_output
from workbench.protocol.messages import (
    BusyTime,
    Close,
    Done,
    Execute,
    Executed,
    Failure,
    PlanRuns,
    Progress,
    Reply,
    Request,
    RunAgain,
    StartRecorder,
    Stop,
)
from workbench.recorder.child_environment import tell_children
from workbench.recorder.exits import call_if_alive, find_uncaught_exception, hand_over_before_exits, ignore_fork_warning
from workbench.recorder.failures import print_traceback, report_error, report_start_failure
from workbench.recorder.freezing import freeze_imports, prepare_finalising
from workbench.recorder.overlay import install_overlay
from workbench.recorder.watchdog import Watchdog, describe_hang
from workbench.system.blas import import_numpy_without_spinning

if TYPE_CHECKING:
    from workbench.recorder.backend import Backend
    from workbench.recorder.target_runner import RecordedRun, TargetRunner


def record_script(descriptor: int) -> None:
    """Wait for the worker's word, and start recording. Python then runs the script or module."""
    if not TargetServer(descriptor).serve():
        leave()


def record_function(descriptor: int) -> None:
    """Make a study's runs until the worker wants no more. A plain function's one run lasts until the process exits."""
    server = TargetServer(descriptor)
    if server.serve():
        server.value = server.runner.study()


class TargetServer:
    """Answers the worker from inside a target's own process."""

    runner: "TargetRunner"

    def __init__(self, descriptor: int) -> None:
        self.channel = ServerChannel(descriptor, descriptor)
        self.value: object = None  # that a plain function returned
        self._request: Execute | None = None  # of the run that lasts until the process exits
        self._watchdog: Watchdog | None = None
        self._ending, self._ended = threading.RLock(), False
        self._loading = False
        self._abandoned = False  # the session is waiting only for the trace
        self.channel.on_close = leave
        atexit.register(prepare_finalising)
        atexit.register(self._end)  # before any library's, so that it runs after them

    def serve(self) -> bool:
        """Answer requests. Returns whether it has started a run that lasts until the process exits."""
        self._set_up()
        while not isinstance(request := self.channel.receive(), Close):
            self.channel.on_close = lambda: None  # from now on, the user's code may have something to finish
            self._loading = isinstance(request, PlanRuns)
            try:
                if isinstance(request, Execute) and not self.runner.is_study:
                    self._request = request
                    self.runner.start(request.run, self.channel.send, only_bugs=request.only_bugs)
                    return not self._abandoned
                reply = self._answer(request)
            except BaseException as error:
                if self.channel.inherited:  # the target forked, and this is the child
                    raise
                reply = report_error(error)
            self._loading = False
            self._send_done(reply)
        return False

    def _answer(self, request: Request) -> Reply:
        match request:
            case PlanRuns():
                return self.runner.plan(request)
            case Execute():
                recorded = self.runner.record(request.run, self.channel.send, only_bugs=request.only_bugs)
                self._hand_over(recorded, request)
                return Executed()
            case RunAgain():
                with silence_output():
                    recorded = self.runner.record(request.run, None, checked=False)
                return recorded.failure or BusyTime(recorded.run.busy_ns or 0)
        raise WorkbenchError(f"a target's process does not answer {type(request).__name__}")

    def _set_up(self) -> None:
        """Open the backend, and hook the ways in which a process can fork or end."""
        request = self.channel.receive()
        assert isinstance(request, StartRecorder)
        settings = request.settings
        try:
            with freeze_imports():
                if settings.device == "emulator":  # which times nothing
                    import_numpy_without_spinning()
                backend: Backend = pkgutil.resolve_name(request.backend)(settings, self._show_progress)
                backend.attach_compilers(is_python=request.target.kind != "cuda")
                from workbench.recorder.child_recorder import ForkFollower
                from workbench.recorder.handover import send_run
                from workbench.recorder.target_runner import TargetRunner
        except (ImportError, WorkbenchError) as error:
            self.channel.send(Done(report_start_failure(error), closing=True))
            leave()
        self.runner = TargetRunner(backend, settings, request.target, own_process=True)
        self._send_run = send_run  # imported now, before the program can change what an import finds
        self.channel.on_stop = self._stop
        if backend.timer:
            on_hang = functools.partial(self._report_hang, settings.timeout_s)
            self._watchdog = Watchdog(
                backend.timer.gpu.is_busy, self.runner.read_progress, lambda: settings.timeout_s, on_hang
            )
        if settings.patched:
            install_overlay(settings.patched)
        sys.excepthook = print_traceback
        self._forks = ForkFollower(request, backend)
        ignore_fork_warning()
        tell_children(request.address)
        os.register_at_fork(
            before=functools.partial(call_if_alive, weakref.WeakMethod(self._prepare_fork)),
            after_in_child=functools.partial(call_if_alive, weakref.WeakMethod(self._enter_child)),
        )
        hand_over_before_exits(weakref.WeakMethod(self._end))
        if settings.device.isdigit():
            _keep_visible_devices()

    def _show_progress(self, text: str, fraction: float | None) -> None:
        self.channel.send(Progress(text, fraction, executing=True, is_launch=True))

    def _stop(self, request: Stop) -> None:
        self._abandoned = not request.analyse
        if self._loading and self._abandoned:
            os.killpg(0, signal.SIGINT)
        elif self.runner.run_recorder:
            self.runner.run_recorder.stop("on request", or_exit=self._abandoned)

    def _report_hang(self, limit_s: float) -> None:
        self.channel.send(Done(Failure("device", describe_hang(limit_s, self.runner.name_suspect())), closing=True))
        leave()

    def _prepare_fork(self) -> None:
        if not self._ended:
            self._forks.prepare()

    def _enter_child(self) -> None:
        """Stop this recording in a forked child, and start the child's own."""
        was_recording = not self._ended
        self._ending, self._ended = threading.RLock(), True
        if was_recording:
            if self.runner.run_recorder:
                self.runner.run_recorder.detach()
            self._forks.record_child()

    def _end(self, replaced_itself: bool = False) -> None:
        """Hand over a run that is still going, and let go of the program's objects so that Python can finalise them."""
        with self._ending:
            if self._ended:
                return
            self._ended = True
            if self._request:
                try:
                    reply = self._finish_last_run(self._request, replaced_itself)
                except Exception as error:  # the session keeps the run as it was last reported
                    reply = report_error(error)
                self._send_done(reply, closing=True)
            if self._watchdog:
                self._watchdog.close()
            if self.runner.backend.timer:
                self.runner.backend.timer.tracer.close()
            self.channel.on_stop = lambda _: None
            self.value = None
            self.runner.release()

    def _finish_last_run(self, request: Execute, replaced_itself: bool) -> Reply:
        """Stop recording the run that has lasted until now, and hand it over."""
        recorded = self.runner.finish(find_uncaught_exception(), self.value)
        recorded.run = replace(recorded.run, replaced_itself=replaced_itself)
        self._hand_over(recorded, request)
        if self._never_started():
            return Failure("usage", f"cannot run -m {self.runner.target.name}: Python has no such module to run")
        return Executed()

    def _never_started(self) -> bool:
        """Whether Python could not find the module that `-m` named."""
        started = hasattr(sys.modules["__main__"], "__file__") or find_uncaught_exception()
        return self.runner.target.kind == "module" and not started

    def _hand_over(self, recorded: "RecordedRun", request: Execute) -> None:
        if self._abandoned:
            recorded.kernels = [kernel.without_launch("the run was cancelled") for kernel in recorded.kernels]
        if not request.keep:
            recorded.returned = None
        self._send_run(self.channel, recorded, self.runner)

    def _send_done(self, reply: Reply, closing: bool = False) -> None:
        flush_output()
        self.channel.send(Done(reply, closing, files=tuple(map(str, imported_files()))))


def _keep_visible_devices() -> None:
    """Ignore the program's own CUDA_VISIBLE_DEVICES, since `--device` has chosen the GPU."""
    set_variable = os.putenv

    def set_other_variable(name: Any, value: Any) -> None:
        if os.fsdecode(name) != "CUDA_VISIBLE_DEVICES":
            set_variable(name, value)

    vars(os).update(putenv=set_other_variable)
