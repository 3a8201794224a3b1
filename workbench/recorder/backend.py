"""The device that the user chose, and its timer."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

from workbench.devices.gpu.driver import Gpu
from workbench.devices.interface import Device
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError, WorkbenchError, without_folders
from workbench.protocol.messages import Settings
from workbench.system.driver import driver_present

if TYPE_CHECKING:
    from workbench.devices.emulator import Emulator

AUTOMATIC_LIMIT_S = 60
WITHOUT_GPU = "Use --device emulator or --device recording to work without one."

ShowProgress = Callable[[str, float | None], None]


class Backend(NamedTuple):
    """The device that runs kernels, with its timer."""

    device: Device
    timer: Timer | None = None  # the emulator has none
    notice: str | None = None  # if the device may not be the one expected

    def attach_numba(self) -> None:
        """Make Numba fit to be recorded, and point it at the emulator if that is the device."""
        from workbench.capture.numba.compiled import adapt_numba

        if not isinstance(self.device, Gpu):
            from workbench.capture.numba import fake_driver

            fake_driver.install(cast("Emulator", self.device))
        adapt_numba()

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
        gpu = Gpu(0, connect=False)
        return Backend(gpu, Timer(gpu))
    from workbench.devices.emulator import Emulator

    if settings.device == "emulator":
        return Backend(Emulator(settings.model, progress))
    if settings.device != "auto":
        raise WorkbenchError(f"there is no GPU {settings.device}: NVIDIA's driver is not installed. {WITHOUT_GPU}")
    notice = f"No NVIDIA driver was found, so this runs on an emulated {settings.model}, which gives no times."
    return Backend(Emulator(settings.model, progress, AUTOMATIC_LIMIT_S), notice=notice)
