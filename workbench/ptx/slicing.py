"""Backward slices, through registers, branches and memory."""

from collections import defaultdict
from collections.abc import Iterable

from workbench.ptx import effects
from workbench.ptx.accesses import Access
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.syntax import Instruction, Register


class Slicer:
    """Every definition of a register counts as reaching every use, which loses little: PTX is nearly SSA.

    Every store that may alias a load counts as feeding it, whatever their order, since threads run at once.
    """

    def __init__(self, program: FlatKernel) -> None:
        self.program = program
        self.definitions: dict[str, list[Instruction]] = defaultdict(list)
        self.carry_from: dict[Instruction, Instruction] = {}
        carry = None
        for instruction in program.function.instructions:
            for name in effects.written(instruction):
                self.definitions[name].append(instruction)
            if carry and instruction.opcode in effects.TAKES_CARRY:
                self.carry_from[instruction] = carry
            if "cc" in instruction.modifiers:
                carry = instruction
        self.writers: dict[Access, list[Instruction]] = defaultdict(list)
        for instruction, access in program.accesses.items():
            if access.kind != "load":
                self.writers[access].append(instruction)

    def slice(self, instructions: Iterable[Instruction], addresses: Iterable[Instruction] = ()) -> set[Instruction]:
        """What must stay for `instructions` to run as before, and the `addresses` accesses to go where they did."""
        pending = list(instructions)
        followed: set[str] = set()
        for access in addresses:
            base = effects.address_of(access).base
            pending += self._deciders(access, [base.name] if isinstance(base, Register) else [], followed)
        kept: set[Instruction] = set()
        loaded: set[Access] = set()
        while pending:
            instruction = pending.pop()
            if instruction in kept:
                continue
            kept.add(instruction)
            pending += self._deciders(instruction, effects.read(instruction), followed)
            if instruction in self.carry_from:
                pending.append(self.carry_from[instruction])
            source = self.program.accesses.get(instruction)
            if source and source.kind != "store" and source not in loaded:
                loaded.add(source)
                pending += [
                    item for access, items in self.writers.items() if access.may_alias(source) for item in items
                ]
        return kept

    def _deciders(self, instruction: Instruction, registers: list[str], followed: set[str]) -> list[Instruction]:
        """The branches above it, and the definitions of those registers that have not been `followed` already."""
        registers = [name for name in registers if name not in followed]
        followed.update(registers)
        flow = self.program.flow
        branches = (flow.blocks[block].branch for block in flow.controllers[self.program.block_of[instruction]])
        return [*filter(None, branches), *(item for name in registers for item in self.definitions[name])]
