"""Finds the line of the user's Python that the host is on, about 200 times a second."""

import array
import linecache
import random
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType

import numpy as np

from workbench.capture.user_code import is_user_file
from workbench.measure.host_time import HostSamples, HostSite
from workbench.model.host import HostCall
from workbench.system.threads import read_current_frames, start_hidden_thread

# Handing the GIL to the sampler and back can cost a busy thread 0.2 ms in a virtual machine.
PERIOD_S, LONGEST_PERIOD_S = 0.005, 0.02
SAMPLES_WANTED = 4000  # the period grows once a run has had about so many
FIRST_MARKS, LATER_MARK_SHARE = 256, 1 / 16  # a copy without a mark takes the line of those like it
WAKING_NS = 300_000  # by which a sleep may overrun
GLIMPSE_NS = 1000  # a sample that did not wait sees so long a stretch
# The sampler waits this long for a thread that is running Python. With several threads, a short wait would slow them.
ALONE_SWITCH_S, SHARED_SWITCH_S = 50e-6, 1e-3

# What a line is doing, by a part of the path and the name of a library function under it. No names match any.
# The first that matches anywhere in the stack counts.
_CALLS: tuple[tuple[HostCall, str, tuple[str, ...]], ...] = (
    ("start-up", "<frozen importlib", ()),
    ("start-up", "/numba/", ("compile", "compile_device", "_compile_for_args")),
    ("start-up", "/triton/", ("compile", "_do_compile", "_bench", "_init_handles")),
    ("start-up", "/torch/_dynamo/convert_frame.py", ()),
    ("start-up", "/torch/_inductor/", ("compile_fx", "benchmark_all_configs", "precompile")),
    ("start-up", "/torch/cuda/__init__.py", ("_lazy_init",)),
    ("start-up", "/cupy/cuda/compiler.py", ()),
    ("start-up", "/jax/_src/", ("compile", "backend_compile", "trace_to_jaxpr_dynamic")),
    ("start-up", "/warp/", ("load", "build_cuda")),
    ("loader", "/torch/utils/data/", ()),
    ("launch", "/numba/cuda/dispatcher.py", ()),
    ("launch", "/numba/cuda/deviceufunc.py", ()),
    ("launch", "/triton/runtime/", ()),
    ("launch", "/torch/_inductor/runtime/", ()),
    ("allocation", "/numba/cuda/api.py", ("device_array", "device_array_like", "pinned_array", "managed_array")),
    ("copy", "/numba/cuda/api.py", ("to_device",)),
    ("copy", "/numba/cuda/cudadrv/devicearray.py", ("copy_to_device", "copy_to_host", "__getitem__", "__setitem__")),
)
_JOINING = frozenset({"join", "_wait_for_tstate_lock", "_shutdown", "result", "as_completed"})
_NOT_A_CALL = len(_CALLS)
_CALLING_BACK = frozenset(at for at, (call, _, _) in enumerate(_CALLS) if at and call in ("start-up", "loader"))


NOWHERE = HostSite("", 0, "", "python")  # no thread was in the user's code


