"""Turns a trial into the `Fix` that the user sees, with the reason if it stays out of the patch."""

import math
from pathlib import PurePath

from workbench.fixing.code import ProgramVersion
from workbench.fixing.diffs import find_original_line, format_changes
from workbench.fixing.meters import find_speedup, list_cut_work
from workbench.fixing.trials import EditTrial
from workbench.model.fixes import Fix


def explain_leaving_out(trial: EditTrial, tolerance: float, saw_every_call: bool) -> str:
    """Say why an edit that is right and gains cannot join the patch, or return "" if it can."""
    if trial.edit.obstacle:
        return trial.edit.obstacle
    if trial.edit.assumes and not saw_every_call:
        return "Some calls were not recorded, so what it assumes could not be checked for them all."
    if trial.error > tolerance:
        return f"It changes rounding. --tolerance 1e{math.ceil(math.log10(trial.error))} lets it in."
    if trial.rule.rounds and not tolerance:
        return "It may change rounding, though it did not in the copied calls. Any --tolerance lets it in."
    return ""


def describe_trial(trial: EditTrial, before: ProgramVersion, left_out: str) -> Fix:
    """Describe a measured trial of an edit to a version of the program."""
    (path, line), costs = trial.edit.place, trial.costs[trial.position]
    return Fix(
        key=trial.key,
        kernel=before.program.kernels[trial.position].name,
        kind=trial.rule.kind,
        file=PurePath(path).name,
        line=find_original_line(before, path, line),
        title=trial.edit.title,
        reason=trial.rule.reason,
        results=trial.results,
        in_patch=not left_out,
        diff=format_changes(before, trial.edit.version),
        speedup=find_speedup(*costs),
        work=list_cut_work(*costs),
        error=trial.error,
        assumes=trial.edit.assumes,
        left_out=left_out,
        is_writable=not trial.edit.obstacle,
    )
