"""The products of all pairs of spectra."""

import sys

import numpy as np
from numba import cuda, float32


@cuda.jit
def gram(spectra, out):
    j, i = cuda.grid(2)
    count, bands = spectra.shape
    total = float32(0)
    if i < count and j < count:
        for k in range(bands):
            total += spectra[i, k] * spectra[j, k]
        out[i, j] = total


n = int(sys.argv[1]) if sys.argv[1:] else 1024
rng = np.random.default_rng(0)
spectra = rng.random((n, n // 2), dtype=np.float32)
d_spectra = cuda.to_device(spectra)
d_out = cuda.device_array((n, n), np.float32)
side = (n + 15) // 16

for _ in range(3):
    gram[(side, side), (16, 16)](d_spectra, d_out)

assert np.allclose(d_out.copy_to_host(), spectra @ spectra.T, rtol=1e-4)

print("ok")
