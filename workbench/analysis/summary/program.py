"""What is reported about several kernels together: those of a run, or those that are marked on the screen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workbench.analysis.program.weighting import ProgramFigures, Weight, combine_metrics, time_is_shared
from workbench.model.profile import Figure, Kernel

_ACCESS_OF_EFFICIENCY = {"gld_efficiency": "gld", "gst_efficiency": "gst"}


@dataclass(frozen=True, eq=False)
class ProgramSummary:
    """Whole-program figures, by the chosen weight and by any other."""

    kernels: Sequence[Kernel]
    weight: Weight
    _by_weight: dict[Weight, ProgramFigures] = field(default_factory=dict, init=False, repr=False)

    def weighted_by(self, weight: Weight) -> ProgramFigures:
        """Give the figures with ratios weighted in this way."""
        if weight not in self._by_weight:
            self._by_weight[weight] = combine_metrics(self.kernels, weight)
        return self._by_weight[weight]

    @property
    def chosen(self) -> ProgramFigures:
        """The figures by the chosen weight."""
        return self.weighted_by(self.weight)

    @cached_property
    def time_is_shared(self) -> bool:
        """Whether kernels overlap enough that their shares of the time need explaining."""
        return time_is_shared(self.kernels)

    @property
    def share_without_verdict(self) -> float:
        """The share of the time in calls whose limit is not known."""
        return max(round(1 - sum(self.chosen.verdict_shares.values()), 9), 0)

    def excess_sectors(self, efficiency: str) -> tuple[Figure, Figure | None] | None:
        """Give the excess sectors and all the sectors behind a load or store efficiency, or None for another metric.

        A low efficiency says little without them, since a broadcast has no excess.
        """
        access = _ACCESS_OF_EFFICIENCY.get(efficiency)
        excess = self.chosen.figures.get(f"{access}_excess_sectors") if access else None
        if excess is None:
            return None
        moved = self.chosen.figures.get(f"{access}_transactions")
        return excess.figure, moved.figure if moved else None
