"""Price bonds from their yields, by discounting a coupon for each period."""

import sys

import numpy as np
from numba import cuda

PERIODS = 60


@cuda.jit(device=True)
def discount(value, rate):
    return value / (1 + rate)


@cuda.jit
def price(rates, coupons, periods, prices):
    i = cuda.grid(1)
    if i < rates.size:
        value = 100
        for period in range(periods):
            value = discount(value + coupons[period], rates[i])
        prices[i] = value


n = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
rng = np.random.default_rng(0)
rates = rng.random(n, dtype=np.float32) / 20
coupons = rng.random(PERIODS, dtype=np.float32)
d_rates, d_coupons = cuda.to_device(rates), cuda.to_device(coupons)
d_prices = cuda.device_array_like(rates)

for _ in range(3):
    price[(n + 255) // 256, 256](d_rates, d_coupons, PERIODS, d_prices)

expected = 100.0
for coupon in coupons:
    expected = (expected + coupon) / (1 + rates[-1000:].astype(np.float64))
assert np.allclose(d_prices.copy_to_host()[-1000:], expected, rtol=1e-4)

print("ok")
