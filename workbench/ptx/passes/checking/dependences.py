"""Finds what an instruction depends on: the values that it is computed from, and the branches that lead to it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from workbench.ptx import effects
from workbench.ptx.cfg import Flow, postorder
from workbench.ptx.syntax import (
    TYPE_BYTES,
    Function,
    Immediate,
    Instruction,
    Operand,
    Register,
    iter_leaves,
    list_registers,
)

_THREAD_NUMBERS = ("%tid", "%laneid", "%warpid")
_CHOICES = frozenset({"min", "max", "selp", "mov", "cvt"})
_CONSEQUENCES = frozenset({"st", "atom", "red", "bar", "barrier", "call"})

# What a value is a copy of: a number in the code, a parameter, or the instruction that computes it.
Origin = int | float | Operand | Instruction


def reads_thread_number(instruction: Instruction) -> bool:
    """Tell whether an instruction reads its thread's place in the block."""
    return any(name.startswith(_THREAD_NUMBERS) for name in effects.list_read(instruction))


def is_test_of_equality(instruction: Instruction) -> bool:
    """Tell whether an instruction compares with `==` or `!=`."""
    return instruction.opcode == "setp" and instruction.modifiers[0] in ("eq", "ne", "equ", "neu")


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
        return all(item.opcode == "setp" for item in self.list_uses(load))

    def list_uses(self, load: Instruction) -> set[Instruction]:
        """List the instructions that use a loaded value, as it is or converted or masked."""
        waiting, seen = effects.list_written(load), set[Instruction]()
        while waiting:
            for reader in set(self.readers[waiting.pop()]) - seen:
                seen.add(reader)
                if reader.opcode in ("cvt", "and"):
                    waiting += effects.list_written(reader)
        return {item for item in seen if item.opcode not in ("cvt", "and")}

    def list_compared(self, load: Instruction) -> list[Operand]:
        """List what a loaded value is compared with."""
        operands = (item for use in self.list_uses(load) if use.opcode == "setp" for item in use.operands[1:3])
        return [item for item in operands if load not in self.trace(item)]

    def find_origin(self, operand: Operand) -> Origin:
        """Find what a value is a copy of. Two values with one origin are equal, apart from their types."""
        if isinstance(operand, Immediate):
            return operand.value
        if not isinstance(operand, Register) or len(self.definitions[operand.name]) != 1:
            return operand
        [definition] = self.definitions[operand.name]
        if definition.opcode in ("mov", "cvt"):
            return self.find_origin(definition.operands[1])
        return effects.address_of(definition) if definition.space == "param" else definition

    def list_consequences(self, sources: Iterable[Instruction]) -> set[Instruction]:
        """List the writes, barriers and calls that use the results of these instructions, or run because of them."""
        found: set[Instruction] = set()
        waiting = list(sources)
        while waiting:
            instruction = waiting.pop()
            further = {item for name in effects.list_written(instruction) for item in self.readers[name]}
            further.update(self._controlled.get(instruction, ()))
            waiting += further - found
            found |= further
        return {item for item in found if item.opcode in _CONSEQUENCES}

    def may_steer(self, load: Instruction) -> bool:
        """Tell whether a loaded value may decide a branch or an address."""
        return load in self._steering

    def is_only_stored(self, name: str) -> bool:
        """Tell whether nothing is done with a register's value, unless it is stored."""
        readers = self.readers[name]
        return all(item.opcode == "st" and effects.address_of(item).base != Register(name) for item in readers)

    def find_dropped_bytes(self, load: Instruction, width_bytes: int) -> frozenset[int]:
        """Find the bytes that a load fetches only because they lie beside those that are used."""
        elements = list(iter_leaves(load.operands[0])) if load.opcode == "ld" else []
        used: set[int] = set()
        for number, element in enumerate(elements):
            size = width_bytes // len(elements)
            if isinstance(element, Register):
                own = self._find_used_bytes(element.name, set())
                own |= {size - 1} if max(own, default=0) >= size and load.types[-1][0] == "s" else set()  # the sign
                used.update(number * size + at for at in own if at < size)
        return frozenset(range(width_bytes)) - used if used else frozenset()

    def _find_used_bytes(self, name: str, seen: set[str]) -> set[int]:
        """Find the bytes of a register that matter to its readers. `seen` holds the registers already followed."""
        if name in seen:  # in a loop, or by two ways
            return set(range(16))
        used: set[int] = set()
        seen.add(name)
        for reader in self.readers[name]:
            result, types = reader.operands[0] if reader.operands else None, reader.types
            if reader.opcode == "cvt" and "sat" not in reader.modifiers and all(kind[0] in "us" for kind in types):
                used.update(range(min(TYPE_BYTES[kind] for kind in types)))
            elif reader.opcode == "and" and isinstance(mask := reader.operands[2], Immediate):
                used.update(at for at in range(8) if int(mask.value) >> 8 * at & 0xFF)
            elif reader.opcode == "bfe" and all(isinstance(item, Immediate) for item in reader.operands[2:]):
                first, count = (int(item.value) for item in reader.operands[2:] if isinstance(item, Immediate))
                used.update(bit // 8 for bit in range(first, first + count))
            elif reader.opcode == "shr" and isinstance(shift := reader.operands[2], Immediate):
                own, last = self._find_used_bytes(effects.list_written(reader)[0], seen), TYPE_BYTES[types[0]] - 1
                used.update(min((8 * at + bit + int(shift.value)) // 8, last) for at in own for bit in (0, 7))
            elif reader.opcode == "mov" and reader.operands[1] == Register(name) and isinstance(result, Register):
                used |= self._find_used_bytes(result.name, seen)
            elif reader.opcode == "mov" and reader.operands[1] == Register(name) and result:  # into a vector's parts
                parts, size = list(iter_leaves(result)), TYPE_BYTES[types[0]]
                is_read = [isinstance(part, Register) and bool(self.readers[part.name]) for part in parts]
                used.update(at for at in range(size) if is_read[at * len(parts) // size])
            else:
                return set(range(16))
        return used

    def always_precedes(self, earlier: Instruction, later: Instruction) -> bool:
        """Tell whether every way to one instruction passes another. The test that ends a loop's turn does not."""
        flow, first, second = self._flow, self._block_numbers[earlier], self._block_numbers[later]
        if first == second:
            instructions = flow.blocks[first].instructions
            return instructions.index(earlier) < instructions.index(later)
        return not first or second not in postorder(0, [*flow.successors, []], {*range(flow.end)} - {first})

    def trace(self, operand: Operand) -> list[Instruction]:
        """List the instructions from which an operand is computed, going no further back than a load."""
        return list(self._trace(list_registers([operand])))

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

    def is_left_to_one_thread(self, later: Instruction, earlier: Instruction) -> bool:
        """Tell whether a test such as `i == 0` chooses who goes on from one instruction to another."""
        branches = self._list_all_branches(later) - self._list_all_branches(earlier)
        for test in (item for item in self._trace_guards(branches) if is_test_of_equality(item)):
            inputs = list(self._trace(effects.list_read(test)))
            if any(map(reads_thread_number, inputs)) and not any(item in self._accesses for item in inputs):
                return True
        return False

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
    def _steering(self) -> set[Instruction]:
        """The instructions from which any condition or address is computed."""
        instructions = self._function.instructions
        bases = (effects.address_of(item).base for item in instructions if item.opcode in effects.MEMORY)
        addresses = self._trace(base.name for base in bases if isinstance(base, Register))
        return {*addresses, *self._trace_guards(instructions)}

    @cached_property
    def _controlled(self) -> dict[Instruction, list[Instruction]]:
        """For each branch, the instructions that have it as one of their nearest."""
        controlled = defaultdict(list)
        for instruction in self._block_numbers:
            for branch in self._list_branches(instruction):
                controlled[branch].append(instruction)
        return controlled

    @cached_property
    def _block_numbers(self) -> dict[Instruction, int]:
        """The number of the basic block that holds each instruction."""
        return {item: number for number, block in enumerate(self._flow.blocks) for item in block.instructions}

    @cached_property
    def _flow(self) -> Flow:
        """The control-flow graph."""
        return Flow(self._function)
