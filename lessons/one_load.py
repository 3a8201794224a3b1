"""How long one load takes, and whether it pays to load what could be computed."""

import functools

import numpy as np
from numba import cuda
from numba import float32 as f32

import workbench

LINE_CELLS = 32  # the caches keep lines of 128 bytes
HOPS, THREADS = 1000, 1024
STEPS, KEPT = 40, 0.999


@cuda.jit
def chase(out, following):
    """The block reads every line once, which leaves the caches with as many as fit. Then one thread follows a chain."""
    total = 0
    for cell in range(cuda.threadIdx.x * LINE_CELLS, following.size, THREADS * LINE_CELLS):
        total += following[cell]
    out[cuda.threadIdx.x] = total
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        at = np.uint32(0)
        for _ in range(HOPS):
            # gpuwb: begin load
            at = following[at]
            # gpuwb: end
        out[0] = at


@workbench.study(problem={"kilobytes": [16]})
def latency(kilobytes):
    """Each line's first cell holds the place of another, far enough away that no cache can guess it."""
    cells = kilobytes * 256
    hop = (int(0.618 * cells / LINE_CELLS) | 1) * LINE_CELLS
    following = np.zeros(cells, np.uint32)
    following[::LINE_CELLS] = (np.arange(0, cells, LINE_CELLS) + hop) % cells
    out = cuda.device_array(THREADS, np.int64)
    chase[1, THREADS](out, cuda.to_device(following))
    assert out[0] == HOPS * hop % cells


@functools.cache
def make_kernel(steps):
    @cuda.jit
    def decay(out, values, stored, rounds):
        i = cuda.grid(1)
        if i < out.size:
            x = values[i]
            y = x if steps == STEPS else stored[i]
            for _ in range(rounds):
                for _ in range(steps):
                    y = f32(KEPT) * y + f32(1 - KEPT)
            out[i] = x + y

    return decay


@workbench.study(
    problem={"n": [2**24], "rounds": [20]},
    options={"start": ["computed", "stored"], "block": [256]},
    emulated={"n": [2**10]},
    tolerance=1e-3,
)
def trade(n, rounds, start, block):
    """With `stored`, the first tenth of the work is loaded from a second array: twice the loads, 10% less math."""

    def after(count):
        return np.resize(1 - np.linspace(0, 1, 4099, dtype=np.float32) * KEPT**count, n)

    steps = {"computed": STEPS, "stored": STEPS * 9 // 10}[start]
    values, out = after(0), cuda.device_array(n, np.float32)
    stored = cuda.to_device(after((STEPS - steps) * rounds))
    make_kernel(steps)[-(-n // block), block](out, cuda.to_device(values), stored, rounds)
    result = out.copy_to_host()[::97]
    np.testing.assert_allclose(result, values[::97] + after(STEPS * rounds)[::97], rtol=1e-3)
    return result
