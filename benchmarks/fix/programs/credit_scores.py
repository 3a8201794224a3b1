"""A linear score for each customer, from a table with a row for each."""

import sys

import numpy as np
from numba import cuda

FEATURES = 64


@cuda.jit
def score(table, weights, scores):
    customer = cuda.grid(1)
    if customer < table.shape[0]:
        total = 0.0
        for feature in range(table.shape[1]):
            total += table[customer, feature] * weights[feature]
        scores[customer] = total


n = int(sys.argv[1]) if sys.argv[1:] else 500_000
rng = np.random.default_rng(0)
table = rng.random((n, FEATURES), dtype=np.float32)
weights = rng.random(FEATURES, dtype=np.float32)
d_table = cuda.to_device(table)
d_weights = cuda.to_device(weights)
d_scores = cuda.device_array(n, np.float32)

for _ in range(3):
    score.forall(n)(d_table, d_weights, d_scores)

assert np.allclose(d_scores.copy_to_host(), table @ weights, rtol=1e-4)

print("ok")
