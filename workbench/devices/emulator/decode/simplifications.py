"""Rewrites instructions whose difference from plainer ones cannot be seen here.

There are no caches, an asynchronous copy ends at once, and each block is a cluster of its own.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace

from workbench.model.errors import Unsupported
from workbench.ptx import effects
from workbench.ptx.async_copies import expand_async_copy
from workbench.ptx.rewrite import Rewrite
from workbench.ptx.syntax import TYPE_BYTES, Address, Function, Group, Instruction, Register, iter_leaves
from workbench.ptx.writer import write_operand, write_vector

_Expansion = Callable[[Rewrite, Instruction], None]
_TF32_ROUNDING = {"rz": "0", "rna": "0x1000"}  # what is added before the low 13 bits are cleared
# A bulk copy with any other has a tensor map, a reduction, a mask or several destinations.
_PLAIN_BULK_MODIFIERS = frozenset(
    {
        "async",
        "bulk",
        "global",
        "shared",
        "shared::cta",
        "shared::cluster",
        "bulk_group",
        "mbarrier::complete_tx::bytes",
    }
)


def simplify_function(function: Function) -> Function:
    """Rewrite a function. An instruction that has no plainer form is kept, for decoding to run or refuse."""
    if not any(map(_choose_expansion, function.instructions)):
        return function
    out = _Simplifying(function)
    for statement in function.body or ():
        if isinstance(statement, Instruction) and (expand := _choose_expansion(statement)):
            out.location = statement.location
            with out.only_if(statement.guard):
                expand(out, effects.drop_cache_hint(replace(statement, guard=None)))
        else:
            out.keep([statement])
    return out.finish()


def check_function(function: Function) -> None:
    """Raise `Unsupported` if a function needs clusters of several blocks, or has its parameters in registers."""
    for directive in function.directives:
        if directive.startswith(".reqnctapercluster") and math.prod(map(int, re.findall(r"\d+", directive))) > 1:
            raise Unsupported("the emulator cannot run clusters of more than one block")
    if any(variable.space == "reg" for variable in function.params + function.returns):
        raise Unsupported(f"the emulator cannot run {function.name}, whose parameters are registers")


class _Simplifying(Rewrite):
    """Gives the labels of this pass names of their own."""


def _choose_expansion(instruction: Instruction) -> _Expansion | None:
    opcode, modifiers = instruction.opcode, instruction.modifiers
    if opcode in ("atom", "red"):
        if isinstance(effects.drop_cache_hint(instruction).operands[-1], Group):
            return _split_atomic
    elif opcode == "cp":
        if effects.is_ordering(instruction):
            return _do_nothing
        if "bulk" in modifiers:
            return _choose_bulk_expansion(instruction)
        if "mbarrier" in modifiers:
            return _arrive_after_copies
        return expand_async_copy if effects.is_async_copy(instruction) else None
    elif opcode == "cvt" and "tf32" in modifiers and "satfinite" not in modifiers and "relu" not in modifiers:
        return _round_to_tf32
    elif opcode in ("add", "sub", "fma") and len(instruction.types) == 2:
        return _widen_halves
    elif opcode == "barrier" and "cluster" in modifiers:
        return _wait_for_cluster if "wait" in modifiers else _do_nothing
    return _BY_OPCODE.get(opcode)


def _choose_bulk_expansion(instruction: Instruction) -> _Expansion | None:
    if "prefetch" in instruction.modifiers:
        return _do_nothing
    is_plain = _PLAIN_BULK_MODIFIERS.issuperset(effects.drop_cache_hint(instruction).modifiers)
    return _copy_in_bulk if is_plain else None


def _do_nothing(out: Rewrite, instruction: Instruction) -> None:
    pass


def _give_zero(out: Rewrite, instruction: Instruction) -> None:
    result = write_operand(instruction.operands[0])
    out.emit(f"mov.b{out.bits(result)} {result}, 0;")


def _give_own_address(out: Rewrite, instruction: Instruction) -> None:
    result, address, _ = map(write_operand, instruction.operands)
    out.emit(f"mov.{instruction.types[0]} {result}, {address};")


def _wait_for_cluster(out: Rewrite, instruction: Instruction) -> None:
    out.emit("bar.sync 0;")


def _elect(out: Rewrite, instruction: Instruction) -> None:
    """Choose the lowest lane of the mask."""
    (result, is_chosen), members = map(write_operand, iter_leaves(instruction.operands[0])), instruction.operands[1]
    lane, mask = out.register("b32"), write_operand(members)
    out.emit(f"""
        bar.warp.sync {mask}; brev.b32 {lane}, {mask}; clz.b32 {lane}, {lane};
        setp.eq.u32 {is_chosen}, {lane}, %laneid; mov.u32 {result}, {lane};""")


def _widen_halves(out: Rewrite, instruction: Instruction) -> None:
    """Do arithmetic of mixed precision, such as `add.f32.f16`, whose sources but the last have 16 bits."""
    result, *halves, last = instruction.operands
    half_type, widened = instruction.types[1], [Register(out.register("f32")) for _ in halves]
    for value, half in zip(widened, halves, strict=True):
        out.emit(f"cvt.f32.{half_type} {value.name}, {write_operand(half)};")
    modifiers = tuple(name for name in instruction.modifiers if name != half_type)
    out.keep([replace(instruction, modifiers=modifiers, operands=(result, *widened, last))])


def _round_to_tf32(out: Rewrite, instruction: Instruction) -> None:
    result, source = map(write_operand, instruction.operands)
    bits, step, is_nan = out.register("b32"), out.register("b32"), out.register("pred")
    out.emit(f"mov.b32 {bits}, {source}; testp.notanumber.f32 {is_nan}, {bits};")
    if "rn" in instruction.modifiers:
        out.emit(f"bfe.u32 {step}, {bits}, 13, 1; add.u32 {step}, {step}, 0xFFF;")
    else:
        out.emit(f"mov.u32 {step}, {_TF32_ROUNDING['rna' if 'rna' in instruction.modifiers else 'rz']};")
    out.emit(f"""
        add.u32 {bits}, {bits}, {step}; selp.b32 {bits}, 0x7FFFFFFF, {bits}, {is_nan};
        and.b32 {result}, {bits}, 0xFFFFE000;""")


def _split_atomic(out: Rewrite, atomic: Instruction) -> None:
    """Update each item of a vector on its own, which is all that the ISA promises."""
    address, size = effects.address_of(atomic), TYPE_BYTES[atomic.types[-1]]
    modifiers = tuple(name for name in atomic.modifiers if name not in ("v2", "v4", "v8"))
    values = list(iter_leaves(atomic.operands[-1]))
    olds = [Register(out.register(f"b{8 * size}")) for _ in values]
    for at, (old, value) in enumerate(zip(olds, values, strict=True)):
        place = replace(address, offset=address.offset + at * size)
        out.keep([replace(atomic, opcode="atom", modifiers=modifiers, operands=(old, place, value))])
    if atomic.opcode == "atom":
        for result, old in zip(iter_leaves(atomic.operands[0]), olds, strict=False):
            out.emit(f"mov.b{8 * size} {write_operand(result)}, {old.name};")


def _copy_in_bulk(out: Rewrite, copy: Instruction) -> None:
    """Copy 16 bytes at a time, and then report them all to the copy's barrier, if it has one."""
    target, source, size, *barriers = copy.operands
    assert isinstance(target, Address) and isinstance(source, Address)
    spaces = [name.split("::")[0] for name in copy.modifiers if name.startswith(("global", "shared"))]
    target_space, source_space = spaces
    write_at, read_at = out.address(target), out.address(source)
    bytes_left, has_more = out.register("b32"), out.register("pred")
    values = write_vector([out.register("b32") for _ in range(4)])
    again = f"$wb_bulk{len(out.registers)}"
    out.emit(f"mov.b32 {bytes_left}, {write_operand(size)}; setp.gt.s32 {has_more}, {bytes_left}, 0;")
    with out.only_if(Register(has_more)):
        out.emit(f"""
        {again}:
            ld.{source_space}.v4.b32 {values}, [{read_at}]; st.{target_space}.v4.b32 [{write_at}], {values};
            add.u64 {read_at}, {read_at}, 16; add.u64 {write_at}, {write_at}, 16;
            sub.s32 {bytes_left}, {bytes_left}, 16; setp.gt.s32 {has_more}, {bytes_left}, 0;
            @{has_more} bra {again};""")
    for barrier in barriers:
        out.emit(f"mbarrier.complete_tx.shared.b64 {write_operand(barrier)}, {write_operand(size)};")


def _arrive_after_copies(out: Rewrite, instruction: Instruction) -> None:
    """Without `.noinc` the arrival is first added to those that the barrier expects, so that nothing changes."""
    if "noinc" in instruction.modifiers:
        space = ".shared" if instruction.space else ""
        out.emit(f"mbarrier.arrive{space}.b64 _, {write_operand(instruction.operands[0])};")


_BY_OPCODE: dict[str, _Expansion] = {
    **{"createpolicy": _give_zero, "getctarank": _give_zero, "mapa": _give_own_address, "elect": _elect},
    **dict.fromkeys(("applypriority", "discard", "griddepcontrol", "setmaxnreg"), _do_nothing),
}
