"""Ten small programs about grids, images and matrices."""

import math

import numpy as np
from common import blocks, integers, run_programs, size, uniform, zeros
from numba import cuda, float32

TILE = 16


@cuda.jit
def diffuse(u, new, alpha):
    i, j = cuda.grid(2)
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        new[i, j] = u[i, j] + alpha * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])


def heat_equation():
    n = size(2560, 16)
    u, new = uniform((n, n), np.float64), zeros((n, n), np.float64)
    for _ in range(2):
        diffuse[(n // 16, n // 16), (16, 16)](u, new, 0.2)
        u, new = new, u


@cuda.jit
def propagate(now, before, speed):
    z, y, x = cuda.grid(3)
    nx, ny, nz = now.shape
    if 0 < x < nx - 1 and 0 < y < ny - 1 and 0 < z < nz - 1:
        laplacian = now[x - 1, y, z] + now[x + 1, y, z] + now[x, y - 1, z] + now[x, y + 1, z]
        laplacian += now[x, y, z - 1] + now[x, y, z + 1] - float32(6) * now[x, y, z]
        before[x, y, z] = float32(2) * now[x, y, z] - before[x, y, z] + speed[x, y, z] * laplacian


def wave_3d():
    n = size(224, 8)
    now, before, speed = uniform((n, n, n)), zeros((n, n, n)), uniform((n, n, n))
    for _ in range(2):
        propagate[(blocks(n, 32), n // 4, n // 2), (32, 4, 2)](now, before, speed)


@cuda.jit
def multiply_tiles(a, b, c):
    tile_a = cuda.shared.array((TILE, TILE), float32)
    tile_b = cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        tile_a[ty, tx] = a[row, start + tx]
        tile_b[ty, tx] = b[start + ty, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        cuda.syncthreads()
    c[row, column] = total


def tiled_product():
    n = size(1024, 16)
    a, b, c = uniform((n, n)), uniform((n, n)), zeros((n, n))
    for _ in range(2):
        multiply_tiles[(n // TILE, n // TILE), (TILE, TILE)](a, b, c)


@cuda.jit
def multiply_naively(a, b, c):
    i, j = cuda.grid(2)
    if i < c.shape[0] and j < c.shape[1]:
        c[i, j] = 0
        for k in range(a.shape[1]):
            c[i, j] += a[i, k] * b[k, j]


def naive_product():
    n, inner = size(768, 16), size(128, 4)
    a, b, c = uniform((n, inner)), uniform((inner, n)), zeros((n, n))
    for _ in range(2):
        multiply_naively[(n // 16, n // 16), (16, 16)](a, b, c)


@cuda.jit
def escape_times(image, limit):
    x, y = cuda.grid(2)
    if y < image.shape[0] and x < image.shape[1]:
        c = complex(-2 + 3 * x / image.shape[1], -1.2 + 2.4 * y / image.shape[0])
        z, n = 0j, 0
        while n < limit and z.real * z.real + z.imag * z.imag < 4:
            z = z * z + c
            n += 1
        image[y, x] = n


def mandelbrot():
    n = size(2048, 32)
    image = zeros((n, n), np.int32)
    for _ in range(2):
        escape_times[(n // 32, n // 8), (32, 8)](image, size(200, 8))


@cuda.jit
def median_of_nine(image, out):
    x, y = cuda.grid(2)
    if not (0 < y < image.shape[0] - 1 and 0 < x < image.shape[1] - 1):
        return
    window = cuda.local.array(9, float32)
    for n in range(9):
        value = image[y + n // 3 - 1, x + n % 3 - 1]
        k = n
        while k > 0 and window[k - 1] > value:
            window[k] = window[k - 1]
            k -= 1
        window[k] = value
    out[y, x] = window[4]


def median_filter():
    n = size(2048, 16)
    image, out = uniform((n, n)), zeros((n, n))
    for _ in range(2):
        median_of_nine[(n // 16, n // 16), (16, 16)](image, out)


@cuda.jit
def life_step(board, new):
    x, y = cuda.grid(2)
    rows, columns = board.shape
    if y < rows and x < columns:
        alive = -board[y, x]
        for dy in range(-1, 2):
            for dx in range(-1, 2):
                alive += board[(y + dy) % rows, (x + dx) % columns]
        if alive == 3 or (alive == 2 and board[y, x] == 1):
            new[y, x] = 1
        else:
            new[y, x] = 0


def game_of_life():
    n = size(4096, 32)
    board, new = integers(2, (n, n), np.int8), zeros((n, n), np.int8)
    for _ in range(2):
        life_step[(n // 32, n // 8), (32, 8)](board, new)


@cuda.jit
def back_project(sinogram, image):
    x, y = cuda.grid(2)
    n = image.shape[0]
    if x < n and y < n:
        total = 0.0
        for view in range(sinogram.shape[0]):
            angle = math.pi * view / sinogram.shape[0]
            detector = int((x - n / 2) * math.cos(angle) + (y - n / 2) * math.sin(angle) + sinogram.shape[1] / 2)
            if 0 <= detector < sinogram.shape[1]:
                total += sinogram[view, detector]
        image[y, x] = total


def tomography():
    n = size(768, 16)
    sinogram, image = uniform((size(90, 4), n)), zeros((n, n))
    for _ in range(2):
        back_project[(n // 16, n // 16), (16, 16)](sinogram, image)


@cuda.jit
def softmax_rows(scores, out):
    row = cuda.grid(1)
    if row < scores.shape[0]:
        largest = scores[row, 0]
        for k in range(1, scores.shape[1]):
            largest = max(largest, scores[row, k])
        total = float32(0)
        for k in range(scores.shape[1]):
            out[row, k] = math.exp(scores[row, k] - largest)
            total += out[row, k]
        for k in range(scores.shape[1]):
            out[row, k] /= total


def softmax():
    shape = size((2**18, 32), (64, 4))
    scores, out = uniform(shape), zeros(shape)
    for _ in range(2):
        softmax_rows[blocks(shape[0], 128), 128](scores, out)


@cuda.jit
def dot_by_warps(a, b, result):
    total = 0.0
    for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
        total += a[i] * b[i]
    offset = 16
    while offset > 0:
        total += cuda.shfl_down_sync(0xFFFFFFFF, total, offset)
        offset //= 2
    if cuda.laneid == 0:
        cuda.atomic.add(result, 0, total)


def dot_product():
    n = size(2**24, 512)
    a, b, result = uniform(n), uniform(n), zeros(1, np.float64)
    for _ in range(2):
        dot_by_warps[size(1024, 1), 256](a, b, result)


if __name__ == "__main__":
    run_programs(
        heat_equation, wave_3d, tiled_product, naive_product, mandelbrot, median_filter, game_of_life, tomography,
        softmax, dot_product,
    )  # fmt: skip
