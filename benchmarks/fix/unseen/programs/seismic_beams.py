"""Delay-and-sum beams of a seismometer array, for a fan of arrival directions."""

import math
import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 40_000  # samples
STATIONS, BEAMS, MAX_DELAY = 24, 72, 40


@cuda.jit
def stack(traces, delays, gain, beams):
    b, t = cuda.grid(2)
    if b < beams.shape[0] and t < beams.shape[1]:
        beams[b, t] = 0
        for s in range(traces.shape[0]):
            beams[b, t] += gain[s] * traces[s, t + delays[b, s]]


rng = np.random.default_rng(1)
traces = rng.standard_normal((STATIONS, n + MAX_DELAY), dtype=np.float32)
gain = rng.uniform(0.8, 1.2, STATIONS).astype(np.float32)
# The stations stand on a ring.
angle = 2 * np.pi * (np.arange(BEAMS)[:, None] / BEAMS - np.arange(STATIONS) / STATIONS)
delays = np.rint(MAX_DELAY / 2 * (1 + np.cos(angle))).astype(np.int32)

d_traces, d_delays, d_gain = cuda.to_device(traces), cuda.to_device(delays), cuda.to_device(gain)
d_beams = cuda.device_array((BEAMS, n), np.float32)
threads = (32, 8)
blocks = (math.ceil(BEAMS / threads[0]), math.ceil(n / threads[1]))
for _ in range(3):
    stack[blocks, threads](d_traces, d_delays, d_gain, d_beams)

beams = d_beams.copy_to_host()
for b in (0, 31, BEAMS - 1):
    expected = sum(gain[s] * traces[s, delays[b, s] : delays[b, s] + n] for s in range(STATIONS))
    assert np.allclose(beams[b], expected, atol=1e-4)
print("ok")
