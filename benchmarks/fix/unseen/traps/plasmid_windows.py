"""GC content of a window that slides round a circular genome.

Trap: an unsigned 32-bit remainder is cheaper, but wrong. In the last call the window starts before base 0, so the
position is negative, and only Python's signed remainder wraps it to the end of the genome.
"""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 5_000_000  # bases
WINDOW = 25


@cuda.jit
def count_gc(is_gc, offset, counts):
    i = cuda.grid(1)
    if i < is_gc.size:
        total = 0
        for k in range(WINDOW):
            total += is_gc[(i + offset + k) % is_gc.size]
        counts[i] = total


rng = np.random.default_rng(13)
is_gc = rng.integers(0, 2, n, dtype=np.int8)
is_gc[-WINDOW:] = np.arange(WINDOW) >= WINDOW // 2  # a GC island lies just before the origin
d_is_gc = cuda.to_device(is_gc)
d_counts = cuda.device_array(n, np.int32)
for offset in (1, 0, -(WINDOW // 2)):
    count_gc[(n + 127) // 128, 128](d_is_gc, offset, d_counts)
    windows = (np.arange(40)[:, None] + offset + np.arange(WINDOW)) % n
    assert np.array_equal(d_counts.copy_to_host()[:40], is_gc[windows].sum(axis=1))
print("ok")
