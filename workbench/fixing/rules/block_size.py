"""Launch with another block, if the kernel's results cannot depend on it."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.fixing.guards import describe_coverage
from workbench.fixing.launch_sites import list_shapes
from workbench.fixing.missing_guard import add_bounds_test
from workbench.fixing.relaunch import Relaunch
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of_launch, propose_relaunch
from workbench.fixing.threads import count_axes, find_coverage
from workbench.fixing.whole_grid import use_whole_grid

_BLOCKS: dict[int, list[tuple[int, ...]]] = {
    1: [(256,), (128,), (512,), (64,), (32,), (1024,)],
    2: [(32, 8), (16, 16), (32, 4), (64, 4), (128, 2)],
    3: [(32, 4, 2), (32, 8, 1), (64, 2, 2), (16, 4, 4)],
}


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = use_whole_grid(given.code)
    if not (coverage := find_coverage(code)):
        return
    needs_all = code is not given.code
    if coverage == "unguarded" and (guarded := add_bounds_test(code)):
        code, coverage = guarded, "guarded"
    assumes = describe_coverage(code) if coverage == "guarded" else ""
    shapes, rank = list(list_shapes(code)), count_axes(code.main)
    for block in _BLOCKS[rank]:
        if block == shapes[0].block[:rank]:
            continue
        edit = Edit(
            code.version, f"Use blocks of {'×'.join(map(str, block))} threads", place_of_launch(given.code), assumes
        )
        change = Relaunch(block, keeps_grid=coverage == "strided")
        if coverage != "unguarded":
            yield from propose_relaunch(code, edit, change, needs_all)
        elif all(change.apply(shape).threads_by_axis == shape.threads_by_axis for shape in shapes):
            obstacle = f"By hand, test that each thread's index is in range, and then {change.describe()}."
            yield replace(edit, relaunch=change, obstacle=obstacle)


RULE = FixRule(
    "block-size",
    "A block should be whole warps, and of a size that lets every SM fill up with them.",
    _propose,
    waits_below=1.25,
)
