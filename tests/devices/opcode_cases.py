"""Every computing opcode, with what the PTX manual says that it gives."""

import bisect
import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from tests.devices import exact
from tests.devices.exact import FORMATS, clamp, width

INTEGERS = [f"{sign}{bits}" for sign in "su" for bits in (16, 32, 64)]
MODES = ("rn", "rz", "rm", "rp")


@dataclass(frozen=True)
class Case:
    text: str  # an opcode, or whole instructions with {d} for the result and {a}, {b}, {c} and {e} for the operands
    result: str
    inputs: tuple[str, ...]
    reference: Callable
    defined: Callable | None = None  # the operands for which PTX specifies the result
    relative: float = 0  # the documented error of an approximate instruction
    absolute: float = 0

    @property
    def needs(self):
        """The least compute capability that has it."""
        if "m3x2" in self.text or "m2x2" in self.text:
            return 8, 9
        if any(map(self.text.count, ("bf16", "s16x2", "u16x2", "s32.relu"))):
            return 9, 0
        return (8, 0) if any(map(self.text.count, RECENT)) else (7, 5)


RECENT = ("NaN", "relu", "min.f16", "max.f16", "f16x2.f32")


def case(text, types, reference, **options):
    result, *inputs = types.split()
    return Case(text, result, tuple(inputs), reference, **options)


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def signed(value, bits):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def integer_arithmetic(t):
    bits, two, three = width(t), f"{t} {t} {t}", f"{t} {t} {t} {t}"
    for name, function in (("add", operator.add), ("sub", operator.sub), ("min", min), ("max", max)):
        yield case(f"{name}.{t}", two, function)
    yield case(f"mul.lo.{t}", two, operator.mul)
    yield case(f"mul.hi.{t}", two, lambda a, b: a * b >> bits)
    yield case(f"mad.lo.{t}", three, lambda a, b, c: a * b + c)
    yield case(f"mad.hi.{t}", three, lambda a, b, c: (a * b >> bits) + c)
    yield case(f"sad.{t}", three, lambda a, b, c: abs(a - b) + c)
    yield case(f"div.{t}", two, truncated, defined=lambda a, b: b != 0)
    yield case(f"rem.{t}", two, lambda a, b: a - truncated(a, b) * b, defined=lambda a, b: b != 0)
    yield case(f"shr.{t}", f"{t} {t} u32", lambda a, b: a >> min(b, bits))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        yield case(f"setp.{name}.{t}", f"pred {t} {t}", getattr(operator, name))
    if t[0] == "s":
        yield case(f"abs.{t}", f"{t} {t}", abs)
        yield case(f"neg.{t}", f"{t} {t}", operator.neg)
    if bits < 64:
        wide = f"{t[0]}{2 * bits}"
        yield case(f"mul.wide.{t}", f"{wide} {t} {t}", operator.mul)
        yield case(f"mad.wide.{t}", f"{wide} {t} {t} {wide}", lambda a, b, c: a * b + c)
    if bits == 32:
        cut = (lambda a: signed(a, 24)) if t[0] == "s" else lambda a: a % 2**24
        yield case(f"mul24.lo.{t}", two, lambda a, b: cut(a) * cut(b))
        yield case(f"mul24.hi.{t}", two, lambda a, b: cut(a) * cut(b) >> 16)
        yield case(f"mad24.lo.{t}", three, lambda a, b, c: cut(a) * cut(b) + c)
    if bits > 16:

        def top_bit(a):
            return (~a if a < 0 else a).bit_length() - 1

        def extract(a, start, length):
            start, length = start % 256, length % 256
            field = (a >> start) % 2**length
            return signed(field, length) if t[0] == "s" and length else field

        yield case(f"bfind.{t}", f"u32 {t}", top_bit)
        yield case(f"bfind.shiftamt.{t}", f"u32 {t}", lambda a: bits - 1 - top_bit(a) if top_bit(a) >= 0 else -1)
        yield case(f"bfe.{t}", f"{t} {t} u32 u32", extract, defined=lambda a, b, c: max(b, c) < 256)


