"""Integer, bit and predicate instructions."""

import functools
from collections.abc import Callable

import numpy as np

from workbench.devices.emulator.values import DTYPES, Array, Compute, Operation, bits, join, select, split
from workbench.ptx.syntax import Instruction

Builder = Callable[[Instruction], Operation]

_BYTE_COUNTS = np.array([byte.bit_count() for byte in range(256)], np.uint32)
_BYTES_REVERSED = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def _plain(compute: Compute, *inputs: str) -> Builder:
    """Make the builder of an instruction whose sources have these types. `T` stands for the instruction's type."""
    return lambda instruction: Operation(tuple(name.replace("T", instruction.types[0]) for name in inputs), compute)


def _double(kind: str) -> str:
    return f"{kind[0]}{2 * int(kind[1:])}"


def _clamp(value: Array, kind: str) -> Array:
    own, limits = np.iinfo(value.dtype), np.iinfo(DTYPES[kind])
    clamped: Array = np.clip(value, max(own.min, limits.min), min(own.max, limits.max))
    return clamped.astype(DTYPES[kind])


def _wide_product(a: Array, b: Array) -> Array:
    dtype = np.dtype(f"{a.dtype.kind}{2 * a.itemsize}")
    product: Array = a.astype(dtype) * b.astype(dtype)
    return product


def _high_product(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide_product(a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y, mask = bits(a), bits(b), 0xFFFFFFFF
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    high: Array = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & mask) * (y >> 32) + (middle & mask) >> 32)
    if a.dtype.kind == "i":  # a negative factor, read as unsigned, is too large by 2^64
        high = high - (x >> 63) * y - (y >> 63) * x
    return high.view(a.dtype)


def _product(instruction: Instruction) -> Compute:
    """Choose the multiplication that an instruction's `.lo`, `.hi` or `.wide` asks for."""
    high = "hi" in instruction.modifiers
    if instruction.opcode.endswith("24"):
        shift = 16 if high else 0
        return lambda a, b: (_wide_product(a << 8 >> 8, b << 8 >> 8) >> shift).astype(a.dtype)
    if high:
        return _high_product
    return _wide_product if "wide" in instruction.modifiers else np.multiply


def _multiply(instruction: Instruction) -> Operation:
    return Operation((instruction.types[0],) * 2, _product(instruction))


def _adder(instruction: Instruction, subtract: bool = False) -> Compute:
    """Choose the addition or subtraction that an instruction asks for.

    The carry flag is a last operand of `addc`, `subc` and `madc`, and a last result under `.cc`.
    """
    combine = np.subtract if subtract else np.add
    if "sat" in instruction.modifiers:
        return lambda a, b: _clamp(combine(a.astype(np.int64), b), "s32")
    if "cc" not in instruction.modifiers and not instruction.opcode.endswith("c"):
        return combine

    def compute(a: Array, b: Array, carry: Array | bool = False) -> Array | tuple[Array, Array]:
        a, b = bits(a), bits(b)
        partial = combine(a, b)
        total: Array = combine(partial, carry)
        wrapped = (partial > a) | (total > partial) if subtract else (partial < a) | (total < partial)
        return (total, wrapped) if "cc" in instruction.modifiers else total

    return compute


def _add(instruction: Instruction) -> Operation:
    return Operation((instruction.types[0],) * 2, _adder(instruction, instruction.opcode.startswith("sub")))


def _multiply_add(instruction: Instruction) -> Operation:
    kind, product, add = instruction.types[0], _product(instruction), _adder(instruction)
    addend = _double(kind) if "wide" in instruction.modifiers else kind
    return Operation((kind, kind, addend), lambda a, b, *rest: add(product(a, b), *rest))


