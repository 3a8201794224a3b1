"""The array accesses in a loop, and which of them may touch the same element."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.guards import find_largest_value, list_bounds_at, write_range_key
from workbench.fixing.source import assigned_names, dotted_name, find_all, is_same, read_names
from workbench.fixing.threads import count_axes, find_item_axis, varies_by_thread
from workbench.fixing.value_types import ArrayValue, KernelTypes, find_cast, is_integer, list_indices

Loop = ast.For | ast.While

_ORDERING = ("sync", "threadfence", "cg.", "nanosleep")  # after these, another thread's stores may be seen


@dataclass(frozen=True)
class ArrayUse:
    """A use of an array: one element, or with no `indices` anything else, such as passing it to a function."""

    node: ast.expr
    name: str
    array: ArrayValue
    indices: tuple[ast.expr, ...] | None
    writes: bool

    def is_same_element(self, other: "ArrayUse") -> bool:
        """Whether both name one element with the same text."""
        if self.name != other.name or self.indices is None or other.indices is None:
            return False
        return all(map(is_same, self.indices, other.indices))


class ArrayUses:
    """Finds the uses of arrays in one function."""

    def __init__(self, types: KernelTypes, function: FunctionCode) -> None:
        self.types, self.function, self.file = types, function, function.file

    def within(self, root: ast.AST | Iterable[ast.AST]) -> list[ArrayUse]:
        """List the uses in some code, in the order written. Reading an array's shape is none."""
        uses = []
        for name in find_all(root, ast.Name):
            if isinstance(array := self.types.of(self.function, name), ArrayValue) and (use := self._read(name, array)):
                uses.append(use)
        return uses

    def _read(self, name: ast.Name, array: ArrayValue) -> ArrayUse | None:
        node: ast.expr = name
        indices: list[ast.expr] = []
        while isinstance(parent := self.file.parents[node], ast.Subscript) and parent.value is node:
            node, indices = parent, indices + list_indices(parent)
        if isinstance(parent, ast.Attribute) and parent.attr in ("shape", "size", "ndim", "dtype"):
            return None
        if isinstance(parent, ast.Call) and dotted_name(parent.func) == "len":
            return None
        are_numbers = all(is_integer(self.types.of(self.function, index)) for index in indices)
        if array.dtype and len(indices) == array.ndim and are_numbers and isinstance(node, ast.Subscript):
            return ArrayUse(node, name.id, array, tuple(indices), isinstance(node.ctx, ast.Store))
        return ArrayUse(node, name.id, array, None, not self._only_reads(parent))

    def _only_reads(self, user: ast.AST) -> bool:
        """Whether the loop or call that is given a whole array leaves it as it is."""
        if isinstance(user, ast.Call) and self.types.code.callee(self.function, user):
            return not any(_may_store(function) for function in self.types.code.functions[1:])
        return isinstance(user, ast.For)

    def may_collide(self, one: ArrayUse, other: ArrayUse) -> bool:
        """Whether two uses may touch one element, even if different arguments never overlap."""
        if not one.array.owners & other.array.owners:
            return False
        if one.name != other.name or one.indices is None or other.indices is None:
            return True
        pairs = zip(map(self.function.constant, one.indices), map(self.function.constant, other.indices), strict=True)
        return not any(a is not None and b is not None and a != b and min(a, b) >= 0 for a, b in pairs)

    def is_invariant(self, node: ast.expr, loop: ast.stmt) -> bool:
        """Whether an expression is plain arithmetic that gives the same value in each iteration of a loop."""
        calls = (call for call in find_all(node, ast.Call) if not find_cast(self.function, call.func))
        if self.within(node) or any(dotted_name(call.func) not in ("len", "int") for call in calls):
            return False
        return not read_names(node) & assigned_names(loop)

    def is_fixed_element(self, use: ArrayUse, loop: Loop) -> bool:
        """Whether a use is of the same element in each iteration of a loop."""
        if use.indices is None or use.name in assigned_names(loop):
            return False
        return all(self.is_invariant(index, loop) for index in use.indices)

    def is_valid_before(self, use: ArrayUse, loop: Loop) -> bool:
        """Whether an element may be touched before a loop: it is in range, or the loop or earlier code touches it."""
        assert use.indices is not None
        if self._is_in_range(use, loop) or any(map(use.is_same_element, self.list_unconditional(loop))):
            return True
        needed = read_names(use.indices) | {use.name}
        for statement in self.list_earlier(loop):
            if assigned_names(statement) & needed:
                return False
            if any(map(use.is_same_element, self.list_unconditional(statement))):
                return True
        return False

    def _is_in_range(self, use: ArrayUse, loop: Loop) -> bool:
        """Whether an element is in its array before a loop, by the tests that lead there and the array's shape."""
        code = self.types.code
        if self.function is not code.main or use.name not in code.kernel.arguments or use.name in code.main.stores:
            return False
        # A test that is the same in each iteration may be there to keep the index in range, as `if ndim > 2` is.
        tests = (item.test for item in find_all(loop, ast.If) if self.file.is_inside(use.node, item))
        if any(self.is_invariant(test, loop) for test in tests):
            return False
        return all(self._is_index_in_range(use, axis, index, loop) for axis, index in enumerate(use.indices or ()))

    def _is_index_in_range(self, use: ArrayUse, axis: int, index: ast.expr, loop: Loop) -> bool:
        if (number := self.function.constant(index)) is not None:
            return 0 <= number < self.types.code.ranges[f"{use.name}.shape[{axis}]"][0]
        if not isinstance(index, ast.Name) or find_item_axis(self.function, index) is None:
            return False
        return any(self._fits(bound, use, axis) for bound in list_bounds_at(self.function, loop, index.id))

    def _fits(self, bound: ast.expr, use: ArrayUse, axis: int) -> bool:
        """Whether a bound is an array's length along an axis, or was the same number in every call."""
        length = f"{use.name}.shape[{axis}]"
        if write_range_key(self.function, bound) in (length, f"{use.name}.size" if use.array.ndim == 1 else length):
            return True
        pairs = (
            (find_largest_value(self.function, facts, bound), facts.ranges[length])
            for facts in self.types.code.shape_facts
        )
        return all(most == lengths[0] for most, lengths in pairs)

    def is_threads_own(self, use: ArrayUse) -> bool:
        """Whether an element's indices include the thread's index along every axis, so that each thread has its own."""
        axes = {find_item_axis(self.function, index) for index in use.indices or ()} - {None}
        return self.function is self.types.code.main and len(axes) == count_axes(self.function)

    def _may_be_guarded_by(self, use: ArrayUse, loop: ast.For) -> bool:
        """Whether a loop may stand for an index's test by running no iteration, as `range(i, n)` does for `out[i]`."""
        function, limits = self.function, read_names(loop.iter)
        indices = read_names(use.indices or ()) - assigned_names(loop)
        has_geometry = any(map(function.cuda_name, ast.walk(loop.iter)))
        if not (has_geometry or limits & indices or any(varies_by_thread(function, name) for name in limits)):
            return False
        untested = (name for name in indices if not any(list_bounds_at(function, loop, name)))
        return any(name in limits or varies_by_thread(function, name) for name in untested)

    def list_unconditional(self, statement: ast.stmt) -> Iterator[ArrayUse]:
        """Yield the uses that a statement makes whenever it runs. Its loops are taken to run, unless they may guard."""
        if isinstance(statement, ast.For):
            for inner in statement.body:
                yield from (
                    use for use in self.list_unconditional(inner) if not self._may_be_guarded_by(use, statement)
                )
                if any(isinstance(node, ast.Continue | ast.Break | ast.Return) for node in ast.walk(inner)):
                    return
            return
        root = statement.test if isinstance(statement, ast.If | ast.While) else statement
        choices = [node for node in ast.walk(root) if isinstance(node, ast.IfExp | ast.BoolOp)]
        yield from (use for use in self.within(root) if not any(self.file.is_inside(use.node, at) for at in choices))

    def list_earlier(self, statement: ast.stmt) -> list[ast.stmt]:
        """List the statements before this one in its block, the nearest first."""
        block = self.file.block_of(statement)
        return block[: block.index(statement)][::-1]

    def is_unsynchronised(self, loop: Loop) -> bool:
        """Whether a loop reaches no barrier or fence, and indexes nothing of an unknown type."""
        code = self.types.code
        if _synchronises(self.function, loop):
            return False
        if any(code.callee(self.function, call) for call in find_all(loop, ast.Call)):
            callees = (function for function in code.functions[1:] if function is not self.function)
            if any(_synchronises(function, function.node) for function in callees):
                return False
        bases = [node.value for node in find_all(loop, ast.Subscript)]
        bases += [node.value for node in find_all(loop, ast.Attribute) if isinstance(node.ctx, ast.Store)]
        return all(isinstance(self.types.of(self.function, base), ArrayValue | tuple) for base in bases)


