"""Carries a recorded run from the target's process to the worker: one message, and then the bytes of its arrays."""

import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.capture.packing import PackedLaunch, pack_launch, read_contents, unpack_launch
from workbench.devices.interface import Device
from workbench.measure.call_choice import ChosenCall, RecordedKernel
from workbench.measure.verify import Outputs
from workbench.model.errors import WorkbenchError, without_folders
from workbench.model.profile import Kernel, Run, SampledCall
from workbench.protocol.channel import Channel
from workbench.protocol.messages import HandOver

if TYPE_CHECKING:
    from workbench.recorder.target_runner import RecordedRun, TargetRunner


class _PackedKernel(msgspec.Struct, frozen=True):
    kernel: Kernel
    refusal: str
    launch: PackedLaunch | None = None
    sampled: SampledCall | None = None
    typical_ns: float = 0


class _PackedRun(msgspec.Struct, frozen=True):
    run: Run
    kernels: list[_PackedKernel]
    fault: str | None
    interrupted: bool
    gpu_uuid: str | None  # None on the emulator, or if the program never used its GPU
    tolerance: float | None
    returned: list[tuple[str, tuple[int, ...]]]  # the type and shape of each array
    problem: str  # for which they were returned


def send_run(channel: Channel, recorded: "RecordedRun", runner: "TargetRunner") -> None:
    timer, results = runner.backend.timer, recorded.returned or Outputs()
    kernels = [_pack_kernel(kernel) for kernel in recorded.kernels]
    packed = _PackedRun(
        recorded.run,
        kernels,
        recorded.fault,
        recorded.interrupted,
        timer.gpu.uuid if timer and timer.gpu.has_context else None,
        runner.study.tolerance,
        [(array.dtype.str, array.shape) for array in results.arrays],
        str(results.inputs),
    )
    calls = [source.call for source, kernel in zip(recorded.kernels, kernels, strict=True) if kernel.launch]
    contents = itertools.chain(
        itertools.chain.from_iterable(read_contents(call.snapshot) for call in calls if call),
        (array.ravel().view(np.uint8).data for array in results.arrays),
    )
    channel.send(HandOver(msgspec.msgpack.encode(packed)), contents)


def _pack_kernel(recorded: RecordedKernel) -> _PackedKernel:
    if not (call := recorded.call):
        return _PackedKernel(recorded.kernel, recorded.refusal)
    try:
        launch = pack_launch(call.captured, call.snapshot)
    except Exception as error:  # the compiler links it again, and may no longer find a file
        return _PackedKernel(recorded.kernel, f"its code could not be read: {type(error).__name__}")
    return _PackedKernel(recorded.kernel, "", launch, call.sampled, call.typical_ns)


@dataclass
class ReceivedRun:
    """A run as the worker gets it, in the host's memory."""

    packed: _PackedRun
    contents: list[list[NDArray[np.uint8]]]  # of each kernel's buffers
    returned: Outputs | None

    @classmethod
    def read(cls, message: HandOver, channel: Channel) -> "ReceivedRun":
        packed = msgspec.msgpack.decode(message.run, type=_PackedRun)

        def read_bytes(size: int) -> NDArray[np.uint8]:
            data = np.empty(size, np.uint8)
            channel.read_into(data.data)
            return data

        contents = [[*map(read_bytes, kernel.launch.sizes)] if kernel.launch else [] for kernel in packed.kernels]
        arrays = [
            read_bytes(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)
            for dtype, shape in packed.returned
        ]
        return cls(packed, contents, Outputs(arrays, packed.problem, returned=True) if arrays else None)

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for arrays in self.contents for array in arrays)

    def load_kernels(self, device: Device, obstacle: str | None = None) -> list[RecordedKernel]:
        """Load its launches' code on a device, unless there is an `obstacle` to replaying any."""
        kernels = []
        for item, contents in zip(self.packed.kernels, self.contents, strict=True):
            call, refusal = None, item.refusal or obstacle or ""
            if item.launch and item.sampled and not obstacle:
                try:
                    call = ChosenCall(*unpack_launch(item.launch, contents, device), item.sampled, item.typical_ns)
                except WorkbenchError as error:
                    refusal = without_folders(f"it could not be loaded again: {error}")
            kernels.append(RecordedKernel(item.kernel, call, "" if call else refusal))
        return kernels
