"""Findings about how a kernel uses memory."""

import itertools
from collections import Counter
from collections.abc import Iterator

from workbench.analysis.findings.cpp_lines import find_uses_of_local_arrays
from workbench.analysis.findings.evidence import KernelEvidence, format_count, percent
from workbench.analysis.findings.finding import Finding
from workbench.model.formatting import format_value
from workbench.model.profile import BANK_BYTES, BANKS, SECTOR_BYTES, WARP_SIZE, Shape, Site

WASTEFUL = 1.5  # transactions over the fewest needed
NOTABLE = 0.2  # of the kernel's transactions
SCATTER_COST = 2  # a scattered sector takes about as long as this many in a stream
REUSED, LOADS_IN_A_LOOP = 3, 16
_MATRIX_ACCESS = r"\b(ldmatrix|stmatrix|wmma\.load|wmma\.store)\."  # whose layout the tensor cores fix


def wasted_sectors(case: KernelEvidence) -> Iterator[Finding]:
    """Find global accesses that are not coalesced."""
    sites = [
        site
        for site in _find_wasteful_sites(case, "global")
        if _is_scattered(site) and not case.draws_random(site.line)
    ]
    excess, moved = sum(map(_excess, sites)), case["gld_transactions"] + case["gst_transactions"]
    if not moved or excess < NOTABLE * moved:
        return
    worst, lines = _pick_site(case, sites, sites[0]), [site.line for site in sites]
    apart = f", its lanes {format_value(worst.stride_bytes, 'bytes')} apart" if worst.stride_bytes else ""
    evidence = (
        f"A warp's {_describe_access(worst)} moves {_per_request(worst.transactions, worst)} sectors where "
        f"{_per_request(worst.needed, worst)} would do{apart}. "
        f"{percent(excess / moved)} of the kernel's sectors are excess."
    )
    needed_bytes = (moved - excess) * SECTOR_BYTES
    near = worst.width_bytes > 1 and 0 < (worst.stride_bytes or 0) <= SECTOR_BYTES
    if near and worst.kind == "load" and case["gld_reuse"] > 0.9 and not case.time_ns:
        evidence += " Other loads use the rest of each sector, so the cache may hide this."
    streamed_ns = excess * SECTOR_BYTES / case.device.peak_bytes_per_s * 1e9 if case.device.peak_bytes_per_s else 0
    estimate = min(
        excess / moved,
        case.of_time(SCATTER_COST * streamed_ns) or 1,
        case.estimate_side("memory", lines),
        case.estimate_lines(lines),
    )
    bounds = case.pattern_bounds(lines, min(case.dram_bytes, needed_bytes))
    title, advice = "Accesses are not coalesced", _advise_layout(case, worst)
    yield case.finding("sectors", title, evidence, advice, worst.line, estimate, bounds, "memory", among=lines)


def _pick_site(case: KernelEvidence, sites: list[Site], worst: Site) -> Site:
    """Pick the site to name: the worst by its counts, unless another's line was measured to cost more."""
    line = case.costliest((site.line for site in sites), worst.line)
    return worst if line == worst.line else next(site for site in sites if site.line == line)


def _is_scattered(site: Site) -> bool:
    """Say whether a site's lanes are spread over many sectors.

    A row that is unaligned or has idle lanes is not, and nor are a few words that many lanes share.
    """
    active = [lane for lane in site.lanes if lane is not None]
    in_a_row = site.stride_bytes == site.width_bytes
    return not in_a_row and _excess(site) >= 2 * site.requests and 4 * len(set(active)) > len(active)


def _is_irregular(site: Site, shape: Shape | None) -> bool:
    """Say whether a site's lanes follow no stride, neither across the warp nor along each row of a narrow 2-D block."""
    steps = [after - before for before, after in itertools.pairwise(lane for lane in site.lanes if lane is not None)]
    if site.stride_bytes or max(Counter(steps).values(), default=0) >= 0.7 * len(steps):
        return False
    if shape and shape.block[1] > 1 and shape.block[0] < WARP_SIZE:
        # The lanes' long gaps have been shortened, so only their order is sure. A gather's fall as often as they rise.
        return sum(step < 0 for step in steps) > WARP_SIZE // shape.block[0]
    return True


