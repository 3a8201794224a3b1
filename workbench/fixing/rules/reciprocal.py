"""Multiply by a reciprocal, where the divisor is a constant or is the same in each iteration of a loop."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import FunctionCode
from workbench.fixing.editor import Editor
from workbench.fixing.loops import ArrayUses
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of
from workbench.fixing.source import as_operand, find_all
from workbench.fixing.value_types import FLOATS, KernelTypes, divides_integers, is_constant


def _propose(given: RuleInput) -> Iterator[Edit]:
    code, types, editor, places = given.code, KernelTypes(given.code), Editor(), []
    for function in code.own_functions:
        file = function.file
        done: list[ast.expr] = []
        for node in find_all(function.body, ast.BinOp):
            kind = types.of(function, node)
            if not isinstance(node.op, ast.Div) or kind not in FLOATS or any(file.is_inside(node, at) for at in done):
                continue
            if is_constant(function, node.left) or not _is_fixed(ArrayUses(types, function), function, node):
                continue
            if divides_integers(types, function, node):  # 49 * (1 / 49) is under 1
                continue
            one = f"{editor.spell(file, 'numba.float32')}(1)" if kind == "float32" else "1"
            slash = file.text.index("/", file.span(node.left)[1])
            editor.splice(file, slash, file.span(node)[1], f"* ({one} / {as_operand(file.text_of(node.right))})")
            done.append(node.right)
            places.append(place_of(function, node))
    if editor:
        yield Edit(code.version.edited(editor), "Multiply by the reciprocal", places[0])


def _is_fixed(uses: ArrayUses, function: FunctionCode, division: ast.BinOp) -> bool:
    """Whether the compiler can work out a divisor's reciprocal once. A device function's argument may be so."""
    divisor = division.right
    loop = next((node for node in function.file.ancestors(division) if isinstance(node, ast.For | ast.While)), None)
    if is_constant(function, divisor):
        return True
    if loop:
        return uses.is_invariant(divisor, loop) and not uses.is_invariant(division.left, loop)
    return function is not uses.types.code.main and uses.is_invariant(divisor, function.node)


RULE = FixRule(
    "reciprocal",
    "A division takes about ten instructions and a product one, and the compiler may not swap them by itself.",
    _propose,
    rounds=True,
    is_late=True,
    least_gain=1.05,
)
