"""Fold chunks of a long radio recording: give each sample its place in the pulsar's period.

A 32-bit index is wrong: the last chunk starts beyond sample 2**32, though the early ones are well under 2**31.
"""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def fold(first, period, phases):
    i = cuda.grid(1)
    if i < phases.size:
        sample = first + i
        phases[i] = sample % period


n = int(sys.argv[1]) if sys.argv[1:] else 20_000_000
period = 33_391
d_phases = cuda.device_array(n, np.int32)
threads = 256
blocks = (n + threads - 1) // threads
some = np.linspace(0, n - 1, 40).astype(np.int64)
for first in (0, 1_000_000, 2_000_000, 5_000_000_000):
    fold[blocks, threads](first, period, d_phases)
    phases = d_phases.copy_to_host()
    assert np.array_equal(phases[some], (first + some) % period)

print("ok")
