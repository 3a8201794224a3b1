"""Integer, bit and predicate instructions."""

import functools
import operator

from workbench.devices.emulator.instructions.table import (
    KINDS,
    Builder,
    Compute,
    Mnemonic,
    OpcodeTable,
    Operation,
    join,
)
from workbench.devices.emulator.native.values import IrValue, count_bits, maximum, minimum, where


def _plain(compute: Compute, *inputs: str) -> Builder:
    """Make the builder of an instruction whose sources have these types. `T` stands for the instruction's type."""
    return lambda mnemonic: Operation(tuple(name.replace("T", mnemonic.types[0]) for name in inputs), compute)


def _double(kind: str) -> str:
    """Name the integer type that is twice as wide."""
    return f"{kind[0]}{2 * int(kind[1:])}"


def find_limits(kind: str) -> tuple[int, int]:
    """Return the least and the greatest integer of a kind."""
    count = 1 << count_bits(kind)
    return (-count // 2, count // 2 - 1) if kind[0] == "s" else (0, count - 1)


def _clamp(value: IrValue, kind: str) -> IrValue:
    """Convert an integer to the nearest one of another kind."""
    (own_least, own_greatest), (least, greatest) = find_limits(value.kind), find_limits(kind)
    return minimum(maximum(value, max(own_least, least)), min(own_greatest, greatest)).to(kind)


def _multiply_wide(a: IrValue, b: IrValue) -> IrValue:
    """Compute a whole product, which is twice as wide as its factors."""
    return a.to(_double(a.kind)) * b.to(_double(a.kind))


def _multiply_high(a: IrValue, b: IrValue) -> IrValue:
    """Compute the upper half of a product."""
    if a.bits < 64 or not (a.wide or b.wide):
        return (_multiply_wide(a, b) >> a.bits).to(a.kind)
    x, y, mask = a.unsigned(), b.unsigned(), 0xFFFFFFFF  # vectors have no 128-bit product
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & mask) * (y >> 32) + (middle & mask) >> 32)
    if a.kind == "s64":  # a negative factor, read as unsigned, is too large by 2^64
        high = high - (y & a >> 63) - (x & b >> 63)
    return high.view(a.kind)


def _choose_product(mnemonic: Mnemonic) -> Compute:
    """Choose the multiplication that an instruction's `.lo`, `.hi` or `.wide` asks for."""
    is_high = "hi" in mnemonic.modifiers
    if mnemonic.opcode.endswith("24"):
        shift = 16 if is_high else 0
        return lambda a, b: (_multiply_wide(a << 8 >> 8, b << 8 >> 8) >> shift).to(a.kind)
    if is_high:
        return _multiply_high
    return _multiply_wide if "wide" in mnemonic.modifiers else operator.mul


def _multiply(mnemonic: Mnemonic) -> Operation:
    """Build a `mul`."""
    return Operation((mnemonic.types[0],) * 2, _choose_product(mnemonic))


def _sum(mnemonic: Mnemonic, inputs: tuple[str, ...], product: Compute | None = None) -> Operation:
    """Build an addition or a subtraction, whose first term may be a product.

    The carry flag is a last source of `addc`, `subc` and `madc`, and a last result under `.cc`. A GPU subtracts by
    adding the complement, so there the flag is set if nothing is borrowed. nvcc's 128-bit division relies on that.
    """
    subtracts = mnemonic.opcode.startswith("sub")
    combine = operator.sub if subtracts else operator.add

    def compute(a: IrValue, b: IrValue, *carry: IrValue) -> IrValue | tuple[IrValue, IrValue]:
        if "sat" in mnemonic.modifiers:
            return _clamp(combine(a.to("s64"), b.to("s64")), "s32")
        partial: IrValue = combine(a, b)
        total: IrValue = combine(partial, (~carry[0] if subtracts else carry[0]).to(a.kind)) if carry else partial
        if "cc" not in mnemonic.modifiers:
            return total
        first, second, third = a.unsigned(), partial.unsigned(), total.unsigned()
        return total, (second <= first) & (third <= second) if subtracts else (second < first) | (third < second)

    if mnemonic.opcode.endswith("c"):
        inputs = (*inputs, "pred")
    return Operation(inputs, (lambda a, b, *rest: compute(product(a, b), *rest)) if product else compute)


