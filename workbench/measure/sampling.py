"""The adaptive sampling loop: it takes batches of times until their medians are precise enough, or a cap is reached."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.analysis import statistics

# Given a number of rounds, a sampler returns a list of times for each variant. It may make fewer rounds than asked.
Sampler = Callable[[int], list[list[int]]]


@dataclass(frozen=True)
class StoppingRule:
    """How many samples to take. A round is one sample of each variant."""

    first_rounds: int
    growth: int  # each later batch is this many times the rounds made so far
    least_rounds: int  # before a precise median is believed
    most_rounds: int
    precision: float  # the uncertainty wanted, as a share of the median
    limit_s: float
    patience: int = 1  # long kernels may take this many times `limit_s` to reach `least_rounds`
    hopeless_ns: float = math.inf  # stop early if every sample is longer than this

    def is_met(self, samples_ns: Sequence[Sequence[int]], spent_s: float) -> bool:
        """Whether these samples, a sequence for each variant, are enough."""
        rounds = len(samples_ns[0])
        if rounds >= self.most_rounds:
            return True
        has_first_look = rounds >= self.first_rounds or spent_s > self.limit_s
        if has_first_look and min(map(min, samples_ns)) > self.hopeless_ns:
            return True
        if rounds < self.least_rounds:
            return spent_s > self.limit_s * self.patience
        return spent_s > self.limit_s or all(map(self._is_precise, samples_ns))

    def _is_precise(self, samples_ns: Sequence[int]) -> bool:
        timing = statistics.summarise(samples_ns)
        resolution = statistics.TICK_NS / 2 / timing.median_ns
        return timing.uncertainty is not None and timing.uncertainty <= max(self.precision, resolution)


# For one launch and its variants. A time that has not settled in 160 rounds varies for reasons that more will not mend.
SETTLING = StoppingRule(
    first_rounds=12, growth=1, least_rounds=12, most_rounds=160, precision=statistics.PRECISION, limit_s=0.25
)
# For a comparison, and for a search's finalists.
COMPARING = StoppingRule(
    first_rounds=3, growth=2, least_rounds=9, most_rounds=200, precision=0.002, limit_s=0.5, patience=20
)


def sample_until(sample: Sampler, rule: StoppingRule) -> list[tuple[int, ...]]:
    """Take growing batches of samples until the rule is met, and return each variant's times."""
    started_s = time.perf_counter()
    samples_ns = sample(rule.first_rounds)
    while not rule.is_met(samples_ns, time.perf_counter() - started_s):
        rounds = len(samples_ns[0])
        batch = sample(min(rule.growth * rounds, rule.most_rounds - rounds))
        for times_ns, more_ns in zip(samples_ns, batch, strict=True):
            times_ns.extend(more_ns)
    return [tuple(times_ns) for times_ns in samples_ns]