def bit_operations(t):
    bits = width(t)
    for name, function in (("and", operator.and_), ("or", operator.or_), ("xor", operator.xor)):
        yield case(f"{name}.{t}", f"{t} {t} {t}", function)
    yield case(f"not.{t}", f"{t} {t}", operator.not_ if t == "pred" else operator.invert)
    yield case(f"mov.{t}", f"{t} {t}", lambda a: a)
    if t == "pred":
        return
    yield case(f"cnot.{t}", f"{t} {t}", operator.not_)
    yield case(f"shl.{t}", f"{t} {t} u32", lambda a, b: a << min(b, bits))
    yield case(f"selp.{t}", f"{t} {t} {t} pred", lambda a, b, c: a if c else b)
    yield case(f"slct.{t}.s32", f"{t} {t} {t} s32", lambda a, b, c: a if c >= 0 else b)
    yield case(f"slct.{t}.f32", f"{t} {t} {t} f32", lambda a, b, c: a if c >= 0 else b)
    if bits > 16:

        def insert(field, value, start, length):
            mask = (2 ** (length % 256) - 1) << start % 256
            return value & ~mask | field << start % 256 & mask

        half = f"b{bits // 2}"
        yield case(f"popc.{t}", f"u32 {t}", int.bit_count)
        yield case(f"clz.{t}", f"u32 {t}", lambda a: bits - a.bit_length())
        yield case(f"brev.{t}", f"{t} {t}", lambda a: int(f"{a:0{bits}b}"[::-1], 2))
        yield case(f"bfi.{t}", f"{t} {t} {t} u32 u32", insert, defined=lambda a, b, c, e: max(c, e) < 256)
        yield case(f"mov.{t} {{d}}, {{{{{{a}}, {{b}}}}}};", f"{t} {half} {half}", lambda a, b: a | b << bits // 2)
        yield case(f"mov.{t} {{{{_, {{d}}}}}}, {{a}};", f"{half} {t}", lambda a: a >> bits // 2)


def permute(a, b, selectors):
    pool = (b << 32 | a).to_bytes(8, "little")
    chosen = [(pool[selectors >> shift & 7], selectors >> shift & 8) for shift in (0, 4, 8, 12)]
    return int.from_bytes([255 * (byte >> 7) if sign else byte for byte, sign in chosen], "little")


def unpack(word, count, sign):
    bits = 32 // count
    return [signed(word >> at, bits) if sign == "s" else (word >> at) % 2**bits for at in range(0, 32, bits)]


def pack(parts):
    bits = 32 // len(parts)
    return sum(part % 2**bits << place * bits for place, part in enumerate(parts))


def packed_integers(sign):
    t, word = f"{sign}32", f"{sign}32 {sign}32 {sign}32 {sign}32"

    def dot(a, b, c, count, first):
        return c + sum(map(operator.mul, unpack(a, count, sign), unpack(b, 4, "u")[first:]))

    def distances(a, b, count):
        return [abs(x - y) for x, y in zip(unpack(a, count, sign), unpack(b, count, sign), strict=True)]

    def by_halves(a, b, function):
        return pack(list(map(function, unpack(a, 2, sign), unpack(b, 2, sign))))

    for name, count, first in (("dp4a", 4, 0), ("dp2a.lo", 2, 0), ("dp2a.hi", 2, 2)):
        yield case(f"{name}.{t}.u32", f"{t} {t} u32 {t}", functools.partial(dot, count=count, first=first))
    for n in (2, 4):
        yield case(f"vabsdiff{n}.{t}.{t}.{t}", word, lambda a, b, c, n=n: pack(distances(a, b, n)))
        yield case(f"vabsdiff{n}.{t}.{t}.{t}.add", word, lambda a, b, c, n=n: c + sum(distances(a, b, n)))
    functions = {
        f"{name}.{sign}16x2": function for name, function in (("add", operator.add), ("min", min), ("max", max))
    }
    if sign == "s":
        functions |= {"min.s16x2.relu": lambda a, b: max(min(a, b), 0), "max.s16x2.relu": lambda a, b: max(a, b, 0)}
        yield case("min.s32.relu", "s32 s32 s32", functions["min.s16x2.relu"])
        yield case("max.s32.relu", "s32 s32 s32", functions["max.s16x2.relu"])
    for text, function in functions.items():
        yield case(text, "b32 b32 b32", functools.partial(by_halves, function=function))


def upper_half(word):
    return np.uint16(word >> 16).view(np.float16)


def nth_set_bit(mask, base, offset):
    positions = range(base, 32) if offset > 0 else range(base, -1, -1) if offset else [base]
    found = [position for position in positions if mask >> position & 1]
    return found[max(abs(offset) - 1, 0)] if len(found) >= max(abs(offset), 1) else -1


def word_operations():
    three = "b32 b32 b32 b32"
    yield case("prmt.b32", three, permute)
    yield case("bmsk.clamp.b32", "b32 b32 b32", lambda a, b: 2 ** min(b, 32) - 1 << min(a, 32))
    yield case("bmsk.wrap.b32", "b32 b32 b32", lambda a, b: 2 ** (b % 32) - 1 << a % 32)
    yield case(
        "and.b32 {b}, {b}, 31; rem.s32 {c}, {c}, 19; fns.b32 {d}, {a}, {b}, {c};",
        "b32 b32 b32 s32",
        lambda a, b, c: nth_set_bit(a, b % 32, c - 19 * truncated(c, 19)),
    )
    yield from (*packed_integers("s"), *packed_integers("u"))
    yield case("lop3.b32 {d}, {a}, {b}, {c}, 0xCA;", three, lambda a, b, c: a & b | ~a & c)
    yield case("shf.l.wrap.b32", three, lambda a, b, c: (b << 32 | a) << c % 32 >> 32)
    yield case("shf.r.wrap.b32", three, lambda a, b, c: (b << 32 | a) >> c % 32)
    yield case("shf.l.clamp.b32", three, lambda a, b, c: (b << 32 | a) << min(c, 32) >> 32)
    yield case("shf.r.clamp.b32", three, lambda a, b, c: (b << 32 | a) >> min(c, 32))
    yield case("add.sat.s32", "s32 s32 s32", lambda a, b: clamp(a + b, "s32"))
    yield case("sub.sat.s32", "s32 s32 s32", lambda a, b: clamp(a - b, "s32"))
    yield case("set.lt.u32.s32", "u32 s32 s32", lambda a, b: -(a < b))
    yield case("set.gt.f32.f32", "f32 f32 f32", lambda a, b: float(a > b))
    yield case("set.le.f16.f16", "f16 f16 f16", lambda a, b: float(a <= b))
    yield case("setp.lt.f16x2 %p7|{d}, {a}, {b};", "pred f16x2 f16x2", lambda a, b: upper_half(a) < upper_half(b))
    yield case("setp.hs.u32", "pred u32 u32", operator.ge)
    yield case("setp.lt.and.s32 {d}, {a}, {b}, !{c};", "pred s32 s32 pred", lambda a, b, c: a < b and not c)
    yield case("setp.lt.xor.s32 %p7|{d}, {a}, {b}, {c};", "pred s32 s32 pred", lambda a, b, c: (a >= b) != c)
    yield case("mov.b32 {d}, 7; @{b} add.u32 {d}, {a}, -3;", "u32 u32 pred", lambda a, b: a - 3 if b else 7)
    yield case("add.f32 {d}, {a}, 0f3FC00000;", "f32 f32", lambda a: exact.fma(a, 1.0, 1.5, "f32", "rn"))
    yield case("mul.f64 {d}, {a}, -2.5;", "f64 f64", lambda a: a * -2.5)
    for t, bits in (("u32", 32), ("u64", 64)):
        for first, second, function in (
            ("add.cc", "addc", lambda a, b, c, bits: c + a + (a + b >> bits)),
            ("sub.cc", "subc", lambda a, b, c, bits: c - a - (a < b)),
            ("sub.cc", "addc", lambda a, b, c, bits: c + a + (a >= b)),
            ("add.cc", "subc", lambda a, b, c, bits: c - a - 1 + (a + b >> bits)),
        ):
            text = f"{first}.{t} {{d}}, {{a}}, {{b}}; {second}.{t} {{d}}, {{c}}, {{a}};"
            yield case(text, f"{t} {t} {t} {t}", functools.partial(function, bits=bits))
        text = f"mad.lo.cc.{t} {{d}}, {{a}}, {{b}}, {{c}}; madc.hi.{t} {{d}}, {{a}}, {{b}}, 0;"
        yield case(text, f"{t} {t} {t} {t}", lambda a, b, c, bits=bits: a * b + c >> bits)


def extreme(choose, a, b):
    return b if math.isnan(a) else a if math.isnan(b) else choose(a, b, key=lambda x: (x, math.copysign(1, x)))


def rounded_arithmetic(t, mode):
    fma = functools.partial(exact.fma, kind=t, mode=mode)
    yield case(f"add.{mode}.{t}", f"{t} {t} {t}", lambda a, b: fma(a, 1.0, b))
    yield case(f"sub.{mode}.{t}", f"{t} {t} {t}", lambda a, b: fma(a, 1.0, -b))
    yield case(f"mul.{mode}.{t}", f"{t} {t} {t}", lambda a, b: exact.product(a, b, t, mode))
    yield case(f"fma.{mode}.{t}", f"{t} {t} {t} {t}", fma)
    if width(t) > 16:
        yield case(f"div.{mode}.{t}", f"{t} {t} {t}", lambda a, b: exact.quotient(a, b, t, mode))
        yield case(f"rcp.{mode}.{t}", f"{t} {t}", lambda a: exact.quotient(1.0, a, t, mode))
        yield case(f"sqrt.{mode}.{t}", f"{t} {t}", lambda a: exact.root(a, t, mode))


def exact_floats(t):
    yield case(f"abs.{t}", f"{t} {t}", abs)
    yield case(f"neg.{t}", f"{t} {t}", operator.neg)
    yield case(f"min.{t}", f"{t} {t} {t}", functools.partial(extreme, min))
    yield case(f"max.{t}", f"{t} {t} {t}", functools.partial(extreme, max))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        test = getattr(operator, name)
        yield case(f"setp.{name}.{t}", f"pred {t} {t}", lambda a, b, test=test: a == a and b == b and test(a, b))
        yield case(f"setp.{name}u.{t}", f"pred {t} {t}", lambda a, b, test=test: a != a or b != b or test(a, b))
    yield case(f"setp.num.{t}", f"pred {t} {t}", lambda a, b: a == a and b == b)
    yield case(f"setp.nan.{t}", f"pred {t} {t}", lambda a, b: a != a or b != b)


def classifications(t):
    yield case(f"copysign.{t}", f"{t} {t} {t}", lambda a, b: math.copysign(b, a))
    yield case(f"testp.finite.{t}", f"pred {t}", math.isfinite)
    yield case(f"testp.infinite.{t}", f"pred {t}", math.isinf)
    yield case(f"testp.number.{t}", f"pred {t}", lambda a: a == a)
    yield case(f"testp.notanumber.{t}", f"pred {t}", math.isnan)
    yield case(f"testp.normal.{t}", f"pred {t}", lambda a: exact.tiny(t) <= abs(a) < math.inf or a == 0)
    yield case(f"testp.subnormal.{t}", f"pred {t}", lambda a: 0 < abs(a) < exact.tiny(t))


def modified(plain, modifier):
    """A case with `.ftz`, `.sat` or `.relu`."""
    head, _, t = plain.text.rpartition(".")

    def reference(*operands):
        if modifier == "ftz":
            return exact.flush(plain.reference(*(exact.flush(operand, t) for operand in operands)), t)
        value = plain.reference(*operands)
        return (min(value, 1.0) if value > 0 else 0.0) if modifier == "sat" else 0.0 if value <= 0 else value

    def defined(*operands):
        # Whether a result that rounds up to the least normal number is flushed is not specified.
        return modifier != "ftz" or abs(reference(*operands)) != exact.tiny(t)

    return Case(f"{head}.{modifier}.{t}", plain.result, plain.inputs, reference, defined)


def packed(plain):
    t = plain.result

    def reference(*words):
        halves = exact.decode(np.array([[word % 2**16, word >> 16] for word in words], np.uint64), t).T.tolist()
        low, high = exact.encode([plain.reference(*operands) for operands in halves], t).tolist()
        return low | high << 16

    return Case(f"{plain.text}x2", f"{t}x2", (f"{t}x2",) * len(plain.inputs), reference)


def approximations():
    def approximate(text, function, domain=None, **error):
        t = text.rpartition(".")[2]
        flush = (lambda x: exact.flush(x, t)) if "ftz" in text else lambda x: x

        def reference(*operands):
            return flush(exact.rounded(float(function(*(np.float64(flush(x)) for x in operands))), t, "rn"))

        return case(text, f"{t} " * (3 if text.startswith("div") else 2), reference, defined=domain, **error)

    def turn(a):
        return not math.isfinite(a) or abs(a) <= math.pi

    def moderate(*operands):
        return not 2.0**126 <= abs(operands[-1]) < math.inf and not 0 < abs(operands[-1]) < 2.0**-126

    for f32 in ("f32", "ftz.f32"):
        yield approximate(f"sin.approx.{f32}", np.sin, turn, absolute=2**-20.5)
        yield approximate(f"cos.approx.{f32}", np.cos, turn, absolute=2**-20.5)
        yield approximate(f"lg2.approx.{f32}", np.log2, relative=2**-22, absolute=2**-22)
        yield approximate(f"ex2.approx.{f32}", np.exp2, relative=2**-22, absolute=2**-148)
        yield approximate(f"rcp.approx.{f32}", np.reciprocal, relative=2**-23, absolute=2**-149)
        yield approximate(f"sqrt.approx.{f32}", np.sqrt, relative=2**-23)
        yield approximate(f"rsqrt.approx.{f32}", lambda a: 1 / np.sqrt(a), relative=2**-22.4)
        yield approximate(f"div.full.{f32}", np.divide, relative=2**-22, absolute=2**-126)
        yield approximate(f"div.approx.{f32}", np.divide, moderate, relative=2**-22, absolute=2**-126)
    yield approximate("tanh.approx.f32", np.tanh, relative=2**-11)
    yield approximate("tanh.approx.f16", np.tanh, absolute=2**-10)
    yield approximate("ex2.approx.f16", np.exp2, relative=2**-9.9, absolute=2**-24)
    yield approximate("rsqrt.approx.f64", lambda a: 1 / np.sqrt(a), relative=2**-22)
    # These two read and write 20 bits of fraction.
    yield approximate("rcp.approx.ftz.f64", np.reciprocal, relative=2**-18, absolute=2**-1022)
    yield approximate("rsqrt.approx.ftz.f64", lambda a: 1 / np.sqrt(a), relative=2**-18)


def to_integer(whole, t, source, a):
    if math.isnan(a):
        return 2 ** (width(t) - 1) if 64 in (width(t), width(source)) else 0
    return clamp(whole(a) if math.isfinite(a) else a, t)


def conversions():
    wholes = {"rni": round, "rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil}
    for t, source in product(INTEGERS, INTEGERS):
        yield case(f"cvt.{t}.{source}", f"{t} {source}", lambda a: a)
        if exact.limits(t)[0] > exact.limits(source)[0] or exact.limits(t)[1] < exact.limits(source)[1]:
            yield case(f"cvt.sat.{t}.{source}", f"{t} {source}", functools.partial(clamp, kind=t))
    yield case("cvt.s32.s8", "s32 s32", lambda a: signed(a, 8))
    yield case("cvt.s8.s32", "s32 s32", lambda a: signed(a, 8))
    yield case("cvt.u8.u32", "u16 u32", lambda a: a % 256)
    yield case("cvt.s64.s32", "s64 s64", lambda a: signed(a, 32))
    for f, t in product(("f16", "f32", "f64"), INTEGERS):
        for mode in MODES:
            yield case(f"cvt.{mode}.{f}.{t}", f"{f} {t}", functools.partial(exact.rounded, kind=f, mode=mode))
        for name, whole in wholes.items():
            yield case(f"cvt.{name}.{t}.{f}", f"{t} {f}", functools.partial(to_integer, whole, t, f))
    for f, (name, whole) in product(("f16", "f32", "f64"), wholes.items()):
        yield case(f"cvt.{name}.{f}.{f}", f"{f} {f}", lambda a, w=whole: math.copysign(w(a), a) if a - a == 0 else a)
    for small, large in (("f16", "f32"), ("f16", "f64"), ("f32", "f64"), ("bf16", "f32"), ("bf16", "f64")):
        yield case(f"cvt.{large}.{small}", f"{large} {small}", lambda a: a)
        for mode in MODES:
            rounded = functools.partial(exact.rounded, kind=small, mode=mode)
            yield case(f"cvt.{mode}.{small}.{large}", f"{small} {large}", rounded)
    yield case("cvt.rn.bf16.s32", "bf16 s32", lambda a: exact.rounded(a, "bf16", "rn"))
    yield case("cvt.sat.f32.f32", "f32 f32", lambda a: min(a, 1.0) if a > 0 else 0.0)
    yield case("cvt.ftz.f64.f32", "f64 f32", lambda a: exact.flush(a, "f32"))
    yield case("cvt.rpi.ftz.s32.f32", "s32 f32", lambda a: to_integer(math.ceil, "s32", "f32", exact.flush(a, "f32")))
    yield case("cvt.rn.f16x2.f32", "f16x2 f32 f32", lambda a, b: int(exact.encode([a, b], "f16") @ [2**16, 1]))


def fp8_value(byte, t):
    if t == "e5m2":
        return float(np.uint16(byte << 8).view(np.float16))
    exponent, fraction = byte >> 3 & 15, byte & 7
    size = math.nan if byte & 127 == 127 else (fraction + 8 * (exponent > 0)) * 2.0 ** (max(exponent, 1) - 10)
    return -size if byte > 127 else size


def fp8_conversions(t):
    sizes = [size for byte in range(128) if math.isfinite(size := fp8_value(byte, t))]

    def narrow(value, relu=False):
        if math.isnan(value):
            return 127
        size = min(abs(value), sizes[-1])
        above = bisect.bisect_left(sizes, size)
        byte = min({max(above - 1, 0), above}, key=lambda byte: (abs(sizes[byte] - size), byte % 2))
        return byte if math.copysign(1, value) > 0 else 0 if relu else byte + 128

    def from_halves(word):
        low, high = np.uint32([word]).view(np.float16).tolist()
        return narrow(low) | narrow(high) << 8

    def to_halves(pair):
        return int(exact.encode([fp8_value(pair >> 8, t), fp8_value(pair & 255, t)], "f16") @ [2**16, 1])

    yield case(f"cvt.rn.satfinite.{t}x2.f32", "b16 f32 f32", lambda a, b: narrow(a) << 8 | narrow(b))
    yield case(f"cvt.rn.satfinite.relu.{t}x2.f32", "b16 f32 f32", lambda a, b: narrow(a, True) << 8 | narrow(b, True))
    yield case(f"cvt.rn.satfinite.{t}x2.f16x2", "b16 f16x2", from_halves)
    yield case(f"cvt.rn.f16x2.{t}x2", "f16x2 b16", to_halves)


def all_cases():
    for t in INTEGERS:
        yield from integer_arithmetic(t)
    for t in ("pred", "b16", "b32", "b64"):
        yield from bit_operations(t)
    yield from word_operations()
    for t in FORMATS:
        yield from exact_floats(t)
        for mode in MODES if width(t) > 16 else ("rn",):
            yield from rounded_arithmetic(t, mode)
    for t in ("f32", "f64"):
        yield from classifications(t)
    for t in ("f16", "f32"):
        yield from (modified(plain, "ftz") for plain in (*rounded_arithmetic(t, "rn"), *list(exact_floats(t))[:5]))
        yield from (modified(plain, "sat") for plain in list(rounded_arithmetic(t, "rn"))[:4])
    yield modified(list(rounded_arithmetic("f16", "rn"))[3], "relu")
    yield case("max.NaN.f32", "f32 f32 f32", lambda a, b: extreme(max, a, b) if a == a and b == b else math.nan)
    for t in ("f16", "bf16"):
        yield from map(packed, rounded_arithmetic(t, "rn"))
    yield from approximations()
    yield from conversions()
    for t in ("e4m3", "e5m2"):
        yield from fp8_conversions(t)
