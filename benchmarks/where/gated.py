"""About 0.2 s of heat-equation steps, whose pace the host sets. `--tiny` suits the emulator."""

import fcntl
import sys
import time
from pathlib import Path

import numpy as np
from numba import cuda

STEPS, N = (3, 32) if "--tiny" in sys.argv else (400, 2048)
EXTRA = 0.0  # the share that the host adds to each step


@cuda.jit
def diffuse(u, new):
    j, i = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


u = cuda.to_device(np.random.default_rng(0).random((N, N)))
new = cuda.to_device(np.zeros((N, N)))
means = []
turn = Path(__file__).with_name("turn.lock").open("w")
diffuse[(N // 32, N // 8), (32, 8)](u, new)
fcntl.flock(turn, fcntl.LOCK_EX)  # gates that run side by side take turns at their loops
for step in range(STEPS):
    started = time.perf_counter()
    for _ in range(4):
        diffuse[(N // 32, N // 8), (32, 8)](u, new)
        diffuse[(N // 32, N // 8), (32, 8)](new, u)
    means.append(u[N // 2].copy_to_host().mean())
    if step == 0:
        steady_started = time.perf_counter()
        continue
    until = time.perf_counter() + EXTRA * (time.perf_counter() - started)
    while time.perf_counter() < until:
        pass
print("µs", (time.perf_counter() - steady_started) / (STEPS - 1) * 1e6)
turn.close()
