"""Reads the Python stacks of the program's threads."""

import gc
import sys
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, repeat, starmap, takewhile
from operator import attrgetter, methodcaller
from types import CodeType
from typing import Any, TypeVar

PythonStack = list[tuple[CodeType, int]]  # each frame's code and the offset of its instruction, from the innermost
_Item = TypeVar("_Item")


def list_threads() -> list[int]:
    """List the identifiers of the threads that are running Python."""
    return _list_at_once(chain.from_iterable(starmap(sys._current_frames, [()])))


def read_stack(thread: int) -> PythonStack:
    """Read a thread's stack, which is empty if it has ended.

    A frame holds the program's arrays, so they would outlive a `del` if the program ran while this had one. Iterators
    that are written in C do it all, and give up the GIL only to an audit hook.
    """
    return _list_at_once(_walk_stack(map(methodcaller("get", thread), starmap(sys._current_frames, [()]))))


def read_own_stack() -> PythonStack:
    """Read the stack of the thread that calls this."""
    return list(_walk_stack([sys._getframe(1)]))


def _walk_stack(innermost: Iterable[Any]) -> Iterator[tuple[CodeType, int]]:
    """Follow `f_back` from the one frame that an iterable gives."""
    frames = takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))
    return map(attrgetter("f_code", "f_lasti"), frames)


def _list_at_once(items: Iterator[_Item]) -> list[_Item]:
    """Make a list without collecting garbage, which inside `sys._current_frames` can deadlock Python 3.11."""
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return list(items)
    gc.disable()
    try:
        return list(items)
    finally:
        gc.enable()
