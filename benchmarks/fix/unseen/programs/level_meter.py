"""The energy and the number of zero crossings of a 16-bit recording."""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 2_000_000  # samples


@cuda.jit
def meter(pcm, energy, crossings):
    i = cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x
    stride = cuda.gridDim.x * cuda.blockDim.x
    while i < len(pcm):
        sample = np.int64(pcm[i])
        cuda.atomic.add(energy, 0, sample * sample)
        if i > 0 and (pcm[i - 1] < 0) != (sample < 0):
            cuda.atomic.add(crossings, 0, 1)
        i += stride


def main():
    rng = np.random.default_rng(4)
    tone = 9000 * np.sin(2 * np.pi * 440 / 48000 * np.arange(n))
    pcm = (tone + rng.uniform(-4000, 4000, n)).astype(np.int16)
    d_pcm = cuda.to_device(pcm)
    for _ in range(3):
        energy = cuda.to_device(np.zeros(1, np.int64))
        crossings = cuda.to_device(np.zeros(1, np.int32))
        meter[16, 128](d_pcm, energy, crossings)
    assert energy.copy_to_host()[0] == np.sum(pcm.astype(np.int64) ** 2)
    assert crossings.copy_to_host()[0] == np.count_nonzero(np.diff(pcm < 0))


main()
print("ok")
