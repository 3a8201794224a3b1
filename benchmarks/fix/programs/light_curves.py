"""Calibrate the light curves of stars with a gain and a dark level for each star."""

import math
import sys

import numpy as np
from numba import cuda

FRAMES = 64


@cuda.jit
def calibrate(raw, gain, dark, exposure, flux):
    star = cuda.grid(1)
    if star < raw.shape[1]:
        for frame in range(raw.shape[0]):
            flux[frame, star] = (raw[frame, star] - dark[star]) * math.exp(gain[star]) / exposure[star]


n = int(sys.argv[1]) if sys.argv[1:] else 400_000
rng = np.random.default_rng(0)
raw = rng.random((FRAMES, n), dtype=np.float32)
gain, dark, exposure = rng.random((3, n), dtype=np.float32) + 1
arrays = [cuda.to_device(array) for array in (raw, gain, dark, exposure)]
d_flux = cuda.device_array_like(raw)

for _ in range(3):
    calibrate[(n + 127) // 128, 128](*arrays, d_flux)

assert np.allclose(d_flux.copy_to_host(), (raw - dark) * np.exp(gain) / exposure, rtol=1e-4)

print("ok")
