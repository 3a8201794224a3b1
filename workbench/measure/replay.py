"""A captured kernel, made ready for the experiments."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

from workbench.capture.launch import CapturedKernel, Launch, device_copy, locate_variables, write_variables
from workbench.devices.gpu.driver import Gpu, GpuKernel
from workbench.devices.interface import LoadedKernel
from workbench.measure.changed_memory import find_changed_buffers, find_changed_variables
from workbench.model.errors import Unsupported
from workbench.model.profile import Line, ListedInstruction
from workbench.ptx.effects import HEAP_FUNCTIONS
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.line_numbers import assign_lines
from workbench.ptx.linking import extract_kernel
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


@functools.lru_cache(maxsize=64)
def disassemble_ahead(ptx: str, entry: str, max_registers: int | None) -> Future[Sass]:
    """Start on the SASS of a kernel that has no `Replay` yet. nvdisasm takes about 0.4 s, however small the kernel.

    This only fills the caches, so any error comes again from `Replay.sass`.
    """

    def read() -> Sass:
        program = FlatKernel.of(parse_sources(ptx).module, entry, params=(), buffers=())
        return _disassemble_once(number_instructions(program).text(), entry, max_registers)

    return _DISASSEMBLERS.submit(read)


def _disassemble_once(numbered_ptx: str, entry: str, max_registers: int | None) -> Sass:
    """Disassemble a kernel, or wait for the thread that is already doing so."""
    with _get_lock(numbered_ptx):
        return disassemble(numbered_ptx, entry, max_registers)


@functools.lru_cache(maxsize=64)
def _get_lock(numbered_ptx: str) -> threading.Lock:
    return threading.Lock()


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
        return bool(self.no_ptx or self.captured.is_from_graph or self.heap_calls)

    @cached_property
    def heap_calls(self) -> frozenset[str]:
        """Which of the device heap's functions it may call. Through a pointer, that is all of them."""
        with contextlib.suppress(Unsupported):
            if any(name in self.captured.ptx() for name in HEAP_FUNCTIONS):  # which spares most kernels the search
                used = extract_kernel(self.module, self.captured.entry)
                return HEAP_FUNCTIONS if used is self.module else HEAP_FUNCTIONS.intersection(used.functions)
        return frozenset()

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
            if not self.no_ptx:
                return range(len(self.launch.buffers))
            return find_changed_buffers(self.launch, self._prepare(self.launch.original))
        return sorted(read & written)

    @cached_property
    def carried_variables(self) -> dict[str, int]:
        """The sizes of the module's variables through which one replay could change the work of the next."""
        try:
            read = self.program.variables_touched("load", "atomic")
            written = self.program.variables_touched("store", "atomic")
        except Unsupported:
            values = self.launch.variables
            changed = find_changed_variables(self.launch, self.captured.shape) if values else []
            return {name: len(values[name]) for name in changed}
        return {name: size for name, size in read.items() if name in written}

    def keeping_variables(self, kernel: LoadedKernel, start: Callable[[], None]) -> Callable[[], None]:
        """Have a launch of one of its binaries put the carried variables back afterwards. Each binary has its own."""
        device, places = self.launch.device, locate_variables(kernel, self.carried_variables).values()
        copies = {place.start: device_copy(device, place) for place in places}

        def start_and_restore() -> None:
            start()
            for address, copy in copies.items():
                device.copy(address, copy.address, copy.size)

        return start_and_restore if copies else start

    def run(self, kernel: LoadedKernel | None = None, extra: Sequence[bytes] = ()) -> None:
        """Launch one of its binaries, or else the program's own, on the buffers as they are now."""
        self._prepare(kernel or self.launch.original, extra)()

    def _prepare(self, kernel: LoadedKernel, extra: Sequence[bytes] = ()) -> Callable[[], None]:
        launch = self.launch
        start = functools.partial(launch.device.launch, kernel, self.captured.shape, (*launch.params, *extra))
        return self.keeping_variables(kernel, start)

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
            return _disassemble_once(self._numbered.text(), captured.entry, captured.max_registers)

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
        device, binary = self.launch.device, self.captured.binary
        kernel = device.load(ptx, self.captured.entry, max_registers)
        with device.loading if isinstance(device, Gpu) else contextlib.nullcontext():
            write_variables(device, kernel, self.launch.variables)
        if isinstance(kernel, GpuKernel) and binary:
            kernel.cluster = binary.cluster
            if isinstance(device, Gpu):
                device.prefer_shared(kernel, binary.carveout)
        return kernel


def encode_words(*values: int) -> tuple[bytes, ...]:
    """Encode 64-bit kernel parameters, such as those that the PTX passes append."""
    return tuple(value.to_bytes(8, "little") for value in values)
