"""A kernel loaded on the emulator: its code, its variables, and the launches that its GPU would refuse."""

import math
import re
from collections.abc import Sequence
from functools import cached_property

from workbench.analysis.kernel.architectures import KIB, MAX_BLOCK, MAX_GRID, PLAIN_SHARED_BYTES, architecture
from workbench.analysis.kernel.occupancy import explain_register_refusal, largest_block, occupancy
from workbench.devices.emulator.decode.stand_ins import GRID_HANDLE
from workbench.devices.emulator.decode.symbols import RESERVED_SHARED
from workbench.devices.emulator.errors import LaunchRefused
from workbench.devices.emulator.memory import Bytes, GlobalMemory
from workbench.devices.emulator.program import load_program
from workbench.devices.emulator.variables import ModuleVariables
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.profile import DeviceInfo, Resources, Shape
from workbench.ptx.linking import link

MAX_LOCAL_BYTES = 512 * KIB


class EmulatedKernel:
    """A decoded kernel, with its module's variables."""

    def __init__(
        self,
        memory: GlobalMemory,
        ptx: str,
        entry: str,
        max_registers: int | None,
        name: str,
        variables: ModuleVariables | None,
    ) -> None:
        self.name, self._source, self._max_registers = name, (ptx, entry), max_registers
        try:
            self.program = load_program(ptx, entry)
            self._variables = variables or ModuleVariables(memory, self.program.module)
        except Unsupported as error:
            raise Unsupported(f"{name}: {error}") from None
        self._decoded = self.program.decoded
        named = self._decoded.symbols.private.items()
        private = [variable for name, variable in named if not variable.is_stack and name != RESERVED_SHARED]
        self._static_shared_bytes, self._local_bytes = (
            sum(variable.size or 0 for variable in private if variable.space == space) for space in ("shared", "local")
        )

    @property
    def has_state(self) -> bool:
        """Whether the kernel uses variables, which last between launches."""
        return bool(self._decoded.symbols.global_addresses)

    @cached_property
    def resources(self) -> Resources:
        """The registers and memory that the kernel would use on a GPU, according to ptxas."""
        from workbench.ptx.ptxas import assemble  # the rest of the emulator needs no CUDA library

        ptx, entry = self._source
        if GRID_HANDLE in self.program.module.functions:  # which a GPU gets from a library, so ptxas lacks it
            from workbench.ptx.passes.checking.sync_routines import GRID_SYNC_FUNCTIONS

            header = f".version {self.program.module.version}\n.target {self.program.module.target}\n"
            ptx = link([ptx, header + GRID_SYNC_FUNCTIONS.replace(".func", ".visible .func")])
        return assemble(ptx, entry, self._max_registers).resources

    def global_address(self, name: str) -> int:
        """Return the address of one of the module's variables."""
        return self._variables.global_address(name)

    def make_uniforms(self, params: Sequence[bytes]) -> Bytes:
        """Return the first bytes of each runner of a launch, with its parameters and its variables' addresses."""
        declared, uniforms = self._decoded.source.params, self.program.uniforms.copy()
        if len(params) != len(declared):
            raise DeviceError(f"{self.name} takes {len(declared)} parameters, not {len(params)}")
        view = uniforms.data
        for variable, (offset,), data in zip(declared, self._decoded.parameters, params, strict=True):
            size = variable.size_bytes
            if len(data) < size:
                raise DeviceError(f"{self.name} needs {size} bytes for {variable.name}, not {len(data)}")
            view[offset : offset + size] = data[:size]
        for (name, distance), (offset,) in self._decoded.symbols.global_addresses.items():
            view[offset : offset + 8] = (self.global_address(name) + distance).to_bytes(8, "little")
        return uniforms

    def check_launch(self, info: DeviceInfo, shape: Shape) -> None:
        """Raise `LaunchRefused` if the GPU would refuse a launch."""
        for explain, code in (
            (self._explain_bad_shape, "CUDA_ERROR_INVALID_VALUE"),
            (self._explain_too_many_registers, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"),
            (self._explain_too_many_blocks, "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE"),
        ):
            if reason := explain(info, shape):
                raise LaunchRefused(f"the {info.name} would refuse to launch {self.name}: {reason}", code)

    def count_resident_blocks(self, info: DeviceInfo, shape: Shape) -> int:
        """Return the most blocks that the GPU could hold at once, if registers were no limit."""
        shared_bytes = self._static_shared_bytes + shape.dynamic_shared_bytes
        return occupancy(info, shape.threads_per_block, 0, shared_bytes).blocks_per_sm * info.sm_count

    def _explain_bad_shape(self, info: DeviceInfo, shape: Shape) -> str | None:
        """Say which limit on its size or its memory a launch exceeds, if any."""
        sm, threads = architecture(info), shape.threads_per_block
        for what, sizes, limits in (("grid", shape.grid, MAX_GRID), ("block", shape.block, MAX_BLOCK)):
            if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
                return f"a {what} must be from (1, 1, 1) to {limits}, not {tuple(sizes)}"
        most = sm.max_threads_per_block
        for directive in self._decoded.source.directives:
            bound = tuple(map(int, re.findall(r"\d+", directive)))
            if directive.startswith(".maxntid"):
                most = min(most, math.prod(bound))
            elif directive.startswith(".reqntid") and (*bound, 1, 1)[:3] != tuple(shape.block):
                return f"it was compiled for blocks of {bound}, not {tuple(shape.block)}"
        if threads > most:
            return f"its blocks can have at most {most:,} threads, not {threads:,}"
        for what, size, limit in (
            ("static shared memory", self._static_shared_bytes, PLAIN_SHARED_BYTES),
            ("shared memory", self._static_shared_bytes + shape.dynamic_shared_bytes, sm.max_shared_bytes_per_block),
            ("local memory", self._local_bytes, MAX_LOCAL_BYTES),
        ):
            if not 0 <= size <= limit:
                return f"it needs {size:,} bytes of {what}, and the limit is {limit:,}"
        return None

    def _explain_too_many_registers(self, info: DeviceInfo, shape: Shape) -> str | None:
        """Say why a block's registers do not fit, if they do not."""
        most = self._max_registers or architecture(info).max_registers_per_thread
        if shape.threads_per_block <= largest_block(info, most):
            return None  # it fits however many it has, and need not wait for ptxas
        return explain_register_refusal(info, shape.threads_per_block, self.resources.registers)

    def _explain_too_many_blocks(self, info: DeviceInfo, shape: Shape) -> str | None:
        """Say why a grid is too large for `grid.sync()`, if it is."""
        if self._decoded.is_cooperative and shape.blocks > (most := self.count_resident_blocks(info, shape)):
            return f"grid.sync() needs all blocks to be resident, and at most {most:,} fit, not {shape.blocks:,}"
        return None
