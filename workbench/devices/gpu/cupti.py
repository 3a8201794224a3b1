"""The GPU's own times for every kernel and copy, from CUPTI's activity records. They need no privileges."""

import contextlib
import ctypes
import os
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_size_t, c_uint32, c_void_p

import numpy as np
from cuda import pathfinder
from numpy.typing import NDArray

from workbench.devices.gpu.driver import is_cuda_initialised
from workbench.devices.gpu.driver_calls import CALL_BY_ID, CALLBACK_IDS, DriverCall, Marker
from workbench.model.errors import DeviceError

MEMCPY, MEMSET, DRIVER, CONCURRENT_KERNEL, MARKER = 1, 2, 4, 10, 12
PAGEABLE = 1  # a kind of memory
RANGE_START, RANGE_END = 2, 4  # a marker's flags
_KINDS = CONCURRENT_KERNEL, MEMCPY, MEMSET
COPY_KINDS = {"to_device": (1, 3), "to_host": (2, 4)}  # to and from memory, and CUDA arrays
MULTIPLE_SUBSCRIBERS = 39
FLUSH_FORCED = 1
DRIVER_DOMAIN, RESOURCE_DOMAIN, MODULE_LOADED = 1, 3, 6  # of callbacks
# A busy GPU's records come only a whole buffer at a time, so each is sized to fill in about this long.
FILL_S, SPARING_FILL_S = 0.1, 0.3
LEAST_BYTES, MOST_BYTES_PER_S = 1 << 12, 10 << 20

# The start of CUpti_ActivityKernel, which is the same in CUDA 12 and 13: each field's format and offset.
KERNEL_FIELDS = {
    "kind": ("u4", 0),
    "registersPerThread": ("u2", 6),
    "start": ("u8", 16),
    "end": ("u8", 24),
    "deviceId": ("u4", 40),
    "streamId": ("u4", 48),
    "gridX": ("3i4", 52),
    "blockX": ("3i4", 64),
    "staticSharedMemory": ("i4", 76),
    "dynamicSharedMemory": ("i4", 80),
    "localMemoryPerThread": ("u4", 84),
    "correlationId": ("u4", 92),
    "name": ("u8", 104),
}
KERNEL = np.dtype(KERNEL_FIELDS)  # type: ignore[call-overload]
# Likewise CUpti_ActivityMemcpy. A memset's record differs only in having no kinds of copy or memory.
COPY_FIELDS = {
    "kind": ("u4", 0),
    "copyKind": ("u1", 4),
    "srcKind": ("u1", 5),
    "dstKind": ("u1", 6),
    "bytes": ("u8", 8),
    "start": ("u8", 16),
    "end": ("u8", 24),
    "deviceId": ("u4", 32),
    "streamId": ("u4", 40),
    "correlationId": ("u4", 44),
}
COPY = np.dtype(COPY_FIELDS)  # type: ignore[call-overload]
# CUpti_ActivityAPI and CUpti_ActivityMarker2.
CALL_FIELDS = {
    "cbid": ("u4", 4),
    "start": ("u8", 8),
    "end": ("u8", 16),
    "threadId": ("u4", 28),
    "correlationId": ("u4", 32),
}
CALL = np.dtype(CALL_FIELDS)  # type: ignore[call-overload]
_MARKER_FIELDS = {
    "flags": ("u4", 4),
    "timestamp": ("u8", 8),
    "id": ("u4", 16),
    "threadId": ("u4", 28),
    "name": ("u8", 40),
}
_MARKER = np.dtype(_MARKER_FIELDS)  # type: ignore[call-overload]
Records = NDArray[np.void]

_Requested = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_Completed = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
_TRACERS: list["Tracer"] = []  # CUPTI holds their callbacks until the process ends


