"""A captured kernel, made ready for the experiments."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from workbench.capture.launch import CapturedKernel, Launch
from workbench.devices.gpu.driver import Gpu, GpuKernel
from workbench.devices.interface import LoadedKernel
from workbench.measure.changed_buffers import find_changed_buffers
from workbench.model.errors import Unsupported
from workbench.model.profile import Line, ListedInstruction
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.line_numbers import assign_lines
from workbench.ptx.parser import parse
from workbench.ptx.sass import Sass, disassemble, number_instructions
from workbench.ptx.scrub import Sources
from workbench.ptx.syntax import Instruction, Module

_ASSEMBLERS = ThreadPoolExecutor(min(16, max(4, os.cpu_count() or 0)), "ptxas")  # each waits for a process
_DISASSEMBLERS = ThreadPoolExecutor(4, "nvdisasm")


@functools.lru_cache(maxsize=64)
def parse_sources(ptx: str) -> Sources:
    """Parse PTX and find the source lines that it refers to."""
    return Sources(parse(ptx))


@dataclass(frozen=True)
class Replay:
    """A launch that can be made again in memory of its own, and its code in the forms that experiments need."""

    captured: CapturedKernel
    launch: Launch

    @cached_property
    def no_ptx(self) -> str:
        """Why it has no PTX, so that only its own binary can be run. It is empty if it has some."""
        try:
            self.captured.ptx()
        except Unsupported as error:
            return str(error)
        return ""

    @property
    def may_fault(self) -> bool:
        """Whether it may need memory that was not copied, or inputs that were gone, with nothing to show that."""
        return bool(self.no_ptx) or self.captured.is_from_graph

    @cached_property
    def sources(self) -> Sources:
        """The source lines that the PTX refers to."""
        return parse_sources(self.captured.ptx())

    @property
    def module(self) -> Module:
        """The parsed PTX."""
        return self.sources.module

    @cached_property
    def program(self) -> FlatKernel:
        """The kernel with its device functions inlined, which is what the PTX passes work on."""
        return FlatKernel.of(self.module, self.captured.entry, self.launch.params, self.launch.buffers)

    @cached_property
    def line_of(self) -> dict[Instruction, Line | None]:
        """Each PTX instruction's source line."""
        return assign_lines(self.program.function.instructions, self.sources)

    @cached_property
    def carried(self) -> Sequence[int]:
        """The buffers through which one replay could change the work of the next."""
        try:
            read = self.program.buffers_touched("load", "atomic")
            written = self.program.buffers_touched("store", "atomic")
        except Unsupported:
            return (
                find_changed_buffers(self.launch, self.captured.shape)
                if self.no_ptx
                else range(len(self.launch.buffers))
            )
        return sorted(read & written)

    @property
    def follows_stored_pointers(self) -> bool:
        """Whether it uses an address, a texture or a tensor map that cannot be traced to one of its arguments."""
        try:
            return bool(self.program.unfollowed or self.program.replay_obstacle)
        except Unsupported:
            return False

    @cached_property
    def rebuilt(self) -> Future[LoadedKernel]:
        """The kernel put through gpuwb's tools with nothing changed."""
        return self.build(self._numbered, self.captured.max_registers)

    @cached_property
    def sass(self) -> Future[Sass]:
        """The rebuilt kernel's SASS, read in the background."""
        rebuilt, captured = self.rebuilt, self.captured

        def read() -> Sass:
            rebuilt.result()  # which leaves its binary in the assembler's cache
            return disassemble(self._numbered.text(), captured.entry, captured.max_registers)

        return _DISASSEMBLERS.submit(read)

    @cached_property
    def _numbered(self) -> FlatKernel:
        """The program with each instruction's position as its line number, so that SASS can be traced back to it."""
        return number_instructions(self.program)

    def list_sass(self) -> tuple[ListedInstruction, ...]:
        """List the rebuilt kernel's SASS, each instruction with the source line that it came from."""
        lines = list(self.line_of.values())
        listing: list[ListedInstruction] = []
        for block in self.sass.result().blocks:
            listing.extend(ListedInstruction(f"{label}:") for label in block.labels)
            listing.extend(ListedInstruction(item.text, lines[item.origin]) for item in block.instructions)
        return tuple(listing)

    def build(self, program: FlatKernel, max_registers: int | None = None) -> Future[LoadedKernel]:
        """Start assembling and loading a version of this kernel in the background."""
        return _ASSEMBLERS.submit(self._load, program.text(), max_registers)

    def _load(self, ptx: str, max_registers: int | None) -> LoadedKernel:
        kernel = self.launch.device.load(ptx, self.captured.entry, max_registers)
        if isinstance(kernel, GpuKernel) and self.captured.binary:
            kernel.cluster = self.captured.binary.cluster
            if isinstance(self.launch.device, Gpu):
                self.launch.device.prefer_shared(kernel, self.captured.binary.carveout)
        return kernel


def encode_words(*values: int) -> tuple[bytes, ...]:
    """Encode 64-bit kernel parameters, such as those that the PTX passes append."""
    return tuple(value.to_bytes(8, "little") for value in values)
