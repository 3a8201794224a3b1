"""Findings about registers, shared memory and occupancy. A what-if that was timed overrules the estimate."""

from collections.abc import Iterator

from workbench.analysis.findings.evidence import KernelEvidence, percent
from workbench.analysis.findings.finding import Finding
from workbench.analysis.kernel.occupancy import Occupancy, architecture, kernel_occupancy, register_limit
from workbench.analysis.kernel.occupancy import occupancy as fit_of
from workbench.analysis.kernel.what_if import describe_change, describe_time_ratio, time_ratio
from workbench.model.changes import LEAST_REGISTERS, MOST_REGISTERS
from workbench.model.formatting import format_value
from workbench.model.profile import WARP_SIZE, Change, Resources, Shape, WhatIf

LOW_OCCUPANCY = 0.5
WORTH_AN_OPTION = 0.03  # a measured gain that needs no change to the kernel's body
SLOTS_PER_SPILL = 2  # its own, and the wait for it

_LIMITERS = {"registers": "registers", "shared": "shared memory", "blocks": "small blocks"}


def occupancy(case: KernelEvidence) -> Iterator[Finding]:
    """Find a low theoretical occupancy, and the resource that limits it."""
    fit, shape, resources = kernel_occupancy(case.kernel, case.device), case.kernel.shape, case.kernel.resources
    if not (
        fit and shape and resources and fit.limiter in _LIMITERS and 0 < fit.theoretical_occupancy <= LOW_OCCUPANCY
    ):
        return
    sm = architecture(case.device)
    title = f"Occupancy is limited by {_LIMITERS[fit.limiter]}"
    if _has_two_limits(fit):
        title += " and shared memory"
    evidence = (
        f"An SM holds {fit.blocks_per_sm} of at most {sm.max_blocks_per_sm} blocks: "
        f"{fit.blocks_per_sm * shape.threads_per_block:,} of {sm.max_warps_per_sm * WARP_SIZE:,} threads, "
        f"{fit.warps_per_sm} of {sm.max_warps_per_sm} warps ({percent(fit.theoretical_occupancy)})."
    )
    cause, advice, better = _advise_more_blocks(case, fit, shape, resources)
    evidence += cause
    tried = _best_cap(case, lower=True) if fit.limiter == "registers" else None
    all_fit = shape.blocks <= fit.blocks_per_sm * case.device.sm_count or 0 < case["waves"] < 1
    if all_fit and not (tried and tried[0] <= 1 - WORTH_AN_OPTION):
        reason = "Room for more blocks would go unused: every block of this grid already fits at once."
        yield Finding("occupancy", title, evidence, reason, matters=False)
    elif tried:
        yield _report_what_if("occupancy", title, evidence, *tried)
    else:
        estimate = min(1 - fit.theoretical_occupancy / better, case.idle_share)
        yield case.finding("occupancy", title, evidence, advice, None, estimate, case.dram_bound())


def _has_two_limits(fit: Occupancy) -> bool:
    """Say whether shared memory allows no more blocks than the registers that limit them."""
    return fit.limiter == "registers" and fit.limits.get("shared") == fit.blocks_per_sm


def _advise_more_blocks(
    case: KernelEvidence, fit: Occupancy, shape: Shape, resources: Resources
) -> tuple[str, str, float]:
    """Work out how to fit one more block. Return the evidence, the advice and the occupancy that it would give."""
    device, threads, blocks = case.device, shape.threads_per_block, fit.blocks_per_sm + 1
    shared_bytes = resources.static_shared_bytes + shape.dynamic_shared_bytes
    if fit.limiter == "blocks":
        return "", "Use larger blocks, such as 128 or 256 threads.", 1
    shared = f" Each block takes {format_value(shared_bytes, 'bytes')} of shared memory"
    if fit.limiter == "shared":
        return f"{shared}.", "Use smaller shared arrays, or more threads in a block for the same ones.", 1
    evidence = (
        f" At {resources.registers} a thread they take {fit.registers_per_sm:,} "
        f"of {architecture(device).registers_per_sm:,} registers."
    )
    if _has_two_limits(fit):
        advice = (
            "Another block needs both fewer registers and smaller shared arrays. A cap alone would only add spills."
        )
        return f"{evidence}{shared}, which allows no more either.", advice, 1
    cap = register_limit(device, threads, blocks)
    if not cap or cap < LEAST_REGISTERS:
        return evidence, "Use smaller blocks, or keep fewer values alive at once.", 1
    evidence += f" {cap} registers would allow {blocks} blocks."
    option = _format_jit_option(Change(max_registers=cap))
    advice = f"Time a cap with --what-if registers={cap}, since it may spill. If it wins, use {option}."
    if case.kernel.imported:
        advice = f"Time a cap, since it may spill: {option}, or nvcc -maxrregcount={cap}."
    return evidence, advice, fit_of(device, threads, cap, shared_bytes).theoretical_occupancy


