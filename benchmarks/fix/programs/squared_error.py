"""The sum of squared residuals of a straight-line fit."""

import sys

import numpy as np
from numba import cuda


@cuda.jit(device=True)
def residual(x, y, slope, intercept):
    return y - (slope * x + intercept)


@cuda.jit
def add_errors(x, y, slope, intercept, loss):
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        cuda.atomic.add(loss, 0, residual(x[i], y[i], slope, intercept) ** 2)


n = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
rng = np.random.default_rng(0)
x = rng.random(n)
y = 2 * x + 1 + rng.normal(0, 0.1, n)
d_x, d_y = cuda.to_device(x), cuda.to_device(y)
for slope in (1.5, 2.0, 2.5):
    d_loss = cuda.to_device(np.zeros(1))
    add_errors[min((n + 255) // 256, 512), 256](d_x, d_y, slope, 1.0, d_loss)
    assert np.isclose(d_loss.copy_to_host()[0], ((y - slope * x - 1) ** 2).sum())

print("ok")
