"""Balance a Hi-C contact map and make it symmetric, a tile at a time."""

import sys

import numpy as np
from numba import cuda, float32

n = int(sys.argv[1]) if sys.argv[1:] else 5000  # genomic bins
TILE = 32


@cuda.jit
def symmetrise(contacts, bias, balanced):
    mirror = cuda.shared.array(shape=(TILE, TILE), dtype=float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    bins = contacts.shape[0]
    if left + ty < bins and top + tx < bins:
        mirror[ty, tx] = contacts[left + ty, top + tx]
    cuda.syncthreads()
    i, j = top + ty, left + tx
    if i < bins and j < bins:
        balanced[i, j] = (contacts[i, j] + mirror[tx, ty]) * bias[i] * bias[j]


rng = np.random.default_rng(6)
contacts = rng.random((n, n), dtype=np.float32)
bias = rng.uniform(0.5, 1.5, n).astype(np.float32)
d_contacts, d_bias = cuda.to_device(contacts), cuda.to_device(bias)
d_balanced = cuda.device_array_like(contacts)
tiles = -(-n // TILE)
for _ in range(3):
    symmetrise[(tiles, tiles), (TILE, TILE)](d_contacts, d_bias, d_balanced)

balanced = d_balanced.copy_to_host()
for i in (0, 33, n // 2, n - 1):
    assert np.allclose(balanced[i], (contacts[i] + contacts[:, i]) * bias[i] * bias, rtol=1e-5)
print("ok")