def _synchronises(function: FunctionCode, root: ast.AST) -> bool:
    """Whether a part of a function has a barrier or a fence."""
    return any(function.cuda_name(call).startswith(_ORDERING) for call in find_all(root, ast.Call))


def _may_store(function: FunctionCode) -> bool:
    for node in ast.walk(function.node):
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            return True
        if function.cuda_name(node).startswith(("atomic.", "random.")):
            return True
    return False


def list_separate_pairs(use: ArrayUse, others: Iterable[ArrayUse]) -> set[tuple[str, str]]:
    """The pairs of kernel arguments that must not overlap, if `use` is to be moved past `others`."""
    return {
        (min(one, two), max(one, two))
        for other in others
        for one in use.array.owners
        for two in other.array.owners
        if one != two and one.isidentifier() and two.isidentifier()
    }


def describe_separation(code: KernelCode, pairs: set[tuple[str, str]]) -> str | None:
    """Say which arrays must not overlap, as a clause. Return None if any did in some call."""
    if any(code.ever_overlapped(*pair) for pair in pairs):
        return None
    return "; ".join(f"{one} and {other} do not overlap" for one, other in sorted(pairs))


def name_element(function: FunctionCode, use: ArrayUse, taken: list[str]) -> str:
    """Make a name such as `atoms_i_6` for a variable that holds an element, and add it to `taken`."""
    words = [ast.unparse(index) for index in use.indices or ()]
    parts = [word if word.replace("_", "a").isalnum() else "at" for word in words]
    taken.append(function.new_name("_".join([use.name, *parts]), taken))
    return taken[-1]
