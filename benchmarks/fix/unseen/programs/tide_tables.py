"""Predict the tide at points along a coast from their harmonic constituents."""

import math
import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 40_000  # points
HOURS = 48
SPEEDS = np.radians([28.984, 30.0, 28.440, 30.082, 15.041, 13.943, 14.959, 13.399])  # per hour


@cuda.jit
def predict(amplitude, phase, speeds, step, level):
    p, k = cuda.grid(2)
    if k < level.shape[0] and p < level.shape[1]:
        height = 0.0
        for c in range(speeds.size):
            height += amplitude[c, p] * math.cos(speeds[c] * (k * step) - phase[c, p])
        level[k, p] = height


class Coast:
    def __init__(self, amplitude, phase):
        self.constituents = cuda.to_device(amplitude), cuda.to_device(phase), cuda.to_device(SPEEDS.astype("f4"))
        self.level = cuda.device_array((HOURS * 4, n), np.float32)

    def forecast(self, step):
        predict[((n + 63) // 64, HOURS), (64, 4)](*self.constituents, step, self.level)


rng = np.random.default_rng(9)
amplitude = rng.uniform(0.05, 0.8, (SPEEDS.size, n)).astype(np.float32)
phase = rng.uniform(0, 2 * np.pi, (SPEEDS.size, n)).astype(np.float32)
coast = Coast(amplitude, phase)
for step in (0.05, 0.1, 0.25):  # hours
    coast.forecast(step)

level = coast.level.copy_to_host()
for k in (0, 77, HOURS * 4 - 1):
    assert np.allclose(level[k], np.sum(amplitude * np.cos(SPEEDS[:, None] * k * step - phase), axis=0), atol=1e-4)
print("ok")
