"""Finds the cell of a running Jupyter or IPython session in which a piece of code was defined."""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

_TIMED_CELL = "<timed exec>"  # the file name of all that is defined under %%time
_REMOVED_TOP = re.compile(r"(?:\s*\n)?(?P<magic>(?:%%(?:time|capture)\b.*\n(?:\s*\n)?)*)")


class LiveCell(NamedTuple):
    """A cell that has been run, as Python."""

    path: str  # ends in its prompt, as `In[3]`
    text: str
    lines_removed: int  # from its top by IPython. Add this to IPython's line numbers to get those that Jupyter shows


def get_shell() -> Any:
    """Return this process's IPython shell, or None."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def find_cell(code: CodeType) -> LiveCell | None:
    """Return the latest cell that gives this code, or None if the code is not a cell's."""
    shell, file = get_shell(), code.co_filename
    entry: tuple[object, ...] = linecache.cache.get(file, ())
    is_registered = entry[1:2] == (None,)  # it has no time of modification, since it was not read from a file
    if not shell or not (is_registered or file == _TIMED_CELL):
        return None
    registered = "".join(linecache.getlines(file))
    for number, removed, python in _list_history(shell):
        if _defines(shell, python, code) if file == _TIMED_CELL else python.rstrip() == registered.rstrip():
            return LiveCell(str(Path.cwd() / f"In[{number}]"), "\n" * removed + python, removed)
    return LiveCell(file, registered, 0)  # it has no prompt, as when %run ran another notebook


def _list_history(shell: Any) -> Iterator[tuple[int, int, str]]:
    """Yield each cell's number, how many lines IPython took from its top, and the rest as Python. Latest first."""
    history = shell.history_manager
    for number in reversed(range(1, len(history.input_hist_raw))):
        source, python = history.input_hist_raw[number], history.input_hist_parsed[number]
        top = _REMOVED_TOP.match(source)
        assert top
        if top["magic"]:
            python = shell.transform_cell(source[top.end() :])
        yield number, top[0].count("\n"), python


def _defines(shell: Any, python: str, code: CodeType) -> bool:
    """Whether a text compiles to this very code. IPython keeps no source for what %%time runs."""
    if code.co_name.strip("<>") not in python:
        return False
    try:
        return code in _list_inner_code(shell.compile(ast.parse(python), _TIMED_CELL, "exec"))
    except SyntaxError:
        return False


def _list_inner_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _list_inner_code(constant)
