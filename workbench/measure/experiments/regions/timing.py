"""Times lines of a kernel from inside it, and checks in the machine code what the clocks really enclose."""

import functools

import numpy as np
from numpy.typing import NDArray

from workbench.capture.launch import Allocation
from workbench.devices.interface import Device
from workbench.measure.experiments.regions.checking import check_enclosure
from workbench.measure.experiments.regions.locating import sides_of
from workbench.measure.experiments.residency import ResidencyMatcher
from workbench.measure.replay import Replay, words
from workbench.measure.timing import Timer
from workbench.model.errors import Unsupported, without_folders
from workbench.model.profile import Kernel, Lines, ListedInstruction, Region, Shape
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.clocks import ROW_WORDS, clocks_alone, with_clocks
from workbench.ptx.sass import disassemble, numbered
from workbench.ptx.scrub import without_numbers
from workbench.ptx.syntax import Function, Module

MOST_WARPS = 512  # sampled


def time_region(subject: Replay, lines: Lines, kernel: Kernel, timer: Timer | None) -> Region:
    try:
        if not timer or not kernel.cache or not kernel.timing:
            raise Unsupported("clocks need a GPU" if timer is None else "the kernel could not be timed")
        return _timed(subject, lines, kernel, timer)
    except Unsupported as error:
        return Region(lines, refusal=str(error))


def _timed(subject: Replay, lines: Lines, kernel: Kernel, timer: Timer) -> Region:
    assert kernel.cache and kernel.timing
    gpu, shape = timer.gpu, subject.captured.shape
    sides = sides_of(subject, lines)
    probed = with_clocks(subject.program, sides)
    program = numbered(probed.program)
    holder = ResidencyMatcher(subject, program, light=True)
    held = holder.result()
    every = -(-shape.warps // MOST_WARPS) | 1  # odd, so that the sample goes through a block's warps
    table = Allocation(gpu, 8 * ROW_WORDS * -(-shape.warps // every))
    launch = gpu.prepare(held.kernel, held.shape, subject.launch.params + words(0, table.address, every))

    def start() -> None:
        gpu.fill(table.address, 0, table.size)
        launch()

    starts = {"plain": timer.original(subject), "probed": start}
    times_ns = timer.sample(subject, starts, kernel.cache, 3, kernel.timing.median_ns)
    clock_mhz = timer.monitor.clock_mhz() or gpu.info.clock_mhz
    passes, turns, *cycles = (rows := read_table(gpu, table))[rows[:, 0] > 0].T
    if not len(passes):
        raise Unsupported("none of the warps sampled reached these lines")
    cost = clock_cost(gpu, subject.module.version, subject.module.target)
    issue, ready = ((total - each * passes).clip(0) for total, each in zip(cycles, cost, strict=True))
    machine: tuple[ListedInstruction, ...]
    warnings: tuple[str, ...]
    try:
        code = disassemble(program.text(), subject.captured.entry, held.max_registers or subject.captured.max_registers)
    except Unsupported as error:
        machine = ()
        warnings = (f"What the clocks enclose in the SASS was not checked, because {without_folders(str(error))}.",)
    else:
        machine, warnings = check_enclosure(code, probed, sides, subject.sources)
    if holder.knows_limits and not held.equal:
        warnings += ("The clocks changed the kernel's occupancy.",)
    return Region(
        lines,
        issue_cycles=tuple(issue.tolist()),
        ready_cycles=tuple(np.maximum(issue, ready).tolist()),
        turns=tuple(turns.clip(1).tolist()) if sides.heads else (),
        clock_mhz=clock_mhz,
        clock_cycles=cost,
        slowdown=min(times_ns["probed"]) / min(times_ns["plain"]),
        machine=without_numbers(machine) if subject.captured.has_tables else machine,
        warnings=warnings,
    )


@functools.cache
def clock_cost(device: Device, version: str, target: str) -> tuple[int, int]:
    """The cycles that a pass round nothing reads, to issue and until ready, on a GPU that is otherwise idle."""
    entry = "gpuwb_clocks"
    empty = FlatKernel(Module(version, target, (), {}), Function(entry, True, ()), (), ())
    table = Allocation(device, 8 * ROW_WORDS)
    device.fill(table.address, 0, table.size)
    kernel = device.load(clocks_alone(empty).program.text(), entry)
    device.launch(kernel, Shape((1, 1, 1), (32, 1, 1)), words(0, table.address, 1))
    passes, _, issue, ready = read_table(device, table)[0].tolist()
    return round(issue / passes), round(ready / passes)


def read_table(device: Device, table: Allocation) -> NDArray[np.int64]:
    return device.read(table.address, table.size).view(np.int64).reshape(-1, ROW_WORDS)
