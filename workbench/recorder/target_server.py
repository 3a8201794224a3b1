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
import warnings
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from workbench.model.errors import WorkbenchError
from workbench.protocol.channel import ServerChannel, flush_output, leave, silenced
from workbench.protocol.messages import Close, Done, Execute, PlanRuns, Progress, RunAgain, StartRecorder, Stop
from workbench.recorder.failures import print_traceback, report_error, report_start_failure
from workbench.recorder.watchdog import Watchdog, describe_hang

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
        atexit.register(self._end)  # before any library's, so that it runs after them

    def serve(self) -> bool:
        """Answer requests. Returns whether it has started a run that lasts until the process exits."""
        self._set_up()
        while not isinstance(request := self.channel.receive(), Close):
            self.channel.on_close = lambda: None  # from now on, the user's code may have something to finish
            done, self._loading = Done(), isinstance(request, PlanRuns)
            try:
                match request:
                    case PlanRuns():
                        self.channel.send(self.runner.plan(request))
                    case Execute() if not self.runner.is_study:
                        self._request = request
                        self.runner.start(request.run, self.channel.send)
                        return not self._abandoned
                    case Execute():
                        self._hand_over(self.runner.record(request.run, self.channel.send), request)
                    case RunAgain():
                        with silenced():
                            run = self.runner.record(request.run, None, checked=False).run
                        done = Done(run.error, run.error_message, busy_ns=run.busy_ns)
            except BaseException as error:
                if self.channel.inherited:  # the target forked, and this is the child
                    raise
                done = report_error(error)
            self._loading = False
            self._send_done(done)
        return False

    def _set_up(self) -> None:
        request = self.channel.receive()
        assert isinstance(request, StartRecorder)
        settings = request.settings
        try:
            backend: Backend = pkgutil.resolve_name(request.backend)(settings, self._show_progress)
            backend.attach_numba()
            from workbench.recorder.target_runner import TargetRunner
        except (ImportError, WorkbenchError) as error:
            self.channel.send(report_start_failure(error))
            leave()
        self.runner = TargetRunner(backend, settings.scope, request.target, own_process=True)
        self.channel.on_stop = self._stop
        if backend.timer:
            on_hang = functools.partial(self._report_hang, settings.timeout_s)
            self._watchdog = Watchdog(
                backend.timer.gpu.is_busy, self.runner.progress, lambda: settings.timeout_s, on_hang
            )
        sys.excepthook = print_traceback
        # The program does not know of the recorder's threads, which hold no lock that a child needs.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
        os.register_at_fork(after_in_child=functools.partial(_call_if_alive, weakref.WeakMethod(self._leave_child)))
        _hand_over_before_exits(weakref.WeakMethod(self._end))
        if settings.device.isdigit():
            _keep_visible_devices()

    def _show_progress(self, text: str, fraction: float | None) -> None:
        self.channel.send(Progress(text, fraction, executing=True))

    def _stop(self, request: Stop) -> None:
        self._abandoned = not request.analyse
        if self._loading and self._abandoned:
            os.killpg(0, signal.SIGINT)
        elif self.runner.execution:
            self.runner.execution.stop("on request", or_exit=self._abandoned)

    def _report_hang(self, limit_s: float) -> None:
        self.channel.send(Done(describe_hang(limit_s, self.runner.suspect()), fatal=True))
        leave()

    def _leave_child(self) -> None:
        """A forked child runs unrecorded."""
        self._ending, self._ended = threading.RLock(), True
        if self.runner.execution:
            self.runner.execution.detach()

    def _end(self, note: str | None = None) -> None:
        """Hand over a run that is still going, and let go of the program's objects so that Python can finalise them."""
        with self._ending:
            if self._ended:
                return
            self._ended = True
            if self._request:
                recorded = self.runner.finish(_uncaught_exception(), self.value)
                if note:
                    recorded.run = replace(recorded.run, notes=(*recorded.run.notes, note))
                self._hand_over(recorded, self._request)
                self._send_done(Done(usage=self._never_started(), fatal=True))
            if self._watchdog:
                self._watchdog.close()
            if self.runner.backend.timer:
                self.runner.backend.timer.tracer.close()
            self.channel.on_stop = lambda _: None
            self.value = None
            self.runner.release()

    def _never_started(self) -> bool:
        """Whether Python could not find the module that `-m` named."""
        started = hasattr(sys.modules["__main__"], "__file__") or _uncaught_exception()
        return self.runner.target.kind == "module" and not started

    def _hand_over(self, recorded: "RecordedRun", request: Execute) -> None:
        from workbench.recorder.handover import send_run

        if self._abandoned:
            recorded.kernels = [kernel.without_launch("the run was cancelled") for kernel in recorded.kernels]
        if not request.keep:
            recorded.returned = None
        send_run(self.channel, recorded, self.runner)

    def _send_done(self, done: Done) -> None:
        from workbench.capture.user_code import imported_files

        flush_output()
        self.channel.send(replace(done, files=tuple(map(str, imported_files()))))


def _uncaught_exception() -> BaseException | None:
    """The exception that ended the main thread. Debuggers and pytest keep others in the same place."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error and (error.__traceback__ is None or error.__traceback__.tb_frame.f_back is None):
        return error
    return None


def _call_if_alive(method: "weakref.WeakMethod[Callable[..., None]]", *arguments: object) -> None:
    """Hooks outlive the program's modules, so they must not keep the recorder alive, nor what it refers to."""
    if function := method():
        function(*arguments)


def _hand_over_before_exits(end: "weakref.WeakMethod[Callable[..., None]]") -> None:
    """`os._exit` and `os.exec*` skip the exit handlers."""
    exit_now = os._exit

    @functools.wraps(exit_now)
    def hand_over_and_exit(status: int) -> None:
        try:
            _call_if_alive(end)
        finally:
            exit_now(status)

    def hand_over_before(execute: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(execute)
        def hand_over_and_execute(path: Any, *arguments: object, **options: object) -> None:
            if isinstance(path, int) or os.access(path, os.X_OK):  # `execvp` tries every folder of the path
                _call_if_alive(end, "It replaced itself with another program (exec), which was not recorded.")
            execute(path, *arguments, **options)

        return hand_over_and_execute

    vars(os).update(_exit=hand_over_and_exit, execv=hand_over_before(os.execv), execve=hand_over_before(os.execve))


def _keep_visible_devices() -> None:
    """`--device` chose the GPU, so a program that sets CUDA_VISIBLE_DEVICES itself does not move to another."""
    set_variable = os.putenv

    def set_other_variable(name: Any, value: Any) -> None:
        if os.fsdecode(name) != "CUDA_VISIBLE_DEVICES":
            set_variable(name, value)

    vars(os).update(putenv=set_other_variable)
