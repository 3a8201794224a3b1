"""Every step copies 64 MB of pageable memory to the GPU."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (100, 2**24)


@cuda.jit
def advect(wind, tracer):
    i = cuda.grid(1)
    if i < tracer.size:
        tracer[i] += wind[i] * np.float32(0.1)


wind = np.ones(N, np.float32)
d_wind, d_tracer = cuda.to_device(wind), cuda.to_device(wind)
spent = []
for _ in range(STEPS):
    started = time.perf_counter()
    d_wind.copy_to_device(wind)  # costly
    spent.append(time.perf_counter() - started)
    advect[N // 256, 256](d_wind, d_tracer)
    cuda.synchronize()
print("PLANTED", np.mean(spent[1:]))
