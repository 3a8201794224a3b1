"""Turns each instruction that neither jumps nor waits into a function of a group of lanes."""

from collections.abc import Callable, Sequence

import numpy as np

from workbench.devices.emulator import access, atomics
from workbench.devices.emulator.operands import CARRY, Operands, items
from workbench.devices.emulator.operations import builder, operation
from workbench.devices.emulator.state import Guarded, LaneGroup, Operation
from workbench.devices.emulator.system_calls import FUNCTIONS
from workbench.devices.emulator.values import Array, Fault, bits, spread
from workbench.ptx.effects import TAKES_CARRY
from workbench.ptx.syntax import Instruction, Register


def decode_step(instruction: Instruction, operands: Operands) -> Operation:
    """Decode an instruction, with its guard."""
    build = builder(_OPCODES, instruction) if instruction.opcode in _OPCODES else _compute
    step = build(instruction, operands)
    return _guarded(step, instruction.guard, operands) if instruction.guard else step


def system_call(name: str, arguments: Sequence[str], results: Sequence[str]) -> Operation:
    """Make a step that calls one of the driver's functions, such as `vprintf`, for each lane."""
    function = FUNCTIONS[name]

    def step(group: LaneGroup) -> None:
        lanes = group.lanes
        columns = [spread(bits(group[word]), lanes.count).tolist() for word in arguments]
        returned = [function(lanes.batch, *row) for row in zip(lanes.index.tolist(), *columns, strict=True)]
        group.assign(results, [np.array(returned, np.uint64)])

    return step


def failure(problem: str) -> Operation:
    """Make a step that ends the launch with this problem."""

    def step(group: LaneGroup) -> None:
        raise Fault(problem, group.lanes.index[0])

    return step


def _compute(instruction: Instruction, operands: Operands) -> Operation:
    found = operation(instruction)
    results = items(instruction.operands[0])
    if "cc" in instruction.modifiers:
        results += (CARRY,)
    sources = [item for operand in instruction.operands[1:] for item in items(operand)]
    readers = [operands.reader(*pair) for pair in zip(sources, found.inputs, strict=True)]
    if instruction.opcode in TAKES_CARRY:
        readers.append(operands.reader(CARRY, "pred"))
    compute, writers = found.compute, [operands.writer(result) for result in results]

    def several(group: LaneGroup) -> None:
        for write, value in zip(writers, compute(*[read(group) for read in readers]), strict=True):
            write(group, value)

    if len(writers) > 1:
        return several
    write = writers[0]
    match readers:  # the usual numbers of operands are spelled out, for speed
        case [a]:
            return lambda group: write(group, compute(a(group)))
        case [a, b]:
            return lambda group: write(group, compute(a(group), b(group)))
    return lambda group: write(group, compute(*[read(group) for read in readers]))


def _guarded(step: Operation, guard: Register, operands: Operands) -> Operation:
    """Wrap a step, so that it runs only in the lanes where its guard holds."""
    holds = operands.reader(guard, "pred")
    operands.reads |= operands.writes  # the other lanes keep what they had

    def guarded(group: LaneGroup) -> None:
        condition = holds(group)
        positions = condition.nonzero()[0]
        if len(positions) == len(condition):
            step(group)
        elif len(positions):
            part = Guarded(group, positions)
            step(part)
            for name, value in part.items():
                merged: Array = spread(group[name], len(condition)).view(value.dtype).copy()
                merged[positions] = value
                group[name] = merged

    return guarded


def _active_mask(instruction: Instruction, operands: Operands) -> Operation:
    write = operands.writer(instruction.operands[0])
    return lambda group: write(group, group.lanes.active)


def _no_effect(instruction: Instruction, operands: Operands) -> Operation:
    """Decode a fence, a prefetch or a sleep as nothing. Memory has no caches here, and every access is seen at once."""
    return lambda group: None


_OPCODES: dict[str, tuple[Callable[[Instruction, Operands], Operation], str]] = {
    **access.OPCODES,
    **atomics.OPCODES,
    "activemask": (_active_mask, ""),
    "trap": (lambda *_: failure("the kernel aborted with a trap instruction"), ""),
    **dict.fromkeys(("membar", "fence"), (_no_effect, "sc acq_rel acquire release cta cluster gl gpu sys")),
    "nanosleep": (_no_effect, ""),
    "prefetch": (_no_effect, "global local L1 L2"),
}
