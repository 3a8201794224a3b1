"""The recorder in a Python child of the program. It is silent until the child uses a GPU, and hands over at its end."""

import atexit
import contextlib
import functools
import os
import pkgutil
import signal
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.devices.gpu.driver import Gpu, is_cuda_initialised
from workbench.measure.timing import Timer
from workbench.model.errors import WorkbenchError
from workbench.model.profile import DeviceInfo, Run
from workbench.model.target import Target
from workbench.protocol.channel import Channel, leave
from workbench.protocol.child_socket import connect_to_worker
from workbench.protocol.messages import (
    HEADER_BYTES,
    ChildAttached,
    ChildEnding,
    ChildEvent,
    ChildUsedGpu,
    Done,
    Failure,
    StartRecorder,
)
from workbench.recorder.backend import Backend
from workbench.recorder.child_environment import tell_children
from workbench.recorder.exits import (
    ExitStatusWatcher,
    call_if_alive,
    find_uncaught_exception,
    hand_over_before_exits,
    ignore_fork_warning,
    putting_off_handler,
)
from workbench.recorder.handover import send_run
from workbench.recorder.loading import forget_shadowed_modules
from workbench.recorder.notes import ALL_SKIPPED
from workbench.recorder.target_runner import TargetRunner
from workbench.recorder.thread_errors import take_thread_errors
from workbench.recorder.watchdog import Watchdog, describe_hang
from workbench.system.threads import start_hidden_thread

TERMINATING_S = 30.0  # the longest that a hand-over may put off a SIGTERM that the program does not handle
_TERMINATED = signal.SIGTERM, 128 + signal.SIGTERM  # the statuses with which handlers of SIGTERM usually exit
_CATCH_SIGNAL = signal.SIGRTMIN + 8  # has the main thread catch SIGTERM, which no other thread may do


class ForkFollower:
    """What a recorded process needs in order to record the children that it forks."""

    def __init__(self, request: StartRecorder, backend: Backend) -> None:
        self.request, self.backend = request.for_child(), backend
        self._child_can_use_gpu = False  # as of the latest fork

    def prepare(self) -> None:
        """Note, just before a fork, whether the child can use the GPU. CUDA does not survive one."""
        device = self.backend.device
        self._child_can_use_gpu = not (isinstance(device, Gpu) and is_cuda_initialised())

    def record_child(self) -> None:
        """Start recording in a child that has just been forked, if it can use the GPU."""
        if not self._child_can_use_gpu:
            return
        backend = self.backend
        try:
            if isinstance(backend.device, Gpu):  # the parent's tracer may be locked by a thread that is not here
                backend = backend._replace(timer=Timer(backend.device))
            ChildRecorder(self.request, backend)
        except WorkbenchError:
            with contextlib.suppress(OSError), contextlib.closing(connect_to_worker(self.request.address)) as channel:
                channel.write([bytes(HEADER_BYTES)])


def record_new_python(address: str, script_folder: str) -> None:
    """Ask the worker for its settings, and start recording a Python that has just imported a CUDA library."""
    with contextlib.closing(connect_to_worker(address)) as channel:
        channel.send(ChildAttached())
        request = msgspec.msgpack.decode(channel.read_message(), type=StartRecorder)
    backend: Backend = pkgutil.resolve_name(request.backend)(request.settings, lambda *_: None)
    backend.attach_compilers(is_child=True)
    ignore_fork_warning()
    tell_children(address)
    ChildRecorder(request, backend)
    forget_shadowed_modules(Target("script", str(Path(script_folder, "__main__.py"))))


