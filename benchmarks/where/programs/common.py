"""What the scripts in this folder share. `--tiny` shrinks their programs for the emulator."""

import sys
import traceback

import numpy as np
from numba import cuda

rng = np.random.default_rng(0)


def size(real, tiny):
    return tiny if "--tiny" in sys.argv else real


def zeros(shape, dtype=np.float32):
    return cuda.to_device(np.zeros(shape, dtype))


def uniform(shape, dtype=np.float32):
    return cuda.to_device(rng.random(shape, dtype))


def integers(high, shape, dtype=np.int32):
    return cuda.to_device(rng.integers(0, high, shape, dtype))


def blocks(threads, per_block):
    return (threads + per_block - 1) // per_block


def run_programs(*programs):
    """Run every program, going on after one that fails."""
    for program in programs:
        try:
            program()
            cuda.synchronize()
        except Exception:
            print("FAILED", program.__name__)
            traceback.print_exc()
