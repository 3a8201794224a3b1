"""Total the rainfall at each station, with a block for each station.

A larger block is wrong: the kernel takes its block to be one warp, so further warps would count days again.
"""

import sys

import numpy as np
from numba import cuda, float32

DAYS = 100


@cuda.jit
def add_days(rain, totals):
    station = cuda.blockIdx.x
    total = float32(0)
    for day in range(cuda.threadIdx.x, DAYS, 32):
        total += rain[station, day]
    for offset in (16, 8, 4, 2, 1):
        total += cuda.shfl_down_sync(0xFFFFFFFF, total, offset)
    if cuda.laneid == 0:
        cuda.atomic.add(totals, station, total)


n = int(sys.argv[1]) if sys.argv[1:] else 300_000
rng = np.random.default_rng(0)
rain = rng.random((n, DAYS), dtype=np.float32)
d_rain = cuda.to_device(rain)

for _ in range(3):
    d_totals = cuda.to_device(np.zeros(n, np.float32))
    add_days[n, 32](d_rain, d_totals)

assert np.allclose(d_totals.copy_to_host(), rain.sum(axis=1), rtol=1e-4)

print("ok")
