"""Heights of falling bodies, advanced in a grid-stride loop."""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def advance(height, speed, gravity, dt):
    start = cuda.grid(1)
    stride = cuda.gridsize(1)
    for i in range(start, height.size, stride):
        speed[i] -= gravity * dt
        height[i] += speed[i] * dt


n = int(sys.argv[1]) if sys.argv[1:] else 4_000_000
rng = np.random.default_rng(0)
speed = 20 * rng.random(n, dtype=np.float32)
d_speed = cuda.to_device(speed)
d_height = cuda.to_device(np.zeros(n, np.float32))
gravity, dt = np.float32(9.81), np.float32(0.01)
blocks, threads = 16, 128

for _ in range(4):
    advance[blocks, threads](d_height, d_speed, gravity, dt)

assert np.allclose(d_height.copy_to_host(), 4 * speed * dt - 10 * gravity * dt**2, atol=1e-5)

print("ok")
