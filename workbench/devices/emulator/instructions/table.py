"""What the tables of instructions are made of."""

from collections.abc import Callable
from typing import Any, NamedTuple

from workbench.devices.emulator.native.values import IrValue

Compute = Callable[..., Any]

# The kind of number that holds each of PTX's types. Floats that the CPU lacks are held as their bits.
KINDS = {
    "pred": "pred",
    **{f"{name}{bits}": f"{sign}{bits}" for name, sign in ("bu", "uu", "ss") for bits in (8, 16, 32, 64)},
    **{"f32": "f32", "f64": "f64", "f16": "u16", "bf16": "u16", "f16x2": "u32", "bf16x2": "u32"},
    **{"e4m3x2": "u16", "e5m2x2": "u16", "f32x2": "u64", "s16x2": "u32", "u16x2": "u32"},
}


class Mnemonic(NamedTuple):
    """An instruction without its operands, but for how many there are."""

    opcode: str
    modifiers: tuple[str, ...]
    result_count: int
    source_count: int

    @property
    def types(self) -> list[str]:
        """The modifiers that are types, in order."""
        return [modifier for modifier in self.modifiers if modifier in KINDS]

    @property
    def space(self) -> str:
        """The state space in which an address lies. Constants are in global memory, and parameters in local."""
        spaces = {"global": "global", "const": "global", "shared": "shared", "local": "local", "param": "local"}
        names = (modifier.partition("::")[0] for modifier in self.modifiers)
        return next((spaces[name] for name in names if name in spaces), "generic")


class Operation(NamedTuple):
    """An instruction's meaning: a function of its sources, read as these PTX types. Several results come as a tuple.

    One that has an effect is first given the `RunningLanes`.
    """

    inputs: tuple[str, ...]
    compute: Compute
    has_effect: bool = False


Builder = Callable[[Mnemonic], Operation]
OpcodeTable = dict[str, tuple[Builder, str]]  # each opcode's builder, and the modifiers that it takes apart from types


def join(*parts: IrValue) -> IrValue:
    """Put parts side by side in one wider value, the first lowest."""
    bits = parts[0].bits
    kind = f"u{bits * len(parts)}"
    whole = parts[0].unsigned().to(kind)
    for position, part in enumerate(parts[1:], 1):
        whole |= part.unsigned().to(kind) << position * bits
    return whole


def split(value: IrValue, count: int) -> tuple[IrValue, ...]:
    """Split a value into `count` narrower ones, the lowest first."""
    bits = value.bits // count
    return tuple((value.unsigned() >> position * bits).to(f"u{bits}") for position in range(count))
