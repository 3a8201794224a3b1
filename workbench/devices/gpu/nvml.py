"""A GPU's clock, throttling and other users, from NVML. A reading that NVML refuses is None."""

import contextlib
from collections.abc import Callable
from typing import Any

import pynvml

# The bits of nvmlClocksEventReasons that mean the GPU is slower than it wants to be.
_THROTTLES = {0x4: "power cap", 0x20: "temperature", 0x40: "temperature", 0x80: "power brake", 0x8: "hardware slowdown"}


class GpuMonitor:
    """Reads the state of one GPU while kernels are being timed."""

    def __init__(self, uuid: str) -> None:
        """Find the GPU by its UUID, since NVML ignores CUDA_VISIBLE_DEVICES.

        A MIG instance has processes of its own, but its clock is that of the whole GPU.
        """
        self._gpu = self._instance = None
        self.own_processes = 1  # gpuwb's, with a context on the GPU
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            try:
                self._gpu = self._instance = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
            except pynvml.NVMLError:
                self._instance = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{uuid}")
                self._gpu = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._instance)

    def clock_mhz(self) -> int | None:
        """Read the SMs' current clock."""
        clock: int | None = _query(pynvml.nvmlDeviceGetClockInfo, self._gpu, pynvml.NVML_CLOCK_SM)
        return clock

    def throttled(self) -> str | None:
        """Name the reason why the GPU is being slowed down, or return None if it is not."""
        reasons = _query(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._gpu) or 0
        return next((name for bit, name in _THROTTLES.items() if reasons & bit), None)

    def other_processes(self) -> int | None:
        """Count the processes on the GPU besides gpuwb's.

        They cannot be named, since inside a container NVML lists gpuwb's own under other numbers.
        """
        processes = _query(pynvml.nvmlDeviceGetComputeRunningProcesses, self._instance)
        return None if processes is None else max(0, len(processes) - self.own_processes)


def _query(function: Callable[..., Any], handle: object, *arguments: object) -> Any:
    """Call an NVML function on a GPU, and return None if there is no handle or the call fails."""
    if handle is None:
        return None
    try:
        return function(handle, *arguments)
    except pynvml.NVMLError:
        return None
