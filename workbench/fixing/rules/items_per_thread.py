"""Turn a kernel that does one item in each thread into a grid-stride loop, and launch fewer threads."""

import ast
from collections.abc import Iterator

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.guards import describe_coverage, find_largest_value
from workbench.fixing.launch_sites import list_shapes
from workbench.fixing.relaunch import Relaunch
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of, propose_relaunch
from workbench.fixing.source import assigned_names, dotted_name, find_all, list_conditions, read_names
from workbench.fixing.threads import (
    find_coverage,
    find_index_names,
    is_early_return,
    list_geometry_uses,
    list_upper_bounds,
)


def make_grid_stride(code: KernelCode) -> Edit | None:
    """Put a grid-stride loop in place of `if i < n`. The launch is left as it is."""
    main, file = code.main, code.main.file
    indices = find_index_names(main)
    guard = next((statement for statement in main.body if isinstance(statement, ast.If)), None)
    if find_coverage(code) != "guarded" or len(indices) != 1 or not guard or guard.orelse:
        return None
    [name], returns = indices, is_early_return(guard)
    bounds = list(list_upper_bounds(guard.test, returns))
    if len(list_conditions(guard.test, ast.Or if returns else ast.And)) != 1 or len(bounds) != 1:
        return None
    [(value, bound, is_strict)], position = bounds, main.body.index(guard)
    inside = main.body[position + 1 :] if returns else guard.body
    outside = [statement for statement in main.body if statement is not guard and statement not in inside]
    definition = file.statement_of(main.stores[name][0])
    if dotted_name(value) != name or not is_strict or not inside or not _has_thread_for_each_item(code, bound):
        return None
    if find_all(inside, ast.Return) or name in read_names(outside) or not _are_items_independent(main, inside, outside):
        return None
    if any(dotted_name(use) != name for statement in main.body for use in list_geometry_uses(main, statement)):
        return None
    editor = Editor()
    start, stride = editor.spell(file, "numba.cuda.grid"), editor.spell(file, "numba.cuda.gridsize")
    if read_names(definition) <= file.imports.keys() and assigned_names(definition) == {name}:
        editor.replace_statement(file, definition, [])
        start += "(1)"
    else:
        start = name
    header = f"for {name} in range({start}, {file.text_of(bound)}, {stride}(1))"
    if returns:
        editor.replace_statement(file, guard, [f"{header}:"])
        editor.indent(file, guard, inside[-1])
    else:
        editor.splice(file, file.span(guard)[0], file.text.index(":", file.span(guard.test)[1]), header)
    return Edit(code.version.edited(editor), "", place_of(main, guard), describe_coverage(code))


def _has_thread_for_each_item(code: KernelCode, bound: ast.expr) -> bool:
    """Whether every call had a thread for each item below a bound."""
    for facts in code.shape_facts:
        most = find_largest_value(code.main, facts, bound)
        if most is None or most > facts.shape.threads_by_axis[0]:
            return False
    return True


def _are_items_independent(main: FunctionCode, inside: list[ast.stmt], outside: list[ast.stmt]) -> bool:
    """Whether no item would see the variables of the item before, apart from sums that are added up at the end."""
    totals = read_names([statement for statement in outside if main.is_added_call(statement)])
    others = [statement for statement in outside if not main.is_added_call(statement)]
    has_local_array = any(main.cuda_name(call) == "local.array" for call in find_all(outside, ast.Call))
    shared = assigned_names(inside) & (assigned_names(others) | read_names(others) | set(main.parameters))
    return shared <= totals and not has_local_array


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = given.code
    if edit := make_grid_stride(code):
        block = max(128, next(list_shapes(code)).block[0])
        for items in 4, 8, 16:
            titled = Edit(edit.version, f"Give each thread {items} items", edit.place, edit.assumes)
            yield from propose_relaunch(code, titled, Relaunch((block,), items=items))


RULE = FixRule(
    "items-per-thread",
    "Starting a block takes time, so a thread with very little to do should take several items in a grid-stride loop.",
    _propose,
    is_late=True,
)
