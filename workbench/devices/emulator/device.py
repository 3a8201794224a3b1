"""The emulator, as a `Device`."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from workbench.devices.emulator.kernel import EmulatedKernel
from workbench.devices.emulator.memory import GlobalMemory
from workbench.devices.emulator.models import find_model
from workbench.devices.emulator.scheduler import Scheduler
from workbench.devices.emulator.state import Batch, LaunchState
from workbench.devices.interface import Binary, LoadedKernel
from workbench.model.errors import DeviceError
from workbench.model.profile import Shape

ProgressCallback = Callable[[str, float], None]

BATCH_THREADS = 16_384  # enough to hide Python's cost per instruction, and few enough to stay in the CPU's cache
BATCH_BYTES = 64 * 2**20  # of shared and local memory
_PROGRESS_INTERVAL_S = 0.25


class Emulator:
    """A `Device` that runs PTX on the CPU.

    A launch has finished when `launch` returns.

    `progress` is given a text and the fraction done, a few times a second. A launch that is on course to take longer
    than `launch_limit_s` is stopped.
    """

    def __init__(
        self, model: str = "H100", progress: ProgressCallback | None = None, launch_limit_s: float | None = None
    ) -> None:
        self.info = find_model(model)
        self.progress, self.launch_limit_s = progress, launch_limit_s
        self._memory = GlobalMemory(self.info.memory_bytes)
        self._clock = 0
        self.last_steps = 0  # the instructions that the latest launch's threads ran
        self._names: dict[str, str] = {}  # by entry
        self._recent: deque[tuple[object, EmulatedKernel]] = deque(maxlen=16)  # a study's runs load the same code again
        # Once glibc has freed a block this large, it stops returning every large temporary array to the system.
        np.empty(30 * 2**20, np.uint8)
        self._running = threading.RLock()  # one launch at a time, so that atomics are atomic

    def allocate(self, size: int) -> int:
        """Allocate zeroed memory, and return its address."""
        return self._memory.allocate(size)

    def free(self, address: int) -> None:
        """Free the allocation that starts at an address."""
        self._memory.free(address)

    def free_bytes(self) -> int:
        """Return how much of the modelled GPU's memory is still free."""
        return self._memory.free_bytes

    def extent(self, address: int) -> tuple[int, int]:
        """Return the address and size of the allocation that holds an address."""
        region = self._memory.region(address)
        return region.base, region.size

    def view(self, address: int, size: int) -> NDArray[np.uint8]:
        """Return device memory itself, not a copy."""
        return self._memory.view(address, size)

    def map_host(self, address: int, size: int) -> None:
        """Let kernels use this process's own memory, at its own address, until `unmap_host`."""
        self._memory.map_host(address, size)

    def unmap_host(self, address: int) -> None:
        """Undo `map_host`."""
        self._memory.unmap_host(address)

    def read(self, address: int, size: int) -> NDArray[np.uint8]:
        """Copy device memory to the host."""
        return self.view(address, size).copy()

    def write(self, address: int, data: bytes | memoryview) -> None:
        """Copy bytes from the host to device memory."""
        source = np.frombuffer(data, np.uint8)
        self.view(address, len(source))[:] = source

    def fill(self, address: int, byte: int, size: int) -> None:
        """Set `size` bytes to one value."""
        self.view(address, size)[:] = byte

    def copy(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        """Copy within the device, at once whatever the stream."""
        self.view(destination, size)[:] = self.view(source, size)

    def load(
        self,
        ptx: str,
        entry: str,
        max_registers: int | None = None,
        name: str | None = None,
        binary: Binary | None = None,
    ) -> EmulatedKernel:
        """Decode a kernel. `name` is what messages call it, and any rewritten copy of it that is loaded later."""
        if name:
            self._names[entry] = name
        key = ptx, entry, max_registers, self._names.get(entry, entry)
        kernel = next((kernel for known, kernel in self._recent.copy() if known == key), None)
        if kernel is None:
            kernel = EmulatedKernel(self._memory, *key)
            if not kernel.has_state:
                self._recent.append((key, kernel))
        return kernel

    def launch(self, kernel: LoadedKernel, shape: Shape, params: Sequence[bytes]) -> None:
        """Run a kernel to its end, a batch of blocks at a time."""
        assert isinstance(kernel, EmulatedKernel)
        if reason := kernel.refusal(self.info, shape):
            raise DeviceError(f"the {self.info.name} would refuse to launch {kernel.name}: {reason}")
        shared = kernel.shared_sizes(shape)
        block_bytes = sum(shared.values()) + kernel.local_bytes * shape.threads_per_block
        step = max(1, min(BATCH_THREADS // shape.threads_per_block, BATCH_BYTES // max(1, block_bytes)))
        with self._running, np.errstate(all="ignore"):
            launch = LaunchState(self.info, self._memory, shape, kernel.arguments(params), shared, self._clock)
            watch = _Watch(self, kernel.name, shape.blocks)
            for first in range(0, shape.blocks, step):
                watch.done, watch.started = first, min(first + step, shape.blocks)
                watch.tick()
                Scheduler(Batch(launch, first, watch.started - first), kernel.name, watch.tick).run(kernel.routine)
            self._clock, self.last_steps = launch.clock, launch.work

    def synchronize(self) -> None:
        """Wait for a launch that another thread is running."""
        with self._running:
            pass


class _Watch:
    """Reports a launch's progress, and stops it if it will pass the limit."""

    def __init__(self, device: Emulator, name: str, blocks: int) -> None:
        self._device, self._name, self._blocks = device, name, blocks
        self.done = self.started = 0  # blocks
        self._start_s = monotonic()
        self._next_s = self._start_s + _PROGRESS_INTERVAL_S

    def tick(self) -> None:
        """Check the limit and report progress, if that has not been done for a while."""
        if (now_s := monotonic()) < self._next_s:
            return
        self._next_s = now_s + _PROGRESS_INTERVAL_S
        limit_s, elapsed_s = self._device.launch_limit_s, now_s - self._start_s
        expected_s = elapsed_s * self._blocks / self.started  # as if the blocks now running were about to finish
        # The first moments of a launch say too little about the rest.
        if limit_s is not None and expected_s > limit_s and elapsed_s > limit_s / 50:
            raise DeviceError(
                f"{self._name} would take the emulator at least {expected_s:,.0f} s, so it was stopped. "
                "Use a smaller size, or add --device emulator to run it however long it takes"
            )
        if self._device.progress:
            self._device.progress(f"emulating {self._name}", self.done / self._blocks)
