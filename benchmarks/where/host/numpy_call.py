"""NumPy finds a threshold in every step, in a function of the program's own."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (120, 2**19)


@cuda.jit
def clip(values, limit):
    i = cuda.grid(1)
    if i < values.size:
        values[i] = min(values[i] * 1.01, limit)


def find_limit(reference, fraction):
    started = time.perf_counter()
    limit = np.quantile(reference, fraction)  # costly
    spent.append(time.perf_counter() - started)
    return float(limit)


reference = np.random.default_rng(0).random(N)
values = cuda.to_device(reference)
spent = []
for step in range(STEPS):
    clip[N // 128, 128](values, find_limit(reference, 0.5 + 0.001 * step))
cuda.synchronize()
print("PLANTED", np.mean(spent[1:]))
