"""A captured kernel, made ready for the experiments."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from workbench.capture.launch import CapturedKernel, Launch
from workbench.devices.interface import Loaded
from workbench.model.errors import Unsupported
from workbench.model.profile import Line
from workbench.ptx import effects
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.parser import parse
from workbench.ptx.sass import Sass, disassemble, numbered
from workbench.ptx.scrub import Sources
from workbench.ptx.syntax import Instruction, Module

_ASSEMBLERS = ThreadPoolExecutor(8, "ptxas")  # each waits for a process
_DISASSEMBLERS = ThreadPoolExecutor(4, "nvdisasm")


@functools.lru_cache(maxsize=64)
def sources_of(ptx: str) -> Sources:
    return Sources(parse(ptx))


@dataclass(frozen=True)
class Replay:
    captured: CapturedKernel
    launch: Launch

    @cached_property
    def sources(self) -> Sources:
        return sources_of(self.captured.ptx())

    @property
    def module(self) -> Module:
        return self.sources.module

    @cached_property
    def program(self) -> FlatKernel:
        return FlatKernel.of(self.module, self.captured.entry, self.launch.params, self.launch.buffers)

    @cached_property
    def line_of(self) -> dict[Instruction, Line | None]:
        """Fetching a parameter is charged to the first line that uses it, rather than to the `def`."""
        lines: dict[Instruction, Line | None] = {}
        first_use: dict[str, Line | None] = {}
        for item in reversed(self.program.function.instructions):
            line = self.sources.line(item.location)
            if item.space == "param" or item.opcode == "cvta":
                line = next(filter(None, map(first_use.get, effects.written(item))), line)
            lines[item] = line
            first_use |= dict.fromkeys(effects.read(item), line)
        return dict(reversed(lines.items()))

    @cached_property
    def carried(self) -> Sequence[int]:
        """The buffers through which one replay could change the work of the next."""
        try:
            read, written = (self.program.buffers_touched(kind, "atomic") for kind in ("load", "store"))
        except Unsupported:
            return range(len(self.launch.buffers))
        return sorted(read & written)

    @property
    def follows_stored_pointers(self) -> bool:
        try:
            accesses = self.program.accesses.values()
        except Unsupported:
            return False
        return any(access.regions is None and access.space in ("global", None) for access in accesses)

    @cached_property
    def rebuilt(self) -> Future[Loaded]:
        """The kernel put through gpuwb's tools with nothing changed."""
        return self.build(self._numbered, self.captured.max_registers)

    @cached_property
    def sass(self) -> Future[Sass]:
        rebuilt, captured = self.rebuilt, self.captured

        def read() -> Sass:
            rebuilt.result()  # which leaves its binary in the assembler's cache
            return disassemble(self._numbered.text(), captured.entry, captured.max_registers)

        return _DISASSEMBLERS.submit(read)

    @cached_property
    def _numbered(self) -> FlatKernel:
        return numbered(self.program)

    def build(self, program: FlatKernel, max_registers: int | None = None) -> Future[Loaded]:
        """Assemble and load, in the background."""
        return _ASSEMBLERS.submit(self.launch.device.load, program.text(), self.captured.entry, max_registers)


def words(*values: int) -> tuple[bytes, ...]:
    """Parameters that the passes append."""
    return tuple(value.to_bytes(8, "little") for value in values)
