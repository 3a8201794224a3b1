"""Finds the cubin, the parameters and the resources of a function that the program launches."""

import contextlib
import ctypes
import functools
import itertools
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from cuda.bindings import driver

from workbench.capture.gpu_driver.callback import NativeCallback
from workbench.devices.gpu.driver import GpuKernel, call
from workbench.model.errors import Unsupported
from workbench.model.profile import Resources
from workbench.ptx.cubin import list_entries, read_code
from workbench.system.elf import ELF_MAGIC, read_elf_image

_RESOURCES = "NUM_REGS", "SHARED_SIZE_BYTES", "LOCAL_SIZE_BYTES"


class LoadedCubins:
    """The cubins that the driver has loaded.

    Those that the program loaded itself are known by their module or library. The others, which come from a fatbin or
    from PTX, are known only by the names of their kernels.
    """

    def __init__(self, callback: NativeCallback) -> None:
        self._callback = callback
        self._by_owner: dict[int, bytes] = {}
        self._by_entry: dict[str, list[bytes]] = defaultdict(list)

    def note_image(self, owner: int, address: int) -> None:
        """Note that a module or a library was loaded from a cubin in memory."""
        self._by_owner[owner] = read_elf_image(address)

    def note_file(self, owner: int, path_at: int) -> None:
        """Note that a module or a library was loaded from a file."""
        with contextlib.suppress(OSError):
            if (image := Path(ctypes.string_at(path_at).decode(errors="surrogateescape")).read_bytes()).startswith(
                ELF_MAGIC
            ):
                self._by_owner[owner] = image

    def forget(self, owner: int) -> None:
        """Note that a module or a library was unloaded. Its handle may be used again."""
        self._by_owner.pop(owner, None)

    def find(self, function: "DriverFunction") -> bytes:
        """Return a function's cubin, or raise `Unsupported`."""
        if cubin := next(filter(None, map(self._by_owner.get, function.owners)), None):
            return cubin
        for cubin in self._callback.take_cubins():
            for entry in list_entries(cubin):
                self._by_entry[entry].append(cubin)
        cubins = self._by_entry.get(function.entry)
        if not cubins:
            raise Unsupported("its code was loaded before recording began")
        if len(cubins) > 1 and len({read_code(cubin, function.entry) for cubin in cubins}) > 1:
            raise Unsupported("several modules have a kernel of its name, and gpuwb cannot tell which ran")
        return cubins[0]


@dataclass(eq=False)
class DriverFunction:
    """A kernel in the current context."""

    entry: str
    loaded: GpuKernel
    owners: tuple[int, ...]  # the handles of its module, and of its library if it has one

    @functools.cached_property
    def layout(self) -> list[range]:
        """Where each parameter is, in a buffer that holds them all."""
        places = []
        for index in itertools.count():
            try:
                status, offset, size = driver.cuFuncGetParamInfo(self.loaded.function, index)
            except RuntimeError:  # the driver has no such function
                raise Unsupported("its parameters can be read only with a driver for CUDA 12.4 or later") from None
            if status:
                break
            places.append(range(offset, offset + size))
        return places


def describe_function(handle: int) -> DriverFunction:
    """Describe the function behind a handle, which is a CUfunction or a CUkernel."""
    status, function = driver.cuKernelGetFunction(driver.CUkernel(handle))
    libraries = []
    if status:
        function = driver.CUfunction(handle)
    else:
        with contextlib.suppress(RuntimeError, AttributeError):  # it came with CUDA 12.5
            libraries.append(call(driver.cuKernelGetLibrary, driver.CUkernel(handle)))
    attributes = (getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}") for name in _RESOURCES)
    resources = Resources(*(call(driver.cuFuncGetAttribute, attribute, function) for attribute in attributes))
    owners = tuple(map(int, (call(driver.cuFuncGetModule, function), *libraries)))
    return DriverFunction(call(driver.cuFuncGetName, function).decode(), GpuKernel(function, resources), owners)
