"""Simple and compound interest from one kernel.

Summing in a register is wrong: the last call passes one array as both principal and balance, so each month must
read what the month before stored.
"""

import sys

import numpy as np
from numba import cuda


@cuda.jit
def add_interest(principal, rates, balance):
    i = cuda.grid(1)
    if i < balance.size:
        for month in range(rates.size):
            balance[i] += principal[i] * rates[month]


n = int(sys.argv[1]) if sys.argv[1:] else 4_000_000
rng = np.random.default_rng(0)
savings = rng.random(n, dtype=np.float32) + 1
rates = rng.random(60, dtype=np.float32) / 100
d_savings, d_rates = cuda.to_device(savings), cuda.to_device(rates)
blocks = (n + 255) // 256

for _ in range(4):
    d_simple = cuda.to_device(savings)
    add_interest[blocks, 256](d_savings, d_rates, d_simple)
add_interest[blocks, 256](d_savings, d_rates, d_savings)

assert np.allclose(d_simple.copy_to_host(), savings * (1 + rates.sum()), rtol=1e-4)
assert np.allclose(d_savings.copy_to_host(), savings * (1 + rates).prod(), rtol=1e-4)

print("ok")
