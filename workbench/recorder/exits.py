"""Hooks on the ways in which a recorded process can fork or end."""

import contextlib
import functools
import operator
import os
import signal
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any


def find_uncaught_exception() -> BaseException | None:
    """Return the exception that ended the main thread. Debuggers and pytest keep others in the same place."""
    error: BaseException | None = getattr(sys, "last_value", None)
    if error and (error.__traceback__ is None or error.__traceback__.tb_frame.f_back is None):
        return error
    return None


def call_if_alive(method: "weakref.WeakMethod[Callable[..., None]]", **options: object) -> None:
    """Call a method unless its object has gone.

    Hooks outlive the program's modules, so they must not keep the recorder alive, nor what it refers to.
    """
    if function := method():
        function(**options)


def hand_over_before_exits(end: "weakref.WeakMethod[Callable[..., None]]") -> None:
    """Have `os._exit` and `os.exec*`, which skip the exit handlers, call `end` first."""
    exit_now = os._exit

    @functools.wraps(exit_now)
    def hand_over_and_exit(status: int) -> None:
        try:
            call_if_alive(end)
        finally:
            exit_now(status)

    def hand_over_before(execute: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(execute)
        def hand_over_and_execute(path: Any, *arguments: object, **options: object) -> None:
            if isinstance(path, int) or os.access(path, os.X_OK):  # `execvp` tries every folder of the path
                call_if_alive(end, replaced_itself=True)
            execute(path, *arguments, **options)

        return hand_over_and_execute

    vars(os).update(_exit=hand_over_and_exit, execv=hand_over_before(os.execv), execve=hand_over_before(os.execve))


class ExitStatusWatcher:
    """Learns the status that `os._exit` or `multiprocessing` exits with, since exit handlers are not told it.

    Any other `sys.exit` may be caught, and so says nothing. Make this after `hand_over_before_exits`, so that it knows
    the status by the time of the hand-over.
    """

    def __init__(self) -> None:
        self.status = 0
        raise_exit, exit_now = sys.exit, os._exit

        @functools.wraps(raise_exit)
        def note_and_raise(status: Any = None, /) -> None:
            caller = sys._getframe().f_back
            if caller and caller.f_globals.get("__name__") == "multiprocessing.spawn":
                self.status = status % 256
            raise_exit(status)

        @functools.wraps(exit_now)
        def note_and_exit(status: int) -> None:
            self.status = operator.index(status) % 256
            exit_now(status)

        if "--multiprocessing-fork" in sys.orig_argv:  # which marks a child of `multiprocessing.spawn`
            vars(sys).update(exit=note_and_raise)
        vars(os).update(_exit=note_and_exit)


@contextlib.contextmanager
def putting_off_handler(number: int) -> Iterator[None]:
    """Run the program's handler of a signal only after this context, since it may raise. It needs the main thread."""
    handler, arrived = signal.getsignal(number), []
    signal.signal(number, lambda *_: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(number, handler)
        if arrived:
            signal.raise_signal(number)


def ignore_fork_warning() -> None:
    """Keep Python from warning of a fork beside the recorder's threads, which hold no lock that a child needs."""
    warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
