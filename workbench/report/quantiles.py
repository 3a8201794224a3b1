"""A region's clocks as quantiles over its warps."""

import math
from collections.abc import Sequence

from workbench.model.profile import Region

Cycles = dict[str, list[float]]  # for issue and for ready, each warp's in ascending order

_SHARES = {"min": 0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1}


def region_cycles(region: Region, per_turn: bool) -> Cycles:
    turns = region.turns if per_turn else (1,) * len(region.ready_cycles)
    totals = {"issue": region.issue_cycles, "ready": region.ready_cycles}
    return {name: sorted(a / b for a, b in zip(each, turns, strict=True)) for name, each in totals.items()}


def quantile(ordered: Sequence[float], share: float) -> float:
    """Always a figure that some warp had."""
    return ordered[max(math.ceil(share * len(ordered)) - 1, 0)]


def region_quantiles(region: Region) -> dict[str, dict[str, float]]:
    """Under names such as `ready_cycles` and `issue_ns_per_turn`. They are those of the text report."""
    ordered: dict[str, list[float]] = {}
    for per_turn in (False, True) if region.turns else (False,):
        for moment, cycles in region_cycles(region, per_turn).items():
            ordered[f"{moment}_cycles{'_per_turn' * per_turn}"] = cycles
            ordered[f"{moment}_ns{'_per_turn' * per_turn}"] = [1000 * each / region.clock_mhz for each in cycles]
    if region.turns:
        ordered["turns"] = sorted(region.turns)
    return {name: {key: quantile(values, share) for key, share in _SHARES.items()} for name, values in ordered.items()}
