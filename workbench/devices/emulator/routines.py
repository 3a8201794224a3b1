"""A PTX function, decoded once into blocks of steps."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import NamedTuple

from workbench.devices.emulator import collectives
from workbench.devices.emulator.collectives import Collective
from workbench.devices.emulator.operands import Operands, items, words
from workbench.devices.emulator.operations import builder
from workbench.devices.emulator.ordering import order_blocks
from workbench.devices.emulator.state import OperandReader, Operation
from workbench.devices.emulator.steps import decode_step, failure, system_call
from workbench.model.errors import Unsupported
from workbench.ptx import effects
from workbench.ptx.cfg import Flow
from workbench.ptx.syntax import (
    Function,
    Group,
    Instruction,
    Label,
    Location,
    Module,
    Statement,
    Symbol,
    is_users_file,
    with_callers,
)

_ENDS_BLOCK = {"call", "ret", "exit", *collectives.OPCODES}


class Call(NamedTuple):
    """A call of a device function, with the registers that hold its arguments and its results."""

    routine: "Routine"
    arguments: list[str]
    results: list[str]


@dataclass
class DecodedBlock:
    """Steps, then at most one of a call, a collective and a guarded jump. With no successor, its lanes leave."""

    # Each step comes with the registers that then die.
    steps: list[tuple[Operation, list[str], Instruction]] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)  # a guarded jump's target first
    guard: OperandReader | None = None
    call: Call | None = None
    collective: Collective | None = None
    returns: bool = False  # to a caller; otherwise leaving ends the thread
    last: Instruction | None = None
    live: frozenset[str] = frozenset()  # the registers that may be read before they are written, from its start on
    live_after: frozenset[str] = frozenset()  # likewise from the end of its steps on
    writes: set[str] = field(default_factory=set)


def python_line(*locations: Location | None) -> str:
    """Name the innermost line of the user's own code, given an instruction's location and then its callers'."""
    chain = [step for location in locations for step in with_callers(location)]
    found = next((step for step in chain if is_users_file(step.file)), chain[-1] if chain else None)
    return f"{PurePath(found.file).name}:{found.line}" if found else "an unknown line (compile with lineinfo=True)"


