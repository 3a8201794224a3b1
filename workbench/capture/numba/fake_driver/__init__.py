"""A fake CUDA driver, over which Numba's own host code runs programs on the emulator."""

import functools
from typing import Any

from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devicearray, driver

from workbench.capture.numba.fake_driver import core, kernels
from workbench.capture.numba.fake_driver.attributes import DeviceCalls
from workbench.capture.numba.fake_driver.memory import MemoryCalls
from workbench.capture.numba.fake_driver.scheduling import SchedulingCalls
from workbench.devices.emulator import Emulator
from workbench.model.errors import DeviceError, WorkbenchError


def install(device: Emulator) -> None:
    """Make `device` Numba's only GPU for the rest of this process. A real driver, if there is one, is never called."""
    if driver.driver.devices:
        raise WorkbenchError("Numba has already opened a device in this process, so the emulator cannot replace it")

    calls = {
        name: getattr(group, name)
        for group in (DeviceCalls(device.info), MemoryCalls(device), SchedulingCalls())
        for name in dir(group)
        if name.startswith("cu")
    }
    # Numba looks up any other driver function through `_cuda_python_wrap_fn`.
    vars(driver.driver).update(calls, is_initialized=True, initialization_error=None, _cuda_python_wrap_fn=_missing)
    driver._logger = driver.make_logger()
    driver.load_module_image = functools.partial(_refuse, "loading a module other than a Numba kernel")

    driver.ExperimentalDevice = functools.partial(core.FakeDevice, device.info)
    driver.ExperimentalStream = core.Stream
    devicearray.Buffer = core.Buffer
    devicearray.StridedMemoryView = core.StridedMemoryView

    codegen.CUDACodeLibrary.get_cufunc = lambda library: kernels.get_function(device, library)
    driver.Context.get_max_potential_block_size = kernels.best_block_size
    dispatcher.LaunchConfig = kernels.launch_config
    dispatcher.launch = functools.partial(kernels.launch, device)


def _missing(name: str) -> Any:
    if not name.startswith("cu"):
        raise AttributeError(name)
    return functools.partial(_refuse, f"the driver function {name}")


def _refuse(feature: str, *_: object) -> None:
    raise DeviceError(f"the emulator does not support {feature}")
