"""Give each block its own copy of a small array that atomics add to, in shared memory."""

import ast
import math
from collections.abc import Iterator
from dataclasses import replace

from workbench.fixing.code import KernelCode
from workbench.fixing.editor import Editor
from workbench.fixing.launch_sites import list_shapes
from workbench.fixing.relaunch import Relaunch
from workbench.fixing.rule import Edit, FixRule, RuleInput, join_assumptions, place_of, propose_relaunch
from workbench.fixing.rules.items_per_thread import make_grid_stride
from workbench.fixing.threads import count_axes, find_coverage, uses_cuda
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

MOST_BYTES = 40_000  # of the 48 KB that a block may declare
_ITEM_BYTES = {"int32": 4, "uint32": 4, "float32": 4, "int64": 8, "uint64": 8, "float64": 8}


def _propose(given: RuleInput) -> Iterator[Edit]:
    code = given.code
    if not (updates := _find_histogram_updates(code)) or uses_cuda(code.main, ("shared.", "threadfence", "cg.")):
        return
    names = " and ".join(dict.fromkeys(update.name for update in updates))
    title, place = f"Give each block its own {names} in shared memory", place_of(code.main, updates[0].statement)
    needs = _describe_block(code)
    plain = Edit(_make_private(code).version, title, place, f"each block is {needs}" if needs else "")
    yield plain
    # Each block adds its whole copy at the end, so few blocks with much work each are best.
    strided = make_grid_stride(code)
    if strided:
        version = _make_private(code.in_version(strided.version)).version
        plain = replace(plain, version=version, assumes=join_assumptions(plain.assumes, strided.assumes))
    if strided or (find_coverage(code) == "strided" and count_axes(code.main) == 1):
        for most in 1024, 256:
            change = Relaunch((256,), most_blocks=most) if strided else Relaunch((256,), grid=(most,))
            if next(list_shapes(code)) != change.apply(next(list_shapes(code))):
                yield from propose_relaunch(code, replace(plain, title=f"{title}, in {most} blocks"), change)


def _describe_block(code: KernelCode) -> str:
    """Say what each block must be after the edit, or "" if it may be anything."""
    return "one-dimensional" if is_one_dimensional(code) else ""


def _list_lengths(code: KernelCode, update: AtomicUpdate) -> list[int]:
    return [code.ranges[f"{update.name}.shape[{axis}]"][1] for axis in range(update.array.ndim)]


def _find_histogram_updates(code: KernelCode) -> list[AtomicUpdate]:
    """List the atomic additions at varying indices, to as many arrays as fit in shared memory."""
    found: list[AtomicUpdate] = []
    sizes: dict[str, int] = {}
    for update in find_atomic_updates(KernelTypes(code)):
        rank = len(update.element.elts) if isinstance(update.element, ast.Tuple) else 1
        if update.op != "add" or update.array.dtype not in _ITEM_BYTES or not rank == update.array.ndim <= 2:
            continue
        size = math.prod(_list_lengths(code, update)) * _ITEM_BYTES[update.array.dtype]
        if code.main.constant(update.element) is None and sum((sizes | {update.name: size}).values()) <= MOST_BYTES:
            sizes[update.name] = size
            found.append(update)
    return found


def _make_private(code: KernelCode) -> KernelCode:
    """Add to the copy where the index fits it, and otherwise to the array, which may be larger in another run."""
    code, editor = remove_early_returns(code), Editor()
    main, file = code.main, code.main.file
    cuda, slot = editor.spell(file, "numba.cuda"), main.new_name("slot")
    threads = write_thread_number(code, cuda), write_thread_count(code, cuda)
    copies: dict[str, str] = {}
    before = write_block_comment(_describe_block(code))
    after: list[str] = []
    for update in _find_histogram_updates(code):
        lengths = _list_lengths(code, update)
        if update.name not in copies:
            copy = copies[update.name] = main.new_name(f"block_{update.name}")
            shape = str(lengths[0] if len(lengths) == 1 else tuple(lengths))
            at = slot if len(lengths) == 1 else f"{slot} // {lengths[1]}, {slot} % {lengths[1]}"
            loop = f"for {slot} in range({threads[0]}, {copy}.size, {threads[1]}):"
            dtype = editor.spell(file, f"numba.{update.array.dtype}")
            before += [f"{copy} = {cuda}.shared.array({shape}, {dtype})", loop, f"    {copy}[{at}] = 0"]
            index = at if len(lengths) == 1 else f"({at})"
            after += [
                loop,
                f"    if {copy}[{at}] != 0:",
                f"        {cuda}.atomic.add({update.name}, {index}, {copy}[{at}])",
            ]
        lines, indices = [], []
        for axis, part in enumerate(update.element.elts if isinstance(update.element, ast.Tuple) else [update.element]):
            indices.append(file.text_of(part))
            if not isinstance(part, ast.Name | ast.Constant):
                indices[-1] = main.new_name(("index", "column")[axis])
                lines.append(f"{indices[-1]} = {file.text_of(part)}")
        fits = " and ".join(f"0 <= {index} < {length}" for index, length in zip(indices, lengths, strict=True))
        rest = f"{indices[0] if len(indices) == 1 else '(' + ', '.join(indices) + ')'}, {file.text_of(update.value)})"
        lines += [f"if {fits}:", f"    {cuda}.atomic.add({copies[update.name]}, {rest}"]
        lines += ["else:", f"    {cuda}.atomic.add({update.name}, {rest}"]
        editor.replace_statement(file, update.statement, lines)
    editor.insert_before(file, main.body[0], [*before, f"{cuda}.syncthreads()"])
    editor.insert_after(file, main.body[-1], [f"{cuda}.syncthreads()", *after])
    return code.edited(editor)


RULE = FixRule(
    "private-histogram",
    "Atomics in shared memory are far cheaper, and only one block's threads meet there. It adds its totals once.",
    _propose,
)
