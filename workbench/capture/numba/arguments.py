"""Where a kernel's arguments lie among the flat parameters that Numba gives the driver."""

from collections.abc import Callable, Iterator, Sequence
from operator import gt, itemgetter
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.args import ArgHint

from workbench.capture.array_params import ADDRESS_AT, ITEM_BYTES_AT, LENGTHS_AT, SIZE_AT
from workbench.capture.call import Argument, span
from workbench.capture.hooks import GROWTH, SMALL, GrowthWatcher
from workbench.capture.signatures import name_arguments, number_repeats, write_signature


class Arguments:
    """The names, types and positions of one specialisation's arguments."""

    def __init__(self, kernel: Any) -> None:
        self.names = name_arguments(kernel.py_func, len(kernel.argument_types))
        self.signature = write_signature(kernel.argument_types, types)
        self.parts: list[tuple[str, Any, int]] = []  # each one's name, type and first parameter
        self.width = 0  # the number of flat parameters
        for name, whole in zip(self.names, kernel.argument_types, strict=True):
            for kind in _flatten(whole):
                self.parts.append((name, kind, self.width))
                self.width += _count_params(kind)

    def has(self, kind: type) -> bool:
        """Whether any argument, or any part of a tuple, has this Numba type."""
        return any(isinstance(part, kind) for _, part, _ in self.parts)

    def spans(self, params: Sequence[Any]) -> Iterator[Argument]:
        """The addresses that each array or record covers, and its NumPy type if that is a number."""
        for name, kind, at in self.parts:
            if isinstance(kind, types.Record):
                yield Argument(name, range(int(params[at]), int(params[at]) + kind.size))
            elif isinstance(kind, types.Array):
                axes = params[at + LENGTHS_AT : at + LENGTHS_AT + 2 * kind.ndim]
                covered = span(
                    params[at + ADDRESS_AT], axes[: kind.ndim], axes[kind.ndim :], params[at + ITEM_BYTES_AT]
                )
                is_number = isinstance(kind.dtype, types.Number | types.Boolean)
                yield Argument(name, covered, str(kind.dtype) if is_number else "")

    def on_host(self, values: Sequence[object]) -> dict[str, int]:
        """The bytes of each NumPy array among a call's arguments, which Numba has to copy."""
        plain = (value.value if isinstance(value, ArgHint) else value for value in values)
        return {
            name: item.nbytes for name, item in zip(self.names, plain, strict=False) if isinstance(item, np.ndarray)
        }


class Growth(GrowthWatcher):
    """Notices a call with a much larger array or number than any before. `has_grown` runs at every launch."""

    def __init__(self, arguments: Arguments, params: Sequence[Any]) -> None:
        parts = arguments.parts if arguments.width == len(params) else []
        self._number_limits = [(at, SMALL) for _, kind, at in parts if isinstance(kind, types.Integer | types.Float)]
        self._sizes = _make_getter([at + SIZE_AT for _, kind, at in parts if isinstance(kind, types.Array)])
        self._last_sizes: Sequence[int] = ()
        names = number_repeats([name for name, kind, _ in parts if isinstance(kind, types.Array)])
        self.array_sizes = dict.fromkeys(names, 0)  # the most elements that each array has had
        self._size_limits = [SMALL] * len(parts)
        self.accept(params)

    def has_grown(self, params: Sequence[Any]) -> bool:
        """Whether this call has a much larger array or number than any accepted so far."""
        if (sizes := self._sizes(params)) != self._last_sizes:
            self._last_sizes = sizes
            if any(map(gt, sizes, self.array_sizes.values())):
                self._note_sizes(sizes)
                if any(map(gt, sizes, self._size_limits)):
                    return True
        for at, limit in self._number_limits:  # noqa: SIM110  # `any` takes three times as long
            if params[at].value > limit:
                return True
        return False

    def _note_sizes(self, sizes: Sequence[int]) -> None:
        for name, size in zip(self.array_sizes, sizes, strict=True):
            self.array_sizes[name] = max(self.array_sizes[name], int(size))

    def accept(self, params: Sequence[Any]) -> None:
        """Raise the limits to allow for this call."""
        self._note_sizes(sizes := self._sizes(params))
        self._size_limits = [max(limit, GROWTH * size) for limit, size in zip(self._size_limits, sizes, strict=False)]
        self._number_limits = [(at, max(limit, GROWTH * params[at].value)) for at, limit in self._number_limits]


def _count_params(kind: Any) -> int:
    """Count the flat parameters that a value of this type becomes."""
    if isinstance(kind, types.Array):
        return int(LENGTHS_AT + 2 * kind.ndim)
    if isinstance(kind, types.Complex):
        return 2
    return 1


def _make_getter(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """Return a function that picks these positions. Given one position, `itemgetter` would not return a sequence."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _flatten(kind: Any) -> Iterator[Any]:
    if isinstance(kind, types.BaseTuple):
        for item in kind:
            yield from _flatten(item)
    else:
        yield kind
