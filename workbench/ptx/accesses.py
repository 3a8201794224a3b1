"""A kernel's memory accesses, and which buffers or variables each can reach."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.model.profile import AccessKind
from workbench.ptx import effects
from workbench.ptx.syntax import TYPE_BYTES, Function, Immediate, Instruction, Module, Operand, Register, Symbol

_KINDS: dict[str, AccessKind] = {"ld": "load", "ldu": "load", "st": "store", "atom": "atomic", "red": "atomic"}


class AddressRange(NamedTuple):
    """A variable, or one of the launch's buffers, that a pointer can point into."""

    space: str
    name: str | int  # a variable's name, or a buffer's position in the launch


@dataclass(frozen=True)
class Access:
    """What one load, store or atomic instruction does, and where."""

    kind: AccessKind
    space: str | None  # None if only the running kernel can tell
    width_bytes: int
    regions: frozenset[AddressRange] | None  # None if the pointer could not be followed

    @property
    def is_constant_table(self) -> bool:
        """Whether it reads one of libdevice's coefficient tables, which is part of the arithmetic."""
        if not self.regions:
            return False
        return all(str(region.name).startswith("__cudart") for region in self.regions)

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
    pointers = _Pointers(module, function, params, buffers)
    accesses = {}
    for instruction in function.instructions:
        if instruction.opcode not in effects.MEMORY or instruction.space == "param":
            continue
        base = effects.address_of(instruction).base
        if instruction.space == "const" and isinstance(base, Symbol):
            continue
        regions = frozenset(pointers.find_regions(base)) if pointers.is_followed(base) else None
        spaces = {region.space for region in regions or ()}
        space = instruction.space
        if space is None and len(spaces) == 1:
            space = spaces.pop()
        vector_length = next((int(name[1:]) for name in instruction.modifiers if name in ("v2", "v4", "v8")), 1)
        width = vector_length * TYPE_BYTES[instruction.types[-1]]
        accesses[instruction] = Access(_KINDS[instruction.opcode], space, width, regions or None)
    return accesses


class _Pointers:
    """Follows pointers from parameters, variables and literal addresses through the arithmetic done on them.

    Indexing is taken to stay inside the array indexed. A pointer that was loaded from memory is not followed.
    """

    def __init__(self, module: Module, function: Function, params: Sequence[bytes], buffers: Sequence[range]) -> None:
        self.buffers = buffers
        self.symbols = {
            item.name: {AddressRange(item.space, "dynamic" if item.count == 0 else item.name)}
            for item in module.variables + function.variables
        }
        for param, value in zip(function.params, params, strict=False):
            self.symbols[param.name] = self.find_buffers_at(int.from_bytes(value, "little"))
        self.definitions = [
            (name, instruction, _list_pointer_inputs(instruction))
            for instruction in function.instructions
            for name in effects.list_written(instruction)
            if function.registers[name] != "pred"
        ]
        self.found: dict[str, set[AddressRange]] = defaultdict(set)  # what each register may point into
        self._propagate_regions()
        self.followed = {name for name, regions in self.found.items() if regions}
        self._drop_uncertain_registers()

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


def _list_pointer_inputs(instruction: Instruction) -> Sequence[Operand]:
    """List the operands through which a pointer can pass to the result."""
    if instruction.opcode in effects.MEMORY:
        return [effects.address_of(instruction).base] if instruction.space == "param" else []
    return instruction.operands[1:3] if instruction.opcode == "selp" else instruction.operands[1:]
