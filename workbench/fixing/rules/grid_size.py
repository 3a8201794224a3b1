"""Launch a grid-stride loop with another number of blocks."""

from collections.abc import Iterator

from workbench.fixing.relaunch import Relaunch
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of_launch, propose_relaunch
from workbench.fixing.threads import count_axes, find_coverage
from workbench.fixing.whole_grid import use_whole_grid

_LAUNCHES: dict[int, list[tuple[tuple[int, ...], tuple[int, ...]]]] = {
    1: [((1024,), (256,)), ((4096,), (256,)), ((16384,), (256,)), ((256,), (256,))],
    2: [((32, 32), (32, 8)), ((32, 128), (32, 8)), ((128, 128), (32, 8))],
    3: [((8, 16, 16), (32, 4, 2))],
}


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = use_whole_grid(given.code)
    if find_coverage(code) != "strided":
        return
    for grid, block in _LAUNCHES[count_axes(code.main)]:
        sizes = ["×".join(map(str, item)) for item in (grid, block)]
        edit = Edit(code.version, f"Launch {sizes[0]} blocks of {sizes[1]} threads", place_of_launch(given.code))
        yield from propose_relaunch(code, edit, Relaunch(block, grid=grid), needs_all=code is not given.code)


RULE = FixRule(
    "grid-size",
    "A grid-stride loop is right with any grid, and is fastest with enough blocks to fill every SM a few times.",
    _propose,
)
