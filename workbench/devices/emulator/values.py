"""PTX values as NumPy arrays: one element for each lane, or a single one that all the lanes share.

A value is never changed in place, so registers may share an array.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Compute = Callable[..., Any]

DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    **{f"{kind}{8 * size}": np.dtype(f"{code}{size}") for kind, code in ("bu", "uu", "si") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{"bf16": np.dtype("u2"), "f16x2": np.dtype("u4"), "bf16x2": np.dtype("u4")},
}
UNSIGNED = {size: DTYPES[f"u{8 * size}"] for size in (1, 2, 4, 8)}


@dataclass(frozen=True)
class Operation:
    """A function of an instruction's source operands, read as these PTX types. Several results come as a tuple."""

    inputs: tuple[str, ...]
    compute: Compute


class Fault(Exception):
    """A thread did something that ends the launch. `lane` is its index in the batch."""

    def __init__(self, problem: str, lane: int) -> None:
        super().__init__(problem)
        self.lane = lane


def constant(number: int, kind: str = "u64") -> Array:
    """Make a value of this type from the low bits of `number`."""
    size = DTYPES[kind].itemsize
    return np.array([number % 256**size], UNSIGNED[size]).view(DTYPES[kind])


def bits(value: Array) -> Array:
    """View a value as unsigned integers."""
    return value.view(UNSIGNED[value.itemsize])


def spread(value: Array, count: int) -> Array:
    """Give a value one element for each of `count` lanes."""
    return value if len(value) == count else value.repeat(count)


def pick(value: Array, positions: Array | None) -> Array:
    """Take the value in some of the lanes, or with None in all of them."""
    return value if positions is None or len(value) == 1 else value.take(positions)


def select(chosen: Array, other: Array, condition: Array) -> Array:
    """Choose between values by lane. It is `np.where` without the branches that a varying condition makes slow."""
    count = np.count_nonzero(condition)
    if count in (0, len(condition)):
        return chosen if count else other
    base = bits(other)
    result: Array = ((bits(chosen) ^ base) * condition) ^ base
    return result.view(chosen.dtype)


def join(*parts: Array) -> Array:
    """Put parts side by side in one wider value, the first lowest."""
    packed = np.empty((max(map(len, parts)), len(parts)), UNSIGNED[parts[0].itemsize])
    for column, part in enumerate(parts):
        packed[:, column] = bits(part)
    return packed.view(UNSIGNED[packed.itemsize * len(parts)]).reshape(-1)


def split(value: Array, count: int) -> tuple[Array, ...]:
    """Split a value into `count` narrower ones, the lowest first."""
    parts = np.ascontiguousarray(value).view(UNSIGNED[value.itemsize // count])
    return tuple(parts[start::count].copy() for start in range(count))
