"""IEEE 754 arithmetic that NumPy lacks: the fused multiply-add, directed rounding and bfloat16.

Modes have PTX's names: `rn` to nearest, `rz` towards zero, `rm` down and `rp` up. A value that is rounded twice is
first rounded to odd, which keeps the second rounding right.
"""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from workbench.devices.emulator.values import DTYPES, Array, bits, pick, spread

_OVERFLOW = Fraction(2**1024 - 2**970)  # the least number whose nearest double is infinite


def flush(value: Array) -> Array:
    """Turn subnormal numbers into zeros of the same sign."""
    small = np.abs(value) < np.finfo(value.dtype).tiny
    return np.where(small, value * 0, value) if small.any() else value


def widen(value: Array, kind: str) -> Array:
    """Turn a bfloat16, which NumPy lacks, into a float32. Other types stay as they are."""
    return (value.astype(np.uint32) << 16).view(np.float32) if kind == "bf16" else value


def narrow(value: Array, kind: str, mode: str) -> Array:
    """Round to a type that is no wider."""
    if kind == "bf16":
        single = value.astype(np.float32)
        word = bits(_to_odd(single, value - single))
        away = {"rz": 0, "rm": (word >> 31) * 0xFFFF, "rp": (~word >> 31) * 0xFFFF, "rn": 0x7FFF + (word >> 16 & 1)}
        return np.where(np.isnan(value), 0x7FFF, (word + away[mode]) >> 16).astype(np.uint16)
    nearest = value.astype(DTYPES[kind])
    return nearest if mode == "rn" else redirect(nearest, value - nearest, mode)


def redirect(nearest: Array, error: Array, mode: str) -> Array:
    """Find the result in a directed mode, from the nearest one and the sign of what it is short by."""
    negative = np.signbit(nearest)
    below, above = error < 0, error > 0
    inward = (below & ~negative) | (above & negative)
    word = bits(nearest)
    if mode == "rz":
        word = word - inward
    else:
        wanted = below if mode == "rm" else above
        word = word - (wanted & inward) + (wanted & ~inward)
    return word.view(nearest.dtype)


def from_integer(value: Array, kind: str, mode: str) -> Array:
    """Convert integers to a floating-point type, rounding once."""
    if mode == "rn" and kind in ("f32", "f64"):
        return value.astype(DTYPES[kind])
    if value.itemsize < 8:
        return narrow(value.astype(np.float64), kind, mode)
    nearest, error = _two_sum((value >> 32).astype(np.float64) * 2.0**32, (value & 0xFFFFFFFF).astype(np.float64))
    return redirect(nearest, error, mode) if kind == "f64" else narrow(_to_odd(nearest, error), kind, mode)


def fma(a: Array, b: Array, c: Array, kind: str, mode: str) -> Array:
    """Compute a × b + c, rounded once."""
    if mode == "rn" and kind in ("f32", "f64") and _cpu_fuses(kind):
        return _complex_fma(a, b, c)
    if mode == "rm":  # by symmetry, which also gives an exact zero the sign that this mode calls for
        result = fma(-a, b, -c, kind, "rp")
        return result ^ 0x8000 if kind == "bf16" else -result
    if kind == "f64":
        return _double_fma(a, b, c, mode)
    product = a.astype(np.float64) * b.astype(np.float64)  # exact
    total = product + c.astype(np.float64)
    # Rounding twice can only go wrong from a float32, or from halfway between two: 28 low bits are then zero.
    low = total.view(np.uint64).astype(np.uint32) << 4
    if not low.min():
        suspects = np.flatnonzero(low == 0)
        total[suspects] = _to_odd(*_two_sum(pick(product, suspects), pick(c, suspects).astype(np.float64)))
    return narrow(total, kind, mode)


