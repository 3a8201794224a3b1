"""Foliage height diversity of a forest, from the heights of airborne lidar returns."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 6_000_000  # returns
LAYERS = 48  # of one metre each


@cuda.jit
def count_returns(elevation, ground, profile):
    first = cuda.grid(1)
    for i in range(first, elevation.size, cuda.gridsize(1)):
        height = elevation[i] - ground[i]
        if height >= 0:  # returns from under the ground are noise
            layer = min(int(height), LAYERS - 1)
            cuda.atomic.add(profile, layer, 1)


def survey(elevation, ground):
    profile = cuda.to_device(np.zeros(LAYERS, np.int32))
    count_returns[min(1024, n // 256 + 1), 256](elevation, ground, profile)
    return profile.copy_to_host()


rng = np.random.default_rng(2)
ground = 300 + 20 * rng.random(n, dtype=np.float32)
elevation = ground + 18 + 11 * rng.standard_normal(n, dtype=np.float32)
d_elevation, d_ground = cuda.to_device(elevation), cuda.to_device(ground)
for _ in range(3):
    profile = survey(d_elevation, d_ground)

height = elevation - ground
layers = np.minimum(height[height >= 0].astype(int), LAYERS - 1)
assert np.array_equal(profile, np.bincount(layers, minlength=LAYERS))
print("ok")
