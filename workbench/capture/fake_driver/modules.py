"""Modules on the emulator, which runs their PTX, and the driver's functions for them and their kernels."""

import functools
import itertools
import re
import weakref
from typing import Any, SupportsInt

from cuda.bindings import driver as binding
from cuda.core import ObjectCode

from workbench.analysis.kernel.architectures import architecture
from workbench.capture.fake_driver.errors import CallFailed, refuse
from workbench.capture.fake_driver.images import find_source
from workbench.capture.fake_driver.kernels import FakeKernel
from workbench.capture.kernel_sources import KernelSource
from workbench.devices.emulator import Emulator
from workbench.model.errors import DeviceError
from workbench.model.names import demangle, short_name
from workbench.ptx.linking import keep_kernel, list_ptx_entries
from workbench.ptx.ptxas import module_header

_HEADER_LINE = re.compile(r"^[ \t]*\.(?:version|target|address_size)\b.*\n", re.MULTILINE)
_KERNEL_ATTRIBUTES = {
    "NUM_REGS": "regs",
    "SHARED_SIZE_BYTES": "shared",
    "LOCAL_SIZE_BYTES": "local",
    "CONST_SIZE_BYTES": "const",
    "MAX_THREADS_PER_BLOCK": "maxthreads",
    "MAX_DYNAMIC_SHARED_SIZE_BYTES": "most_dynamic_bytes",
}
_handles = itertools.count(1)


class FakeObjectCode(ObjectCode):  # type: ignore[misc]
    """A module of PTX, as cuda.core's `ObjectCode`. Its kernels share its variables."""

    code_type = "ptx"
    ptx: str  # which each subclass provides
    max_registers: int | None = None

    def __init__(self, device: Emulator) -> None:
        self.device = device
        self._library_handle = binding.CUlibrary(next(_handles))

    def __repr__(self) -> str:
        return f"<emulated ObjectCode {int(self.handle)}>"

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    @property
    def handle(self) -> Any:
        """The module's `CUlibrary`."""
        return self._library_handle

    @property
    def code(self) -> bytes:
        """The module's PTX, as bytes."""
        return self.ptx.encode()

    @functools.cached_property
    def variables(self) -> Any:
        """The module's variables, in the emulator's memory."""
        return self.device.allocate_variables(self.ptx)

    def get_kernel(self, name: str) -> FakeKernel:
        """Return one of the module's kernels, which is loaded when it is first used."""
        return FakeKernel(self, name)

    def get_ptx(self, entry: str) -> str:
        """Return the PTX that one of its kernels needs."""
        return self.ptx

    def load_kernel(self, entry: str) -> Any:
        """Load one of the module's kernels into the emulator."""
        name = short_name(demangle(entry))
        return self.device.load(self.get_ptx(entry), entry, self.max_registers, name, variables=self.variables)


def _retarget(ptx: str, capability: tuple[int, int]) -> str:
    """Make PTX for an older GPU name this one, for which the driver would compile it."""
    target = re.search(r"^\s*\.target\s+sm_(\d+)", ptx, re.MULTILINE)
    if target and divmod(int(target[1]), 10) < capability:
        return module_header(capability) + _HEADER_LINE.sub("", ptx)
    return ptx


class PtxCode(FakeObjectCode):
    """A module that the program loads itself."""

    def __init__(self, device: Emulator, source: KernelSource) -> None:
        super().__init__(device)
        self.source, self.max_registers = source, source.max_registers
        self.ptx = _retarget(source.read_ptx(), device.info.compute_capability)

    def get_ptx(self, entry: str) -> str:
        """Return the PTX that one of its kernels needs, without the others."""
        return keep_kernel(self.ptx, entry)

    def get_ptx_to_check(self, entry: str) -> str:
        """Return the same with markers, if its compiler can add them."""
        return keep_kernel(self._marked_ptx or self.ptx, entry)

    @property
    def has_lost_markers(self) -> bool:
        """Whether its compiler adds markers, but failed to compile it with them."""
        return self.source.read_marked_ptx is not None and self._marked_ptx is None

    @functools.cached_property
    def _marked_ptx(self) -> str | None:
        ptx = self.source.read_marked_ptx() if self.source.read_marked_ptx else None
        return ptx and _retarget(ptx, self.device.info.compute_capability)

    def get_kernel(self, name: str) -> FakeKernel:
        """Return one of the module's kernels, or raise the driver's error if it has none of this name."""
        if name not in list_ptx_entries(self.ptx):
            raise CallFailed("cuLibraryGetKernel", "CUDA_ERROR_NOT_FOUND", f"the PTX has no kernel named {name}")
        return super().get_kernel(name)


