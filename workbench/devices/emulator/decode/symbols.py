"""What the functions of one kernel share: its registers, uniforms, variables and sites."""

import ctypes
import struct
from typing import NamedTuple

from workbench.devices.emulator.decode.steps import CodeSite, DecodedStep, StepSource, Uniform, make_step
from workbench.devices.emulator.instructions.table import KINDS
from workbench.devices.emulator.native.layout import VARIABLE_BITS, RunnerState, round_up
from workbench.devices.emulator.native.values import count_bits
from workbench.ptx.syntax import Immediate, Module

# Special registers that differ between the lanes of a warp, or between warps, and never change.
THREAD_REGISTERS = frozenset(
    {
        "%tid.x",
        "%tid.y",
        "%tid.z",
        "%laneid",
        "%warpid",
        *(f"%lanemask_{test}" for test in ("eq", "lt", "le", "gt", "ge")),
    }
)
DEPTH = "%depth"  # the register that counts a thread's recursive calls
# Where cooperative groups keep the barriers of tiles that are larger than a warp. It is not the kernel's own memory.
RESERVED_SHARED = "%reserved_smem_offset_1"
_FIRST_FUNCTION = 1 << 47  # addresses of functions, at which nothing can be read


class PrivateVariable(NamedTuple):
    """A shared or local variable. A `size` of None stands for a launch's dynamic shared memory."""

    space: str
    address: int
    size: int | None
    is_stack: bool = False  # whether it holds a copy for each depth of recursion


class KernelSymbols:
    """Gives out the names and places that decoding needs."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.storage = dict.fromkeys((*THREAD_REGISTERS, DEPTH), "u32")  # each register's kind of number
        self.pinned = {*THREAD_REGISTERS, DEPTH}  # registers that more than one function uses
        self.uniform_bytes = ctypes.sizeof(RunnerState)
        self.constants: dict[int, int] = {}  # the offset of each in the runner
        self.global_addresses: dict[tuple[str, int], Uniform] = {}  # by a variable's name and an offset in it
        self.private: dict[str, PrivateVariable] = {}
        self.sites: list[CodeSite] = []

    def add_register(self, storage: str, name: str = "") -> str:
        """Declare a register, and return its name. With no name given, it is a new temporary."""
        name = name or f"temporary {len(self.storage)}"
        self.storage[name] = storage
        return name

    def add_uniform(self, size: int = 8) -> Uniform:
        """Reserve bytes in the runner."""
        uniform = Uniform(self.uniform_bytes)
        self.uniform_bytes += round_up(size, 8)
        return uniform

    def add_site(self, site: CodeSite) -> int:
        """Note a site, and return its number."""
        self.sites.append(site)
        return len(self.sites) - 1

    def locate_constant(self, number: int) -> int:
        """Return the offset in the runner at which a constant is kept."""
        if number not in self.constants:
            self.constants[number] = self.add_uniform().offset
        return self.constants[number]

    def locate_global(self, name: str, offset: int) -> Uniform:
        """Return the uniform that each launch sets to an address in a global or constant variable."""
        if (name, offset) not in self.global_addresses:
            self.global_addresses[name, offset] = self.add_uniform()
        return self.global_addresses[name, offset]

    def locate_private(self, name: str, space: str, size: int | None, is_stack: bool = False) -> int:
        """Return the address of a shared or local variable in its own space."""
        if name not in self.private:
            self.private[name] = PrivateVariable(space, len(self.private) + 1 << VARIABLE_BITS, size, is_stack)
        return self.private[name].address

    def make_move(self, register: str, source: StepSource) -> DecodedStep:
        """Make the step that fills a register."""
        return make_step(f"mov.{self.storage[register]}", (register,), source)


def locate_function(module: Module, name: str) -> int:
    """Return the number that stands for a function's address."""
    return _FIRST_FUNCTION + 16 * list(module.functions).index(name)


def name_storage(kind: str) -> str:
    """Return the kind of number as which a register of a PTX type is stored."""
    return "pred" if kind == "pred" else f"u{count_bits(KINDS[kind])}"


def encode_literal(number: Immediate, kind: str) -> int:
    """Return the bits of a literal number as a value of a PTX type."""
    value, codes = number.value, {"f16": "e", "f32": "f", "f64": "d"}
    if kind == "pred":
        return int(value != 0)
    written_as = {"0f": "f32", "0d": "f64"}.get(number.text[:2].lower(), kind)
    if kind in codes and written_as != kind:
        [value] = struct.unpack(codes[written_as], int(value).to_bytes(count_bits(written_as) // 8, "little"))
    if kind in codes and isinstance(value, float):
        return int.from_bytes(struct.pack(codes[kind], value), "little")
    return int(value) % (1 << count_bits(KINDS[kind]))
