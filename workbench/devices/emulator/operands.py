"""Turns a function's operands into readers and writers, noting the registers that they touch."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from workbench.devices.emulator.state import LaneGroup, LaunchState, OperandReader
from workbench.devices.emulator.values import DTYPES, UNSIGNED, Array, bits, constant
from workbench.model.profile import WARP_SIZE
from workbench.ptx import effects, syntax
from workbench.ptx.syntax import Address, Function, Immediate, Operand, Register, Symbol, Variable

Writer = Callable[[LaneGroup, Array], None]

CARRY = Register("%carry")

_PER_LANE = (
    *(f"%{name}.{axis}" for name in ("tid", "ctaid") for axis in "xyz"),
    *(f"%lanemask_{name}" for name in ("eq", "lt", "le", "gt", "ge")),
    *("%laneid", "%warpid", "%smid"),
)
_PER_LAUNCH: dict[str, Callable[[LaunchState], int]] = {
    "%ntid.x": lambda launch: launch.shape.block[0],
    "%ntid.y": lambda launch: launch.shape.block[1],
    "%ntid.z": lambda launch: launch.shape.block[2],
    "%nctaid.x": lambda launch: launch.shape.grid[0],
    "%nctaid.y": lambda launch: launch.shape.grid[1],
    "%nctaid.z": lambda launch: launch.shape.grid[2],
    "%nsmid": lambda launch: launch.info.sm_count,
    "%dynamic_smem_size": lambda launch: launch.shape.dynamic_shared_bytes,
    **dict.fromkeys(("%clock", "%clock64", "%globaltimer", "%globaltimer_lo"), lambda launch: launch.clock),
    **dict.fromkeys(("%clock_hi", "%globaltimer_hi"), lambda launch: launch.clock >> 32),
}


def words(variable: Variable) -> list[str]:
    """Name the 64-bit registers that stand for a `.param` variable."""
    return [f"{variable.name}+{offset}" for offset in range(0, variable.size_bytes, 8)]


@functools.lru_cache(maxsize=4096)
def literal(number: Immediate, kind: str) -> Array:
    """Convert a literal number to a value of a PTX type."""
    width = {"0f": "32", "0d": "64"}.get(number.text[:2].lower())
    value = constant(int(number.value), f"f{width}") if width else np.array([number.value])
    if kind == "pred" or (kind in ("f16", "f32", "f64") and value.dtype.kind == "f"):
        return value.astype(DTYPES[kind])
    return constant(int(number.value), kind)


def items(operand: Operand) -> tuple[Operand, ...]:
    """Return the operands in a group, or else the operand alone."""
    return operand.items if isinstance(operand, syntax.Group) else (operand,)


class Operands:
    """Decodes one function's operands. It raises `KeyError` for one that the emulator does not know."""

    def __init__(self, function: Function, addresses: Mapping[str, int]) -> None:
        self.addresses = addresses  # of the global, constant and shared variables
        self.variables = {item.name: item for item in (*function.params, *function.returns, *function.variables)}
        self.registers = {name: DTYPES[kind] for name, kind in function.registers.items() if kind in DTYPES}
        self.registers[CARRY.name] = DTYPES["pred"]
        for variable in self.variables.values():
            if variable.space == "param":
                self.registers |= dict.fromkeys(words(variable), DTYPES["u64"])
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self._function = function

    @functools.cached_property
    def used(self) -> set[str]:
        """The registers that some instruction reads."""
        return {name for instruction in self._function.instructions for name in effects.list_read(instruction)}

    def reader(self, operand: Operand, kind: str) -> OperandReader:
        """Make a function that reads an operand, as type `kind`, in a group of lanes."""
        match operand:
            case Register(name, negated=True):
                plain = self.reader(Register(name), kind)
                return lambda group: ~plain(group)
            case Register(name) if name in self.registers:
                return self._register(name, DTYPES[kind])
            case Register(name) if name in _PER_LANE:
                return lambda group: group.lanes.special(name).astype(DTYPES[kind], copy=False)
            case Register(name):
                number = _PER_LAUNCH[name]
                return lambda group: constant(number(group.lanes.batch.launch), kind)
            case Immediate():
                value = literal(operand, kind)
            case Symbol("WARP_SZ"):
                value = constant(WARP_SIZE, kind)
            case Symbol(name, offset) if name in self.variables and self.variables[name].space == "local":
                size, shift = self.variables[name].size_bytes, constant(offset)
                return lambda group: (
                    group.lanes.batch.local_address(name, size, len(group.frame.path)) + shift
                ).astype(DTYPES[kind])
            case Symbol(name, offset):
                value = constant(self.addresses[name] + offset, kind)
            case _:
                raise KeyError(operand)
        return lambda _: value

    def _register(self, name: str, dtype: np.dtype[np.generic]) -> OperandReader:
        self.reads.add(name)
        if self.registers[name].itemsize > dtype.itemsize:
            return lambda group: bits(group[name]).astype(UNSIGNED[dtype.itemsize]).view(dtype)

        def read(group: LaneGroup) -> Array:
            value = group[name]
            return value if value.dtype is dtype else value.view(dtype)

        return read

    def writer(self, operand: Operand) -> Writer:
        """Make a function that writes a register in a group of lanes.

        A value that is narrower than its register is extended, by its sign if it has one.
        """
        if not isinstance(operand, Register):
            raise KeyError(operand)
        if (name := operand.name) == "_":
            return lambda group, value: None
        self.writes.add(name)
        size = self.registers[name].itemsize

        def write(group: LaneGroup, value: Array) -> None:
            if value.itemsize != size:
                value = (value if value.dtype.kind == "i" else bits(value)).astype(UNSIGNED[size])
            group[name] = value

        return write

    def address(self, operand: Operand) -> tuple[OperandReader, int]:
        """Decode a memory operand into a reader of its base, as 64 bits, and its offset."""
        if not isinstance(operand, Address):
            raise KeyError(operand)
        if isinstance(operand.base, Register) and self.registers[operand.base.name].itemsize == 4:
            short, offset = self.reader(operand.base, "u32"), constant(operand.offset, "u32")
            return (lambda group: (short(group) + offset).astype(np.uint64)), 0
        return self.reader(operand.base, "u64"), operand.offset
