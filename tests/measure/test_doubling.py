"""Doing work twice must change nothing that a kernel computes, and must really do the work."""

from types import SimpleNamespace

import numpy as np
import pytest
from numba import cuda, float32

from tests.reference.kernels import cases
from workbench.measure.counter import Counter
from workbench.measure.experiments import doubled_work
from workbench.measure.experiments.doubled_work import find_work
from workbench.measure.replay import encode_words
from workbench.ptx.passes.doubling import double, find_arithmetic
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
    for serial, placebo, interleaved in [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1)]:
        variant = double(replay.program, find_work(replay, counts), serial, placebo, interleaved)
        assert run(replay, replay.build(variant).result(), extra) == expected
        sizes[serial, placebo, interleaved] = len(assemble(variant.text(), replay.captured.entry).cubin)
        assert len(variant.accesses) - 1 >= (1 if placebo else 2) * len(
            counts.program.accesses.keys() & find_work(replay, counts)
        )
    assert sizes[1, 0, 0] > sizes[1, 1, 0] and sizes[1, 0, 1] > sizes[1, 1, 1]


@cuda.jit
def tiled_product(a, b, out):
    a_tile, b_tile = cuda.shared.array((16, 16), float32), cuda.shared.array((16, 16), float32)
    x, y = cuda.grid(2)
    tx, ty, total = cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for start in range(0, a.shape[1], 16):
        a_tile[ty, tx], b_tile[ty, tx] = a[y, start + tx], b[start + ty, x]
        cuda.syncthreads()
        for k in range(16):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()
    out[y, x] = total


@pytest.mark.parametrize(("can_interleave", "spilling"), [(True, set()), (False, {"math"})])
def test_a_variant_that_spills_is_interleaved_or_else_marked(replay_of, monkeypatch, can_interleave, spilling):
    replay = replay_of(tiled_product, (1, 1), (16, 16), tuple(np.ones((3, 16, 16), np.float32)))
    arithmetic = find_arithmetic(replay.program)
    assert assemble(double(replay.program, arithmetic, False).text(), replay.captured.entry, 32).resources.spill_bytes
    monkeypatch.setattr(doubled_work, "occupancy_register_cap", lambda _: 32)
    if not can_interleave:
        monkeypatch.setattr(doubled_work, "double", lambda *given, **named: double(*given[:4], **named))
    monkeypatch.setattr(doubled_work, "fills_device", lambda *_: True)
    timer = SimpleNamespace(prepare=lambda *_: None, sample=lambda _, starts, *rest: {build: [1] for build in starts})
    assert doubled_work.DoubledWork(replay, {"math": arithmetic}).time(timer, "cold", 1000).spilling == spilling
