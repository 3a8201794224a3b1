"""Route runoff down a chain of river reaches, for an ensemble of storms.

Trap: summing in a register and storing once is wrong. The script passes one array as both `upstream` and `flow`,
and the last term of each sum reads the very element that is being summed.
"""

import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 400_000  # storms
REACHES, SPAN = 24, 4


@cuda.jit
def route(upstream, share, flow):
    storm = cuda.grid(1)
    if storm < flow.shape[1]:
        for reach in range(SPAN - 1, REACHES):
            for k in range(SPAN):
                flow[reach, storm] += share[k] * upstream[reach - SPAN + 1 + k, storm]


rng = np.random.default_rng(12)
runoff = rng.random((REACHES, n), dtype=np.float32)
share = np.array([0.05, 0.15, 0.5, -0.2], np.float32)  # the last is lost to the river bed
d_share = cuda.to_device(share)
for _ in range(3):
    d_flow = cuda.to_device(runoff)
    route[(n + 127) // 128, 128](d_flow, d_share, d_flow)

expected = runoff[:, -40:].astype(float)
for reach in range(SPAN - 1, REACHES):
    expected[reach] = (expected[reach] + share[:-1] @ expected[reach - SPAN + 1 : reach]) * (1 + share[-1])
assert np.allclose(d_flow.copy_to_host()[:, -40:], expected, rtol=1e-4)
print("ok")
