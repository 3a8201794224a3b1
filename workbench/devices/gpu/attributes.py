"""Works out a GPU's limits and its peak bandwidth from the driver's device attributes."""

from collections.abc import Callable

from workbench.analysis.kernel.peaks import integrated_bandwidth
from workbench.model.profile import WARP_SIZE, SmLimits

ReadAttribute = Callable[[str], int]  # takes a name without its prefix, CU_DEVICE_ATTRIBUTE_


def read_sm_limits(attribute: ReadAttribute) -> SmLimits:
    """Read the limits that decide occupancy."""
    return SmLimits(
        max_warps_per_sm=attribute("MAX_THREADS_PER_MULTIPROCESSOR") // WARP_SIZE,
        max_blocks_per_sm=attribute("MAX_BLOCKS_PER_MULTIPROCESSOR"),
        max_threads_per_block=attribute("MAX_THREADS_PER_BLOCK"),
        registers_per_sm=attribute("MAX_REGISTERS_PER_MULTIPROCESSOR"),
        max_registers_per_block=attribute("MAX_REGISTERS_PER_BLOCK"),
        shared_bytes_per_sm=attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
        max_shared_bytes_per_block=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        reserved_shared_bytes=attribute("RESERVED_SHARED_MEMORY_PER_BLOCK"),
    )


def read_peak_bandwidth(attribute: ReadAttribute, memory_bytes: int) -> float:
    """Give the theoretical DRAM bandwidth in bytes per second, or 0 if it is unknown."""
    if attribute("INTEGRATED"):
        cc = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        return integrated_bandwidth(cc, memory_bytes)
    # The clock is in kHz, the bus in bits, and data moves on both edges.
    return attribute("MEMORY_CLOCK_RATE") * 1000 * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 * 2
