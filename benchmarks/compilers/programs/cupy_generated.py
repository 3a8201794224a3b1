"""Six kernels that CuPy generates, each checked against NumPy."""

import cupy as cp
import numpy as np
from cupyx import jit

LAUNCHES = 3
rng = np.random.default_rng(0)

huber_loss = cp.ElementwiseKernel(
    "T x, T y, T delta",
    "T loss",
    """
    T error = abs(x - y);
    loss = error < delta ? error * error / 2 : delta * (error - delta / 2);
    """,
    "huber_loss",
)
column_norms = cp.ReductionKernel("T x", "T norm", "x * x", "a + b", "norm = sqrt(a)", "0", "column_norms")


@cp.fuse(kernel_name="damped_wave")
def damped_wave(t, rate):
    return cp.exp(-rate * t) * cp.cos(t)


@jit.rawkernel()
def moving_average(signal, out, n):
    i = jit.blockIdx.x * jit.blockDim.x + jit.threadIdx.x
    if i < n:
        out[i] = (signal[i] + signal[i + 1] + signal[i + 2]) / 3


def smooth(signal):
    n = signal.size - 2
    out = cp.empty(n, cp.float32)
    moving_average(((n + 255) // 256,), (256,), (signal, out, np.uint32(n)))
    return out


def check(function, inputs, expected):
    arrays = [cp.asarray(array) for array in inputs]
    for _ in range(LAUNCHES):
        out = function(*arrays)
    assert np.allclose(out.get(), expected, rtol=1e-3, atol=1e-5)


x, y = rng.random((2, 4096, 2048), np.float32)
error, signal = abs(x - y), x.ravel()
check(lambda x, y: huber_loss(x, y, np.float32(0.5)), [x, y], np.where(error < 0.5, error**2 / 2, (error - 0.25) / 2))
check(lambda x: column_norms(x, axis=0), [x], np.linalg.norm(x, axis=0))
check(damped_wave, [x, y], np.exp(-y * x) * np.cos(x))
check(smooth, [signal], (signal[:-2] + signal[1:-1] + signal[2:]) / 3)
check(lambda x, row: x.T + row, [x, y[:, 0].copy()], x.T + y[:, 0])  # a ufunc, on a strided and a broadcast array
order = rng.permutation(len(x))
check(lambda x, order: cp.take(x, order, axis=0), [x, order], x[order])
print("CHECKED 6")
