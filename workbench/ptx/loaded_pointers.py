"""Tells whether a function may use a pointer that it has loaded from memory."""

from collections import defaultdict
from collections.abc import Sequence

from workbench.ptx import effects
from workbench.ptx.syntax import Function, Group, Instruction, Operand, Symbol, list_registers

_MOVES_POINTER = {"mov", "add", "sub", "and", "or", "selp", "cvta"}
_WORDS = {"u64", "s64", "b64"}


def uses_loaded_pointers(function: Function) -> bool:
    """Tell whether any address may be a word from memory or from a call, or such a word plus an offset.

    One that is passed to another function, or returned, is taken to be used there.
    """
    own_params = {param.name for param in function.params}
    from_memory: set[str] = set()  # the registers that loads write, whatever their size
    pending: list[str] = []  # those that may hold a loaded pointer, and have yet to be followed
    results_of: dict[str, list[str]] = defaultdict(list)  # the registers to which a pointer in each may pass
    used: set[str] = set()
    for item in function.instructions:
        written = effects.list_written(item)
        if item.opcode not in effects.MEMORY:
            for name in list_registers(_list_pointer_inputs(item)):
                results_of[name] += written
            continue
        base = effects.address_of(item).base
        if item.space != "param":
            used.update(list_registers([base]))
        elif item.opcode == "st":
            used.update(list_registers(effects.list_stored(item)))
        elif not isinstance(base, Symbol) or base.name in own_params:
            continue
        from_memory.update(written)
        if not _WORDS.isdisjoint(item.modifiers):
            pending += written
    for item in filter(_joins_halves, function.instructions):
        if from_memory.issuperset(list_registers(item.operands[1:])):
            pending += effects.list_written(item)
    while pending:
        if (name := pending.pop()) in used:
            return True
        pending += results_of.pop(name, ())
    return False


def _list_pointer_inputs(instruction: Instruction) -> Sequence[Operand]:
    """List the operands through which a pointer can pass to an instruction's result."""
    if instruction.opcode == "mad":
        return instruction.operands[3:]
    return instruction.operands[1:] if instruction.opcode in _MOVES_POINTER else ()


def _joins_halves(instruction: Instruction) -> bool:
    return instruction.opcode == "mov" and "b64" in instruction.modifiers and isinstance(instruction.operands[1], Group)
