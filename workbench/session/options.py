"""Reads and checks the options that the command line and the Python interface share."""

import math
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from workbench.model.changes import read_change
from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.formatting import join_names
from workbench.model.names import name_paths_apart
from workbench.model.profile import Lines, Profile, Run
from workbench.model.selection import merge, select
from workbench.model.suffixes import CUDA_SUFFIX
from workbench.protocol.messages import Checking, Scope, Settings

DEFAULTS = Settings()
MAX_LISTED_KERNELS = 40  # in a message
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}


def read_settings(
    *,
    device: str = DEFAULTS.device,
    model: str = DEFAULTS.model,
    timeout_s: float = DEFAULTS.timeout_s,
    hardware: bool = False,
    what_ifs: Sequence[str] | None = None,
    regions: Sequence[str] | None = None,
    scope: Scope = DEFAULTS.scope,
    python: str | None = None,
    via: str | None = None,
    nvcc: Sequence[str] | None = None,
    checking: Checking = "off",
) -> Settings:
    """Turn the options that say where and how to run into a session's settings."""
    if not re.fullmatch(r"[0-9]{1,4}|auto|emulator|recording", device):
        raise WorkbenchError(f"--device takes a GPU's number, emulator or recording, not {device!r}")
    if device == "recording" and checking == "only":
        raise WorkbenchError("checking runs the program, so --device takes a GPU's number or emulator")
    if not 0 < timeout_s < math.inf:
        raise WorkbenchError(f"--timeout takes a number of seconds above 0, not {timeout_s:g}")
    if python is not None and via is None:  # a Python on another machine is not looked for on this one
        python = _find_python(python)
    return Settings(
        device="auto" if device == "recording" else device,
        model=model,
        timeout_s=timeout_s,
        hardware=hardware,
        changes=tuple(map(read_change, what_ifs or ())),
        regions=tuple(map(_read_region, regions or ())),
        scope=scope,
        python=python,
        via=() if via is None else _read_via(via),
        nvcc=tuple(word for text in nvcc or () for word in _split_words(text, "--nvcc")),
        checking="off" if device == "recording" else checking,
    )


def choose_check_device(device: str, target: str) -> str:
    """Give the device on which to check a target. For CUDA C++, "auto" means the emulator.

    Only the emulator sees the copies and allocations of C++, and so finds reads of unwritten global memory.
    """
    return "emulator" if device == "auto" and target.endswith(CUDA_SUFFIX) else device


def read_scope(*, skip: str | None, duration: str | None, kernels: Sequence[str] | None) -> Scope:
    """Read --skip, --duration and --kernel, which say what part of a run is recorded."""
    skip_launches, skip_s, duration_s = 0, 0.0, None
    if skip and re.fullmatch(r"[0-9]{1,15}", skip):
        skip_launches = int(skip)
    elif skip:
        skip_s = read_seconds(skip, option="--skip", takes="a number of launches or a time such as 5s", needs_unit=True)
    if duration is not None:
        duration_s = read_seconds(duration, option="--duration", takes="a time such as 10, 500ms or 2m")
    return Scope(skip_launches=skip_launches, skip_s=skip_s, duration_s=duration_s, kernels=tuple(kernels or ()))


def read_seconds(text: str, *, option: str, takes: str, needs_unit: bool = False) -> float:
    """Read a time above zero, which is in seconds if it has no unit. `option` and `takes` are for the error."""
    match = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9}) *(ms|s|m|min|h)?", text.strip().lower())
    if not match or not float(match[1]) or (needs_unit and not match[2]):
        raise WorkbenchError(f"{option} takes {takes}, not {text!r}")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2] or "s"]


def read_tolerance(tolerance: float | None) -> float:
    """Check --tolerance, which is a relative error."""
    if tolerance is not None and not 0 <= tolerance < 1:
        raise WorkbenchError(f"--tolerance takes a relative error from 0 to below 1, such as 1e-5, not {tolerance:g}")
    return tolerance or 0


