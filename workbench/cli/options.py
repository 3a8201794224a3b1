"""The options that commands share, and the reading of what the user typed."""

import math
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace
from typer import Option

from workbench.analysis.kernel.architectures import architecture
from workbench.analysis.program.weighting import Weight
from workbench.importers import read_file
from workbench.model.changes import read_change
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.file import check_destination, select
from workbench.model.formatting import listed
from workbench.model.profile import Lines, Profile, Run
from workbench.protocol.messages import Scope, Settings

DEFAULTS = Settings()
MOST_NAMES = 40  # of kernels, in a message

OutputFormat = Literal["text", "json", "csv"]


FormatOption = Annotated[OutputFormat | None, Option("--format", help="Print the results and exit.")]
OutputOption = Annotated[Path | None, Option("--output", "-o", metavar="FILE.gpuwb", help="Save the profile.")]
DeviceOption = Annotated[
    str,
    Option(
        "--device",
        metavar="N|emulator|recording",
        show_default=False,
        help="Where to run. The default is GPU 0, if there is an NVIDIA driver.",
    ),
]
ModelOption = Annotated[str, Option("--model", metavar="GPU", help="The GPU that the emulator models.")]
SetOption = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE[,VALUE]", help="Values for a study's parameter; a tuple is 16x16. Repeatable."),
]
WeightOption = Annotated[
    Weight | None,
    Option("--weight", help="How whole-program ratios are weighted. The default is the first that is known."),
]
TimeoutOption = Annotated[
    float, Option("--timeout", metavar="SECONDS", help="How long a GPU may be busy before it counts as hung.")
]
LinesOption = Annotated[
    bool, Option("--lines", help="Print text, with the timeline, each Python line's cost and what each variant kept.")
]
HardwareOption = Annotated[
    bool, Option("--hardware", help="Add Nsight Compute's DRAM bytes, hit rates, occupancy and stall reasons.")
]
WhatIfOption = Annotated[
    list[str] | None,
    Option(
        "--what-if",
        metavar="registers=N|prefer=l1|prefer=shared|auto",
        help="Also time each kernel with this change. Repeatable.",
    ),
]
ModuleOption = Annotated[str | None, Option("-m", metavar="MODULE", help="Run a module, as python -m does.")]
PythonOption = Annotated[
    str | None, Option("--python", metavar="PATH", help="Run the target with this Python, which must have gpuwb.")
]
ViaOption = Annotated[
    str | None,
    Option("--via", metavar="COMMAND", help='Run on another machine, through "ssh HOST" or "srun --gres=gpu:1".'),
]
SkipOption = Annotated[
    str | None,
    Option("--skip", metavar="N|TIME", help="Record nothing of the first N launches, or of a time such as 5s."),
]
DurationOption = Annotated[
    str | None,
    Option("--duration", metavar="TIME", help="Stop the program after recording for this long: 10, 10s or 2m."),
]
KernelOption = Annotated[
    list[str] | None,
    Option("--kernel", metavar="NAME", help="Keep only these kernels; * matches any text. Repeatable."),
]
RegionOption = Annotated[
    list[str] | None,
    Option("--region", metavar="FILE:FIRST-LAST", help="Read the GPU's clock round these lines. Repeatable."),
]
NoMouseOption = Annotated[bool, Option("--no-mouse", help="Leave the mouse to the terminal.")]


def read_settings(
    device: str,
    model: str,
    timeout_s: float,
    hardware: bool,
    changes: Sequence[str] | None,
    python: str | None,
    via: str | None,
) -> Settings:
    if not re.fullmatch(r"[0-9]{1,4}|auto|emulator|recording", device):
        raise WorkbenchError(f"--device takes a GPU's number, emulator or recording, not {device!r}")
    if not 0 < timeout_s < math.inf:
        raise WorkbenchError(f"--timeout takes a number of seconds above 0, not {timeout_s:g}")
    settings = Settings(
        "auto" if device == "recording" else device, model, timeout_s, hardware, tuple(map(read_change, changes or ()))
    )
    return _placed(settings, python, via)


def read_scope(skip: str | None, duration: str | None, kernels: Sequence[str] | None) -> Scope:
    launches = bool(re.fullmatch(r"[0-9]{1,15}", skip or "0"))
    return Scope(
        skip_launches=int(skip or 0) if launches else 0,
        skip_s=0
        if launches
        else read_seconds("--skip", "a number of launches or a time such as 5s", skip or "", unit=None),
        duration_s=None
        if duration is None
        else read_seconds("--duration", "a time such as 10, 500ms or 2m", duration, "s"),
        kernels=tuple(kernels or ()),
    )


def check_kernel_patterns(scope: Scope, runs: Sequence[Run]) -> None:
    """Raise if a --kernel pattern matches no kernel of these runs, and name the kernels that they have."""
    kept = {kernel.name for run in runs for kernel in run.kernels}
    unmatched = [pattern for pattern in scope.kernels if not any(map(Scope(kernels=(pattern,)).keeps, kept))]
    if not unmatched:
        return
    names = sorted(kept.union(*(run.left_out for run in runs)))
    known = f"the kernels are {listed(names, MOST_NAMES)}" if names else "no kernel was recorded"
    raise UsageError(f"no kernel matches --kernel {' or '.join(map(repr, unmatched))}; {known}")


