"""Checks the types of the Python interface's arguments, which on the command line are all text."""

import os
from collections.abc import Iterable
from numbers import Real

from workbench.model.errors import UsageError


def read_number(value: object, option: str, takes: str) -> float:
    """Give an option's number. `takes` is for the error."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise UsageError(f"{option} takes {takes}, not {value!r}")
    return float(value)


def read_path(value: object, option: str, takes: str = "a file's name") -> str:
    """Give the text of an option's string or path. `takes` is for the error."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str):
        raise UsageError(f"{option} takes {takes}, not {value!r}")
    return path


def read_texts(value: object, option: str) -> list[str]:
    """List the strings of an option that takes one or several."""
    if value is None:
        return []
    texts = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{option} takes a string or a list of strings, not {value!r}")
    return list(map(str, texts))


def read_script_arguments(args: object) -> list[str]:
    """List the words that a script is given."""
    if isinstance(args, str):
        raise UsageError(f"args takes a list, such as {args.split()}")
    if isinstance(args, bytes) or not isinstance(args, Iterable):
        raise UsageError(f"args takes a list, such as [64], not {args!r}")
    return [str(each) for each in args]
