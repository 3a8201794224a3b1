"""Reads the operands of `gpuwb compare`: targets to run, and files."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from sample_kernels import SAMPLES
from workbench.analysis.compare.inputs import CompareInput, CompareInputs
from workbench.cli.options import split_name
from workbench.importers import read_file
from workbench.model.errors import UsageError
from workbench.model.file import keep_kernels, merge, select
from workbench.model.names import decoded_path
from workbench.model.profile import Profile
from workbench.model.recordings import recording
from workbench.protocol.messages import Scope


def is_target(typed: str) -> bool:
    """By its spelling, since with --via the file is elsewhere. In `old.gpuwb:heat.py` the script names a run."""
    for start in itertools.accumulate(typed.split(":"), "{}:{}".format):
        if start.endswith((".py", ".gpuwb")) or os.path.lexists(start):
            return start.endswith(".py") or typed in SAMPLES
    return typed in SAMPLES


def read_compare_inputs(operands: Sequence[str], recorded: bool, output: Path | None, scope: Scope) -> CompareInputs:
    """With `recorded`, a sample stands for its recording. A file that is named twice is read once, with its races."""
    files: dict[str, Profile] = {}
    picks: dict[int, tuple[str, str | None]] = {}  # by place, the file and the name of each that is not to be run
    for place, typed in enumerate(operands):
        sample, _, name = typed.partition(":")
        if recorded and (sample in SAMPLES or is_target(typed)):
            picks[place], files[sample] = (sample, name or None), recording(sample)
        elif not is_target(typed):
            path, picked = split_name(typed)
            if output and os.path.realpath(output) == os.path.realpath(path):
                raise UsageError(f"cannot save {output}: it is being compared")
            picks[place] = str(path), picked
            files[str(path)] = files.get(str(path)) or read_file(path)
    if empty := [file for file, profile in files.items() if not profile.runs]:
        raise UsageError(f"{empty[0]} has no runs to compare")

    live = {place: typed for place, typed in enumerate(operands) if place not in picks}
    labels = dict(zip(live, _apart([*live.values()]), strict=True))
    prefixes = _prefixes(files, [*labels.values(), *(PurePath(typed).name for typed in live.values())])
    saved = merge(_prefixed(profile, prefixes[file]) for file, profile in files.items())
    merged = iter(saved.runs)
    ids = {file: {run.id: next(merged).id for run in profile.runs} for file, profile in files.items()}

    def operand(place: int) -> CompareInput:
        if place in live:
            return CompareInput(
                live[place], labels[place], prefix=labels[place].removesuffix(PurePath(live[place]).name)
            )
        file, name = picks[place]
        runs = (files[file] if name is None else select(files[file], name)).runs
        kernel = None if any(run.name == name for run in runs) else name
        return CompareInput(run_ids=frozenset(ids[file][run.id] for run in runs), prefix=prefixes[file], kernel=kernel)

    return CompareInputs(tuple(map(operand, range(len(operands)))), replace(_scoped(saved, scope), searches=()))


def _scoped(profile: Profile, scope: Scope) -> Profile:
    """Apply --kernel as if it had been given when the profile was recorded, which leaves a run's busy time whole."""
    if not scope.kernels:
        return profile
    runs = (
        keep_kernels(run, tuple(kernel for kernel in run.kernels if scope.keeps(kernel.name))) for run in profile.runs
    )
    return replace(profile, runs=tuple(runs), interleaved=())


def _apart(paths: Sequence[str]) -> list[str]:
    """Each path's name, with as few of its folders as tell it from the others, or else with a number."""
    parts = [path.parts[path.is_absolute() :] for path in map(PurePath, map(decoded_path, paths))]
    names = []
    for place, own in enumerate(parts):
        others = [each for each in parts if each != own]
        depth = next((n for n in range(1, len(own)) if all(each[-n:] != own[-n:] for each in others)), len(own))
        names.append(f"#{place + 1} " * (parts.count(own) > 1) + "/".join(own[-depth:]))
    return names


def _prefixes(files: dict[str, Profile], live: Sequence[str]) -> dict[str, str]:
    """A file's name goes before those of its runs if another operand has the same target."""
    targets = {file: {run.target for run in profile.runs} for file, profile in files.items()}
    return {
        file: f"{name}:"
        * any(targets[file] & theirs for other, theirs in (*targets.items(), ("", {*live})) if other != file)
        for file, name in zip(files, _apart([*files]), strict=True)
    }


def _prefixed(profile: Profile, prefix: str) -> Profile:
    runs = (replace(run, target=prefix + run.target, name=prefix + run.name) for run in profile.runs)
    return replace(profile, runs=tuple(runs))
