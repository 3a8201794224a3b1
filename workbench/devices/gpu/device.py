"""An NVIDIA GPU, through the CUDA driver, in the primary context that Numba also uses."""

import ctypes
import functools
import hashlib
import uuid
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from workbench.devices.gpu.attributes import read_peak_bandwidth, read_sm_limits
from workbench.devices.interface import Loaded
from workbench.model.errors import DeviceError
from workbench.model.profile import DeviceInfo, Resources, Shape
from workbench.ptx.assembler import assemble

_DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CARVEOUT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """A driver function's result, if it has one."""
    status, *results = function(*arguments)
    if status:
        meaning = driver.cuGetErrorString(status)[1] or b"unknown error"
        raise DeviceError(f"{meaning.decode()} ({status.name})")
    return results[0] if results else None


@dataclass(eq=False)
class GpuKernel:
    function: Any
    resources: Resources


class Gpu:
    def __init__(self, ordinal: int) -> None:
        call(driver.cuInit, 0)
        self._device = call(driver.cuDeviceGet, ordinal)
        self.context = call(driver.cuDevicePrimaryCtxRetain, self._device)
        self.make_current()
        self.uuid = str(uuid.UUID(bytes=bytes(call(driver.cuDeviceGetUuid, self._device).bytes)))
        self.launches = 0

        def attribute(name: str) -> int:
            code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call(driver.cuDeviceGetAttribute, code, self._device))

        version = call(driver.cuDriverGetVersion)
        memory_bytes = call(driver.cuDeviceTotalMem, self._device)
        self.info = DeviceInfo(
            name=call(driver.cuDeviceGetName, 256, self._device).split(b"\0")[0].decode(),
            compute_capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
            sm_count=attribute("MULTIPROCESSOR_COUNT"),
            clock_mhz=attribute("CLOCK_RATE") // 1000,
            memory_bytes=memory_bytes,
            l2_bytes=attribute("L2_CACHE_SIZE"),
            peak_bytes_per_s=read_peak_bandwidth(attribute, memory_bytes),
            sm_limits=read_sm_limits(attribute),
            software={"cuda driver": f"{version // 1000}.{version % 1000 // 10}"},
            card=hashlib.sha256(self.uuid.encode()).hexdigest()[:6],
        )

    def make_current(self) -> None:
        call(driver.cuCtxSetCurrent, self.context)

    def join_from_thread(self) -> None:
        """For gpuwb's own threads, whose calls must not spoil a CUDA graph that the program is recording."""
        driver.cuCtxSetCurrent(self.context)
        driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)

    def is_current(self) -> bool:
        return int(call(driver.cuCtxGetCurrent)) == int(self.context)

    def is_busy(self) -> bool:
        """Whether the default stream, or a stream that it waits for, has work left. For a thread of gpuwb's own."""
        self.join_from_thread()
        return bool(driver.cuStreamQuery(0)[0] == driver.CUresult.CUDA_ERROR_NOT_READY)

    def allocate(self, size: int) -> int:
        return int(call(driver.cuMemAlloc, max(size, 1)))

    def free(self, address: int) -> None:
        driver.cuMemFree(address)  # it fails only after a fault, which is reported where it is met

    def is_host_memory(self, address: int) -> bool:
        _, kind = driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
        return bool(kind == driver.CUmemorytype.CU_MEMORYTYPE_HOST)

    def is_building_graph(self, stream: int) -> bool:
        status, capturing = driver.cuStreamIsCapturing(stream)
        return bool(status or capturing)

    def free_bytes(self) -> int:
        return int(call(driver.cuMemGetInfo))

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self.synchronize()
        call(driver.cuMemcpyDtoH, data.ctypes.data, address, size)
        return data

    def write(self, address: int, data: bytes | memoryview) -> None:
        call(driver.cuMemcpyHtoD, address, np.frombuffer(data, np.uint8).ctypes.data, len(data))

    def fill(self, address: int, byte: int, size: int) -> None:
        call(driver.cuMemsetD8Async, address, byte, size, 0)

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        call(driver.cuMemcpyAsync, destination, source, size, stream)

    def load(self, ptx: str, entry: str, max_registers: int | None = None) -> GpuKernel:
        assembly = assemble(ptx, entry, max_registers)
        self.make_current()
        module = call(driver.cuModuleLoadData, assembly.cubin)
        kernel = GpuKernel(call(driver.cuModuleGetFunction, module, entry.encode()), assembly.resources)
        weakref.finalize(kernel, driver.cuModuleUnload, module).atexit = False
        return kernel

    def adopt(self, handle: int, resources: Resources) -> GpuKernel:
        """A kernel that something else loaded, given its CUkernel."""
        return GpuKernel(call(driver.cuKernelGetFunction, driver.CUkernel(handle)), resources)

    def prefer_shared(self, kernel: Loaded, percent: int) -> None:
        """Ask for this much of the memory that L1 and shared memory divide. The driver gives a block what it needs."""
        assert isinstance(kernel, GpuKernel)
        call(driver.cuFuncSetAttribute, kernel.function, _CARVEOUT, percent)

    def prepare(self, kernel: Loaded, shape: Shape, params: Sequence[bytes]) -> Callable[[], None]:
        """A function that launches the kernel, at the least cost to the host."""
        assert isinstance(kernel, GpuKernel)
        if shape.dynamic_shared_bytes > call(driver.cuFuncGetAttribute, _DYNAMIC_SHARED, kernel.function):
            call(driver.cuFuncSetAttribute, kernel.function, _DYNAMIC_SHARED, shape.dynamic_shared_bytes)
        values = [ctypes.create_string_buffer(param, max(len(param), 8)) for param in params]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = (*shape.grid, *shape.block, shape.dynamic_shared_bytes)
        arguments = (kernel.function, *sizes, driver.CUstream(0), ctypes.addressof(pointers), 0)
        return functools.partial(self._launch, arguments, (kernel, values, pointers))

    def _launch(self, arguments: tuple[object, ...], kept_alive: object) -> None:
        self.launches += 1
        call(driver.cuLaunchKernel, *arguments)

    def launch(self, kernel: Loaded, shape: Shape, params: Sequence[bytes]) -> None:
        self.prepare(kernel, shape, params)()

    def synchronize(self) -> None:
        call(driver.cuCtxSynchronize)
