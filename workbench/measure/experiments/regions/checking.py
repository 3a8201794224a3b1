"""Checks which SASS instructions lie between a region's clocks. ptxas is free to move arithmetic past them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.model.profile import ListedInstruction
from workbench.ptx.passes.clocks import ClockedKernel, RegionSides
from workbench.ptx.sass import Sass, SassInstruction
from workbench.ptx.scrub import Sources

MOST_LISTED = 300
STRAY_SHARE = 0.1  # of the region's instructions; a single stray access always counts
_NOTES = {"start": "clock: start", "issued": "clock: issued", "ready": "clock: values ready"}


def check_enclosure(
    code: Sass, probed: ClockedKernel, sides: RegionSides, sources: Sources
) -> tuple[tuple[ListedInstruction, ...], tuple[str, ...]]:
    """List the SASS from the first clock to the last, with notes after `//`, and warn of what is misplaced."""
    origins, inside, outside = probed.program.function.instructions, sides.inside, sides.outside
    listing: list[ListedInstruction] = []
    clocks = []
    # By whether an instruction is of the region, and whether the clocks enclose it.
    counted: dict[tuple[bool, bool], list[SassInstruction]] = defaultdict(list)
    for item, enclosed in _mark_enclosed(code, probed):
        origin, note = origins[item.origin], ""
        if "SR_CLOCK" in item.text and origin in probed.clocks:
            clocks.append(len(listing))
            note = _NOTES[probed.clocks[origin]]
        elif (origin in inside or origin in outside) and item.kind not in ("control", "other"):
            counted[origin in inside, enclosed].append(item)
            if enclosed and origin not in inside:
                note = "not of the region"
            elif origin in inside and not enclosed:
                note = "outside the clocks"
        line = sources.line(origin.location) if origin in inside or origin in outside else None
        listing.append(ListedInstruction(f"{item.text}  // {note}" if note else item.text, line))
    escaped, intruders = counted[True, False], counted[False, True]
    total = len(counted[True, True]) + len(escaped)
    warnings = [] if total else ["No SASS instruction of these lines is left between the clocks."]
    if _are_significant(escaped, total):
        warnings.append(f"{len(escaped)} of its {total} SASS instructions lie outside the clocks, and are not timed.")
    if _are_significant(intruders, total):
        warnings.append(f"The clocks also enclose {len(intruders)} SASS instructions of other lines.")
    shown = listing[clocks[0] : clocks[-1] + 1] if clocks else []
    return tuple(shown[:MOST_LISTED]), tuple(warnings)


def _are_significant(strays: Sequence[SassInstruction], total: int) -> bool:
    """Whether instructions on the wrong side of a clock are enough to change the reading."""
    return len(strays) > STRAY_SHARE * total or any(item.kind == "memory" for item in strays)


def _mark_enclosed(code: Sass, probed: ClockedKernel) -> Iterator[tuple[SassInstruction, bool]]:
    """Each instruction in order, and whether it comes after a start clock and before the next issue clock."""
    origins = probed.program.function.instructions
    found: dict[SassInstruction, bool] = {}
    pending, seen = [(0, False)], set()
    while pending:
        number, enclosed = pending.pop()
        if number not in seen:
            seen.add(number)
            for item in code.blocks[number].instructions:
                if "SR_CLOCK" in item.text and origins[item.origin] in probed.clocks:
                    enclosed = probed.clocks[origins[item.origin]] == "start"
                found[item] = enclosed
            pending += [(successor, enclosed) for successor in code.successors(number)]
    return ((item, found[item]) for block in code.blocks for item in block.instructions if item in found)
