"""Why a kernel is slow and what to try, ranked by what each change could gain."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from workbench.analysis.findings import arithmetic, counters, float64, integers, launch, memory, resources
from workbench.analysis.findings.evidence import KernelEvidence, percent
from workbench.analysis.findings.finding import Finding
from workbench.model.profile import Code, DeviceInfo, Kernel

__all__ = ["Finding", "findings"]

NEAR_PEAK = 0.6
LARGE_GAIN = 0.25  # a kernel with this much to gain in all is busy rather than good

_RULES = (
    *(launch.small_grid, launch.launch_bound, launch.partial_warps),
    *(memory.wasted_sectors, memory.bank_conflicts, memory.reuse, memory.atomics, memory.local_arrays),
    *(float64.accidental_float64, arithmetic.divergence, arithmetic.transcendentals, arithmetic.powers),
    arithmetic.compute_bound,
    *(integers.wraparound, integers.division, integers.wide_values),
    *(resources.occupancy, resources.spills, resources.faster_options),
)
_IMPORTED_RULES = (
    *(launch.small_grid, counters.few_waves, launch.partial_warps, arithmetic.compute_bound, resources.occupancy),
    *(counters.efficiency, counters.bank_conflicts, counters.divergence, counters.waiting),
)


def findings(kernel: Kernel, device: DeviceInfo, code: Code | None, unfinished: bool = False) -> list[Finding]:
    """By gain, after a grid that cannot fill the GPU, which distorts all else. Those that cannot matter come last.

    In an `unfinished` run, figures still to come could overturn any other finding, and any gain.
    """
    case = KernelEvidence(kernel, device, code)
    if unfinished and "inst_executed" not in kernel.metrics and "disassembly" not in kernel.missing:
        return [replace(finding, gain=None) for finding in launch.small_grid(case) if case.starved]
    foreign = "Numba did not launch" in kernel.missing.get("counting", "")  # only its launches can be changed
    rules = _IMPORTED_RULES if kernel.imported else (launch.small_grid,) if foreign else _RULES
    found = [finding for rule in rules for finding in rule(case)]
    found.sort(key=lambda each: (not each.matters, not (each.kind == "grid" and case.starved), -(each.gain or 0)))
    if not case.time_ns:
        return [replace(finding, gain=None) for finding in found]
    return [*_good(case, found), *found]


def _good(case: KernelEvidence, found: Sequence[Finding]) -> Iterator[Finding]:
    left = math.prod(1 - finding.gain for finding in found if finding.matters and finding.gain)
    shares = []
    if (share := case.dram_share(case.dram_bytes)) >= NEAR_PEAK:
        most = "the most that DRAM was measured to give" if case.device.ceilings else "DRAM's peak"
        shares.append(f"it moves its bytes at {percent(share)} of {most}")
    if case["math_bound_ns"] and case.device.sm_count and (share := case.issue_share * case.sm_share) >= NEAR_PEAK:
        shares.append(f"its instructions keep the SMs ~{percent(share)} busy")
    if case["compute_busy"] >= NEAR_PEAK:
        shares.append(f"it keeps the SMs {case.shown('compute_busy')} busy")
    if shares and 1 - left < LARGE_GAIN:
        advice = "A large gain needs less work: fewer bytes or instructions, or fusing it with another kernel."
        yield Finding("good", "Good: it runs near the GPU's limit", f"I{', and '.join(shares)[1:]}.", advice)
