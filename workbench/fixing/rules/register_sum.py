"""Keep an element that a loop updates in a variable, and store it once."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.loops import ArrayUse, ArrayUses, Loop, describe_separation, list_separate_pairs, name_element
from workbench.fixing.rule import Edit, FixRule, RuleInput, edit_repeatedly, place_of
from workbench.fixing.source import assigned_names, find_all, read_names
from workbench.fixing.value_types import NUMBERS, KernelTypes, is_integer

_DTYPES = NUMBERS | {"complex64", "complex128"}


def _propose(given: RuleInput) -> Iterator[Edit]:
    pairs: set[tuple[str, str]] = set()
    elements: list[str] = []
    places: list[tuple[str, int]] = []

    def step(code: KernelCode) -> Editor | None:
        types = KernelTypes(code)
        for function in code.own_functions:
            uses = ArrayUses(types, function)
            for loop in find_all(function.body, ast.stmt):
                if not isinstance(loop, Loop) or not (sums := _find_sums(uses, loop)):
                    continue
                editor = Editor()
                stores: list[str] = []
                taken: list[str] = []
                for element in sums:
                    name = name_element(function, element, taken) if len(sums) > 1 else function.new_name("total")
                    stores.append(f"{function.file.text_of(element.node)} = {name}")
                    _keep_in_variable(editor, uses, loop, element, name)
                    pairs.update(list_separate_pairs(element, uses.within(loop)))
                    elements.append(ast.unparse(element.node))
                editor.insert_after(function.file, loop, stores)
                places.append(place_of(function, sums[0].node))
                return editor
        return None

    edited = edit_repeatedly(given.code, step)
    if edited is not given.code:
        title = (
            f"Sum {elements[0]} in a register" if len(elements) == 1 else f"Sum {elements[0]} and others in registers"
        )
        yield Edit(edited.version, title, places[0], describe_separation(edited, pairs) or "")


def _find_sums(uses: ArrayUses, loop: Loop) -> list[ArrayUse]:
    """List the elements that a loop stores to in each iteration, and that nothing else in it can touch."""
    if not uses.is_unsynchronised(loop) or find_all(loop, ast.Return) or loop.orelse:
        return []
    inside = uses.within(loop.body)
    found: list[ArrayUse] = []
    for use in inside:
        if not use.writes or use.array.dtype not in _DTYPES or any(map(use.is_same_element, found)):
            continue
        if not uses.is_fixed_element(use, loop) or use.array.may_be_local:
            continue
        others = [other for other in uses.within(loop) if not use.is_same_element(other)]
        statements = [uses.file.parents[other.node] for other in inside if use.is_same_element(other) and other.writes]
        is_plain = all(isinstance(item, ast.AugAssign | ast.Assign) for item in statements)
        is_apart = describe_separation(uses.types.code, list_separate_pairs(use, others)) is not None
        collides = any(uses.may_collide(use, other) for other in others)
        if (
            is_plain
            and is_apart
            and not collides
            and uses.is_valid_before(use, loop)
            and _is_safe_to_delay(uses, use, loop)
        ):
            found.append(use)
    return found


def _is_safe_to_delay(uses: ArrayUses, use: ArrayUse, loop: Loop) -> bool:
    """Whether storing to an element after a loop cannot undo another thread's store, as it might to a shared flag."""
    is_updated = any(
        use.is_same_element(other) and (not other.writes or isinstance(uses.file.parents[other.node], ast.AugAssign))
        for other in uses.within(loop)
    )
    always_stores = any(other.writes and use.is_same_element(other) for other in uses.list_unconditional(loop))
    if not (always_stores or uses.is_threads_own(use) or _is_stored_before(uses, use, loop)):
        return False
    return is_updated and any(uses.function.is_local(name) for name in read_names(use.indices or ()))


def _is_stored_before(uses: ArrayUses, use: ArrayUse, loop: Loop) -> bool:
    """Whether a thread stores to an element before a loop, so that it is already taken to be that thread's."""
    earlier = (other for statement in uses.list_earlier(loop) for other in uses.list_unconditional(statement))
    return any(other.writes and use.is_same_element(other) for other in earlier)


def _keep_in_variable(editor: Editor, uses: ArrayUses, loop: Loop, element: ArrayUse, name: str) -> None:
    """Use a variable for an element in a loop. It is rounded after each update, as the stored element was."""
    file, function, dtype = uses.file, uses.function, element.array.dtype
    inside = [use for use in uses.within(loop) if element.is_same_element(use)]

    def convert(value: ast.expr) -> None:
        if uses.types.of(function, value) != dtype:
            editor.wrap(file, value, editor.spell(file, f"numba.{dtype}"))

    if first := _find_first_store(uses, loop, element):
        editor.replace(file, first.targets[0], name)
        if isinstance(first.value, ast.Constant) and isinstance(first.value.value, int | float) and dtype == "float64":
            editor.replace(file, first.value, repr(float(first.value.value)))
        else:
            convert(first.value)
    else:
        editor.insert_before(file, loop, [f"{name} = {file.text_of(element.node)}"])
    for use in inside:
        statement = file.parents[use.node]
        if isinstance(statement, ast.Assign) and use.writes:
            convert(statement.value)
        elif isinstance(statement, ast.AugAssign) and use.writes:
            result = uses.types.of(function, ast.BinOp(use.node, statement.op, statement.value))
            wraps_alike = is_integer(result) and dtype.startswith("int") and len(inside) == 1
            if result != dtype and not (wraps_alike and isinstance(statement.op, ast.Add | ast.Sub)):
                text = ast.unparse(ast.BinOp(ast.Name(name), statement.op, statement.value))
                editor.replace(file, statement, f"{name} = {editor.spell(file, f'numba.{dtype}')}({text})")
                continue
        editor.replace(file, use.node, name)


def _find_first_store(uses: ArrayUses, loop: Loop, element: ArrayUse) -> ast.Assign | None:
    """Find the statement before a loop that sets an element, if nothing between them could see it."""
    needed = read_names(element.indices or ()) | {element.name}
    for statement in uses.list_earlier(loop):
        touched = uses.within(statement)
        if not isinstance(statement, ast.Assign) or assigned_names(statement) & needed:
            return None
        colliding = [use for use in touched if uses.may_collide(element, use)]
        if colliding:
            [first, *rest] = colliding
            only_sets_it = not rest and first.is_same_element(element) and statement.targets == [first.node]
            return statement if only_sets_it else None
        if any(use.name != element.name for use in touched):  # it might overlap, which is not among the assumptions
            return None
    return None


RULE = FixRule(
    "register-sum",
    "The compiler cannot know that arrays do not overlap, so it stores and loads the element again in every turn.",
    _propose,
)
