"""Decodes one function's control flow: its blocks in order, and how each one ends."""

import re

from workbench.devices.emulator.decode.call_graph import CallGraph, is_polling
from workbench.devices.emulator.decode.operands import FunctionOperands
from workbench.devices.emulator.decode.ordering import order_blocks
from workbench.devices.emulator.decode.preparation import BARRIERS, MET, name_callee, split_call
from workbench.devices.emulator.decode.stand_ins import WARP_BARRIER, StandIns
from workbench.devices.emulator.decode.statements import StatementDecoder
from workbench.devices.emulator.decode.steps import (
    DecodedBlock,
    DecodedCall,
    DecodedFunction,
    StepSource,
    Uniform,
    make_step,
    name_python_line,
)
from workbench.devices.emulator.decode.symbols import KernelSymbols
from workbench.devices.emulator.instructions import collectives
from workbench.devices.emulator.native.layout import RunnerState
from workbench.model.errors import Unsupported
from workbench.model.names import demangle
from workbench.ptx.cfg import Flow
from workbench.ptx.syntax import Function, Instruction, Register, Symbol

_FENCES = frozenset({"membar", "fence", "nanosleep"})
_DEVICE_RUNTIME = re.compile(r"_*cuda[A-Z]")
_AYES, _NOES = Uniform(RunnerState.last_ayes.offset), Uniform(RunnerState.last_noes.offset)
_BARRIER_RESULTS = {"popc": ("add.u32", _AYES), "and": ("setp.eq.u32", _NOES), "or": ("setp.ne.u32", _AYES)}


