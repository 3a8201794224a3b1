"""Builds a profile from what a worker reports."""

import itertools
from datetime import UTC, datetime

from msgspec.structs import replace

from workbench.model.profile import DeviceInfo, Profile, Run
from workbench.model.study import Params, Value, typed
from workbench.protocol.messages import Event, KernelChanged, RunChanged, RunGrew


def find_run(profile: Profile, run_id: str) -> Run | None:
    return next((run for run in profile.runs if run.id == run_id), None)


def new_run(
    profile: Profile, device: DeviceInfo, target: str, params: Params, choices: dict[str, tuple[Value, ...]]
) -> Run:
    """It has the id of any earlier run with the same target and parameters, so as to replace it."""
    same = (run.id for run in profile.runs if (run.target, run.params) == (target, params))
    unused = itertools.filterfalse({run.id for run in profile.runs}.__contains__, map(str, itertools.count()))
    changed = [f"{name}={typed(value)}" for name, value in params.items() if value != choices[name][0]]
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return Run(next(itertools.chain(same, unused)), target, " ".join([target, *changed]), device, date, params, choices)


def with_run(profile: Profile, run: Run) -> Profile:
    runs = {old.id: old for old in profile.runs} | {run.id: run}
    return replace(profile, runs=tuple(runs.values()))


def with_event(profile: Profile, event: Event) -> Profile:
    match event:
        case RunChanged(run):
            return with_run(profile, run)
        case RunGrew(run, kept):
            if run.timeline and kept and (found := find_run(profile, run.id)) and found.timeline:
                chunks = found.timeline.chunks[:kept] + run.timeline.chunks
                run = replace(run, timeline=replace(run.timeline, chunks=chunks))
            return with_run(profile, run)
        case KernelChanged(run_id, kernel, code) if found := find_run(profile, run_id):
            new = {key: item for key, item in code.items() if item.machine or key not in profile.code}
            kernels = tuple(kernel if old.id == kernel.id else old for old in found.kernels)
            profile = replace(profile, code=profile.code | new) if new else profile
            return with_run(profile, replace(found, kernels=kernels))
    return profile
