import dataclasses
import itertools

import pytest

from workbench.measure.sampling import COMPARING, SETTLING, sample_until


def list_batches(rule, times_ns):
    """The rounds that the loop asks for, from a sampler that repeats some times."""
    batches, endless = [], itertools.cycle(times_ns)

    def sample(rounds):
        batches.append(rounds)
        return [list(itertools.islice(endless, rounds))]

    [samples_ns] = sample_until(sample, dataclasses.replace(rule, limit_s=float("inf")))
    assert len(samples_ns) == sum(batches)
    return batches


@pytest.mark.parametrize(
    ("rule", "times_ns", "batches"),
    [
        (SETTLING, [10_000], [12]),
        (SETTLING, [10_000, 20_000], [12, 12, 24, 48, 64]),
        (COMPARING, [10_000], [3, 6]),
        (COMPARING, [10_000, 20_000], [3, 6, 18, 54, 119]),
        (dataclasses.replace(COMPARING, hopeless_ns=9000), [10_000, 20_000], [3]),
    ],
)
def test_batches_grow_until_the_median_is_precise_or_the_cap_is_reached(rule, times_ns, batches):
    assert list_batches(rule, times_ns) == batches


@pytest.mark.parametrize(
    ("rule", "rounds", "limit_s"), [(SETTLING, 2, 0.25), (SETTLING, 24, 0.25), (COMPARING, 4, 10), (COMPARING, 10, 0.5)]
)
def test_only_a_comparison_waits_past_its_limit_for_the_least_rounds(rule, rounds, limit_s):
    samples_ns = [[10_000, 20_000] * (rounds // 2)]
    assert not rule.is_met(samples_ns, 0.99 * limit_s)
    assert rule.is_met(samples_ns, 1.01 * limit_s)
