"""Count the small divisors of each number."""

import sys

import numpy as np
from numba import cuda

LIMIT = 200


@cuda.jit
def count_divisors(numbers, limit, counts):
    i = cuda.grid(1)
    if i < numbers.size:
        count = 0
        for divisor in range(1, limit):
            if numbers[i] % divisor == 0:
                count += 1
        counts[i] = count


n = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
rng = np.random.default_rng(0)
numbers = rng.integers(1, 10**9, n, dtype=np.int32)
d_numbers = cuda.to_device(numbers)
d_counts = cuda.device_array_like(numbers)

for _ in range(3):
    count_divisors[(n + 255) // 256, 256](d_numbers, LIMIT, d_counts)

expected = (numbers[-1000:, None] % np.arange(1, LIMIT) == 0).sum(axis=1)
assert np.array_equal(d_counts.copy_to_host()[-1000:], expected)

print("ok")
