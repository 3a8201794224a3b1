"""How a kernel turns thread numbers into work, which decides whether its launch may be changed."""

import ast
from collections.abc import Iterator, Sequence, Set
from typing import Literal, NamedTuple

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.launch_sites import count_written_axes
from workbench.fixing.source import dotted_name, find_all, list_assignments, list_conditions, read_names
from workbench.fixing.value_types import ArrayValue, KernelTypes, find_cast, is_math_function

AXES = "xyz"
# Prefixes of names in `cuda`.
BY_AXIS = ("threadIdx.", "blockIdx.", "blockDim.", "gridDim.")
GEOMETRY = (*BY_AXIS, "grid")  # with `grid` and `gridsize`
VOTES = ("all_sync", "any_sync", "eq_sync", "ballot", "vote", "match")
WARP_WIDE = ("laneid", "lanemask", "warpsize", "shfl", "syncwarp", "activemask", *VOTES)
BLOCK_WIDE = ("shared.", "syncthreads", "cg.", "threadfence")
_BUILTINS = {"range", "enumerate", "zip", "len", "min", "max", "abs", "pow", "round", "divmod"}
_BUILTINS |= {"bool", "int", "float", "complex"}
_KEEPING_ORDER = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)

# Each thread does one item if its index is in range, takes items in a grid-stride loop, or does one with no test.
Coverage = Literal["guarded", "strided", "unguarded"]


class GridValue(NamedTuple):
    """A thread's index in the whole grid, or the grid's size in threads, along one axis."""

    what: Literal["index", "size"]
    axis: int


def uses_cuda(function: FunctionCode, prefixes: tuple[str, ...]) -> bool:
    """Whether a function uses any of these parts of `cuda`."""
    return any(
        function.cuda_name(node).startswith(prefixes) for statement in function.body for node in ast.walk(statement)
    )


def find_grid_value(function: FunctionCode, node: ast.expr) -> GridValue | None:
    """Recognise `cuda.grid(1)`, `blockIdx.x * blockDim.x + threadIdx.x` and their sizes, also through variables."""
    node = function.resolve(node)
    what: dict[str, Literal["index", "size"]] = {"grid": "index", "gridsize": "size"}
    match node:
        case ast.Call(_, [ast.Constant(1)]) if function.cuda_name(node) in what:
            return GridValue(what[function.cuda_name(node)], 0)
        case ast.Subscript(ast.Call() as call, ast.Constant(int(axis))) if function.cuda_name(call) in what:
            return GridValue(what[function.cuda_name(call)], axis)
    for axis, letter in enumerate(AXES):
        if _is_product(function, node, {f"blockDim.{letter}", f"gridDim.{letter}"}):
            return GridValue("size", axis)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            for offset, start in (node.left, node.right), (node.right, node.left):
                is_offset = function.cuda_name(function.resolve(offset)) == f"threadIdx.{letter}"
                if is_offset and _is_product(function, start, {f"blockIdx.{letter}", f"blockDim.{letter}"}):
                    return GridValue("index", axis)
    return None


def _is_product(function: FunctionCode, node: ast.expr, factors: Set[str]) -> bool:
    node = function.resolve(node)
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    return {function.cuda_name(function.resolve(side)) for side in (node.left, node.right)} == factors


def find_index_names(function: FunctionCode) -> dict[str, int]:
    """The variables that hold a thread's index in the grid, with their axes."""
    values = {name: find_grid_value(function, ast.Name(name)) for name in function.single_values}
    return {name: value.axis for name, value in values.items() if value and value.what == "index"}


def count_axes(function: FunctionCode) -> int:
    """Count the axes of the grid along which a kernel numbers its threads."""
    values = (find_grid_value(function, node) for node in find_all(function.body, ast.expr))
    return 1 + max((value.axis for value in values if value), default=0)


def reads_only_x(code: KernelCode) -> bool:
    """Whether a kernel and its device functions read no thread number or size along y or z."""
    other_axes = tuple(prefix + axis for prefix in BY_AXIS for axis in AXES[1:])
    for function in code.functions:
        calls = (call for call in find_all(function.body, ast.Call) if function.cuda_name(call) in ("grid", "gridsize"))
        if uses_cuda(function, other_axes) or not all(
            call.args and function.constant(call.args[0]) == 1 for call in calls
        ):
            return False
    return not has_opaque_calls(code)


