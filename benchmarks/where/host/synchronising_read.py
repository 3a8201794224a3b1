"""Every step waits for its residuals, and then works on them while the GPU is idle."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (1000, 2**16)


@cuda.jit
def iterate(x, residuals):
    i = cuda.grid(1)
    if i < x.size:
        value = x[i]
        for _ in range(200):
            value = 3.9 * value * (1 - value)
        residuals[i] = value - x[i]
        x[i] = value


x = cuda.to_device(np.linspace(0.1, 0.9, N))
residuals = cuda.device_array_like(x)
spent, history = [], []
for _ in range(STEPS):
    iterate[N // 256, 256](x, residuals)
    started = time.perf_counter()
    history.append(np.histogram(np.abs(residuals.copy_to_host()) ** 0.3, 50))  # costly
    spent.append(time.perf_counter() - started)
print("PLANTED", np.mean(spent[1:]))
