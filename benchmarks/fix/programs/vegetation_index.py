"""The normalised difference vegetation index of a satellite image."""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def ndvi(red, infrared, out):
    height, width = out.shape
    pixel = cuda.grid(1)
    if pixel >= height * width:
        return
    y = pixel % height
    x = pixel // height
    out[y, x] = (infrared[y, x] - red[y, x]) / (infrared[y, x] + red[y, x])


n = int(sys.argv[1]) if sys.argv[1:] else 4096
rng = np.random.default_rng(0)
red = rng.random((n, n + 16), dtype=np.float32) + 1
infrared = rng.random(red.shape, dtype=np.float32) + 1
d_red, d_infrared = cuda.to_device(red), cuda.to_device(infrared)
d_out = cuda.device_array_like(red)

for _ in range(3):
    ndvi[(red.size + 255) // 256, 256](d_red, d_infrared, d_out)

assert np.allclose(d_out.copy_to_host(), (infrared - red) / (infrared + red), atol=1e-5)

print("ok")
