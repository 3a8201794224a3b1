"""Write a constant power as products and square roots."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.rule import Edit, FixRule, RuleInput, edit_repeatedly, place_of
from workbench.fixing.source import as_operand, find_all
from workbench.fixing.value_types import FLOATS, KernelTypes, is_constant, is_integer

MOST_FACTORS = 16


def _propose(given: RuleInput) -> Iterator[Edit]:
    places: list[tuple[str, int]] = []
    constants: dict[str, float | None] = {}  # the globals that the exponents named

    def step(code: KernelCode) -> Editor:
        types, editor = KernelTypes(code), Editor()
        for function in code.functions:
            done: list[ast.expr] = []  # a power inside one of these waits for the next step
            for node in find_all(function.body, ast.expr):
                is_nested = any(function.file.is_inside(node, outer) for outer in done)
                if not is_nested and (text := _rewrite(editor, types, function, node)):
                    parent = function.file.parents[node]
                    is_base = isinstance(parent, ast.Attribute) or isinstance(getattr(parent, "op", None), ast.Pow)
                    editor.replace(function.file, node, as_operand(text) if is_base else text)
                    done.append(node)
                    exponent = node.right if isinstance(node, ast.BinOp) else find_all(node, ast.Call)[0].args[1]
                    constants.update(
                        {name: function.constant(ast.Name(name)) for name in function.list_globals(exponent)}
                    )
                    places.append(place_of(function, node))
        return editor

    edited = edit_repeatedly(given.code, step)
    if edited is not given.code:
        assumes = " and ".join(f"{name} stays {value}" for name, value in constants.items())
        yield Edit(edited.version, "Write the powers as products and square roots", places[0], assumes)


def _rewrite(editor: Editor, types: KernelTypes, function: FunctionCode, node: ast.expr) -> str:
    """Write a power without the general `pow`, or return "". Numba makes products of an integer literal exponent."""
    match node:
        case ast.BinOp(base, ast.Pow(), exponent):
            is_general = not is_integer(types.of(function, exponent))
        case ast.Call(callee, [base, exponent]) if function.file.qualify(callee) in ("pow", "math.pow", "numpy.power"):
            is_general = True
        case _:
            return ""
    power = function.constant(exponent)
    if not is_general or not power or 2 * power % 1 or abs(power) > MOST_FACTORS:
        return ""
    if not all(map(function.is_literal_global, function.list_globals(exponent))):
        return ""
    if types.of(function, base) not in FLOATS or is_constant(function, base):
        return ""
    text, count = function.file.text_of(base), abs(power)
    if power % 1:
        text, count = f"{editor.spell(function.file, 'math.sqrt')}({text})", 2 * count
    if count == 1:
        return f"{as_operand(text)} ** -1" if power < 0 else as_operand(text)
    return f"{as_operand(text)} ** {int(count if power > 0 else -count)}"


RULE = FixRule(
    "powers",
    "With a float exponent, pow takes a logarithm and an exponential; with an integer literal, Numba multiplies.",
    _propose,
    rounds=True,
)
