"""The errors that gpuwb explains to its user. Each message names the cause."""

import re

# From the root to the last slash before a quote, a colon, another path or the line's end: names may hold spaces.
_FOLDERS = re.compile(r"""(?:file://|(?<![\w.)\]/:]))/(?![\s/])(?:(?![\s=]/)[^"'\n:])*/""")
_WINDOWS_FOLDERS = re.compile(r"""\b[A-Za-z]:\\(?:[^"'\n:]*\\)?""")  # in imported files
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def without_folders(text: str) -> str:
    """Remove folders and colour codes from a message, so that it is fit to be saved in a profile."""
    return _WINDOWS_FOLDERS.sub("", _FOLDERS.sub("", COLOURS.sub("", text)))


class WorkbenchError(Exception):
    """Bad usage, unreadable input, or a machine that cannot do what was asked."""


class DeviceError(WorkbenchError):
    """A device refused or failed an operation: a fault, an impossible launch, no memory left."""


class Unsupported(WorkbenchError):
    """A kernel uses a construct that an experiment cannot handle. The other experiments go on."""


class UsageError(WorkbenchError):
    """The request was at fault, rather than the program that it names."""


class TargetError(WorkbenchError):
    """The program was at fault, and there is no run to hold its error."""
