"""The driver's memory functions. Work on the emulator is never pending, so streams make no difference to them."""

import ctypes
from typing import SupportsInt

import numpy as np
from numba.cuda.cudadrv.driver import CudaAPIError, binding
from numpy.typing import NDArray

from workbench.devices.emulator import Emulator
from workbench.model.errors import DeviceError

_ALIGNMENT = 256


class MemoryCalls:
    """The driver's memory functions, under their own names."""

    def __init__(self, device: Emulator) -> None:
        self._device = device
        self._host_blocks: dict[int, NDArray[np.uint8]] = {}  # pinned, mapped and managed allocations
        self._mapped: set[int] = set()  # host addresses that kernels may use

    def cuMemGetInfo(self) -> tuple[int, int]:
        return self._device.free_bytes(), self._device.info.memory_bytes

    def cuMemAlloc(self, size: int) -> object:
        try:
            return binding.CUdeviceptr(self._device.allocate(size))
        except DeviceError as error:
            raise _out_of_memory("cuMemAlloc", error) from None

    def cuMemFree(self, address: SupportsInt) -> None:
        if int(address) in self._host_blocks:
            self.cuMemFreeHost(address)
        else:
            self._device.free(int(address))

    def cuMemGetAddressRange(self, address: int) -> tuple[int, int]:
        return self._device.extent(address)

    def cuMemAllocManaged(self, size: int, flags: int) -> object:
        return binding.CUdeviceptr(self.cuMemHostAlloc(size, binding.CU_MEMHOSTALLOC_DEVICEMAP))

    def cuMemHostAlloc(self, size: int, flags: int) -> int:
        try:
            block = np.zeros(size + _ALIGNMENT, np.uint8)
        except MemoryError as error:
            raise _out_of_memory("cuMemHostAlloc", error) from None
        address: int = block.ctypes.data + -block.ctypes.data % _ALIGNMENT
        self._host_blocks[address] = block
        if flags & binding.CU_MEMHOSTALLOC_DEVICEMAP:
            self._map(address, size)
        return address

    def cuMemFreeHost(self, address: SupportsInt) -> None:
        self.cuMemHostUnregister(int(address))
        del self._host_blocks[int(address)]

    def cuMemHostRegister(self, address: int, size: int, flags: int) -> None:
        if flags & binding.CU_MEMHOSTREGISTER_DEVICEMAP:
            self._map(address, size)

    def cuMemHostUnregister(self, address: int) -> None:
        if address in self._mapped:
            self._mapped.remove(address)
            self._device.unmap_host(address)

    def cuMemHostGetDevicePointer(self, address: int, flags: int) -> object:
        return binding.CUdeviceptr(address)

    def cuMemcpyHtoD(self, destination: SupportsInt, source: int, size: int, stream: object = 0) -> None:
        if size:
            ctypes.memmove(self._device.view(int(destination), size).ctypes.data, source, size)

    def cuMemcpyDtoH(self, destination: int, source: SupportsInt, size: int, stream: object = 0) -> None:
        if size:
            ctypes.memmove(destination, self._device.view(int(source), size).ctypes.data, size)

    def cuMemcpyDtoD(self, destination: SupportsInt, source: SupportsInt, size: int, stream: object = 0) -> None:
        if size:
            self._device.copy(int(destination), int(source), size)

    def cuMemsetD8(self, address: SupportsInt, byte: int, size: int, stream: object = 0) -> None:
        if size:
            self._device.fill(int(address), byte, size)

    cuMemcpyHtoDAsync = cuMemcpyHtoD
    cuMemcpyDtoHAsync = cuMemcpyDtoH
    cuMemcpyDtoDAsync = cuMemcpyDtoD
    cuMemsetD8Async = cuMemsetD8

    def _map(self, address: int, size: int) -> None:
        self._device.map_host(address, size)
        self._mapped.add(address)


def _out_of_memory(call: str, cause: Exception) -> Exception:
    """Make the driver's error, which Numba answers by freeing the arrays that it no longer needs, and retrying."""
    code = binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY
    error: Exception = CudaAPIError(code, f"Call to {call} results in {code.name}: {cause}")
    return error
