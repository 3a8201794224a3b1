"""The least and the most that an integer expression can be, in every call of the run."""

import ast
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from workbench.fixing.code import FunctionCode
from workbench.fixing.launch_sites import list_edited_and_recorded_shapes
from workbench.fixing.source import dotted_name, find_all, list_assignments
from workbench.fixing.threads import find_grid_value, is_geometry
from workbench.fixing.value_types import ArrayValue, KernelTypes, find_cast, is_integer

ValueRanges = Callable[[str], tuple[int, int] | None]  # of an integer array's elements, over the copied calls

_ARITHMETIC: Mapping[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


class Interval(NamedTuple):
    """Bounds on a value, and the arrays on whose contents they rest."""

    least: int
    most: int
    arrays: frozenset[str] = frozenset()


class IntegerBounds:
    """Bounds from the launch shapes, the integer arguments and the arrays' sizes, and perhaps from their contents."""

    def __init__(self, types: KernelTypes, value_ranges: ValueRanges) -> None:
        self.types, self.code, self.value_ranges = types, types.code, value_ranges
        shapes = list_edited_and_recorded_shapes(self.code)
        self.threads = [max(shape.threads_by_axis[axis] for shape in shapes) for axis in range(3)]
        self._open: set[tuple[FunctionCode, str]] = set()

    def of(self, function: FunctionCode, node: ast.expr) -> Interval | None:
        """Bound an expression, or return None if that cannot be done."""
        if isinstance(value := function.constant(node), int):
            return Interval(value, value)
        if not is_integer(self.types.of(function, node)):
            return None
        if grid_value := find_grid_value(function, node):
            return Interval(int(grid_value.what == "size"), self.threads[grid_value.axis])
        if is_geometry(function, node):
            return Interval(int("Dim" in function.cuda_name(function.resolve(node))), max(self.threads))
        match node:
            case ast.Name(name):
                return self._of_variable(function, name)
            case ast.BinOp(left, op, right):
                return _combine(self.of(function, left), op, self.of(function, right))
            case ast.Call(callee, arguments):
                return self._of_call(function, callee, arguments)
            case ast.Attribute(array, "size"):
                return self._of_size(function, array, "size")
            case ast.Subscript(ast.Attribute(array, "shape"), ast.Constant(int(axis))):
                return self._of_size(function, array, f"shape[{axis}]")
            case ast.Subscript(array) if isinstance(kind := self.types.of(function, array), ArrayValue):
                return self._of_element(kind)
        return None

    def _of_variable(self, function: FunctionCode, name: str) -> Interval | None:
        if (function, name) in self._open:
            return None
        self._open.add((function, name))
        try:
            if name in function.single_values:
                return self.of(function, function.single_values[name])
            intervals = [self._of_store(function, node) for node in function.stores.get(name, ())]
            if name in function.parameters:
                intervals.append(self._of_parameter(function, name))
            return _join(intervals)
        finally:
            self._open.remove((function, name))

    def _of_store(self, function: FunctionCode, target: ast.Name) -> Interval | None:
        statement = function.file.statement_of(target)
        if isinstance(statement, ast.For) and isinstance(call := statement.iter, ast.Call):
            if dotted_name(call.func) != "range":
                return None
            limits = [self.of(function, item) for item in call.args]
            start, stop = (Interval(0, 0), limits[0]) if len(limits) == 1 else limits[:2]
            step = limits[2] if len(limits) == 3 else Interval(1, 1)
            if not (start and stop and step and step.least > 0):
                return None
            return Interval(start.least, stop.most - 1, start.arrays | stop.arrays)
        values = [value for assigned, value in list_assignments(statement) if assigned is target]
        return self.of(function, values[0]) if values else None

    def _of_parameter(self, function: FunctionCode, name: str) -> Interval | None:
        if function is self.code.main:
            return Interval(*self.code.ranges[name]) if name in self.code.ranges else None
        position = function.parameters.index(name)
        return _join(
            self.of(caller, call.args[position]) if position < len(call.args) else None
            for caller in self.code.functions
            for call in find_all(caller.body, ast.Call)
            if self.code.callee(caller, call) is function
        )

    def _of_call(self, function: FunctionCode, callee: ast.expr, arguments: list[ast.expr]) -> Interval | None:
        name = dotted_name(callee)
        if name == "len":
            return self._of_size(function, arguments[0], "shape[0]")
        inner = _join(self.of(function, item) for item in arguments)
        is_wide_cast = name == "int" or find_cast(function, callee) in ("int32", "int64", "uint32", "uint64")
        fits = inner is not None and inner.least >= 0 and inner.most < 2**31
        return inner if name in ("min", "max") or (is_wide_cast and fits) else None

    def _of_size(self, function: FunctionCode, array: ast.expr, what: str) -> Interval | None:
        kind = self.types.of(function, array)
        if not isinstance(kind, ArrayValue) or len(kind.owners) != 1:
            return None
        [owner] = kind.owners
        if owner not in self.code.kernel.arguments:
            return None
        if function is self.code.main and dotted_name(array) == owner and owner not in function.stores:
            known = self.code.ranges.get(f"{owner}.{what}")
            return Interval(*known) if known else None
        return Interval(0, self.code.ranges[f"{owner}.size"][1])  # a view is no larger

    def _of_element(self, array: ArrayValue) -> Interval | None:
        if array.dtype in ("uint8", "uint16", "uint32"):
            return Interval(0, 2 ** int(array.dtype.removeprefix("uint")) - 1)
        known = {owner: self.value_ranges(owner) for owner in array.owners}
        return _join(Interval(*pair, frozenset([owner])) if pair else None for owner, pair in known.items())


def _join(intervals: Iterable[Interval | None]) -> Interval | None:
    listed = list(intervals)
    known = [item for item in listed if item]
    if not known or len(known) < len(listed):
        return None
    arrays = frozenset().union(*(item.arrays for item in known))
    return Interval(min(item.least for item in known), max(item.most for item in known), arrays)


def _combine(left: Interval | None, op: ast.operator, right: Interval | None) -> Interval | None:
    if right and right.least > 0 and isinstance(op, ast.Mod):  # Python's remainder has its divisor's sign
        return Interval(0, right.most - 1, right.arrays)
    if not (left and right):
        return None
    arrays = left.arrays | right.arrays
    if type(op) in _ARITHMETIC:
        corners = [_ARITHMETIC[type(op)](*pair) for pair in itertools.product(left[:2], right[:2])]
        return Interval(min(corners), max(corners), arrays)
    if isinstance(op, ast.FloorDiv | ast.RShift | ast.BitAnd) and left.least >= 0 and right.least >= 0:
        return Interval(0, left.most, arrays)
    return None
