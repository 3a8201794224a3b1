"""Writes progress and messages to stderr."""

import contextlib
import sys

from workbench.report.formatting import printable


def say(message: str) -> None:
    write(printable(message, lines=True) + "\n")


def write(text: str) -> None:
    with contextlib.suppress(OSError):  # losing stderr must not lose the results
        sys.stderr.write(text)
        sys.stderr.flush()
