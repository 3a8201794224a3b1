"""The functions of the `.approx` instructions, as series in doubles.

They are exact to about 40 bits, need no call for each lane, and give the same results on every machine.
"""

import math
from collections.abc import Sequence

from workbench.devices.emulator.native.values import IrValue, maximum, minimum, where

_SHIFTER = 1.5 * 2.0**52  # adding it leaves a whole number in a double's low bits
_ROOT_OF_HALF = 0x3FE6A09E667F3BCD  # as a double's bits


def _evaluate(coefficients: Sequence[float], x: IrValue) -> IrValue:
    """Evaluate a polynomial, given its coefficients from the constant upwards."""
    total = x.code.constant(coefficients[-1], "f64")
    for coefficient in reversed(coefficients[:-1]):
        total = total.apply("fma", x, coefficient)
    return total


def exp2(x: IrValue) -> IrValue:
    """Compute 2^x, for a result that will be rounded to a float."""
    x = minimum(maximum(x, -200), 200)
    whole = x.apply("rint")
    series = _evaluate([math.log(2) ** n / math.factorial(n) for n in range(11)], x - whole)
    return series * ((whole + _SHIFTER).unsigned() + 1023 << 52).view("f64")


def log2(x: IrValue) -> IrValue:
    """Compute the logarithm to base 2 of a float."""
    exponent = x.view("s64") - _ROOT_OF_HALF >> 52
    fraction = (x.view("s64") - (exponent << 52)).view("f64")  # from √½ to √2
    ratio = (fraction - 1) / (fraction + 1)
    series = _evaluate([2 / math.log(2) / (2 * n + 1) for n in range(8)], ratio * ratio)
    result = where(x == math.inf, x, ratio.apply("fma", series, exponent.to("s32").to("f64")))
    return where(x > 0, result, where(x == 0, -math.inf, x.code.constant(math.nan, "f64")))


def _sin_pi(half_turns: IrValue) -> IrValue:
    """Compute the sine of π × half_turns."""
    whole = half_turns.apply("rint")
    angle = (half_turns - whole) * math.pi
    result = angle * _evaluate([(-1) ** n / math.factorial(2 * n + 1) for n in range(9)], angle * angle)
    return where((whole * 0.5).apply("rint") == whole * 0.5, result, -result)


def sin(x: IrValue) -> IrValue:
    """Compute the sine. That of a zero keeps its sign."""
    return where(x == 0, x, _sin_pi(x * (1 / math.pi)))


def cos(x: IrValue) -> IrValue:
    """Compute the cosine."""
    return _sin_pi(x * (1 / math.pi) + 0.5)


def tanh(x: IrValue) -> IrValue:
    """Compute the hyperbolic tangent."""
    return where(abs(x) < 2.0**-13, x, 1 - 2 / (exp2(x * (2 / math.log(2))) + 1))
