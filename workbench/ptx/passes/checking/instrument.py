"""Adds the checks to a kernel."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.ptx.parser import parse
from workbench.ptx.passes.checking import markers
from workbench.ptx.passes.checking.access_checks import AccessChecks
from workbench.ptx.passes.checking.access_routines import write_report_routine
from workbench.ptx.passes.checking.idioms import is_fence
from workbench.ptx.passes.checking.layout import BlockState
from workbench.ptx.passes.checking.output import EXIT, CheckedBody, CheckedPtx
from workbench.ptx.passes.checking.plan import WARP_EXCHANGES, CheckPlan, is_barrier, is_grid_sync, is_syncwarp
from workbench.ptx.passes.checking.shuffle_checks import ShuffleChecks
from workbench.ptx.passes.checking.sync_checks import SyncChecks
from workbench.ptx.passes.checking.sync_routines import GRID_SYNC_FUNCTIONS, write_sync_routines
from workbench.ptx.syntax import Instruction, Register, Statement, Variable
from workbench.ptx.writer import write, write_operand

_DYNAMIC_SIZE = Register("%dynamic_smem_size")
_MOST_STATIC_BYTES = 48 * 1024


def add_checks(plan: CheckPlan, suppress: bool, define_grid_sync: bool, on_copies: bool = False) -> CheckedPtx:
    """Write a kernel with all its checks.

    With `suppress`, an access at a bad index or address is not made. With `define_grid_sync`, the module has its own
    barrier of the grid, and needs no linking. With `on_copies`, it writes only to copies of its buffers.
    """
    module = plan.module
    dynamic = next((item for item in module.variables if item.space == "shared" and item.count == 0), None)
    if not dynamic:
        dynamic = Variable("shared", "b8", "wb_dynamic", 8, 0, linkage="extern")
        module = replace(module, variables=(*module.variables, dynamic))
    variables = tuple(replace(item, align=16) if item is dynamic else item for item in module.variables)

    # Where a bad access is made, it must fault as it would have, and not land in the block's state.
    shared = [region.variable for region in plan.regions if region.variable and region.space == "shared"]
    has_room = sum(item.size_bytes + (item.align or 8) for item in shared) + BlockState.SIZE <= _MOST_STATIC_BYTES
    is_state_static = has_room and not (suppress or on_copies) and any(item.count == 0 for item in shared)
    state = Variable("shared", "b8", "wb_block", 8, BlockState.SIZE) if is_state_static else dynamic
    variables += (state,) if is_state_static else ()

    instrumenter = _Instrumenter(plan, suppress, on_copies, state)
    instrumenter.add_body()
    routines = [write_report_routine(plan.layout, count) for count in sorted(instrumenter.out.detail_counts)]
    routines += write_sync_routines(plan)
    routines += [routine.write(plan) for routine in instrumenter.accesses.routines]
    if define_grid_sync and "cudaCGGetIntrinsicHandle" in module.functions:
        routines.append(GRID_SYNC_FUNCTIONS)
    added = parse(f".version {module.version}\n.target {module.target}\n{''.join(routines)}")

    out = instrumenter.out
    functions = module.functions | added.functions | {plan.function.name: out.finish()}
    text = write(replace(module, variables=variables + added.variables, functions=functions))
    barrier_lines = tuple(lines[0] if lines else None for lines in instrumenter.syncs.barriers)
    return CheckedPtx(text, plan, tuple(out.params), tuple(out.sites), barrier_lines)


class _Instrumenter:
    """Goes through a kernel's statements, and has the checks of each written."""

    def __init__(self, plan: CheckPlan, suppress: bool, on_copies: bool, state: Variable) -> None:
        self.plan, self.out = plan, CheckedBody(plan)
        self.accesses, self.syncs = AccessChecks(self.out, suppress, on_copies), SyncChecks(self.out, state)
        self.shuffles = ShuffleChecks(self.out)

    def add_body(self) -> None:
        """Write the whole of the checked kernel."""
        body = self.plan.function.body or ()
        grid_syncs = dict(_find_call_sequences(body))
        grid_sync_ends = {end for end, _ in grid_syncs.values()}
        self.syncs.start_thread()
        self.shuffles.start_thread()
        for position, statement in enumerate(body):
            if position in grid_syncs:
                self.syncs.enter_grid_sync(grid_syncs[position][1])
            if isinstance(statement, Instruction):
                self.shuffles.follow(statement)
                self._add_instruction(statement)
            else:
                self.out.keep(statement)
            if position in grid_sync_ends:
                self.syncs.leave_grid_sync()
        self.syncs.end_thread()

    def _add_instruction(self, instruction: Instruction) -> None:
        """Write one instruction with its checks."""
        plan, out, opcode = self.plan, self.out, instruction.opcode
        is_exchange = plan.follows_exchanges and opcode in WARP_EXCHANGES
        synchronises = is_exchange or is_syncwarp(instruction) or is_barrier(instruction) or is_fence(instruction)
        if synchronises and instruction.guard:
            skip = out.new_label()
            out.emit(f"@{write_operand(replace(instruction.guard, negated=not instruction.guard.negated))} bra {skip};")
            self._add_instruction(replace(instruction, guard=None))
            out.emit(f"{skip}:")
            return
        if plan.follows_fences and is_fence(instruction):
            self.syncs.note_fence(instruction)
        if instruction in plan.markers:
            self.accesses.check_indices(instruction, plan.markers[instruction])
        elif instruction in plan.accesses:
            self.accesses.check_access(instruction, plan.accesses[instruction])
        elif opcode == markers.RETURN:
            self.syncs.note_return(instruction)
        elif opcode in ("ret", "exit"):
            out.emit(f"{'@' + write_operand(instruction.guard) if instruction.guard else ''} bra {EXIT};")
        elif is_barrier(instruction):
            self.syncs.check_barrier(instruction)
        elif opcode == "mov" and _DYNAMIC_SIZE in instruction.operands:
            result = write_operand(instruction.operands[0])
            out.emit(f"{out.load('%d_size', 'dynamic_bytes')}\ncvt.u32.u64 {result}, %d_size;")
        else:
            out.keep(instruction)
            if is_exchange or (plan.follows_syncwarp and is_syncwarp(instruction)):
                self.syncs.meet_lanes(instruction, is_barrier=not is_exchange)


def _find_call_sequences(body: Sequence[Statement]) -> list[tuple[int, tuple[int, Instruction]]]:
    """Find each barrier of the grid: where its arguments start, then where its results end, and the call.

    No other call may come between those.
    """

    def is_param_access(position: int, opcode: str) -> bool:
        item = body[position] if 0 <= position < len(body) else None
        return isinstance(item, Instruction) and item.opcode == opcode and item.space == "param"

    found = []
    for position, statement in enumerate(body):
        if isinstance(statement, Instruction) and is_grid_sync(statement):
            start = end = position
            while is_param_access(start - 1, "st"):
                start -= 1
            while is_param_access(end + 1, "ld"):
                end += 1
            found.append((start, (end, statement)))
    return found
