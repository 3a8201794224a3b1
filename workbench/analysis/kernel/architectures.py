"""What one multiprocessor (SM) can hold, for each compute capability."""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from workbench.model.errors import Unsupported
from workbench.model.profile import DeviceInfo

GpuModel = tuple[int, int] | DeviceInfo  # a compute capability, or a particular GPU

KIB = 1024
# From compute capability 3.0 on.
MAX_GRID = (2**31 - 1, 2**16 - 1, 2**16 - 1)
MAX_BLOCK = (1024, 1024, 64)
PLAIN_SHARED_BYTES = 48 * KIB  # for a block. A kernel must ask the driver for more, and Numba does not


@dataclass(frozen=True)
class Architecture:
    """The limits and allocation units of one compute capability's SM."""

    name: str
    max_warps_per_sm: int
    max_blocks_per_sm: int
    shared_bytes_per_sm: int  # with the largest split in favour of shared memory
    max_shared_bytes_per_block: int  # for a kernel that asks
    shared_unit_bytes: int  # a block's shared memory is rounded up to this
    reserved_shared_bytes: int = 0  # what the driver adds to each block
    max_threads_per_block: int = 1024
    registers_per_sm: int = 64 * KIB
    max_registers_per_block: int = 64 * KIB
    max_registers_per_thread: int = 255
    register_unit: int = 256  # a warp's registers are rounded up to this
    partitions: int = 4  # the register file is split this many ways, and a warp lives in one part
    launch_partitions: int = 4  # the split that a block must fit to launch; 6.0 refuses what 6.1 would
    padded_register_counts: tuple[int, ...] = ()  # registers per thread at which the unit doubles


def _early(name: str, blocks: int, shared_kib: int, **limits: Any) -> Architecture:
    return Architecture(name, 64, blocks, shared_kib * KIB, 48 * KIB, 256, **limits)


def _recent(name: str, warps: int, blocks: int, shared_kib: int) -> Architecture:
    return Architecture(name, warps, blocks, shared_kib * KIB, (shared_kib - 1) * KIB, 128, KIB)


_FERMI = Architecture(
    "Fermi",
    max_warps_per_sm=48,
    max_blocks_per_sm=8,
    shared_bytes_per_sm=48 * KIB,
    max_shared_bytes_per_block=48 * KIB,
    shared_unit_bytes=128,
    registers_per_sm=32 * KIB,
    max_registers_per_block=32 * KIB,
    max_registers_per_thread=63,
    register_unit=64,
    partitions=2,
    launch_partitions=2,
    padded_register_counts=(21, 22, 29, 30, 37, 38, 45, 46),
)

ARCHITECTURES = {
    (2, 0): _FERMI,
    (2, 1): _FERMI,
    (3, 0): _early("Kepler", 16, 48, max_registers_per_thread=63),
    (3, 2): _early("Kepler", 16, 48, max_registers_per_block=32 * KIB),
    (3, 5): _early("Kepler", 16, 48),
    (3, 7): _early("Kepler", 16, 112, registers_per_sm=128 * KIB),
    (5, 0): _early("Maxwell", 32, 64),
    (5, 2): _early("Maxwell", 32, 96),
    (5, 3): _early("Maxwell", 32, 64, max_registers_per_block=32 * KIB),
    (6, 0): _early("Pascal", 32, 64, partitions=2),
    (6, 1): _early("Pascal", 32, 96),
    (6, 2): _early("Pascal", 32, 64, max_registers_per_block=32 * KIB),
    (7, 0): Architecture("Volta", 64, 32, 96 * KIB, 96 * KIB, 256),
    (7, 2): Architecture("Volta", 64, 32, 96 * KIB, 96 * KIB, 256),
    (7, 5): Architecture("Turing", 32, 16, 64 * KIB, 64 * KIB, 256),
    (8, 0): _recent("Ampere", 64, 32, 164),
    (8, 6): _recent("Ampere", 48, 16, 100),
    (8, 7): _recent("Ampere", 48, 16, 164),
    (8, 8): _recent("Ampere", 48, 16, 100),
    (8, 9): _recent("Ada", 48, 24, 100),
    (9, 0): _recent("Hopper", 64, 32, 228),
    (10, 0): _recent("Blackwell", 64, 32, 228),
    (10, 1): _recent("Blackwell", 48, 24, 228),  # CUDA 12's number for 11.0
    (10, 3): _recent("Blackwell", 64, 32, 228),
    (10, 7): _recent("Rubin", 32, 16, 228),
    (11, 0): _recent("Blackwell", 48, 24, 228),
    (12, 0): _recent("Blackwell", 48, 24, 100),
    (12, 1): _recent("Blackwell", 48, 24, 100),
}


def find_architecture(target: GpuModel) -> Architecture | None:
    """Look up a GPU's limits. One that is not in the table has those that its driver reported, if it did."""
    if not isinstance(target, DeviceInfo):
        return ARCHITECTURES.get(target)
    if target.compute_capability in ARCHITECTURES:
        return ARCHITECTURES[target.compute_capability]
    if target.sm_limits is None:
        return None
    # The driver does not report the units of allocation. These have been the same since Ampere.
    return Architecture("unknown", shared_unit_bytes=128, **asdict(target.sm_limits))


def architecture(target: GpuModel) -> Architecture:
    """Look up a GPU's limits, and raise `Unsupported` if they are unknown."""
    if found := find_architecture(target):
        return found
    major, minor = target.compute_capability if isinstance(target, DeviceInfo) else target
    known = ", ".join("{}.{}".format(*cc) for cc in ARCHITECTURES)
    raise Unsupported(f"compute capability {major}.{minor} is unknown; gpuwb knows {known}")