def _divide(a: Array, b: Array) -> Array:
    """Divide, rounding towards zero. PTX leaves division by zero unspecified; here it sets every bit."""
    result: Array
    if a.dtype.kind == "u" or (a.min() >= 0 and b.min() >= 0):
        result = a // b
    else:
        size = (bits(np.abs(a)) // bits(np.abs(b))).view(a.dtype)
        result = select(-size, size, (a ^ b) < 0)
    return result if b.all() else select(~np.zeros(1, a.dtype), result, b == 0)


def _shift(function: Compute) -> Builder:
    """Make the builder of a shift. NumPy, like PTX, shifts every bit out when the amount is the width or more."""

    def compute(value: Array, amount: Array) -> Array:
        shifted: Array = function(value, np.minimum(amount, 64).astype(value.dtype))
        return shifted

    return _plain(compute, "T", "u32")


def _funnel(instruction: Instruction) -> Operation:
    def compute(low: Array, high: Array, amount: Array) -> Array:
        amount = np.minimum(amount, 32) if "clamp" in instruction.modifiers else amount & 31
        shifted: Array = join(low, high) >> (32 - amount if "l" in instruction.modifiers else amount)
        return shifted.astype(np.uint32)

    return Operation(("u32",) * 3, compute)


def _count_ones(value: Array) -> Array:
    if hasattr(np, "bitwise_count"):  # NumPy 2
        counts: Array = np.bitwise_count(value).astype(np.uint32)
        return counts
    first, *others = map(_BYTE_COUNTS.take, split(value, value.itemsize))
    return sum(others, first)


def _bit_length(value: Array) -> Array:
    if value.itemsize < 8:
        return bits(np.frexp(value.astype(np.float64))[1])
    low, high = split(value, 2)
    return select(_bit_length(high) + 32, _bit_length(low), high != 0)


def _find_bit(instruction: Instruction) -> Operation:
    def compute(value: Array) -> Array:
        length = _bit_length(bits(select(~value, value, value < 0)))
        if "shiftamt" in instruction.modifiers:
            return select(8 * value.itemsize - length, length - 1, length != 0)
        return length - 1

    return Operation((instruction.types[0],), compute)


def _reverse(value: Array) -> Array:
    return _BYTES_REVERSED.take(value.byteswap().view(np.uint8)).view(value.dtype)


def _low_mask(length: Array, like: Array) -> Array:
    ones = ~bits(np.zeros(1, like.dtype))
    mask: Array = ~(ones << length.astype(ones.dtype))
    return mask


def _extract(value: Array, start: Array, length: Array) -> Array:
    start, length = start & 0xFF, length & 0xFF
    mask = _low_mask(length, value).view(value.dtype)
    field: Array = (value >> start.astype(value.dtype)) & mask
    if value.dtype.kind == "u":
        return field
    sign = (value >> (start + length - 1).astype(value.dtype)) & (length != 0)
    extended: Array = field | (-sign & ~mask)
    return extended


def _insert(field: Array, value: Array, start: Array, length: Array) -> Array:
    start = (start & 0xFF).astype(value.dtype)
    mask = _low_mask(length & 0xFF, value) << start
    result: Array = (value & ~mask) | ((field << start) & mask)
    return result


def _permute(low: Array, high: Array, selectors: Array) -> Array:
    pool, chosen = join(low, high), []
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (pool >> (selector & 7) * 8).astype(np.int8)
        chosen.append(select(byte >> 7, byte, selector & 8 != 0))
    return join(*chosen)


def _lookup(a: Array, b: Array, c: Array, table: Array) -> Array:
    """Compute `lop3`: the union of the rows of a truth table that are set."""
    rows = (row for row in range(8) if int(table[0]) >> row & 1)
    terms = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows)
    return functools.reduce(np.bitwise_or, terms, np.zeros(1, np.uint32))


def _convert(instruction: Instruction) -> Operation:
    kind, source = instruction.types
    dtype = DTYPES[kind]
    return Operation(
        (source,), (lambda a: _clamp(a, kind)) if "sat" in instruction.modifiers else lambda a: a.astype(dtype)
    )


# Each opcode's builder, and the modifiers that it understands apart from types.
OPCODES: dict[str, tuple[Builder, str]] = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), (_add, "sat cc")),
    **dict.fromkeys(("mul", "mul24"), (_multiply, "lo hi wide")),
    **dict.fromkeys(("mad", "mad24", "madc"), (_multiply_add, "lo hi wide sat cc")),
    "div": (_plain(_divide, "T", "T"), ""),
    "rem": (_plain(lambda a, b: a - _divide(a, b) * b, "T", "T"), ""),
    "abs": (_plain(np.abs, "T"), ""),
    "neg": (_plain(np.negative, "T"), ""),
    "min": (_plain(np.minimum, "T", "T"), ""),
    "max": (_plain(np.maximum, "T", "T"), ""),
    "sad": (_plain(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, "T", "T", "T"), ""),
    "and": (_plain(np.bitwise_and, "T", "T"), ""),
    "or": (_plain(np.bitwise_or, "T", "T"), ""),
    "xor": (_plain(np.bitwise_xor, "T", "T"), ""),
    "not": (_plain(np.invert, "T"), ""),
    "cnot": (_plain(lambda a: (a == 0).astype(a.dtype), "T"), ""),
    "lop3": (_plain(_lookup, "T", "T", "T", "u32"), ""),
    "shl": (_shift(np.left_shift), ""),
    "shr": (_shift(np.right_shift), ""),
    "shf": (_funnel, "l r clamp wrap"),
    "popc": (_plain(_count_ones, "T"), ""),
    "clz": (_plain(lambda a: 8 * a.itemsize - _bit_length(a), "T"), ""),
    "bfind": (_find_bit, "shiftamt"),
    "brev": (_plain(_reverse, "T"), ""),
    "bfe": (_plain(_extract, "T", "u32", "u32"), ""),
    "bfi": (_plain(_insert, "T", "T", "u32", "u32"), ""),
    "prmt": (_plain(_permute, "T", "T", "T"), ""),
    "cvt": (_convert, "sat"),
}