def spills(case: KernelEvidence) -> Iterator[Finding]:
    """Find registers that spill to local memory."""
    requests = case["local_load_requests"] + case["local_store_requests"]
    if not (case["spill_bytes"] and requests and case["inst_executed"] and case.kernel.resources):
        return
    title, share = "Registers spill to memory", requests / case["inst_executed"]
    evidence = (
        f"With {case.kernel.resources.registers} registers a thread's code has {case.shown('spill_bytes')} of spills, "
        f"and local memory takes ~{percent(share)} of the instructions."
    )
    if tried := _best_cap(case, lower=False):
        yield _report_what_if("spills", title, evidence, *tried)
        return
    advice = "Keep fewer values alive at once: use float32, shorter unrolled loops, or two kernels."
    if case.kernel.resources.registers < MOST_REGISTERS:
        advice = f"Raise or remove max_registers or launch_bounds; --what-if registers={MOST_REGISTERS} times that."
    yield case.finding("spills", title, evidence, advice, None, SLOTS_PER_SPILL * share, case.same_grid_bounds())


def faster_options(case: KernelEvidence) -> Iterator[Finding]:
    """Report the best cache preference and register cap that were timed, unless another rule reports that cap."""
    reported = {finding.advice for rule in (occupancy, spills) for finding in rule(case)}
    for is_cap in (True, False):
        tried = _fastest([each for each in case.kernel.what_ifs if bool(each.change.max_registers) == is_cap])
        if tried:
            finding = _report_what_if("what-if", "An option of cuda.jit makes it faster", "", *tried)
            if finding.matters and finding.advice not in reported:
                yield finding


def _best_cap(case: KernelEvidence, *, lower: bool) -> tuple[float, WhatIf] | None:
    """Find the fastest timed cap among those that lowered the kernel's registers, or else those that raised them."""
    registers = case.kernel.resources.registers if case.kernel.resources else 0
    caps = [each for each in case.kernel.what_ifs if each.change.max_registers]
    if lower:
        return _fastest([each for each in caps if each.resources and each.resources.registers < registers])
    return _fastest([each for each in caps if each.resources and each.resources.registers > registers])


def _fastest(what_ifs: list[WhatIf]) -> tuple[float, WhatIf] | None:
    """Return the fastest timed what-if, after its time ratio."""
    timed = [(ratio, each) for each in what_ifs if (ratio := time_ratio(each)) is not None]
    return min(timed, key=lambda pair: pair[0], default=None)


def _report_what_if(kind: str, title: str, evidence: str, ratio: float, what_if: WhatIf) -> Finding:
    """Make a finding whose gain is the one that a what-if measured."""
    change, gain = what_if.change, max(0, 1 - ratio)
    evidence = f"{evidence} Timed with {describe_change(change)}: {describe_time_ratio(ratio)}.".lstrip()
    if gain < WORTH_AN_OPTION:
        reason = "was slower" if ratio > 1 else "gained next to nothing"
        return Finding(
            kind, title, evidence, f"Leave it: that cap {reason}.", None, gain, matters=False, is_measured=True
        )
    advice = f"Use {_format_jit_option(change)}."
    if change.max_registers == MOST_REGISTERS:
        advice = "Remove max_registers or launch_bounds from cuda.jit, or set max_registers=255."
    return Finding(kind, title, evidence, advice, None, gain, is_measured=True, estimate=gain)


def _format_jit_option(change: Change) -> str:
    if change.max_registers:
        return f"cuda.jit(max_registers={change.max_registers})"
    return f'cuda.jit(shared_memory_carveout="{"MaxL1" if change.prefer == "l1" else "MaxShared"}")'
