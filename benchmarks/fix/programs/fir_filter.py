"""A moving-window filter over an audio signal."""

import sys

import numpy as np
from numba import cuda

TAPS = 63


@cuda.jit
def convolve(signal, taps, out):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = 0
        for k in range(TAPS):
            out[i] += taps[k] * signal[i + k]


n = int(sys.argv[1]) if sys.argv[1:] else 4_000_000
rng = np.random.default_rng(0)
signal = rng.random(n + TAPS - 1, dtype=np.float32)
taps = np.hamming(TAPS).astype(np.float32)
d_signal, d_taps = cuda.to_device(signal), cuda.to_device(taps)
d_out = cuda.device_array(n, np.float32)

for _ in range(3):
    convolve[(n + 255) // 256, 256](d_signal, d_taps, d_out)

assert np.allclose(d_out.copy_to_host(), np.correlate(signal, taps), rtol=1e-4)

print("ok")
