"""A GPU's clock, throttling and other users, from NVML. A reading that NVML refuses is None."""

import contextlib
from collections.abc import Callable
from typing import Any

import pynvml

# The bits of nvmlClocksEventReasons that mean the GPU is slower than it wants to be.
_THROTTLES = {0x4: "power cap", 0x20: "temperature", 0x40: "temperature", 0x80: "power brake", 0x8: "hardware slowdown"}


class Monitor:
    def __init__(self, uuid: str) -> None:
        """NVML ignores CUDA_VISIBLE_DEVICES, so the GPU is found by its UUID."""
        self._handle = None
        self.own_processes = 1  # gpuwb's, with a context on the GPU
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")

    def _ask(self, function: Callable[..., Any], *arguments: object) -> Any:
        with contextlib.suppress(pynvml.NVMLError):
            return self._handle and function(self._handle, *arguments)

    def clock_mhz(self) -> int | None:
        clock: int | None = self._ask(pynvml.nvmlDeviceGetClockInfo, pynvml.NVML_CLOCK_SM)
        return clock

    def throttled(self) -> str | None:
        reasons = self._ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        return next((name for bit, name in _THROTTLES.items() if reasons & bit), None)

    def other_processes(self) -> int | None:
        """They are only counted, since inside a container NVML lists gpuwb's own under other numbers."""
        processes = self._ask(pynvml.nvmlDeviceGetComputeRunningProcesses)
        return None if processes is None else max(0, len(processes) - self.own_processes)
