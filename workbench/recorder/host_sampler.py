"""Finds the line of the user's Python that the host is on, about 200 times a second."""

import array
import bisect
import linecache
import random
import sys
import threading
import time
from collections.abc import Callable, Iterable
from types import CodeType

import numpy as np

from workbench.capture.user_code import is_user_file
from workbench.measure.host_time import HostSamples, HostSite, Sightings
from workbench.model.host import HostCall
from workbench.recorder.frame_copier import Reading
from workbench.recorder.frame_reader import FrameReader, list_positions, read_time_ns
from workbench.recorder.host_sites import NOWHERE, Place, SiteFinder
from workbench.system.stacks import PythonStack, list_threads, read_stack
from workbench.system.threads import start_hidden_thread

# Handing the GIL to the sampler and back can cost a busy thread 0.2 ms in a virtual machine.
PERIOD_S, LONGEST_PERIOD_S = 0.005, 0.02
SAMPLES_WANTED = 4000  # the period grows once a run has had about so many
SPARING_BATCH = 5  # the readings for each time that a sparing sampler takes the GIL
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
    tells it what code the readings are in, what their lines are calling, and which thread to read. Marks are exact, and
    extra: the recorder adds them before Numba's copies.
    """

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self.sites: dict[HostSite, int] = {NOWHERE: 0}  # each one's number
        self.samples, self._stacks, self._are_exact = _SightingLog(), _SightingLog(), array.array("b")
        self.mark_times_ns, self.mark_sites = array.array("q"), array.array("i")
        self.is_sparing = False  # whether to sample as seldom as is still useful
        self.finder = SiteFinder()
        self._now_ns, self._reader = now_ns, FrameReader(PERIOD_S)
        self._main, self._other = threading.main_thread().ident or 0, (0, 0)  # the other's state, and its identifier
        self._last_site = NOWHERE  # of the latest stack
        self._last_calls: dict[Place, HostCall] = {}
        self._calls_seen, self._chance = 0, random.Random(0)
        self._endings: list[threading.Event] = []

    def start(self, on_sample: Callable[[], None] = lambda: None) -> None:
        """Start sampling. The sampling thread calls `on_sample` after each look at the stack."""
        self._switch_s = self._users_switch_s = sys.getswitchinterval()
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

    def mark(self) -> None:
        """Note exactly which line is about to call the driver. After the first calls, only some are noted."""
        self._calls_seen += 1
        if self._calls_seen > FIRST_MARKS and self._chance.random() > LATER_MARK_SHARE:
            return
        self.mark_sites.append(self._number(self.finder.find_own_site()))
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
        thread, site = self._choose_thread(read_stack(self._main))
        # After longer, the thread may have taken the GIL back and moved on.
        self._are_exact.append(self._now_ns() - time_ns < ALONE_SWITCH_S * 1e9)
        if thread != self._main:
            self._reader.follow(state := self._reader.find_state(thread))
            self._other = state, thread
        self._stacks.add(time_ns, self._number(site), thread)
        for reading in self._reader.take():
            read_thread, place = self._interpret(reading) or (thread, site[:3])
            number = self._number(HostSite(*place, self._infer_call(place, site)))
            self._add_sample(read_time_ns(reading) + time_ns - monotonic_ns, number, read_thread)
        self._last_site = site
        if site.call != "start-up":  # which a line does once
            self._last_calls[site[:3]] = site.call

    def _interpret(self, reading: Reading) -> tuple[int, Place] | None:
        """The working thread of a reading and its line, chosen as `_choose_thread` does."""
        (state, thread), finder = self._other, self.finder
        place = finder.find_place(positions := list_positions(reading.main))
        if place and not (state and any(map(_is_joining, finder.list_codes(positions[:2])))):
            return self._main, place
        if reading.other.state == state and (place := finder.find_place(list_positions(reading.other))):
            return thread, place
        return None

    def _infer_call(self, place: Place, site: HostSite) -> HostCall:
        """Take a line's kind of call from the latest stack on it. A reading's inner frames may have just returned."""
        for stack_site in site, self._last_site:
            if stack_site[:3] == place:
                return stack_site.call
        return self._last_calls.get(place, "python")

    def _add_sample(self, time_ns: int, site_number: int, thread: int) -> None:
        """Add a sample. If it was merged from many readings, add those too, so that each sees what the GPU did."""
        samples, step_ns = self.samples, int(2 * LONGEST_PERIOD_S * 1e9)
        if samples.times_ns and samples.site_numbers[-1] == site_number:
            for earlier_ns in range(samples.times_ns[-1] + step_ns, time_ns, step_ns):
                samples.add(earlier_ns, site_number, thread)
        samples.add(time_ns, site_number, thread)

    def _shorten_switch_interval(self) -> None:
        """Make Python give up the GIL sooner than after 5 ms, so that the stack is still like the reading."""
        if sys.getswitchinterval() == self._switch_s:  # or else the program has chosen its own
            wanted_s = ALONE_SWITCH_S if threading.active_count() == 1 else SHARED_SWITCH_S
            sys.setswitchinterval(min(wanted_s, self._users_switch_s))
            self._switch_s = sys.getswitchinterval()

    def _choose_thread(self, main: PythonStack) -> tuple[int, HostSite]:
        """The main thread and its site, or if it only waits for other threads, the first of those with a site.

        If it waits for a future and there is a pool, only the pool's threads count.
        """
        site = self.finder.find_site(main)
        if site is NOWHERE or any(_is_joining(code) for code, _ in main[:2]):
            stacks: Iterable[tuple[int, PythonStack]]
            stacks = ((thread, read_stack(thread)) for thread in list_threads() if thread != self._main)
            if _is_in_pool(main[:2]):
                stacks = list(stacks)
                stacks = [(thread, stack) for thread, stack in stacks if _is_in_pool(stack)] or stacks
            for thread, stack in stacks:
                if (other := self.finder.find_site(stack)) is not NOWHERE:
                    return thread, other
        return self._main, site


def _is_in_pool(stack: PythonStack) -> bool:
    """Whether any of these frames is of `concurrent.futures`."""
    return any("/concurrent/futures/" in code.co_filename for code, _ in stack)


def _is_joining(code: CodeType) -> bool:
    """Whether a function is one in which `threading` or `concurrent.futures` waits for another thread."""
    return code.co_name in _JOINING and not is_user_file(code.co_filename)
