"""Turns calls into moves and jumps.

Each function has registers of its own, so a call only copies its arguments and notes where to return. A recursive
call also saves its caller's live registers, in local memory.
"""

from workbench.devices.emulator.decode.operands import FunctionOperands
from workbench.devices.emulator.decode.steps import CodeSite, DecodedBlock, make_step
from workbench.devices.emulator.decode.symbols import DEPTH, KernelSymbols


def expand_call(block: DecodedBlock, symbols: KernelSymbols) -> None:
    """Make a block jump to its callee, and have the block after it take the results."""
    assert block.call
    callee, [after] = block.call.callee, block.successors
    block.steps += [symbols.make_move(*pair) for pair in zip(callee.parameters, block.call.arguments, strict=False)]
    block.steps.append(symbols.make_move(callee.return_register, after.number))
    after.steps[:0] = [symbols.make_move(*pair) for pair in zip(block.call.results, callee.results, strict=False)]
    block.successors = [callee.blocks[0]]


def expand_recursive_call(block: DecodedBlock, symbols: KernelSymbols, operands: FunctionOperands, depths: int) -> None:
    """Expand a call that can come back into its own function, which a thread can be in `depths` times at once."""
    assert block.call
    call, [after] = block.call, block.successors
    saved = sorted(name for name in block.live_out.difference(call.results) if name.startswith(block.function.prefix))
    frame = f"frame {block.number}", 8 * len(saved)
    problem = f"the recursion is {depths} calls deep, which is the emulator's limit. A GPU's depends on its stack size"
    overflow = symbols.add_site(CodeSite(block.function, call.instruction, problem=problem))

    operands.steps = block.steps
    address = operands.locate_local(*frame)
    block.steps += [make_step("st.local.u64", (), address, 8 * at, overflow, name) for at, name in enumerate(saved)]
    block.steps.append(make_step("add.u32", (DEPTH,), DEPTH, 1))
    block.steps.append(make_step("wb_fail", (), overflow, guard=operands.compute("setp.ge.u32", "pred", DEPTH, depths)))

    restoring = operands.steps = [make_step("sub.u32", (DEPTH,), DEPTH, 1)]
    address = operands.locate_local(*frame)
    restoring += [make_step("ld.local.u64", (name,), address, 8 * at, overflow) for at, name in enumerate(saved)]
    after.steps[:0] = restoring
    expand_call(block, symbols)
