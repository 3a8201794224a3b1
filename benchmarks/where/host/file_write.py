"""Every step writes its probes to a text file."""

import sys
import tempfile
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 256) if "--tiny" in sys.argv else (250, 2**20)


@cuda.jit
def relax(field, probes):
    i = cuda.grid(1)
    if i < field.size:
        field[i] += 0.1 * (1 - field[i])
        if i < probes.size:
            probes[i] = field[i]


field, probes = cuda.to_device(np.zeros(N)), cuda.to_device(np.zeros(2000))
spent = []
with tempfile.TemporaryFile("w") as log:
    for _ in range(STEPS):
        relax[N // 256, 256](field, probes)
        readings = probes.copy_to_host()
        started = time.perf_counter()
        np.savetxt(log, readings)  # costly
        spent.append(time.perf_counter() - started)
print("PLANTED", np.mean(spent[1:]))
