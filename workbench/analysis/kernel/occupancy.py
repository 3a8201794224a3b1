"""Theoretical occupancy: how many blocks of a launch fit on one SM, and what stops more from fitting."""

from dataclasses import dataclass
from typing import Literal

from workbench.analysis.kernel.architectures import KIB, Architecture, GpuModel
from workbench.analysis.kernel.architectures import architecture as architecture
from workbench.model.errors import WorkbenchError
from workbench.model.profile import WARP_SIZE, DeviceInfo, Kernel

Limiter = Literal["registers", "shared", "warps", "blocks"]
OccupancyCurve = tuple[tuple[int, float], ...]  # a setting, and the occupancy that it gives


@dataclass(frozen=True)
class Occupancy:
    """How many blocks of a launch fit on one SM, and which resource stops more."""

    theoretical_occupancy: float
    blocks_per_sm: int  # 0 for a launch that cannot fit
    warps_per_sm: int
    limiter: Limiter
    limits: dict[Limiter, int]  # the blocks that each allows; a resource that the kernel does not use is absent
    registers_per_sm: int  # allocated to the resident blocks, rounding included
    shared_bytes_per_sm: int  # likewise, with the driver's reserve


@dataclass(frozen=True)
class OccupancyCurves:
    """Occupancy as one setting varies and the other two stay as they are."""

    threads: OccupancyCurve
    registers: OccupancyCurve
    shared_bytes: OccupancyCurve


def occupancy(target: GpuModel, threads: int, registers: int, shared_bytes: int = 0) -> Occupancy:
    """Compute a launch's theoretical occupancy.

    `threads` and `shared_bytes` (static and dynamic together) are per block, and `registers` per thread.
    """
    if threads < 1:
        raise WorkbenchError(f"a block needs at least 1 thread, not {threads}")
    if registers < 0 or shared_bytes < 0:
        raise WorkbenchError("registers and shared memory cannot be negative")
    sm = architecture(target)
    warps = _round_up(threads, WARP_SIZE) // WARP_SIZE
    warp_registers = _warp_registers(sm, registers)
    block_shared_bytes = _round_up(shared_bytes + sm.reserved_shared_bytes, sm.shared_unit_bytes)

    # A tie goes to the earlier limit: while the SM's own caps bind, saving registers or shared memory gains nothing.
    limits: dict[Limiter, int] = {
        "warps": sm.max_warps_per_sm // warps if threads <= sm.max_threads_per_block else 0,
        "blocks": sm.max_blocks_per_sm,
    }
    if registers:
        block_registers = warp_registers * _round_up(warps, sm.launch_partitions)
        fits = registers <= sm.max_registers_per_thread and block_registers <= sm.max_registers_per_block
        warps_per_partition = sm.registers_per_sm // sm.partitions // warp_registers
        limits["registers"] = (warps_per_partition * sm.partitions) // warps if fits else 0
    if shared_bytes:
        fits = shared_bytes <= sm.max_shared_bytes_per_block
        limits["shared"] = sm.shared_bytes_per_sm // block_shared_bytes if fits else 0

    limiter = min(limits, key=limits.__getitem__)
    blocks = limits[limiter]
    return Occupancy(
        theoretical_occupancy=blocks * warps / sm.max_warps_per_sm,
        blocks_per_sm=blocks,
        warps_per_sm=blocks * warps,
        limiter=limiter,
        limits=limits,
        registers_per_sm=blocks * warps * warp_registers,
        shared_bytes_per_sm=blocks * block_shared_bytes,
    )


def kernel_occupancy(kernel: Kernel, device: DeviceInfo) -> Occupancy | None:
    """A profiled kernel's occupancy, or None if its shape, its resources or the device's limits are unknown."""
    if kernel.shape is None or kernel.resources is None:
        return None
    shared_bytes = kernel.resources.static_shared_bytes + kernel.shape.dynamic_shared_bytes
    try:
        return occupancy(device, kernel.shape.threads_per_block, kernel.resources.registers, shared_bytes)
    except WorkbenchError:
        return None


def register_limit(target: GpuModel, threads: int, blocks_per_sm: int) -> int | None:
    """The most registers per thread that let this many blocks fit, or None if no count would."""
    counts = range(architecture(target).max_registers_per_thread, 0, -1)
    return next((count for count in counts if occupancy(target, threads, count).blocks_per_sm >= blocks_per_sm), None)


def largest_block(target: GpuModel, registers: int) -> int:
    """Give the most threads that a block can have with this many registers each, or 0 if no block fits."""
    sizes = range(architecture(target).max_threads_per_block, 0, -WARP_SIZE)
    return next((size for size in sizes if occupancy(target, size, registers).blocks_per_sm), 0)


def explain_register_refusal(target: GpuModel, threads: int, registers: int) -> str | None:
    """Say why a block has too many registers to launch, and what would fit. Give None if registers do not stop it."""
    sm, most_threads = architecture(target), largest_block(target, registers)
    if not most_threads < threads <= sm.max_threads_per_block:
        return None
    return (
        f"{threads:,} threads with {registers} registers each do not fit in the {sm.max_registers_per_block:,} "
        f"registers of a block. The largest block that fits has {most_threads:,} threads; "
        f"to keep {threads:,}, set max_registers={register_limit(target, threads, 1)}"
    )


def shared_for_blocks(target: GpuModel, blocks_per_sm: int) -> int | None:
    """The least shared bytes per block that stop more than this many from fitting, or None if no legal size does.

    Shared memory is allocated in units, so where blocks are many this size can leave room for fewer still.
    """
    sm = architecture(target)
    if blocks_per_sm >= sm.max_blocks_per_sm:
        return 0
    units_for_one_more = sm.shared_bytes_per_sm // (blocks_per_sm + 1) // sm.shared_unit_bytes
    shared_bytes = units_for_one_more * sm.shared_unit_bytes - sm.reserved_shared_bytes + 1
    return shared_bytes if shared_bytes <= sm.max_shared_bytes_per_block else None


def curves(target: GpuModel, threads: int, registers: int, shared_bytes: int = 0) -> OccupancyCurves:
    """Compute the occupancy at every block size, register count and amount of shared memory."""
    sm = architecture(target)
    block_sizes = range(WARP_SIZE, sm.max_threads_per_block + 1, WARP_SIZE)
    register_counts = range(1, sm.max_registers_per_thread + 1)
    shared_sizes = range(0, sm.max_shared_bytes_per_block + 1, KIB // 2)

    def share(threads: int, registers: int, shared_bytes: int) -> float:
        return occupancy(target, threads, registers, shared_bytes).theoretical_occupancy

    return OccupancyCurves(
        tuple((size, share(size, registers, shared_bytes)) for size in block_sizes),
        tuple((count, share(threads, count, shared_bytes)) for count in register_counts),
        tuple((size, share(threads, registers, size)) for size in shared_sizes),
    )


def _warp_registers(sm: Architecture, registers: int) -> int:
    unit = sm.register_unit * (2 if registers in sm.padded_register_counts else 1)
    return _round_up(registers * WARP_SIZE, unit)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit
