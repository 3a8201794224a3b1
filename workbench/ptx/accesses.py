"""A kernel's memory accesses, and which buffers or variables each can reach."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.model.profile import AccessKind
from workbench.ptx import effects
from workbench.ptx.syntax import (
    TYPE_BYTES,
    Address,
    Function,
    Group,
    Immediate,
    Instruction,
    Module,
    Operand,
    Register,
    Symbol,
    iter_leaves,
)
from workbench.ptx.unmodelled import find_unmodelled

POINTER_BYTES = 8
LIBDEVICE_TABLE = "__cudart"  # starts the name of each
MATRIX_ROW_BYTES, MATRIX_ROWS = 16, 8  # of each matrix that an `ldmatrix` or `stmatrix` moves
_KINDS: dict[str, AccessKind] = {
    **{"ld": "load", "ldu": "load", "ldmatrix": "load", "st": "store", "stmatrix": "store"},
    **{"atom": "atomic", "red": "atomic"},
}


class AddressRange(NamedTuple):
    """A variable, or one of the launch's buffers, that a pointer can point into."""

    space: str
    name: str | int  # a variable's name, or a buffer's position in the launch


@dataclass(frozen=True)
class Access:
    """What one load, store or atomic instruction does, and where. An asynchronous copy is a load with a `store`."""

    kind: AccessKind
    space: str | None  # None if only the running kernel can tell
    width_bytes: int
    regions: frozenset[AddressRange] | None  # None if the pointer could not be followed
    store: "Access | None" = None

    @property
    def is_constant_table(self) -> bool:
        """Whether it reads one of libdevice's coefficient tables, which is part of the arithmetic."""
        if not self.regions:
            return False
        return all(str(region.name).startswith(LIBDEVICE_TABLE) for region in self.regions)

    def buffers(self, count: int) -> list[int]:
        """List which of a launch's `count` buffers it may touch."""
        if self.regions is None:
            return list(range(count)) if self.space in ("global", None) else []
        return sorted(name for _, name in self.regions if isinstance(name, int))

    def may_alias(self, other: "Access") -> bool:
        """Tell whether two accesses may touch the same memory."""
        if self.regions is not None and other.regions is not None:
            return bool(self.regions & other.regions)
        return self.space is None or other.space is None or self.space == other.space


def find_accesses(
    module: Module, function: Function, params: Sequence[bytes], buffers: Sequence[range]
) -> dict[Instruction, Access]:
    """Describe every access but those to parameters and to fixed constants, which are operands in the SASS."""
    return Pointers(module, function, params, buffers).find_accesses()


def find_pointers_in(param: bytes, buffers: Sequence[range]) -> dict[int, int]:
    """Find the aligned words of a parameter that point into a buffer. Return the buffer's position by their offset."""
    found = {}
    for offset in range(0, len(param) - POINTER_BYTES + 1, POINTER_BYTES):
        value = int.from_bytes(param[offset : offset + POINTER_BYTES], "little")
        for position, buffer in enumerate(buffers):
            if value in buffer:
                found[offset] = position
    return found


def count_matrices(access: Instruction) -> int:
    """Count the matrices of an `ldmatrix` or `stmatrix`. Each has a row at the address of each of 8 lanes."""
    return next(int(name[1:]) for name in access.modifiers if name in ("x1", "x2", "x4"))


