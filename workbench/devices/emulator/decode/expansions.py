"""Rewrites what CUDA C++'s barriers compile to with instructions that the emulator has.

An `mbarrier` is 64 bits. From the lowest, they hold the arrivals still to come, those of a whole phase, the bytes that
copies have still to bring, and the phase's parity. `cg::this_grid().sync()` counts arrivals in memory whose address a
GPU's driver puts in two registers.
"""

from collections.abc import Iterator
from dataclasses import replace

from workbench.ptx.parser import parse_instructions
from workbench.ptx.syntax import Function, Instruction, Module, Operand, Register, Statement, Variable
from workbench.ptx.writer import write_operand

_WORKSPACE = Variable("global", "b8", "wb_grid_workspace", align=8, count=8)
_WORKSPACE_SHIFTS: dict[Operand, int] = {Register("%envreg1"): 32, Register("%envreg2"): 0}
_REGISTERS = {"%wb_count": "b64", "%wb_state": "b64", "%wb_part": "b64", "%wb_is_last": "pred"}
_COUNT_BITS = 20  # of each count of arrivals
_ARRIVAL, _ARRIVAL_PER_PHASE, _BYTE, _PHASE = 1, 1 << _COUNT_BITS, 1 << 2 * _COUNT_BITS, 1 << 63
_NO_BYTES = 1 << 62  # the middle of its field, since a copy may end before its bytes are expected
_AWAITED = (_ARRIVAL_PER_PHASE - _ARRIVAL) | (_PHASE - _BYTE)  # the fields of the arrivals and bytes still to come


def expand_barriers(module: Module) -> Module:
    """Return a module without `mbarrier` instructions or reads of the grid's workspace registers, where it can."""
    functions = {name: _expand_function(function) for name, function in module.functions.items()}
    if any(_reads_workspace(item) for function in module.functions.values() for item in function.instructions):
        module = replace(module, variables=(*module.variables, _WORKSPACE))
    return replace(module, functions=functions)


def _reads_workspace(instruction: Instruction) -> bool:
    """Tell whether an instruction reads half of the address of the grid's workspace."""
    return instruction.opcode == "mov" and instruction.operands[1] in _WORKSPACE_SHIFTS


def _expand_function(function: Function) -> Function:
    """Rewrite one function."""
    if not any(item.opcode == "mbarrier" or _reads_workspace(item) for item in function.instructions):
        return function
    registers = function.registers | _REGISTERS
    return replace(function, registers=registers, body=tuple(_expand_statements(function, registers)))


def _expand_statements(function: Function, registers: dict[str, str]) -> Iterator[Statement]:
    """Yield a function's new statements. One that has no expansion is kept, for decoding to refuse by name."""
    for number, statement in enumerate(function.body or ()):
        if not isinstance(statement, Instruction) or (text := _write_expansion(statement)) is None:
            yield statement
            continue
        if guard := statement.guard:
            unless = write_operand(replace(guard, negated=not guard.negated))
            text = f"@{unless} bra $wb_expanded_{number}; {text} $wb_expanded_{number}:"
        yield from parse_instructions(text, registers, statement.location)


def _write_expansion(instruction: Instruction) -> str | None:
    """Write the PTX that does an instruction's work, or return None if it is to be kept."""
    operands = [write_operand(operand) for operand in instruction.operands]
    if _reads_workspace(instruction):
        return f"""
            mov.u64 %wb_part, {_WORKSPACE.name};
            shr.u64 %wb_part, %wb_part, {_WORKSPACE_SHIFTS[instruction.operands[1]]};
            cvt.u32.u64 {operands[0]}, %wb_part;
        """
    if instruction.opcode != "mbarrier":
        return None
    space = ".shared" if instruction.space else ""
    match instruction.modifiers[0], operands:
        case "init", [barrier, count]:
            return f"""
                cvt.u64.u32 %wb_count, {count};
                mad.lo.u64 %wb_count, %wb_count, {_ARRIVAL + _ARRIVAL_PER_PHASE}, {_NO_BYTES};
                st{space}.b64 {barrier}, %wb_count;
            """
        case "inval", _:
            return ""
        case "expect_tx", [barrier, size]:
            return _write_update(space, barrier, size, _BYTE)
        case "complete_tx", [barrier, size]:
            return _write_update(space, barrier, size, -_BYTE)
        case ("arrive" | "arrive_drop") as kind, [state, barrier, *counts]:
            expect = ""
            if "expect_tx" in instruction.modifiers:
                expect = _write_update(space, barrier, counts.pop(), _BYTE)
            step = _ARRIVAL + _ARRIVAL_PER_PHASE if kind == "arrive_drop" else _ARRIVAL
            arrive = _write_update(space, barrier, counts[0] if counts else "1", -step)
            return f"{expect} {arrive} mov.b64 {state}, %wb_state;"
        case "test_wait" | "try_wait", [is_over, barrier, phase, *_]:
            read_phase = f"mov.b64 %wb_state, {phase};"
            if "parity" in instruction.modifiers:
                read_phase = f"cvt.u64.u32 %wb_state, {phase}; shl.b64 %wb_state, %wb_state, 63;"
            return f"""
                {read_phase}
                ld.volatile{space}.b64 %wb_part, {barrier};
                xor.b64 %wb_part, %wb_part, %wb_state;
                setp.lt.s64 {is_over}, %wb_part, 0;
            """
    return None


def _write_update(space: str, barrier: str, count: str, step: int) -> str:
    """Write PTX that adds `count` steps to a barrier, and starts its next phase if that leaves nothing to wait for.

    The barrier's earlier state is left in `%wb_state`.
    """
    return f"""
        cvt.u64.u32 %wb_count, {count};
        setp.ne.u64 %wb_is_last, %wb_count, 0;
        mul.lo.s64 %wb_count, %wb_count, {step};
        atom{space}.add.u64 %wb_state, {barrier}, %wb_count;
        add.u64 %wb_count, %wb_state, %wb_count;
        and.b64 %wb_part, %wb_count, {_AWAITED};
        setp.eq.and.u64 %wb_is_last, %wb_part, {_NO_BYTES}, %wb_is_last;
        bfe.u64 %wb_part, %wb_count, {_COUNT_BITS}, {_COUNT_BITS};
        or.b64 %wb_part, %wb_part, {_PHASE};
        @%wb_is_last red{space}.add.u64 {barrier}, %wb_part;
    """