def is_geometry(function: FunctionCode, node: ast.expr) -> bool:
    """Whether an expression is, or names, a thread number or a size of the launch."""
    return bool(find_grid_value(function, node)) or function.cuda_name(function.resolve(node)).startswith(GEOMETRY)


def only_names_geometry(function: FunctionCode, statement: ast.stmt) -> bool:
    """Whether a statement does nothing but give names to thread numbers, as `tx = cuda.threadIdx.x` does."""
    pairs = list(list_assignments(statement))
    is_single = all(name.id in function.single_values for target, _ in pairs for name in find_all(target, ast.Name))
    return bool(pairs) and is_single and all(is_geometry(function, value) for _, value in pairs)


def list_geometry_uses(function: FunctionCode, node: ast.AST) -> Iterator[ast.expr]:
    """Yield the outermost expressions that use thread numbers, apart from statements that only name them."""
    if isinstance(node, ast.stmt) and only_names_geometry(function, node):
        return
    if isinstance(node, ast.expr) and is_geometry(function, node):
        yield node
        return
    for child in ast.iter_child_nodes(node):
        yield from list_geometry_uses(function, child)


def has_opaque_calls(code: KernelCode) -> bool:
    """Whether a kernel calls code that gpuwb cannot read, which might use thread numbers."""
    for function in code.functions:
        additions = code.version.list_additions(function.file.path)
        for call in find_all(function.body, ast.Call):
            name = function.file.qualify(call.func)
            is_library = name.startswith(("numba.", "math.", "cmath.", "numpy.")) or find_cast(function, call.func)
            is_builtin = name in _BUILTINS or (isinstance(call.func, ast.Attribute) and call.func.attr == "conjugate")
            if not (is_builtin or is_library or name in additions or code.callee(function, call)):
                return True
    return False


def find_coverage(code: KernelCode) -> Coverage | None:
    """Say how a kernel covers its work, if its results cannot depend on the shape of its blocks."""
    main = code.main
    if has_opaque_calls(code) or any(uses_cuda(function, WARP_WIDE + BLOCK_WIDE) for function in code.functions):
        return None
    if any(uses_cuda(function, GEOMETRY) for function in code.functions[1:]):
        return None
    if _is_strided_while(main):
        return "strided"
    uses = [use for statement in main.body for use in list_geometry_uses(main, statement)]
    values = [value for use in uses if (value := find_grid_value(main, use))]
    if not uses or len(values) < len(uses):
        return None
    axes = {value.axis for value in values}
    if not _launches_only_along(code, axes):
        return None
    if all(_bounds_stride_loop(main, use) for use in uses):
        return "strided"
    is_guarded = _is_guarded(KernelTypes(code), main.body, axes)
    if any(value.what == "size" for value in values):
        return None
    return "guarded" if is_guarded else "unguarded"


def _launches_only_along(code: KernelCode, axes: Set[int]) -> bool:
    """Whether no launch can have several threads along an axis that the kernel ignores, which repeat its work."""
    shapes = [facts.shape for facts in code.shape_facts]
    used = max(sum(threads > 1 for threads in shape.threads_by_axis) for shape in shapes)
    return axes == set(range(len(axes))) and max(used, count_written_axes(code)) <= len(axes)


def _bounds_stride_loop(function: FunctionCode, use: ast.expr) -> bool:
    """Whether an expression is the start or the step of `for i in range(cuda.grid(1), n, cuda.gridsize(1))`."""
    call = function.file.parents[use]
    if not (isinstance(call, ast.Call) and dotted_name(call.func) == "range" and len(call.args) == 3):
        return False
    start, step = find_grid_value(function, call.args[0]), find_grid_value(function, call.args[2])
    return (
        use is not call.args[1] and start is not None and (start, step) == (("index", start.axis), ("size", start.axis))
    )


def find_item_axis(function: FunctionCode, node: ast.expr) -> int | None:
    """The axis along which an expression numbers the items: a thread's index, or a grid-stride loop's counter."""
    if (value := find_grid_value(function, node)) and value.what == "index":
        return value.axis
    stores = function.stores.get(dotted_name(node), [])
    match function.file.parents[stores[0]] if len(stores) == 1 else None:
        case ast.For(_, ast.Call(_, [start, _, _])) if _bounds_stride_loop(function, start):
            return find_item_axis(function, start)
    return None


