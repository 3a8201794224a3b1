"""Floating-point instructions, and conversions."""

import functools
from collections.abc import Callable

import numpy as np

from workbench.devices.emulator import rounding
from workbench.devices.emulator.values import DTYPES, Array, Compute, Operation, bits, join, select, split
from workbench.ptx.syntax import Instruction

TYPES = frozenset({"f16", "bf16", "f16x2", "bf16x2", "f32", "f64"})
_TO_INTEGRAL = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}

Modifiers = tuple[str, ...]
FloatOperation = Callable[[str, Modifiers], Compute]  # given a scalar type and the instruction's modifiers


def _mode(modifiers: Modifiers) -> str:
    return next((mode for mode in ("rz", "rm", "rp") if mode in modifiers), "rn")


def _native(kind: str, modifiers: Modifiers) -> bool:
    """Tell whether NumPy's own arithmetic has this type and rounds as the instruction does."""
    return kind != "bf16" and _mode(modifiers) == "rn"


def _fused(kind: str, modifiers: Modifiers) -> Compute:
    return functools.partial(rounding.fma, kind=kind, mode=_mode(modifiers))


def _add(kind: str, modifiers: Modifiers) -> Compute:
    fma = _fused(kind, modifiers)
    return np.add if _native(kind, modifiers) else lambda a, b: fma(a, np.ones(1, a.dtype), b)


def _subtract(kind: str, modifiers: Modifiers) -> Compute:
    add = _add(kind, modifiers)
    return np.subtract if _native(kind, modifiers) else lambda a, b: add(a, -b)


def _multiply(kind: str, modifiers: Modifiers) -> Compute:
    fma, zero = _fused(kind, modifiers), 0.0 if "rm" in modifiers else -0.0  # the zero whose addition changes nothing
    return np.multiply if _native(kind, modifiers) else lambda a, b: fma(a, b, np.full(1, zero, a.dtype))


def _divide(kind: str, modifiers: Modifiers) -> Compute:
    if "approx" in modifiers:  # a × (1 / b), in which a subnormal reciprocal is zero
        return lambda a, b: np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)
    return np.divide if _native(kind, modifiers) else lambda a, b: rounding.quotient(a, b, kind, _mode(modifiers))


def _upper_word(function: Compute) -> Compute:
    """Make a function read and write only a double's upper 32 bits, as the hardware's first guess does."""
    upper = np.uint64(0xFFFFFFFF << 32)
    return lambda a: (bits(function((bits(a) & upper).view(np.float64))) & upper).view(np.float64)


def _reciprocal(kind: str, modifiers: Modifiers) -> Compute:
    if kind == "f64" and "approx" in modifiers:
        return _upper_word(lambda a: 1 / a)
    if _native(kind, modifiers):
        return lambda a: 1 / a
    return lambda a: rounding.quotient(np.ones(1, a.dtype), a, kind, _mode(modifiers))


def _square_root(kind: str, modifiers: Modifiers) -> Compute:
    return np.sqrt if _native(kind, modifiers) else lambda a: rounding.root(a, kind, _mode(modifiers))


def _reciprocal_root(kind: str, modifiers: Modifiers) -> Compute:
    precise = _approximate(lambda a: 1 / np.sqrt(a))(kind, modifiers)
    return _upper_word(precise) if kind == "f64" and "ftz" in modifiers else precise


def _approximate(function: Compute) -> FloatOperation:
    """Compute an `.approx` function in double precision, so that the CPU's float32 library does not matter."""
    return lambda kind, _: lambda a: rounding.narrow(function(a.astype(np.float64)), kind, "rn")


def _exact(function: Compute) -> FloatOperation:
    """Wrap a function that needs no rounding, but for narrowing to bfloat16."""
    return lambda kind, _: (lambda *x: rounding.narrow(function(*x), kind, "rn")) if kind == "bf16" else function


def _extreme(ignoring_nan: Compute, keeping_nan: Compute, tie: Compute) -> FloatOperation:
    """Make `min` or `max`, from NumPy's versions that ignore and that keep a NaN."""

    def formula(kind: str, modifiers: Modifiers) -> Compute:
        choose = keeping_nan if "NaN" in modifiers else ignoring_nan

        def compute(a: Array, b: Array) -> Array:
            # `tie` orders the two zeros. Multiplying by 1 quietens a signalling NaN, which `fmin` would return.
            return select(tie(bits(a), bits(b)).view(a.dtype), choose(a * 1, b * 1), a == b)

        return _exact(compute)(kind, modifiers)

    return formula


def _prepare(kind: str, modifiers: Modifiers) -> Compute | None:
    """Choose the function, if any, that turns an operand into the number that the instruction computes with."""
    if kind == "bf16":
        return (lambda a: rounding.flush(rounding.widen(a, kind))) if "ftz" in modifiers else _from_bfloat
    return rounding.flush if "ftz" in modifiers else None


def _from_bfloat(value: Array) -> Array:
    return rounding.widen(value, "bf16")


def _finished(compute: Compute, kind: str, modifiers: Modifiers) -> Compute:
    """Apply `.ftz`, `.sat` and `.relu` to a result."""
    steps: list[Compute] = [rounding.flush] if "ftz" in modifiers else []
    if "sat" in modifiers:
        steps.append(lambda x: np.where(x > 0, np.minimum(x, 1), 0))
    if "relu" in modifiers:
        steps.append(lambda x: np.where(x <= 0, 0, x))
    if steps and kind == "bf16":
        steps = [_from_bfloat, *steps, lambda x: rounding.narrow(x, kind, "rn")]
    return (lambda *x: functools.reduce(lambda value, step: step(value), steps, compute(*x))) if steps else compute


