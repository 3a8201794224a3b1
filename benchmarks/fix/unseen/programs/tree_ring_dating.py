"""Cross-date timber samples: find where each one's ring widths best fit a master chronology."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 30_000  # samples
RINGS, YEARS = 32, 160


@cuda.jit
def best_fit(widths, master, start_year):
    s = cuda.grid(1)
    if s < widths.shape[0]:
        least, best = np.float32(np.inf), 0
        for year in range(YEARS - RINGS + 1):
            misfit = np.float32(0)
            for r in range(RINGS):
                misfit += abs(widths[s, r] - master[year + r])
            if misfit < least:
                least, best = misfit, year
        start_year[s] = best


rng = np.random.default_rng(8)
master = rng.uniform(0.5, 3.0, YEARS).astype(np.float32)
true_start = rng.integers(0, YEARS - RINGS + 1, n)
widths = master[true_start[:, None] + np.arange(RINGS)] + rng.uniform(-0.1, 0.1, (n, RINGS)).astype(np.float32)

d_widths, d_master = cuda.to_device(widths), cuda.to_device(master)
d_start = cuda.device_array(n, np.int32)
threads_per_block = 2
blocks_per_grid = (n + threads_per_block - 1) // threads_per_block
for _ in range(3):
    best_fit[blocks_per_grid, threads_per_block](d_widths, d_master, d_start)

assert np.array_equal(d_start.copy_to_host(), true_start)
print("ok")
