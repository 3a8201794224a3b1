"""Add up a value in each thread, warp and block, so that few atomics meet at one address."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import replace

from workbench.fixing.code import FunctionCode, KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.launch_sites import has_fixed_blocks, list_shapes
from workbench.fixing.loops import ArrayUses
from workbench.fixing.rule import Edit, FixRule, RuleInput, place_of
from workbench.fixing.source import find_all, is_same
from workbench.fixing.threads import WARP_WIDE, uses_cuda
from workbench.fixing.value_types import KernelTypes
from workbench.fixing.whole_block import (
    AtomicUpdate,
    find_atomic_updates,
    is_one_dimensional,
    remove_early_returns,
    write_block_comment,
    write_thread_count,
    write_thread_number,
)

_DTYPES = ("float32", "float64", "int32", "int64")
_COUNTERS = ("uint32", "uint64")  # are added up as int64, which wraps alike and mixes with other integers
_WARP = '''\
@{cuda}.jit(device=True)
def {name}(array, index, value):
    """Do one atomic {op} for a whole warp. Every thread must call this."""{part_warps}
    for offset in (16, 8, 4, 2, 1):
        {combine}
    if {cuda}.laneid == 0 and value != {identity}:
        {cuda}.atomic.{op}(array, index, value)
'''
_BLOCK = '''\
@{cuda}.jit(device=True{inline})
def {name}(array, index, value):
    """Do one atomic {op} for a whole block. Every thread must call this."""
    warps = {cuda}.shared.array(32, {dtype}){part_warps}
    thread = {thread}
    for offset in (16, 8, 4, 2, 1):
        {combine}
    if thread % 32 == 0:
        warps[thread // 32] = value
    {cuda}.syncthreads()
    if thread < 32:
        value = warps[thread] if thread < {threads} // 32 else {dtype}({identity})
        for offset in (16, 8, 4, 2, 1):
            {combine}
        if thread == 0 and value != {identity}:
            {cuda}.atomic.{op}(array, index, value)
    {cuda}.syncthreads()
'''
# For a kernel whose block depends on the run.
_PART_WARPS = """
    if {threads} % 32 != 0:  # the shuffles need whole warps
        if value != {identity}:
            {cuda}.atomic.{op}(array, index, value)
        return"""


def _propose(given: RuleInput) -> Iterator[Edit]:
    yield from _sum_in_loops(given.code)
    yield from _sum_in_blocks(given.code)


def _find_updates(types: KernelTypes) -> Iterator[AtomicUpdate]:
    """Yield the atomics that can be combined, each with the type in which that is done."""
    for update in find_atomic_updates(types):
        if update.array.dtype in _DTYPES:
            yield update
        elif update.array.dtype in _COUNTERS and update.op == "add":
            yield update._replace(array=replace(update.array, dtype="int64"))


def _sum_in_loops(code: KernelCode) -> Iterator[Edit]:
    """Put off the atomic additions that a loop makes at one index until it ends."""
    main, file, types = code.main, code.main.file, KernelTypes(code)
    uses, editor, places = ArrayUses(types, main), Editor(), []
    taken: list[str] = []
    for update in _find_updates(types):
        loops = [node for node in file.ancestors(update.statement) if isinstance(node, ast.For)]
        fixed = [loop for loop in loops if uses.is_invariant(update.element, loop) and uses.is_unsynchronised(loop)]
        if update.op != "add" or not fixed or find_all(fixed[-1], ast.Return):
            continue
        taken.append(total := main.new_name("subtotal", taken))
        editor.insert_before(file, fixed[-1], [f"{total} = {_write_start(editor, main, update)}"])
        _add_to_variable(editor, types, update, total)
        atomic = (
            f"{editor.spell(file, 'numba.cuda')}.atomic.add({update.name}, {file.text_of(update.element)}, {total})"
        )
        editor.insert_after(file, fixed[-1], [f"if {total} != 0:", f"    {atomic}"])
        places.append(place_of(main, update.statement))
    if editor:
        yield Edit(code.version.edited(editor), "Do one atomic after the loop", places[0])


def _write_start(editor: Editor, main: FunctionCode, update: AtomicUpdate) -> str:
    """Write the value at which a partial result starts: the operation's identity, in the array's type."""
    identity, dtype = _write_identity(editor, main, update), update.array.dtype
    if dtype == "float64":
        return "0.0" if identity == "0" else identity
    return f"{editor.spell(main.file, f'numba.{dtype}')}({identity})"


def _add_to_variable(editor: Editor, types: KernelTypes, update: AtomicUpdate, total: str) -> None:
    """Replace an atomic by the same operation on a variable. Its value is converted, as the atomic would have done."""
    main, dtype = types.code.main, update.array.dtype
    kind, value = types.of(main, update.value), main.file.text_of(update.value)
    if kind != dtype and dtype != "float64" and not (dtype.startswith("int") and str(kind).startswith("int")):
        value = f"{editor.spell(main.file, f'numba.{dtype}')}({value})"
    text = f"{total} += {value}" if update.op == "add" else f"{total} = {update.op}({total}, {value})"
    editor.replace(main.file, update.statement, text)


def _sum_in_blocks(code: KernelCode) -> Iterator[Edit]:
    """Put off the atomics at an index that a whole block shares until the kernel ends."""
    shapes = [facts.shape for facts in code.shape_facts]
    now = list(list_shapes(code))
    if any(shape.threads_per_block % 32 for shape in (now if now[0] not in shapes else shapes)):
        return
    if not (updates := _find_uniform(code)) or uses_cuda(code.main, ("threadfence", "cg.")):
        return
    place = place_of(code.main, updates[0].statement)
    whole = remove_early_returns(code)
    for scope, template in ("warp", _WARP), ("block", _BLOCK):
        if scope == "warp" and uses_cuda(code.main, WARP_WIDE):
            continue
        editor = Editor()
        _combine(editor, whole, scope, template)
        title, needs = f"Do one atomic for each {scope}", _describe_block(whole, scope)
        yield Edit(whole.version.edited(editor), title, place, f"each block is {needs}" if needs else "")


def _describe_block(code: KernelCode, scope: str) -> str:
    """Say what each block must be after the edit, or "" if it may be anything."""
    needs = ["whole warps"] if has_fixed_blocks(code) else []
    if scope == "block" and is_one_dimensional(code):
        needs.append("one-dimensional")
    return " and ".join(needs)


def _find_uniform(code: KernelCode) -> list[AtomicUpdate]:
    """List the atomics at an index that is the same for a whole block."""
    main = code.main

    def is_uniform(index: ast.expr) -> bool:
        if isinstance(index, ast.Tuple):
            return all(map(is_uniform, index.elts))
        if isinstance(index, ast.Name) and index.id in main.single_values:
            is_always_set = main.file.statement_of(main.stores[index.id][0]) in main.body
            return is_always_set and is_uniform(main.single_values[index.id])
        if isinstance(index, ast.Name) and index.id in main.parameters:
            return index.id not in main.stores
        return main.constant(index) is not None or main.cuda_name(index).startswith("blockIdx.")

    return [item for item in _find_updates(KernelTypes(code)) if is_uniform(item.element)]


def _combine(editor: Editor, code: KernelCode, scope: str, template: str) -> None:
    main, file, types = code.main, code.main.file, KernelTypes(code)
    totals: dict[tuple[str, str, str], str] = {}
    helpers: dict[tuple[str, str], str] = {}
    endings = write_block_comment(_describe_block(code, scope))
    for update in _find_uniform(code):
        dtype, key = update.array.dtype, (update.name, file.text_of(update.element), update.op)
        if key not in totals:
            total = totals[key] = main.new_name("partial", list(totals.values()))
            if (update.op, dtype) not in helpers:
                helpers[update.op, dtype] = _add_helper(editor, code, scope, template, update, list(helpers.values()))
            helper = helpers[update.op, dtype]
            holder = next(statement for statement in main.body if file.is_inside(update.statement, statement))
            editor.insert_before(file, holder, [f"{total} = {_write_start(editor, main, update)}"])
            endings.append(f"{helper}({update.name}, {key[1]}, {total})")
        _add_to_variable(editor, types, update, totals[key])
    editor.insert_after(file, main.body[-1], endings)


def _write_identity(editor: Editor, main: FunctionCode, update: AtomicUpdate) -> str:
    """Write the operation's identity, such as 0 for add."""
    if update.op == "add":
        return "0"
    sign = "-" if update.op == "max" else ""
    if update.array.dtype.startswith("float"):
        return sign + editor.spell(main.file, "math.inf")
    return f"{sign}(2**{int(update.array.dtype[3:]) - 1} - 1)"


