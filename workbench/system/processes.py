"""What gpuwb's own processes ask of the operating system."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1


def count_cores() -> int:
    """Count this process's cores: a batch job may have fewer than the machine. Workers run only on Linux."""
    return len(os.sched_getaffinity(0))


def die_with_parent() -> None:
    """Have this process killed when the thread that started it ends, even while C code holds Python's lock."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
