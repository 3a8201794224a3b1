"""Has the worker time a comparison's kernels and runs interleaved."""

from collections.abc import Iterable

from workbench.analysis.compare.comparison import compare_named_inputs
from workbench.analysis.compare.inputs import CompareInputs
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Profile, ResultRef
from workbench.session.session import Session


def list_timing_groups(compare_inputs: CompareInputs, profile: Profile) -> list[tuple[ResultRef, ...]]:
    """List the groups of results to time interleaved, without runs from files, which have no launches."""
    saved = {run.id for run in compare_inputs.saved.runs}
    all_groups = compare_named_inputs(profile, compare_inputs.operands).timing_groups
    timing_groups = [group for group in all_groups if group[0].run not in saved]
    return [tuple(ref for ref in group if ref.run not in saved) for group in timing_groups]


async def time_groups(session: Session, timing_groups: Iterable[tuple[ResultRef, ...]]) -> list[str]:
    """Time each group interleaved. Returns a note for each reason that some could not be."""
    reasons: dict[str, None] = {}
    for group in timing_groups:
        live = [ref for ref in group if ref.run in session.live]
        if len(live) < len(group):
            reasons["gpuwb no longer holds their launches"] = None
        try:
            if len(live) > 1 and live[0] == group[0]:
                await session.interleave(live)
        except WorkbenchError as error:
            reasons[str(error)] = None
    return [f"Some could not be interleaved, so their own timings are compared: {reason}." for reason in reasons]
