"""PTX as data. Nested scopes are flattened, so a name means one thing within a function."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

TYPE_BYTES = {
    "pred": 1,
    **{f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)},
    **{"b128": 16, "f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "f32": 4, "tf32": 4, "f64": 8},
    **{"f32x2": 8, "s16x2": 4, "u16x2": 4},
}
OPAQUE_TYPES = ("texref", "samplerref", "surfref")  # variables that only textures and surfaces use
SPACES = ("global", "shared", "local", "const", "param")
_LIBRARY = re.compile(
    r"/numba(_cuda)?/(cuda|core|cpython|np|misc)/|/numba_cuda_mlir/|/nvidia/cu\w+/|^$|\.(h|hpp|cuh?|cpp|inl)$"
    r"|/triton/(language|experimental|tools)/|/torch/_inductor/"
)


@dataclass(frozen=True, slots=True)
class Register:
    """A declared register, a special one such as `%tid.x`, or the sink `_`."""

    name: str
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Immediate:
    """A literal number, as the PTX spells it."""

    text: str

    @property
    def value(self) -> int | float:
        """The number. Floats written as bits (`0f3F800000`, `0d…`) give those bits, as an integer."""
        text = self.text.lower()
        if text.startswith(("0f", "0d")):
            return int(text[2:], 16)
        digits = text.removesuffix("u")
        magnitude = digits.lstrip("-")
        if magnitude.isdigit():
            return int(digits, 8 if magnitude.startswith("0") else 10)
        if "x" in digits or "b" in digits:
            return int(digits, 0)
        return float(text)


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable, parameter, function or label."""

    name: str
    offset: int = 0


@dataclass(frozen=True, slots=True)
class Address:
    """A memory operand: `[base+offset]`, or `[handle, {x, y}]` for a texture, a surface or a tensor map."""

    base: Register | Symbol | Immediate
    offset: int = 0
    coordinates: tuple["Operand", ...] = ()  # all that follows the handle


@dataclass(frozen=True, slots=True)
class Group:
    """Several operands as one: `{a, b}` a vector, `(a, b)` a call's arguments or results, or `a|b` two results."""

    bracket: str  # "{", "(" or "|"
    items: tuple["Operand", ...]


@dataclass(frozen=True, slots=True)
class Expression:
    """An operand of any rarer form, such as `%r1.b0`, `-%r1` or `table[%r1]`, as its names and the text round them."""

    parts: tuple[str | Register | Symbol, ...]


Operand = Register | Immediate | Symbol | Address | Group | Expression


@dataclass(frozen=True, slots=True)
class Location:
    """A source line, and the line that it was inlined into."""

    file: str
    line: int
    caller: "Location | None" = None


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    """One PTX instruction. Compared by identity, so that it can key a table.

    The second operand of a `brx` is the group of its targets, not the name of their list.
    """

    opcode: str  # "ld"
    modifiers: tuple[str, ...]  # ("global", "f32")
    operands: tuple[Operand, ...]
    guard: Register | None = None
    location: Location | None = None

    @property
    def name(self) -> str:
        """The opcode with its modifiers: "ld.global.f32"."""
        return ".".join((self.opcode, *self.modifiers))

    @property
    def types(self) -> list[str]:
        """The modifiers that are types, in order: `["u64", "u32"]` for `cvt.u64.u32`."""
        return [modifier for modifier in self.modifiers if modifier in TYPE_BYTES]

    @property
    def space(self) -> str | None:
        """The state space named, or None for a generic address."""
        for modifier in self.modifiers:
            name = modifier.split("::")[0]  # as in `shared::cta`
            if name in SPACES:
                return name
        return None


@dataclass(frozen=True, slots=True)
class Label:
    """A place that a branch can jump to."""

    name: str


@dataclass(frozen=True, slots=True)
class Directive:
    """A statement that is passed through as text, such as `.pragma "nounroll";`."""

    text: str


Statement = Instruction | Label | Directive


