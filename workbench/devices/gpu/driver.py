"""An NVIDIA GPU, through the CUDA driver, in the primary context that Numba also uses."""

import contextlib
import ctypes
import functools
import hashlib
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from workbench.devices.gpu.attributes import read_peak_bandwidth, read_sm_limits
from workbench.devices.interface import Binary, LoadedKernel
from workbench.model.errors import DeviceError
from workbench.model.profile import DeviceInfo, Resources, Shape
from workbench.ptx.ptxas import assemble

_DYNAMIC_SHARED = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_CARVEOUT = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
_LARGE_CLUSTERS = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
_RELAXED = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_LIMITS = driver.CUlimit.CU_LIMIT_STACK_SIZE, driver.CUlimit.CU_LIMIT_MALLOC_HEAP_SIZE


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a driver function and return its first result, if it has one. A failure raises `DeviceError`."""
    status, *results = function(*arguments)
    if status:
        meaning = driver.cuGetErrorString(status)[1] or b"unknown error"
        raise DeviceError(f"{meaning.decode()} ({status.name})")
    return results[0] if results else None


@dataclass(eq=False)
class GpuKernel:
    """A kernel that is loaded on a GPU: its CUfunction, and the registers and memory that it uses."""

    function: Any
    resources: Resources
    cluster: tuple[int, ...] = ()  # as in `Binary`

    def global_address(self, name: str) -> int:
        """Return the address of one of its module's variables."""
        return int(call(driver.cuModuleGetGlobal, call(driver.cuFuncGetModule, self.function), name.encode()))


def _configure_clusters(shape: Shape, cluster: Sequence[int]) -> Any:
    """Make the CUlaunchConfig of a launch in clusters, on the default stream."""
    attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster
    config.gridDimX, config.gridDimY, config.gridDimZ = shape.grid
    config.blockDimX, config.blockDimY, config.blockDimZ = shape.block
    config.sharedMemBytes, config.attrs, config.numAttrs = shape.dynamic_shared_bytes, [attribute], 1
    return config


def is_cuda_initialised() -> bool:
    """Tell whether this process has called cuInit. If it has, a child that it forks cannot use CUDA."""
    return bool(driver.cuDeviceGetCount()[0] != driver.CUresult.CUDA_ERROR_NOT_INITIALIZED)


def find_gpu(wanted_uuid: str) -> int | None:
    """Find the ordinal of the visible GPU that has this UUID."""
    ordinals = range(call(driver.cuDeviceGetCount))
    return next((ordinal for ordinal in ordinals if Gpu(ordinal, connect=False).uuid == wanted_uuid), None)


