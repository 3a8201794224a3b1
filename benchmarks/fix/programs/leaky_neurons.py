"""Leaky integrate-and-fire neurons under a constant current."""

import sys

import numpy as np
from numba import cuda

THREADS = 8


@cuda.jit
def step(voltage, current, leak):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    if i < voltage.size:
        v = voltage[i] * leak + current[i]
        if v > 1:  # a spike
            voltage[i] = 0
        else:
            voltage[i] = v


n = int(sys.argv[1]) if sys.argv[1:] else 8_000_000
rng = np.random.default_rng(0)
current = rng.random(n, dtype=np.float32)
d_current = cuda.to_device(current)
d_voltage = cuda.to_device(np.zeros(n, np.float32))

for _ in range(4):
    step[(n + THREADS - 1) // THREADS, THREADS](d_voltage, d_current, np.float32(0.5))

voltage = np.zeros(n, np.float32)
for _ in range(4):
    voltage = voltage / 2 + current
    voltage[voltage > 1] = 0
assert np.allclose(d_voltage.copy_to_host(), voltage)

print("ok")
