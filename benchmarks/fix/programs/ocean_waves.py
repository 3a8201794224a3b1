"""The height of the sea along a line, as a sum of damped waves."""

import math
import sys

import numpy as np
from numba import cuda, float32

WAVES = 64


@cuda.jit
def surface(position, wavenumber, amplitude, height):
    i = cuda.grid(1)
    if i < position.size:
        x = position[i]
        total = float32(0)
        for w in range(WAVES):
            phase = wavenumber[w] * x
            total += amplitude[w] * math.cos(phase) / (float32(1) + phase)
        height[i] = total


n = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
rng = np.random.default_rng(0)
position = np.linspace(0, 1.5, n, dtype=np.float32)
wavenumber, amplitude = rng.random((2, WAVES), dtype=np.float32)
arrays = [cuda.to_device(array) for array in (position, wavenumber, amplitude)]
d_height = cuda.device_array_like(position)

for _ in range(3):
    surface[(n + 255) // 256, 256](*arrays, d_height)

some = rng.integers(0, n, 200)
phase = position[some, None] * wavenumber
assert np.allclose(d_height.copy_to_host()[some], (np.cos(phase) / (1 + phase)) @ amplitude, rtol=1e-4)

print("ok")
