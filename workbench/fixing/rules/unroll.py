"""Unroll a short inner loop by four."""

import ast
from collections.abc import Iterator

from workbench.fixing.editor import Editor
from workbench.fixing.loops import ArrayUses
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of
from workbench.fixing.source import as_operand, assigned_names, find_all
from workbench.fixing.value_types import KernelTypes

UNROLL_FACTOR = 4


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = given.code
    for function in code.functions:
        file, uses = function.file, ArrayUses(KernelTypes(code), function)
        for loop in find_all(function.body, ast.For):
            match loop:
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [stop]), body, []):
                    pass
                case _:
                    continue
            is_straight = len(body) <= 3 and all(isinstance(item, ast.Assign | ast.AugAssign) for item in body)
            uses_outside = [
                node
                for node in find_all(function.body, ast.Name)
                if node.id == name and node.lineno > (loop.end_lineno or 0)
            ]
            if not is_straight or function.constant(stop) is not None or not uses.is_invariant(stop, loop):
                continue
            if name in assigned_names(body) or uses_outside:
                continue
            count, first = as_operand(file.text_of(stop)), function.new_name(f"first_{name}")
            done, turn, editor = function.new_name("unrolled"), function.new_name("turn"), Editor()
            lines = [
                f"{done} = max({count}, 0) // {UNROLL_FACTOR} * {UNROLL_FACTOR}",
                f"for {first} in range(0, {done}, {UNROLL_FACTOR}):",
            ]
            lines += [f"    for {turn} in range({UNROLL_FACTOR}):", f"        {name} = {first} + {turn}"]
            lines += [f"        {ast.unparse(item)}" for item in body]
            editor.insert_before(file, loop, lines)
            editor.replace(file, loop.iter, f"range({done}, {file.text_of(stop)})")
            yield Edit(code.version.edited(editor), f"Unroll the loop over {name}", place_of(function, loop))


RULE = FixRule(
    "unroll",
    "The compiler writes out a loop of known length, so its loads start together and it needs no counter.",
    _propose,
    is_late=True,
    least_gain=1.1,
)
