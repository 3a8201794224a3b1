"""Triton kernels as people write them. The tests compile them without a GPU."""

import triton
import triton.language as tl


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
