"""A kernel is given NumPy arrays, which Numba copies both ways at every launch."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (120, 2**21)


@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


x, y = np.ones(N, np.float32), np.zeros(N, np.float32)
spent = []
for step in range(STEPS):
    a = 1 / (step + 1)
    started = time.perf_counter()
    saxpy[N // 256, 256](a, x, y)  # costly
    spent.append(time.perf_counter() - started)
print("PLANTED", np.mean(spent[1:]))
