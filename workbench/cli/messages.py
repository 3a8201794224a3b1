"""Writes progress and messages to stderr."""

import contextlib
import sys
from collections.abc import Iterable

from workbench.report.formatting import printable


def say(message: str) -> None:
    """Write a message and a line break, without any control characters that it holds."""
    write(printable(message, lines=True) + "\n")


def say_causes(causes: Iterable[str]) -> None:
    """Write each cause of an exit status."""
    for cause in causes:
        say(f"gpuwb: {cause}")


def write(text: str) -> None:
    """Write text as it is. Losing stderr must not lose the results, so a failure is ignored."""
    with contextlib.suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()
