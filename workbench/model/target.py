"""What a user can ask to run: a sample's name, a program's file, `-m package.module` or `file.py:function`."""

import contextlib
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from sample_kernels import SAMPLES
from workbench.model.errors import UsageError
from workbench.model.profile import CPP_SUFFIXES
from workbench.model.study import MODULE_PREFIX
from workbench.model.suffixes import CUDA_SUFFIX, NOTEBOOK_SUFFIX, PROFILE_SUFFIX, REPORT_SUFFIXES

PICKLED_SUFFIX = ".gpuwb-function"  # of the temporary file in which a function goes from Jupyter to its own process
_CELL = re.compile(r".*\.ipynb cell (\d+)|In\[(\d+)\]")  # as a notebook's file, or a running Jupyter, names a cell


class Target(Struct, frozen=True):
    """A program to run, as parsed from what the user typed."""

    kind: Literal["sample", "script", "notebook", "cuda", "module", "function"]
    name: str  # of the sample or module, or the path of the file
    function: str = ""
    arguments: tuple[str, ...] = ()


def find_cell_number(file: str) -> int | None:
    """Give the number of the notebook's cell that has this file name, or None for any other file."""
    match = _CELL.fullmatch(file)
    return int(match[1] or match[2]) if match else None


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
    _check_is_source(file, arguments)
    if file.endswith(NOTEBOOK_SUFFIX):
        if function:
            raise UsageError(
                f"a notebook is run whole, as {file}. To profile one of its functions, "
                f"call workbench.profile({function}) in a cell"
            )
        return Target("notebook", str(Path(file).absolute()), arguments=tuple(arguments))
    if file.endswith(CUDA_SUFFIX):
        if function:
            raise UsageError(f"a CUDA C++ program is run whole, as {file}. To keep one kernel, use --kernel {function}")
        return Target("cuda", file, arguments=tuple(arguments))
    if function:
        return Target("function", str(Path(file).absolute()), function, tuple(arguments))
    return Target("script", file, arguments=tuple(arguments))


def _check_is_source(file: str, arguments: Sequence[str]) -> None:
    """Raise, with what to do instead, unless a file is a notebook, a .cu file or something for Python to run."""
    if not Path(file).is_file():
        raise UsageError(f"{file} is neither a file nor a sample; the samples are {', '.join(SAMPLES)}")
    if file.endswith((NOTEBOOK_SUFFIX, CUDA_SUFFIX)):
        return
    if file.endswith(PROFILE_SUFFIX):
        raise UsageError(f"{file} is a saved profile, and not a program. To view it: gpuwb open {shlex.quote(file)}")
    if Path(file).suffix.lower() in REPORT_SUFFIXES:
        raise UsageError(f"{file} is a report, and not a program")
    if file.endswith(CPP_SUFFIXES):
        raise UsageError(f'a CUDA C++ program is named by a .cu file, as in: gpuwb run kernels.cu --nvcc "{file}"')
    if _is_executable(Path(file)):
        command = shlex.join([str(Path(file).absolute()), *arguments])
        raise UsageError(
            f"{file} is a built program. Give its .cu file instead, or record it with Nsight Systems and open that: "
            f"nsys profile --export=sqlite -o report {command} && gpuwb open report.sqlite"
        )


def _is_executable(path: Path) -> bool:
    """Whether a file starts as an ELF binary does. One that cannot be read is left for Python to report."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
    return False
