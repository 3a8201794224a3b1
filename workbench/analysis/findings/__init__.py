"""Why a kernel is slow and what to try, with the most promising first.

To add a finding, write a function that yields it in the module that fits, and list it in `RULES`.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from workbench.analysis.findings import (
    arithmetic,
    counters,
    dimensions,
    float64,
    integers,
    launch,
    memory,
    ncu_rules,
    resources,
)
from workbench.analysis.findings.evidence import KernelEvidence, percent
from workbench.analysis.findings.finding import Finding
from workbench.analysis.findings.measured import ProfileRuns, Surroundings, add_stream_advice, add_variants
from workbench.analysis.findings.trials import add_trials
from workbench.analysis.findings.wording import fit_to_compiler
from workbench.model.fixes import Patch
from workbench.model.profile import NUMBA, NUMBA_MLIR, Code, DeviceInfo, Kernel, Run, is_editable

__all__ = ["Finding", "ProfileRuns", "Surroundings", "findings"]

NEAR_PEAK = 0.6
LARGE_GAIN = 0.25  # a kernel with this much to gain in all is busy rather than good

# How gpuwb knows a kernel: it captured and replayed a launch, it read another profiler's file, or it only traced it.
KernelSource = Literal["captured", "imported", "traced"]
CAPTURED: tuple[KernelSource, ...] = ("captured",)
IMPORTED: tuple[KernelSource, ...] = ("imported",)

_NEEDED_EXPERIMENTS = ("replay", "counting", "ablation", "disassembly")


@dataclass(frozen=True)
class FindingRule:
    """A function that looks for one kind of finding, and the kernels that it suits."""

    find: Callable[[KernelEvidence], Iterator[Finding]]
    sources: tuple[KernelSource, ...]
    is_numbas: bool = False  # it reads Python source or rests on how Numba compiles, so other compilers skip it

    def suits(self, kernel: Kernel) -> bool:
        """Say whether the rule holds for this kernel."""
        if self.is_numbas and kernel.compiler not in (NUMBA, NUMBA_MLIR):
            return False
        return _source_of(kernel) in self.sources


# Findings of equal gain keep this order.
RULES = (
    FindingRule(dimensions.missing_dimension, CAPTURED),
    FindingRule(launch.small_grid, ("captured", "imported", "traced")),
    FindingRule(counters.few_waves, IMPORTED),
    FindingRule(launch.launch_bound, CAPTURED),
    FindingRule(launch.partial_warps, CAPTURED + IMPORTED),
    FindingRule(memory.wasted_sectors, CAPTURED),
    FindingRule(memory.bank_conflicts, CAPTURED),
    FindingRule(memory.reuse, CAPTURED),
    FindingRule(memory.atomics, CAPTURED),
    FindingRule(memory.local_arrays, CAPTURED),
    FindingRule(float64.accidental_float64, CAPTURED, is_numbas=True),
    FindingRule(float64.double_literals, CAPTURED),
    FindingRule(arithmetic.divergence, CAPTURED),
    FindingRule(arithmetic.transcendentals, CAPTURED),
    FindingRule(arithmetic.powers, CAPTURED),
    FindingRule(arithmetic.compute_bound, CAPTURED + IMPORTED),
    FindingRule(integers.wraparound, CAPTURED, is_numbas=True),
    FindingRule(integers.division, CAPTURED, is_numbas=True),
    FindingRule(integers.cpp_division, CAPTURED),
    FindingRule(integers.wide_values, CAPTURED, is_numbas=True),
    FindingRule(resources.occupancy, CAPTURED + IMPORTED),
    FindingRule(resources.spills, CAPTURED),
    FindingRule(resources.faster_options, CAPTURED),
    FindingRule(counters.efficiency, IMPORTED),
    FindingRule(counters.bank_conflicts, IMPORTED),
    FindingRule(counters.divergence, IMPORTED),
    FindingRule(counters.waiting, IMPORTED),
)


def findings(
    kernel: Kernel,
    device: DeviceInfo,
    code: Code | None,
    unfinished: bool = False,
    patch: Patch | None = None,
    surroundings: Surroundings | None = None,
) -> list[Finding]:
    """List a kernel's findings, the most promising first and those that cannot matter last.

    A launch that lacks a dimension comes first, since the results are probably wrong. Next come the fixes of `patch`,
    in the order that they were made, and then a grid that cannot fill the GPU, since it distorts all else.
    Problems are shrunk for the emulator, so there a small grid is the last of those that matter.
    The grid is the only finding while figures are to come: from a pending experiment, or an `unfinished` run's trace.
    With `surroundings`, advice is held against what its run and that run's variants measured.
    """
    if kernel.is_only_checked:
        return []
    case = KernelEvidence(kernel, device, code)
    if _is_pending(kernel) or (unfinished and _source_of(kernel) == "traced"):
        return [replace(finding, gain=None, bound_reason="") for finding in launch.small_grid(case) if case.starved]

    def rank(finding: Finding) -> tuple[bool, int, bool, bool, bool, bool, float]:
        fixes = patch.fixes if patch else ()
        order = fixes.index(finding.fix) if finding.fix else len(fixes)
        may_be_shrunk = finding.kind == "grid" and device.emulated
        distorts_all = finding.kind == "grid" and case.starved
        is_wrong, is_good = finding.kind == "dimensions", finding.kind == "good"
        return not is_wrong, order, not finding.matters, not is_good, may_be_shrunk, not distorts_all, -finding.estimate

    found = sorted(_apply_rules(case), key=rank)
    if not device.emulated:
        found = add_stream_advice(found, kernel, surroundings.run if surroundings else None)
    if surroundings:
        found = add_variants(found, kernel, surroundings, partial(_examine_variant, surroundings.profile.code))
    if patch:
        found = add_trials(found, kernel.name, patch, is_timed=not device.emulated)
    found = ncu_rules.add_ncu_findings(found, case)
    if case.time_ns:
        found += _find_near_peak(case, found)
    return sorted(found, key=rank)


def _is_pending(kernel: Kernel) -> bool:
    return any(kernel.status(experiment) == "pending" for experiment in _NEEDED_EXPERIMENTS)


def _examine_variant(code: Mapping[str, Code], kernel: Kernel, run: Run) -> set[str] | None:
    """Give the kinds of a variant's findings, or None unless it has all the figures that they rest on."""
    if any(kernel.status(experiment) != "done" for experiment in ("counting", "disassembly")) or _is_pending(kernel):
        return None
    return {finding.kind for finding in _apply_rules(KernelEvidence(kernel, run.device, code.get(kernel.code or "")))}