def read_seconds(option: str, takes: str, typed: str, unit: str | None) -> float:
    match = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9}) *(ms|s|m|min|h)?", typed.strip().lower())
    if not match or not float(match[1]) or not (unit := match[2] or unit):
        raise WorkbenchError(f"{option} takes {takes}, not {typed!r}")
    return float(match[1]) * {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}[unit]


def read_region(typed: str) -> Lines:
    match = re.fullmatch(r"(.+):([0-9]{1,7})(?:[-–]([0-9]{1,7}))?", typed.strip())
    if not match or not 1 <= int(match[2]) <= int(match[3] or match[2]):
        raise WorkbenchError(f"--region takes FILE:FIRST-LAST or FILE:LINE, such as heat.py:12-15, not {typed!r}")
    return Lines(match[1], int(match[2]), int(match[3] or match[2]))


def _placed(settings: Settings, python: str | None, via: str | None) -> Settings:
    """With where the worker runs. A Python on another machine is not looked for on this one."""
    if via is None:
        return replace(settings, python=_read_python(python))
    try:
        command = tuple(shlex.split(via))
    except ValueError as error:
        raise WorkbenchError(f"--via cannot read {via!r}: {str(error).lower()}") from error
    if not command or not shutil.which(command[0]):
        absent = f": there is no program {command[0]}" if command else ""
        raise WorkbenchError(f'--via takes a command such as "ssh HOST" or "srun --gres=gpu:1"{absent}')
    return replace(settings, python=python, via=command)


def read_limit(typed: str) -> float:
    """Without the sign, 0.05 could mean either 5% or 0.05%."""
    match = re.fullmatch(r"([0-9]{0,6}\.?[0-9]{1,6}) *%", typed.strip())
    if not match or not float(match[1]):
        raise WorkbenchError(f"--fail-slower takes a percentage above 0, such as 5%, not {typed!r}")
    return float(match[1]) / 100


def _read_python(typed: str | None) -> str | None:
    """An environment's folder stands for its Python. Links stay unresolved, or the environment would be lost."""
    if typed is None:
        return None
    if found := shutil.which(str(Path(typed, "bin", "python")) if Path(typed).is_dir() else typed):
        return str(Path(found).absolute())
    raise WorkbenchError(f"--python: there is no program {typed}")


def read_overrides(assignments: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """The values stay text, since only the study knows their types. A repeated name gathers its values."""
    overrides: dict[str, tuple[str, ...]] = {}
    for assignment in assignments:
        name, _, typed = assignment.partition("=")
        name, values = name.strip(), tuple(value.strip() for value in typed.split(","))
        if not name or not all(values):
            raise WorkbenchError(f"--set takes NAME=VALUE or NAME=VALUE,VALUE, not {assignment!r}")
        overrides[name] = overrides.get(name, ()) + values
    return overrides


def check_recording(settings: Settings, has_inputs: bool) -> None:
    if has_inputs or settings != Settings(model=settings.model):
        raise WorkbenchError(
            "a recording cannot take --set, arguments or options for a run; run a target, on a GPU or the emulator"
        )


def check_output(path: Path, *targets: str) -> None:
    scripts = {
        os.path.realpath(script) for target in targets for script in (target, target.rpartition(":")[0]) if script
    }
    if os.path.realpath(path) in scripts:
        raise WorkbenchError(f"cannot save {path}: it is the program to be profiled")
    check_destination(path)


def read_profile(argument: str) -> Profile:
    path, name = split_name(argument)
    return read_file(path) if name is None else select(read_file(path), name)


def split_name(argument: str) -> tuple[Path, str | None]:
    """`FILE` or `FILE:NAME`. Either part may hold colons, so the longest prefix that exists is the file."""
    for end in range(len(argument), 0, -1):
        file, rest = argument[:end], argument[end:]
        if rest[:1] in ("", ":") and os.path.lexists(file):
            return Path(file), rest[1:] if rest else None
    raise WorkbenchError(f"cannot read {argument}: there is no such file")


def read_capability(typed: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,2})\.([0-9])", typed) or re.fullmatch(r"sm_([0-9]{1,2})([0-9])", typed)
    if not match:
        raise WorkbenchError(f"--cc takes a compute capability such as 8.6 or sm_86, not {typed!r}")
    return int(match[1]), int(match[2])


def check_block(cc: tuple[int, int], threads: int, registers: int, shared_bytes: int) -> None:
    sm = architecture(cc)
    for option, value, least, most in (
        ("--threads", threads, 1, sm.max_threads_per_block),
        ("--registers", registers, 0, sm.max_registers_per_thread),
        ("--shared", shared_bytes, 0, sm.max_shared_bytes_per_block),
    ):
        if not least <= value <= most:
            raise WorkbenchError(
                f"{option} is {value}, but compute capability {cc[0]}.{cc[1]} allows {least} to {most}"
            )
