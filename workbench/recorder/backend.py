"""The device that the user chose, and its timer."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cuda.bindings import driver

from workbench.capture.adapters import attach_compilers
from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError, WorkbenchError, without_folders
from workbench.protocol.messages import Settings
from workbench.system.driver import driver_present

AUTOMATIC_LIMIT_S = 60
WITHOUT_GPU = "Use --device emulator or --device recording to work without one."

ShowProgress = Callable[[str, float | None], None]


class ProgramsGpu(Gpu):
    """The GPU on which this process first makes a context, as a rank of a job does with `set_device`."""

    @functools.cached_property
    def context(self) -> Any:
        """The primary context of the GPU that the process uses, which is made if need be."""
        self._follow_process()
        return super().context

    @property
    def has_context(self) -> bool:
        """Whether this process has made a context on any GPU."""
        if "context" not in vars(self):
            self._follow_process()
        return super().has_context

    def _follow_process(self) -> None:
        """Become the GPU on which the process has a context, if that is another."""
        if (active := _list_active_gpus()) and self.ordinal not in active:
            self.ordinal = active[0]
            for cached in ("_device", "uuid", "info", "is_exclusive"):
                vars(self).pop(cached, None)


def _list_active_gpus() -> list[int]:
    """List the ordinals of the GPUs on which this process has a context. Asking initialises nothing."""
    status, count = driver.cuDeviceGetCount()
    return [ordinal for ordinal in range(0 if status else count) if Gpu(ordinal, connect=False).has_context]


class Backend(NamedTuple):
    """The device that runs kernels, with its timer."""

    device: Device
    timer: Timer | None = None  # the emulator has none
    notice: str | None = None  # if the device may not be the one expected

    def attach_compilers(self, is_python: bool = True, is_child: bool = False) -> None:
        """Make the compilers fit to be recorded, and point them at the emulator if that is the device."""
        attach_compilers(self.device, is_python, is_child)

    def find_fault(self, suspect: str) -> str | None:
        """Wait for the GPU, and describe any fault. After one, the driver refuses all that this process asks."""
        try:
            if self.timer and self.timer.gpu.has_context:
                self.timer.gpu.make_current()
                self.timer.gpu.synchronize()
        except DeviceError as error:
            return without_folders(
                f"the GPU faulted {suspect}: {error}. --device emulator can name the thread and the line"
            )
        return None


def open_backend(settings: Settings, progress: ShowProgress) -> Backend:
    """Open the first visible GPU, or the emulator. CUDA is not initialised, so that a program may still fork."""
    if settings.device != "emulator" and driver_present():
        gpu = ProgramsGpu(0, connect=False)
        return Backend(gpu, Timer(gpu))
    from workbench.devices.emulator import Emulator

    if settings.device == "emulator":
        return Backend(Emulator(settings.model, progress))
    if settings.device != "auto":
        raise WorkbenchError(f"there is no GPU {settings.device}: NVIDIA's driver is not installed. {WITHOUT_GPU}")
    notice = f"No NVIDIA driver was found, so this runs on an emulated {settings.model}, which gives no times."
    return Backend(Emulator(settings.model, progress, AUTOMATIC_LIMIT_S), notice=notice)
