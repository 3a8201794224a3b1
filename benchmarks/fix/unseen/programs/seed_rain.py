"""Seeds that fall on each plot of a meadow, from parent plants with a fat-tailed dispersal kernel."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 100_000  # plots
PARENTS = 1000
BLOCK = 128


@cuda.jit
def disperse(plots, parents, rain):
    i = cuda.grid(1)
    if i < rain.size:
        rain[i] = 0
        for j in range(parents.shape[0]):
            dx = plots[i, 0] - parents[j, 0]
            dy = plots[i, 1] - parents[j, 1]
            spread = parents[j, 2] + dx * dx + dy * dy
            rain[i] += parents[j, 3] * parents[j, 2] / (spread * spread)


rng = np.random.default_rng(10)
plots = rng.uniform(0, 200, (n, 2)).astype(np.float32)
# x, y, squared dispersal distance, seeds
parents = rng.uniform([0, 0, 20, 50], [200, 200, 90, 400], (min(n, PARENTS), 4)).astype(np.float32)
d_plots = cuda.to_device(plots)
d_rain = cuda.device_array(n, np.float32)
for _season in range(3):
    parents[:, 3] *= 1.1
    disperse[(n + BLOCK - 1) // BLOCK, BLOCK](d_plots, cuda.to_device(parents), d_rain)

rain = d_rain.copy_to_host()
for i in (0, n // 2, n - 1):
    spread = parents[:, 2] + np.sum((plots[i] - parents[:, :2]) ** 2, axis=1)
    assert np.isclose(rain[i], np.sum(parents[:, 3] * parents[:, 2] / spread**2), rtol=1e-4)
print("ok")