@dataclass(frozen=True, slots=True)
class Variable:
    """A declared variable or parameter, with only one dimension. Only a parameter's space may be `reg`."""

    space: str
    type: str
    name: str
    align: int | None = None
    count: int | None = None  # None for a scalar, 0 for `name[]`
    initializer: str | None = None  # the text after `=`
    linkage: str = ""  # "extern", "visible", "weak" or "common"
    attributes: str = ""  # such as `.ptr .align 1`

    @property
    def size_bytes(self) -> int:
        """The variable's size, which is 0 for `name[]`."""
        item_bytes = 8 if self.type in OPAQUE_TYPES else TYPE_BYTES[self.type]
        return item_bytes * (1 if self.count is None else self.count)


@dataclass(frozen=True)
class Function:
    """A kernel (`.entry`) or a device function (`.func`)."""

    name: str
    is_entry: bool
    params: tuple[Variable, ...]
    returns: tuple[Variable, ...] = ()
    registers: dict[str, str] = field(default_factory=dict)  # the type of each register in use
    variables: tuple[Variable, ...] = ()
    body: tuple[Statement, ...] | None = None  # None for an external function, such as `vprintf`
    directives: tuple[str, ...] = ()  # such as `.maxntid 256, 1, 1`

    @property
    def instructions(self) -> list[Instruction]:
        """The body's instructions, without its labels and directives."""
        return [statement for statement in self.body or () if isinstance(statement, Instruction)]


@dataclass(frozen=True)
class Module:
    """A whole PTX file."""

    version: str  # "9.0"
    target: str  # "sm_90a"
    variables: tuple[Variable, ...]
    functions: dict[str, Function]
    directives: tuple[str, ...] = ()  # each `.pragma` and `.alias` outside a function
    target_options: tuple[str, ...] = ()  # such as "texmode_independent"

    @property
    def architecture(self) -> int:
        """The number in the target: 90 for "sm_90a"."""
        return int(re.sub(r"\D", "", self.target))

    @property
    def aliases(self) -> dict[str, str]:
        """The function that each `.alias` stands for."""
        return dict(re.findall(r"^\.alias\s+([\w$]+)\s*,\s*([\w$]+)", "\n".join(self.directives), re.MULTILINE))


def with_callers(location: Location | None) -> Iterator[Location]:
    """Yield a location, then each line that it was inlined into, from the innermost outwards."""
    while location:
        yield location
        location = location.caller


def is_users_file(path: str) -> bool:
    """Tell whether a file is the user's own Python, rather than part of Numba, Triton, Inductor or any C++."""
    return not _LIBRARY.search(path)


def find_users_place(location: Location | None) -> Location | None:
    """Find the innermost place of a location that is in the user's Python, or else that in the kernel itself."""
    chain = list(with_callers(location))
    return next((step for step in chain if is_users_file(step.file)), chain[-1] if chain else None)


def list_registers(operands: Iterable[Operand]) -> list[str]:
    """List the names of the registers in some operands."""
    return [leaf.name for operand in operands for leaf in iter_leaves(operand) if isinstance(leaf, Register)]


def iter_leaves(operand: Operand) -> Iterator[Register | Immediate | Symbol]:
    """Yield the registers, numbers and symbols that an operand is made of."""
    if isinstance(operand, Group):
        for item in operand.items:
            yield from iter_leaves(item)
    elif isinstance(operand, Address):
        yield operand.base
        for item in operand.coordinates:
            yield from iter_leaves(item)
    elif isinstance(operand, Expression):
        yield from (part for part in operand.parts if not isinstance(part, str))
    else:
        yield operand


def rename_in_statement(statement: Statement, names: Mapping[str, str]) -> Statement:
    """Copy a statement, giving these registers, symbols and labels new names."""

    def rename(operand: Any) -> Any:
        match operand:
            case Register(name) | Symbol(name) | Label(name) if name in names:
                return replace(operand, name=names[name])
            case Address(base, offset, coordinates):
                return Address(rename(base), offset, tuple(map(rename, coordinates)))
            case Expression(parts):
                return Expression(tuple(map(rename, parts)))
            case Group(bracket, items):
                return Group(bracket, tuple(map(rename, items)))
            case Instruction(operands=operands, guard=guard):
                return replace(operand, operands=tuple(map(rename, operands)), guard=rename(guard))
        return operand

    return cast(Statement, rename(statement))
