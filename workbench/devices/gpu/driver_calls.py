"""The driver functions whose calls are traced, by their CUPTI callback ids. CUDA's runtime calls these too."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np


class DriverCall(IntEnum):
    """The kinds of driver call that the trace tells apart."""

    NONE = 0
    LAUNCH = 1
    COPY = 2
    ALLOCATION = 3  # or freeing
    SYNCHRONIZE = 4
    PROFILER_START = 5
    PROFILER_STOP = 6


class Marker(NamedTuple):
    """The start of an NVTX range, which has a name, or its end."""

    time_ns: int
    id: int
    thread: int
    name: str | None


# Each function's plain, asynchronous and per-thread-stream forms have ids of their own.
CALLBACK_IDS = {
    DriverCall.LAUNCH: (307, 442, 652, 653, 514, 515),  # cuLaunchKernel, cuLaunchKernelEx, cuGraphLaunch
    DriverCall.COPY: (*range(276, 282), 287, 288, 289, 305, 306, 397, 398, 399, 405, 406, 408, 418, *range(421, 425)),
    DriverCall.ALLOCATION: (38, 39, 243, 244, 245, 294, 302, 371, 379, *range(598, 602), 611, 612),
    DriverCall.SYNCHRONIZE: (17, 800, 121, 126, 440),  # of a context, an event and a stream
    DriverCall.PROFILER_START: (308,),
    DriverCall.PROFILER_STOP: (309,),
}
CALL_BY_ID = np.zeros(1024, np.uint8)
for _call, _ids in CALLBACK_IDS.items():
    CALL_BY_ID[list(_ids)] = _call
