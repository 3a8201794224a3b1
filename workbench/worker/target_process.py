"""A target's own process, seen from the worker."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from workbench import recorder
from workbench.model.target import Target
from workbench.protocol.channel import Channel
from workbench.protocol.child_socket import WORKER_VARIABLE, make_startup_path
from workbench.protocol.messages import Close, Done, Event, Failure, HandOver, Request, Settings, Stop
from workbench.recorder.overlay import SCRIPT_COMMAND
from workbench.system.guards import guard_process_group
from workbench.worker.children import ChildListener

if TYPE_CHECKING:
    from workbench.recorder.handover import ReceivedRun

SIGNALLED = 128  # plus the signal's number, as shells report it
_DECODER = msgspec.msgpack.Decoder(Event)


class TargetProcess:
    """A target's own process. It imports the recorder at once, and runs none of the user's code until it is asked."""

    def __init__(self, target: Target, settings: Settings, backend: str) -> None:
        self.target = target
        self.received: ReceivedRun | None = None  # the latest run that it handed over
        self.has_context = False  # on the GPU
        self._listening = True
        self._exited = threading.Event()
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = _start_python(target, theirs.fileno(), os.path.realpath(target.name) in settings.patched)
        self.pid = self._process.pid
        self._guard = guard_process_group(self.pid)
        self.children = ChildListener(
            settings, backend, target, self.pid, on_hang=lambda: self.stop(Stop(analyse=True))
        )
        descriptor = os.dup(ours.fileno())
        self._channel = Channel(descriptor, descriptor)
        self._channel.send(self.children.request)
        threading.Thread(target=self._watch_exit, args=[ours], daemon=True).start()

    def _watch_exit(self, ours: socket.socket) -> None:
        """Wait for the exit, and end the conversation, whose other end a child left running may still hold."""
        self._process.wait()
        self._guard.release()
        self.children.close()
        with ours, contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_RDWR)
        self._listening = self.has_context = False
        self._exited.set()

    @property
    def is_listening(self) -> bool:
        """Whether it can take another request."""
        return self._listening

    def ask(self, request: Request, forward: Callable[[Event], None]) -> Done:
        """Send a request, and pass on the events that answer it."""
        from workbench.recorder.handover import ReceivedRun

        self.received = None
        self._channel.send(request)
        try:
            while not isinstance(event := _DECODER.decode(self._channel.read_message()), Done):
                if isinstance(event, HandOver):
                    self.received = ReceivedRun.read(event, self._channel)
                    self.has_context = self.received.packed.gpu_uuid is not None
                else:
                    forward(event)
        except EOFError:
            status = self.wait()
            cause = self.describe_exit() or "the program ended without handing over its launches"
            return Done(Failure("process", cause, exit_status=status), closing=True)
        if event.closing:
            self._listening = False
        return event

    def stop(self, request: Stop) -> None:
        """Interrupt it. Once the recorder has left, as after an exec, that takes a real Ctrl-C."""
        if self._listening:
            self._channel.send(request)
        elif not self._exited.is_set():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGINT)

    def close(self) -> None:
        """Have it exit as Python does. `wait` waits for that."""
        if self._listening:
            self._listening = False
            self._channel.send(Close())

    def wait(self) -> int:
        """Wait until it has exited, and return its status as a shell would."""
        self._exited.wait()
        status = self._process.returncode
        return SIGNALLED - status if status < 0 else status

    def describe_exit(self) -> str | None:
        """Say how it exited, or return None if it succeeded."""
        status = self._process.returncode
        if status < 0:
            return f"the program was ended by a signal: {signal.strsignal(-status)}"
        if status:
            return f"the program exited with status {status}"
        return None

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # it never started
            self._channel.close()


def _start_python(target: Target, descriptor: int, is_patched: bool) -> "subprocess.Popen[bytes]":
    """Start the target with the very command that a user would type, so that Python alone decides how it ends."""
    environment = dict(os.environ)
    environment.pop(WORKER_VARIABLE, None)  # of another gpuwb, under which this one runs
    if target.kind in ("function", "notebook", "cuda"):
        words = ["-P", "-m", recorder.__name__, str(descriptor)]
    else:
        words = ["-m" if target.kind == "module" else "--", target.name, *target.arguments]
        if is_patched and target.kind == "script":
            words[:1] = "-c", SCRIPT_COMMAND
        startup_path = make_startup_path(environment.get("PYTHONPATH"))
        environment |= {"PYTHONPATH": startup_path, "GPUWB_CHANNEL": str(descriptor)}
    command = [sys.executable, "-u", *words]
    # It leads a process group, as a shell's job does. The worker's session has no controlling terminal, so reading
    # the user's terminal does not stop it with SIGTTIN.
    return subprocess.Popen(command, env=environment, stdout=2, pass_fds=[descriptor], process_group=0)
