"""Decides whether a profile may replace the one that a file holds, and where it goes if not."""

import itertools
import os
from enum import IntEnum
from pathlib import Path

from workbench.model.errors import WorkbenchError
from workbench.model.file import check_destination, load, save
from workbench.model.profile import Profile


class Completeness(IntEnum):
    BROKEN = 0  # it failed, was interrupted or holds no results
    PARTIAL = 1  # it was stopped or trimmed on request, or its trace lost records
    WHOLE = 2


def has_results(profile: Profile) -> bool:
    return any(run.kernels for run in profile.runs) or any(search.trials for search in profile.searches)


def completeness(profile: Profile, work_left: bool = False) -> Completeness:
    """Grade a profile. `work_left` says that runs are missing from it, which the profile itself cannot show."""
    failed = any(run.error is not None or run.unfinished for run in profile.runs)
    searching = any(search.state != "finished" for search in profile.searches)
    if work_left or failed or searching or not has_results(profile):
        return Completeness.BROKEN
    partial = any(run.stopped or run.left_out or run.lost_records or run.trace_lost for run in profile.runs)
    return Completeness.PARTIAL if partial or profile.trimmed else Completeness.WHOLE


def may_replace(path: Path, profile: Profile, work_left: bool = False) -> bool:
    """Say whether saving here would lose nothing better.

    A whole profile replaces any other. One that is not replaces only a profile that is no more complete, and that
    has no kernel or search that it lacks.
    """
    check_destination(path)
    grade = completeness(profile, work_left)
    if grade == Completeness.WHOLE or not path.exists() or not path.stat().st_size:
        return True
    try:
        earlier = load(path)
    except WorkbenchError:  # a newer gpuwb may be able to read it
        return False
    return grade >= completeness(earlier) and _contents(earlier) <= _contents(profile)


def _contents(profile: Profile) -> set[tuple[str, str | None]]:
    kernels = {(run.name, kernel.name) for run in profile.runs for kernel in run.kernels}
    return {*kernels, *((search.target, None) for search in profile.searches if search.trials)}


def path_beside(path: Path) -> Path:
    """Return an unused name beside a file: `heat.partial.gpuwb`, then `heat.partial-2.gpuwb` and so on."""
    file = path.resolve() if path.is_symlink() else path
    tags = itertools.chain(["partial"], (f"partial-{number}" for number in itertools.count(2)))
    paths = (file.with_name(f"{file.stem}.{tag}.gpuwb") for tag in tags)
    return next(each for each in paths if not os.path.lexists(each))


def save_without_loss(profile: Profile, path: Path, work_left: bool = False) -> Path:
    """Save to this path, or beside it if it holds a better profile. Return the path that was written."""
    destination = path if may_replace(path, profile, work_left) else path_beside(path)
    save(profile, destination)
    return destination


def explain_not_replaced(path: Path) -> str:
    return f"{path} was not replaced, since this profile is incomplete."
