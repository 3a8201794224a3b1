"""The figures in which two kernels, or two runs, differ most. Those that merely restate the time are left out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.analysis.compare.ratio import NEARLY_ALL
from workbench.analysis.compare.times import Side
from workbench.analysis.program.weighting import combine_metrics, default_weight
from workbench.model.metrics import METRICS, Metric, as_counted, metrics_with
from workbench.model.profile import Figure

FiguresByName = Mapping[str, Figure]

LEAST = 1.02  # of the larger figure over the smaller
NEGLIGIBLE = 0.01  # of the instructions or of the footprint: a rise from nothing to this much ranks as a doubling
SMALL_SHARE = 0.05  # likewise, for a ratio

_TABLE = (
    *("gld_transactions", "gst_transactions", "gld_efficiency", "gst_efficiency", "gld_bytes", "gst_bytes"),
    *("footprint_bytes", "dram_bytes", "l1_hit_rate", "l2_hit_rate", "atomic_requests", "shared_atomic_requests"),
    *("shared_load_requests", "shared_bank_conflicts", "local_requested_bytes", "inst_executed", "mix_float64"),
    *("mix_transcendental", "divergent_branches", "warp_execution_efficiency", "registers_per_thread"),
    *("theoretical_occupancy", "achieved_occupancy", "sm_share"),
)
LAUNCHES = Metric("launches", "launches", "count", "lower", "total", "trace", "Calls of kernels in the run.")
BLOCKS = Metric("blocks", "blocks", "count", None, None, "trace", "Blocks in the grid.")


@dataclass(frozen=True)
class FigureDifference:
    """One metric's figures on the two sides of a comparison."""

    metric: Metric
    baseline: Figure
    other: Figure
    size: float  # the logarithm of their ratio, damped where both are negligible

    @property
    def ratio(self) -> float | None:
        """The other's value over the baseline's, or None if the baseline's is 0."""
        return self.other.value / self.baseline.value if self.baseline.value else None


def figures(side: Side) -> FiguresByName:
    """Collect a side's figures: a kernel's for one call, or a run's for all its calls."""
    if kernel := side.kernel:
        return kernel.metrics | ({BLOCKS.name: Figure(kernel.shape.blocks, "derived")} if kernel.shape else {})
    program = combine_metrics(side.kernels, default_weight(side.kernels))
    whole = {name: figure.figure for name, figure in program.figures.items() if figure.coverage >= NEARLY_ALL}
    return whole | {LAUNCHES.name: Figure(side.calls, "counted")}


def differences(baseline: Side, other: Side, one: FiguresByName, two: FiguresByName) -> list[FigureDifference]:
    """List the figures that differ by 2% or more, the largest difference first."""
    table = metrics_with(kernel.units for kernel in (*baseline.kernels, *other.kernels))
    foreign = (metric for name, metric in table.items() if name not in METRICS and metric.unit not in ("ns", "bytes/s"))

    def scale(name: str) -> float:
        return NEGLIGIBLE * max((each[name].value for each in (one, two) if name in each), default=0)

    floors = {"count": scale("inst_executed"), "bytes": scale("footprint_bytes"), "ratio": SMALL_SHARE}
    found, shared = [], one.keys() & two.keys()
    for metric in (LAUNCHES, BLOCKS, *map(METRICS.__getitem__, _TABLE), *foreign):
        if metric.name in shared:
            low, high = sorted((one[metric.name].value, two[metric.name].value))
            floor = floors.get(metric.unit, 0) if metric.combine not in (None, "total") else 0
            if not high:
                continue
            size = math.log((high + floor) / (low + floor or NEGLIGIBLE * high))
            if size >= math.log(LEAST):
                found.append(FigureDifference(as_counted(metric, shared), one[metric.name], two[metric.name], size))
    return sorted(found, key=lambda difference: -difference.size)
