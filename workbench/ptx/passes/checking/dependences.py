"""Finds what an instruction depends on: the values that it is computed from, and the branches that lead to it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from workbench.ptx import effects
from workbench.ptx.cfg import Flow
from workbench.ptx.syntax import Function, Instruction, Operand, Register, iter_leaves

_THREAD_NUMBERS = ("%tid", "%laneid", "%warpid")
_CHOICES = frozenset({"min", "max", "selp", "mov", "cvt"})


def reads_thread_number(instruction: Instruction) -> bool:
    """Tell whether an instruction reads its thread's place in the block."""
    return any(name.startswith(_THREAD_NUMBERS) for name in effects.list_read(instruction))


class Dependences:
    """A kernel's data flow and control flow. `accesses` are the loads, stores and atomics that are of interest."""

    def __init__(self, function: Function, accesses: Collection[Instruction]) -> None:
        self._function, self._accesses = function, accesses
        self.definitions: dict[str, list[Instruction]] = defaultdict(list)
        self.readers: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in function.instructions:
            for name in effects.list_written(instruction):
                self.definitions[name].append(instruction)
            for name in effects.list_read(instruction):
                self.readers[name].append(instruction)

    def is_result_used(self, instruction: Instruction) -> bool:
        """Tell whether anything reads what an instruction gives."""
        return any(self.readers[name] for name in effects.list_written(instruction))

    def is_only_tested(self, load: Instruction) -> bool:
        """Tell whether a loaded value goes nowhere but into comparisons."""
        waiting, seen = effects.list_written(load), set()
        while waiting:
            for reader in self.readers[waiting.pop()]:
                if reader.opcode not in ("setp", "cvt", "and"):
                    return False
                if reader.opcode != "setp" and reader not in seen:
                    seen.add(reader)
                    waiting += effects.list_written(reader)
        return True

    def is_only_stored(self, name: str) -> bool:
        """Tell whether nothing is done with a register's value, unless it is stored."""
        readers = self.readers[name]
        return all(item.opcode == "st" and effects.address_of(item).base != Register(name) for item in readers)

    def trace(self, operand: Operand) -> list[Instruction]:
        """List the instructions from which an operand is computed, going no further back than a load."""
        return list(self._trace(leaf.name for leaf in iter_leaves(operand) if isinstance(leaf, Register)))

    def list_loads(self, operand: Operand) -> list[Instruction]:
        """List the loads and atomics from which an operand is computed."""
        return [item for item in self.trace(operand) if item in self._accesses]

    def list_chosen_loads(self, operand: Operand) -> list[Instruction]:
        """List the loads whose value an operand may have as it is, because a minimum or a condition chose it."""
        waiting, seen = [operand], set()
        while waiting:
            value = waiting.pop()
            for instruction in self.definitions[value.name] if isinstance(value, Register) else ():
                if instruction not in seen:
                    seen.add(instruction)
                    if instruction.opcode in _CHOICES:
                        waiting += instruction.operands[1:3]
        return [item for item in seen if item in self._accesses]

    def list_tested_loads(self, instruction: Instruction) -> list[Instruction]:
        """List the loads and atomics whose results the nearest branches round an instruction test."""
        return [item for item in self._trace_guards(self._list_branches(instruction)) if item in self._accesses]

    def list_all_tested_loads(self, instruction: Instruction) -> set[Instruction]:
        """List the loads and atomics that any branch round an instruction tests, however far out."""
        return {item for item in self._trace_guards(self._list_all_branches(instruction)) if item in self._accesses}

    def list_deciding_loads(self, instruction: Instruction) -> list[Instruction]:
        """List the loads that decide whether a thread comes here, if nothing else can differ within a block."""
        inputs = list(self._trace_guards(self._list_all_branches(instruction)))
        loads = [item for item in inputs if item.opcode in effects.MEMORY and item.space != "param"]
        addresses = [item for load in loads for item in self.trace(effects.address_of(load).base)]
        if any(map(reads_thread_number, inputs + addresses)) or any(item in self._accesses for item in addresses):
            return []
        return loads if all(item.opcode == "ld" and item in self._accesses for item in loads) else []

    def _list_branches(self, instruction: Instruction) -> list[Instruction]:
        """List the nearest branches that decide whether an instruction runs."""
        flow = self._flow
        if len(flow.post_dominator) <= flow.end:  # it has a loop with no way out
            return []
        branches = (flow.blocks[number].branch for number in flow.controllers[self._block_numbers[instruction]])
        return [branch for branch in branches if branch]

    def _list_all_branches(self, instruction: Instruction) -> set[Instruction]:
        """List the branches that decide whether an instruction runs, however far out."""
        found: set[Instruction] = set()
        waiting = [instruction]
        while waiting:
            further = set(self._list_branches(waiting.pop())) - found
            found |= further
            waiting += further
        return found

    def _trace_guards(self, branches: Iterable[Instruction]) -> Iterator[Instruction]:
        """Yield the instructions from which the conditions of branches are computed."""
        return self._trace(branch.guard.name for branch in branches if branch.guard)

    def _trace(self, names: Iterable[str]) -> Iterator[Instruction]:
        """Yield the instructions from which registers are computed, going no further back than a load."""
        waiting, seen = list(names), set()
        while waiting:
            for instruction in self.definitions[waiting.pop()]:
                if instruction not in seen:
                    seen.add(instruction)
                    yield instruction
                    if instruction.opcode not in effects.MEMORY:
                        waiting += effects.list_read(instruction)

    @cached_property
    def _block_numbers(self) -> dict[Instruction, int]:
        """The number of the basic block that holds each instruction."""
        return {item: number for number, block in enumerate(self._flow.blocks) for item in block.instructions}

    @cached_property
    def _flow(self) -> Flow:
        """The control-flow graph."""
        return Flow(self._function)