def _read_region(text: str) -> Lines:
    match = re.fullmatch(r"(.+):([0-9]{1,7})(?:[-–]([0-9]{1,7}))?", text.strip())
    if match:
        first, last = int(match[2]), int(match[3] or match[2])
        if 1 <= first <= last:
            return Lines(match[1], first, last)
    raise WorkbenchError(f"--region takes FILE:FIRST-LAST or FILE:LINE, such as heat.py:12-15, not {text!r}")


def _split_words(text: str, option: str) -> tuple[str, ...]:
    """Split an option's text into words, as a shell would."""
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise WorkbenchError(f"{option} cannot read {text!r}: {str(error).lower()}") from error


def _read_via(text: str) -> tuple[str, ...]:
    """Split the command that starts the worker on another machine, and check that its program exists."""
    command = _split_words(text, "--via")
    usage = '--via takes a command such as "ssh HOST" or "srun --gres=gpu:1"'
    if not command:
        raise WorkbenchError(usage)
    if not shutil.which(command[0]):
        raise WorkbenchError(f"{usage}: there is no program {command[0]}")
    return command


def _find_python(text: str) -> str:
    """Find an interpreter, or that of an environment's folder. Resolving links would lose the environment."""
    program = str(Path(text, "bin", "python")) if Path(text).is_dir() else text
    if found := shutil.which(program):
        return str(Path(found).absolute())
    raise WorkbenchError(f"--python: there is no program {text}")


def check_kernel_patterns(scope: Scope, runs: Sequence[Run]) -> None:
    """Raise if a --kernel pattern matches no kernel of these runs, and name the kernels that they have."""
    kept = {kernel.name for run in runs for kernel in run.kernels}
    unmatched = [pattern for pattern in scope.kernels if not any(map(Scope(kernels=(pattern,)).keeps, kept))]
    if not unmatched:
        return
    names = sorted(kept.union(*(run.left_out for run in runs)))
    hint = f"the kernels are {join_names(names, MAX_LISTED_KERNELS)}" if names else "no kernel was recorded"
    raise UsageError(f"no kernel matches --kernel {' or '.join(map(repr, unmatched))}; {hint}")


def check_recording(settings: Settings, has_inputs: bool) -> None:
    """Raise if a recording was asked for together with options that only a run can obey."""
    if has_inputs or settings != Settings(model=settings.model):
        raise WorkbenchError(
            "a recording cannot take --set, arguments or options for a run; run a target, on a GPU or the emulator"
        )


def read_profiles(arguments: Sequence[str]) -> Profile:
    """Read several `FILE[:NAME]` into one profile. Runs of one name from different files get their files' names too."""
    from workbench.importers import join_imports

    profiles = list(map(_read_profile, arguments))
    paths = [str(split_name(argument)[0]) for argument in arguments]
    distinct = list(dict.fromkeys(paths))
    labels = dict(zip(distinct, name_paths_apart(distinct), strict=True))
    merged = merge(profiles)
    sources = (labels[path] for path, profile in zip(paths, profiles, strict=True) for _ in profile.runs)
    file_of = dict(zip((run.id for run in merged.runs), sources, strict=True))
    joined = join_imports(merged)
    file_counts = Counter(name for name, _ in {(run.name, file_of[run.id]) for run in joined.runs})
    runs = (
        replace(run, name=f"{run.name} file={file_of[run.id]}") if file_counts[run.name] > 1 else run
        for run in joined.runs
    )
    return replace(joined, runs=tuple(runs))


def _read_profile(argument: str) -> Profile:
    """Read the profile that `FILE` names, or the runs or kernels of it that `FILE:NAME` picks."""
    from workbench.importers import read_file

    path, name = split_name(argument)
    profile = read_file(path)
    return profile if name is None else select(profile, name)


def split_name(argument: str) -> tuple[Path, str | None]:
    """Split `FILE` or `FILE:NAME`. Either part may hold colons, so the longest prefix that exists is the file."""
    for end in range(len(argument), 0, -1):
        file, rest = argument[:end], argument[end:]
        if not rest and os.path.lexists(file):
            return Path(file), None
        if rest.startswith(":") and os.path.lexists(file):
            return Path(file), rest[1:]
    raise WorkbenchError(f"cannot read {argument}: there is no such file")
