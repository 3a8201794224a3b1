"""The rotational phase of a pulsar at each photon's arrival.

Trap: the arrays are float32, so the float64 constants look accidental. They are not: the pulsar has turned millions
of times, and float32 keeps nothing of the fraction of a turn.
"""

import math
import sys

import numpy as np
from numba import cuda

n = int(sys.argv[1]) if sys.argv[1:] else 20_000_000  # photons
FREQUENCY = 29.946923  # Hz
START = 864000.125  # seconds from the ephemeris to the observation


@cuda.jit
def fold(arrival, phase):
    i = cuda.grid(1)
    if i < arrival.size:
        turns = (START + arrival[i]) * FREQUENCY
        phase[i] = turns - math.floor(turns)


rng = np.random.default_rng(11)
arrival = 600 * rng.random(n, dtype=np.float32)
d_arrival = cuda.to_device(arrival)
d_phase = cuda.device_array_like(arrival)
for _ in range(3):
    fold[(n + 127) // 128, 128](d_arrival, d_phase)

expected = (START + arrival[-1000:].astype(float)) * FREQUENCY
error = (d_phase.copy_to_host()[-1000:] - expected + 0.5) % 1 - 0.5
assert np.abs(error).max() < 1e-4
print("ok")
