"""The CUDA runtime's launches on the emulator."""

import ctypes
import functools
import threading
from collections import defaultdict
from collections.abc import Sequence

from workbench.capture.call_details import call_details
from workbench.capture.cuda_cpp.memory import RuntimeMemory
from workbench.capture.cuda_cpp.registry import ProgramModules
from workbench.capture.cuda_cpp.streams import Streams
from workbench.capture.fake_driver import FakeDriver
from workbench.capture.fake_driver.errors import CallFailed
from workbench.capture.fake_driver.launches import read_params
from workbench.devices.emulator import KernelFault
from workbench.devices.emulator.faults import ILLEGAL_ADDRESS
from workbench.model.errors import DeviceError
from workbench.model.names import demangle
from workbench.model.profile import Shape
from workbench.ptx.cpp_source import split_parameters

_libc = ctypes.CDLL(None)


class Dim3(ctypes.Structure):
    """CUDA's `dim3`."""

    _fields_ = (("x", ctypes.c_uint), ("y", ctypes.c_uint), ("z", ctypes.c_uint))


class RuntimeLaunches:
    """The runtime's launch functions. The address of a kernel's host stub stands for it."""

    def __init__(self, fake: FakeDriver, modules: ProgramModules, memory: RuntimeMemory, streams: Streams) -> None:
        self._fake, self._modules, self._memory, self._streams = fake, modules, memory, streams
        self._configurations: dict[int, list[tuple[bytes, bytes, int, int]]] = defaultdict(list)  # by thread

    def push_configuration(self, grid: Dim3, block: Dim3, shared_bytes: int, stream: int) -> None:
        """Keep what stands between `<<<` and `>>>`."""
        self._configurations[threading.get_ident()].append((bytes(grid), bytes(block), shared_bytes, stream))

    def pop_configuration(self, grid_at: int, block_at: int) -> tuple[int, int]:
        """Give it back to the kernel's host stub."""
        grid, block, shared_bytes, stream = self._configurations[threading.get_ident()].pop()
        ctypes.memmove(grid_at, grid, len(grid))
        ctypes.memmove(block_at, block, len(block))
        return shared_bytes, stream

    def launch(
        self, stub: int, grid: Dim3, block: Dim3, pointers: int, shared: int, stream: int, is_cooperative: bool = False
    ) -> None:
        """Launch a kernel, given an array of the addresses of its parameters."""
        shape = Shape((grid.x, grid.y, grid.z), (block.x, block.y, block.z), shared)
        params = read_params(pointers, self._modules.find_kernel(stub))
        self._streams.submit(stream, functools.partial(self._run, stub, shape, params, is_cooperative))

    def _run(self, stub: int, shape: Shape, params: Sequence[bytes], is_cooperative: bool) -> None:
        """Run a kernel. Its fault is no failed call, but ends the program."""
        _libc.fflush(None)  # so that the host's output comes before the kernel's
        token = call_details.set(functools.partial(self._modules.describe, stub))
        try:
            self._fake.launches.launch(self._modules.find_kernel(stub), shape, params, is_cooperative)
        except CallFailed as error:
            if not isinstance(fault := error.__context__, KernelFault):
                raise
            suspects = self._describe_bad_pointers(stub, params) if fault.code == ILLEGAL_ADDRESS else []
            raise DeviceError(". ".join([error.cause, *suspects])) from None
        finally:
            call_details.reset(token)

    def _describe_bad_pointers(self, stub: int, params: Sequence[bytes]) -> list[str]:
        """Give a sentence for each of a launch's pointer arguments that the device cannot use."""
        kinds = split_parameters(demangle(self._modules.find_kernel(stub).entry))
        names = self._modules.describe(stub).params or [str(position + 1) for position in range(len(params))]
        if len(kinds) != len(params):
            return []
        pointers = ((name, param) for name, kind, param in zip(names, kinds, params, strict=True) if "*" in kind)
        problems = ((name, self._memory.describe_unusable(int.from_bytes(param, "little"))) for name, param in pointers)
        return [f"Its argument {name} {problem}" for name, problem in problems if problem]
