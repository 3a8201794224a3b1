"""Times several kernels or runs in turn, until their times are known well enough to compare."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

from workbench.analysis.statistics import TICK_NS, summarise
from workbench.measure.timing import BATCH_NS, REPLAY_NS, TimedLaunch, Timer
from workbench.model.profile import Cache

WeightedReplays = Sequence[tuple[TimedLaunch, int]]  # an entrant's kernels, each with its calls
Sampler = Callable[[int], list[list[int]]]  # given a number of rounds, each entrant's times

FIRST_ROUNDS, LEAST_ROUNDS, MOST_ROUNDS = 3, 9, 200
PATIENCE = 20  # times the usual limit, for long kernels to reach the least number of rounds


def sample_replays(timer: Timer, refs: Sequence[WeightedReplays], cache: Cache) -> Sampler:
    """An entrant's time in a round is the sum of its kernels' times, each as often as it was called."""
    replays = {(one, leg): replay for one, legs in enumerate(refs) for leg, (replay, _) in enumerate(legs)}
    most = max(1, int(BATCH_NS / max(replay.about_ns + REPLAY_NS for replay in replays.values())))

    def sample(rounds: int) -> list[list[int]]:
        with contextlib.ExitStack() as stack:
            for replay in replays.values():
                stack.enter_context(replay.subject.launch.borrowed())
            times_ns = timer.sample_interleaved(replays, cache, rounds := min(rounds, most))
        return [
            [sum(calls * times_ns[one, leg][turn] for leg, (_, calls) in enumerate(legs)) for turn in range(rounds)]
            for one, legs in enumerate(refs)
        ]

    return sample


def sample_reruns(runs: Sequence[Callable[[], int]]) -> Sampler:
    """Each function runs a study, and gives its traced time."""
    return lambda _: [[run()] for run in runs]


def time_interleaved(
    sample: Sampler, precision: float, limit_s: float, hopeless_ns: float = math.inf
) -> list[tuple[int, ...]]:
    """It ends early if no entrant has had a time under `hopeless_ns`."""
    started_s, found = time.perf_counter(), sample(FIRST_ROUNDS)
    while True:
        count, spent_s = len(found[0]), time.perf_counter() - started_s
        if (count >= FIRST_ROUNDS or spent_s > limit_s) and min(map(min, found)) > hopeless_ns:
            break
        if count >= MOST_ROUNDS or spent_s > limit_s * (1 if count >= LEAST_ROUNDS else PATIENCE):
            break
        if count >= LEAST_ROUNDS and all(_is_known(times_ns, precision) for times_ns in found):
            break
        for times_ns, more in zip(found, sample(min(2 * count, MOST_ROUNDS - count)), strict=True):
            times_ns += more
    return [*map(tuple, found)]


def _is_known(samples_ns: Sequence[int], precision: float) -> bool:
    timing = summarise(samples_ns)
    return timing.uncertainty is not None and timing.uncertainty <= max(precision, TICK_NS / 2 / timing.median_ns)
