"""The driver's memory functions. Work on the emulator is never pending, so streams make no difference to them."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, SupportsInt, TypeVar

import numpy as np
from cuda.bindings import driver as binding
from numpy.typing import NDArray

from workbench.capture.checking.program import ProgramChecker
from workbench.capture.checking.written import WatchedAllocation
from workbench.capture.fake_driver.errors import CallFailed, refuse
from workbench.capture.fake_driver.scheduling import PRIMARY_CONTEXT
from workbench.capture.poison import poison_device
from workbench.devices.emulator import Emulator
from workbench.model.errors import DeviceError

_ALIGNMENT = 256
_STACK_LIMIT, _PRINTF_LIMIT, _HEAP_LIMIT = range(3)  # as `CUlimit` and `cudaLimit` number them
_DEFAULT_LIMITS = {_STACK_LIMIT: 2**10, _PRINTF_LIMIT: 2**20, _HEAP_LIMIT: 2**23}  # in bytes
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _fails_with(code: str) -> Callable[[Callable[_Arguments, _Result]], Callable[_Arguments, _Result]]:
    """Have a driver function raise the driver's error, with this `CUresult`, when the emulator refuses its work."""

    def decorate(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(function)
        def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
            try:
                return function(*arguments, **options)
            except (DeviceError, MemoryError) as error:
                raise CallFailed(function.__name__, code, error) from None

        return call

    return decorate


def find_host_address(data: Any) -> int:
    """Return the address of host memory that is given as cuda.bindings takes it: as an address, or as a buffer."""
    if isinstance(data, int):
        return data
    address: int = np.asarray(data if isinstance(data, np.ndarray) else memoryview(data)).ctypes.data
    return address


class MemoryCalls:
    """The driver's memory functions, under their own names."""

    def __init__(self, device: Emulator) -> None:
        self._device = device
        self.checker: ProgramChecker | None = None  # which is told of allocations and copies
        self._watched: dict[int, tuple[ProgramChecker, WatchedAllocation]] = {}
        self._host_blocks: dict[int, NDArray[np.uint8]] = {}  # pinned, mapped and managed allocations
        self._registered: set[int] = set()  # the program's own memory that it has pinned
        self._mapped: set[int] = set()  # host addresses that kernels may use
        self._limits = dict(_DEFAULT_LIMITS)
        device.limit_heap(self._limits[_HEAP_LIMIT])

    def cuCtxSetLimit(self, limit: SupportsInt, value: int) -> None:
        """Set one of the context's limits. Only the heap's has an effect."""
        self._limits[int(limit)] = value
        self._device.limit_heap(self._limits[_HEAP_LIMIT])

    def cuCtxGetLimit(self, limit: SupportsInt) -> int:
        """Return one of the context's limits."""
        return self._limits.get(int(limit), 0)

    def cuMemGetInfo(self) -> tuple[int, int]:
        """Return the modelled GPU's free and total bytes."""
        return self._device.free_bytes(), self._device.info.memory_bytes

    @_fails_with("CUDA_ERROR_OUT_OF_MEMORY")
    def cuMemAlloc(self, size: int) -> object:
        """Allocate device memory. If there is none, Numba frees the arrays that have gone, and tries again."""
        address = self._device.allocate(size)
        self._watch(range(address, address + size))
        return binding.CUdeviceptr(address)

    @_fails_with("CUDA_ERROR_INVALID_VALUE")
    def cuMemFree(self, address: SupportsInt) -> None:
        """Free device or managed memory."""
        if int(address) in self._host_blocks:
            self.cuMemFreeHost(address)
        else:
            self._stop_watching(int(address))
            self._device.free(int(address))

    @_fails_with("CUDA_ERROR_NOT_FOUND")
    def cuMemGetAddressRange(self, address: SupportsInt) -> tuple[int, int]:
        """Return the address and size of the allocation that holds an address."""
        return self._device.extent(int(address))

    def cuPointerGetAttribute(self, attribute: Any, address: SupportsInt) -> object:
        """Return a pointer's context, or the device's address for it, which is the pointer itself."""
        if attribute == binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT:
            return binding.CUcontext(PRIMARY_CONTEXT)
        if attribute != binding.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
            refuse(f"the pointer attribute {attribute.name}")
        return self.cuMemHostGetDevicePointer(address, 0)

    def cuMemAllocManaged(self, size: int, flags: int) -> object:
        """Allocate managed memory, which here is mapped host memory."""
        return binding.CUdeviceptr(self.cuMemHostAlloc(size, binding.CU_MEMHOSTALLOC_DEVICEMAP))

    @_fails_with("CUDA_ERROR_OUT_OF_MEMORY")
    def cuMemHostAlloc(self, size: int, flags: int) -> int:
        """Allocate pinned memory, and map it if the flags say so."""
        block = np.zeros(size + _ALIGNMENT, np.uint8)
        address: int = block.ctypes.data + -block.ctypes.data % _ALIGNMENT
        self._host_blocks[address] = block
        if flags & binding.CU_MEMHOSTALLOC_DEVICEMAP:
            self._map(address, size)
            if self.checker and self.checker.strict:  # only poison can show what the host has written
                self._watch(range(address, address + size), is_poisoned=True)
        return address

    def cuMemFreeHost(self, address: SupportsInt) -> None:
        """Free pinned memory."""
        if int(address) not in self._host_blocks:
            raise CallFailed("cuMemFreeHost", "CUDA_ERROR_INVALID_VALUE", "no pinned allocation starts there")
        self._stop_watching(int(address))
        self._unmap(int(address))
        del self._host_blocks[int(address)]

    def cuMemHostRegister(self, address: int, size: int, flags: int) -> None:
        """Pin the program's own memory, and map it if the flags say so."""
        if address in self._registered:
            code = "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED"
            raise CallFailed("cuMemHostRegister", code, "this array is already pinned or mapped")
        if flags & binding.CU_MEMHOSTREGISTER_DEVICEMAP:
            self._map(address, size)
        self._registered.add(address)

    def cuMemHostUnregister(self, address: int) -> None:
        """Undo `cuMemHostRegister`."""
        self._registered.discard(address)
        self._unmap(address)

    def cuMemHostGetDevicePointer(self, address: SupportsInt, flags: int) -> object:
        """Return the device's address for mapped memory, which is the host's."""
        return binding.CUdeviceptr(int(address))

    @_fails_with("CUDA_ERROR_INVALID_VALUE")
    def cuMemcpyHtoD(self, destination: SupportsInt, source: Any, size: int, stream: object = 0) -> None:
        """Copy to the device, from a host address or buffer."""
        if size:
            target = self._device.view(int(destination), size)
            ctypes.memmove(target.ctypes.data, find_host_address(source), size)
            if self.checker:
                self.checker.note_write(destination, source, size)

    @_fails_with("CUDA_ERROR_INVALID_VALUE")
    def cuMemcpyDtoH(self, destination: Any, source: SupportsInt, size: int, stream: object = 0) -> None:
        """Copy from the device, to a host address or buffer."""
        if size:
            ctypes.memmove(find_host_address(destination), self._device.view(int(source), size).ctypes.data, size)

    @_fails_with("CUDA_ERROR_INVALID_VALUE")
    def cuMemcpyDtoD(self, destination: SupportsInt, source: SupportsInt, size: int, stream: object = 0) -> None:
        """Copy within the device."""
        if size:
            self._device.copy(int(destination), int(source), size)
            if self.checker:
                self.checker.note_copy(destination, source, size)

    @_fails_with("CUDA_ERROR_INVALID_VALUE")
    def cuMemsetD8(self, address: SupportsInt, byte: int, size: int, stream: object = 0) -> None:
        """Set device memory to one byte."""
        if size:
            self._device.fill(int(address), byte, size)
            if self.checker:
                self.checker.note_write(address, byte, size)

    cuMemcpyHtoDAsync = cuMemcpyHtoD
    cuMemcpyDtoHAsync = cuMemcpyDtoH
    cuMemcpyDtoDAsync = cuMemcpyDtoD
    cuMemsetD8Async = cuMemsetD8

    def _watch(self, addresses: range, is_poisoned: bool = False) -> None:
        """Tell the checks of new memory."""
        poison = functools.partial(poison_device, self._device, addresses) if is_poisoned else None
        if self.checker and addresses and (allocation := self.checker.note_allocation(addresses, poison)):
            self._watched[addresses.start] = self.checker, allocation

    def _stop_watching(self, address: int) -> None:
        """Tell them that it is being freed."""
        if watched := self._watched.pop(address, None):
            checker, allocation = watched
            checker.note_free(allocation)

    def _map(self, address: int, size: int) -> None:
        """Let kernels use host memory."""
        self._device.map_host(address, size)
        self._mapped.add(address)

    def _unmap(self, address: int) -> None:
        """Undo `_map`, if the memory was mapped."""
        if address in self._mapped:
            self._mapped.remove(address)
            self._device.unmap_host(address)
