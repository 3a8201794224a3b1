"""Times lines of a kernel from inside it, and checks in the SASS what the clocks really enclose."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from workbench.capture.launch import Allocation
from workbench.devices.interface import Device
from workbench.measure.experiments.regions.checking import check_enclosure
from workbench.measure.experiments.regions.locating import locate_regions, split_instructions
from workbench.measure.experiments.residency import ResidencyMatcher
from workbench.measure.experiments.wgmma_overlap import require_overlap
from workbench.measure.profiler import ExperimentInputs, KernelProfiler
from workbench.measure.replay import Replay, encode_words
from workbench.measure.timing import Timer
from workbench.model.errors import Unsupported, without_folders
from workbench.model.profile import Kernel, Lines, ListedInstruction, Region, Shape
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.clocks import ROW_WORDS, add_clocks, make_clock_baseline
from workbench.ptx.sass import disassemble, number_instructions
from workbench.ptx.scrub import hide_numbers
from workbench.ptx.syntax import Function, Module

MOST_WARPS = 512  # sampled


def time_regions(profiler: KernelProfiler, replay: Replay, inputs: ExperimentInputs) -> None:
    """Time the regions that are in this kernel's code. Each is stored at once, so a faulty marker loses no other."""
    for lines in locate_regions(replay, inputs.regions, inputs.marked_regions):
        regions = {region.lines: region for region in profiler.kernel.regions}
        regions[lines] = _time_region(replay, lines, profiler.kernel, inputs.timer)
        profiler.update(regions=tuple(regions.values()))


def _time_region(replay: Replay, lines: Lines, kernel: Kernel, timer: Timer | None) -> Region:
    """Time one region, or say why it cannot be timed."""
    if not timer:
        return Region(lines, refusal="clocks need a GPU")
    if not kernel.timing:
        return Region(lines, refusal="the kernel could not be timed")
    try:
        return _read_clocks(replay, lines, kernel, timer)
    except Unsupported as error:
        return Region(lines, refusal=str(error))


def _read_clocks(replay: Replay, lines: Lines, kernel: Kernel, timer: Timer) -> Region:
    """Launch the kernel with clocks round a region, and read the cycles of a sample of its warps."""
    assert kernel.cache and kernel.timing
    gpu, shape = timer.gpu, replay.captured.shape
    sides = split_instructions(replay, lines)
    probed = add_clocks(replay.program, sides)
    program = number_instructions(probed.program)
    matcher = ResidencyMatcher(replay, program, light=True)
    matched = matcher.result()
    require_overlap(replay, [program], matched.max_registers or replay.captured.max_registers)
    warp_step = math.ceil(shape.warps / MOST_WARPS) | 1  # odd, so that the sample goes through a block's warps
    table = Allocation(gpu, 8 * ROW_WORDS * math.ceil(shape.warps / warp_step))
    launch = timer.prepare(replay, matched.kernel, encode_words(0, table.address, warp_step), matched.shape)

    def start() -> None:
        gpu.fill(table.address, 0, table.size)
        launch()

    starts = {"plain": timer.original(replay), "probed": start}
    times_ns = timer.sample(replay, starts, kernel.cache, 3, kernel.timing.median_ns)
    clock_mhz = timer.monitor.clock_mhz() or gpu.info.clock_mhz
    rows = read_table(gpu, table)
    visits, turns, *cycles = rows[rows[:, 0] > 0].T
    if not len(visits):
        raise Unsupported("none of the warps sampled reached these lines")
    cost = measure_clock_cost(gpu, replay.module.version, replay.module.target)
    issue, ready = ((total - each * visits).clip(0) for total, each in zip(cycles, cost, strict=True))
    listing: tuple[ListedInstruction, ...]
    warnings: tuple[str, ...]
    try:
        code = disassemble(
            program.text(), replay.captured.entry, matched.max_registers or replay.captured.max_registers
        )
    except Unsupported as error:
        listing = ()
        warnings = (f"What the clocks enclose in the SASS was not checked, because {without_folders(str(error))}.",)
    else:
        listing, warnings = check_enclosure(code, probed, sides, replay.sources)
    if matcher.knows_limits and not matched.has_same_occupancy:
        warnings += ("The clocks changed the kernel's occupancy.",)
    return Region(
        lines,
        issue_cycles=tuple(issue.tolist()),
        ready_cycles=tuple(np.maximum(issue, ready).tolist()),
        turns=tuple(turns.clip(1).tolist()) if sides.heads else (),
        clock_mhz=clock_mhz,
        clock_cycles=cost,
        slowdown=min(times_ns["probed"]) / min(times_ns["plain"]),
        machine=hide_numbers(listing) if replay.captured.has_tables else listing,
        warnings=warnings,
    )


@functools.cache
def measure_clock_cost(device: Device, version: str, target: str) -> tuple[int, int]:
    """Measure the cycles that clocks round nothing read, to issue and until ready, on an otherwise idle GPU."""
    entry = "gpuwb_clocks"
    empty = FlatKernel(Module(version, target, (), {}), Function(entry, True, ()), (), ())
    table = Allocation(device, 8 * ROW_WORDS)
    device.fill(table.address, 0, table.size)
    kernel = device.load(make_clock_baseline(empty).program.text(), entry)
    device.launch(kernel, Shape((1, 1, 1), (32, 1, 1)), encode_words(0, table.address, 1))
    visits, _, issue, ready = read_table(device, table)[0].tolist()
    return round(issue / visits), round(ready / visits)


def read_table(device: Device, table: Allocation) -> NDArray[np.int64]:
    """Read what the clocks stored, a row for each sampled warp."""
    return device.read(table.address, table.size).view(np.int64).reshape(-1, ROW_WORDS)
