"""Stops the running program as Ctrl-C would: through its own signal handler, or else with a `KeyboardInterrupt`."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable

from workbench.protocol.channel import leave
from workbench.system.stacks import read_stack

HANDLER_S = 4.0  # a program may go on launching for so long after its own signal handler was called
INSIST_S = 2.0  # a program that catches the exception and goes on launching is interrupted again
HUNG_S = 1.5  # a cancelled program that waits so long in C code for a busy GPU is ended without Python
_SIGNAL = signal.SIGRTMIN + 7  # one that programs leave alone


class Stopped(KeyboardInterrupt):
    """Raised in the program, which may treat it as Ctrl-C."""


class Interrupter:
    """Stops one run. Any thread may `request` that, and a background thread calls `poll` until the run ends."""

    def __init__(self, is_gpu_busy: Callable[[], bool]) -> None:
        self.reason: str | None = None  # why the program is being stopped
        self.requested_s = math.inf  # when, on the monotonic clock that all processes share
        self.stops_children = False  # whether its process group is the program's own
        self.is_running = False  # whether the program may be interrupted
        self._is_gpu_busy = is_gpu_busy
        self._handled_s: float | None = None  # when the program's own handler was called
        self._raised_s: float | None = None  # when its main thread last got `Stopped`
        self._exit_after_s: float | None = None
        self._next_signal_s = 0.0
        self._kernels_allowed = 0  # those traced before it had to stop launching

    def install(self) -> None:
        """Install the signal handler through which `poll` reaches the main thread."""
        if threading.get_ident() == _main_thread_id():  # a child's recording may start in any thread
            signal.signal(_SIGNAL, lambda *_: self.interrupt())

    def request(self, reason: str, or_exit: bool = False) -> None:
        """Ask for the program to be stopped. With `or_exit`, the process exits if it is stuck waiting for the GPU."""
        if not self.reason:
            self.requested_s = time.monotonic()
            self.reason = reason
        if or_exit:
            self._exit_after_s = time.monotonic() + HUNG_S

    def poll(self, kernels_traced: int) -> None:
        """Signal the main thread if a stop is due."""
        if not self.reason:
            return
        now_s = time.monotonic()
        if self._needs_signal(kernels_traced) and now_s > self._next_signal_s:
            self._next_signal_s = now_s + INSIST_S
            signal.pthread_kill(_main_thread_id(), _SIGNAL)
        has_noticed = self._handled_s is not None or self._raised_s is not None
        if self._exit_after_s and now_s > self._exit_after_s and not has_noticed and self._is_gpu_busy():
            leave(128 + signal.SIGINT)

    def interrupt(self) -> None:
        """Interrupt the calling thread of the program, if a stop was requested. Its own handler gets the first try."""
        if not (self.is_running and self.reason):
            return
        in_main = threading.get_ident() == _main_thread_id()
        if self._handled_s is not None:
            if time.monotonic() - self._handled_s < HANDLER_S:
                return
        elif self._raised_s is None and (number := _find_handled_signal()):
            if in_main:
                self._call_handler(number)
                return
            if time.monotonic() - self.requested_s < HANDLER_S:  # only the main thread can run a handler
                return
        if in_main:
            self._interrupt_children()
            self._raised_s = time.monotonic()
        raise Stopped

    def _needs_signal(self, kernels_traced: int) -> bool:
        """Whether to interrupt. A program that has noticed is left to save its work, unless it goes on launching."""
        if self._raised_s is not None:
            allowed_until_s = self._raised_s + INSIST_S
        elif self._handled_s is not None:
            allowed_until_s = self._handled_s + HANDLER_S
        else:
            return True
        if time.monotonic() < allowed_until_s:
            self._kernels_allowed = kernels_traced  # those that were queued are still finishing
            return False
        if kernels_traced > self._kernels_allowed:
            return True
        return self._raised_s is not None and _is_waiting_for_threads()

    def _call_handler(self, number: signal.Signals) -> None:
        """Raise the real signal, which also wakes an event loop that is waiting for it."""
        self._handled_s = time.monotonic()
        if number == signal.SIGINT:
            self._interrupt_children()
        signal.raise_signal(number)

    def _interrupt_children(self) -> None:
        """Send SIGINT to the program's children, once, since Ctrl-C would reach them too."""
        handler = signal.getsignal(signal.SIGINT)
        if self.stops_children and handler is not None:
            self.stops_children = False
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            os.killpg(0, signal.SIGINT)
            signal.signal(signal.SIGINT, handler)


def _main_thread_id() -> int:
    return threading.main_thread().ident or 0


def _find_handled_signal() -> signal.Signals | None:
    """Return SIGINT if the program has its own handler for it, or else SIGTERM if it has one for that."""
    for number in (signal.SIGINT, signal.SIGTERM):
        handler = signal.getsignal(number)
        if callable(handler) and handler is not signal.default_int_handler:
            return number
    return None


def _is_waiting_for_threads() -> bool:
    """Whether the main thread has ended, and Python is waiting for the program's other threads."""
    return any(code is vars(threading)["_shutdown"].__code__ for code, _ in read_stack(_main_thread_id()))
