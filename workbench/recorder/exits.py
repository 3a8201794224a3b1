"""Hooks on the ways in which a recorded process can fork or end."""

import functools
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from types import FrameType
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
    """Learns this process's exit status from its calls of `sys.exit` and `os._exit`, since exit handlers are not told.

    Make it after `hand_over_before_exits`, so that it knows the status by the time of the hand-over.
    """

    def __init__(self) -> None:
        self._status: int | None = None
        self._exited_from: tuple[FrameType, int] | None = None  # the outermost frame and its instruction, at `sys.exit`
        vars(sys).update(exit=_call_before(sys.exit, weakref.WeakMethod(self._note_exit)))
        vars(os).update(_exit=_call_before(os._exit, weakref.WeakMethod(self._note_exit_now)))

    def _note_exit(self, status: object) -> None:
        if threading.current_thread() is threading.main_thread():
            frame = sys._getframe()
            while frame.f_back:
                frame = frame.f_back
            self._status = status if isinstance(status, int | None) else 1
            self._exited_from = frame, frame.f_lasti

    def _note_exit_now(self, status: int) -> None:
        self._status, self._exited_from = status, None

    def read_status(self) -> int | None:
        """Return the status with which the process is exiting, or None if that is not known."""
        if self._exited_from and self._exited_from[0].f_lasti != self._exited_from[1]:  # the program caught the exit
            return None
        return self._status and self._status % 256


def _call_before(leave: Callable[[Any], None], note: "weakref.WeakMethod[Callable[..., None]]") -> Callable[..., None]:
    """Wrap a function that exits, so that it first passes its status to `note`."""

    @functools.wraps(leave)
    def note_and_leave(status: object = None) -> None:
        call_if_alive(note, status=status)
        leave(status)

    return note_and_leave


def ignore_fork_warning() -> None:
    """Keep Python from warning of a fork beside the recorder's threads, which hold no lock that a child needs."""
    warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
