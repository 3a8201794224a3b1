"""Derives a kernel's ablated variants, and checks by counting that each does what it claims."""

import math
import struct
from collections import Counter as Tally
from collections.abc import Set
from dataclasses import dataclass

from workbench.measure.experiments.counting import Counter, Counts
from workbench.measure.replay import Replay, words
from workbench.model.errors import Unsupported
from workbench.ptx import effects
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.ablation import AblationPlan, plan_ablation
from workbench.ptx.passes.math_only import math_only
from workbench.ptx.passes.memory_only import memory_only
from workbench.ptx.syntax import Instruction

ZERO = words(0)
SECTOR_TOLERANCE, SPLIT_TOLERANCE = 0.01, 0.04
WORK_TOLERANCE = 0.015  # of the instructions executed
ATTEMPTS = 4


@dataclass(frozen=True)
class MathOnly:
    plan: AblationPlan
    program: FlatKernel
    counter: Counter


def start_math(subject: Replay, counts: Counts, branches: Set[Instruction] = frozenset()) -> MathOnly:
    plan = plan_ablation(subject.program, counts.executed, branches)
    program = math_only(plan, _fake_values(plan, counts))
    dead = {block.label for number, block in enumerate(plan.program.flow.blocks) if number not in plan.executed}
    return MathOnly(plan, program, Counter(subject, program, "blocks", dead))


def check_math(subject: Replay, counts: Counts, attempt: MathOnly) -> MathOnly:
    """Where faked values change a branch, keep what decides that branch real, and try again."""
    branches: set[Instruction] = set()
    for _ in range(ATTEMPTS):
        astray = _branches_astray(counts, attempt.counter.run(ZERO))
        if astray is None:
            return attempt
        if astray <= branches:
            break
        branches |= astray
        attempt = start_math(subject, counts, branches)
    raise Unsupported("without its real data it takes other branches")


def start_memory(subject: Replay, plan: AblationPlan) -> Counter:
    return Counter(subject, memory_only(plan, plan.accesses), "sectors")


def check_memory(counts: Counts, plan: AblationPlan, counter: Counter) -> None:
    found = counter.run(ZERO)
    tables = counts.program.accesses.keys() - plan.accesses - plan.skeleton
    for kind in ("load", "store", "atomic"):
        dropped = sum(counts.of(item, "sectors") for item in tables if counts.program.accesses[item].kind == kind)
        expected, seen = counts.total(kind, "sectors") - dropped, found.total(kind, "sectors")
        # A GPU need not bring a warp's lanes together again, and each part of a split request may share a sector.
        splits = min(abs(found.total(kind, "requests") - counts.total(kind, "requests")), SPLIT_TOLERANCE * expected)
        if abs(seen - expected) > SECTOR_TOLERANCE * expected + splits:
            raise Unsupported(f"without its math it moved {seen:,} {kind} sectors instead of {expected:,}")
    if abs(found.footprint_sectors - counts.footprint_sectors) > SECTOR_TOLERANCE * counts.footprint_sectors:
        raise Unsupported("without its math it touched other memory")


def _branches_astray(real: Counts, faked: Counts) -> set[Instruction] | None:
    """None if every block ran about as often, and otherwise the branches that went differently."""
    flow = real.program.flow
    error = {"warps": 0, "threads": 0}
    total = dict(error)
    changed = set()
    for number, block in enumerate(flow.blocks):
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
    return {branch for decider in deciders - changed or deciders if (branch := flow.blocks[decider].branch)}


def _fake_values(plan: AblationPlan, counts: Counts) -> dict[Instruction, list[int]]:
    """Values that each load really read. Zeros, NaNs and equal operands take short cuts through the math."""
    candidates = {
        (load, position): _usual(load, counts.samples(load, f"value{position}"))
        for load in plan.program.accesses
        if load in plan.accesses
        for position, _ in enumerate(effects.written(load))
    }
    used: Tally[int] = Tally()
    values: dict[Instruction, list[int]] = {load: [0] * len(effects.written(load)) for load, _ in candidates}
    for (load, position), usual in sorted(candidates.items(), key=lambda item: len(item[1])):
        values[load][position] = value = min(usual, key=used.__getitem__, default=0)
        used[value] += 1
    return values


def _usual(load: Instruction, samples: list[int]) -> list[int]:
    """The distinct samples that are neither zero nor, if they are floats, odd: the most central first."""
    ordered = sorted(set(samples) - {0})
    if (kind := load.types[-1]) in ("f32", "f64"):
        code, size = ("<f", 4) if kind == "f32" else ("<d", 8)
        numbers = {bits: abs(struct.unpack(code, bits.to_bytes(8, "little")[:size])[0]) for bits in ordered}
        ordered = [bits for bits in ordered if math.isfinite(numbers[bits]) and numbers[bits] > 1e-37]
    return [bits for _, bits in sorted(enumerate(ordered), key=lambda item: abs(item[0] - len(ordered) // 2))]