class HostSampler:
    """Samples the host's stack from a thread of its own.

    Each sample stands for the time since the one before, so a long C call that holds the GIL lands on its line. Marks
    are exact, and extra: the recorder adds them before Numba's copies.
    """

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self.sites: dict[HostSite, int] = {NOWHERE: 0}  # each one's number
        self.times_ns, self.site_numbers, self.threads = array.array("q"), array.array("i"), array.array("I")
        self.are_exact = array.array("b")
        self.wake_times_ns = array.array("q")  # when the sampler began to wait for the GIL, at the latest
        self.mark_times_ns, self.mark_sites = array.array("q"), array.array("i")
        self.is_sparing = False  # whether to sample as seldom as is still useful
        self._now_ns = now_ns
        self._ranks: dict[CodeType, int | None] = {}  # None for the user's code, and otherwise its row of `_CALLS`
        self._calls_seen, self._chance = 0, random.Random(0)
        self._stopping = False
        self._ended = threading.Event()
        self._ended.set()

    def start(self, on_sample: Callable[[], None] = lambda: None) -> None:
        """Start sampling. The sampling thread calls `on_sample` after each sample."""
        self._switch_s = self._users_switch_s = sys.getswitchinterval()
        self._ended = start_hidden_thread(lambda: self._sample_until_stopped(on_sample))

    def stop(self) -> None:
        """Stop sampling, and wait for the thread to end."""
        self._stopping = True
        self._ended.wait()
        self._ranks.clear()

    def read(self, started_ns: int) -> HostSamples:
        """The samples since a time, once the sampler has stopped."""
        times_ns, mark_times_ns = np.array(self.times_ns) - started_ns, np.array(self.mark_times_ns) - started_ns
        seen_from_ns = np.minimum(np.array(self.wake_times_ns) - started_ns, times_ns - GLIMPSE_NS)
        kept = times_ns > 0
        return HostSamples(
            list(self.sites),
            times_ns[kept],
            seen_from_ns[kept],
            np.array(self.site_numbers)[kept],
            np.array(self.threads)[kept],
            np.array(self.are_exact, bool)[kept],
            mark_times_ns,
            np.array(self.mark_sites),
        )

    def find_site(self, frame: FrameType | None) -> HostSite:
        """The innermost line of the user's code in a stack.

        A compiler or a data loader counts even if it is further out and has called back into the user's code. An import
        does not, since a program may do all its work while one of its modules is imported.
        """
        best, ranks, site = _NOT_A_CALL, self._ranks, None
        while frame:
            code = frame.f_code
            rank = ranks[code] if code in ranks else ranks.setdefault(code, _rank(code))
            if rank is None:
                site = site or (code.co_filename, frame.f_lineno or 0, code.co_name)
            elif rank < best and (site is None or rank in _CALLING_BACK):
                best = rank
            frame = frame.f_back
        if site is None:
            return NOWHERE
        return HostSite(*site, _CALLS[best][0] if best < _NOT_A_CALL else "python")

    def mark(self, frame: FrameType | None) -> None:
        """Note exactly which line is about to call the driver. After the first calls, only some are noted."""
        self._calls_seen += 1
        if self._calls_seen > FIRST_MARKS and self._chance.random() > LATER_MARK_SHARE:
            return
        self.mark_sites.append(self._number(self.find_site(frame)))
        self.mark_times_ns.append(self._now_ns())

    def _number(self, site: HostSite) -> int:
        """Return a site's number, giving it the next one if it is new."""
        if site not in self.sites:
            linecache.getlines(site.file)  # now, since the file may be edited or deleted before the run ends
        return self.sites.setdefault(site, len(self.sites))

    def _sample_until_stopped(self, on_sample: Callable[[], None]) -> None:
        """Take samples at uneven intervals, and then restore Python's switch interval."""
        started_s, jitter = time.monotonic(), random.Random(0)  # a fixed period could keep step with the program's loop
        while not self._stopping:
            period_s = min(LONGEST_PERIOD_S, max(PERIOD_S, (time.monotonic() - started_s) / SAMPLES_WANTED))
            if self.is_sparing:
                period_s = LONGEST_PERIOD_S
            self._shorten_switch_interval()
            sleep_s = period_s * (0.5 + jitter.random())
            self.wake_times_ns.append(self._now_ns() + int(sleep_s * 1e9) + WAKING_NS)
            time.sleep(sleep_s)
            time_ns = self._now_ns()
            thread, site = self._choose_thread()
            # After longer, the thread may have taken the GIL back and moved on.
            is_exact = self._now_ns() - time_ns < ALONE_SWITCH_S * 1e9
            self.site_numbers.append(self._number(site))
            self.threads.append(thread & 0xFFFFFFFF)  # CUPTI gives its low 32 bits
            self.are_exact.append(is_exact)
            self.times_ns.append(time_ns)
            on_sample()
        if sys.getswitchinterval() == self._switch_s:
            sys.setswitchinterval(self._users_switch_s)

    def _shorten_switch_interval(self) -> None:
        """Make Python hand over the GIL sooner, or 5 ms of Python would be charged to the next call to release it."""
        if sys.getswitchinterval() == self._switch_s:  # or else the program has chosen its own
            wanted_s = ALONE_SWITCH_S if threading.active_count() == 1 else SHARED_SWITCH_S
            sys.setswitchinterval(min(wanted_s, self._users_switch_s))
            self._switch_s = sys.getswitchinterval()

    def _choose_thread(self) -> tuple[int, HostSite]:
        """The main thread's line, unless it is only waiting for other threads. Then the first of those with one."""
        frames, main = read_current_frames(), threading.main_thread().ident or 0
        site = self.find_site(frames.get(main))
        if site is NOWHERE or _is_joining(frames[main]):
            for thread, frame in frames.items():
                if thread != main and (other := self.find_site(frame)) is not NOWHERE:
                    return thread, other
        return main, site


def _rank(code: CodeType) -> int | None:
    """None for the user's code. For a library's, the first row of `_CALLS` that it matches, or one past the last."""
    if is_user_file(code.co_filename):
        return None
    rows = enumerate(_CALLS)
    matches = (at for at, (_, part, names) in rows if part in code.co_filename and (not names or code.co_name in names))
    return next(matches, _NOT_A_CALL)


def _is_joining(frame: FrameType) -> bool:
    """Whether a thread is waiting in `threading` or `concurrent.futures` for another to end."""
    for inner in (frame, frame.f_back):
        if inner and inner.f_code.co_name in _JOINING and not is_user_file(inner.f_code.co_filename):
            return True
    return False
