"""Makes the runs that a lesson's steps ask for."""

from workbench.analysis.compare.comparison import of_sides
from workbench.analysis.compare.pairs import cut_short
from workbench.analysis.compare.times import Side
from workbench.learn.lesson import Lesson, ParameterValues, Step
from workbench.model.errors import UsageError
from workbench.model.profile import Run
from workbench.model.study import typed
from workbench.session.compare import time_groups
from workbench.session.session import Session


async def perform(
    session: Session, lesson: Lesson, step: Step, values: ParameterValues, again: bool = False
) -> list[Run]:
    """Times the runs in turn too. Those that an earlier step made are kept, unless they are wanted `again`."""
    target, runs = lesson.target(step), []
    try:
        # If the study has been edited, this starts a new worker, so that no run of the old code is still live.
        listed = (await session.plan(target, {}, ())).choices
        if session.device and session.device.emulated:
            raise UsageError("a lesson needs a GPU or a recording, since the emulator has no clock")
        for settings in step.settings(values).values():
            run = step.find(session.profile, settings)
            if again or not run or run.id not in session.live or cut_short(run):
                overrides = {name: choices[0] for name, choices in listed.items()} | dict(settings)
                [run] = await session.run(
                    target, {name: [typed(value)] for name, value in overrides.items()}, keep=True
                )
            runs.append(run)
            if cut_short(run):
                return runs
        held = {race.refs for race in session.profile.interleaved}
        timing_groups = of_sides(session.profile, [*map(Side, runs)]).timing_groups
        await time_groups(session, [heat for heat in timing_groups if heat not in held])
    finally:
        session.announce(None)
    return runs
