"""Every step allocates its workspace. It runs for 0.7 s, since that cost varies widely between machines."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (5000, 2**18)


@cuda.jit
def stage(state, workspace):
    i = cuda.grid(1)
    if i < state.size:
        workspace[0, i] = 0.5 * state[i]
        state[i] = workspace[0, i] + 1


state = cuda.to_device(np.zeros(N, np.float32))
spent = []
for step in range(STEPS):
    started = time.perf_counter()
    workspace = cuda.device_array((512, N), np.float32)  # costly
    spent.append(time.perf_counter() - started)
    stage[N // 256, 256](state, workspace)
    if step == 0:
        deadline = time.perf_counter() + 0.7
    if time.perf_counter() > deadline:
        break
cuda.synchronize()
print("PLANTED", np.mean(spent[1:]))
