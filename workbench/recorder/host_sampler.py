"""Finds the line of the user's Python that the host is on, about 200 times a second."""

import array
import bisect
import linecache
import random
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType

import numpy as np

from workbench.capture.user_code import is_user_file
from workbench.measure.host_time import HostSamples, HostSite, Sightings
from workbench.recorder.frame_reader import FrameReader
from workbench.recorder.host_sites import NOWHERE, SiteFinder
from workbench.system.threads import read_current_frames, start_hidden_thread

# Handing the GIL to the sampler and back can cost a busy thread 0.2 ms in a virtual machine.
PERIOD_S, LONGEST_PERIOD_S = 0.005, 0.02
SAMPLES_WANTED = 4000  # the period grows once a run has had about so many
SPARING_BATCH = 3  # the readings for each time that a sparing sampler takes the GIL
FIRST_MARKS, LATER_MARK_SHARE = 256, 1 / 16  # a copy without a mark takes the line of those like it
# The sampler waits this long for a thread that is running Python. With several threads, a short wait would slow them.
ALONE_SWITCH_S, SHARED_SWITCH_S = 50e-6, 1e-3

_JOINING = frozenset({"join", "_wait_for_tstate_lock", "_shutdown", "result", "as_completed"})


class _SightingLog:
    """`Sightings`, as they are gathered."""

    def __init__(self) -> None:
        self.times_ns, self.site_numbers, self.threads = array.array("q"), array.array("i"), array.array("I")

    def add(self, time_ns: int, site_number: int, thread: int) -> None:
        """Note where a thread was. Times never go back, even if the clock does."""
        self.times_ns.append(max(time_ns, self.times_ns[-1]) if self.times_ns else time_ns)
        self.site_numbers.append(site_number)
        self.threads.append(thread & 0xFFFFFFFF)  # CUPTI gives its low 32 bits

    def read(self, started_ns: int) -> Sightings:
        """Those since a time."""
        first = bisect.bisect_right(self.times_ns, started_ns)
        times_ns = np.array(self.times_ns[first:]) - started_ns
        return Sightings(times_ns, np.array(self.site_numbers[first:]), np.array(self.threads[first:]))


class HostSampler:
    """Samples the host's lines, with two threads of its own.

    One makes the readings, each of which is a sample. The other then takes the GIL, and looks at the whole stack: that
    tells it what code the readings are in, and which thread to read. Marks are exact, and extra: the recorder adds them
    before Numba's copies.
    """

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self.sites: dict[HostSite, int] = {NOWHERE: 0}  # each one's number
        self.samples, self._stacks, self._are_exact = _SightingLog(), _SightingLog(), array.array("b")
        self.mark_times_ns, self.mark_sites = array.array("q"), array.array("i")
        self.is_sparing = False  # whether to sample as seldom as is still useful
        self.finder = SiteFinder()
        self._now_ns, self._reader = now_ns, FrameReader(PERIOD_S)
        self._calls_seen, self._chance = 0, random.Random(0)
        self._endings: list[threading.Event] = []

    def start(self, on_sample: Callable[[], None] = lambda: None) -> None:
        """Start sampling. The sampling thread calls `on_sample` after each look at the stack."""
        self._switch_s = self._users_switch_s = sys.getswitchinterval()
        self._main_state = self._reader.find_state(threading.main_thread().ident or 0)
        self._reader.follow(self._main_state)
        work = self._reader.run, lambda: self._sample_until_stopped(on_sample)
        self._endings = list(map(start_hidden_thread, work))

    def stop(self) -> None:
        """Stop sampling, and wait for the threads to end."""
        self._reader.stop()
        for ended in self._endings:
            ended.wait()
        self.finder = SiteFinder()  # the other keeps the program's code alive

    def read(self, started_ns: int) -> HostSamples:
        """The samples since a time, once the sampler has stopped."""
        samples, stacks = self.samples.read(started_ns), self._stacks.read(started_ns)
        are_exact = np.array(self._are_exact[len(self._are_exact) - len(stacks.times_ns) :], bool)
        marks = np.array(self.mark_times_ns) - started_ns, np.array(self.mark_sites)
        return HostSamples(
            samples.times_ns, samples.site_numbers, samples.threads, [*self.sites], stacks, are_exact, *marks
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

    def _sample_until_stopped(self, on_sample: Callable[[], None]) -> None:
        """Turn readings into samples as they come, and then restore Python's switch interval."""
        started_s = time.monotonic()
        while not self._reader.is_stopped:
            period_s = min(LONGEST_PERIOD_S, max(PERIOD_S, (time.monotonic() - started_s) / SAMPLES_WANTED))
            self._reader.set_pace(*(LONGEST_PERIOD_S, SPARING_BATCH) if self.is_sparing else (period_s, 1))
            self._shorten_switch_interval()
            self._reader.wait()
            self._take_readings()
            on_sample()
        self._take_readings()
        if sys.getswitchinterval() == self._switch_s:
            sys.setswitchinterval(self._users_switch_s)

    def _take_readings(self) -> None:
        """Look at the working thread's stack, and add a sample for each reading. One with no line gets the stack's."""
        time_ns, monotonic_ns = self._now_ns(), time.monotonic_ns()
        thread, frame, site = self._choose_thread()
        # After longer, the thread may have taken the GIL back and moved on.
        self._are_exact.append(self._now_ns() - time_ns < ALONE_SWITCH_S * 1e9)
        state = self._main_state if thread == threading.main_thread().ident else self._reader.find_state(thread)
        self._reader.follow(state)
        self._stacks.add(time_ns, self._number(site), thread)
        for reading in self._reader.take():
            own = self.finder.find_earlier_site(reading.list_positions(), frame) if reading.state == state else None
            self.samples.add(reading.time_ns + time_ns - monotonic_ns, self._number(own or site), thread)

    def _shorten_switch_interval(self) -> None:
        """Make Python give up the GIL sooner than after 5 ms, so that the stack is still like the reading."""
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
