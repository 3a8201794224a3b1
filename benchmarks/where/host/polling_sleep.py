"""A sleep, left from polling an instrument, holds up every frame."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (200, 2**22)


@cuda.jit
def accumulate(frame, total):
    i = cuda.grid(1)
    if i < frame.size:
        total[i] += frame[i] * frame[i]


frame, total = cuda.to_device(np.ones(N, np.float32)), cuda.to_device(np.zeros(N, np.float32))
spent = []
for _ in range(STEPS):
    accumulate[N // 256, 256](frame, total)
    cuda.synchronize()
    started = time.perf_counter()
    time.sleep(0.003)  # costly
    spent.append(time.perf_counter() - started)
print("PLANTED", np.mean(spent[1:]))
