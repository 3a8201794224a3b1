"""The sampler finds the line that holds the GIL, and gives it its share of the time."""

import collections
import ctypes
import itertools
import linecache
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from workbench.recorder import host_sampler
from workbench.recorder.frame_reader import get_frame_reader
from workbench.recorder.host_sampler import HostSampler

HOLD_US, STEPS = 20_000, 15
MODULE_FRAME = sys._getframe()


class Slow:
    """Its operator holds the GIL for so many microseconds. It needs no core, so other processes do not disturb it."""

    __contains__ = ctypes.PyDLL(None).usleep


def make_library(path):
    names = {}
    exec(compile("def search(values, time_us):\n    return time_us in values", path, "exec"), names)
    return names["search"]


slow = Slow()
library_search, library_launch = map(make_library, ["/site-packages/tables.py", "/site-packages/triton/runtime/jit.py"])


def do_nothing(*_):
    pass


def search_last():
    return HOLD_US in slow  # costly


def before_a_function():
    for _ in range(STEPS):
        found = HOLD_US in slow  # costly
        do_nothing(found)


def before_a_builtin():
    for _ in range(STEPS):
        found = HOLD_US in slow  # costly
        np.float32(found)


def before_the_end_of_a_loop():
    for step in range(STEPS):
        found = HOLD_US in slow  # costly
        step += found


def at_the_end_of_a_function():
    for _ in range(STEPS):
        found = search_last()
        do_nothing(found)


def at_the_end_of_a_library():
    for _ in range(STEPS):
        found = library_search(slow, HOLD_US)  # costly
        do_nothing(found)


def before_a_launch():
    for _ in range(STEPS):
        found = HOLD_US in slow  # costly
        library_launch((), found)


def in_a_generator():
    def generate():
        for _ in range(STEPS):
            yield HOLD_US in slow  # costly

    for found in generate():
        do_nothing(found)


def in_a_joined_thread():
    thread = threading.Thread(target=before_a_function)
    thread.start()
    thread.join()


def sample_script(function):
    """Sample a function of this file, and return the site that has the most time."""
    sampler, started_ns = HostSampler(time.monotonic_ns), time.monotonic_ns()
    sampler.finder.find_site(MODULE_FRAME)  # which is on every stack of a script
    sampler.start()
    function()
    sampler.stop()
    samples, times_ns = sampler.read(started_ns), collections.Counter()
    for number, time_ns in zip(samples.site_numbers, np.diff(samples.due_times_ns, prepend=0), strict=True):
        times_ns[samples.sites[number]] += time_ns
    return times_ns.most_common(1)[0][0]


@pytest.mark.parametrize(
    "function",
    [
        before_a_function,
        before_a_builtin,
        before_the_end_of_a_loop,
        at_the_end_of_a_function,
        at_the_end_of_a_library,
        before_a_launch,
        in_a_generator,
        in_a_joined_thread,
    ],
)
def test_an_operator_that_holds_the_gil_is_charged_to_its_own_line(function):
    site = sample_script(function)
    assert linecache.getline(site.file, site.line).endswith("# costly\n")
    assert site.call == "python"


@pytest.mark.parametrize("hold_ns", [300_000, 3_000_000, 30_000_000])
def test_waiting_for_the_gil_does_not_change_a_lines_share(hold_ns, monkeypatch):
    """On a made-up clock, the program holds the GIL for the first half of each step."""
    clock, were_held = SimpleNamespace(ns=0), []

    def sleep_and_read(sleep_ns, _):
        clock.ns += sleep_ns
        left_ns = hold_ns - clock.ns % (2 * hold_ns)
        were_held.append(left_ns > 0)
        clock.ns += max(left_ns, 0)
        sampler._stopping = len(were_held) == 3000
        return []

    reader = SimpleNamespace(find_state=int, sleep_and_read=sleep_and_read)
    monkeypatch.setattr(host_sampler, "get_frame_reader", lambda: reader)
    monkeypatch.setattr(host_sampler, "time", SimpleNamespace(monotonic_ns=lambda: clock.ns))
    sampler = HostSampler(lambda: clock.ns)
    sampler.start()
    sampler._ended.wait()
    weights_ns = np.diff(sampler.read(0).due_times_ns, prepend=0)
    assert weights_ns[were_held].sum() / clock.ns == pytest.approx(0.5, abs=0.03)


def test_memory_that_is_no_threads_state_gives_no_frames():
    reader = get_frame_reader()
    pointing_nowhere = (ctypes.c_size_t * 32)(*itertools.repeat(8, 32))
    for state in reader.find_state(2**63 + 1), 8, ctypes.addressof(pointing_nowhere):
        assert reader.sleep_and_read(0, state) == []
    assert reader.sleep_and_read(0, reader.find_state(threading.get_ident()))[1][0] == id(sys._getframe().f_code)


def test_sampling_does_not_deadlock_while_garbage_is_collected():
    """Freeing a `threading.local` takes the lock that Python 3.11 holds while it lists the threads' frames."""
    code = """if True:
        import gc, threading, time
        from workbench.recorder import host_sampler
        host_sampler.PERIOD_S = 5e-5
        sampler = host_sampler.HostSampler(time.monotonic_ns)
        sampler.start()
        gc.set_threshold(5)
        def make_garbage():
            cycle = [threading.local()]
            cycle.append(cycle)
        while len(sampler.times_ns) < 1000:
            make_garbage()
        sampler.stop()
        print(gc.isenabled())
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60).stdout == b"True\n"
