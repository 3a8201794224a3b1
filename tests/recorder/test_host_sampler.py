"""The sampler finds the line that holds the GIL, and gives it its share of the time."""

import collections
import ctypes
import itertools
import linecache
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.waiting import wait_until
from workbench.recorder import host_sampler
from workbench.recorder.frame_copier import MOST_FRAMES, MOST_READINGS
from workbench.recorder.frame_reader import FrameReader
from workbench.recorder.host_sampler import HostSampler
from workbench.system.threads import start_hidden_thread

HOLD_US, STEPS = 20_000, 15
MODULE_CODE = sys._getframe().f_code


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
    may_go = threading.Lock()

    def work():
        with may_go:  # or the main thread would wait for the GIL on the line that starts this one
            before_a_function()
            before_a_function()

    thread = threading.Thread(target=work)
    with may_go:
        thread.start()
    thread.join()


def between_waits_for_a_pool():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(STEPS):
            future = pool.submit(lambda: time.sleep(HOLD_US / 2e6))
            found = HOLD_US * 2 in slow  # costly
            future.result(found + 60)


def after_a_short_operator():
    for _ in range(STEPS):
        found = HOLD_US // 2 in slow
        found = HOLD_US * 2 in slow  # costly
        do_nothing(found)


def before_a_short_call():
    for _ in range(STEPS // 5):
        found = HOLD_US * 10 in slow  # costly
        Slow.__contains__(HOLD_US + found)


def sample_script(function):
    """Sample a function of this file, and return each site's time."""
    sampler = HostSampler(time.monotonic_ns)
    sampler.finder.find_site([(MODULE_CODE, 0)])  # which is on every stack of a script
    sampler.start()
    wait_until(lambda: sampler.samples.times_ns)  # its threads need the GIL to start
    started_ns = time.monotonic_ns()
    function()
    sampler.stop()
    samples, times_ns = sampler.read(started_ns), collections.Counter()
    for number, time_ns in zip(samples.site_numbers, samples.times_ns - samples.starts_ns, strict=True):
        times_ns[samples.sites[number]] += time_ns
    return times_ns


def is_costly(site):
    return linecache.getline(site.file, site.line).endswith("# costly\n")


@pytest.mark.parametrize(
    "function",
    [
        before_a_function,
        before_a_builtin,
        before_the_end_of_a_loop,
        at_the_end_of_a_function,
        at_the_end_of_a_library,
        before_a_launch,
        after_a_short_operator,
        before_a_short_call,
        in_a_generator,
        in_a_joined_thread,
        between_waits_for_a_pool,
    ],
)
def test_an_operator_that_holds_the_gil_is_charged_to_its_own_line(function):
    [(site, _)] = sample_script(function).most_common(1)
    assert is_costly(site)
    assert site.call == "python"


def test_a_line_keeps_its_time_if_the_gil_is_held_for_more_readings_than_can_wait(monkeypatch):
    def hold_twice():
        found = 1_000_000 in slow  # costly
        found = 200_000 in slow
        do_nothing(found)

    monkeypatch.setattr(host_sampler, "PERIOD_S", 0.5 / MOST_READINGS)
    (first, _), (second, _) = sample_script(hold_twice).most_common(2)
    assert is_costly(first)
    assert second.line == first.line + 1


def test_a_launch_of_microseconds_is_not_charged_to_the_next_line():
    names = {}
    source = "def launch(depth):\n    return launch(depth - 1) if depth else sum(range(200))"
    exec(compile(source, "/site-packages/numba/cuda/dispatcher.py", "exec"), names)

    def alternate():
        end_s = time.monotonic() + 1
        while time.monotonic() < end_s:
            names["launch"](11)  # costly
            for _ in range(300):
                pass

    launches_ns = collections.Counter()
    for site, time_ns in sample_script(alternate).items():
        launches_ns[is_costly(site)] += time_ns * (site.call == "launch")
    assert launches_ns[True] > 3 * launches_ns[False]


def test_a_stack_too_deep_to_read_is_charged_to_the_line_that_called_it():
    names = {"time": time}
    source = "def descend(depth):\n    return descend(depth - 1) if depth else time.sleep(0.3)"
    exec(compile(source, "/site-packages/deep.py", "exec"), names)

    def call_it():
        names["descend"](2 * MOST_FRAMES)  # costly

    assert is_costly(sample_script(call_it).most_common(1)[0][0])


def test_a_thread_that_has_not_started_is_not_taken_for_its_creator():
    reader, api = FrameReader(1), ctypes.pythonapi
    own = ctypes.PYFUNCTYPE(ctypes.c_size_t)(("PyThreadState_Get", api))()
    for _ in range(100):
        ended = start_hidden_thread(do_nothing)
        assert reader.find_state(threading.get_ident()) == own
        ended.wait()
    assert reader.find_state(2**63 + 1) == 0


def test_memory_that_is_no_threads_state_gives_no_frames():
    pointing_nowhere = (ctypes.c_size_t * 32)(*itertools.repeat(8, 32))
    for state in 0, 8, ctypes.addressof(pointing_nowhere):
        reader = FrameReader(0.001)
        reader.follow(state)
        ended = start_hidden_thread(reader.run)
        reader.wait()
        reader.stop()
        ended.wait()
        assert {reading.other.depth for reading in reader.take()} == {0}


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
        while len(sampler.samples.times_ns) < 1000:
            make_garbage()
        sampler.stop()
        print(gc.isenabled())
    """
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=60).stdout == b"True\n"


def test_a_sparing_sampler_takes_the_gil_for_several_samples_at_once():
    sampler = HostSampler(time.monotonic_ns)
    sampler.is_sparing = True
    sampler.start()
    wait_until(lambda: len(sampler.samples.times_ns) >= 18)
    sampler.stop()
    samples = sampler.read(0)
    assert len(samples.stacks.times_ns) < 0.75 * len(samples.times_ns)


def test_an_array_is_freed_as_soon_as_the_program_deletes_it():
    def use(array, depth):
        if depth:
            return use(array, depth - 1)
        time.sleep(0.002)
        return sum(number for number in range(2000))

    def use_and_delete():
        for _ in range(200):
            reference = weakref.ref(array := np.empty(1))
            use(array, 15)
            del array
            assert reference() is None

    sample_script(use_and_delete)
