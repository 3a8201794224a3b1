import numpy as np
import pytest
from numba import cuda

from tests.reference.kernels import cases
from workbench.measure.counter import Counter
from workbench.measure.experiments.ablation import AblationVariants

pytestmark = pytest.mark.gpu


def median_ns(timer, replay, cache):
    return timer.settle(replay, {"whole": timer.original(replay)}, cache, 50_000)["whole"].median_ns


def test_a_cold_cache_is_slower_than_a_warm_one(timer, replay_of):
    found = replay_of(*cases(2**20)["soa_sum"])
    assert median_ns(timer, found, "cold") > 1.2 * median_ns(timer, found, "warm")


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_every_replay_starts_from_the_captured_values(timer, replay_of, cache):
    @cuda.jit
    def increment(counter):
        counter[0] += 1

    counter = cuda.to_device(np.array([41]))
    found = replay_of(increment, 1, 1, (counter,))
    median_ns(timer, found, cache)
    assert found.launch.device.read(found.launch.buffers[0].start, 8).view(np.int64)[0] == counter[0] == 42


@pytest.mark.parametrize(
    ("name", "n", "verdict"),
    [
        ("soa_sum", 2**24, "memory"),
        ("gather", 2**24, "memory"),
        ("collatz", 2**22, "math"),
        ("pair_energy", 1024, "latency"),
    ],
)
def test_kernels_with_a_known_limit_get_its_verdict(timer, replay_of, name, n, verdict):
    found = replay_of(*cases(n)[name])
    assert AblationVariants(found, Counter(found, found.program).run()).time(timer, "cold", 500_000).verdict == verdict