def _multiply_add(mnemonic: Mnemonic) -> Operation:
    """Build a `mad`."""
    kind = mnemonic.types[0]
    addend = _double(kind) if "wide" in mnemonic.modifiers else kind
    return _sum(mnemonic, (kind, kind, addend), _choose_product(mnemonic))


def _divide(a: IrValue, b: IrValue) -> IrValue:
    """Divide, rounding towards zero. PTX leaves division by zero unspecified; here it sets every bit."""
    is_signed = a.kind[0] == "s"
    divisor = where((b == 0) | (b == -1) if is_signed else b == 0, 1, b)  # on which the CPU would trap
    uses_doubles = a.bits < 64 and (a.wide or b.wide)  # vectors have no integer division, and this is exact
    quotient = (a.to("f64") / divisor.to("f64")).to(a.kind) if uses_doubles else a / divisor
    return where(b == 0, -1, where(b == -1, -a, quotient) if is_signed else quotient)


def shift_left(value: IrValue, amount: IrValue) -> IrValue:
    """Shift left. Every bit goes when the amount is the width or more."""
    return where(amount < value.bits, value << (amount & value.bits - 1).to(value.kind), 0)


def shift_right(value: IrValue, amount: IrValue) -> IrValue:
    """Shift right, by any amount, extending the sign if there is one."""
    shifted = value >> minimum(amount, value.bits - 1).to(value.kind)
    return shifted if value.kind[0] == "s" else where(amount < value.bits, shifted, 0)


def _funnel(mnemonic: Mnemonic) -> Operation:
    """Build an `shf`, which shifts two words as one."""

    def compute(low: IrValue, high: IrValue, amount: IrValue) -> IrValue:
        amount = minimum(amount, 32) if "clamp" in mnemonic.modifiers else amount & 31
        return (join(low, high) >> (32 - amount if "l" in mnemonic.modifiers else amount).to("u64")).to("u32")

    return Operation(("u32",) * 3, compute)


def _find_bit(mnemonic: Mnemonic) -> Operation:
    """Build a `bfind`."""

    def compute(value: IrValue) -> IrValue:
        zeros = where(value < 0, ~value, value).apply("ctlz").to("u32")
        return where(zeros == value.bits, -1, zeros) if "shiftamt" in mnemonic.modifiers else value.bits - 1 - zeros

    return Operation((mnemonic.types[0],), compute)


def _make_low_mask(length: IrValue, kind: str) -> IrValue:
    """Make a number whose lowest `length` bits are set."""
    return ~shift_left(length.code.constant(-1, kind), length)


def _extract(value: IrValue, start: IrValue, length: IrValue) -> IrValue:
    """Compute `bfe`."""
    start, length = start & 0xFF, length & 0xFF
    mask = _make_low_mask(length, value.kind)
    field = shift_right(value, start) & mask
    if value.kind[0] == "u":
        return field
    is_negative = ((shift_right(value, start + length - 1) & 1) != 0) & (length != 0)
    return where(is_negative, field | ~mask, field)


def _insert(field: IrValue, value: IrValue, start: IrValue, length: IrValue) -> IrValue:
    """Compute `bfi`."""
    mask = shift_left(_make_low_mask(length & 0xFF, value.kind), start & 0xFF)
    return (value & ~mask) | (shift_left(field, start & 0xFF) & mask)


def _make_field_mask(mnemonic: Mnemonic) -> Operation:
    """Build a `bmsk`."""

    def compute(start: IrValue, length: IrValue) -> IrValue:
        if "wrap" in mnemonic.modifiers:
            start, length = start & 31, length & 31
        return shift_left(_make_low_mask(length, "u32"), start)

    return Operation(("u32", "u32"), compute)


