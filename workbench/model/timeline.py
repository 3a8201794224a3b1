"""A timeline's events, and how they are packed. NumPy is imported here, so import this only when they are needed."""

import zlib
from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from workbench.model.errors import WorkbenchError
from workbench.model.profile import MOST_EVENTS, Direction

EVENT = np.dtype([("start_ns", "<i8"), ("duration_ns", "<i8"), ("what", "<i4"), ("stream", "<i4")])
Events = NDArray[np.void]
HOST = -1  # the stream of what is not the GPU's work


class Activity(IntEnum):
    """The kinds of event other than a profiled kernel. An event's `what` is one of these, or a kernel's id."""

    TO_DEVICE = -1
    TO_HOST = -2
    ON_DEVICE = -3  # a copy or a fill
    OTHER_KERNEL = -4  # one that --kernel left out
    COMPILING = -5
    CAPTURING = -6  # gpuwb copying a launch's arrays
    UNRECORDED = -7


COPIES: dict[Direction, Activity] = {
    "to_device": Activity.TO_DEVICE,
    "to_host": Activity.TO_HOST,
    "on_device": Activity.ON_DEVICE,
}


def is_kernel(what: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Mark the events that are kernel calls, including those that --kernel left out."""
    found: NDArray[np.bool_] = (what >= 0) | (what == Activity.OTHER_KERNEL)
    return found


def pack(events: Events) -> bytes:
    """Compress events into one chunk.

    Starts become differences, and like bytes are put together, which lets a fast compression do well.
    """
    stepped = events.copy()
    stepped["start_ns"] = np.diff(events["start_ns"], prepend=0)
    return zlib.compress(stepped.view(np.uint8).reshape(-1, EVENT.itemsize).T.tobytes(), 1)


def unpack(chunks: Iterable[bytes]) -> Events:
    """Decompress chunks into events, in the order launched and with times from the start of the run."""
    parts, room = [np.empty(0, EVENT)], 2 * MOST_EVENTS * EVENT.itemsize
    for chunk in chunks:
        reader = zlib.decompressobj()
        try:
            data = reader.decompress(chunk, room + 1)
        except zlib.error as error:
            raise WorkbenchError("its timeline cannot be unpacked") from error
        room -= len(data)
        if room < 0 or not reader.eof or len(data) % EVENT.itemsize:
            raise WorkbenchError("its timeline is cut off or too long")
        events = np.frombuffer(data, np.uint8).reshape(EVENT.itemsize, -1).T.copy().view(EVENT).ravel()
        events["start_ns"] = np.cumsum(events["start_ns"])
        parts.append(events)
    return np.concatenate(parts)
