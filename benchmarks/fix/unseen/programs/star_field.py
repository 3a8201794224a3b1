"""A synthetic telescope image: stars with a Moffat point spread function on a flat sky."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 1200  # pixels a side
STARS = 60
SEEING = 3.2  # pixels
SKY = 12.0


@cuda.jit(device=True)
def moffat(dx, dy):
    return (1.0 + (dx**2 + dy**2) / SEEING**2) ** -2.5


@cuda.jit
def render(stars, image):
    col, row = cuda.grid(2)
    if row >= image.shape[0] or col >= image.shape[1]:
        return
    counts = SKY
    for k in range(stars.shape[0]):
        counts += stars[k, 2] * moffat(col - stars[k, 0], row - stars[k, 1])
    image[row, col] = counts


rng = np.random.default_rng(3)
stars = (rng.random((STARS, 3)) * [n, n, 5000]).astype(np.float32)  # x, y, peak
d_stars = cuda.to_device(stars)
d_image = cuda.device_array((n, n), np.float32)
side = (n + 15) // 16
for _ in range(3):
    render[(side, side), (16, 16)](d_stars, d_image)

image = d_image.copy_to_host()
for row in (0, n // 3, n - 1):
    r2 = (np.arange(n)[:, None] - stars[:, 0]) ** 2 + (row - stars[:, 1]) ** 2
    assert np.allclose(image[row], SKY + (1 + r2 / SEEING**2) ** -2.5 @ stars[:, 2], rtol=1e-4)
print("ok")
