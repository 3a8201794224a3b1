"""A tiny Numba kernel, whose launch shows that the compiler and a device work."""

from typing import Any

import numpy as np
from numba import cuda

from workbench.model.errors import DeviceError

THREADS = 32


def _number(out: Any) -> None:
    out[cuda.threadIdx.x] = cuda.threadIdx.x + 1


def launch_probe_kernel() -> None:
    """Launch the kernel, and raise `DeviceError` if its results are wrong."""
    out = cuda.to_device(np.zeros(THREADS, np.int32))
    cuda.jit(_number)[1, THREADS](out)
    if out.copy_to_host().tolist() != list(range(1, THREADS + 1)):
        raise DeviceError("the test kernel gave wrong results")