class FunctionDecoder:
    """Declares a function when it is made, so that others can call it, and fills in its blocks on `decode`."""

    def __init__(self, symbols: KernelSymbols, graph: CallGraph, stand_ins: StandIns, source: Function) -> None:
        self._symbols, self._graph, self._stand_ins, self._source = symbols, graph, stand_ins, source
        prefix = f"{list(graph.functions).index(source.name)}:"
        depths = graph.max_depth if graph.reaches(source.name, source.name) else 1
        self.function = DecodedFunction(source.name, prefix)
        self.operands = FunctionOperands(symbols, source, self.function, depths)
        if not source.is_entry:
            self.function.parameters = [word for item in source.params for word in self.operands.name_words(item)]
            self.function.results = [word for item in source.returns for word in self.operands.name_words(item)]
        self._statements = StatementDecoder(symbols, self.function, self.operands)
        self._callees: dict[str, DecodedFunction] = {}

    def decode(self, callees: dict[str, DecodedFunction]) -> None:
        """Decode every block that the function's start leads to. Raise `Unsupported` for an unknown instruction."""
        self._callees = callees
        flow = Flow(self._source)
        successors = [[other for other in following if other != flow.end] for following in flow.successors]
        order = order_blocks(successors)
        blocks = {original: DecodedBlock(self.function, number=number) for number, original in enumerate(order)}
        for original, block in blocks.items():
            block.successors = [blocks[other] for other in successors[original]]
        self.function.blocks = list(blocks.values())
        bodies = [flow.blocks[original].instructions if original < flow.end else [] for original in order]
        polls = self._find_polls(bodies)
        for original, block, body in zip(order, self.function.blocks, bodies, strict=True):
            self.operands.steps = block.steps
            block.length = int(original < flow.end)
            for instruction in body:
                try:
                    if not self._decode_ending(block, instruction):
                        self._statements.decode(instruction, instruction in polls)
                        block.length += 1
                except (LookupError, ValueError, StopIteration):
                    raise self._make_error(instruction) from None
        self.function.blocks[0].steps[:0] = self.operands.prologue

    def _find_polls(self, bodies: list[list[Instruction]]) -> set[Instruction]:
        """Mark the end of each loop that may wait for memory, and return the accesses that such a loop could wait on.

        Numba has no volatile arrays. A loop that waits for memory has an atomic, a fence or a sleep instead.
        """
        polls = set() if self._source.is_entry else {item for body in bodies for item in body if is_polling(item)}
        for block in self.function.blocks:
            if len(block.successors) != 1 or block.successors[0].number > block.number:
                continue
            loop = [item for body in bodies[block.successors[0].number : block.number] for item in body]
            found = {item for item in loop if self._graph.may_poll(item)}
            if any(item.opcode in _FENCES for item in loop):
                found.update(item for item in loop if item.opcode == "ld" and item.space in (None, "global", "shared"))
            if found:
                block.ending = "wb_end_polling"
            polls |= found
        return polls

    def _make_error(self, instruction: Instruction) -> Unsupported:
        """Make the error for an unknown instruction, naming any function or special register among its operands."""
        names = [
            operand.name
            for operand in instruction.operands
            if (isinstance(operand, Symbol) and operand.name in self._symbols.module.functions)
            or (isinstance(operand, Register) and operand.name[0] == "%" and operand.name not in self._source.registers)
        ]
        what = ".".join((instruction.opcode, *(name for name in instruction.modifiers if name != MET)))
        line = name_python_line(instruction.location)
        return Unsupported(f"the emulator cannot run the PTX instruction {' '.join((what, *names))}, at {line}")

    def _decode_ending(self, block: DecodedBlock, instruction: Instruction) -> bool:
        """Decode an instruction if it ends its block, and tell whether it does."""
        opcode = instruction.opcode
        if opcode == "bra":
            if guard := instruction.guard:
                block.ending = "wb_branch"
                block.ending_sources = [self.operands.decode_source(Register(guard.name), "pred")]
                if guard.negated:
                    block.successors.reverse()
        elif opcode == "ret" and not self._source.is_entry:
            block.ending, block.ending_sources = "wb_return", [self.function.return_register]
        elif opcode in ("ret", "exit", "trap"):
            block.ending = "wb_exit"
            return opcode != "trap"
        elif opcode == "call":
            block.call = self._decode_call(instruction)
        elif opcode in collectives.OPCODES and MET not in instruction.modifiers:
            step = self._statements.decode_computation(instruction)
            callee = self._stand_ins.find_meeting(step.mnemonic, [self._symbols.storage[name] for name in step.results])
            block.call = DecodedCall(callee, list(step.sources), list(step.results), instruction)
        elif opcode in BARRIERS and "warp" in instruction.modifiers:
            members = self.operands.decode_source(instruction.operands[0], "u32")
            block.call = DecodedCall(self._stand_ins.find_meeting(WARP_BARRIER, []), [members], [], instruction)
        elif opcode in BARRIERS:
            self._decode_barrier(block, instruction)
        else:
            return False
        if opcode in ("call", *BARRIERS, *collectives.OPCODES):
            block.successors[0].follows = instruction
        return True

    def _decode_call(self, call: Instruction) -> DecodedCall:
        """Decode a call of a device function, or of one of the driver's."""
        (results, _, arguments), name, operands = split_call(call), name_callee(call), self.operands
        callee = self._callees.get(name) or self._stand_ins.find_external(self._symbols.module.functions[name])
        if not callee:
            raise Unsupported(_describe_undefined_call(name, name_python_line(call.location)))
        passed: list[StepSource] = []
        for item in arguments:
            if isinstance(item, Symbol):
                passed += operands.list_words(operands.variables[item.name])
            else:
                passed.append(operands.decode_source(item, "u64"))
        received: list[str] = []
        for item in results:
            if isinstance(item, Symbol):
                received += operands.name_words(operands.variables[item.name])
            else:
                received.append(operands.decode_result(item))
        return DecodedCall(callee, passed, received, call)

    def _decode_barrier(self, block: DecodedBlock, barrier: Instruction) -> None:
        """Decode a barrier for a whole block, and the vote that a `bar.red` takes."""
        modifiers, operands = barrier.modifiers, self.operands
        if "arrive" in modifiers or len(barrier.operands) != (3 if "red" in modifiers else 1):
            raise Unsupported(
                "the emulator cannot run named barriers, which are for part of a block, such as the "
                f"{'.'.join((barrier.opcode, *modifiers))} with a thread count at {name_python_line(barrier.location)}"
            )
        block.ending = "wb_barrier"
        if "red" in modifiers:
            name, count = _BARRIER_RESULTS[modifiers[modifiers.index("red") + 1]]
            block.steps.append(make_step("wb_vote", (), operands.decode_source(barrier.operands[2], "pred")))
            block.successors[0].steps.append(make_step(name, (operands.decode_result(barrier.operands[0]),), count, 0))


def _describe_undefined_call(name: str, line: str) -> str:
    """Say why the emulator cannot call a function that has no body."""
    if _DEVICE_RUNTIME.match(name):
        return f"the emulator has no dynamic parallelism, nor CUDA's other runtime calls in kernels, as at {line}"
    return (
        f"it calls {demangle(name)}, at {line}, which nothing that is linked defines. For a .cu program, give that "
        "function's file and -rdc=true with --nvcc"
    )
