"""What a user can ask to run: a sample's name, `script.py`, `-m package.module` or `file.py:function`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from sample_kernels import SAMPLES
from workbench.model.errors import UsageError
from workbench.model.study import MODULE_PREFIX


class Target(Struct, frozen=True):
    """A program to run, as parsed from what the user typed."""

    kind: Literal["sample", "script", "module", "function"]
    name: str  # of the sample or module, or the path of the file
    function: str = ""
    arguments: tuple[str, ...] = ()


def parse_target(text: str, arguments: Sequence[str]) -> Target:
    """Work out what the user named, without importing it."""
    if text in SAMPLES:
        if arguments:
            raise UsageError(f"the sample {text} takes no arguments; use --set NAME=VALUE")
        return Target("sample", text)
    if text.startswith(MODULE_PREFIX):
        return Target("module", text.removeprefix(MODULE_PREFIX), arguments=tuple(arguments))
    file, colon, function = text.rpartition(":")
    if not colon or Path(text).is_file():
        file, function = text, ""
    if not Path(file).is_file():
        raise UsageError(f"{file} is neither a file nor a sample; the samples are {', '.join(SAMPLES)}")
    if function:
        return Target("function", str(Path(file).absolute()), function, tuple(arguments))
    return Target("script", file, arguments=tuple(arguments))
