"""A worker whose GPU is the emulator with a made-up clock, so that what needs times can be tested without one.

A launch takes a nanosecond for each instruction that its threads run, with a little noise. Use the `clockwork` fixture.
A kernel that is loaded with CLOCKWORK_FAST_CAP as its register cap is replayed in half the time.
"""

import contextlib
import os
import random
import sys
import threading
import time

import numpy as np
from msgspec.structs import replace

from workbench.devices.emulator import Emulator
from workbench.devices.gpu.cupti import CALL, COPY, KERNEL
from workbench.measure import timing
from workbench.recorder.backend import Backend
from workbench.system import processes
from workbench.worker.__main__ import main


class Clockwork:
    """Stands for the GPU, its tracer and its monitor."""

    launches, uuid, has_context, is_exclusive = 0, "clockwork", True, False
    loading = threading.RLock()
    kernel_count, range_count, correlation, stopped_ns = 0, 0, 0, None

    def __init__(self, emulator):
        self.emulator, self.names, self.records, self.ahead_ns = emulator, [], [], 0
        self.entries, self.dropped, self.taken_over = {}, 0, False
        self.calls, self.markers, self.traces_calls = [], [], False
        self.fast = set()
        Clockwork.latest = self  # through which a program can spoil its own trace
        self.load_untimed, self.launch_untimed = emulator.load, emulator.launch
        emulator.load, emulator.launch = self.load, self.launch

    def __getattr__(self, name):
        return getattr(self.emulator, name)

    def load(self, ptx, entry, *rest, **options):
        kernel = self.load_untimed(ptx, entry, *rest, **options)
        self.entries[kernel] = entry
        if rest and str(rest[0]) == os.environ.get("CLOCKWORK_FAST_CAP"):
            self.fast.add(kernel)
        return kernel

    def launch(self, kernel, shape, params):
        """The clock stands still while the emulator works, and then jumps by the kernel's made-up time."""
        self.stopped_ns = self.now_ns()
        try:
            self.launch_untimed(kernel, shape, params)
        finally:
            self.ahead_ns, self.stopped_ns = self.stopped_ns - time.monotonic_ns(), None
        self.record(self.entries[kernel], shape, self.emulator.last_steps)

    def prepare(self, kernel, shape, params):
        """Only the first replay is really run."""
        steps = []

        def start():
            if not steps:
                self.launch_untimed(kernel, shape, params)
                steps.append(self.emulator.last_steps // (2 if kernel in self.fast else 1))
            self.record(self.entries[kernel], shape, *steps)

        return start

    def record(self, entry, shape, steps):
        if entry not in self.names:
            self.names.append(entry)
        record, time_ns = np.zeros(1, KERNEL), int((1000 + steps) * random.gauss(1, 0.002))
        record["name"], record["start"] = self.names.index(entry), self.now_ns()
        record["end"] = record["start"] + time_ns
        if shape:
            record["gridX"], record["blockX"] = shape.grid, shape.block
            record["dynamicSharedMemory"] = shape.dynamic_shared_bytes
        self.ahead_ns += time_ns
        record["correlationId"] = self.call_driver(307, record["start"][0])
        if not self.taken_over:
            self.records.append(record)

    def call_driver(self, callback_id, time_ns=None):
        """Record a driver call, and return its correlation id."""
        call, self.correlation = np.zeros(1, CALL), self.correlation + 1
        call["cbid"], call["correlationId"], call["threadId"] = (
            callback_id,
            self.correlation,
            threading.get_ident() % 2**32,
        )
        call["start"] = call["end"] = time_ns or self.now_ns()
        if self.traces_calls:
            self.calls.append(call.tobytes())
        return self.correlation

    def take_host_records(self):
        calls, markers, self.calls, self.markers = self.calls, self.markers, [], []
        return np.frombuffer(b"".join(calls), CALL), markers

    def now_ns(self):
        return self.stopped_ns or time.monotonic_ns() + self.ahead_ns

    def take(self, idle=True):
        records = [self.records.pop(0) for _ in range(len(self.records))]
        return np.frombuffer(b"".join(record.tobytes() for record in records), KERNEL), np.empty(0, COPY)

    hiding_copies = contextlib.nullcontext

    def clock_mhz(self):
        return self.info.clock_mhz

    def count_dropped(self):
        dropped, self.dropped = self.dropped, 0
        return dropped

    def nothing(self, *_):
        return None

    join_from_thread = make_current = is_busy = other_processes = throttled = prefer_shared = close = nothing
    trace_ranges = nothing

    def trace_calls(self, calls, on):
        self.traces_calls = on


# A sample taken inside a launch then names the program's line, and not this file.
Clockwork.launch.__code__ = Clockwork.launch.__code__.replace(co_filename="<clockwork>")


class Timer(timing.Timer):
    has_real_clock, device_id = False, 0

    def __init__(self, emulator):
        name = os.environ.get("CLOCKWORK_MODEL", "Clockwork")
        emulator.info = replace(emulator.info, name=name, emulated=False, card="clock")
        self.gpu = self.tracer = self.monitor = Clockwork(emulator)
        self._last_used_s, self._flush = 0, lambda: self.gpu.record("flush", None, 0)

    def is_tracing(self):
        return not self.tracer.taken_over


def open_backend(settings, progress):
    emulator = Emulator(settings.model, progress)
    return Backend(emulator, Timer(emulator))


if __name__ == "__main__":
    sys.argv[1:5] = []  # the options with which gpuwb starts Python
    if cores := os.environ.get("CLOCKWORK_CORES"):
        processes.count_cores = lambda: int(cores)
    main("tests.clockwork:open_backend")
