"""Carries a recorded run from the target's process to the worker: one message, and then the bytes of its arrays."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from workbench.capture.editable import EditableProgram
from workbench.capture.launch import Snapshot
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

_PADDING_BYTES = 2**20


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
    lacking: str  # why some of what was returned could not be read
    editable: EditableProgram | None
    stopped_s: float


def send_run(channel: Channel, recorded: "RecordedRun", runner: "TargetRunner") -> None:
    """Send a run, the launches chosen for replay and any results that it returned."""
    timer, results = runner.backend.timer, recorded.returned or Outputs()
    kernels = [_pack_kernel(kernel) for kernel in recorded.kernels]
    editable, copied_calls = recorded.editable or (None, [])
    packed = _PackedRun(
        recorded.run,
        kernels,
        recorded.fault,
        recorded.interrupted,
        timer.gpu.uuid if timer and timer.gpu.has_context else None,
        runner.study.tolerance,
        [(array.dtype.str, array.shape) for array in results.arrays],
        str(results.inputs),
        results.lacking,
        editable,
        recorded.stopped_s,
    )
    contents = [
        _read_whole(source.call.snapshot)
        for source, kernel in zip(recorded.kernels, kernels, strict=True)
        if source.call and kernel.launch
    ]
    contents += map(_read_whole, copied_calls)
    returned = (array.ravel().view(np.uint8).data for array in results.arrays)
    channel.send(HandOver(msgspec.msgpack.encode(packed)), itertools.chain(*contents, returned))


def _read_whole(snapshot: Snapshot) -> Iterator[memoryview]:
    """Yield a snapshot's bytes, and then a byte that says whether they are real: those that fail are sent as zeros."""
    left = sum(map(len, snapshot.buffers))
    try:
        for part in read_contents(snapshot):
            left -= part.nbytes
            yield part
    except (WorkbenchError, MemoryError):
        for at in range(0, left, _PADDING_BYTES):
            yield memoryview(bytes(min(_PADDING_BYTES, left - at)))
        yield memoryview(b"\0")
    else:
        yield memoryview(b"\1")


def _pack_kernel(recorded: RecordedKernel) -> _PackedKernel:
    if not (call := recorded.call):
        return _PackedKernel(recorded.kernel, recorded.refusal)
    try:
        launch = pack_launch(call.captured, call.snapshot)
        msgspec.msgpack.encode(launch)  # a launch that cannot be sent must not take the run with it
    except Exception as error:  # the compiler links it again, and may no longer find a file
        return _PackedKernel(recorded.kernel, f"its code could not be read: {type(error).__name__}")
    return _PackedKernel(recorded.kernel, "", launch, call.sampled, call.typical_ns)


@dataclass
class ReceivedRun:
    """A run as the worker gets it, in the host's memory."""

    packed: _PackedRun
    contents: list[list[NDArray[np.uint8]] | None]  # of each kernel's buffers, if they arrived
    returned: Outputs | None
    copied_calls: list[list[NDArray[np.uint8]] | None]  # the same of each call of `packed.editable`, in order

    @classmethod
    def read(cls, message: HandOver, channel: Channel) -> "ReceivedRun":
        """Read the arrays that follow a `HandOver`. The run is kept even if they do not all arrive."""
        packed = msgspec.msgpack.decode(message.run, type=_PackedRun)

        def read_bytes(size: int) -> NDArray[np.uint8]:
            data = np.empty(size, np.uint8)
            channel.read_into(data.data)
            return data

        launches = [kernel.launch for kernel in packed.kernels]
        if packed.editable:
            launches += [call.launch for kernel in packed.editable.kernels for call in kernel.calls]
        contents: list[list[NDArray[np.uint8]] | None] = [None] * len(launches)
        arrays = []
        try:
            for at, launch in enumerate(launches):
                if launch:
                    buffers = [read_bytes(size) for size in launch.sizes]
                    if read_bytes(1)[0]:
                        contents[at] = buffers
            for dtype, shape in packed.returned:
                arrays.append(read_bytes(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape))
        except EOFError:  # the process died, which its exit status will say
            arrays = []
        returned = Outputs(arrays, packed.problem, returned=True, lacking=packed.lacking)
        count = len(packed.kernels)
        return cls(packed, contents[:count], returned if arrays or packed.lacking else None, contents[count:])

    @property
    def size_bytes(self) -> int:
        """The size of all its launches' buffers."""
        return sum(array.nbytes for arrays in self.contents for array in arrays or ())

    def drop_arrays(self, reason: str) -> None:
        """Free its launches' buffers, and say why its kernels are not replayed."""
        kernels = [_PackedKernel(item.kernel, item.refusal or reason) for item in self.packed.kernels]
        self.packed, self.contents = replace(self.packed, kernels=kernels), [None] * len(kernels)

    def load_kernels(self, device: Device, obstacle: str | None = None) -> list[RecordedKernel]:
        """Load its launches' code on a device, unless there is an `obstacle` to replaying any."""
        kernels = []
        for item, contents in zip(self.packed.kernels, self.contents, strict=True):
            call, refusal = None, item.refusal or obstacle or ""
            if contents is None:
                refusal = refusal or "its arrays could not be read from the program's process"
            elif item.launch and item.sampled and not obstacle:
                try:
                    call = ChosenCall(*unpack_launch(item.launch, contents, device), item.sampled, item.typical_ns)
                except WorkbenchError as error:
                    refusal = without_folders(f"it could not be loaded again: {error}")
            kernels.append(RecordedKernel(item.kernel, call, "" if call else refusal))
        return kernels