class Gpu:
    """A real GPU, as a `Device`."""

    def __init__(self, ordinal: int, connect: bool = True) -> None:
        """Open the GPU with this ordinal.

        Without `connect`, CUDA is initialised and the context is made only when they are first needed.
        """
        self.ordinal, self.launches = ordinal, 0
        self.loading = threading.RLock()  # a thread that holds it keeps the others from loading modules
        self._disconnected = False
        if connect:
            self.make_current()

    @functools.cached_property
    def _device(self) -> Any:
        """The CUdevice. Asking for it initialises CUDA."""
        call(driver.cuInit, 0)
        return call(driver.cuDeviceGet, self.ordinal)

    @functools.cached_property
    def context(self) -> Any:
        """The GPU's primary context, which is made if need be."""
        return call(driver.cuDevicePrimaryCtxRetain, self._device)

    @property
    def has_context(self) -> bool:
        """Whether anything in this process has made the GPU's context. Asking initialises nothing."""
        if "context" in vars(self):
            return not self._disconnected
        status, _, active = driver.cuDevicePrimaryCtxGetState(self.ordinal)
        return not status and bool(active)

    def disconnect(self) -> None:
        """Destroy the context and all that is in it. This object cannot be used again."""
        if "context" in vars(self):
            self._disconnected = True
            driver.cuCtxSetCurrent(0)
            call(driver.cuDevicePrimaryCtxRelease, self._device)

    @functools.cached_property
    def uuid(self) -> str:
        """The GPU's UUID, without the "GPU-" that NVML puts before it."""
        return str(uuid.UUID(bytes=bytes(call(driver.cuDeviceGetUuid, self._device).bytes)))

    @functools.cached_property
    def is_exclusive(self) -> bool:
        """Whether its compute mode allows only one process at a time."""
        return self._attribute("COMPUTE_MODE") == int(driver.CUcomputemode.CU_COMPUTEMODE_EXCLUSIVE_PROCESS)

    def _attribute(self, name: str) -> int:
        """Read a device attribute, named without its prefix."""
        code = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call(driver.cuDeviceGetAttribute, code, self._device))

    @functools.cached_property
    def info(self) -> DeviceInfo:
        """The GPU's name and limits, as the driver reports them."""
        attribute = self._attribute
        version = call(driver.cuDriverGetVersion)
        memory_bytes = call(driver.cuDeviceTotalMem, self._device)
        return DeviceInfo(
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
        """Make the GPU's context the calling thread's."""
        call(driver.cuCtxSetCurrent, self.context)

    def join_from_thread(self) -> None:
        """Prepare one of gpuwb's own threads, whose calls must not spoil a CUDA graph that the program is recording."""
        if self.has_context:
            driver.cuCtxSetCurrent(self.context)
        driver.cuThreadExchangeStreamCaptureMode(_RELAXED)

    @contextlib.contextmanager
    def sparing_graphs(self) -> Iterator[None]:
        """Keep this thread's calls from spoiling a CUDA graph that the program is recording on another stream."""
        _, mode = driver.cuThreadExchangeStreamCaptureMode(_RELAXED)
        try:
            yield
        finally:
            if mode is not None:
                driver.cuThreadExchangeStreamCaptureMode(mode)

    def is_current(self) -> bool:
        """Tell whether the GPU's context is the calling thread's."""
        return int(call(driver.cuCtxGetCurrent)) == int(self.context)

    def is_busy(self) -> bool:
        """Tell whether the default stream, or one that it waits for, has work left. For gpuwb's own threads."""
        self.join_from_thread()
        return self.has_context and bool(driver.cuStreamQuery(0)[0] == driver.CUresult.CUDA_ERROR_NOT_READY)

    def allocate(self, size: int) -> int:
        """Allocate device memory, and return its address."""
        return int(call(driver.cuMemAlloc, max(size, 1)))

    def free(self, address: int) -> None:
        """Free an allocation, unless the context has gone and taken it along."""
        if not self._disconnected:
            driver.cuMemFree(address)  # it fails only after a fault, which is reported where it is met

    def is_host_memory(self, address: int) -> bool:
        """Tell whether an address is in pinned or mapped host memory."""
        _, kind = driver.cuPointerGetAttribute(driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address)
        return bool(kind == driver.CUmemorytype.CU_MEMORYTYPE_HOST)

    def is_building_graph(self, stream: int) -> bool:
        """Tell whether a stream is being captured into a CUDA graph. If the driver will not say, it may be."""
        status, capturing = driver.cuStreamIsCapturing(stream)
        return bool(status or capturing)

    def free_bytes(self) -> int:
        """Return how much device memory is still free."""
        return int(call(driver.cuMemGetInfo))

    def read(self, address: int, size: int, stream: int | None = None) -> NDArray[np.uint8]:
        """Copy device memory to the host, once all work so far has finished, or only that on `stream`."""
        data = np.empty(size, np.uint8)
        if stream is None:
            self.synchronize()
            call(driver.cuMemcpyDtoH, data.ctypes.data, address, size)
        else:
            call(driver.cuMemcpyDtoHAsync, data.ctypes.data, address, size, stream)
            call(driver.cuStreamSynchronize, stream)
        return data

    def write(self, address: int, data: bytes | memoryview) -> None:
        """Copy bytes from the host to device memory."""
        call(driver.cuMemcpyHtoD, address, np.frombuffer(data, np.uint8).ctypes.data, len(data))

    def fill(self, address: int, byte: int, size: int) -> None:
        """Queue a memset on the default stream."""
        call(driver.cuMemsetD8Async, address, byte, size, 0)

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        """Queue a copy within the device on `stream`."""
        call(driver.cuMemcpyAsync, destination, source, size, stream)

    def load(
        self,
        ptx: str,
        entry: str,
        max_registers: int | None = None,
        name: str | None = None,
        binary: Binary | None = None,
    ) -> GpuKernel:
        """Load a kernel from `binary`, with the state that it records, or else assemble the PTX and load that."""
        built = binary or assemble(ptx, entry, max_registers)
        self.make_current()
        with self.loading:
            module = call(driver.cuModuleLoadData, built.cubin)
            kernel = GpuKernel(call(driver.cuModuleGetFunction, module, entry.encode()), built.resources)
        weakref.finalize(kernel, self._unload, module).atexit = False
        if binary:
            kernel.cluster = binary.cluster
            call(driver.cuFuncSetAttribute, kernel.function, _CARVEOUT, binary.carveout)
            for limit in map(driver.CUlimit, binary.limits):
                if binary.limits[limit] > call(driver.cuCtxGetLimit, limit):
                    driver.cuCtxSetLimit(limit, binary.limits[limit])  # the heap cannot grow once it has been used
        return kernel

    def _unload(self, module: Any) -> None:
        if not self._disconnected:
            driver.cuModuleUnload(module)

    def export(self, kernel: LoadedKernel, cubin: bytes) -> Binary:
        """Gather what another process needs to load a kernel as it is here."""
        assert isinstance(kernel, GpuKernel)
        carveout = call(driver.cuFuncGetAttribute, _CARVEOUT, kernel.function)
        limits = {int(limit): int(call(driver.cuCtxGetLimit, limit)) for limit in _LIMITS}
        return Binary(cubin, kernel.resources, carveout, limits)

    def adopt(self, handle: int, resources: Resources) -> GpuKernel:
        """Wrap a kernel that something else loaded, given its CUkernel."""
        return GpuKernel(call(driver.cuKernelGetFunction, driver.CUkernel(handle)), resources)

    def prefer_shared(self, kernel: LoadedKernel, percent: int) -> None:
        """Ask for this much of the memory that L1 and shared memory divide. The driver gives a block what it needs."""
        assert isinstance(kernel, GpuKernel)
        call(driver.cuFuncSetAttribute, kernel.function, _CARVEOUT, percent)

    def prepare(
        self, kernel: LoadedKernel, shape: Shape, params: Sequence[bytes], cooperative: bool = False
    ) -> Callable[[], None]:
        """Make a function that launches the kernel, at the least cost to the host."""
        assert isinstance(kernel, GpuKernel)
        if shape.dynamic_shared_bytes > call(driver.cuFuncGetAttribute, _DYNAMIC_SHARED, kernel.function):
            call(driver.cuFuncSetAttribute, kernel.function, _DYNAMIC_SHARED, shape.dynamic_shared_bytes)
        values = [ctypes.create_string_buffer(param, max(len(param), 8)) for param in params]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        sizes = (*shape.grid, *shape.block, shape.dynamic_shared_bytes)
        arguments: tuple[object, ...] = (kernel.function, *sizes, driver.CUstream(0), ctypes.addressof(pointers))
        kept_alive = kernel, values, pointers
        if kernel.cluster:
            driver.cuFuncSetAttribute(kernel.function, _LARGE_CLUSTERS, 1)
            arguments = _configure_clusters(shape, kernel.cluster), kernel.function, ctypes.addressof(pointers), 0
            return functools.partial(self._launch, driver.cuLaunchKernelEx, arguments, kept_alive)
        if cooperative:
            return functools.partial(self._launch, driver.cuLaunchCooperativeKernel, arguments, kept_alive)
        return functools.partial(self._launch, driver.cuLaunchKernel, (*arguments, 0), kept_alive)

    def _launch(self, launch: Callable[..., Any], arguments: tuple[object, ...], kept_alive: object) -> None:
        """Launch with prepared arguments. `kept_alive` holds the objects that they point into."""
        self.launches += 1
        call(launch, *arguments)

    def launch(self, kernel: LoadedKernel, shape: Shape, params: Sequence[bytes]) -> None:
        """Start a kernel on the default stream."""
        self.prepare(kernel, shape, params)()

    def synchronize(self) -> None:
        """Wait for all work in the GPU's context, if there is one."""
        if self.has_context:
            call(driver.cuCtxSynchronize)