def _find_nth_bit(mask: IrValue, base: IrValue, offset: IrValue) -> IrValue:
    """Compute `fns`: the position of the nth set bit from `base`, upwards or downwards by the sign of `offset`."""
    is_down = offset < 0
    bits = shift_right(where(is_down, mask.apply("bitreverse"), mask), where(is_down, 31 - base, base))
    wanted, distance = abs(offset).unsigned(), mask.code.constant(0, "u32")
    for step in (16, 8, 4, 2, 1):
        is_further = (bits & _make_low_mask(distance + step, "u32")).apply("ctpop") < wanted
        distance = where(is_further, distance + step, distance)
    is_found = where(offset == 0, bits & 1, bits.apply("ctpop")) >= maximum(wanted, 1)
    return where(is_found, where(is_down, base - distance, base + distance), -1)


def _permute(low: IrValue, high: IrValue, selectors: IrValue) -> IrValue:
    """Compute `prmt`."""
    pool, chosen = join(low, high), []
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (pool >> ((selector & 7) * 8).to("u64")).to("s32") << 24
        chosen.append(where((selector & 8) != 0, byte >> 31, byte >> 24).to("u8"))
    return join(*chosen)


def _look_up(a: IrValue, b: IrValue, c: IrValue, table: IrValue) -> IrValue:
    """Compute `lop3`: the union of the rows of a truth table that are set."""
    terms = (
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & -(table >> row & 1)
        for row in range(8)
    )
    return functools.reduce(operator.or_, terms)


def _choose_extreme(mnemonic: Mnemonic) -> Operation:
    """Build a `min` or a `max`. With `.relu`, a negative result is 0."""
    choose = minimum if mnemonic.opcode == "min" else maximum
    compute = (lambda a, b: maximum(choose(a, b), 0)) if "relu" in mnemonic.modifiers else choose
    return Operation((mnemonic.types[0],) * 2, compute)


def _convert(mnemonic: Mnemonic) -> Operation:
    """Build a `cvt` between integers."""
    target, source = mnemonic.types
    convert = _clamp if "sat" in mnemonic.modifiers else IrValue.to
    return Operation((source,), lambda a: convert(a, KINDS[target]))


OPCODES: OpcodeTable = {
    **dict.fromkeys(("add", "sub", "addc", "subc"), (lambda item: _sum(item, (item.types[0],) * 2), "sat cc")),
    **dict.fromkeys(("mul", "mul24"), (_multiply, "lo hi wide")),
    **dict.fromkeys(("mad", "mad24", "madc"), (_multiply_add, "lo hi wide sat cc")),
    "div": (_plain(_divide, "T", "T"), ""),
    "rem": (_plain(lambda a, b: a - _divide(a, b) * b, "T", "T"), ""),
    "abs": (_plain(abs, "T"), ""),
    "neg": (_plain(operator.neg, "T"), ""),
    **dict.fromkeys(("min", "max"), (_choose_extreme, "relu")),
    "sad": (_plain(lambda a, b, c: maximum(a, b) - minimum(a, b) + c, "T", "T", "T"), ""),
    "and": (_plain(operator.and_, "T", "T"), ""),
    "or": (_plain(operator.or_, "T", "T"), ""),
    "xor": (_plain(operator.xor, "T", "T"), ""),
    "not": (_plain(operator.invert, "T"), ""),
    "cnot": (_plain(lambda a: (a == 0).to(a.kind), "T"), ""),
    "lop3": (_plain(_look_up, "T", "T", "T", "u32"), ""),
    "shl": (_plain(shift_left, "T", "u32"), ""),
    "shr": (_plain(shift_right, "T", "u32"), ""),
    "shf": (_funnel, "l r clamp wrap"),
    "popc": (_plain(lambda a: a.apply("ctpop").to("u32"), "T"), ""),
    "clz": (_plain(lambda a: a.apply("ctlz").to("u32"), "T"), ""),
    "bfind": (_find_bit, "shiftamt"),
    "brev": (_plain(lambda a: a.apply("bitreverse"), "T"), ""),
    "bfe": (_plain(_extract, "T", "u32", "u32"), ""),
    "bfi": (_plain(_insert, "T", "T", "u32", "u32"), ""),
    "bmsk": (_make_field_mask, "clamp wrap"),
    "fns": (_plain(_find_nth_bit, "u32", "u32", "s32"), ""),
    "prmt": (_plain(_permute, "T", "T", "T"), ""),
    "cvt": (_convert, "sat"),
}