class ModuleCalls:
    """The driver's module and kernel functions, under their own names.

    A library and its module have one handle, and so have a kernel and its function.
    """

    def __init__(self, device: Emulator) -> None:
        self._device = device
        self._loaded: weakref.WeakValueDictionary[int, FakeObjectCode] = weakref.WeakValueDictionary()
        self._images: list[FakeObjectCode] = []  # which only their handles refer to
        self._kernels: dict[int, FakeKernel] = {}
        self._kernel_handles: dict[tuple[int, bytes], int] = {}

    def add(self, code: FakeObjectCode) -> None:
        """Know a module by its handle, for as long as something else refers to it."""
        self._loaded[int(code.handle)] = code

    def load_source(self, source: KernelSource) -> Any:
        """Load a module for the rest of this process, and return its handle."""
        code = PtxCode(self._device, source)
        self._images.append(code)
        self.add(code)
        return code.handle

    def find_kernel(self, kernel: FakeKernel | SupportsInt) -> FakeKernel:
        """Return the kernel that a handle stands for. Numba's handle is the kernel itself."""
        if isinstance(kernel, FakeKernel):
            return kernel
        if int(kernel) not in self._kernels:
            raise CallFailed("a kernel's function", "CUDA_ERROR_INVALID_HANDLE", "no loaded kernel has that handle")
        return self._kernels[int(kernel)]

    def _find_module(self, call: str, handle: SupportsInt) -> FakeObjectCode:
        if int(handle) not in self._loaded:
            raise CallFailed(call, "CUDA_ERROR_INVALID_HANDLE", "the module is not loaded")
        return self._loaded[int(handle)]

    def cuLibraryLoadData(self, image: Any, *options: object) -> object:
        """Load a module, given as PTX or as a binary whose PTX is known."""
        return self.load_source(find_source(image))

    def cuModuleLoadData(self, image: Any, *options: object) -> object:
        """Load a module, as `cuLibraryLoadData` does."""
        return self.cuLibraryGetModule(self.cuLibraryLoadData(image))

    def cuLibraryGetModule(self, library: Any) -> object:
        """Return a library's module."""
        return binding.CUmodule(int(library))

    def cuLibraryGetKernel(self, library: SupportsInt, name: bytes) -> object:
        """Return one of a module's kernels."""
        if (key := (int(library), name)) not in self._kernel_handles:
            kernel = self._find_module("cuLibraryGetKernel", library).get_kernel(name.decode())
            self._kernel_handles[key] = next(_handles)
            self._kernels[self._kernel_handles[key]] = kernel
        return binding.CUkernel(self._kernel_handles[key])

    def cuModuleGetFunction(self, module: SupportsInt, name: bytes) -> object:
        """Return one of a module's kernels, as a function."""
        return self.cuKernelGetFunction(self.cuLibraryGetKernel(module, name))

    def cuKernelGetFunction(self, kernel: Any) -> object:
        """Return a kernel's function."""
        return binding.CUfunction(int(kernel))

    def cuFuncGetAttribute(self, attribute: Any, function: SupportsInt) -> int:
        """Return one of a kernel's attributes."""
        name = attribute.name.removeprefix("CU_FUNC_ATTRIBUTE_")
        if name not in _KERNEL_ATTRIBUTES:
            refuse(f"the kernel attribute {name}")
        return int(getattr(self.find_kernel(function), _KERNEL_ATTRIBUTES[name]))

    def cuFuncSetAttribute(self, function: SupportsInt, attribute: Any, value: int) -> None:
        """Set a kernel's limit on dynamic shared memory. The other attributes are hints."""
        if attribute == binding.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            kernel, most = self.find_kernel(function), architecture(self._device.info).max_shared_bytes_per_block
            if kernel.shared + value > most:
                cause = f"a block can have {most:,} bytes of shared memory, not {kernel.shared + value:,}"
                raise CallFailed("cuFuncSetAttribute", "CUDA_ERROR_INVALID_VALUE", cause)
            kernel.most_dynamic_bytes = value

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(
        self, kernel: FakeKernel | SupportsInt, threads: int, dynamic_shared_bytes: int, flags: int = 0
    ) -> int:
        """Count the blocks of a kernel that one SM can hold at once."""
        return self.find_kernel(kernel).count_blocks_per_sm(threads, dynamic_shared_bytes)

    def cuLibraryGetGlobal(self, library: SupportsInt, name: bytes) -> tuple[Any, int]:
        """Return the address and size of a module's variable."""
        variables = self._find_module("cuLibraryGetGlobal", library).variables
        try:
            address, size = self._device.extent(variables.global_address(name.decode()))
        except DeviceError as error:
            raise CallFailed("cuLibraryGetGlobal", "CUDA_ERROR_NOT_FOUND", error) from None
        return binding.CUdeviceptr(address), size

    def _nothing_to_do(self, *arguments: object) -> None:
        """Do nothing: a module's memory goes with its last reference, and the emulator has no cache to configure."""

    cuLibraryUnload = cuModuleUnload = _nothing_to_do
    cuKernelSetCacheConfig = cuFuncSetCacheConfig = cuKernelSetAttribute = _nothing_to_do
    cuModuleGetGlobal = cuLibraryGetGlobal
    cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags = cuOccupancyMaxActiveBlocksPerMultiprocessor
