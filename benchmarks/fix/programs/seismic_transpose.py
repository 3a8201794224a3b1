"""Turn seismic traces into time slices, a tile at a time."""

import sys

import numpy as np
from numba import cuda, float32

TILE = 32


@cuda.jit
def transpose(traces, slices):
    tile = cuda.shared.array((32, 32), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    for row in range(ty, TILE, 8):
        if top + row < traces.shape[0] and left + tx < traces.shape[1]:
            tile[row, tx] = traces[top + row, left + tx]
    cuda.syncthreads()
    for row in range(ty, TILE, 8):
        if left + row < slices.shape[0] and top + tx < slices.shape[1]:
            slices[left + row, top + tx] = tile[tx, row]


n = int(sys.argv[1]) if sys.argv[1:] else 6000
rng = np.random.default_rng(0)
traces = rng.random((n, n), dtype=np.float32)
d_traces = cuda.to_device(traces)
d_slices = cuda.device_array_like(traces)
tiles = (n + TILE - 1) // TILE

for _ in range(3):
    transpose[(tiles, tiles), (TILE, 8)](d_traces, d_slices)

assert np.array_equal(d_slices.copy_to_host(), traces.T)

print("ok")
