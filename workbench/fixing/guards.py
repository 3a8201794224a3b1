"""What the tests of a thread's index say: which launches left items out, and which elements are a thread's own."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from workbench.capture.editable import ShapeFacts
from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.source import dotted_name, find_all
from workbench.fixing.threads import find_axis, find_grid_value, is_early_return, list_upper_bounds
from workbench.model.profile import Shape


def write_range_key(main: FunctionCode, node: ast.expr) -> str:
    """Write an argument or an array's length as `ShapeFacts.ranges` names it."""
    match main.resolve(node):
        case ast.Call(ast.Name("len"), [array]):
            return f"{ast.unparse(array)}.shape[0]"
        case resolved:
            return ast.unparse(resolved)


def find_largest_value(main: FunctionCode, facts: ShapeFacts, node: ast.expr) -> float | None:
    """The most that an argument, an array's length or a constant was in the calls with one shape, if that is known."""
    known = facts.ranges.get(write_range_key(main, node))
    return known[1] if known else main.constant(node)


def list_partial_shapes(code: KernelCode) -> set[Shape]:
    """The shapes of the launches whose grid ended before the kernel's own test of its index did."""
    main = code.main.as_run()
    limits: dict[int, list[ast.expr | None]] = defaultdict(list)  # None for a test of a shifted or scaled index
    for statement in find_all(main.body, ast.If):
        for value, bound, _ in list_upper_bounds(statement.test, is_early_return(statement)):
            if (axis := find_axis(main, value)) is not None:
                limits[axis].append(bound if find_grid_value(main, value) else None)

    def is_partial(facts: ShapeFacts, axis: int) -> bool:
        threads = facts.shape.threads_by_axis[axis]
        return all(bound and (find_largest_value(main, facts, bound) or 0) > threads for bound in limits[axis])

    return {facts.shape for facts in code.shape_facts if any(is_partial(facts, axis) for axis in limits)}


def list_bounds_at(function: FunctionCode, statement: ast.stmt, name: str) -> Iterator[ast.expr]:
    """Yield each number that a variable is below at a statement, by the tests and the loops that lead to it."""
    file, tests = function.file, []
    for inner in (statement, *file.ancestors(statement)):
        if inner is function.node or not isinstance(inner, ast.stmt):
            break
        block, outer = file.block_of(inner), file.parents[inner]
        exits = (item for item in block[: block.index(inner)] if isinstance(item, ast.If) and is_early_return(item))
        tests += [(item.test, True) for item in exits]
        match outer:
            case ast.If(test):
                tests.append((test, block is outer.orelse))
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), [stop] | [_, stop, *_])) if counter == name:
                yield stop
    for test, negated in tests:
        bounds = list_upper_bounds(test, negated)
        yield from (bound for value, bound, is_strict in bounds if is_strict and dotted_name(value) == name)
