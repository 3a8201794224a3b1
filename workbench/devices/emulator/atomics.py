"""`atom` and `red`. Lanes that share an address are served in lane order."""

from collections.abc import Callable

import numpy as np

from workbench.devices.emulator import access, floats, rounding
from workbench.devices.emulator.access import AccessTarget, AddressOperand
from workbench.devices.emulator.collectives import REDUCTIONS
from workbench.devices.emulator.operands import Operands
from workbench.devices.emulator.operations import operation
from workbench.devices.emulator.state import LaneGroup, Operation, Runs
from workbench.devices.emulator.values import DTYPES, Array, Compute, bits, pick, spread
from workbench.ptx.syntax import Instruction, Register

# The new value, from the old one and the operands. Those that are not ufuncs also work on Python's integers.
_UPDATES: dict[str, Compute] = {
    **REDUCTIONS,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: old ^ ((old ^ new) * (old == expected)),
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: limit ^ ((limit ^ (old - 1)) * ((old != 0) & (old <= limit))),
}
_LONG_QUEUE = 8


def _run_queue(update: Compute, first: Array, operands: list[Array]) -> Array:
    """List the values that one address goes through, from `first` to the last."""
    if isinstance(update, np.ufunc):
        return update.accumulate(np.concatenate((first, operands[0])), dtype=first.dtype)
    if update not in _UPDATES.values():
        values = [first]
        for turn in range(len(operands[0])):
            values.append(update(values[-1], operands[0][turn : turn + 1]).view(first.dtype))
        return np.concatenate(values)
    if update is _UPDATES["cas"] and not (operands[0] == first).any():
        return first.repeat(len(operands[0]) + 1)
    numbers = first.tolist()
    for arguments in zip(*(operand.tolist() for operand in operands), strict=True):
        numbers.append(update(numbers[-1], *arguments))
    return np.array(numbers, first.dtype)


def _apply(update: Compute, memory: Array, index: Array, operands: list[Array]) -> Array:
    """Update memory, and return what each lane found there."""
    order = np.argsort(index, kind="stable")
    index, operands = index[order], [operand[order] for operand in operands]
    queues, found = Runs(index[1:] != index[:-1]), np.empty(len(index), memory.dtype)
    heads, lengths = queues.starts, queues.lengths
    # Serve the head of every queue at once, until the queues left are fewer than they are long.
    while len(heads) and lengths.max() < _LONG_QUEUE + len(heads):
        found[heads] = old = memory[index[heads]]
        memory[index[heads]] = update(old, *(operand[heads] for operand in operands))
        heads, lengths = heads[lengths > 1] + 1, lengths[lengths > 1] - 1
    for head, end in zip(heads.tolist(), (heads + lengths).tolist(), strict=True):
        values = _run_queue(update, memory[index[head : head + 1]], [operand[head:end] for operand in operands])
        found[head:end], memory[index[head]] = values[:-1], values[-1]
    result = np.empty_like(found)
    result[order] = found
    return result


def _flushing_add(old: Array, value: Array) -> Array:
    return rounding.flush(rounding.flush(old) + rounding.flush(value))


def _may_underflow(values: Array) -> bool:
    """Tell whether a sum of these float32 numbers could be subnormal. It cannot if each is 0 or at least 2^-103."""
    return bool(((np.abs(values) < 2.0**-103) & (values != 0)).any())


def _atomic(instruction: Instruction, operands: Operands) -> Operation:
    """Decode an `atom` or a `red`."""
    kind, name = instruction.types[-1], next(name for name in instruction.modifiers if name in _UPDATES)
    dtype, update = DTYPES[kind], _UPDATES[name]
    if kind in floats.TYPES and dtype.kind != "f":
        update = operation(Instruction(name, (kind,), ())).compute
    returns = instruction.opcode == "atom"
    result = instruction.operands[0]
    write = operands.writer(result) if isinstance(result, Register) and result.name in operands.used else None
    site = AddressOperand(instruction, operands)
    sources = instruction.operands[2:] if returns else instruction.operands[1:]
    readers = [operands.reader(operand, kind) for operand in sources]

    def serve(target: AccessTarget, group: LaneGroup) -> Array:
        count = group.lanes.count if target.positions is None else len(target.positions)
        memory, index = target.memory.view(dtype), spread(target.indices, count)
        values = [spread(pick(read(group), target.positions), count) for read in readers]
        if kind == "f32" and target.space == "global" and (_may_underflow(values[0]) or _may_underflow(memory[index])):
            return _apply(_flushing_add, memory, index, values)
        if write is None and isinstance(update, np.ufunc):
            update.at(memory, index, values[0])
            return values[0]
        return _apply(update, memory, index, values)

    def step(group: LaneGroup) -> None:
        targets = site.targets(group)
        found = access.collect(targets, group.lanes.count, lambda target: serve(target, group))
        if write:
            write(group, found.view(dtype))
            access.note_poll(group.lanes.batch, site, targets, bits(found))

    return step


OPCODES: dict[str, tuple[Callable[[Instruction, Operands], Operation], str]] = dict.fromkeys(
    ("atom", "red"),
    (_atomic, " ".join((*_UPDATES, "global shared shared::cta relaxed acquire release acq_rel cta gpu sys noftz"))),
)
