"""Copies the arrays and numbers out of whatever a study returns, so that its results can be compared."""

import array
import datetime
import enum
import numbers
import types
from collections import deque
from collections.abc import Iterable, Mapping, Set
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_REVISITS = 10_000  # objects that all refer to one another have more paths than can be followed

# These describe results, and do not hold any.
_LABELS = (
    type(None), str, PurePath, enum.Enum, type, types.ModuleType, np.dtype,
    datetime.date, datetime.time, datetime.timedelta,
)  # fmt: skip


class ResultCopier:
    """Walks a value, and gathers copies of its numbers in `arrays`. It never raises."""

    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []
        self.unreadable: str | None = None  # the type of the first part that may hold results and could not be read
        self._path: set[int] = set()  # the ids of the containers being walked
        self._visited: dict[int, object] = {}  # every container so far, kept alive so that its id is not used again
        self._revisits = 0
        self._copies: dict[int, tuple[object, NDArray[Any]]] = {}  # likewise each array, with its copy

    def add(self, value: object) -> None:
        """Copy the numbers in a value, at any depth."""
        try:
            self._read(value)
        except Exception:  # the user's objects may raise anything, and deep nesting raises RecursionError
            self.unreadable = self.unreadable or type(value).__name__

    def _read(self, value: Any) -> None:
        if isinstance(value, _LABELS):
            return
        if isinstance(value, float | complex):
            self.arrays.append(np.array(value))
        elif isinstance(value, np.ndarray | np.generic | range | array.array | memoryview):
            self._read_array(value)
        elif isinstance(value, numbers.Number):
            self.arrays.append(_number_as_array(value))
        elif isinstance(value, Mapping):
            self._walk(value, value.values())
        elif isinstance(value, tuple | list):
            self._walk(value, value)
        elif isinstance(value, deque | Set):
            items = list(value) if isinstance(value, deque) else sorted(value)
            if items and all(isinstance(item, float | int) for item in items):
                self._read_array(items)
            else:
                self._walk(value, items)
        elif hasattr(value, "copy_to_host"):  # Numba
            self._read_array(value.copy_to_host())
        elif hasattr(value, "detach") and hasattr(value, "cpu"):  # PyTorch
            self._read_array(value.detach().cpu().numpy())
        elif hasattr(value, "__cuda_array_interface__"):  # CuPy
            self._read_array(value.get())
        elif hasattr(value, "__array__"):  # pandas, JAX and others
            self._read_array(value)
        else:
            self._walk(value, _list_state(value))

    def _read_array(self, value: object) -> None:
        if id(value) not in self._copies:  # an array that many objects refer to is copied once
            self._copies[id(value)] = value, np.array(value)
        _, copy = self._copies[id(value)]
        if copy.dtype.names:
            for name in copy.dtype.names:
                self._read_array(copy[name])
        elif copy.dtype.kind in "biufc":
            self.arrays.append(copy)
        elif copy.dtype.kind == "O":
            self._walk(value, copy.flat)
        elif copy.dtype.kind == "V":
            raise TypeError("NumPy has no arithmetic for this type")

    def _walk(self, container: object, parts: Iterable[object]) -> None:
        """Add each part of a container, unless a cycle has led back to it."""
        if id(container) in self._path:
            return
        if id(container) in self._visited:
            self._revisits += 1
            if self._revisits > MOST_REVISITS:
                raise ValueError("too many paths lead to the same objects")
        self._visited[id(container)] = container
        self._path.add(id(container))
        try:
            for part in parts:
                self.add(part)
        finally:
            self._path.remove(id(container))


def _number_as_array(number: Any) -> NDArray[Any]:
    """Convert an integer exactly, however large, and a Decimal or a Fraction to a float."""
    if not isinstance(number, int):
        return np.array(float(number))
    if -(2**63) <= number < 2**64:
        return np.array(number)
    return np.frombuffer(number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True), np.uint8)


def _list_state(value: Any) -> list[object]:
    """List what an object holds, as pickle would save it. Raises if that is hidden, as it is in an open file."""
    if isinstance(value, types.FunctionType):
        return [cell.cell_contents for cell in value.__closure__ or ()]
    if isinstance(value, bytes | bytearray):
        raise TypeError("bytes do not say what type of numbers they hold")
    recipe = value.__reduce_ex__(2)
    if isinstance(recipe, str):  # the name of a global, such as a built-in function
        return []
    # After the constructor come its arguments, the attributes, and iterators over any list items and dict items.
    return [*recipe[1:3], *(list(items) for items in recipe[3:5] if items)]
