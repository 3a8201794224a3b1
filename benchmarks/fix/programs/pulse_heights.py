"""The spectrum of a detector's pulse heights."""

import sys

import numpy as np
from numba import cuda

CHANNELS = 128


@cuda.jit
def histogram(heights, counts):
    for i in range(cuda.grid(1), heights.size, cuda.gridsize(1)):
        channel = heights[i] // 32
        cuda.atomic.add(counts, channel, 1)


n = int(sys.argv[1]) if sys.argv[1:] else 8_000_000
rng = np.random.default_rng(0)
heights = rng.normal(2000, 400, n).clip(0, 4095).astype(np.int32)
d_heights = cuda.to_device(heights)
blocks = min((n + 255) // 256, 1024)

for _ in range(3):
    d_counts = cuda.to_device(np.zeros(CHANNELS, np.int32))
    histogram[blocks, 256](d_heights, d_counts)

expected = np.bincount(heights // 32, minlength=CHANNELS)
assert np.array_equal(d_counts.copy_to_host(), expected)

print("ok")
