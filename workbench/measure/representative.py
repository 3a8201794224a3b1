"""Chooses the call that a replay stands for, where the calls of one kernel differ in their work."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from workbench.model.profile import SampledCall

ALIKE = 2  # calls whose times are within this ratio stand for one another
JITTER_NS = 4000  # as do calls this close: a first launch, or one beside others, is slower by a few microseconds
ENOUGH = 0.8  # of the time


def choose(work: NDArray[np.int64], calls: Iterable[int], jitter: int) -> tuple[SampledCall, float] | None:
    """Of these calls, the one that stands for most of the work, and the median work of those like it.

    `work` holds each call's time, or on the emulator its steps. Calls past its end have not finished.
    """
    work = np.maximum(work, 1)  # an empty kernel takes no steps, and its calls then count equally

    def alike(call: int) -> NDArray[np.int64]:
        low, high = min(work[call] / ALIKE, work[call] - jitter), max(work[call] * ALIKE, work[call] + jitter)
        return work.compress((work >= low) & (work <= high))

    def merit(call: int) -> tuple[float, int]:
        return round(alike(call).sum() / work.sum(), 2), call  # a later call is less likely to be a warm-up

    best = max((call for call in calls if call < len(work)), key=merit, default=None)
    if best is None:
        return None
    like = alike(best)
    return SampledCall(best + 1, float(like.sum() / work.sum()), len(like)), float(np.median(like))
