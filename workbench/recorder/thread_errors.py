"""Counts the program's threads that end with an exception, which Python prints but leaves out of the exit status."""

import functools
import sys
import threading
from collections.abc import Callable

_failed_threads: list[str] = []  # their names


@functools.cache
def watch_threads() -> None:
    """Watch every thread made from now on. The hook sits behind `threading.excepthook`, which programs replace."""
    make_reporter = vars(threading)["_make_invoke_excepthook"]

    def make_counting_reporter() -> Callable[[threading.Thread], None]:
        report = make_reporter()

        def count_and_report(thread: threading.Thread) -> None:
            error = sys.exception()
            is_clean_exit = isinstance(error, SystemExit) and not error.code
            if not is_clean_exit and not isinstance(error, KeyboardInterrupt):  # the second is how gpuwb stops it
                _failed_threads.append(thread.name)
            report(thread)

        return count_and_report

    vars(threading)["_make_invoke_excepthook"] = make_counting_reporter


def take_thread_errors() -> int:
    """Return how many threads have ended with an exception since the last call."""
    count = len(_failed_threads)
    del _failed_threads[:count]
    return count
