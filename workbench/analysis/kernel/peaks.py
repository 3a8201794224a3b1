"""The most that a device can do in a second, from its clock and its SMs' rates."""

from dataclasses import dataclass

from workbench.model.profile import DeviceInfo


@dataclass(frozen=True)
class Rates:
    """What one SM can do in one cycle."""

    ipc: int  # warp instructions issued
    float32: int  # lanes
    float64: int
    transcendental: int


# GeForce cards of compute capability 2.0 and 3.5 have fewer float64 lanes than these.
RATES = {
    (2, 0): Rates(2, 32, 16, 4),
    (3, 5): Rates(8, 192, 64, 32),
    (3, 7): Rates(8, 192, 64, 32),
    **dict.fromkeys([(5, 0), (5, 2), (5, 3), (6, 1), (6, 2)], Rates(8, 128, 4, 32)),
    (6, 0): Rates(4, 64, 32, 16),
    (7, 0): Rates(4, 64, 32, 16),
    (7, 5): Rates(4, 64, 2, 16),
    (8, 0): Rates(4, 64, 32, 16),
    **dict.fromkeys([(8, 6), (8, 7), (8, 9), (10, 3), (12, 0), (12, 1)], Rates(4, 128, 2, 16)),
    **dict.fromkeys([(9, 0), (10, 0)], Rates(4, 128, 64, 16)),
}


# The driver's memory clock and bus width are wrong for integrated GPUs: on Orin it gives the GPU's own clock, and on
# GB10 the data rate. These are NVIDIA's published bandwidths in GB/s, in the fastest power mode. Modules that share a
# chip differ in memory, so each figure is listed under the most GiB that its modules have.
INTEGRATED_GB_PER_S = {
    (5, 3): {4: 25.6},  # TX1 and Nano
    (6, 2): {4: 51.2, 8: 59.7},  # TX2
    (7, 2): {8: 59.7, 64: 136.5},  # Xavier NX, AGX Xavier. Both come with 16 GiB, and the higher peak is given
    (8, 7): {4: 51.2, 16: 102.4, 64: 204.8},  # Orin Nano 4 GB, Orin Nano and NX, AGX Orin
    (10, 1): {128: 273.0},  # Thor, under CUDA 12
    (11, 0): {128: 273.0},  # Thor
    (12, 1): {128: 273.0},  # GB10
}


def integrated_bandwidth(cc: tuple[int, int], memory_bytes: int) -> float:
    """Give an integrated GPU's peak DRAM bandwidth in bytes per second, or 0 if it is unknown."""
    for most_gib, gb_per_s in INTEGRATED_GB_PER_S.get(cc, {}).items():
        if memory_bytes <= most_gib * 2**30:
            return gb_per_s * 1e9
    return 0


@dataclass(frozen=True)
class Peaks:
    """A device's theoretical rates."""

    rates: Rates
    cycles_per_s: float  # of all the SMs together
    bytes_per_s: float

    @property
    def float32_flop_per_s(self) -> float:
        """The float32 rate, counting a fused multiply-add as two operations."""
        return 2 * self.rates.float32 * self.cycles_per_s

    @property
    def float64_flop_per_s(self) -> float:
        """The float64 rate, counting a fused multiply-add as two operations."""
        return 2 * self.rates.float64 * self.cycles_per_s

    @property
    def balance(self) -> float:
        """The threads' instructions for each byte at which the float32 lanes and DRAM are equally busy."""
        return self.rates.float32 * self.cycles_per_s / self.bytes_per_s


def peaks(device: DeviceInfo) -> Peaks | None:
    """Compute a device's theoretical rates at its highest clock, or return None if they are unknown."""
    rates = RATES.get(device.compute_capability)
    if not (rates and device.sm_count and device.clock_mhz and device.peak_bytes_per_s):
        return None
    return Peaks(rates, device.sm_count * device.clock_mhz * 1e6, device.peak_bytes_per_s)
