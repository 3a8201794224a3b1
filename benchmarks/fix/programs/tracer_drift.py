"""Move tracer particles along x. Each particle is a row of 16 properties."""

import sys

import numpy as np
from numba import cuda

X, VX = 0, 3
PROPERTIES = 16


@cuda.jit(device=True)
def drift(particle, dt):
    particle[X] += particle[VX] * dt


@cuda.jit
def move(particles, dt):
    i = cuda.grid(1)
    if i < particles.shape[0]:
        drift(particles[i], dt)


n = int(sys.argv[1]) if sys.argv[1:] else 4_000_000
rng = np.random.default_rng(0)
particles = np.zeros((n, PROPERTIES), np.float32)
speed = rng.random(n, dtype=np.float32)
particles[:, VX] = speed
d_particles = cuda.to_device(particles)

for _ in range(4):
    move[(n + 255) // 256, 256](d_particles, np.float32(0.25))

assert np.allclose(d_particles.copy_to_host()[:, X], speed, atol=1e-5)

print("ok")
