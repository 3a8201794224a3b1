"""One end of a conversation between two of gpuwb's processes, on descriptors that the user's code does not use."""

import contextlib
import ctypes
import fcntl
import itertools
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn

import msgspec

from workbench.protocol.messages import HEADER_BYTES, ChildEvent, Close, Request, Stop, encode
from workbench.system.threads import start_hidden_thread

_FIRST_DESCRIPTOR = 200  # so that the program's own files get the numbers that they would without gpuwb
_exit = os._exit  # the recorder replaces it


class Channel:
    """Sends and reads messages on a pair of descriptors."""

    def __init__(self, input: int, output: int) -> None:
        """Take over the descriptors, which may be the same."""
        self._input, self._output = (
            fcntl.fcntl(old, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR) for old in (input, output)
        )
        for old in {input, output}:
            os.close(old)
        self._pid, self._sending = os.getpid(), threading.Lock()

    @property
    def inherited(self) -> bool:
        """Whether this process is a forked child of the one that made the channel."""
        return os.getpid() != self._pid

    def send(self, message: Request | ChildEvent, contents: Iterable[memoryview] = ()) -> None:
        """Send a message, and any raw bytes that follow it. A forked child sends nothing."""
        self.write(itertools.chain([encode(message)], contents))

    def write(self, parts: Iterable[bytes | memoryview]) -> None:
        """Write these bytes whole.

        If the other end has gone, the reading side finds out. Signals wait, so as not to cut a message short.
        """
        if self.inherited:
            return
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            with self._sending, contextlib.suppress(OSError):
                for part in parts:
                    left = memoryview(part)
                    while left:
                        left = left[os.write(self._output, left) :]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def read_message(self) -> bytearray:
        """Read one message, without decoding it."""
        header = bytearray(HEADER_BYTES)
        self.read_into(memoryview(header))
        payload = bytearray(int.from_bytes(header, "little"))
        self.read_into(memoryview(payload))
        return payload

    def read_into(self, buffer: memoryview) -> None:
        """Fill the buffer. Raises `EOFError` if the other end has gone."""
        while buffer:
            try:
                count = os.readv(self._input, [buffer])
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            buffer = buffer[count:]

    def close(self) -> None:
        """Close both descriptors."""
        os.close(self._input)
        os.close(self._output)


class ServerChannel(Channel):
    """The end that gets requests. A thread reads them, so that `Stop` and `Close` are seen in the middle of another."""

    opened = False  # whether gpuwb started this process

    def __init__(self, input: int, output: int) -> None:
        super().__init__(input, output)
        ServerChannel.opened = True
        self.on_stop: Callable[[Stop], None] = lambda _: None
        self.on_close: Callable[[], None] = lambda: None
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        start_hidden_thread(self._listen)

    def receive(self) -> Request:
        """Wait for the next request."""
        return self._requests.get()

    def send_heartbeats(self, period_s: float) -> None:
        """Send empty messages for ever, by which the other end can tell a stalled connection from a long request."""

        def beat() -> None:
            while True:
                time.sleep(period_s)
                self.write([bytes(HEADER_BYTES)])

        start_hidden_thread(beat)

    def _listen(self) -> None:
        """Read requests. The input closes when the parent goes, however it goes, and this process then exits."""
        decoder = msgspec.msgpack.Decoder(Request)
        try:
            while not isinstance(request := decoder.decode(self.read_message()), Close):
                if isinstance(request, Stop):
                    self.on_stop(request)
                else:
                    self._requests.put(request)
        except EOFError:
            leave()
        except OSError:  # the program has closed every descriptor
            return
        self.on_close()
        self._requests.put(request)


@contextlib.contextmanager
def silence_output() -> Iterator[None]:
    """Discard standard output. A kernel that prints would print again in every replay."""
    flush_output()
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        saved = os.dup(1)
        os.dup2(null.fileno(), 1)
    try:
        yield
    finally:
        flush_output()
        os.dup2(saved, 1)
        os.close(saved)


def flush_output() -> None:
    """Flush Python's and C's standard streams."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # the target may have closed or replaced it
            stream.flush()
    ctypes.CDLL(None).fflush(None)  # the driver prints for kernels through C's buffer


def leave(status: int = 0) -> NoReturn:
    """Exit at once. Python's own exit would wait for a hung GPU, and the driver frees whatever is left behind."""
    _exit(status)
