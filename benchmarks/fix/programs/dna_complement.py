"""The complement of a DNA strand, with A, C, G and T stored as 0 to 3."""

import sys

import numpy as np
from numba import cuda


@cuda.jit(device=True)
def pair_of(base):
    return 3 - base


@cuda.jit
def complement(strand, out):
    i = cuda.grid(1)
    if i < strand.size:
        out[i] = pair_of(strand[i])


n = int(sys.argv[1]) if sys.argv[1:] else 100_000_000
rng = np.random.default_rng(0)
strand = rng.integers(0, 4, n, dtype=np.uint8)
d_strand = cuda.to_device(strand)
d_out = cuda.device_array_like(strand)
threads = 128
blocks = (n + threads - 1) // threads

for _ in range(3):
    complement[blocks, threads](d_strand, d_out)

assert np.array_equal(d_out.copy_to_host(), 3 - strand)

print("ok")
