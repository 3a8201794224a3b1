"""The kernels and variables that a CUDA C++ program registers as it is loaded, on the emulator."""

import ctypes
import functools
import struct
from typing import Any

from workbench.capture.call_details import CallDetails
from workbench.capture.cuda_cpp.parameters import read_parameters
from workbench.capture.fake_driver import FakeDriver
from workbench.capture.fake_driver.errors import CallFailed, refuse
from workbench.capture.fake_driver.kernels import FakeKernel
from workbench.capture.kernel_sources import KernelSource
from workbench.model.names import name_and_signature
from workbench.model.profile import CUDA_CPP
from workbench.ptx.linking import link

_WRAPPER = struct.Struct("<IIQ")  # magic, version, and the fat binary's address
_FAT_HEADER = struct.Struct("<IHHQ")  # magic, version, its own size, and that of all that follows
_LINKED = 1  # stands for the one module of all the files that were built with -rdc=true
_RegisterSymbols = ctypes.CFUNCTYPE(None, ctypes.c_uint64)


class ProgramModules:
    """Knows each kernel and variable by its address on the host. A module is loaded when it is first used."""

    def __init__(self, fake: FakeDriver) -> None:
        self._modules = fake.modules
        self._kernels: dict[int, tuple[int, bytes]] = {}  # each one's fat binary and name
        self._variables: dict[int, tuple[int, bytes]] = {}
        self._linked: list[int] = []
        self._load = functools.cache(self._load_module)
        self.describe = functools.cache(self._describe)

    def add_linked_file(self, register_symbols: int, wrapper: int) -> None:
        """Register a file that was built with -rdc=true. nvcc leaves PTX for the driver to link."""
        self._linked.append(wrapper)
        _RegisterSymbols(register_symbols)(_LINKED)

    def add_kernel(self, wrapper: int, stub: int, name: bytes) -> None:
        """Register a kernel."""
        self._kernels[stub] = wrapper, name

    def add_variable(self, wrapper: int, symbol: int, name: bytes) -> None:
        """Register a `__device__` or `__constant__` variable."""
        self._variables[symbol] = wrapper, name

    def find_kernel(self, stub: int) -> FakeKernel:
        """Return a kernel."""
        if stub not in self._kernels:
            raise CallFailed("cudaLaunchKernel", "CUDA_ERROR_INVALID_HANDLE", "that function is not a kernel")
        wrapper, name = self._kernels[stub]
        handle: Any = self._modules.cuLibraryGetKernel(self._load(wrapper), name)
        return self._modules.find_kernel(handle)

    def find_variable(self, symbol: int) -> tuple[int, int]:
        """Return a variable's address on the device, and its size."""
        if symbol not in self._variables:
            cause = "that is no __device__ or __constant__ variable. Pass the variable itself, without & or quotes"
            raise CallFailed("cudaGetSymbolAddress", "CUDA_ERROR_INVALID_VALUE", cause)
        return self.find_named_variable(*self._variables[symbol])

    def find_named_variable(self, wrapper: int, name: bytes) -> tuple[int, int]:
        """Return the address and size of one of a fat binary's variables."""
        address, size = self._modules.cuLibraryGetGlobal(self._load(wrapper), name)
        return int(address), size

    def _load_module(self, wrapper: int) -> Any:
        files = self._linked if wrapper == _LINKED else [wrapper]
        return self._modules.load_source(KernelSource(CUDA_CPP, lambda: link(list(map(_read_ptx, files)))))

    def _describe(self, stub: int) -> CallDetails:
        """Name a kernel, and its parameters as its source does."""
        kernel = self.find_kernel(stub)
        name, signature = name_and_signature(kernel.entry)
        found = read_parameters(kernel.ptx, kernel.entry)
        return CallDetails(name, found.signature or signature, found.names, found.dtypes, has_tables=False)


def _read_ptx(wrapper: int) -> str:
    """Return the PTX in a fat binary that is not compressed."""
    *_, address = _WRAPPER.unpack(ctypes.string_at(wrapper, _WRAPPER.size))
    _, _, header_bytes, size = _FAT_HEADER.unpack(ctypes.string_at(address, _FAT_HEADER.size))
    contents = ctypes.string_at(address + header_bytes, size)
    if (start := contents.rfind(b"\n.version ")) < 0:
        refuse("device code that was built beforehand. Give its .cu file with --nvcc")
    return contents[start:].partition(b"\0")[0].decode(errors="surrogateescape")
