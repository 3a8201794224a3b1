"""Stage the operands of a product, or of any sum over pairs, in tiles of shared memory."""

import ast
import copy
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from workbench.fixing.editor import Editor
from workbench.fixing.guards import describe_coverage
from workbench.fixing.loops import ArrayUse, ArrayUses
from workbench.fixing.relaunch import Relaunch
from workbench.fixing.rule import (
    Edit,
    FixRule,
    RuleInput,
    describe_launches,
    join_assumptions,
    place_of,
    propose_relaunch,
)
from workbench.fixing.source import assigned_names, dotted_name, find_all, list_conditions, read_names
from workbench.fixing.threads import AXES, find_coverage, find_index_names, touches_memory, varies_by_thread
from workbench.fixing.value_types import NUMBERS, KernelTypes, find_cast
from workbench.fixing.whole_block import remove_early_returns


class _PairLoop(NamedTuple):
    """`if row < m and column < n:`, with `for k in range(count):` in it that loads `a[row, k]` and `b[k, column]`."""

    guard: ast.If
    loop: ast.For
    counter: str
    trip_count: ast.expr
    loads: list[ArrayUse]
    conditions: dict[str, list[ast.expr]]  # the parts of the guard, by the index that they test


def _propose(given: RuleInput) -> Iterator[Edit]:
    if find_coverage(given.code) != "guarded" or sorted(find_index_names(given.code.main).values()) != [0, 1]:
        return
    code = remove_early_returns(given.code)
    uses = ArrayUses(KernelTypes(code), code.main)
    if not (found := _find_pair_loop(uses)):
        return
    for tile in 16, 32:
        editor = Editor()
        _write_tiled(editor, uses, found, tile)
        title = f"Stage {' and '.join(dict.fromkeys(use.name for use in found.loads))} in {tile}×{tile} shared tiles"
        place = place_of(given.code.main, find_all(given.code.main.body, ast.For)[0])
        assumes = join_assumptions(describe_launches(code, f"blocks of {tile}×{tile} threads"), describe_coverage(code))
        edit = Edit(code.version.edited(editor), title, place, assumes)
        yield from propose_relaunch(given.code, edit, Relaunch((tile, tile)), needs_all=True)


def _find_pair_loop(uses: ArrayUses) -> _PairLoop | None:
    main, code = uses.function, uses.types.code
    indices, guard = find_index_names(main), main.body[-1]
    if not isinstance(guard, ast.If) or guard.orelse or uses.within(guard.test):
        return None
    conditions: dict[str, list[ast.expr]] = {name: [] for name in indices}
    for condition in list_conditions(guard.test):
        tested = [name for name in read_names(condition) if name in main.stores and varies_by_thread(main, name)]
        if len(tested) != 1 or tested[0] not in indices:
            return None
        conditions[tested[0]].append(condition)
    loops = [statement for statement in guard.body if isinstance(statement, ast.For)]
    match loops:
        case [ast.For(ast.Name(counter), ast.Call(ast.Name("range"), [count]), body, []) as loop]:
            pass
        case _:
            return None
    before = guard.body[: guard.body.index(loop)]
    only_assigns = all(isinstance(item, ast.Assign | ast.AugAssign) for item in (*before, *body))
    if not (only_assigns and all(conditions.values())):
        return None
    if any(varies_by_thread(main, name) for name in read_names(count)) or not uses.is_invariant(count, guard):
        return None
    loads = uses.within(body)
    written = {owner for use in uses.within(main.body) if use.writes for owner in use.array.owners}
    for use in loads:
        names = sorted(map(dotted_name, use.indices or ()))
        is_operand = len(names) == 2 and any(names == sorted([counter, index]) for index in indices)
        if not is_operand or use.array.dtype not in NUMBERS or use.name not in code.kernel.arguments:
            return None
        if use.name in written or any(code.ever_overlapped(use.name, other) for other in written):
            return None
    if not loads or any(use.writes for use in uses.within(before)) or counter in assigned_names(body):
        return None
    return _PairLoop(guard, loop, counter, count, loads, conditions)


def _substitute(node: ast.AST, texts: Mapping[str, str]) -> str:
    """Write some code with names or subscripts replaced."""

    class Replacer(ast.NodeTransformer):
        def visit(self, inner: ast.AST) -> ast.AST:
            text = texts.get(ast.unparse(inner)) if isinstance(inner, ast.Name | ast.Subscript) else None
            return ast.parse(text, mode="eval").body if text else self.generic_visit(inner)

    return ast.unparse(Replacer().visit(copy.deepcopy(node)))


