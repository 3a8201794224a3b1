"""A D2Q9 lattice-Boltzmann loop on 1 GB, which prints a step's microseconds. `--tiny` suits the emulator."""

import sys
import time

import numpy as np
from numba import cuda, float32

STEPS, N = (3, 32) if "--tiny" in sys.argv else (2000, 3584)
CX = (0, 1, 0, -1, 0, 1, -1, -1, 1)
CY = (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS = tuple(np.float32([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4))


@cuda.jit
def stream_and_collide(f, new, omega):
    x, y = cuda.grid(2)
    if not (0 < x < N - 1 and 0 < y < N - 1):
        return
    cell = cuda.local.array(9, float32)
    rho = ux = uy = float32(0)
    for q in range(9):
        cell[q] = f[q, y - CY[q], x - CX[q]]
        rho += cell[q]
        ux += cell[q] * float32(CX[q])
        uy += cell[q] * float32(CY[q])
    ux /= rho
    uy /= rho
    rest = float32(1) - float32(1.5) * (ux * ux + uy * uy)
    for q in range(9):
        cu = float32(3) * (float32(CX[q]) * ux + float32(CY[q]) * uy)
        new[q, y, x] = cell[q] + omega * (WEIGHTS[q] * rho * (rest + cu + float32(0.5) * cu * cu) - cell[q])


start = np.empty((9, N, N), np.float32)
start[:] = np.reshape(WEIGHTS, (9, 1, 1))
start[1, N // 2] *= 1.1
f = cuda.to_device(start)
new = cuda.device_array_like(f)
new.copy_to_device(f)
for step in range(STEPS + 1):
    if step == 1:
        cuda.synchronize()
        started = time.perf_counter()
    stream_and_collide[(N // 32, N // 8), (32, 8)](f, new, np.float32(1.2))
    f, new = new, f
cuda.synchronize()
print("µs", (time.perf_counter() - started) / STEPS * 1e6)
