"""What the tests of a thread's index say: which launches left items out, and which elements are a thread's own."""

import ast
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from workbench.capture.editable import ShapeFacts
from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.source import dotted_name, find_all
from workbench.fixing.threads import find_axis, find_grid_value, is_early_return, list_upper_bounds
from workbench.model.profile import Shape

_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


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


class _IndexTest(NamedTuple):
    """`value < bound` or `value <= bound`, where the value is a thread's index, perhaps shifted or scaled."""

    value: ast.expr
    bound: ast.expr
    is_strict: bool


def _find_index_tests(main: FunctionCode) -> dict[int, list[_IndexTest]]:
    """Find a kernel's tests of its thread's index along each axis, the outermost first."""
    tests = defaultdict(list)
    for statement in find_all(main.body, ast.If):
        for value, bound, is_strict in list_upper_bounds(statement.test, is_early_return(statement)):
            if (axis := find_axis(main, value)) is not None:
                tests[axis].append(_IndexTest(value, bound, is_strict))
    return tests


def _find_range(main: FunctionCode, facts: ShapeFacts, node: ast.expr) -> tuple[float, float] | None:
    """Bound some arithmetic in the calls with one shape. A thread's index counts as the first beyond the grid."""
    if value := find_grid_value(main, node):
        threads = facts.shape.threads_by_axis[value.axis]
        return threads, threads
    if known := facts.ranges.get(write_range_key(main, node)):
        return known
    if (constant := main.constant(node)) is not None:
        return constant, constant
    match main.resolve(node):
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            lefts, rights = _find_range(main, facts, left), _find_range(main, facts, right)
            if lefts and rights and not (isinstance(op, ast.FloorDiv) and rights[0] <= 0):
                ends = [_OPERATORS[type(op)](one, other) for one in lefts for other in rights]
                return min(ends), max(ends)
    return None


def list_partial_shapes(code: KernelCode) -> set[Shape]:
    """The shapes of the launches whose grid ended before the kernel's own test of its index did."""
    main = code.main.as_run()

    def admits_another_thread(facts: ShapeFacts, test: _IndexTest) -> bool:
        values, bounds = _find_range(main, facts, test.value), _find_range(main, facts, test.bound)
        if not (values and bounds):
            return False
        return values[0] < bounds[1] if test.is_strict else values[0] <= bounds[1]

    return {
        facts.shape
        for tests in _find_index_tests(main).values()
        for facts in code.shape_facts
        if all(admits_another_thread(facts, test) for test in tests)
    }


def describe_coverage(code: KernelCode) -> str:
    """Say what an edit assumes if it changes which items a guarded kernel's grid reaches, or "" with no guard."""
    bounds = dict.fromkeys(ast.unparse(tests[0].bound) for tests in _find_index_tests(code.main).values())
    return f"the grid was meant to cover all of {' and '.join(bounds)}" if bounds else ""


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
