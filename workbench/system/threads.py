"""Threads that the user's program cannot see."""

import _thread
import signal
import threading
from collections.abc import Callable


def start_hidden_thread(function: Callable[[], object]) -> threading.Event:
    """Run a function in the background, and return an event that is set when it ends.

    Programs count and join all that `threading` lists, so the thread is not listed there. It takes no signals.
    """
    ended = threading.Event()

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            function()
        finally:
            ended.set()

    _thread.start_new_thread(run, ())
    return ended
