"""Reads which instruction a thread's Python is on, without waiting for the GIL.

Python gives the GIL up only at a call or at the end of a loop, and can run several slow lines before either. So a
thread of native code reads the interpreter's frames whenever a sample is due.
"""

import ctypes
import threading
from collections.abc import Iterator
from ctypes import c_uint64

from workbench.recorder.frame_copier import MOST_READINGS, Reading, Shared, Stack, get_native_code

_STATE_WORDS, _NEXT_STATE = 32, 1  # the words that are read of a PyThreadState, and one of them

Position = tuple[int, int]  # the `id` of a frame's code, which may have gone since, and its instruction's address


def list_positions(stack: Stack) -> list[Position]:
    """List where a stack's frames were, from the innermost."""
    words = stack.frames[: 2 * stack.depth]
    return list(zip(words[::2], words[1::2], strict=True))


def read_time_ns(reading: Reading) -> int:
    """Return when a reading was made, on the monotonic clock."""
    return int(reading.timespec[0] * 10**9 + reading.timespec[1])


class FrameReader:
    """Reads the frames of the main thread, and of one other, at uneven intervals.

    Make it before the program runs. If that forked while LLVM's lock was held, its child could compile nothing.
    """

    def __init__(self, period_s: float) -> None:
        self._native, self._shared = get_native_code(), Shared(int(period_s * 1e6))
        self._native.libc.sem_init(self._shared.is_ready, 0, 0)
        self._shared.main_state = self.find_state(threading.main_thread().ident or 0)

    def find_state(self, thread: int) -> int:
        """Return the address of a thread's PyThreadState, or 0.

        It is the oldest that holds the thread's identifier, since one that has not started holds its creator's.
        """
        native, words = self._native, (c_uint64 * _STATE_WORDS)()
        state, found, seen = native.get_newest_state(native.get_interpreter()), 0, set()
        while state not in seen and native.copy_words(words, state, _STATE_WORDS):
            seen.add(state)  # a thread that ends meanwhile can leave any pointer behind
            found = state if thread in words[:] else found
            state = words[_NEXT_STATE]
        return found

    def follow(self, state: int) -> None:
        """Make the thread that has this state the other one that is read."""
        self._shared.other_state = state

    def set_pace(self, period_s: float, batch: int) -> None:
        """Set the mean time between readings, and how many of them `wait` waits for."""
        self._shared.period_us, self._shared.batch = int(period_s * 1e6), batch

    def stop(self) -> None:
        """Have `run` return after the next reading."""
        self._shared.is_stopped = True

    @property
    def is_stopped(self) -> bool:
        """Whether `stop` has been called."""
        return bool(self._shared.is_stopped)

    def run(self) -> None:
        """Make readings until stopped. This takes a thread of its own, which does not need the GIL meanwhile."""
        self._native.read_until_stopped(ctypes.byref(self._shared))

    def wait(self) -> None:
        """Wait until there may be a batch of readings, or `run` has returned."""
        self._native.libc.sem_wait(self._shared.is_ready)

    def take(self) -> Iterator[Reading]:
        """Yield the readings that are waiting. Each is valid until the next is asked for."""
        shared = self._shared
        for number in range(shared.taken, shared.made):
            yield shared.readings[number % MOST_READINGS]
            shared.taken = number + 1
