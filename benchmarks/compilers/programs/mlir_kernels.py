"""Six kernels for numba-cuda-mlir, each checked against NumPy. `--tiny` suits the emulator."""

import math
import sys

import numpy as np
from numba_cuda_mlir import cuda

TINY = "--tiny" in sys.argv
LAUNCHES = 3
TILE = 16
rng = np.random.default_rng(0)


@cuda.jit
def heat_step(plate, out):
    x, y = cuda.grid(2)
    if 0 < x < plate.shape[1] - 1 and 0 < y < plate.shape[0] - 1:
        out[y, x] = np.float32(0.25) * (plate[y - 1, x] + plate[y + 1, x] + plate[y, x - 1] + plate[y, x + 1])


@cuda.jit
def naive_transpose(matrix, out):
    x, y = cuda.grid(2)
    if x < matrix.shape[1] and y < matrix.shape[0]:
        out[x, y] = matrix[y, x]


@cuda.jit
def tiled_product(a, b, out):
    a_tile = cuda.shared.array((TILE, TILE), np.float32)
    b_tile = cuda.shared.array((TILE, TILE), np.float32)
    x, y = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[ty, tx] = a[y, start + tx]
        b_tile[ty, tx] = b[start + ty, x]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()
    out[y, x] = total


@cuda.jit
def kernel_density(points, samples, out):
    i = cuda.grid(1)
    if i < points.size:
        total = 0.0
        for j in range(samples.size):
            distance = points[i] - samples[j]
            total += math.exp(-0.5 * distance * distance)
        out[i] = total


@cuda.jit
def table_lookup(table, keys, out):
    i = cuda.grid(1)
    if i < keys.size:
        out[i] = table[keys[i]]


@cuda.jit
def block_sums(values, out):
    partial = cuda.shared.array(256, np.float32)
    t = cuda.threadIdx.x
    partial[t] = values[cuda.grid(1)]
    cuda.syncthreads()
    half = 128
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        out[cuda.blockIdx.x] = partial[0]


def check(kernel, grid, block, inputs, expected):
    arrays = [cuda.to_device(array) for array in inputs]
    out = cuda.to_device(np.zeros(expected.shape, expected.dtype))
    for _ in range(LAUNCHES):
        kernel[grid, block](*arrays, out)
    assert np.allclose(out.copy_to_host(), expected, rtol=1e-4)


side = 64 if TINY else 3072
plate = rng.random((side, side), np.float32)
smoothed = np.zeros_like(plate)
smoothed[1:-1, 1:-1] = 0.25 * (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:])
check(heat_step, (side // 32, side // 8), (32, 8), [plate], smoothed)
check(naive_transpose, (side // 32, side // 8), (32, 8), [plate], plate.T)
check(block_sums, plate.size // 256, 256, [plate.ravel()], plate.reshape(-1, 256).sum(1))

side = 32 if TINY else 640
a, b = rng.random((2, side, side), np.float32)
check(tiled_product, (side // TILE, side // TILE), (TILE, TILE), [a, b], a @ b)

points, samples = rng.random(256 if TINY else 2**18), rng.random(64)
density = sum(np.exp(-0.5 * (points - sample) ** 2) for sample in samples)
check(kernel_density, points.size // 256, 256, [points, samples], density)

table = rng.random(1024 if TINY else 2**22, np.float32)
keys = rng.integers(0, table.size, table.size, np.int32)
check(table_lookup, keys.size // 256, 256, [table, keys], table[keys])
print("CHECKED 6")
