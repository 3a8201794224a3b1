"""The median of some times, and how well it is known."""

import math
from collections.abc import Sequence

from workbench.model.profile import Timing

PRECISION = 0.005
TICK_NS = 32  # of the GPU's timer; no number of samples resolves less than half of it
KEPT_SAMPLES = 256


def summarise(samples_ns: Sequence[int]) -> Timing:
    """Reduce samples to their median, its spread and its uncertainty."""
    ordered, count = sorted(samples_ns), len(samples_ns)

    def quantile(share: float) -> float:
        position = share * (count - 1)
        return (ordered[math.floor(position)] + ordered[math.ceil(position)]) / 2

    median = quantile(0.5)
    # The number of samples below the true median is binomial, whatever their distribution.
    rank = math.floor((count + 1) / 2 - 0.98 * math.sqrt(count))
    half_width = (ordered[count - rank] - ordered[rank - 1]) / 2 if rank >= 1 else None
    return Timing(
        median_ns=median,
        spread=(quantile(0.75) - quantile(0.25)) / 2 / median,
        min_ns=ordered[0],
        max_ns=ordered[-1],
        count=count,
        uncertainty=None if half_width is None else half_width / median,
        settled=half_width is not None and half_width <= max(PRECISION * median, TICK_NS / 2),
        samples_ns=tuple(samples_ns[-KEPT_SAMPLES:]),
    )