def _advise_layout(case: KernelEvidence, site: Site) -> str:
    """Suggest the change of layout that suits a site's access pattern."""
    if site.line in case.lines_with(_MATRIX_ACCESS):
        return "Copy each tile into shared memory with neighbouring threads, and load the fragments from there."
    if site.stride_bytes and site.stride_bytes > 1 == site.width_bytes and "record(" in case.kernel.signature:
        return (
            "Keep each field in an array of its own. If the dtype is packed, align=True at least stops "
            "Numba from moving its fields a byte at a time."
        )
    if _is_irregular(site, case.kernel.shape):
        return (
            "Sort or group the indices, so that neighbouring threads reach neighbouring elements. "
            "Where each thread walks a run of its own, give each run to a warp."
        )
    shape, aim = case.kernel.shape, "Make neighbouring threads (threadIdx.x) reach neighbouring elements"
    if shape and shape.block[1] > 1:
        return (
            f"{aim}: swap the indices, as in column, row = cuda.grid(2) and then array[row, column]. "
            "For a transpose, pass tiles through cuda.shared.array."
        )
    if shape and site.requests >= LOADS_IN_A_LOOP * shape.warps:
        return f"{aim}: where each thread walks a row, give each row to a warp instead, or store the array transposed."
    return f"{aim}: swap the indices, or give each field an array of its own."


def bank_conflicts(case: KernelEvidence) -> Iterator[Finding]:
    """Find shared-memory accesses that take extra wavefronts."""
    sites = _find_wasteful_sites(case, "shared")
    wavefronts = case["shared_load_transactions"] + case["shared_store_transactions"]
    excess = sum(map(_excess, sites))
    if not wavefronts or excess < NOTABLE * wavefronts:
        return
    worst = _pick_site(case, sites, max(sites, key=lambda site: site.transactions / site.needed * _excess(site)))
    lines = [site.line for site in sites]
    evidence = (
        f"A warp's shared {_describe_access(worst)} takes {_per_request(worst.transactions, worst)} wavefronts where "
        f"{_per_request(worst.needed, worst)} would do. "
        f"{percent(excess / wavefronts)} of the kernel's wavefronts are conflicts."
    )
    advice = (
        "Make neighbouring threads use neighbouring elements: in a reduction, add element t + half to element t. "
        "In a 2-D array, an odd row length also works."
    )
    if worst.line in case.lines_with(_MATRIX_ACCESS):
        advice = "A fragment's rows lie in the same banks. Make the shared array's rows 16 bytes longer."
    elif worst.stride_bytes and worst.stride_bytes % (BANKS * BANK_BYTES) == 0:
        advice = "A column lies in one bank. Make the shared array's rows one element longer, such as (32, 33)."
    own = case.of_time(excess / case.peaks.cycles_per_s * 1e9) if case.peaks else excess / wavefronts
    estimate = min(own, case.estimate_side("memory", lines), case.estimate_lines(lines))
    bounds = [*case.pattern_bounds(lines), *case.variant_bound("global", "the global accesses alone take")]
    title = "Shared memory has bank conflicts"
    yield case.finding("banks", title, evidence, advice, worst.line, estimate, bounds, "memory", among=lines)


def reuse(case: KernelEvidence) -> Iterator[Finding]:
    """Find global data that a block loads many times over."""
    shape, times = case.kernel.shape, case["gld_reuse"]
    if not shape or not case.lines or times < REUSED or case["gld_requests"] < LOADS_IN_A_LOOP * shape.warps:
        return
    line = max(case.lines, key=lambda line: case.lines[line]["gld_requests"])
    loads = (site.requests for site in case.kernel.sites if (site.space, site.kind) == ("global", "load"))
    if 2 * sum(loads) < case["gld_requests"]:  # most are of a library's tables, such as those of `sin`
        return
    evidence = (
        f"A warp makes {format_value(round(case['gld_requests'] / shape.warps), 'count')} global loads, "
        f"and a block loads each byte {case.shown('gld_reuse')} times over."
    )
    advice = "Load each tile once into cuda.shared.array, call cuda.syncthreads(), and loop over the tile."
    here = {(site.kind, site.array) for site in case.kernel.sites if site.line == line}
    updates = any(("load", array) in here for kind, array in here if kind == "store")
    if updates and 4 * case.lines[line]["gst_requests"] > case.lines[line]["gld_requests"]:
        advice = "Keep a running result in a variable, and store it once after the loop."
    elif 0 < case["read_footprint_bytes"] <= 2 * SECTOR_BYTES:
        advice = "Read the value into a variable before the loop. The compiler cannot, if a store might change it."
    # The math-only variant is no bound here: with the loads goes their index arithmetic, and loops may then unroll.
    title, estimate = "A block loads the same data many times", min(1 - 1 / times, case.estimate_side("memory", [line]))
    yield case.finding("reuse", title, evidence, advice, line, estimate, case.same_grid_bounds(), "memory")


