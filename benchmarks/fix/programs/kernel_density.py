"""A Gaussian kernel density estimate, evaluated at many points."""

import math
import sys

import numpy as np
from numba import cuda

BANDWIDTH = 0.3
SAMPLES = 256


@cuda.jit(device=True)
def gaussian(distance):
    return math.exp(-0.5 * distance * distance / (BANDWIDTH * BANDWIDTH))


@cuda.jit
def estimate(points, samples, density):
    i = cuda.grid(1)
    if i < points.size:
        total = 0.0
        for sample in samples:
            total += gaussian(points[i] - sample)
        density[i] = total / samples.size


n = int(sys.argv[1]) if sys.argv[1:] else 500_000
rng = np.random.default_rng(0)
points = np.linspace(-2, 2, n, dtype=np.float32)
samples = rng.standard_normal(SAMPLES, dtype=np.float32)
d_points, d_samples = cuda.to_device(points), cuda.to_device(samples)
d_density = cuda.device_array_like(points)

for _ in range(3):
    estimate[(n + 127) // 128, 128](d_points, d_samples, d_density)

some = rng.integers(0, n, 200)
expected = np.exp(-0.5 * ((points[some, None] - samples) / BANDWIDTH) ** 2).mean(axis=1)
assert np.allclose(d_density.copy_to_host()[some], expected, rtol=1e-4)

print("ok")
