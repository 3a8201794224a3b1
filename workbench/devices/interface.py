"""What capture and the experiments need from a device. Failures raise `DeviceError`."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from workbench.model.errors import DeviceError
from workbench.model.profile import DeviceInfo, Resources, Shape


class LaunchStopped(DeviceError):
    """The emulator has stopped a launch that would have taken too long."""


class LoadedKernel(Protocol):
    """A kernel that is ready to launch."""

    @property
    def resources(self) -> Resources:
        """The registers and memory that the kernel uses."""

    def global_address(self, name: str) -> int:
        """Return the address of one of its module's variables."""


class Binary(Struct, frozen=True):
    """A kernel as the program's compiler built it, with the state that the program gave it and its context."""

    cubin: bytes
    resources: Resources
    carveout: int  # its preference between L1 and shared memory
    limits: dict[int, int]  # of the context, by `CUlimit`
    cluster: tuple[int, ...] = ()  # the blocks along each axis of a cluster, if it was launched in clusters


class Device(Protocol):
    """A GPU or the emulator: memory, and kernels that can be loaded and launched."""

    @property
    def info(self) -> DeviceInfo:
        """The GPU's name and limits."""

    def allocate(self, size: int) -> int:
        """Allocate `size` bytes, aligned to 256, and return their address."""

    def free(self, address: int) -> None:
        """Free the allocation that starts at an address."""

    def free_bytes(self) -> int:
        """Return how much device memory is still free."""

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        """Copy device memory to the host, once all work so far has finished."""

    def write(self, address: int, data: bytes | memoryview) -> None:
        """Copy bytes from the host to device memory."""

    def fill(self, address: int, byte: int, size: int) -> None:
        """Set `size` bytes of device memory to one value."""

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        """Copy within the device, in order with the work on `stream`."""

    def load(
        self,
        ptx: str,
        entry: str,
        max_registers: int | None = None,
        name: str | None = None,
        binary: Binary | None = None,
    ) -> LoadedKernel:
        """Make a kernel launchable, for as long as the result is referenced. Threads may call this at once.

        `name` is what messages call it. A GPU loads the `binary`, if one is given, rather than assemble the PTX.
        """

    def launch(self, kernel: LoadedKernel, shape: Shape, params: Sequence[bytes]) -> None:
        """Start a kernel, given the little-endian bytes of each parameter."""

    def synchronize(self) -> None:
        """Wait until all work so far has finished."""
