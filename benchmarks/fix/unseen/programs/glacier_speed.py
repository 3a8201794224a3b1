"""Surface speed of an ice sheet, by the shallow ice approximation and Glen's flow law."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 3500  # cells a side
SPACING = 500.0  # m
SOFTNESS = 7.6e-2  # per year and MPa cubed
WEIGHT = 8.99e-3  # MPa for each metre of ice


@cuda.jit
def surface_speed(surface, thickness, speed, ny, nx):
    cell = cuda.grid(1)
    x = cell // ny
    y = cell % ny
    if 0 < x < nx - 1 and 0 < y < ny - 1:
        east = (surface[y, x + 1] - surface[y, x - 1]) / (2 * SPACING)
        north = (surface[y + 1, x] - surface[y - 1, x]) / (2 * SPACING)
        stress = WEIGHT * thickness[y, x] * (east**2 + north**2) ** 0.5
        speed[y, x] = 0.5 * SOFTNESS * stress**3.0 * thickness[y, x]


ny, nx = n, n + 7
rng = np.random.default_rng(7)
thickness = 900 + 40 * rng.random((ny, nx), dtype=np.float32)
surface = thickness + 200 * rng.random((ny, nx), dtype=np.float32)
d_surface, d_thickness = cuda.to_device(surface), cuda.to_device(thickness)
d_speed = cuda.to_device(np.zeros_like(surface))
for _ in range(3):
    surface_speed[(ny * nx + 255) // 256, 256](d_surface, d_thickness, d_speed, ny, nx)

speed = d_speed.copy_to_host()
for y in (1, ny // 2, ny - 2):
    north, east = np.gradient(surface[y - 1 : y + 2].astype(float), SPACING)
    stress = WEIGHT * thickness[y] * np.hypot(east[1], north[1])
    assert np.allclose(speed[y, 1:-1], (0.5 * SOFTNESS * stress**3 * thickness[y])[1:-1], rtol=1e-4)
print("ok")
