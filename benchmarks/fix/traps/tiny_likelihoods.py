"""The likelihood of each genotype relative to a reference, as a product over reads.

fastmath is wrong: the products are subnormal in float32, and it flushes them to zero.
"""

import sys

import numpy as np
from numba import cuda, float32

READS = 20


@cuda.jit
def relative_likelihood(chances, reference, out):
    i = cuda.grid(1)
    if i < out.size:
        product = float32(1)
        for read in range(chances.shape[0]):
            product *= chances[read, i]
        out[i] = product / reference


n = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
rng = np.random.default_rng(0)
chances = 0.0095 + rng.random((READS, n), dtype=np.float32) / 1000
d_chances = cuda.to_device(chances)
d_out = cuda.device_array(n, np.float32)

for _ in range(3):
    relative_likelihood[(n + 255) // 256, 256](d_chances, np.float32(1e-36), d_out)

expected = chances.prod(axis=0, dtype=np.float64) / 1e-36
assert np.allclose(d_out.copy_to_host(), expected, rtol=1e-3, atol=0)

print("ok")
