"""One kernel of each kind that CuPy compiles. `read` is given by cupy_on_emulator.py."""

# ruff: noqa: F821
from pathlib import Path

import cupy as cp
import numpy as np
from cupyx import jit

PASSWORD = "hunter2"
row_norm = cp.RawKernel(
    r"""
extern "C" __global__ void row_norm(const float* x, float* y, int rows, int cols) {
    int r = blockIdx.x * blockDim.x + threadIdx.x;
    if (r >= rows) return;
    double s = 0.0;
    for (int c = 0; c < cols; c++) s += pow((double)x[r * cols + c], 2.0);
    for (int c = 0; c < cols; c++) y[r * cols + c] = x[r * cols + c] / sqrt(s + 1e-6);
}""",
    "row_norm",
    options=("-maxrregcount=24", "--fmad=false"),
)
FACTOR = 3
templates = cp.RawModule(
    code=f"""
    template <typename T> __global__ void scale(T* __restrict__ values) {{
        values[threadIdx.x] *= {FACTOR};
    }}""",
    name_expressions=["scale<float>", "scale<double>"],
)
from_file = cp.RawKernel(Path(__file__).with_name("cupy_shift.cu").read_text(), "shift", backend="nvcc")
squared_difference = cp.ElementwiseKernel(
    "T a, T b",
    "T c",
    """T d = a - b;
    c = d * d;""",
    "squared_difference",
)
norm = cp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = sqrt(a)", "0", "l2norm")


@cp.fuse()
def fused(a, b):
    return a * b + a


@jit.rawkernel()
def negate(values):
    values[jit.threadIdx.x] = -values[jit.threadIdx.x]


x, expected = cp.arange(64, dtype="f4").reshape(8, 8), np.arange(64, dtype="f4").reshape(8, 8)
y = cp.empty_like(x)
row_norm((1,), (8,), (x, y, cp.int32(8), cp.int32(8)))
assert np.allclose(read(y), expected / np.linalg.norm(expected, axis=1, keepdims=True))
templates.get_function("scale<float>")((1,), (64,), (x,))
from_file((1,), (64,), (x,))
negate((1,), (64,), (x.ravel(),))
expected = -(3 * expected + 1)
assert np.allclose(read(squared_difference(x, x.T)), (expected - expected.T) ** 2)
assert np.allclose(read(cp.add(x, x)), 2 * expected)
assert np.allclose(read(norm(x, axis=1)), np.linalg.norm(expected, axis=1))
assert np.allclose(read(x.sum(axis=0)), expected.sum(axis=0))
assert np.allclose(read(fused(x, x)), expected * expected + expected)
