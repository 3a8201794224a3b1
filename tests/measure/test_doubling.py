"""Doing work twice must change nothing that a kernel computes, and must really do the work."""

import numpy as np
import pytest
from numba import cuda, float32

from tests.reference.kernels import cases
from workbench.measure.counter import Counter
from workbench.measure.experiments.doubled_work import find_work
from workbench.measure.replay import encode_words
from workbench.ptx.passes.doubling import double
from workbench.ptx.ptxas import assemble


@cuda.jit
def mixed(counts, best, flags, links, values, small):
    i = cuda.grid(1)
    tile = cuda.shared.array(32, float32)
    tile[cuda.threadIdx.x] = values[i]
    cuda.syncthreads()
    at = i
    for _ in range(3):
        at = links[at]
    cuda.atomic.add(counts, at % 4, 1)
    cuda.atomic.max(best, 0, tile[31 - cuda.threadIdx.x] ** 1.5)
    if cuda.atomic.cas(flags, i, 0, 7) == 0:
        small[i] += cuda.atomic.exch(flags, i, at) + cuda.shfl_down_sync(-1, at, 1)


def all_cases():
    arrays = np.zeros(4, np.int32), np.zeros(1, np.float32), np.zeros(64, np.int32), np.roll(np.arange(64), 5)
    return cases(1024) | {"mixed": (mixed, 2, 32, (*arrays, np.arange(64, dtype=np.float32), np.ones(64, np.int8)))}


def run(replay, kernel, extra=()):
    launch = replay.launch
    launch.restore()
    launch.device.launch(kernel, replay.captured.shape, (*launch.params, *extra))
    return [launch.device.read(buffer.start, len(buffer)).tobytes() for buffer in launch.buffers]


@pytest.mark.parametrize("name", ["mixed", "gather", "collatz", "transpose_tiled", "black_scholes"])
def test_doubled_work_gives_the_same_results_with_twice_the_accesses(replay_of, name):
    replay = replay_of(*all_cases()[name])
    counts, extra = Counter(replay, replay.program).run(), encode_words(*[0] * (1 + len(replay.launch.buffers)))
    expected, sizes = run(replay, replay.launch.original), {}
    for serial, placebo in [(False, False), (True, False), (True, True)]:
        variant = double(replay.program, find_work(replay, counts), serial, placebo)
        assert run(replay, replay.build(variant).result(), extra) == expected
        sizes[serial, placebo] = len(assemble(variant.text(), replay.captured.entry).cubin)
        assert len(variant.accesses) - 1 >= (1 if placebo else 2) * len(
            counts.program.accesses.keys() & find_work(replay, counts)
        )
    assert sizes[True, False] > sizes[True, True]