class Tracer:
    """Records the process's kernels and copies from now on. In a kernel's record, `name` is a position in `names`."""

    def __init__(self) -> None:
        try:
            self._cupti = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
        except (pathfinder.DynamicLibNotFoundError, OSError) as error:
            raise DeviceError(
                'CUPTI was not found. In the gpuwb folder, run: pip install ".[cu13]" (or cu12)'
            ) from error
        self.names: list[str] = []
        self.is_sparing = False  # whether to take the GIL as seldom as is still useful
        self._positions: dict[bytes, int] = {}
        self._lent: dict[int, NDArray[np.uint8]] = {}
        self._last_lent = 0.0, 0  # when, and how many bytes
        self._kernels: list[Records] = []
        self._copies: list[Records] = []
        self._calls: list[Records] = []
        self._markers: list[Marker] = []
        self.kernel_count = self.range_count = 0  # that have been recorded
        self._record_bytes = [0] * 256  # by kind, once seen. Records grow from one version to the next
        self._lock = threading.Lock()  # CUPTI also returns buffers from a thread of its own
        self._hiding = threading.Lock()
        self._callbacks = _Requested(self._lend), _Completed(self._collect)
        self._attached = threading.RLock()  # held while CUPTI is detached for a fork, and by calls that need it
        self._pid, self._is_detached, self._is_closed = os.getpid(), False, False
        self._kinds: set[int] = set(_KINDS)
        self._traced_calls: set[DriverCall] = set()
        self._subscription: tuple[int, Sequence[int]] | None = None
        self._subscriber = c_void_p()
        self._attach()
        os.register_at_fork(before=self._detach_for_fork, after_in_parent=self._attach_after_fork)
        now = ctypes.c_uint64()
        self._call("cuptiGetTimestamp", byref(now))
        self._clock_offset_ns = now.value - time.monotonic_ns()
        _TRACERS.append(self)

    def _attach(self) -> None:
        """Have CUPTI record all that has been asked for."""
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        for kind in self._kinds:
            self._call("cuptiActivityEnable", kind)
        self.trace_calls(list(self._traced_calls), on=True)
        if self._subscription:
            self.subscribe(*self._subscription)

    def subscribe(self, callback: int, callback_ids: Sequence[int]) -> None:
        """Have native code called at these driver calls, and at each module's loading, unless another tool has that."""
        with self._attached:
            if self._cupti.cuptiSubscribe(byref(self._subscriber), c_void_p(callback), None):
                return
            self._subscription = callback, callback_ids
            self._cupti.cuptiEnableCallback(1, self._subscriber, RESOURCE_DOMAIN, MODULE_LOADED)
            for callback_id in callback_ids:
                self._cupti.cuptiEnableCallback(1, self._subscriber, DRIVER_DOMAIN, callback_id)

    @property
    def is_subscribed(self) -> bool:
        """Whether the callbacks are being made."""
        return self._subscription is not None

    def unsubscribe(self) -> None:
        """End the callbacks. A forked child leaves CUPTI alone."""
        if self._subscription and os.getpid() == self._pid:
            with self._attached:
                self._subscription = None
                self._cupti.cuptiUnsubscribe(self._subscriber)

    def _detach_for_fork(self) -> None:
        """End CUPTI before a fork whose child may use the GPU. CUPTI would wait there for a thread that has gone."""
        if os.getpid() == self._pid and not (self._is_closed or is_cuda_initialised()):
            self._attached.acquire()
            self._is_detached = True
            self._cupti.cuptiActivityFlushAll(FLUSH_FORCED)
            if self._subscription:
                self._cupti.cuptiUnsubscribe(self._subscriber)
            self._cupti.cuptiFinalize()

    def _attach_after_fork(self) -> None:
        """Start CUPTI again in the parent, if it was ended for the fork."""
        if os.getpid() == self._pid and self._is_detached:
            try:
                self._is_detached = False
                self._attach()
            finally:
                self._attached.release()

    def now_ns(self) -> int:
        """Return the time on the records' clock. CUPTI is not asked, since another profiler may replace its clock."""
        return time.monotonic_ns() + self._clock_offset_ns

    def device_id(self, context: int) -> int:
        """Return the number by which records name a context's GPU."""
        device = c_uint32()
        self._call("cuptiGetDeviceId", c_void_p(context), byref(device))
        return device.value

    def count_dropped(self) -> int:
        """Count the records that CUPTI has had no room for since the last call."""
        dropped = c_size_t()
        with self._attached:
            self._cupti.cuptiActivityGetNumDroppedRecords(None, 0, byref(dropped))
        return dropped.value

    def trace_calls(self, calls: Collection[DriverCall], on: bool) -> None:
        """Start or stop recording some driver calls. A CUPTI too old to choose among them records none."""
        if enable := getattr(self._cupti, "cuptiActivityEnableDriverApi", None):
            with self._attached:
                self._traced_calls = self._traced_calls | {*calls} if on else self._traced_calls - {*calls}
                for callback_id in (number for call in calls for number in CALLBACK_IDS[call]):
                    enable(callback_id, int(on))

    def trace_ranges(self) -> None:
        """Record NVTX ranges. A library looks for a tool at its first range, so this must come before that."""
        if "NVTX_INJECTION64_PATH" not in os.environ:
            os.putenv("NVTX_INJECTION64_PATH", self._cupti._name)  # which leaves `os.environ` as the user set it
        if not self._cupti.cuptiActivityEnable(MARKER):
            self._kinds.add(MARKER)

    def take_host_records(self) -> tuple[Records, list[Marker]]:
        """Take the driver calls and the NVTX markers that the last `take` brought in."""
        with self._lock:
            calls, markers, self._calls, self._markers = self._calls, self._markers, [], []
        return _join_as_bytes(calls, CALL).view(CALL), markers

    def close(self) -> None:
        """Stop recording, so that CUPTI does not call Python while the process exits."""
        self._is_closed = True
        self.trace_calls(CALLBACK_IDS, on=False)
        for kind in (*_KINDS, MARKER):
            self._cupti.cuptiActivityDisable(kind)
        self._cupti.cuptiActivityFlushAll(FLUSH_FORCED)

    @contextlib.contextmanager
    def hiding_copies(self) -> Iterator[None]:
        """Leave copies out of the trace for a while. That applies to the whole process, so other threads wait."""
        with self._hiding:
            self._call("cuptiActivityDisable", MEMCPY)
            try:
                yield
            finally:
                self._call("cuptiActivityEnable", MEMCPY)

    def take(self, idle: bool = True) -> tuple[Records, Records]:
        """Take the kernels and the copies that have ended since the last call, each in the order launched.

        Unless the GPU is `idle`, records that share a buffer with unfinished work are left for later. A record that
        CUPTI could not time has a `start` or an `end` of 0.
        """
        with self._attached:
            self._call("cuptiActivityFlushAll", FLUSH_FORCED if idle else 0)
        with self._lock:
            kernels, copies, self._kernels, self._copies = self._kernels, self._copies, [], []
        return _join_in_launch_order(kernels, KERNEL), _join_in_launch_order(copies, COPY)

    def _call(self, name: str, *arguments: object) -> None:
        """Call a CUPTI function, and raise `DeviceError` if it fails."""
        status = getattr(self._cupti, name)(*arguments)
        if status == MULTIPLE_SUBSCRIBERS:
            raise DeviceError("another profiler is using CUPTI in this process, and it cannot be shared")
        if status:
            text = ctypes.c_char_p()
            self._cupti.cuptiGetResultString(status, byref(text))
            raise DeviceError(f"CUPTI cannot time kernels here: {name} gave {(text.value or b'').decode()}")

    def _lend(
        self, address: ctypes.Array[c_void_p], size: ctypes.Array[c_size_t], most: ctypes.Array[c_size_t]
    ) -> None:
        """Give CUPTI an empty buffer, sized from how soon the last one filled. CUPTI calls this."""
        last_s, last_bytes = self._last_lent
        now_s, fill_s = time.monotonic(), SPARING_FILL_S if self.is_sparing else FILL_S
        bytes_per_s = min(last_bytes / max(now_s - last_s, fill_s / 2), MOST_BYTES_PER_S)
        size_bytes = max(int(bytes_per_s * fill_s), LEAST_BYTES) // 8 * 8
        buffer = np.empty(size_bytes, np.uint8)
        self._lent[buffer.ctypes.data] = buffer
        self._last_lent = now_s, len(buffer)
        address[0], size[0], most[0] = buffer.ctypes.data, len(buffer), 0

    def _find_offsets(self, buffer: NDArray[np.uint8], used: int) -> Mapping[int, Sequence[int]]:
        """Find where a buffer's records of each kind start.

        Asking CUPTI for each one would slow a loop of launches. So it is asked only for the size of each kind of
        record, and a buffer that holds only kernels is cut evenly.
        """
        sizes, data = self._record_bytes, buffer.data
        size = sizes[CONCURRENT_KERNEL]
        if size and data[:used:size].tobytes().count(CONCURRENT_KERNEL) * size == used:
            return {CONCURRENT_KERNEL: range(0, used, size)}
        offset, offsets = 0, defaultdict(list)
        while offset < used and (kind := data[offset]):
            offsets[kind].append(offset)
            if not sizes[kind]:
                record = c_void_p(buffer.ctypes.data + offset)
                if self._cupti.cuptiActivityGetNextRecord(c_void_p(buffer.ctypes.data), c_size_t(used), byref(record)):
                    break
                sizes[kind] = (record.value or 0) - buffer.ctypes.data - offset
            offset += sizes[kind]
        return offsets

    def _collect(self, context: int, stream: int, address: int, size: int, used: int) -> None:
        """Copy the records out of a buffer that CUPTI has filled. CUPTI calls this, from any thread."""
        buffer = self._lent.pop(address, None)
        if buffer is None:  # another profiler lent it
            return
        offsets = self._find_offsets(buffer, used)

        def read(layout: np.dtype[np.void], kind: int) -> Records:
            # Each call of NumPy on a large array hands the GIL to the program and back, which slows the program.
            if not (starts := offsets.get(kind)):
                return np.empty(0, layout)
            at_each_byte = np.ndarray(len(buffer) - layout.itemsize + 1, f"V{layout.itemsize}", buffer, strides=(1,))
            if isinstance(starts, range):
                return at_each_byte[: starts.stop : starts.step].copy().view(layout)
            return at_each_byte[starts].view(layout)

        kernels, copies, fills = read(KERNEL, CONCURRENT_KERNEL), read(COPY, MEMCPY), read(COPY, MEMSET)
        for name in ("copyKind", "srcKind", "dstKind"):
            fills[name] = 0
        calls, markers = read(CALL, DRIVER), [*_read_markers(read(_MARKER, MARKER))]
        with self._lock:
            self._number_names(kernels["name"])
            self._kernels.append(kernels)
            self._copies += copies, fills
            if len(calls):  # the worker records none, and so never takes them
                self._calls.append(calls)
            self._markers += markers
            self.kernel_count += len(kernels)
            self.range_count += len(markers)

    def _number_names(self, pointers: NDArray[np.uint64]) -> None:
        """Replace the addresses of kernels' names with their positions in `names`."""
        distinct = sorted(set(pointers.tolist()))
        positions = np.array([self._number_name(pointer) for pointer in distinct], np.uint64)
        pointers[:] = positions[np.array(distinct, np.uint64).searchsorted(pointers) if len(distinct) > 1 else ...]

    def _number_name(self, pointer: int) -> int:
        """Return the position in `names` of the C string at this address, adding it if it is new."""
        name = ctypes.string_at(pointer) if pointer else b""
        if name not in self._positions:
            self._positions[name] = len(self.names)
            self.names.append(name.decode(errors="replace"))
        return self._positions[name]


