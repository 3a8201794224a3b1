"""The GPUs that the emulator can model."""

from workbench.model.errors import WorkbenchError
from workbench.model.profile import DeviceInfo

_MIB, _GIB = 2**20, 2**30

# Name, compute capability, SMs, highest clock in MHz, memory, L2 cache, and DRAM bytes per second.
MODELS = {
    "H100": DeviceInfo("NVIDIA H100 80GB HBM3", (9, 0), 132, 1980, 80 * _GIB, 50 * _MIB, 3352e9, emulated=True),
    "A100": DeviceInfo("NVIDIA A100-SXM4-40GB", (8, 0), 108, 1410, 40 * _GIB, 40 * _MIB, 1555e9, emulated=True),
    "T4": DeviceInfo("Tesla T4", (7, 5), 40, 1590, 16 * _GIB, 4 * _MIB, 320e9, emulated=True),
    "L4": DeviceInfo("NVIDIA L4", (8, 9), 58, 2040, 24 * _GIB, 48 * _MIB, 300e9, emulated=True),
    "RTX4090": DeviceInfo("NVIDIA GeForce RTX 4090", (8, 9), 128, 2520, 24 * _GIB, 72 * _MIB, 1008e9, emulated=True),
    "RTX5090": DeviceInfo("NVIDIA GeForce RTX 5090", (12, 0), 170, 2407, 32 * _GIB, 96 * _MIB, 1792e9, emulated=True),
}


def find_model(name: str) -> DeviceInfo:
    """Find a modelled GPU by its name. Case and spaces do not matter."""
    if info := MODELS.get(name.upper().replace(" ", "")):
        return info
    raise WorkbenchError(f"the emulator has no model {name!r}; choose from {', '.join(MODELS)}")
