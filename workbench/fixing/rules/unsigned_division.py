"""Divide integers as uint32, where they are never negative and always fit."""

import ast
from collections.abc import Iterator

from workbench.fixing.bounds import IntegerBounds
from workbench.fixing.code import FunctionCode
from workbench.fixing.editor import Editor
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of
from workbench.fixing.source import find_all
from workbench.fixing.threads import find_grid_value
from workbench.fixing.value_types import KernelTypes, find_cast
from workbench.model.formatting import join_names

MOST_PRODUCT = 2**20  # a product grows faster than the problem, so it needs room for far larger runs


def _propose(given: RuleInput) -> Iterator[Edit]:
    yield from _narrow(given, IntegerBounds(KernelTypes(given.code), lambda _: None), "Divide as uint32")
    yield from _narrow(given, IntegerBounds(KernelTypes(given.code), given.value_ranges), "Divide the data as uint32")


def _narrow(given: RuleInput, bounds: IntegerBounds, title: str) -> Iterator[Edit]:
    code, editor, places = given.code, Editor(), []
    arrays: set[str] = set()
    for function in code.own_functions:
        file = function.file
        for node in find_all(function.body, ast.BinOp):
            if not isinstance(node.op, ast.Mod | ast.FloorDiv) or function.constant(node.left) is not None:
                continue
            left, right = bounds.of(function, node.left), bounds.of(function, node.right)
            if not (left and right and left.least >= 0 and right.least > 0 and max(left.most, right.most) < 2**32):
                continue
            if left.most >= MOST_PRODUCT and _has_product(function, node.left):
                continue
            if isinstance(node.left, ast.Call) and find_cast(function, node.left.func) == "uint32":
                continue
            # An unsigned result would make a float of any variable that is also given a signed value.
            if not isinstance(file.parents[node], ast.Compare | ast.Subscript):
                editor.wrap(file, node, editor.spell(file, "numba.int64"))
            for operand in node.left, node.right:
                editor.wrap(file, operand, editor.spell(file, "numba.uint32"))
            arrays |= left.arrays | right.arrays
            places.append(place_of(function, node))
    if not editor:
        return
    assumes, obstacle = "the numbers that it divides are never negative, and are under 2³²", ""
    if arrays and not given.copied_every_call:
        obstacle = (
            f"Make it by hand if {join_names(sorted(arrays))} never holds a negative value: not every call was copied."
        )
    yield Edit(code.version.edited(editor), title, places[0], assumes, obstacle)


def _has_product(function: FunctionCode, node: ast.expr) -> bool:
    """Whether a value may be as large as a product in it. A thread's index and a remainder are not."""
    node = function.resolve(node)
    if not isinstance(node, ast.BinOp) or isinstance(node.op, ast.Mod) or find_grid_value(function, node):
        return False
    return isinstance(node.op, ast.Mult) or _has_product(function, node.left) or _has_product(function, node.right)


RULE = FixRule(
    "unsigned-division",
    "A GPU has no integer divider, and Python's // and % on int64 take far more instructions than on uint32.",
    _propose,
    least_gain=1.05,
)
