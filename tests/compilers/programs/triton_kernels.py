"""Triton kernels as people write them. The tests compile them without a GPU."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def col_softmax(x_ptr, y_ptr, n_rows, n_cols, BLOCK: tl.constexpr):
    col = tl.program_id(0)
    rows = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + rows * n_cols + col, mask=rows < n_rows, other=-float("inf"))
    e = tl.exp(x - tl.max(x, 0))
    tl.store(y_ptr + rows * n_cols + col, e / tl.sum(e, 0), mask=rows < n_rows)


@triton.jit
def mean_of(values, count):
    return tl.sum(values, 0) / count


@triton.jit
def layer_norm(x_ptr, weight_ptr, y_ptr, width, BLOCK: tl.constexpr):
    start = tl.program_id(0) * width
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for offset in range(0, width, BLOCK):
        columns = offset + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + start + columns, columns < width, 0.0).to(tl.float32)
        sums += x
        squares += x * x
    mean = mean_of(sums, width)
    scale = 1 / tl.sqrt(mean_of(squares, width) - mean * mean + 1e-5)
    for offset in range(0, width, BLOCK):
        columns = offset + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + start + columns, columns < width, 0.0).to(tl.float32)
        weight = tl.load(weight_ptr + columns, columns < width)
        tl.store(y_ptr + start + columns, (x - mean) * scale * weight, columns < width)


@triton.jit
def gelu(x_ptr, y_ptr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + places)
    tl.store(y_ptr + places, 0.5 * x * (1 + libdevice.erf(0.70710678 * x)))


@triton.jit
def scale_rows(x_ptr, scale_ptr, y_ptr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scale = tl.load(scale_ptr + places // 128, eviction_policy="evict_last")
    tl.store(y_ptr + places, tl.load(x_ptr + places) * scale + 1)


@triton.jit
def embed(index_ptr, table_ptr, y_ptr, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(index_ptr + places // 128, places < count, eviction_policy="evict_last")
    tl.store(y_ptr + places, tl.load(table_ptr + 128 * row + places % 128, places < count), places < count)