def prepared(compute: Compute, kind: str, modifiers: Modifiers) -> Compute:
    """Apply `.ftz` to operands, and widen those of a type that NumPy lacks."""
    prepare = _prepare(kind, modifiers)
    return (lambda *operands: compute(*map(prepare, operands))) if prepare else compute


def halves(value: Array, kind: str) -> list[Array]:
    """Split a packed pair, such as an f16x2, into its two numbers."""
    return [half.view(DTYPES[kind]) for half in split(value, 2)]


def arithmetic(formula: FloatOperation, arity: int) -> Callable[[Instruction], Operation]:
    """Make the builder of an instruction with `arity` sources, for scalar and packed types alike."""

    def build(instruction: Instruction) -> Operation:
        kind, modifiers = instruction.types[0], instruction.modifiers
        scalar = kind.removesuffix("x2")
        compute = _finished(prepared(formula(scalar, modifiers), scalar, modifiers), scalar, modifiers)
        if scalar == kind:
            return Operation((kind,) * arity, compute)
        return Operation((kind,) * arity, lambda *pairs: join(*map(compute, *(halves(x, scalar) for x in pairs))))

    return build


def _test(instruction: Instruction) -> Operation:
    kind = instruction.types[0]
    tiny = np.finfo(DTYPES[kind]).tiny
    tests: dict[str, Compute] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= tiny) | (a == 0)),  # PTX counts zero as normal
        "subnormal": lambda a: (np.abs(a) < tiny) & (a != 0),
    }
    return Operation((kind,), tests[instruction.modifiers[0]])


def _to_integer(value: Array, kind: str) -> Array:
    """Convert a whole number, clamping it to the type's range."""
    dtype = DTYPES[kind]
    limits = np.iinfo(dtype)
    if limits.min <= float(value.min()) and float(value.max()) < limits.max:
        return value.astype(dtype)
    wide = value.astype(np.float64)
    result = np.maximum(wide, limits.min).astype(dtype)
    result[wide >= limits.max] = limits.max
    result[np.isnan(wide)] = (limits.min or limits.max // 2 + 1) if 8 in (value.itemsize, dtype.itemsize) else 0
    return result


def convert(instruction: Instruction) -> Operation:
    """Decode a `cvt` from or to a floating-point type."""
    (kind, source), modifiers = instruction.types, instruction.modifiers
    scalar, mode = kind.removesuffix("x2"), _mode(modifiers)
    integral: Compute = next((_TO_INTEGRAL[name] for name in modifiers if name in _TO_INTEGRAL), lambda a: a)

    def compute(value: Array) -> Array:
        if source not in TYPES:
            return rounding.from_integer(value, kind, mode)
        return rounding.narrow(integral(value), scalar, mode) if kind in TYPES else _to_integer(integral(value), kind)

    others = tuple(modifier for modifier in modifiers if modifier != "ftz")  # here it only concerns float32
    whole = prepared(compute, source, modifiers if source == "f32" else others)
    if kind in TYPES:
        whole = _finished(whole, scalar, modifiers if kind == "f32" else others)
    if scalar != kind:
        return Operation((source, source), lambda high, low: join(whole(low), whole(high)))
    return Operation((source,), whole)


_ROUNDED = "rn rz rm rp ftz sat"

# Each opcode's builder, and the modifiers that it understands apart from types.
OPCODES: dict[str, tuple[Callable[[Instruction], Operation], str]] = {
    "add": (arithmetic(_add, 2), _ROUNDED),
    "sub": (arithmetic(_subtract, 2), _ROUNDED),
    "mul": (arithmetic(_multiply, 2), _ROUNDED),
    "fma": (arithmetic(_fused, 3), f"{_ROUNDED} relu"),
    "mad": (arithmetic(_fused, 3), _ROUNDED),
    "div": (arithmetic(_divide, 2), f"{_ROUNDED} approx full"),
    "rcp": (arithmetic(_reciprocal, 1), f"{_ROUNDED} approx"),
    "sqrt": (arithmetic(_square_root, 1), f"{_ROUNDED} approx"),
    "rsqrt": (arithmetic(_reciprocal_root, 1), "approx ftz"),
    "sin": (arithmetic(_approximate(np.sin), 1), "approx ftz"),
    "cos": (arithmetic(_approximate(np.cos), 1), "approx ftz"),
    "lg2": (arithmetic(_approximate(np.log2), 1), "approx ftz"),
    "ex2": (arithmetic(_approximate(np.exp2), 1), "approx ftz"),
    "tanh": (arithmetic(_approximate(np.tanh), 1), "approx"),
    "abs": (arithmetic(_exact(np.abs), 1), "ftz"),
    "neg": (arithmetic(_exact(np.negative), 1), "ftz"),
    "copysign": (arithmetic(_exact(lambda sign, value: np.copysign(value, sign)), 2), ""),
    "min": (arithmetic(_extreme(np.fmin, np.minimum, np.bitwise_or), 2), "ftz NaN"),
    "max": (arithmetic(_extreme(np.fmax, np.maximum, np.bitwise_and), 2), "ftz NaN"),
    "testp": (_test, "finite infinite number notanumber normal subnormal"),
    "cvt": (convert, f"{_ROUNDED} rni rzi rmi rpi relu"),
}
