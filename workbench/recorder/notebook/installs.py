"""Keeps a notebook's shell commands from installing or removing packages."""

import re
import sys

# The first group is what can come before a command, and the second the command up to its verb.
_INSTALL = re.compile(
    r"((?:^|[;&|({]|\b(?:then|else|do|if)\s)[ \t]*)"
    r"((?:(?:sudo|time|env|\w+=\S*)(?: +-\S+)* +)*(?:\S+ +-m +)?(?:[^\s;&|]*/)?(?:uv +)?"
    r"(?:pip[\d.]*|conda|mamba|micromamba|apt|apt-get)(?: +-\S+)* +(?:install|uninstall|remove|update|upgrade))\b",
    re.MULTILINE,
)


def is_skipped(command: str) -> bool:
    """Tell whether any part of a command line installs or removes packages, and if so say that it is skipped."""
    if found := _INSTALL.search(command):
        _report(command)
    return bool(found)


def disable_installs(script: str) -> str:
    """Make each such command of a shell script do nothing, and leave the rest to run."""

    def disable(match: re.Match[str]) -> str:
        _report(script[match.start(2) :].partition("\n")[0])
        return f"{match[1]}:"

    return _INSTALL.sub(disable, script)


def _report(command: str) -> None:
    print(f"gpuwb leaves your packages as they are, so it skipped: {command.strip()}", file=sys.stderr)
