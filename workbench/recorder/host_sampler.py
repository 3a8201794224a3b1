"""Finds the line of the user's Python that the host is on, about 200 times a second."""

import array
import linecache
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

import numpy as np

from workbench.capture.user_code import is_user_file
from workbench.measure.host_time import HostSamples, HostSite
from workbench.recorder.frame_reader import FrameReader, Position, get_frame_reader
from workbench.recorder.host_sites import NOWHERE, SiteFinder
from workbench.system.threads import read_current_frames, start_hidden_thread

# Handing the GIL to the sampler and back can cost a busy thread 0.2 ms in a virtual machine.
PERIOD_S, LONGEST_PERIOD_S = 0.005, 0.02
SAMPLES_WANTED = 4000  # the period grows once a run has had about so many
FIRST_MARKS, LATER_MARK_SHARE = 256, 1 / 16  # a copy without a mark takes the line of those like it
WAKING_NS = 300_000  # by which a sleep may overrun
GLIMPSE_NS = 1000  # a sample that did not wait sees so long a stretch
# The sampler waits this long for a thread that is running Python. With several threads, a short wait would slow them.
ALONE_SWITCH_S, SHARED_SWITCH_S = 50e-6, 1e-3

_JOINING = frozenset({"join", "_wait_for_tstate_lock", "_shutdown", "result", "as_completed"})


