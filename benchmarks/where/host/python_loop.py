"""A Python loop works out the source term in every step."""

import math
import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (350, 2**20)


@cuda.jit
def drive(field, source):
    i = cuda.grid(1)
    if i < field.size:
        field[i] = 0.99 * field[i] + source


field = cuda.to_device(np.zeros(N, np.float32))
spent = []
for step in range(STEPS):
    started = time.perf_counter()
    source = sum(math.sin(0.01 * step * mode) / mode for mode in range(1, 30_000))  # costly
    spent.append(time.perf_counter() - started)
    drive[N // 256, 256](field, source)
cuda.synchronize()
print("PLANTED", np.mean(spent[1:]))
