"""A region's clocks as quantiles over its warps."""

import math
import operator
from collections.abc import Sequence

from workbench.model.profile import Region

Cycles = dict[str, list[float]]  # for issue and for ready, each warp's in ascending order

_SHARES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}


def region_cycles(region: Region, per_turn: bool) -> Cycles:
    """Sort the warps' issue and ready cycles, in all or for each iteration of the loop round the region."""
    turns = region.turns if per_turn else (1,) * len(region.ready_cycles)
    totals = {"issue": region.issue_cycles, "ready": region.ready_cycles}
    return {name: sorted(map(operator.truediv, cycles, turns)) for name, cycles in totals.items()}


def quantile(ordered: Sequence[float], share: float) -> float:
    """Pick a quantile by nearest rank, so that it is always a figure that some warp had."""
    return ordered[max(math.ceil(share * len(ordered)) - 1, 0)]


def region_quantiles(region: Region) -> dict[str, dict[str, float]]:
    """Give a region's quantiles, under names such as `ready_cycles` and `issue_ns_per_turn`."""
    ordered: dict[str, list[float]] = {}
    for per_turn in (False, True) if region.turns else (False,):
        suffix = "_per_turn" if per_turn else ""
        for moment, cycles in region_cycles(region, per_turn).items():
            ordered[f"{moment}_cycles{suffix}"] = cycles
            ordered[f"{moment}_ns{suffix}"] = [1000 * each / region.clock_mhz for each in cycles]
    if region.turns:
        ordered["turns"] = sorted(region.turns)
    return {name: {key: quantile(values, share) for key, share in _SHARES.items()} for name, values in ordered.items()}
