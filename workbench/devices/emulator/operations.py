"""The table of instructions that compute registers from registers, and those that take any type."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from workbench.devices.emulator import floats, integers
from workbench.devices.emulator.memory import WINDOW_BITS, WINDOWS
from workbench.devices.emulator.values import DTYPES, Array, Compute, Operation, constant, join, select, split
from workbench.ptx.syntax import Group, Instruction

Built = TypeVar("Built")

_ORDERED: dict[str, Compute] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FLOAT: dict[str, Compute] = {
    **_ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_LOGIC: dict[str, Compute] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def _comparison(instruction: Instruction, both: bool) -> Operation:
    """Decode a comparison. With `both` it gives a second predicate: the opposite, or that of the upper halves."""
    kind, modifiers = instruction.types[-1], instruction.modifiers
    scalar = kind.removesuffix("x2")
    test = floats.prepared(_FLOAT[modifiers[0]], scalar, modifiers) if kind in floats.TYPES else _ORDERED[modifiers[0]]
    logic = next((_LOGIC[name] for name in modifiers if name in _LOGIC), None)

    def compute(a: Array, b: Array, *other: Array) -> Array | tuple[Array, ...]:
        if scalar == kind:
            results = [result := test(a, b), ~result]
        else:
            results = list(map(test, floats.halves(a, scalar), floats.halves(b, scalar)))
        combined = tuple(logic(result, *other) if logic else result for result in results)
        return combined if both else combined[0]

    return Operation((kind, kind, "pred") if logic else (kind, kind), compute if logic or both else test)


def _set_predicate(instruction: Instruction) -> Operation:
    return _comparison(instruction, both=isinstance(instruction.operands[0], Group))


def _set(instruction: Instruction) -> Operation:
    kind, packed = instruction.types[0], instruction.types[1].endswith("x2")
    comparison = _comparison(instruction, both=packed)
    one = {"f32": 0x3F800000, "f16": 0x3C00, "bf16": 0x3F80}.get(kind.removesuffix("x2"), -1)
    true = constant(one, "u16" if packed else f"u{8 * DTYPES[kind].itemsize}")
    if packed:
        return Operation(comparison.inputs, lambda *x: join(*(true * half for half in comparison.compute(*x))))
    return Operation(comparison.inputs, lambda *x: true * comparison.compute(*x))


def _select(instruction: Instruction) -> Operation:
    return Operation((instruction.types[0], instruction.types[0], "pred"), select)


def _select_by_sign(instruction: Instruction) -> Operation:
    kind, sign = instruction.types
    positive = floats.prepared(lambda c: c >= 0, sign, instruction.modifiers)
    return Operation((kind, kind, sign), lambda a, b, c: select(a, b, positive(c)))


def _move(instruction: Instruction) -> Operation:
    kind, (target, source) = instruction.types[0], instruction.operands
    if isinstance(source, Group):
        return Operation((f"b{8 * DTYPES[kind].itemsize // len(source.items)}",) * len(source.items), join)
    if isinstance(target, Group):
        return Operation((kind,), functools.partial(split, count=len(target.items)))
    return Operation((kind,), lambda a: a)


def _convert_address(instruction: Instruction) -> Operation:
    kind, base = instruction.types[0], WINDOWS.get(instruction.space or "", 0)
    offset = constant(-base if "to" in instruction.modifiers else base, kind)
    return Operation((kind,), (lambda a: a + offset) if base else lambda a: a)


def _in_space(instruction: Instruction) -> Operation:
    shared, local = (WINDOWS[space] >> WINDOW_BITS for space in ("shared", "local"))
    tests: dict[str, Compute] = {
        "shared": lambda window: window == shared,
        "local": lambda window: window == local,
        "global": lambda window: (window != shared) & (window != local),
    }
    test = tests[instruction.space or ""]
    return Operation(("u64",), lambda address: test(address >> WINDOW_BITS))


_COMPARISONS = " ".join((*_FLOAT, *_LOGIC, "ftz"))
_ANY_TYPE: dict[str, tuple[integers.Builder, str]] = {
    "mov": (_move, ""),
    "setp": (_set_predicate, _COMPARISONS),
    "set": (_set, _COMPARISONS),
    "selp": (_select, ""),
    "slct": (_select_by_sign, "ftz"),
    "cvta": (_convert_address, "to global shared shared::cta local const"),
    "isspacep": (_in_space, "global shared shared::cta local"),
}
_FLOAT_OPCODES, _INTEGER_OPCODES = floats.OPCODES | _ANY_TYPE, integers.OPCODES | _ANY_TYPE


def builder(table: Mapping[str, tuple[Callable[..., Built], str]], instruction: Instruction) -> Callable[..., Built]:
    """Look up an instruction's builder. Raise `KeyError` for an opcode or a modifier that the table lacks."""
    build, understood = table[instruction.opcode]
    if unknown := set(instruction.modifiers).difference(understood.split(), DTYPES):
        raise KeyError(unknown)
    return build


def operation(instruction: Instruction) -> Operation:
    """Decode an instruction that computes registers from registers."""
    table = _INTEGER_OPCODES if floats.TYPES.isdisjoint(instruction.modifiers) else _FLOAT_OPCODES
    return builder(table, instruction)(instruction)
