"""The roofline: the arithmetic rate that a device allows at each number of operations for a byte."""

from dataclasses import dataclass
from typing import Literal

from workbench.analysis.kernel.peaks import peaks
from workbench.model.profile import Ceilings, DeviceInfo, Kernel

Precision = Literal["float32", "float64"]


@dataclass(frozen=True)
class Roofs:
    """A device's DRAM bandwidth and its arithmetic rate at each precision."""

    bytes_per_s: float
    flop_per_s: dict[Precision, float]
    measured: bool  # or else theoretical

    def ridge(self, precision: Precision) -> float:
        """The operations for each byte from which arithmetic, not memory, sets the roof."""
        return self.flop_per_s[precision] / self.bytes_per_s

    def at(self, intensity: float, precision: Precision) -> float:
        """Return the highest FLOP/s possible at this arithmetic intensity."""
        return min(intensity * self.bytes_per_s, self.flop_per_s[precision])


@dataclass(frozen=True)
class RooflinePoint:
    """A kernel's place on the roofline plot."""

    intensity: float  # operations for each byte of the footprint
    precision: Precision  # the one whose operations take longer
    flop_per_s: float | None  # None without a time


def roofs(device: DeviceInfo) -> Roofs | None:
    """Return a device's measured roofs, or else its theoretical ones, or None if neither is known."""
    for limits in device.ceilings, peaks(device):
        if limits and limits.bytes_per_s and limits.float32_flop_per_s and limits.float64_flop_per_s:
            rates: dict[Precision, float] = {"float32": limits.float32_flop_per_s, "float64": limits.float64_flop_per_s}
            return Roofs(limits.bytes_per_s, rates, isinstance(limits, Ceilings))
    return None


def place_on_roofline(kernel: Kernel, under: Roofs) -> RooflinePoint | str:
    """Return a kernel's point on the roofline, or the reason why it has none."""
    single, double, footprint_bytes = map(kernel.value, ("flop_count_sp", "flop_count_dp", "footprint_bytes"))
    if single is None or double is None or footprint_bytes is None:
        return kernel.missing.get("disassembly", "its operations have not been counted")
    if not single + double:
        return "no floating-point additions or multiplications"
    if not footprint_bytes:
        return "no global memory is touched"
    wide = double / under.flop_per_s["float64"] > single / under.flop_per_s["float32"]
    return RooflinePoint(
        (single + double) / footprint_bytes, "float64" if wide else "float32", kernel.value("flop_per_s") or None
    )
