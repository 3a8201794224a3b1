"""The variance of each barometer's readings, in one pass.

Summing in float32 is wrong: the variance is the small difference of two large sums, which need float64.
"""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def variance(readings, out):
    station = cuda.grid(1)
    count = readings.shape[0]
    if station < out.size:
        total = squares = 0.0
        for t in range(count):
            value = np.float64(readings[t, station])
            total += value
            squares += value * value
        out[station] = squares / count - (total / count) ** 2


n = int(sys.argv[1]) if sys.argv[1:] else 600_000
rng = np.random.default_rng(0)
readings = 101_325 + 10 * rng.random((64, n), dtype=np.float32)
d_readings = cuda.to_device(readings)
d_out = cuda.device_array(n, np.float32)

for _ in range(3):
    variance[(n + 255) // 256, 256](d_readings, d_out)

expected = readings[:, -1000:].var(axis=0, dtype=np.float64)
assert np.allclose(d_out.copy_to_host()[-1000:], expected, rtol=1e-3)

print("ok")
