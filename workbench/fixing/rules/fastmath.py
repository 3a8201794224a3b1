"""Compile a kernel and its device functions with `fastmath=True`."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import FunctionCode
from workbench.fixing.editor import Editor
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of
from workbench.fixing.source import find_all, is_same
from workbench.fixing.value_types import FLOATS, KernelTypes


def _propose(given: RuleInput) -> Iterator[Edit]:
    code, editor = given.code, Editor()
    variables = KernelTypes(code).variables.values()
    if not any(getattr(kind, "dtype", kind) in FLOATS for kinds in variables for kind in kinds.values()):
        return
    if any(map(_tests_for_nan, code.functions)):
        return
    for function in code.own_functions:
        if function.decorator and not function.options.keys() & {"fastmath", None}:
            editor.add_keyword(function.file, function.decorator, "fastmath=True")
    if editor and code.main.decorator:
        yield Edit(code.version.edited(editor), "Use fastmath", place_of(code.main, code.main.decorator))


def _tests_for_nan(function: FunctionCode) -> bool:
    """Whether a function tests for NaN or infinity, which fastmath lets the compiler take to be absent."""
    names = (function.file.qualify(call.func) for call in find_all(function.body, ast.Call))
    if any(name.endswith(("isnan", "isinf", "isfinite")) for name in names):
        return True
    return any(is_same(test.left, test.comparators[0]) for test in find_all(function.body, ast.Compare))


RULE = FixRule(
    "fastmath",
    "It uses the GPU's approximate division, roots and transcendental functions, and flushes subnormals to zero.",
    _propose,
    rounds=True,
    is_late=True,
    least_gain=1.05,
)
