"""The emulator, as a `Device`."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from workbench.devices.emulator.kernel import EmulatedKernel
from workbench.devices.emulator.launch import EmulatedLaunch
from workbench.devices.emulator.memory import GlobalMemory
from workbench.devices.emulator.models import find_model
from workbench.devices.emulator.program import parse_module
from workbench.devices.emulator.runner import LaunchInputs
from workbench.devices.emulator.speculation import SpeculationPolicy
from workbench.devices.emulator.variables import ModuleVariables
from workbench.devices.interface import Binary, LaunchStopped, LoadedKernel
from workbench.model.profile import Shape

ProgressCallback = Callable[[str, float | None], None]

_SAMPLE_THREADS = 16_384  # fewer say too little about how long the rest of a grid will take
_PROGRESS_INTERVAL_S = 0.25


class Emulator:
    """A `Device` that runs PTX on the CPU.

    A launch has finished when `launch` returns.

    `progress` is given a text and the fraction done, a few times a second, and then None for the fraction when that
    launch has ended. A launch that is on course to take longer than `launch_limit_s` is stopped. It uses up to `cores`
    cores, by default all, which changes no result.
    """

    def __init__(
        self,
        model: str = "H100",
        progress: ProgressCallback | None = None,
        launch_limit_s: float | None = None,
        cores: int | None = None,
    ) -> None:
        self.info = find_model(model)
        self.progress, self.launch_limit_s = progress, launch_limit_s
        self._memory = GlobalMemory(self.info.memory_bytes)
        self._clock = self._launches = 0
        self._cores = cores
        self._policies: WeakKeyDictionary[EmulatedKernel, SpeculationPolicy] = WeakKeyDictionary()
        self.last_steps = 0  # the instructions that the latest launch's threads ran
        self._names: dict[str, str] = {}  # by entry
        self._recent: deque[tuple[object, EmulatedKernel]] = deque(maxlen=16)  # a study's runs load the same code again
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

    def limit_heap(self, size: int) -> None:
        """Let kernels hold only so many bytes from `malloc`. Until then, they may use all of the device's memory."""
        self._memory.heap_limit_bytes = size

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

    def allocate_variables(self, ptx: str) -> ModuleVariables:
        """Allocate and initialise a module's variables, for its kernels to share."""
        return ModuleVariables(self._memory, parse_module(ptx))

    def load(
        self,
        ptx: str,
        entry: str,
        max_registers: int | None = None,
        name: str | None = None,
        binary: Binary | None = None,
        variables: ModuleVariables | None = None,
    ) -> EmulatedKernel:
        """Decode a kernel. `name` is what messages call it, and any rewritten copy of it that is loaded later.

        Unless it is given `variables`, it gets its own.
        """
        if name:
            self._names[entry] = name
        key = ptx, entry, max_registers, self._names.get(entry, entry)
        if variables:
            return EmulatedKernel(self._memory, *key, variables)
        kernel = next((kernel for known, kernel in self._recent.copy() if known == key), None)
        if kernel is None:
            kernel = EmulatedKernel(self._memory, *key, None)
            if not kernel.has_state:
                self._recent.append((key, kernel))
        return kernel

    def launch(self, kernel: LoadedKernel, shape: Shape, params: Sequence[bytes]) -> None:
        """Run a kernel to its end."""
        assert isinstance(kernel, EmulatedKernel)
        kernel.check_launch(self.info, shape)
        uniforms = kernel.make_uniforms(params)
        with self._running:
            self._launches += 1
            inputs = LaunchInputs(
                kernel.name, kernel.program, self.info, self._memory, shape, uniforms, self._launches, self._clock
            )
            policy = self._policies.setdefault(kernel, SpeculationPolicy(self._cores))
            count_resident = functools.partial(kernel.count_resident_blocks, self.info, shape)
            watch = _Watch(self, kernel.name, shape)
            launch = EmulatedLaunch(inputs, policy, count_resident, watch.tick)
            try:
                launch.run()
            finally:
                self.last_steps = launch.steps
                self._clock += launch.steps
                watch.end()

    def synchronize(self) -> None:
        """Wait for a launch that another thread is running."""
        with self._running:
            pass


class _Watch:
    """Reports a launch's progress, and stops it if it will pass the limit."""

    def __init__(self, device: Emulator, name: str, shape: Shape) -> None:
        self._device, self._name, self._blocks = device, name, shape.blocks
        self._sample_blocks = _SAMPLE_THREADS // shape.threads_per_block
        self._start_s = monotonic()
        self._next_s = self._start_s + _PROGRESS_INTERVAL_S
        self._has_reported = False

    def tick(self, done: int) -> None:
        """Check the limit and report that so many blocks have ended, unless that was done a moment ago."""
        if (now_s := monotonic()) < self._next_s:
            return
        self._next_s = now_s + _PROGRESS_INTERVAL_S
        limit_s, elapsed_s = self._device.launch_limit_s, now_s - self._start_s
        expected_s = elapsed_s * self._blocks / min(self._blocks, done + self._sample_blocks)
        # The first moments of a launch say too little about the rest.
        if limit_s is not None and expected_s > limit_s and elapsed_s > limit_s / 50:
            raise LaunchStopped(
                f"{self._name} would take the emulator at least {expected_s:,.0f} s, so it was stopped. "
                "Use a smaller size, or add --device emulator to run it however long it takes"
            )
        self._report(done / self._blocks)

    def end(self) -> None:
        """Report the launch's end, if it ran for long enough to have been reported."""
        if self._has_reported:
            self._report(None)

    def _report(self, fraction: float | None) -> None:
        if self._device.progress:
            self._has_reported = True
            self._device.progress(f"emulating {self._name}", fraction)
