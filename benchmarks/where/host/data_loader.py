"""A generator makes each batch while the GPU waits."""

import sys
import time

import numpy as np
from numba import cuda

STEPS, N = (3, 16) if "--tiny" in sys.argv else (300, 2**10)


@cuda.jit
def learn(batch, weights, rate):
    row, feature = cuda.grid(2)
    if row < batch.shape[0] and feature < batch.shape[1]:
        weights[row, feature] += rate * (batch[row, feature] - weights[row, feature])


def load_batches(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        started = time.perf_counter()
        batch = rng.gamma(2.0, size=(N, 128)).astype(np.float32)  # costly
        spent.append(time.perf_counter() - started)
        yield batch


weights = cuda.to_device(np.zeros((N, 128), np.float32))
d_batch = cuda.device_array_like(weights)
spent = []
for batch in load_batches(STEPS):
    d_batch.copy_to_device(batch)
    learn[(N // 16, 8), (16, 16)](d_batch, weights, 0.01)
cuda.synchronize()
print("PLANTED", np.mean(spent[1:]))
