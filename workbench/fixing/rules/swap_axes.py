"""Swap two axes of the grid, in the kernel and in its launches."""

import ast
from collections.abc import Iterator

from workbench.fixing.editor import Editor
from workbench.fixing.guards import describe_coverage
from workbench.fixing.launch_sites import has_fixed_blocks, list_shapes
from workbench.fixing.relaunch import Relaunch
from workbench.fixing.rule import (
    Edit,
    FixRule,
    RuleInput,
    describe_launches,
    join_assumptions,
    place_of,
    propose_relaunch,
)
from workbench.fixing.source import find_all
from workbench.fixing.threads import AXES, BY_AXIS, GEOMETRY, WARP_WIDE, find_coverage, has_opaque_calls, uses_cuda


def _propose(given: RuleInput) -> Iterator[Edit]:
    code, main, file = given.code, given.code.main, given.code.main.file
    if has_opaque_calls(code) or any(uses_cuda(function, GEOMETRY) for function in code.functions[1:]):
        return
    if any(uses_cuda(function, WARP_WIDE) for function in code.functions):
        return
    attributes = [node for node in find_all(main.body, ast.Attribute) if main.cuda_name(node).startswith(BY_AXIS)]
    calls = [call for call in find_all(main.body, ast.Call) if main.cuda_name(call) in ("grid", "gridsize")]
    users = [file.parents[call] for call in calls]
    tuples = [
        item.targets[0] for item in users if isinstance(item, ast.Assign) and isinstance(item.targets[0], ast.Tuple)
    ]
    picks = [item.slice for item in users if isinstance(item, ast.Subscript) and file.text_of(item.slice).isdigit()]
    ranks = {int(main.constant(call.args[0]) or 0) for call in calls if call.args}
    rank = max([*ranks, *(AXES.find(node.attr) + 1 for node in attributes)], default=0)
    if len(tuples) + len(picks) < len(calls) or ranks - {rank}:
        return
    for other in range(rank - 1, 0, -1):
        order = list(range(rank))
        order[0], order[other] = other, 0
        editor = Editor()
        for node in attributes:
            end = file.span(node)[1]
            editor.splice(file, end - 1, end, AXES[order[AXES.index(node.attr)]])
        for pick in picks:
            editor.replace(file, pick, str(order[int(file.text_of(pick))]))
        for names in tuples:
            for position in 0, other:
                editor.replace(file, names.elts[position], file.text_of(names.elts[order[position]]))
        block = next(list_shapes(code)).block[:rank]
        relies_on_shape = find_coverage(code) not in ("guarded", "strided")
        only_reorders = relies_on_shape or (block[0] == block[other] and not has_fixed_blocks(code))
        if only_reorders:
            block = tuple(block[axis] for axis in order)
        edit = Edit(
            code.version.edited(editor),
            f"Swap the x and {AXES[other]} axes",
            place_of(main, [*tuples, *picks, *attributes][0]),
            assumes=join_assumptions(
                describe_launches(code, "its launch's axes swapped"),
                f"the grid needs at most 65,535 blocks along {AXES[other]}",
                "" if only_reorders else describe_coverage(code),
            ),
        )
        change = Relaunch(block, tuple(order), only_reorders=only_reorders)
        yield from propose_relaunch(code, edit, change, needs_all=True)


RULE = FixRule(
    "swap-axes",
    "The threads of a warp differ in x, so x should index neighbouring elements: one transaction then serves many.",
    _propose,
)
