"""A process that imports a compiler once, and then forks a child for each thread that has requests for it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import NoReturn

from workbench.model.errors import WorkbenchError
from workbench.system.processes import die_with_parent

LONGEST_S = 120  # for one request


class ForkServer:
    """The parent's end. The server's processes see no GPU, and end when this one does."""

    def __init__(self, module: str, arguments: Sequence[str] = ()) -> None:
        """Start a module that calls `serve_forks`. Its first argument is the descriptor for that."""
        self._control, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts as long as the server)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno()), *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            )
        self._own = threading.local()  # each thread's connection to its child

    def ask(self, message: bytes) -> bytes | None:
        """Have this thread's child answer a request. Returns None if it ended or took too long."""
        try:
            if not getattr(self._own, "connection", None):
                ours, theirs = socket.socketpair()
                with theirs:
                    socket.send_fds(self._control, [b"."], [theirs.fileno()])
                self._own.connection = Connection(ours.detach())
            self._own.connection.send_bytes(message)
            if not self._own.connection.poll(LONGEST_S):
                raise TimeoutError
            return bytes(self._own.connection.recv_bytes())
        except (OSError, EOFError):
            self._own.connection = None
            self._check_started()
            return None

    def close(self) -> None:
        """End the server. Each child ends with the thread that it answers."""
        self._process.kill()
        self._process.wait()
        self._control.close()
        self._log.close()

    def _check_started(self) -> None:
        """Raise if the server has ended, since nothing can then be compiled."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=1)
            last_words = os.pread(self._log.fileno(), 2**20, 0).decode(errors="replace").strip().rpartition("\n")[2]
            raise WorkbenchError(f"the compiler could not start: {last_words or 'it was killed'}")


def serve_forks(descriptor: int, answer: Callable[[bytes], bytes]) -> None:
    """Fork a child for each socket that is sent over the descriptor, until that is closed."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no child lingers as a zombie
    with socket.socket(fileno=descriptor) as control:
        while received := socket.recv_fds(control, 1, 1)[1]:
            if not os.fork():
                control.close()
                _answer_requests(Connection(received[0]), answer)
            os.close(received[0])


def _answer_requests(connection: Connection, answer: Callable[[bytes], bytes]) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        die_with_parent()
        while True:
            connection.send_bytes(answer(connection.recv_bytes()))
    finally:
        os._exit(0)
