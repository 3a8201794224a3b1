"""Heat spreading through a plate whose edges are held at fixed temperatures."""

import math
import sys

import numpy as np
from numba import cuda


@cuda.jit
def relax(old, new):
    row, col = cuda.grid(2)
    if 0 < row < old.shape[0] - 1 and 0 < col < old.shape[1] - 1:
        new[row, col] = 0.25 * (old[row - 1, col] + old[row + 1, col] + old[row, col - 1] + old[row, col + 1])


n = int(sys.argv[1]) if sys.argv[1:] else 4096
rng = np.random.default_rng(0)
plate = rng.random((n, n + 8), dtype=np.float32)
a, b = cuda.to_device(plate), cuda.to_device(plate)
blocks = (math.ceil(plate.shape[0] / 32), math.ceil(plate.shape[1] / 32))

for _ in range(4):
    relax[blocks, (32, 32)](a, b)
    a, b = b, a


for _ in range(4):
    plate[1:-1, 1:-1] = (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]) / 4
assert np.allclose(a.copy_to_host(), plate, atol=1e-5)

print("ok")
