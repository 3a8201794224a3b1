"""Sum the neighbours of each site on a ring.

An unsigned remainder is wrong: near site 0 the index is negative, and Python's % wraps it to the far end.
"""

import sys

import numpy as np
from numba import cuda, float32

REACH = 8


@cuda.jit
def sum_neighbours(spins, field):
    i = cuda.grid(1)
    if i < spins.size:
        total = float32(0)
        for offset in range(-REACH, REACH + 1):
            total += spins[(i + offset) % spins.size]
        field[i] = total


n = int(sys.argv[1]) if sys.argv[1:] else 6_000_000
rng = np.random.default_rng(0)
spins = rng.random(n, dtype=np.float32)
d_spins = cuda.to_device(spins)
d_field = cuda.device_array_like(spins)

for _ in range(3):
    sum_neighbours[(n + 255) // 256, 256](d_spins, d_field)

expected = sum(np.roll(spins, offset) for offset in range(-REACH, REACH + 1))
assert np.allclose(d_field.copy_to_host(), expected, rtol=1e-4)

print("ok")
