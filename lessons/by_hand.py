"""The usual way to time a kernel's math alone: type constants in place of its loads."""

import math

import numpy as np
from numba import cuda
from numba import float32 as f32

import workbench
from sample_kernels.black_scholes import RATE, VOLATILITY, normal_cdf

BLOCK = 256


@cuda.jit(device=True, inline="always")
def prices(s, x, t):
    spread = f32(VOLATILITY) * math.sqrt(t)
    d1 = (math.log(s / x) + f32(RATE + 0.5 * VOLATILITY * VOLATILITY) * t) / spread
    n1, n2 = normal_cdf(d1), normal_cdf(d1 - spread)
    paid = x * math.exp(f32(-RATE) * t)
    return s * n1 - paid * n2, paid * (f32(1.0) - n2) - s * (f32(1.0) - n1)


@cuda.jit
def with_loads(call, put, spot, strike, years):
    i = cuda.grid(1)
    if i < call.size:
        call[i], put[i] = prices(spot[i], strike[i], years[i])


@cuda.jit
def with_constants(call, put, spot, strike, years):
    i = cuda.grid(1)
    if i < call.size:
        call[i], put[i] = prices(f32(100.0), f32(100.0), f32(1.0))


@workbench.study(problem={"n": [2**23]}, options={"inputs": ["loads", "constants"]}, emulated={"n": [2**12]})
def price(n, inputs):
    """Every option is the textbook's, so both kernels give the same prices."""
    kernel = {"loads": with_loads, "constants": with_constants}[inputs]
    outputs = [cuda.device_array(n, np.float32) for _ in range(2)]
    kernel[-(-n // BLOCK), BLOCK](*outputs, *(cuda.to_device(np.full(n, x, np.float32)) for x in (100, 100, 1)))
    call, put = (output.copy_to_host()[::101] for output in outputs)
    np.testing.assert_allclose(call, 10.4506, atol=1e-4)
    np.testing.assert_allclose(put, 5.5735, atol=1e-4)
    return call, put
