"""Hands the run over however a CUDA C++ program ends: by `exit`, with an error, on request or in a crash."""

import atexit
import ctypes
import os
import select
import signal
import struct
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

from workbench.capture.cuda_cpp.host_lines import MOST_FRAMES, HostLines
from workbench.model.errors import TargetError
from workbench.system.stacks import read_stack
from workbench.system.threads import start_hidden_thread

_INTERRUPTED, _POLL_S = 130, 0.1
_GPU_WAIT_S = 2.0  # in which the recorder ends a cancelled program whose kernel hangs. Handing over would wait for that
_CRASH = struct.Struct(f"qqQ{MOST_FRAMES}Q")  # the signal, its code, the bad address and the stack
_PAST_HOST_MEMORY = 2**48  # where the emulator's allocations are
_SI_KERNEL = 128  # the code that x86-64 gives in place of such an address
_libc = ctypes.CDLL(None)
_ending, _recorded_process = threading.RLock(), os.getpid()


def exit_program(status: int, error: BaseException | None = None) -> NoReturn:
    """Hand the run over, and exit as C does. Python is left running, since the program's destructors may call it.

    With an `error`, the run has failed, and the status is 1.
    """
    _hand_over(error)
    _libc.exit(1 if error else status)
    raise AssertionError("exit does not return")


def fail_program(error: BaseException) -> NoReturn:
    """End the program with an exception, which cannot pass through its C++ frames. No destructor runs."""
    _hand_over(error)
    os._exit(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1)


def _hand_over(error: BaseException | None = None) -> None:
    """Run Python's exit handlers, of which the last hands over. Any other thread that comes here waits for the end."""
    _libc.fflush(None)
    if os.getpid() != _recorded_process:  # the program has forked
        return
    _ending.acquire()
    if error:
        sys.last_value = error.with_traceback(None)  # as for one that nothing caught
        if not isinstance(error, KeyboardInterrupt):
            sys.excepthook(type(error), error, None)
    atexit._run_exitfuncs()


def watch_program(library: ctypes.CDLL, lines: HostLines, runs_main: CodeType, is_on_gpu: bool) -> None:
    """End the program from another thread if it crashes, or is interrupted in host code, where Python cannot act.

    `runs_main` is the code of the function that calls `main`.
    """
    (crashes, crashes_in), (signals, signals_in) = os.pipe(), os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    library.gpuwbReportCrashes(crashes_in)
    signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
    sys.unraisablehook = _end_if_interrupted(sys.unraisablehook)
    main_thread = threading.get_ident()

    def watch() -> None:
        select.select([crashes, signals], [], [])
        select.select([crashes], [], [], _GPU_WAIT_S if is_on_gpu else 0)
        while not select.select([crashes], [], [], 0)[0]:
            time.sleep(_POLL_S)
            if read_stack(main_thread)[0][0] is runs_main:
                fail_program(KeyboardInterrupt())
        _end_crashed(os.read(crashes, _CRASH.size), lines)

    start_hidden_thread(watch)


def _end_if_interrupted(report: Callable[[Any], object]) -> Callable[[Any], None]:
    """Make a hook for the exceptions that Python drops, as it does one that is raised just as a callback starts."""

    def handle(dropped: Any) -> None:
        if isinstance(dropped.exc_value, KeyboardInterrupt):
            fail_program(dropped.exc_value)
        report(dropped)

    return handle


def _end_crashed(report: bytes, lines: HostLines) -> NoReturn:
    """Hand the run over with the place of a crash, and let its signal end the process."""
    number, code, address, *frames = _CRASH.unpack(report)
    # The handler and the signal's return come first, and then the faulting instruction. The rest follow their calls.
    place = lines.describe([frames[2], *(frame - 1 for frame in frames[3:] if frame)])
    cause = f"the program's host code crashed{place}: {signal.strsignal(number)}"
    if number == signal.SIGSEGV and (code == _SI_KERNEL or address >= _PAST_HOST_MEMORY):
        cause += ". If it used a pointer from cudaMalloc, copy the data back with cudaMemcpy, or use cudaMallocManaged"
    _hand_over(TargetError(cause))
    _libc.signal(number, None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)
    raise AssertionError("the signal ends the process")
