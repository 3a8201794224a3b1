"""Keeps a notebook's shell commands from installing or removing packages."""

import re
import sys

# A here-document's lines, a quoted string or a comment. None of them holds a command.
_TEXT = re.compile(r"""<<-?\s*["']?(\w+)["']?.*\n(?s:.*?)^\s*\1$|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#.*""", re.MULTILINE)
# One command up to its verb, after any keyword. It may start with a wrapper, such as sudo or python -m.
_INSTALL = re.compile(
    r"(?:^|[;&|(])(?:[ \t]*(?:then|else|do|if|\{)(?= ))*[ \t]*+(?!(?:echo|printf) )"
    r"((?:[^;&|(\n]*?[ /])?(?:pip[\d.]*|conda|mamba|micromamba|apt|apt-get) (?:[^;&|(\n]*? )?"
    r"(?:install|uninstall|remove|update|upgrade))(?![\w.-])",
    re.MULTILINE,
)


def is_skipped(command: str) -> bool:
    """Tell whether any part of a command line installs or removes packages, and if so say that it is skipped."""
    if found := _find_installs(command):
        _report(command)
    return bool(found)


def disable_installs(script: str) -> str:
    """Make each such command of a shell script do nothing, and leave the rest to run."""
    spans = _find_installs(script)
    for start, _ in spans:
        _report(script[start:].partition("\n")[0])
    for start, end in reversed(spans):
        script = f"{script[:start]}:{script[end:]}"
    return script


def _find_installs(script: str) -> list[tuple[int, int]]:
    """Find where each command that installs or removes packages starts, and where its verb ends."""
    commands = _TEXT.sub(lambda text: "_" * len(text[0]), script)
    return [match.span(1) for match in _INSTALL.finditer(commands)]


def _report(command: str) -> None:
    print(f"gpuwb leaves your packages as they are, so it skipped: {command.strip()}", file=sys.stderr)
