"""Load an element once before a loop, rather than in each iteration."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.loops import ArrayUse, ArrayUses, describe_separation, list_separate_pairs, name_element
from workbench.fixing.rule import Edit, FixRule, RuleInput, edit_repeatedly, place_of
from workbench.fixing.source import find_all
from workbench.fixing.value_types import KernelTypes


def _propose(given: RuleInput) -> Iterator[Edit]:
    pairs: set[tuple[str, str]] = set()
    hoisted: list[tuple[str, tuple[str, int]]] = []

    def step(code: KernelCode) -> Editor | None:
        types = KernelTypes(code)
        for function in code.own_functions:
            uses, editor = ArrayUses(types, function), Editor()
            taken: list[str] = []
            for loop in find_all(function.body, ast.For):
                inside = uses.within(loop.body)
                for element in _find_repeated_loads(uses, loop, inside):
                    name = name_element(function, element, taken)
                    editor.insert_before(function.file, loop, [f"{name} = {function.file.text_of(element.node)}"])
                    for use in filter(element.is_same_element, inside):
                        editor.replace(function.file, use.node, name)
                    pairs.update(list_separate_pairs(element, (use for use in inside if use.writes)))
                    hoisted.append((ast.unparse(element.node), place_of(function, element.node)))
                if editor:
                    return editor
        return None

    edited = edit_repeatedly(given.code, step)
    if edited is not given.code:
        (first, place), others = hoisted[0], " and others" if len(hoisted) > 1 else ""
        yield Edit(
            edited.version, f"Load {first}{others} before the loop", place, describe_separation(edited, pairs) or ""
        )


def _find_repeated_loads(uses: ArrayUses, loop: ast.For, inside: list[ArrayUse]) -> list[ArrayUse]:
    """List the elements that a loop loads in each iteration and never changes."""
    if not uses.is_unsynchronised(loop):
        return []
    stores = [use for use in inside if use.writes]
    found: list[ArrayUse] = []
    for use in inside:
        if use.writes or not uses.is_fixed_element(use, loop) or any(map(use.is_same_element, found)):
            continue
        if use.array.may_be_local:
            continue
        # The compiler itself hoists a load from a loop that stores nothing, unless the load is under a condition.
        is_conditional = any(isinstance(node, ast.If) for node in _list_between(uses, use, loop))
        is_apart = describe_separation(uses.types.code, list_separate_pairs(use, stores)) is not None
        collides = any(uses.may_collide(use, store) for store in stores)
        if (stores or is_conditional) and is_apart and not collides and uses.is_valid_before(use, loop):
            found.append(use)
    return found


def _list_between(uses: ArrayUses, use: ArrayUse, loop: ast.For) -> Iterator[ast.AST]:
    for node in uses.file.ancestors(use.node):
        if node is loop:
            return
        yield node


RULE = FixRule(
    "hoist-loads",
    "After each store the compiler loads the value again, and redoes the arithmetic on it, in case it has changed.",
    _propose,
)
