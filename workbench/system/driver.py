"""What this machine has, found without starting CUDA."""

import ctypes


def driver_present() -> bool:
    """Whether NVIDIA's driver is installed. It may still have no usable GPU."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True
