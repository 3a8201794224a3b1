"""A copy with narrow or wide elements, from the start of an array or from further on."""

import numpy as np
from numba import cuda

import workbench

BLOCK = 256


@cuda.jit
def copy(out, values):
    i = cuda.grid(1)
    if i < out.size:
        out[i] = values[i]


@workbench.study(problem={"n": [2**24], "dtype": ["float32", "float64"], "offset": [0]}, emulated={"n": [2**12]})
def widths(n, dtype, offset):
    values, out = np.arange(n + offset).astype(dtype), cuda.device_array(n, dtype)
    copy[-(-n // BLOCK), BLOCK](out, cuda.to_device(values)[offset:])
    np.testing.assert_array_equal(out.copy_to_host()[::101], values[offset::101])