def _apply_rules(case: KernelEvidence) -> Iterator[Finding]:
    """Give the findings of the rules that suit a kernel. None names a line that the user cannot edit."""
    found = (finding for rule in RULES if rule.suits(case.kernel) for finding in rule.find(case))
    for finding in filter(None, (fit_to_compiler(finding, case) for finding in found)):
        if finding.line is None or is_editable(finding.line):
            yield finding
        elif not case.is_in_wrapper(finding.line):
            yield replace(finding, line=None)


def _source_of(kernel: Kernel) -> KernelSource:
    if kernel.compiler:
        return "captured"
    return "imported" if kernel.imported else "traced"


def _find_near_peak(case: KernelEvidence, found: Sequence[Finding]) -> Iterator[Finding]:
    """Report that a kernel runs near the GPU's limit, unless the other findings could gain much."""
    left = math.prod(1 - finding.estimate for finding in found if finding.matters)
    if any(finding.kind == "dimensions" for finding in found):
        return
    evidence = []
    dram_share = case.dram_share(case.dram_bytes)
    if dram_share >= NEAR_PEAK:
        most = "the most that DRAM was measured to give" if case.device.ceilings else "DRAM's peak"
        evidence.append(f"it moves its bytes at {percent(dram_share)} of {most}")
    issue_share = case.issue_share * case.sm_share
    if case["math_bound_ns"] and case.device.sm_count and issue_share >= NEAR_PEAK:
        evidence.append(f"its instructions keep the SMs ~{percent(issue_share)} busy")
    if case["compute_busy"] >= NEAR_PEAK:
        evidence.append(f"it keeps the SMs {case.shown('compute_busy')} busy")
    if evidence and 1 - left < LARGE_GAIN:
        sentence = ", and ".join(evidence)
        advice = "A large gain needs less work: fewer bytes or instructions, or fusing it with another kernel."
        yield Finding("good", "Good: it runs near the GPU's limit", f"{sentence[0].upper()}{sentence[1:]}.", advice)
