"""For the rules that add barriers or shuffles: finds atomics to combine, and removes early returns."""

import ast
from collections import Counter
from typing import NamedTuple

from workbench.fixing.code import KernelCode
from workbench.fixing.editor import CannotEdit, Editor
from workbench.fixing.launch_sites import count_written_axes, list_edited_and_recorded_shapes
from workbench.fixing.loops import ArrayUses
from workbench.fixing.rule import edit_repeatedly
from workbench.fixing.source import find_all
from workbench.fixing.threads import AXES, VOTES, is_early_return, reads_only_x, uses_cuda
from workbench.fixing.value_types import ArrayValue, KernelTypes, is_integer

_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.GtE,
    ast.GtE: ast.Lt,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
}


class AtomicUpdate(NamedTuple):
    """A statement such as `cuda.atomic.add(counts, index, value)`, whose result is not used."""

    statement: ast.Expr
    op: str
    name: str
    array: ArrayValue
    element: ast.expr  # its index
    value: ast.expr


def find_atomic_updates(types: KernelTypes) -> list[AtomicUpdate]:
    """List the atomics that may be delayed: those on an argument that the kernel uses only for that one operation."""
    code, main, updates = types.code, types.code.main, []
    for statement in find_all(main.body, ast.Expr):
        match statement.value:
            case ast.Call(_, [ast.Name(name) as array, index, value], []) as call if name in main.parameters:
                op, kind = main.cuda_name(call).removeprefix("atomic."), types.of(main, array)
                if op in ("add", "max", "min") and isinstance(kind, ArrayValue) and name not in main.stores:
                    updates.append(AtomicUpdate(statement, op, name, kind, index, value))
    all_uses = Counter(use.name for use in ArrayUses(types, main).within(main.body))
    atomic_uses = Counter((update.name, update.op) for update in updates)
    return [
        update
        for update in updates
        if all_uses[update.name] == atomic_uses[update.name, update.op]
        and not any(code.ever_overlapped(update.name, other) for other in main.parameters)
    ]


def remove_early_returns(code: KernelCode) -> KernelCode:
    """Turn each `if i >= n: return` into `if i < n:`, so that every thread reaches the end of the kernel."""

    def step(current: KernelCode) -> Editor | None:
        main, editor = current.main, Editor()
        guard = next((statement for statement in reversed(main.body[:-1]) if is_early_return(statement)), None)
        if isinstance(guard, ast.If):
            editor.replace_statement(main.file, guard, [f"if {ast.unparse(_negate(current, guard.test))}:"])
            editor.indent(main.file, guard, main.body[-1])
        return editor

    edited = edit_repeatedly(code, step)
    if find_all(edited.main.body, ast.Return):
        raise CannotEdit
    if _has_conditional_barrier(edited):
        raise CannotEdit
    return edited


def _has_conditional_barrier(code: KernelCode) -> bool:
    """Whether some threads may skip a barrier or a shuffle. That works only while they exit, and wait at no other."""
    main, waits = code.main, ("syncthreads", "syncwarp", "shfl", *VOTES)
    callees_wait = any(uses_cuda(function, waits) for function in code.functions[1:])
    calls = find_all(find_all(main.body, ast.If), ast.Call)
    return any(main.cuda_name(call).startswith(waits) or (callees_wait and code.callee(main, call)) for call in calls)


def _negate(code: KernelCode, test: ast.expr) -> ast.expr:
    """The opposite of a test. Comparisons of floats keep a `not`, since a NaN fails them both ways."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.BoolOp(ast.Or(), values):
            return ast.BoolOp(ast.And(), [_negate(code, value) for value in values])
        case ast.Compare(left, [op], [right]) if type(op) in _OPPOSITES:
            types = KernelTypes(code)
            if all(is_integer(types.of(code.main, side)) for side in (left, right)):
                return ast.Compare(left, [_OPPOSITES[type(op)]()], [right])
    return ast.UnaryOp(ast.Not(), test)


def is_one_dimensional(code: KernelCode) -> bool:
    """Whether a kernel, the text of its launches and their shapes in this run all use only the x axis."""
    shapes = list_edited_and_recorded_shapes(code)
    is_flat = all(shape.block[1:] == shape.grid[1:] == (1, 1) for shape in shapes)
    return is_flat and reads_only_x(code) and count_written_axes(code) == 1


def write_block_comment(needs: str) -> list[str]:
    """Write the line that tells a kernel's reader what each block must be, or none if it may be anything."""
    return [f"# Each block must be {needs}."] if needs else []


def write_thread_number(code: KernelCode, cuda: str) -> str:
    """Write a thread's number in its block."""
    if is_one_dimensional(code):
        return f"{cuda}.threadIdx.x"
    return f"{cuda}.threadIdx.x + {cuda}.blockDim.x * ({cuda}.threadIdx.y + {cuda}.blockDim.y * {cuda}.threadIdx.z)"


def write_thread_count(code: KernelCode, cuda: str) -> str:
    """Write the number of threads in a block."""
    axes = "x" if is_one_dimensional(code) else AXES
    return " * ".join(f"{cuda}.blockDim.{axis}" for axis in axes)