class HostSampler:
    """Samples the host's stack from a thread of its own.

    Samples are due at times that do not depend on the program. One that waits for the GIL also stands for those that
    fall due meanwhile. Marks are exact, and extra: the recorder adds them before Numba's copies.
    """

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self.sites: dict[HostSite, int] = {NOWHERE: 0}  # each one's number
        self.times_ns, self.site_numbers, self.threads = array.array("q"), array.array("i"), array.array("I")
        self.due_times_ns, self.handover_sites, self.are_exact = array.array("q"), array.array("i"), array.array("b")
        self.wake_times_ns = array.array("q")  # when the sampler began to wait for the GIL, at the latest
        self.mark_times_ns, self.mark_sites = array.array("q"), array.array("i")
        self.is_sparing = False  # whether to sample as seldom as is still useful
        self._now_ns = now_ns
        self.finder = SiteFinder()
        self._calls_seen, self._chance = 0, random.Random(0)
        self._stopping = False
        self._ended = threading.Event()
        self._ended.set()

    def start(self, on_sample: Callable[[], None] = lambda: None) -> None:
        """Start sampling. The sampling thread calls `on_sample` after each sample."""
        self._switch_s = self._users_switch_s = sys.getswitchinterval()
        reader = get_frame_reader()  # here, since LLVM's lock must not be held when the program forks
        self._ended = start_hidden_thread(lambda: self._sample_until_stopped(reader, on_sample))

    def stop(self) -> None:
        """Stop sampling, and wait for the thread to end."""
        self._stopping = True
        self._ended.wait()
        self.finder = SiteFinder()  # the other keeps the program's code alive

    def read(self, started_ns: int) -> HostSamples:
        """The samples since a time, once the sampler has stopped."""
        times_ns, mark_times_ns = np.array(self.times_ns) - started_ns, np.array(self.mark_times_ns) - started_ns
        seen_from_ns = np.minimum(np.array(self.wake_times_ns) - started_ns, times_ns - GLIMPSE_NS)
        kept = times_ns > 0
        return HostSamples(
            list(self.sites),
            times_ns[kept],
            np.maximum.accumulate((np.array(self.due_times_ns) - started_ns).clip(0))[kept],
            seen_from_ns[kept],
            np.array(self.site_numbers)[kept],
            np.array(self.handover_sites)[kept],
            np.array(self.threads)[kept],
            np.array(self.are_exact, bool)[kept],
            mark_times_ns,
            np.array(self.mark_sites),
        )

    def mark(self, frame: FrameType | None) -> None:
        """Note exactly which line is about to call the driver. After the first calls, only some are noted."""
        self._calls_seen += 1
        if self._calls_seen > FIRST_MARKS and self._chance.random() > LATER_MARK_SHARE:
            return
        self.mark_sites.append(self._number(self.finder.find_site(frame)))
        self.mark_times_ns.append(self._now_ns())

    def _number(self, site: HostSite) -> int:
        """Return a site's number, giving it the next one if it is new."""
        if site not in self.sites:
            linecache.getlines(site.file)  # now, since the file may be edited or deleted before the run ends
        return self.sites.setdefault(site, len(self.sites))

    def _sample_until_stopped(self, reader: FrameReader, on_sample: Callable[[], None]) -> None:
        """Take samples as they fall due, and then restore Python's switch interval."""
        thread = main = threading.main_thread().ident or 0
        main_state, due_times_ns = reader.find_state(main), self._draw_due_times()
        due_ns = next(due_times_ns)
        while not self._stopping:
            self._shorten_switch_interval()
            state = main_state if thread == main else reader.find_state(thread)
            while (sleep_ns := due_ns - time.monotonic_ns()) < 0:  # an overdue sample would see only the handover
                due_ns = next(due_times_ns)
            self.wake_times_ns.append(self._now_ns() + sleep_ns + WAKING_NS)
            positions = reader.sleep_and_read(sleep_ns, state)
            time_ns, handover_ns = self._now_ns(), time.monotonic_ns()
            thread = self._note_sites(thread, positions, time_ns)
            last_due_ns = due_ns
            while (due_ns := next(due_times_ns)) < handover_ns:
                last_due_ns = due_ns
            self.due_times_ns.append(time_ns - (handover_ns - last_due_ns))
            self.times_ns.append(time_ns)
            on_sample()
        if sys.getswitchinterval() == self._switch_s:
            sys.setswitchinterval(self._users_switch_s)

    def _draw_due_times(self) -> Iterator[int]:
        """Yield the times at which samples are due. A fixed period could keep step with the program's loop."""
        due_ns = started_ns = time.monotonic_ns()
        jitter = random.Random(0)
        while True:
            period_s = min(LONGEST_PERIOD_S, max(PERIOD_S, (due_ns - started_ns) / 1e9 / SAMPLES_WANTED))
            due_ns += int((LONGEST_PERIOD_S if self.is_sparing else period_s) * 1e9 * (0.5 + jitter.random()))
            yield due_ns

    def _note_sites(self, read_thread: int, positions: Iterable[Position], time_ns: int) -> int:
        """Note where the working thread was when the sample was due, and where it is now. Returns that thread."""
        thread, frame, site = self._choose_thread()
        # After longer, the thread may have taken the GIL back and moved on.
        self.are_exact.append(self._now_ns() - time_ns < ALONE_SWITCH_S * 1e9)
        earlier = self.finder.find_earlier_site(positions, frame) if thread == read_thread else None
        self.site_numbers.append(self._number(earlier or site))
        self.handover_sites.append(self._number(site))
        self.threads.append(thread & 0xFFFFFFFF)  # CUPTI gives its low 32 bits
        return thread

    def _shorten_switch_interval(self) -> None:
        """Make Python hand over the GIL sooner, or 5 ms of Python would be charged to the next call to release it."""
        if sys.getswitchinterval() == self._switch_s:  # or else the program has chosen its own
            wanted_s = ALONE_SWITCH_S if threading.active_count() == 1 else SHARED_SWITCH_S
            sys.setswitchinterval(min(wanted_s, self._users_switch_s))
            self._switch_s = sys.getswitchinterval()

    def _choose_thread(self) -> tuple[int, FrameType | None, HostSite]:
        """The main thread with its stack and site, or if it only waits for others, the first of those with a site."""
        frames, main = read_current_frames(), threading.main_thread().ident or 0
        site = self.finder.find_site(frames.get(main))
        if site is NOWHERE or _is_joining(frames[main]):
            for thread, frame in frames.items():
                if thread != main and (other := self.finder.find_site(frame)) is not NOWHERE:
                    return thread, frame, other
        return main, frames.get(main), site


def _is_joining(frame: FrameType) -> bool:
    """Whether a thread is waiting in `threading` or `concurrent.futures` for another to end."""
    for inner in (frame, frame.f_back):
        if inner and inner.f_code.co_name in _JOINING and not is_user_file(inner.f_code.co_filename):
            return True
    return False
