"""A CuPy loop designs its filter with NumPy in every step. It needs a GPU, even with `--tiny`."""

import sys
import time

import cupy as cp
import numpy as np

STEPS, N = (3, 256) if "--tiny" in sys.argv else (300, 2**22)


signal = cp.ones(N, cp.float32)
design = np.random.default_rng(0).random((4000, 32))
spent = []
for step in range(STEPS):
    started = time.perf_counter()
    taps = np.polynomial.chebyshev.chebval(np.cos(design + step), np.ones(12)).mean(axis=0)  # costly
    spent.append(time.perf_counter() - started)
    signal *= np.float32(0.5)
    signal += np.float32(taps[0])
cp.cuda.Device().synchronize()
print("PLANTED", np.mean(spent[1:]))
