"""Derives a kernel's ablated variants, and checks by counting that each does what it claims."""

import math
import struct
from collections import Counter as Tally
from collections.abc import Set
from dataclasses import dataclass

from workbench.measure.counter import Counter, Counts
from workbench.measure.replay import Replay, encode_words
from workbench.model.errors import Unsupported
from workbench.ptx import effects
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.ablation import AblationPlan, plan_ablation
from workbench.ptx.passes.math_only import math_only
from workbench.ptx.passes.memory_only import memory_only
from workbench.ptx.syntax import Instruction

ZERO = encode_words(0)  # the extra parameter of every ablated variant
SECTOR_TOLERANCE, SPLIT_TOLERANCE = 0.01, 0.04
WORK_TOLERANCE = 0.015  # of the instructions executed
ATTEMPTS = 4


@dataclass(frozen=True)
class MathOnly:
    """A math-only variant, and the counter that will check it."""

    plan: AblationPlan
    program: FlatKernel
    counter: Counter


def start_math(replay: Replay, counts: Counts, branches: Set[Instruction] = frozenset()) -> MathOnly:
    """Start building a math-only variant. What decides the given `branches` is kept real."""
    plan = plan_ablation(replay.program, counts.executed, branches)
    program = math_only(plan, _choose_fake_values(plan, counts))
    dead = {block.label for number, block in enumerate(plan.program.flow.blocks) if number not in plan.executed}
    return MathOnly(plan, program, Counter(replay, program, "blocks", dead))


def check_math(replay: Replay, counts: Counts, attempt: MathOnly) -> MathOnly:
    """Return a math-only variant that takes the kernel's own branches.

    Where faked values change a branch, keep what decides that branch real, and try again. One that ptxas has replaced
    by predicates may change, since its instructions are issued either way.
    """
    branches: set[Instruction] = set()
    for _ in range(ATTEMPTS):
        faked = attempt.counter.run(ZERO)
        changed = _find_changed_branches(counts, faked)
        if changed is not None and (predicated := _find_predicated_blocks(replay) & counts.executed):
            changed = _find_changed_branches(counts, faked, predicated)
        if changed is None:
            return attempt
        if changed <= branches:
            break
        branches |= changed
        attempt = start_math(replay, counts, branches)
    raise Unsupported("without its real data it takes other branches")


def start_memory(replay: Replay, plan: AblationPlan) -> Counter:
    """Start building an instrumented memory-only variant."""
    return Counter(replay, memory_only(plan, plan.accesses), "sectors")


def check_memory(counts: Counts, plan: AblationPlan, counter: Counter) -> None:
    """Raise `Unsupported` unless the memory-only variant touches the sectors that the kernel does."""
    found = counter.run(ZERO)
    tables = counts.program.accesses.keys() - plan.accesses - plan.skeleton
    for kind in ("load", "store", "atomic"):
        dropped = sum(counts.of(item, "sectors") for item in tables if counts.program.accesses[item].kind == kind)
        expected, seen = counts.total(kind, "sectors") - dropped, found.total(kind, "sectors")
        # A GPU need not bring a warp's lanes together again, and each part of a split request may share a sector.
        splits = min(abs(found.total(kind, "requests") - counts.total(kind, "requests")), SPLIT_TOLERANCE * expected)
        if abs(seen - expected) > SECTOR_TOLERANCE * expected + splits:
            raise Unsupported(f"the values that it computes decide how many sectors its {kind}s touch")
    if abs(found.footprint_sectors - counts.footprint_sectors) > SECTOR_TOLERANCE * counts.footprint_sectors:
        raise Unsupported("the values that it computes decide which memory it touches")


def _find_predicated_blocks(replay: Replay) -> set[int]:
    """Find the blocks of arithmetic that the PTX branches round and the SASS does not, as in Triton's `erf`."""
    program, flow = replay.program, replay.program.flow
    skippable = {
        number + 1
        for number, after in enumerate(flow.blocks[1:])
        if flow.blocks[number].branch
        and set(flow.successors[number]) == {number + 1, number + 2}
        and flow.controllers[number + 1] == {number}
        and all(item.opcode in effects.PURE for item in after.instructions)
    }
    if not skippable:
        return set()
    try:
        code = replay.sass.result()
    except Unsupported:
        return set()
    origins = program.function.instructions
    for block in code.blocks:
        came_from = [program.block_of[origins[item.origin]] for item in block.instructions]
        for item, number in zip(block.instructions, came_from, strict=True):
            if item.is_jump or item.is_call:
                skippable -= {number, number + 1}
        if len(set(came_from)) == 1:  # it is a block of the SASS too
            skippable.discard(came_from[0])
    return skippable


def _find_changed_branches(real: Counts, faked: Counts, ignored: Set[int] = frozenset()) -> set[Instruction] | None:
    """Find the branches that faked values sent another way, or None if every block not `ignored` ran about as often."""
    flow = real.program.flow
    error = {"warps": 0, "threads": 0}
    total = dict(error)
    changed = set()
    for number, block in enumerate(flow.blocks):
        if number in ignored:
            continue
        for name in error:
            expected, seen = real.of(block.label, name), faked.of(block.label, name)
            error[name] += abs(seen - expected) * len(block.instructions)
            total[name] += expected * len(block.instructions)
            if abs(seen - expected) > WORK_TOLERANCE * expected:
                changed.add(number)
    if changed <= real.executed and all(error[name] <= WORK_TOLERANCE * total[name] for name in error):
        return None
    deciders = {decider for number in changed for decider in flow.controllers[number]}
    # A branch that is itself reached too often or too seldom may be innocent, so those nearest the entry go first.
    suspects = (deciders - changed) or deciders
    branches = (flow.blocks[decider].branch for decider in suspects)
    return {branch for branch in branches if branch}


def _choose_fake_values(plan: AblationPlan, counts: Counts) -> dict[Instruction, list[int]]:
    """Choose values to take the place of each load's, from those that it really read.

    Zeros, NaNs and equal operands would take short cuts through the math.
    """
    candidates = {}
    for load in plan.program.accesses:
        if load in plan.accesses:
            for position, _ in enumerate(effects.list_written(load)):
                candidates[load, position] = _order_samples(load, counts.samples(load, f"value{position}"))
    used: Tally[int] = Tally()
    values: dict[Instruction, list[int]] = {load: [0] * len(effects.list_written(load)) for load, _ in candidates}
    for (load, position), usual in sorted(candidates.items(), key=lambda item: len(item[1])):
        value = min(usual, key=lambda candidate: used[candidate], default=0)
        values[load][position] = value
        used[value] += 1
    return values


def _order_samples(load: Instruction, samples: list[int]) -> list[int]:
    """List a load's distinct samples, the most central first, without zeros, denormals, infinities or NaNs."""
    ordered = sorted(set(samples) - {0})
    kind = load.types[-1]
    if kind in ("f32", "f64"):
        code, size = ("<f", 4) if kind == "f32" else ("<d", 8)
        numbers = {bits: abs(struct.unpack(code, bits.to_bytes(8, "little")[:size])[0]) for bits in ordered}
        ordered = [bits for bits in ordered if math.isfinite(numbers[bits]) and numbers[bits] > 1e-37]
    positions = sorted(range(len(ordered)), key=lambda position: abs(position - len(ordered) // 2))
    return [ordered[position] for position in positions]
