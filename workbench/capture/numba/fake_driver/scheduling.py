"""The driver's contexts, streams and events. The emulator finishes each piece of work as soon as it is given."""

import ctypes
import itertools
import threading
import time
from typing import SupportsInt

from numba.cuda.cudadrv.driver import CudaAPIError, binding

_StreamCallback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


class StreamHandle(int):
    """A stream's handle."""

    @property
    def value(self) -> int:
        """The handle again, for `Stream.add_callback`, which treats it as a ctypes pointer."""
        return int(self)


class _ContextStack(threading.local):
    def __init__(self) -> None:
        self.handles: list[object] = []


class SchedulingCalls:
    """The driver's context, stream and event functions, under their own names."""

    def __init__(self) -> None:
        self._contexts = _ContextStack()
        self._handles = itertools.count(0x100)  # 0, 1 and 2 are the default streams
        self._event_times_ns: dict[int, int | None] = {}  # of the events that keep time; None until recorded
        self._latest_ns = 0

    def cuCtxGetCurrent(self) -> object:
        return self._contexts.handles[-1] if self._contexts.handles else binding.CUcontext(0)

    def cuCtxPushCurrent(self, handle: object) -> None:
        self._contexts.handles.append(handle)

    def cuCtxPopCurrent(self) -> object:
        return self._contexts.handles.pop()

    def cuCtxGetDevice(self) -> int:
        return 0

    def cuStreamCreate(self, flags: int) -> StreamHandle:
        return StreamHandle(next(self._handles))

    def cuStreamAddCallback(self, stream: int, callback: SupportsInt, data: int, flags: int) -> None:
        _StreamCallback(int(callback))(stream, 0, data)

    def cuEventCreate(self, flags: int) -> object:
        event = next(self._handles)
        if not flags & int(binding.CUevent_flags.CU_EVENT_DISABLE_TIMING):
            self._event_times_ns[event] = None
        return binding.CUevent(event)

    def cuEventDestroy(self, event: int) -> None:
        self._event_times_ns.pop(event, None)

    def cuEventRecord(self, event: int, stream: object) -> None:
        """Record the host's time. Programs divide by intervals, so no two records share a time."""
        if event in self._event_times_ns:
            self._event_times_ns[event] = self._latest_ns = max(time.perf_counter_ns(), self._latest_ns + 1)

    def cuEventElapsedTime(self, start: int, end: int) -> float:
        start_ns, end_ns = self._event_times_ns.get(start), self._event_times_ns.get(end)
        if start_ns is None or end_ns is None:
            code = binding.CUresult.CUDA_ERROR_INVALID_HANDLE
            cause = "both events must keep time and have been recorded"
            raise CudaAPIError(code, f"Call to cuEventElapsedTime results in {code.name}: {cause}")
        return (end_ns - start_ns) / 1e6

    def _nothing_to_do(self, *arguments: object) -> None:
        pass

    cuCtxSynchronize = cuStreamSynchronize = cuEventSynchronize = cuEventQuery = cuStreamWaitEvent = _nothing_to_do
    cuInit = cuStreamDestroy = cuDevicePrimaryCtxRelease = cuDevicePrimaryCtxReset = _nothing_to_do
    cuProfilerStart = cuProfilerStop = _nothing_to_do
