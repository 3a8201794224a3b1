"""Numba's kernels on the emulator, which needs only their PTX: no binary is linked."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any

from cuda.core import LaunchConfig
from numba import cuda
from numba.cuda.cudadrv.driver import MemoryPointer, binding

from workbench.analysis.kernel.architectures import PLAIN_SHARED_BYTES
from workbench.analysis.kernel.occupancy import largest_block
from workbench.capture.numba.compiled import has_user_setup, pack_params, running_ptx
from workbench.devices.emulator import Emulator
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.profile import Shape
from workbench.ptx.parser import parse


@dataclass(eq=False)
class FakeFunction:
    """A kernel on the emulator. It is Numba's function, and also that function's module, handle and attributes."""

    device: Emulator
    library: Any
    initialized = True  # no set-up is left for Numba to do

    @property
    def _itself(self) -> "FakeFunction":
        return self

    module = kernel = handle = attrs = _itself

    @property
    def name(self) -> str:
        """The kernel's entry in the PTX."""
        return str(self.library._entry_name)

    @functools.cached_property
    def ptx(self) -> str:
        """The PTX that the emulator runs."""
        return running_ptx(self.library)

    @functools.cached_property
    def loaded(self) -> Any:
        """The emulator's kernel. It is loaded on first use, so that defining one that cannot run does no harm."""
        name = self.library.name
        if self.library.use_cooperative:
            raise DeviceError(
                f"{name} needs a cooperative launch, for grid.sync(), which the emulator does not support"
            )
        if has_user_setup(self.library):
            raise DeviceError(f"{name} links code with a set-up callback, which the emulator does not support")
        try:
            return self.device.load(self.ptx, self.name, self.library._max_registers, name=name)
        except Unsupported as error:
            if self.library._lto or not self.library._linking_files:
                raise
            cause = "Linked CUDA C, which float16 uses, runs on the emulator only without debug=True and lto=False"
            raise Unsupported(f"{error}. {cause}") from None

    @property
    def regs(self) -> int:
        """Registers per thread."""
        return int(self.loaded.resources.registers)

    @property
    def shared(self) -> int:
        """Bytes of static shared memory per block."""
        return int(self.loaded.resources.static_shared_bytes)

    @property
    def local(self) -> int:
        """Bytes of local memory per thread."""
        return int(self.loaded.resources.local_bytes)

    @property
    def const(self) -> int:
        """Bytes of constant memory."""
        return sum(variable.size_bytes for variable in parse(self.ptx).variables if variable.space == "const")

    @functools.cached_property
    def maxthreads(self) -> int:
        """The kernel's launch bound, or else the largest block for which there are enough registers."""
        if bound := re.search(r"^\s*\.maxntid\s+([\d, ]+)", self.ptx, re.MULTILINE):
            return math.prod(map(int, bound[1].split(",")))
        return largest_block(self.device.info, self.regs)

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        """Return a pointer to a variable of the module, and its size."""
        address = self.loaded.global_address(name)
        _, size = self.device.extent(address)
        return MemoryPointer(cuda.current_context(), binding.CUdeviceptr(address), size), size

    def set_shared_memory_carveout(self, carveout: int) -> None:
        """Do nothing: the emulator has no cache to trade for shared memory."""

    def cache_config(self, **preferences: bool) -> None:
        """Do nothing: the emulator has no cache to configure."""


def best_block_size(context: Any, func: FakeFunction, *_: object, **__: object) -> tuple[Any, int]:
    """The block size for `forall`. As in Numba, it is simply the largest that can launch."""
    return binding.CUresult.CUDA_SUCCESS, func.maxthreads


def get_function(device: Emulator, library: Any) -> FakeFunction:
    """Return a code library's kernel on the emulator."""
    if 0 not in library._cufunc_cache:
        library._cufunc_cache[0] = FakeFunction(device, library)
    function: FakeFunction = library._cufunc_cache[0]
    return function


def launch_config(grid: Any, block: Any, shmem_size: int, **cooperative: bool) -> Any:
    """Make a `LaunchConfig` without the cooperative flag, about which cuda.core would ask the real driver."""
    return LaunchConfig(grid=grid, block=block, shmem_size=shmem_size)


def launch(device: Emulator, stream: object, config: Any, kernel: FakeFunction, *arguments: Any) -> None:
    """Run a launch on the emulator, unless the modelled GPU would refuse its shared memory."""
    if (shared_bytes := kernel.shared + config.shmem_size) > PLAIN_SHARED_BYTES:
        raise DeviceError(
            f"the {device.info.name} would refuse this launch: a block asks for {shared_bytes:,} bytes of shared "
            f"memory, and Numba can have {PLAIN_SHARED_BYTES:,}"
        )
    device.launch(kernel.loaded, Shape(config.grid, config.block, config.shmem_size), pack_params(arguments))