class ChildRecorder:
    """Records this process from now until it ends, as one run."""

    def __init__(self, request: StartRecorder, backend: Backend) -> None:
        self._request, self._forks = request, ForkFollower(request, backend)
        self._runner = TargetRunner(backend, request.settings, request.target)
        self._channel: Channel | None = None  # once it has used the GPU
        self._watchdog: Watchdog | None = None
        self._connecting, self._used_gpu = threading.Lock(), False
        self._ending, self._ended = threading.RLock(), False
        self._is_handing_over = self._terminated = False
        take_thread_errors()  # those of a parent that forked
        if _in_main_thread():
            signal.signal(_CATCH_SIGNAL, functools.partial(_catch_if_alive, weakref.WeakMethod(self._catch_sigterm)))
        self._runner.start(Run("", "", "", DeviceInfo()), self._send, on_gpu_use=self._report_gpu_use)
        atexit.register(self._end)
        hand_over_before_exits(weakref.WeakMethod(self._end))
        self._exit_watcher = ExitStatusWatcher()
        os.register_at_fork(
            before=functools.partial(call_if_alive, weakref.WeakMethod(self._prepare_fork)),
            after_in_child=functools.partial(call_if_alive, weakref.WeakMethod(self._enter_child)),
        )

    def _send(self, event: ChildEvent) -> None:
        if self._channel:
            self._channel.send(event)

    def _report_gpu_use(self) -> None:
        """Tell the worker, once, that this process has a run to hand over. Any thread may call this."""
        with self._connecting:
            if self._used_gpu:
                return
            self._used_gpu = True
            try:
                channel = connect_to_worker(self._request.address)
            except OSError:  # the program has ended
                return
            channel.send(ChildUsedGpu(os.environ.get("RANK", "")))
            self._channel = channel
        if _in_main_thread():
            self._catch_sigterm()
        elif callable(signal.getsignal(_CATCH_SIGNAL)):
            signal.pthread_kill(threading.main_thread().ident or 0, _CATCH_SIGNAL)
        if timer := self._runner.backend.timer:
            limit_s = self._request.settings.timeout_s
            self._watchdog = Watchdog(timer.gpu.is_busy, self._runner.read_progress, lambda: limit_s, self._report_hang)

    def _report_hang(self) -> None:
        cause = describe_hang(self._request.settings.timeout_s, self._runner.name_suspect())
        self._send(Done(Failure("device", cause), closing=True))
        leave(1)

    # SIGTERM, with which pools and launchers end their workers

    def _catch_sigterm(self) -> None:
        """Hand over before SIGTERM ends the process, unless the program has its own use for that signal."""
        if not self._ended and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminate)

    def _release_sigterm(self) -> None:
        if _in_main_thread() and signal.getsignal(signal.SIGTERM) == self._terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _putting_off_programs_sigterm(self) -> contextlib.AbstractContextManager[None]:
        handler = signal.getsignal(signal.SIGTERM)
        is_programs = callable(handler) and handler != self._terminate
        return putting_off_handler(signal.SIGTERM) if is_programs and _in_main_thread() else contextlib.nullcontext()

    def _terminate(self, *_: object) -> None:
        """Hand over, and then end by SIGTERM. A hand-over that has begun is left to finish, and ends the process."""
        if signal.getsignal(signal.SIGTERM) != self._terminate:  # the program's own handler has passed the signal on
            return
        self._release_sigterm()
        self._terminated = True

        def end_if_late() -> None:
            time.sleep(TERMINATING_S)
            os.kill(os.getpid(), signal.SIGTERM)

        start_hidden_thread(end_if_late)
        if not self._is_handing_over:
            self._end()

    # Forks and the end

    def _prepare_fork(self) -> None:
        if not self._ended:
            self._forks.prepare()

    def _enter_child(self) -> None:
        """Stop this recording in a forked child, and start the child's own."""
        was_recording = not self._ended
        self._ending, self._ended, self._terminated = threading.RLock(), True, False
        self._release_sigterm()
        if self._channel:
            with contextlib.suppress(OSError):  # the program may have closed every descriptor
                self._channel.close()
            self._channel = None
        if was_recording and self._runner.run_recorder:
            self._runner.run_recorder.detach()
            self._forks.record_child()

    def _end(self, replaced_itself: bool = False) -> None:
        """Hand over the run, unless that has been done. Nothing that goes wrong here changes how the process ends."""
        with self._ending:
            if not self._ended:
                self._is_handing_over = self._ended = True
                # After an exception, the worker reports that the run never came.
                with self._putting_off_programs_sigterm(), contextlib.suppress(Exception):
                    self._hand_over(replaced_itself)
                self._is_handing_over = False
                self._release_sigterm()
            if self._terminated:
                os.kill(os.getpid(), signal.SIGTERM)

    def _hand_over(self, replaced_itself: bool) -> None:
        """Stop recording, send the run if the process used the GPU or failed, and let go of the program's objects."""
        runner, timer = self._runner, self._runner.backend.timer
        self._send(ChildEnding())
        try:
            recorded = runner.finish(find_uncaught_exception())
            status = 0 if recorded.run.error or self._exit_watcher.status in _TERMINATED else self._exit_watcher.status
            recorded.run = replace(recorded.run, replaced_itself=replaced_itself, exit_status=status or None)
            if recorded.kernels or recorded.run.error or status or ALL_SKIPPED in recorded.run.notes:
                self._report_gpu_use()
                self._send(ChildEnding())  # to a worker that has only now heard of it
            if self._channel:
                send_run(self._channel, recorded, runner)
        finally:
            if self._watchdog:
                self._watchdog.close()
            if timer:
                timer.tracer.close()
            runner.release()


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _catch_if_alive(catch: "weakref.WeakMethod[Callable[..., None]]", *_: object) -> None:
    call_if_alive(catch)