def _write_tiled(editor: Editor, uses: ArrayUses, found: _PairLoop, tile: int) -> None:
    """Move the loop out of the guard, since every thread must load its element of each tile and reach the barriers."""
    main, file, code = uses.function, uses.file, uses.types.code
    guard, loop, counter, count = found.guard, found.loop, found.counter, file.text_of(found.trip_count)
    indices, cuda, start = find_index_names(main), editor.spell(file, "numba.cuda"), main.new_name("start")
    thread = [main.new_name("tx"), main.new_name("ty")]
    declarations = [
        f"# Launch with blocks of {tile}x{tile} threads.",
        f"{thread[0]}, {thread[1]} = {cuda}.threadIdx.x, {cuda}.threadIdx.y",
    ]
    staging: list[str] = []
    tiles: dict[str, str] = {}
    taken: list[str] = []
    for use in found.loads:
        if ast.unparse(use.node) in tiles:
            continue
        names = list(map(dotted_name, use.indices or ()))
        [index] = set(names) - {counter}
        axis, dtype = indices[index], editor.spell(file, f"numba.{use.array.dtype}")
        is_column_order = (code.position, use.name) in code.version.rearranged
        # x runs along the array's contiguous axis, so that the tile's loads are coalesced.
        x_takes_counter = names[0 if is_column_order else 1] == counter
        own = thread[1 if x_takes_counter else 0]
        row = index if own == thread[axis] else f"{cuda}.blockIdx.{AXES[axis]} * {tile} + {own}"
        step = f"{start} + {thread[0 if x_takes_counter else 1]}"
        taken.append(name := main.new_name(f"{use.name}_tile", taken))
        padding = int(x_takes_counter and axis == 0)
        declarations.append(f"{name} = {cuda}.shared.array(({tile}, {tile + padding}), {dtype})")
        if row != index:
            taken.append(other := main.new_name(f"{use.name}_{index}", taken))
            declarations.append(f"{other} = {row}")
            row = other
        test = " and ".join(
            [*(_substitute(item, {index: row}) for item in found.conditions[index]), f"{step} < {count}"]
        )
        load = _substitute(use.node, {index: row, counter: step})
        cell = f"{name}[{thread[1]}, {thread[0]}]"
        staging += [f"    if {test}:", f"        {cell} = {load}", "    else:", f"        {cell} = 0"]
        at = f"{thread[axis]}, {counter}" if x_takes_counter else f"{counter}, {thread[axis]}"
        tiles[ast.unparse(use.node)] = f"{name}[{at}]"
    iterations = str(tile) if _ignores_zeros(uses, found) else f"min({tile}, {count} - {start})"
    body = [_substitute(item, tiles | {counter: f"{start} + {counter}"}) for item in loop.body]
    lines = [*declarations, *_write_start(editor, uses, found), f"for {start} in range(0, {count}, {tile}):", *staging]
    lines += [f"    {cuda}.syncthreads()", f"    for {counter} in range({iterations}):"]
    lines += [*(f"        {text}" for text in body), f"    {cuda}.syncthreads()"]
    editor.insert_before(file, guard, lines)
    for statement in guard.body[: guard.body.index(loop) + 1]:
        editor.replace_statement(file, statement, [])


def _write_start(editor: Editor, uses: ArrayUses, found: _PairLoop) -> Iterator[str]:
    """Write the statements before the loop so that any thread may run them."""
    for statement in found.guard.body[: found.guard.body.index(found.loop)]:
        assert isinstance(statement, ast.Assign | ast.AugAssign)
        text = uses.file.text_of(statement)
        if touches_memory(uses.types, statement):
            kind = uses.types.of(uses.function, statement.value)
            zero = f"{editor.spell(uses.file, f'numba.{kind}')}(0)" if kind in NUMBERS else "0.0"
            if isinstance(statement, ast.Assign):
                yield f"{uses.file.text_of(statement.targets[0])} = {zero}"
            yield from (f"if {uses.file.text_of(found.guard.test)}:", f"    {text}")
        else:
            yield text


def _ignores_zeros(uses: ArrayUses, found: _PairLoop) -> bool:
    """Whether an iteration adds nothing if all its loads give zero, so that zeros may pad the last tile."""
    zeros = {ast.unparse(use.node) for use in found.loads}

    def is_zero(node: ast.expr) -> bool:
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
                return is_zero(left) and is_zero(right)
            case ast.BinOp(left, ast.Pow(), right):
                return is_zero(left) and (uses.function.constant(right) or 0) > 0
            case ast.Call(callee, [argument]) if dotted_name(callee) == "abs" or find_cast(uses.function, callee):
                return is_zero(argument)
        return ast.unparse(node) in zeros

    for statement in found.loop.body:
        match statement:
            case ast.AugAssign(_, ast.Add(), value) if is_zero(value):
                pass
            case ast.Assign([ast.Name(name)], ast.Call(callee, [ast.BinOp(ast.Name(same), ast.Add(), value)])) if (
                name == same and find_cast(uses.function, callee) and is_zero(value)
            ):
                pass
            case ast.Assign([ast.Name(name)], value) if is_zero(value) and name not in _read_after(found):
                zeros.add(name)
            case _:
                return False
    return True


def _read_after(found: _PairLoop) -> set[str]:
    return read_names(found.guard.body[found.guard.body.index(found.loop) + 1 :])


RULE = FixRule(
    "shared-tiles",
    "A whole row of threads needs each value, so the block loads it once and then reads it from shared memory.",
    _propose,
    is_late=True,
    least_gain=1.1,
)