class Routine:
    """A decoded function.

    Blocks are numbered in the order of `ordering`. `routines` holds the functions decoded so far.
    """

    def __init__(self, module: Module, name: str, addresses: Mapping[str, int], routines: dict[str, "Routine"]) -> None:
        routines[name] = self
        self._module, self._routines = module, routines
        self.function = function = module.functions[name]
        self._operands = Operands(function, addresses)
        self._known: dict[Hashable, tuple[Operation, set[str], set[str]]] = {}  # each with what it reads and writes
        self.registers = self._operands.registers
        self.parameters = [word for variable in function.params for word in words(variable)]
        self.results = [word for variable in function.returns for word in words(variable)]

        flow = Flow(replace(function, body=tuple(_split_at_waits(function))))
        code = [block.instructions for block in flow.blocks]
        successors = [[other for other in following if other != flow.end] for following in flow.successors]
        order = order_blocks(successors)
        numbers = {original: number for number, original in enumerate(order)}
        self.blocks = [
            DecodedBlock(successors=[numbers[other] for other in successors[original]]) for original in order
        ]
        bodies = [code[original] if original < flow.end else [] for original in order]
        _mark_polling_loads(self.blocks, bodies)
        self._find_live([self._decode(block, body) for block, body in zip(self.blocks, bodies, strict=True)])

    def _decode(self, block: DecodedBlock, body: list[Instruction]) -> list[tuple[set[str], set[str]]]:
        """Decode a block's instructions, and return what each step, and then the block's ending, reads and writes."""
        operands = self._operands
        touched: list[tuple[set[str], set[str]]] = []
        ending: tuple[set[str], set[str]] = set(), set()
        for instruction in body:
            operands.reads, operands.writes = set(), set()
            try:
                step = self._decode_instruction(block, instruction)
            except (LookupError, ValueError, StopIteration):
                what = ".".join((instruction.opcode, *instruction.modifiers))
                names = [name for item in instruction.operands if self._foreign(name := getattr(item, "name", ""))]
                raise Unsupported(
                    f"the emulator cannot run the PTX instruction {' '.join((what, *names))}, "
                    f"at {python_line(instruction.location)}"
                ) from None
            if step:
                block.steps.append((step, [], instruction))
                touched.append((operands.reads, operands.writes))
            else:
                ending, block.last = (operands.reads, operands.writes), instruction
            block.writes |= operands.writes
        return [*touched, ending]

    def _foreign(self, name: str) -> bool:
        """Whether an operand is worth naming in an error: a function or a special register."""
        return name in self._module.functions or (name.startswith("%") and name not in self.function.registers)

    def _decode_instruction(self, block: DecodedBlock, instruction: Instruction) -> Operation | None:
        """Return an instruction's step, or None if it ends the block, in which case it is recorded there."""
        operands = self._operands
        if instruction.opcode == "bra":
            block.guard = operands.reader(instruction.guard, "pred") if instruction.guard else None
        elif instruction.opcode in ("ret", "exit"):
            block.returns = instruction.opcode == "ret" and not self.function.is_entry
            operands.reads.update(self.results)
        elif instruction.opcode in collectives.OPCODES:
            block.collective = builder(collectives.OPCODES, instruction)(instruction, operands)
        elif instruction.opcode == "call":
            return self._decode_call(block, instruction)
        elif instruction.opcode in effects.PURE:  # instrumented code repeats the same few instructions
            key = instruction.opcode, instruction.modifiers, instruction.operands, instruction.guard
            if not (known := self._known.get(key)):
                known = self._known[key] = decode_step(instruction, operands), operands.reads, operands.writes
            step, operands.reads, operands.writes = known
            return step
        else:
            return decode_step(instruction, operands)
        return None

    def _decode_call(self, block: DecodedBlock, instruction: Instruction) -> Operation | None:
        operands = self._operands
        position, target = next(pair for pair in enumerate(instruction.operands) if not isinstance(pair[1], Group))
        if not isinstance(target, Symbol):  # Numba's runtime has such calls, on paths that kernels do not take
            return failure("the emulator cannot call a function through a pointer")
        results, arguments = (
            [
                word
                for group in groups
                for item in items(group)
                for word in words(operands.variables[getattr(item, "name", "")])
            ]
            for groups in (instruction.operands[:position], instruction.operands[position + 1 :])
        )
        operands.reads.update(arguments)
        operands.writes.update(results)
        if self._module.functions[target.name].body is None:
            return system_call(target.name, arguments, results)
        callee = self._routines.get(target.name) or Routine(
            self._module, target.name, operands.addresses, self._routines
        )
        block.call = Call(callee, arguments, results)
        return None

    def _find_live(self, touched: list[list[tuple[set[str], set[str]]]]) -> None:
        """Work out which registers are live in each block, and after which step each one dies."""
        changed = True
        while changed:
            changed = False
            for block, (*steps, ending) in zip(reversed(self.blocks), reversed(touched), strict=True):
                live = (
                    set[str]().union(*(self.blocks[other].live for other in block.successors)) - ending[1] | ending[0]
                )
                block.live_after = frozenset(live)
                for (_, dead, _), (reads, writes) in zip(reversed(block.steps), reversed(steps), strict=True):
                    dead[:] = (reads | writes) - live
                    live -= writes
                    live |= reads
                changed |= live != block.live
                block.live = frozenset(live)


def _split_at_waits(function: Function) -> Iterator[Statement]:
    """Make calls, collectives and ways out end their blocks, and turn their guards into jumps."""
    for number, statement in enumerate((*(function.body or ()), Instruction("ret", (), ()))):
        if not isinstance(statement, Instruction) or statement.opcode not in _ENDS_BLOCK | effects.ENDS_THREAD:
            yield statement
            continue
        after = f"after {number}"
        if guard := statement.guard:
            yield Instruction(
                "bra", (), (Symbol(after),), replace(guard, negated=not guard.negated), statement.location
            )
        yield from (replace(statement, guard=None), Label(after))


def _mark_polling_loads(blocks: list[DecodedBlock], bodies: list[list[Instruction]]) -> None:
    """Make the loads volatile in each loop that waits for memory.

    Numba has no volatile arrays. A loop that waits for memory has a fence or a sleep instead.
    """
    for end, block in enumerate(blocks):
        if not block.successors or block.successors[0] > end:
            continue
        loop = bodies[block.successors[0] : end]
        opcodes = {instruction.opcode for body in loop for instruction in body}
        if not opcodes.isdisjoint(("membar", "fence", "nanosleep")):
            for body in loop:
                body[:] = [replace(i, modifiers=("volatile", *i.modifiers)) if i.opcode == "ld" else i for i in body]