def _add_helper(
    editor: Editor, code: KernelCode, scope: str, template: str, update: AtomicUpdate, taken: list[str]
) -> str:
    """Add the device function that combines an update, unless an edit has put the same one above. Return its name."""
    file, additions = code.main.file, code.version.list_additions(code.main.file.path)
    first = f"{scope}_atomic_{update.op}" + (f"_{update.array.dtype}" if scope == "block" else "")
    used = {*file.names, *file.imports, *taken, *(node.name for node in find_all(file.tree, ast.FunctionDef))}
    names = itertools.chain([first], (f"{first}_{number}" for number in itertools.count(2)))
    while (name := next(names)) in used:
        text, present = _write_helper(editor, code, template, update, name), additions.get(name)
        if present and present.lineno < code.main.node.lineno and is_same(present, ast.parse(text)):
            return name
    lines = _write_helper(editor, code, template, update, name).splitlines()
    editor.insert_before(file, file.top_statement_of(code.main.node), [*lines, "", ""])
    return name


def _write_helper(editor: Editor, code: KernelCode, template: str, update: AtomicUpdate, name: str) -> str:
    main = code.main
    cuda = editor.spell(main.file, "numba.cuda")
    shuffled = f"{cuda}.shfl_down_sync(0xFFFFFFFF, value, offset)"
    fields = {
        "name": name,
        "cuda": cuda,
        "inline": ', inline="always"' if main.file.uses_mlir else "",  # or it cannot compile the shared array
        "op": update.op,
        "dtype": editor.spell(main.file, f"numba.{update.array.dtype}") if template is _BLOCK else "",
        "identity": _write_identity(editor, main, update),
        "combine": f"value += {shuffled}" if update.op == "add" else f"value = {update.op}(value, {shuffled})",
        "thread": write_thread_number(code, cuda),
        "threads": write_thread_count(code, cuda),
    }
    return template.format(part_warps="" if has_fixed_blocks(code) else _PART_WARPS.format(**fields), **fields)


RULE = FixRule(
    "combine-atomics",
    "Atomics at one address go one at a time, so threads should add up their values before one of them goes there.",
    _propose,
)
