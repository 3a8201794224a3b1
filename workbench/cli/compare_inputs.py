"""Reads the operands of `gpuwb compare`: targets to run, and files."""

import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from sample_kernels import SAMPLES
from workbench.analysis.compare.inputs import CompareInput, CompareInputs
from workbench.importers import read_file
from workbench.model.errors import UsageError
from workbench.model.names import name_paths_apart
from workbench.model.profile import Profile
from workbench.model.recordings import recording
from workbench.model.selection import keep_kernels, merge, select
from workbench.model.suffixes import PROFILE_SUFFIX, PROGRAM_SUFFIXES
from workbench.protocol.messages import Scope
from workbench.session.options import split_name


def is_target(operand: str) -> bool:
    """Say whether an operand is to be run, rather than read.

    This goes by its spelling, since with --via the file is elsewhere. In `old.gpuwb:heat.py` the script names a run.
    """
    if operand in SAMPLES:
        return True
    parts = operand.split(":")
    for count in range(1, len(parts) + 1):
        start = ":".join(parts[:count])
        if start.endswith((*PROGRAM_SUFFIXES, PROFILE_SUFFIX)) or os.path.lexists(start):
            return start.endswith(PROGRAM_SUFFIXES)
    return False


def read_compare_inputs(operands: Sequence[str], recorded: bool, output: Path | None, scope: Scope) -> CompareInputs:
    """Read the operands that are files, and label those that are targets.

    With `recorded`, a sample means its recording. A file that is named twice is read once, so that the interleaved
    timings between its runs still apply.
    """
    files, picks = _read_files(operands, recorded, output)
    targets = {index: operand for index, operand in enumerate(operands) if index not in picks}
    labels = dict(zip(targets, name_paths_apart(list(targets.values())), strict=True))
    target_names = {*labels.values(), *(PurePath(target).name for target in targets.values())}
    prefixes = _choose_prefixes(files, target_names)
    saved = merge(_prefix_runs(profile, prefixes[file]) for file, profile in files.items())

    # Merging keeps the runs' order, but may give them new ids.
    old_ids = [(file, run.id) for file, profile in files.items() for run in profile.runs]
    merged_ids = dict(zip(old_ids, (run.id for run in saved.runs), strict=True))

    inputs = []
    for index, operand in enumerate(operands):
        if index in targets:
            label = labels[index]
            inputs.append(CompareInput(operand, label, prefix=label.removesuffix(PurePath(operand).name)))
            continue
        file, name = picks[index]
        picked = files[file] if name is None else select(files[file], name)
        names_a_run = any(run.name == name for run in picked.runs)
        run_ids = frozenset(merged_ids[file, run.id] for run in picked.runs)
        inputs.append(CompareInput(run_ids=run_ids, prefix=prefixes[file], kernel=None if names_a_run else name))
    return CompareInputs(tuple(inputs), replace(_apply_scope(saved, scope), searches=()))


def _read_files(
    operands: Sequence[str], recorded: bool, output: Path | None
) -> tuple[dict[str, Profile], dict[int, tuple[str, str | None]]]:
    """Return each file's profile, and by index the FILE and NAME of each operand that is not to be run."""
    files: dict[str, Profile] = {}
    picks: dict[int, tuple[str, str | None]] = {}
    for index, operand in enumerate(operands):
        sample, _, name = operand.partition(":")
        if recorded and (sample in SAMPLES or is_target(operand)):
            files[sample] = recording(sample)
            picks[index] = sample, name or None
        elif not is_target(operand):
            path, picked = split_name(operand)
            if output and os.path.realpath(output) == os.path.realpath(path):
                raise UsageError(f"cannot save {output}: it is being compared")
            if str(path) not in files:
                files[str(path)] = read_file(path)
            picks[index] = str(path), picked
    for file, profile in files.items():
        if not profile.runs:
            raise UsageError(f"{file} has no runs to compare")
    return files, picks


def _apply_scope(profile: Profile, scope: Scope) -> Profile:
    """Apply --kernel as if it had been given when the profile was recorded, which leaves a run's busy time whole."""
    if not scope.kernels:
        return profile
    runs = []
    for run in profile.runs:
        kept = tuple(kernel for kernel in run.kernels if scope.keeps(kernel.name))
        runs.append(keep_kernels(run, kept))
    return replace(profile, runs=tuple(runs), interleaved=())


def _choose_prefixes(files: dict[str, Profile], target_names: set[str]) -> dict[str, str]:
    """Choose what goes before the names of each file's runs: its name if another operand has the same target."""
    targets = {file: {run.target for run in profile.runs} for file, profile in files.items()}
    prefixes = {}
    for file, name in zip(files, name_paths_apart(list(files)), strict=True):
        elsewhere = target_names.union(*(targets[other] for other in files if other != file))
        prefixes[file] = f"{name}:" if targets[file] & elsewhere else ""
    return prefixes


def _prefix_runs(profile: Profile, prefix: str) -> Profile:
    runs = (replace(run, target=prefix + run.target, name=prefix + run.name) for run in profile.runs)
    return replace(profile, runs=tuple(runs))
