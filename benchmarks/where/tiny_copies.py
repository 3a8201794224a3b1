"""A loop of tiny copies round a tiny kernel, which prints a step's microseconds. `--tiny` suits the emulator."""

import statistics
import sys
import time

import numpy as np
from numba import cuda

STEPS = 2 if "--tiny" in sys.argv else 1000


@cuda.jit
def advance(values):
    values[cuda.grid(1)] += 1


host = np.zeros(256, np.float32)
values = cuda.to_device(host)
rounds_s = []
for _ in range(10):
    started = time.perf_counter()
    for _ in range(STEPS):
        values.copy_to_device(host)
        advance[1, 256](values)
        values.copy_to_host(host)
    rounds_s.append(time.perf_counter() - started)
print("µs", statistics.median(rounds_s) / STEPS * 1e6)
print("mean", statistics.mean(rounds_s[1:]) / STEPS * 1e6)
