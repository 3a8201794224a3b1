"""The pull along x on each star of a flat cluster, summed over all the others."""

import sys

import numpy as np
from numba import cuda, float32


@cuda.jit
def pull(x, y, mass, softening, ax):
    i = cuda.grid(1)
    if i < x.size:
        total = float32(0)
        for j in range(x.size):
            dx = x[j] - x[i]
            dy = y[j] - y[i]
            total += mass[j] * dx / (dx**2 + dy**2 + softening) ** 1.5
        ax[i] = total


n = int(sys.argv[1]) if sys.argv[1:] else 4096
rng = np.random.default_rng(0)
x, y, mass = rng.random((3, n), dtype=np.float32)
mass /= n
d_x, d_y, d_mass = cuda.to_device(x), cuda.to_device(y), cuda.to_device(mass)
d_ax = cuda.device_array_like(x)

for _ in range(3):
    pull[(n + 63) // 64, 64](d_x, d_y, d_mass, 0.01, d_ax)

dx, dy = x - x[:40, None], y - y[:40, None]
expected = (mass * dx / (dx**2 + dy**2 + 0.01) ** 1.5).sum(axis=1)
assert np.allclose(d_ax.copy_to_host()[:40], expected, atol=1e-4)

print("ok")