def name_calls(calls: Records) -> NDArray[np.uint8]:
    """The `DriverCall` of each record of a call."""
    return CALL_BY_ID.take(calls["cbid"], mode="clip")


def _read_markers(records: Records) -> Iterator[Marker]:
    """The starts and ends of ranges. Marks of an instant are left out."""
    for flags, time_ns, range_id, thread, name in records.tolist():
        if flags & RANGE_START:
            yield Marker(time_ns, range_id, thread, ctypes.string_at(name).decode(errors="replace") if name else "")
        elif flags & RANGE_END:
            yield Marker(time_ns, range_id, thread, None)


def _join_as_bytes(parts: Sequence[Records], layout: np.dtype[np.void]) -> Records:
    """Join records as plain bytes, which NumPy moves whole and without the GIL."""
    plain = np.dtype((np.void, layout.itemsize))
    return np.concatenate([np.empty(0, plain), *(part.view(plain) for part in parts)])


def _join_in_launch_order(parts: Sequence[Records], layout: np.dtype[np.void]) -> Records:
    """Join records in launch order."""
    joined = _join_as_bytes(parts, layout)
    records = joined.view(layout)
    records["end"][(records["end"] == records["start"]) & (records["start"] > 0)] += 1  # within one tick of the clock
    order = records["correlationId"]
    return records if (order[:-1] <= order[1:]).all() else joined.take(np.argsort(order, kind="stable")).view(layout)


def is_timed(records: Records) -> NDArray[np.bool_]:
    """Tell for each record whether CUPTI could time it."""
    timed: NDArray[np.bool_] = (records["start"] > 0) & (records["end"] > records["start"])
    return timed