def atomics(case: KernelEvidence) -> Iterator[Finding]:
    """Find global atomics that most threads make, or any atomics that were measured to be the limit.

    One atomic for each warp or block is how a good reduction ends, so otherwise only one for most threads counts.
    """
    if case.kernel.verdict == "atomics":
        yield from _limiting_atomics(case)
        return
    sites = [site for site in case.kernel.sites if site.kind == "atomic" and site.space == "global"]
    updates = {site: site.requests * sum(lane is not None for lane in site.lanes) for site in sites}
    total, shape = sum(updates.values()), case.kernel.shape
    if not shape or total < max(1024, shape.blocks * shape.threads_per_block / 2):
        return
    worst = _pick_site(case, sites, max(updates, key=updates.__getitem__))
    pattern, advice = _advise_on_atomics(worst)
    evidence = f"Threads make ~{format_count(total, 'atomic update')} of global memory.{pattern}"
    share = total / (total + case["gld_transactions"] + case["gst_transactions"])
    estimate = min(share, case.estimate_side("memory", [worst.line]), case.estimate_lines(site.line for site in sites))
    title = "Many atomics reach global memory"
    yield case.finding("atomics", title, evidence, advice, worst.line, estimate, case.dram_bound())


def _limiting_atomics(case: KernelEvidence) -> Iterator[Finding]:
    """Explain the verdict `atomics`."""
    sites = [site for site in case.kernel.sites if site.kind == "atomic"]
    if not (sites and case.kernel.ablation):
        return
    added = case.kernel.ablation.doubled.get("atomics", 0)
    worst = _pick_site(case, sites, max(sites, key=lambda site: site.transactions))
    pattern, advice = _advise_on_atomics(worst)
    evidence = f"Doing each atomic twice adds {percent(added)} to the time.{pattern}"
    estimate = min(added, case.estimate_lines(site.line for site in sites))
    title = f"Atomics on {worst.space} memory are costly"
    yield case.finding("atomics", title, evidence, advice, worst.line, estimate, case.dram_bound())


def _advise_on_atomics(site: Site) -> tuple[str, str]:
    """Give a sentence on an atomic's pattern, or "", and the advice that suits it."""
    if len(set(site.lanes) - {None}) == 1:
        advice = "Combine values in each thread and then each block, and make one atomic update for the block."
        return " A warp's lanes all update one element.", advice
    if site.space == "shared":
        return "", "Give each warp its own copy of the array, or combine values in each thread first."
    return "", (
        "If they go to few elements, as in a histogram, update a cuda.shared.array and add it to the result "
        "once for each block."
    )


def local_arrays(case: KernelEvidence) -> Iterator[Finding]:
    """Find a local array that causes much local-memory traffic."""
    if not case["local_requested_bytes"] or case["spill_bytes"]:
        return
    if case.is_cpp:
        lines = find_uses_of_local_arrays(case)
        local_bytes = sum(case.lines[line]["local_requested_bytes"] for line in lines)
    else:
        lines = list(case.lines) if case.mentions(r"local\.array") else []
        local_bytes = case["local_requested_bytes"]
    if not lines:
        return
    global_bytes = (case["gld_transactions"] + case["gst_transactions"]) * SECTOR_BYTES
    if (share := local_bytes / (local_bytes + global_bytes)) >= NOTABLE:
        yield case.finding(
            "local",
            "A local array lives in memory, not registers",
            f"Threads move {case.shown('local_requested_bytes')} through local memory, "
            f"and {format_value(global_bytes, 'bytes')} through global memory.",
            "Index it only with constants, or in short loops of fixed length, so that it stays in registers. "
            "Otherwise give each thread a column of a cuda.shared.array.",
            max(lines, key=lambda line: case.lines[line]["local_requested_bytes"]),
            min(share, case.idle_share),
            case.same_grid_bounds(),
        )


def _find_wasteful_sites(case: KernelEvidence, space: str) -> list[Site]:
    """List the loads and stores with many excess transactions, the worst first."""
    sites = (site for site in case.kernel.sites if site.space == space and site.kind != "atomic")
    sites = (site for site in sites if not ("complex" in case.kernel.signature and _skips_every_other(site)))
    return sorted((site for site in sites if site.transactions >= WASTEFUL * site.needed), key=_excess, reverse=True)


def _skips_every_other(site: Site) -> bool:
    """Say whether a site's lanes touch every other element.

    Consecutive complex numbers look like this, since Numba moves real and imaginary parts separately.
    """
    active = [lane for lane in site.lanes if lane is not None]
    return {abs(later - earlier) for earlier, later in itertools.pairwise(active)} == {2 * site.width_bytes}


def _excess(site: Site) -> int:
    return site.transactions - site.needed


def _describe_access(site: Site) -> str:
    return f"{site.kind} {'from' if site.kind == 'load' else 'to'} {site.array}" if site.array else site.kind


def _per_request(total: int, site: Site) -> str:
    return f"{total / site.requests:.0f}"
