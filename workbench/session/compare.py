"""Holds a comparison's races, from the front end."""

from collections.abc import Iterable

from workbench.analysis.compare.comparison import of_operands
from workbench.analysis.compare.inputs import CompareInputs
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Profile, ResultRef
from workbench.session.session import Session


def list_timing_groups(compare_inputs: CompareInputs, profile: Profile) -> list[tuple[ResultRef, ...]]:
    """Runs that came from files have no launches."""
    saved = {run.id for run in compare_inputs.saved.runs}
    timing_groups = (
        heat for heat in of_operands(profile, compare_inputs.operands).timing_groups if heat[0].run not in saved
    )
    return [tuple(ref for ref in heat if ref.run not in saved) for heat in timing_groups]


async def time_groups(session: Session, timing_groups: Iterable[tuple[ResultRef, ...]]) -> list[str]:
    """Gives a note for each reason that some could not be held. Their own timings then stand in."""
    reasons: dict[str, None] = {}
    for heat in timing_groups:
        held = [ref for ref in heat if ref.run in session.live]
        if len(held) < len(heat):
            reasons["gpuwb no longer holds their launches"] = None
        try:
            if len(held) > 1 and held[0] == heat[0]:
                await session.race(held)
        except WorkbenchError as error:
            reasons[str(error)] = None
    return [f"Some could not be timed in turn, so their own timings are compared: {reason}." for reason in reasons]
