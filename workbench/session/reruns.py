"""Runs a gate's scripts again, interleaved, when one trace of each cannot decide their running time."""

import time
from collections.abc import Mapping, Sequence, Set

from msgspec.structs import replace

from workbench.analysis.compare.comparison import compare_named_inputs
from workbench.analysis.compare.gate import needs_more_runs
from workbench.analysis.compare.running_time import have_same_step
from workbench.model.errors import TargetError, WorkbenchError
from workbench.model.formatting import join_names
from workbench.model.profile import Profile, Run
from workbench.model.suffixes import PROGRAM_SUFFIXES
from workbench.session.jobs import CompareJob
from workbench.session.session import Session
from workbench.session.updates import with_run

ROUNDS_AT_A_TIME = 2  # so that each script has an odd number of runs, whose median one stall cannot move
MOST_ROUNDS = 16
ROUNDS_OF_LONG_SCRIPTS, LONG_S = 8, 600  # after so many rounds and so long, no more are begun


async def rerun_undecided_scripts(session: Session, job: CompareJob) -> list[str]:
    """Run the scripts again until the gate can decide, and add to their `Run.reruns`. Returns a note if that fails."""
    scripts = {label: target for label, target in job.inputs.targets.items() if target.endswith(PROGRAM_SUFFIXES)}
    if not (undecided := _find_undecided(session.profile, job, scripts)):
        return []
    names = join_names(undecided)
    session.notice = f"One trace cannot decide the running time. Running {names} again, up to {MOST_ROUNDS} more times."
    session.changed()
    await session.close()  # its worker's launches are no longer needed, and the scripts may need the memory
    trace_only = replace(session.settings, scope=replace(session.settings.scope, keeps_arrays=False))
    started_s = time.monotonic()
    try:
        async with session.open_helper(trace_only) as tracer:
            for number in range(1, MOST_ROUNDS + 1):
                # Each round reverses the order of the one before, so that drift favours neither script.
                for label in reversed(undecided) if number % 2 else undecided:
                    session.announce(f"running {label} again, round {number}")
                    await tracer.run(scripts[label], arguments=job.arguments, keep=True, label=label)
                    _add_reruns(session, undecided[label], [run for run in tracer.profile.runs if run.target == label])
                if number % ROUNDS_AT_A_TIME:
                    continue
                if not (undecided := _find_undecided(session.profile, job, scripts)):
                    return []
                if number >= ROUNDS_OF_LONG_SCRIPTS and time.monotonic() - started_s > LONG_S:
                    break
    except WorkbenchError as error:
        return [f"The running time is judged by the runs so far, since {error}."]
    finally:
        session.announce(None)
    return [
        f"After {number + 1} runs, the running time of {join_names(undecided)} could still go either way: "
        "the host is busy, or the change is close to the limit."
    ]


def _find_undecided(profile: Profile, job: CompareJob, scripts: Mapping[str, str]) -> dict[str, set[str]]:
    """Find the runs whose running time needs more runs. Return their ids, by their script's label."""
    if job.gate_limit is None:
        return {}
    pairs = compare_named_inputs(profile, job.inputs.operands).pairs
    runs = [side.run for pair in pairs if needs_more_runs(pair, job.gate_limit) for side in pair.sides]
    return {label: ids for label in scripts if (ids := {run.id for run in runs if run.target == label})}


def _add_reruns(session: Session, run_ids: Set[str], reruns: Sequence[Run]) -> None:
    """Add to each of a script's runs the steady state of the same process. Raise `TargetError` if its work differs."""
    if failed := next((rerun for rerun in reruns if rerun.error is not None), None):
        raise TargetError(f"{failed.name} failed when it was run again: {failed.cause}")
    by_process = {rerun.process: rerun for rerun in reruns}
    for first in [run for run in session.profile.runs if run.id in run_ids]:
        rerun = by_process.get(first.process)
        has_steps = any(run and run.steady and run.steady.steps for run in (first, rerun))
        if not (rerun and rerun.steady) or (has_steps and not have_same_step(first, rerun)):
            raise TargetError(f"{first.name} made other calls when it was run again")
        session.profile = with_run(session.profile, replace(first, reruns=(*first.reruns, rerun.steady)))
    session.changed()
