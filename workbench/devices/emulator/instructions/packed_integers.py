"""Instructions on several small integers in one word, which CUDA's SIMD and dot-product intrinsics become."""

import operator
from collections.abc import Sequence

from workbench.devices.emulator.instructions.table import Mnemonic, OpcodeTable, Operation, join, split
from workbench.devices.emulator.native.values import IrValue, maximum, minimum

PAIRS = frozenset({"s16x2", "u16x2"})
_COMBINE = {"add": operator.add, "min": minimum, "max": maximum}


def _unpack(word: IrValue, count: int, kind: str) -> Sequence[IrValue]:
    """Split a word into `count` integers, the lowest first, and widen each by the sign of `kind`."""
    return [part.view(f"{kind[0]}{32 // count}").to("s32") for part in split(word, count)]


def _combine_pairs(mnemonic: Mnemonic) -> Operation:
    """Build an `add`, `min` or `max` of two pairs of 16-bit integers."""
    kind, combine = mnemonic.types[0], _COMBINE[mnemonic.opcode]

    def compute(a: IrValue, b: IrValue) -> IrValue:
        results = map(combine, _unpack(a, 2, kind), _unpack(b, 2, kind))
        return join(*((maximum(each, 0) if "relu" in mnemonic.modifiers else each).to("u16") for each in results))

    return Operation((kind, kind), compute)


def _dot(mnemonic: Mnemonic) -> Operation:
    """Build a `dp4a`, or a `dp2a`, which multiplies two halves by the lower or the upper two bytes."""
    count, first = int(mnemonic.opcode[2]), 2 if "hi" in mnemonic.modifiers else 0

    def compute(a: IrValue, b: IrValue, total: IrValue) -> IrValue:
        for x, y in zip(_unpack(a, count, a.kind), _unpack(b, 4, b.kind)[first : first + count], strict=True):
            total += x * y
        return total

    return Operation((*mnemonic.types, "s32"), compute)


def _find_distances(mnemonic: Mnemonic) -> Operation:
    """Build a `vabsdiff2` or `vabsdiff4`. With `.add`, it adds the distances to its third source."""
    count = int(mnemonic.opcode[-1])

    def compute(a: IrValue, b: IrValue, total: IrValue) -> IrValue:
        distances = [abs(x - y) for x, y in zip(_unpack(a, count, a.kind), _unpack(b, count, b.kind), strict=True)]
        if "add" in mnemonic.modifiers:
            return sum(distances, total)
        return join(*(distance.to(f"u{32 // count}") for distance in distances))

    return Operation((*mnemonic.types[1:], "s32"), compute)


PAIR_OPCODES: OpcodeTable = {
    "add": (_combine_pairs, ""),
    **dict.fromkeys(("min", "max"), (_combine_pairs, "relu")),
}
OPCODES: OpcodeTable = {
    "dp2a": (_dot, "lo hi"),
    "dp4a": (_dot, ""),
    **dict.fromkeys(("vabsdiff2", "vabsdiff4"), (_find_distances, "add")),
}