class Pointers:
    """Follows pointers from parameters, variables and literal addresses through the arithmetic done on them.

    Indexing is taken to stay inside the array indexed. A pointer in a struct parameter is followed if it is read at a
    fixed offset. One that was loaded from anywhere else is not.
    """

    def __init__(self, module: Module, function: Function, params: Sequence[bytes], buffers: Sequence[range]) -> None:
        self.function, self.buffers = function, buffers
        self.symbols = {
            item.name: {AddressRange(item.space, "dynamic" if item.count == 0 else item.name)}
            for item in module.variables + function.variables + function.params
        }
        self.params = {param.name: value for param, value in zip(function.params, params, strict=False)}
        self.writers: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in function.instructions:
            for name in effects.list_written(instruction):
                self.writers[name].append(instruction)
        self.definitions = [
            (name, instruction, self._list_pointer_inputs(instruction, name))
            for name, writers in list(self.writers.items())
            if function.registers[name] != "pred"
            for instruction in writers
        ]
        self.found: dict[str, set[AddressRange]] = defaultdict(set)  # what each register may point into
        self._propagate_regions()
        self.followed = {name for name, regions in self.found.items() if regions}
        self._drop_uncertain_registers()

    def find_accesses(self) -> dict[Instruction, Access]:
        """Describe every access that the passes model, but those to parameters and to fixed constants."""
        accesses = {}
        for instruction in self.function.instructions:
            if effects.is_async_copy(instruction):
                target, source, size = instruction.operands[:3]
                assert isinstance(target, Address) and isinstance(source, Address) and isinstance(size, Immediate)
                store = Access("store", "shared", int(size.value), self.follow(target))
                accesses[instruction] = Access("load", "global", int(size.value), self.follow(source), store)
            elif instruction.opcode in _KINDS and (access := self._describe(instruction)):
                accesses[instruction] = access
        return accesses

    def follow(self, address: Address) -> frozenset[AddressRange] | None:
        """Find the variables and buffers that an address may be in, or None if its pointer is not followed."""
        return frozenset(self.find_regions(address.base)) if self.is_followed(address.base) else None

    def _describe(self, instruction: Instruction) -> Access | None:
        """Describe a load, a store or an atomic, unless it is to be left out."""
        if instruction.space == "param" or find_unmodelled(instruction):
            return None
        address, kind = effects.address_of(instruction), _KINDS[instruction.opcode]
        if instruction.space == "const" and isinstance(address.base, Symbol):
            return None
        regions = self.follow(address)
        if instruction.opcode in effects.MATRIX_ACCESSES:
            return Access(kind, "shared", MATRIX_ROW_BYTES, regions)
        spaces = {region.space for region in regions or ()}
        if spaces == {"param"} and instruction.space is None:
            return None
        if "param" in spaces:
            regions, spaces = None, set()
        space = instruction.space
        if space is None and len(spaces) == 1:
            space = spaces.pop()
        vector_length = next((int(name[1:]) for name in instruction.modifiers if name in ("v2", "v4", "v8")), 1)
        return Access(kind, space, vector_length * TYPE_BYTES[instruction.types[-1]], regions)

    def _list_pointer_inputs(self, instruction: Instruction, result: str) -> Sequence[Operand]:
        """List the operands through which a pointer can pass to one of an instruction's results."""
        if instruction.opcode == "ld":
            return list(self._read_parameter(instruction, result))
        if instruction.opcode not in effects.PURE:
            return []
        if instruction.opcode == "mov" and isinstance(instruction.operands[1], Group):  # which joins two halves
            return instruction.operands[1].items
        return instruction.operands[1:3] if instruction.opcode == "selp" else instruction.operands[1:]

    def _read_parameter(self, load: Instruction, result: str) -> Iterator[Immediate]:
        """Yield the word of a parameter that a load puts in a register, or half of it, if it reads one."""
        address = load.operands[1]
        place = self._locate(address.base) if isinstance(address, Address) and load.space in ("param", None) else None
        size = TYPE_BYTES[load.types[-1]]
        if not place or size not in (4, POINTER_BYTES):
            return
        assert isinstance(address, Address)
        position = list(iter_leaves(load.operands[0])).index(Register(result))
        offset = place.offset + address.offset + position * size
        word = self.params[place.name][offset - offset % POINTER_BYTES :][:POINTER_BYTES]
        if len(word) == POINTER_BYTES:
            yield Immediate(str(int.from_bytes(word, "little")))

    def _locate(self, base: Operand) -> Symbol | None:
        """Find the fixed place in a kernel's parameter that an operand points at, if it points at one."""
        offset, seen = 0, set()
        while isinstance(base, Register) and len(self.writers[base.name]) == 1 and base not in seen:
            seen.add(base)
            [writer] = self.writers[base.name]
            if writer.opcode == "add" and isinstance(step := writer.operands[2], Immediate):
                offset += int(step.value)
            elif writer.opcode not in ("mov", "cvta", "cvt"):
                return None
            base = writer.operands[1]
        if isinstance(base, Symbol) and base.name in self.params:
            return Symbol(base.name, base.offset + offset)
        return None

    def _propagate_regions(self) -> None:
        """Give each register the regions of its inputs, until nothing changes."""
        changed = True
        while changed:
            changed = False
            for name, _, inputs in self.definitions:
                before = len(self.found[name])
                self.found[name].update(*map(self.find_regions, inputs))
                changed |= len(self.found[name]) > before

    def _drop_uncertain_registers(self) -> None:
        """Keep a register in `followed` only if every value that it can take is followed."""
        while True:
            uncertain = {
                name
                for name, instruction, inputs in self.definitions
                if name in self.followed and not self._gives_followed_pointer(instruction, inputs)
            }
            if not uncertain:
                return
            self.followed -= uncertain

    def _gives_followed_pointer(self, instruction: Instruction, inputs: Sequence[Operand]) -> bool:
        """Tell whether a result is followed. Arithmetic needs one such input, but `selp` may choose either."""
        if instruction.opcode == "selp":
            return all(map(self.is_followed, inputs))
        return any(map(self.is_followed, inputs))

    def find_buffers_at(self, address: int | float) -> set[AddressRange]:
        """Find the launch's buffers that hold an address."""
        return {
            AddressRange("global", at)
            for at, buffer in enumerate(self.buffers)
            if buffer.start <= address < buffer.stop
        }

    def find_regions(self, operand: Operand) -> set[AddressRange]:
        """Find the variables and buffers that an operand may point into."""
        match operand:
            case Register(name):
                return self.found.get(name, set())
            case Symbol(name):
                return self.symbols.get(name, set())
            case Immediate():
                return self.find_buffers_at(operand.value)
        return set()

    def is_followed(self, operand: Operand) -> bool:
        """Tell whether an operand is sure to point into one of its regions."""
        return operand.name in self.followed if isinstance(operand, Register) else bool(self.find_regions(operand))
