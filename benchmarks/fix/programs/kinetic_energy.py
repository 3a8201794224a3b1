"""The total kinetic energy of a gas."""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def add_energy(mass, speed, total):
    i = cuda.grid(1)
    if i < mass.size:
        cuda.atomic.add(total, 0, 0.5 * mass[i] * speed[i] * speed[i])


n = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
rng = np.random.default_rng(0)
mass = rng.uniform(1, 2, n)
speed = rng.normal(0, 300, n)
d_mass, d_speed = cuda.to_device(mass), cuda.to_device(speed)
threads = 256
blocks = (n + threads - 1) // threads

for _ in range(3):
    d_total = cuda.to_device(np.zeros(1))
    add_energy[blocks, threads](d_mass, d_speed, d_total)

energy = d_total.copy_to_host()[0]
assert np.isclose(energy, (mass * speed**2).sum() / 2)

print("ok")
