"""Measures each source line's share of a kernel's time, by running the kernel with that line's work done twice."""

from collections import defaultdict
from collections.abc import Set

from workbench.measure.counter import Counts
from workbench.measure.experiments.doubled_work import AddedTime, DoubledWork, find_work
from workbench.measure.profiler import ExperimentInputs, KernelProfiler
from workbench.measure.replay import Replay
from workbench.model.errors import Unsupported
from workbench.model.profile import Line, LineTime
from workbench.ptx import effects, tensor_cores
from workbench.ptx.syntax import Instruction

MOST_LINES = 12
BUDGET_NS = 0.5e9  # of GPU time, for one launch of each variant
LAUNCHES_PER_LINE = 2.5  # the time of a line's variant and its placebo, in launches of the kernel
NEGLIGIBLE = 0.02  # of the work: a line with less is not timed

# Rough costs in issue slots. They only choose which lines are worth timing.
_SLOW_OPCODES = {"div": 20, "rem": 20, "sqrt": 12, "rcp": 8, "rsqrt": 4, "sin": 4, "cos": 4, "ex2": 4, "lg2": 4}
_SECTOR_COST, _ATOMIC_COST = 4, 40
_TENSOR_OPERATIONS_PER_SLOT = 512


def time_lines(profiler: KernelProfiler, replay: Replay, inputs: ExperimentInputs) -> None:
    """Add each line's share of the kernel's time."""
    kernel = profiler.kernel
    assert inputs.timer and kernel.cache and kernel.timing
    variants: DoubledWork[Line] = profiler.prepared.pop("line-times")
    added = variants.time(inputs.timer, kernel.cache, kernel.timing.median_ns)
    profiler.update(line_times=share_out(added))


def share_out(added: AddedTime[Line]) -> tuple[LineTime, ...]:
    """Turn what each line's copy added into shares of the kernel's time, largest first.

    A copy can add many times the whole, as when its data no longer fits in the cache. No line takes more than the
    whole, so it counts as that, and does not squeeze out the others when all are scaled. Lines whose copies spill
    share at most what the others leave, and are left out if that is nothing.
    """
    shares = {line: min(1.0, share) for line, share in added.shares.items() if line not in added.spilling}
    total = sum(shares.values())
    shares = {line: share / max(1.0, total) for line, share in shares.items()}
    if total < 1:
        excess = max(1.0, sum(added.shares[line] for line in added.spilling) / (1 - total))
        shares |= {line: added.shares[line] / excess for line in added.spilling}
    ranked = sorted(shares, key=lambda line: (-shares[line], -added.shares[line], line))
    return tuple(LineTime(line, shares[line]) for line in ranked)


def build_line_variants(profiler: KernelProfiler, replay: Replay) -> DoubledWork[Line]:
    """Start building a variant for each of the lines that may matter, as many as there is time for."""
    counts, timing = profiler.counts, profiler.kernel.timing
    assert counts and timing
    by_line: dict[Line, set[Instruction]] = defaultdict(set)
    loop_lines = _find_loop_lines(replay)
    for instruction in find_work(replay, counts):
        line = replay.line_of[instruction]
        if line and not (line in loop_lines and _may_count_turns(instruction)):
            by_line[line].add(instruction)
    costs = {line: _estimate_cost(instructions, counts) for line, instructions in by_line.items()}
    least = NEGLIGIBLE * sum(costs.values())
    affordable = min(MOST_LINES, int(BUDGET_NS / (LAUNCHES_PER_LINE * timing.median_ns)))
    if not affordable:
        raise Unsupported("one launch takes too long to run it again for each line")
    ranked = sorted((line for line in costs if costs[line] >= least), key=lambda line: (-costs[line], line))
    return DoubledWork(replay, {line: by_line[line] for line in ranked[:affordable]})


def _find_loop_lines(replay: Replay) -> set[Line | None]:
    """The lines that test whether a loop goes on."""
    flow = replay.program.flow
    lines: set[Line | None] = set()
    for block in (flow.blocks[number] for number in flow.loop_exits):
        if block.branch and block.branch.guard:
            tests = (item for item in block.instructions if block.branch.guard.name in effects.list_written(item))
            lines.update(replay.line_of[item] for item in (block.branch, *tests))
    return lines


def _may_count_turns(instruction: Instruction) -> bool:
    """Whether it is the cheap integer work of a counted loop. ptxas removes most of that, but not a copy."""
    is_integer = not any(kind.startswith(("f", "bf")) for kind in instruction.types)
    return is_integer and instruction.opcode in ("add", "sub", "selp", "setp", "cvt", "mov")


def _estimate_cost(instructions: Set[Instruction], counts: Counts) -> float:
    kernel, cost = counts.program, 0.0
    for instruction in instructions:
        warps = counts.of(kernel.flow.blocks[kernel.block_of[instruction]].label, "warps")
        if access := kernel.accesses.get(instruction):
            transactions = max(warps, counts.of(instruction, "sectors"), counts.of(instruction, "wavefronts"))
            cost += transactions * (_ATOMIC_COST if access.kind == "atomic" else _SECTOR_COST)
        elif tensor_cores.is_product(instruction):
            cost += warps * tensor_cores.count_operations(instruction) / _TENSOR_OPERATIONS_PER_SLOT
        elif instruction.opcode != "mov":
            is_wide = any(kind.endswith("64") for kind in instruction.types)
            cost += warps * _SLOW_OPCODES.get(instruction.opcode, 1) * (2 if is_wide else 1)
    return cost