def _is_strided_while(function: FunctionCode) -> bool:
    """Whether a kernel is `i = cuda.grid(1)`, and then `while i < n:` with `i += cuda.gridsize(1)` at its end."""
    uses = [use for statement in function.body for use in list_geometry_uses(function, statement)]
    if [find_grid_value(function, use) for use in uses] != [("index", 0), ("size", 0)]:
        return False
    first, step = (function.file.parents[use] for use in uses)
    loop = function.file.parents[step]
    if not (isinstance(first, ast.Assign) and isinstance(step, ast.AugAssign) and isinstance(loop, ast.While)):
        return False
    name = dotted_name(first.targets[0])
    others = [statement for statement in function.body if statement is not loop]
    is_counted = dotted_name(step.target) == name and isinstance(step.op, ast.Add) and step is loop.body[-1]
    return is_counted and len(function.stores[name]) == 2 and name not in read_names(others)


def list_upper_bounds(test: ast.expr, negated: bool = False) -> Iterator[tuple[ast.expr, ast.expr, bool]]:
    """Yield each `value < bound` that a test implies, or with `negated` its failure, and whether it is strict."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from list_upper_bounds(test.operand, not negated)
        return
    for condition in list_conditions(test, ast.Or if negated else ast.And):
        if isinstance(condition, ast.Compare) and len(condition.ops) == 1:
            left, op, right = condition.left, condition.ops[0], condition.comparators[0]
            is_strict = isinstance(op, ast.Lt | ast.Gt) != negated
            if isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                is_less = isinstance(op, ast.Lt | ast.LtE) != negated
                yield (left, right, is_strict) if is_less else (right, left, is_strict)


def is_early_return(statement: ast.stmt) -> bool:
    """Whether a statement is `if ...: return`."""
    return isinstance(statement, ast.If) and isinstance(statement.body[0], ast.Return) and not statement.orelse


def _is_guarded(types: KernelTypes, body: Sequence[ast.stmt], unguarded: Set[int]) -> bool:
    """Whether some statements touch memory only once the index along each of these axes is known to be in range."""
    main = types.code.main
    for statement in body:
        if not unguarded:
            break
        if main.is_added_call(statement):
            continue
        if not isinstance(statement, ast.If):
            is_same_load = isinstance(statement, ast.Assign) and all(
                isinstance(target, ast.Name) and not varies_by_thread(main, target.id) and not find_all(value, ast.Call)
                for target, value in list_assignments(statement)
            )
            if touches_memory(types, statement) and not is_same_load:
                return False
            continue
        bounds = list(list_upper_bounds(statement.test, is_early_return(statement)))
        guarded = {axis for value, _, _ in bounds if (axis := find_axis(main, value)) is not None}
        if is_early_return(statement):
            unguarded = unguarded - guarded
        elif not (
            _is_guarded(types, statement.body, unguarded - guarded) and _is_guarded(types, statement.orelse, unguarded)
        ):
            return False
        if unguarded - guarded and touches_memory(types, statement.test):
            return False
    return True


def find_axis(function: FunctionCode, node: ast.expr) -> int | None:
    """The axis of a thread's index, or of that shifted, scaled or divided by the same number in every thread."""
    node = function.resolve(node)
    if not find_grid_value(function, node) and isinstance(node, ast.BinOp) and isinstance(node.op, _KEEPING_ORDER):
        is_uniform = not any(varies_by_thread(function, name) for name in read_names(node.right))
        return find_axis(function, node.left) if is_uniform else None
    value = find_grid_value(function, node)
    return value.axis if value and value.what == "index" else None


def varies_by_thread(main: FunctionCode, name: str) -> bool:
    """Whether a name in a kernel may have different values in the threads of a block."""
    if name not in main.single_values:
        return name in main.stores
    value = main.single_values[name]
    return any(map(main.cuda_name, ast.walk(value))) or any(
        varies_by_thread(main, inner) for inner in read_names(value)
    )


def touches_memory(types: KernelTypes, root: ast.AST) -> bool:
    """Whether some of the kernel's own code may load, store or call something that does."""
    main = types.code.main
    for node in ast.walk(root):
        if isinstance(node, ast.Subscript) and not isinstance(types.of(main, node.value), tuple):
            array = types.of(main, node.value)
            if not (isinstance(array, ArrayValue) and all(owner.startswith("local ") for owner in array.owners)):
                return True
        if isinstance(node, ast.Call):
            name = main.file.qualify(node.func)
            is_pure = is_math_function(name) or find_cast(main, node.func) or "." not in name
            if types.code.callee(main, node) or not (is_pure or main.cuda_name(node).startswith(("grid", "local."))):
                return True
    return False
