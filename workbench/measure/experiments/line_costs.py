"""Turns counts into metrics, for the kernel and for each of its Python lines."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.measure.counter import Counts
from workbench.measure.experiments.instructions import SassExecution
from workbench.model.metrics import COUNT_GROUPS, METRICS, MIX
from workbench.model.profile import SECTOR_BYTES, WARP_SIZE, Figure, Line, LineCost, Origin
from workbench.ptx import tensor_cores
from workbench.ptx.flat_kernel import stands_for_guard
from workbench.ptx.passes.ablation import find_skeleton
from workbench.ptx.syntax import Instruction

Part = tuple[Instruction, str, float]  # an amount that adds to a metric, or to the top or bottom of a ratio

_GLOBAL = {"load": "gld", "store": "gst", "atomic": "atomic"}
_FLOPS = {"FADD": 1, "FMUL": 1, "FFMA": 2, "DADD": 1, "DMUL": 1, "DFMA": 2}
_FLOPS |= {"FADD2": 2, "FMUL2": 2, "FFMA2": 4}  # on pairs of numbers
# Each ratio's top, its bottom, and what the bottom is multiplied by.
_RATIOS = {
    **{
        f"{kind}_efficiency": (f"{kind}_requested_bytes", f"{kind}_transactions", SECTOR_BYTES)
        for kind in ("gld", "gst")
    },
    "warp_execution_efficiency": ("lanes", "inst_executed", WARP_SIZE),
    "address_share": ("addressing", "inst_executed", 1),
    "int64_share": ("int64", "inst_executed", 1),
    **{f"mix_{kind}": (kind, "inst_executed", 1) for kind in MIX},
}


@dataclass(frozen=True)
class Costs:
    """A kernel's metrics, and each source line's part in them."""

    metrics: dict[str, Figure]
    lines: tuple[LineCost, ...]


def compute_costs(
    counts: Counts, line_of: Mapping[Instruction, Line | None], executed: Sequence[SassExecution] | None = None
) -> Costs:
    """Add up the counts for the kernel and for each line. The figures that need SASS also need `executed`."""
    experiments = ("counting", "disassembly") if executed is not None else ("counting",)
    totals: dict[str, float] = {
        name: 0
        for name, metric in METRICS.items()
        if metric.experiment in experiments and metric.combine == "per_call" and not name.startswith("tensor_")
    }
    by_line: dict[Line, dict[str, float]] = {}
    for line in line_of.values():
        if line:
            by_line[line] = defaultdict(int)
    parts = list(_list_counted_parts(counts))
    if executed:
        parts.extend(_list_estimated_parts(counts, executed))
    for instruction, name, amount in parts:
        totals[name] = totals.get(name, 0) + amount
        if amount and (line := line_of[instruction]):
            by_line[line][name] += amount

    totals["footprint_bytes"] = counts.footprint_sectors * SECTOR_BYTES
    totals["read_footprint_bytes"] = counts.read_sectors * SECTOR_BYTES
    accesses = counts.program.accesses.items()
    has_copies = any(access.store and counts.of(item, "shared requests") for item, access in accesses)
    inexact = ["shared_store_transactions", "shared_bank_conflicts"] if has_copies else []
    if executed is not None and _merges_shared(counts, executed):
        inexact.append("shared")
    spoiled = set().union(*(COUNT_GROUPS[group] for group in counts.spoiled))
    metrics = {
        name: Figure(value, _find_origin(name, tuple(inexact)))
        for name, value in _finish_metrics(totals).items()
        if name not in spoiled
    }
    if counts.first_block_sectors and "gld_reuse" not in spoiled:
        loads = (item for item, access in counts.program.accesses.items() if access.kind == "load")
        asked_bytes = sum(counts.of_first_block(item, "bytes") for item in loads)
        metrics["gld_reuse"] = Figure(asked_bytes / (counts.first_block_sectors * SECTOR_BYTES), "estimated")
    lines = []
    for line, sums in by_line.items():
        if sums:
            figures = _finish_metrics(sums).items()
            lines.append(LineCost(line, {name: value for name, value in figures if value and name not in spoiled}))
    return Costs(metrics, tuple(lines))


def _finish_metrics(sums: Mapping[str, float]) -> dict[str, float]:
    """Round the sums that are metrics, and work out the ratios."""
    ratios = {
        name: sums.get(top, 0) / (sums[bottom] * scale)
        for name, (top, bottom, scale) in _RATIOS.items()
        if sums.get(bottom)
    }
    return {name: round(value) for name, value in sums.items() if name in METRICS} | ratios


def _find_origin(name: str, inexact: tuple[str, ...]) -> Origin:
    """Say whether a metric is exact. Those that need SASS are not, nor those that start with an `inexact` prefix."""
    return "estimated" if METRICS[name].experiment == "disassembly" or name.startswith(inexact) else "counted"


def _list_counted_parts(counts: Counts) -> Iterator[Part]:
    """Yield what each PTX instruction adds to the exact metrics."""
    for item, access in counts.program.accesses.items():
        prefix, sectors = _GLOBAL[access.kind], counts.of(item, "sectors")
        yield item, f"{prefix}_requests", counts.of(item, "requests")
        yield item, f"{prefix}_transactions", sectors
        yield item, f"{prefix}_requested_bytes", counts.of(item, "bytes")
        yield item, f"{prefix}_excess_sectors", sectors - counts.of(item, "needed sectors")
        shared_kind = (access.store or access).kind
        yield item, f"shared_{shared_kind}_requests", counts.of(item, "shared requests")
        yield item, f"shared_{shared_kind}_transactions", counts.of(item, "wavefronts")
        yield item, "shared_bank_conflicts", counts.of(item, "wavefronts") - counts.of(item, "ideal wavefronts")
    for block in counts.program.flow.blocks:
        warps = counts.of(block.label, "warps")
        if block.branch and not stands_for_guard(block.branch):
            yield block.branch, "branches", warps
            yield block.branch, "divergent_branches", counts.of(block.branch, "divergent")
        for item in block.instructions:
            if item.opcode == "cvt" and item.types == ["f64", "f32"]:
                yield item, "widenings", warps
            elif warps and tensor_cores.is_product(item) and (precision := tensor_cores.find_precision(item)):
                yield item, f"tensor_ops_{precision}", warps * tensor_cores.count_operations(item)


def _list_estimated_parts(counts: Counts, executed: Iterable[SassExecution]) -> Iterator[Part]:
    """Yield what each SASS instruction adds to the estimated metrics."""
    skeleton, accesses = find_skeleton(counts.program, counts.executed)
    for run in executed:
        item, origin, kind = run.sass, run.origin, run.sass.kind
        yield origin, "inst_executed", run.warps
        yield origin, kind, run.warps
        yield origin, "lanes", run.lanes
        is_floating = kind in ("float32", "float64", "transcendental")  # which is arithmetic even if it picks an index
        if origin in accesses or (origin in skeleton and not is_floating):
            yield origin, "addressing", run.warps
        if is_floating and not item.opcode.startswith("H"):
            wide = kind == "float64"
            yield origin, "inst_fp_64" if wide else "inst_fp_32", run.threads
            operations = _FLOPS.get(item.opcode.removesuffix("32I"), 0)
            yield origin, "flop_count_dp" if wide else "flop_count_sp", run.threads * operations
        if item.opcode in ("LDL", "STL"):
            yield origin, "local_load_requests" if item.opcode == "LDL" else "local_store_requests", run.warps
            yield origin, "local_requested_bytes", run.threads * item.width_bytes
        if kind == "integer" and not {"s64", "u64", "b64"}.isdisjoint(origin.types):
            yield origin, "int64", run.warps


def _merges_shared(counts: Counts, executed: Iterable[SassExecution]) -> bool:
    """Whether ptxas joined neighbouring shared accesses into wider ones, which the PTX counts apart."""
    accesses = counts.program.accesses
    return any(
        run.sass.opcode in ("LDS", "STS")
        and run.origin in accesses
        and run.sass.width_bytes > accesses[run.origin].width_bytes
        for run in executed
    )
