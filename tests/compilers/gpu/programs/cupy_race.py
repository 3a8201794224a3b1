"""Reverses each block's values through shared memory, with no barrier."""

import cupy as cp
import numpy as np

SOURCE = r"""
extern "C" __global__ void reverse(float* values) {
    __shared__ float tile[256];
    tile[threadIdx.x] = values[blockIdx.x * 256 + threadIdx.x];
    values[blockIdx.x * 256 + threadIdx.x] = tile[255 - threadIdx.x];
}"""

values = cp.asarray(np.arange(1024, dtype=np.float32))
cp.RawKernel(SOURCE, "reverse")((4,), (256,), (values,))
values.get()