def quotient(a: Array, b: Array, kind: str, mode: str) -> Array:
    """Compute a / b, correctly rounded in any mode."""
    if kind != "f64":  # a quotient of floats is either a float or further from one than a double's precision
        return narrow(a.astype(np.float64) / b, kind, mode)
    a, b = np.broadcast_arrays(a, b)
    nearest, error = a / b, np.zeros(len(a))
    for lane in np.flatnonzero(np.isfinite(a) & np.isfinite(b) & (b != 0)):
        error[lane] = _nearest(Fraction(a[lane]) / Fraction(b[lane]))[1]
    return redirect(nearest, error, mode)


def root(a: Array, kind: str, mode: str) -> Array:
    """Compute a square root, correctly rounded in any mode."""
    nearest = np.sqrt(a.astype(np.float64))
    if kind != "f64":
        return narrow(nearest, kind, mode)
    fraction, exponent = np.frexp(nearest)  # scaled, so that the residual cannot underflow
    return redirect(nearest, _double_fma(-fraction, fraction, np.ldexp(a, -2 * exponent), "rn"), mode)


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a rounded sum, and exactly what it is short by."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(value: Array) -> tuple[Array, Array]:
    """Split a double into two parts of 26 bits, whose products are exact."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def _to_odd(nearest: Array, error: Array) -> Array:
    """Truncate, and set the last bit if anything was lost."""
    inexact = np.abs(error) > 0
    inward = inexact & (np.signbit(error) != np.signbit(nearest))
    odd: Array = (bits(nearest) - inward) | inexact
    return odd.view(nearest.dtype)


def _complex_fma(a: Array, b: Array, c: Array) -> Array:
    """The real part of (a + ci)(b - i), which NumPy computes with the CPU's fused instruction where there is one."""
    # The gap between the rows stops NumPy from suspecting an overlap, for which it has another loop.
    left, right, product = np.empty((3, max(len(a), len(b), len(c)) + 1), f"c{2 * a.itemsize}")[:, :-1]
    left.real, left.imag, right.real, right.imag = a, c, b, -1
    result: Array = np.multiply(left, right, out=product).real.copy()
    return result


@functools.cache
def _cpu_fuses(kind: str) -> bool:
    """Tell whether `_complex_fma` is fused on this CPU.

    (1 + ε)(1 - ε) - 1 is zero unless it is fused. The lengths cover whole and partial vectors.
    """
    epsilon = np.finfo(DTYPES[kind]).eps
    trials = (np.outer([1 + epsilon, 1 - epsilon, -1], np.ones(length)).astype(DTYPES[kind]) for length in range(1, 70))
    return all((_complex_fma(*operands) == -epsilon * epsilon).all() for operands in trials)


def _double_fma(a: Array, b: Array, c: Array, mode: str) -> Array:
    """Compute a double's fma by Boldo and Melquiond's method. Lanes that overflow or underflow are redone exactly."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, total_error = _two_sum(product, c)
    tail = _to_odd(*_two_sum(total_error, product_error))
    result = total - (0.0 - tail)  # unlike adding a zero tail, this keeps the sign of a zero total
    out_of_range = ~np.isfinite(result) | (np.abs(product) < 2.0**-960)
    error = None if mode == "rn" else _two_sum(total, tail)[1]
    if out_of_range.any():
        lanes = np.flatnonzero(out_of_range)
        a, b, c = (spread(pick(value, lanes), len(lanes)) for value in (a, b, c))
        finite = np.isfinite(a) & np.isfinite(b)
        plain, short = np.where(finite & np.isinf(c), c, a * b + c), np.zeros(len(lanes))
        for lane in np.flatnonzero(finite & np.isfinite(c) & (a != 0) & (b != 0)):
            plain[lane], short[lane] = _nearest(Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane]))
        result[lanes] = plain
        if error is not None:
            error[lanes] = short
    return result if error is None else redirect(result, error, mode)


def _nearest(exact: Fraction) -> tuple[Any, int]:
    """The nearest double, and the sign of what it is short by."""
    if abs(exact) >= _OVERFLOW:
        return (math.inf, -1) if exact > 0 else (-math.inf, 1)
    nearest = float(exact)
    return nearest, (exact > nearest) - (exact < nearest)
