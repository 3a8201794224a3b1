"""A kernel loaded on the emulator: its variables, its decoded code, and the launches that its GPU would refuse."""

import itertools
import math
import re
import weakref
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from workbench.analysis.kernel.architectures import KIB, MAX_BLOCK, MAX_GRID, PLAIN_SHARED_BYTES, architecture
from workbench.analysis.kernel.occupancy import explain_register_refusal, largest_block
from workbench.devices.emulator.memory import VARIABLE_STEP, GlobalMemory
from workbench.devices.emulator.operands import literal, words
from workbench.devices.emulator.routines import Routine
from workbench.devices.emulator.values import Array, constant
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.profile import DeviceInfo, Resources, Shape
from workbench.ptx.parser import parse
from workbench.ptx.syntax import Immediate, Symbol, Variable, iter_leaves

MAX_LOCAL_BYTES = 512 * KIB
_DYNAMIC_SHARED = VARIABLE_STEP  # the address of every `.extern .shared` array
_POINTER = re.compile(r"(?:generic\()?([A-Za-z_$][\w$]*)\)?(?:\s*\+\s*(\d+))?")


class EmulatedKernel:
    """A decoded kernel, with memory for its module's variables."""

    def __init__(self, memory: GlobalMemory, ptx: str, entry: str, max_registers: int | None, name: str) -> None:
        self.name, self._source = name, (ptx, entry, max_registers)
        module = parse(ptx)
        if entry not in module.functions:
            raise DeviceError(f"the PTX has no kernel named {entry}")
        variables = [
            *module.variables,
            *(item for function in module.functions.values() for item in function.variables),
        ]
        self._addresses: dict[str, int] = {}
        shared_addresses = itertools.count(_DYNAMIC_SHARED + VARIABLE_STEP, VARIABLE_STEP)
        for variable in variables:
            if variable.space == "shared":
                self._addresses[variable.name] = next(shared_addresses) if variable.count != 0 else _DYNAMIC_SHARED
            elif variable.space in ("global", "const"):
                self._addresses[variable.name] = address = memory.allocate(variable.size_bytes)
                weakref.finalize(self, memory.free, address)
        routines: dict[str, Routine] = {}
        try:
            for variable in variables:
                if variable.initializer:
                    data = self._initial_bytes(variable)
                    memory.view(self._addresses[variable.name], len(data))[:] = data
            self.routine = Routine(module, entry, self._addresses, routines)
        except Unsupported as error:
            raise Unsupported(f"{name}: {error}") from None

        functions = [routine.function for routine in routines.values()]
        operands = (item for function in functions for step in function.instructions for item in step.operands)
        mentioned = {leaf.name for operand in operands for leaf in iter_leaves(operand) if isinstance(leaf, Symbol)}
        used = [variable for variable in variables if variable.name in mentioned]
        self._static_shared = {
            self._addresses[v.name]: v.size_bytes for v in used if v.space == "shared" and v.count != 0
        }
        self.has_state = any(variable.space == "global" for variable in used)  # which lasts between launches
        self.local_bytes = sum(variable.size_bytes for variable in used if variable.space == "local")

    def _initial_bytes(self, variable: Variable) -> Array:
        """Evaluate a variable's initialiser."""
        texts = [text for part in re.split("[{},]", variable.initializer or "") if (text := part.strip())]
        values = {}
        for text in set(texts):
            pointer = _POINTER.fullmatch(text)
            if pointer and pointer[1] in self._addresses:
                values[text] = constant(self._addresses[pointer[1]] + int(pointer[2] or 0), variable.type)
            elif pointer or "(" in text:
                raise Unsupported(f"the emulator cannot set the variable {variable.name} to {text}")
            else:
                values[text] = literal(Immediate(text), variable.type)
        return np.concatenate([values[text] for text in texts]).view(np.uint8)

    @cached_property
    def resources(self) -> Resources:
        """The registers and memory that the kernel would use on a GPU, according to ptxas."""
        from workbench.ptx.ptxas import assemble  # the rest of the emulator needs no CUDA library

        return assemble(*self._source).resources

    def global_address(self, name: str) -> int:
        """Return the address of one of the module's variables."""
        if name not in self._addresses:
            raise DeviceError(f"{self.name} has no global variable named {name}")
        return self._addresses[name]

    def shared_sizes(self, shape: Shape) -> dict[int, int]:
        """Return the size of each shared array in a launch, by its address."""
        return self._static_shared | {_DYNAMIC_SHARED: shape.dynamic_shared_bytes}

    def arguments(self, params: Sequence[bytes]) -> dict[str, Array]:
        """Turn a launch's parameters into the values of the registers that stand for them."""
        variables = self.routine.function.params
        if len(params) != len(variables):
            raise DeviceError(f"{self.name} takes {len(variables)} parameters, not {len(params)}")
        arguments = {}
        for variable, data in zip(variables, params, strict=True):
            if len(data) < variable.size_bytes:
                raise DeviceError(f"{self.name} needs {variable.size_bytes} bytes for {variable.name}, not {len(data)}")
            for number, word in enumerate(words(variable)):
                arguments[word] = np.frombuffer(data[8 * number : 8 * number + 8].ljust(8, b"\0"), np.uint64)
        return arguments

    def refusal(self, info: DeviceInfo, shape: Shape) -> str | None:
        """Say why the GPU would refuse a launch, or return None if it would not."""
        sm, threads = architecture(info), shape.threads_per_block
        for what, sizes, limits in (("grid", shape.grid, MAX_GRID), ("block", shape.block, MAX_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                return f"a {what} must be from (1, 1, 1) to {limits}, not {tuple(sizes)}"
        most = sm.max_threads_per_block
        for directive in self.routine.function.directives:
            bound = tuple(map(int, re.findall(r"\d+", directive)))
            if directive.startswith(".maxntid"):
                most = min(most, math.prod(bound))
            elif directive.startswith(".reqntid") and (*bound, 1, 1)[:3] != tuple(shape.block):
                return f"it was compiled for blocks of {bound}, not {tuple(shape.block)}"
        if threads > most:
            return f"its blocks can have at most {most:,} threads, not {threads:,}"
        static_bytes = sum(self._static_shared.values())
        for what, size, limit in (
            ("static shared memory", static_bytes, PLAIN_SHARED_BYTES),
            ("shared memory", static_bytes + shape.dynamic_shared_bytes, sm.max_shared_bytes_per_block),
            ("local memory", self.local_bytes, MAX_LOCAL_BYTES),
        ):
            if not 0 <= size <= limit:
                return f"it needs {size:,} bytes of {what}, and the limit is {limit:,}"
        if threads <= largest_block(info, sm.max_registers_per_thread):
            return None  # it fits however many registers it has, and need not wait for ptxas
        return explain_register_refusal(info, threads, self.resources.registers)
