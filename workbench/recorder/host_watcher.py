"""Watches the host during a run: samples its lines, and has CUPTI record its driver calls and NVTX ranges."""

import contextlib
import dataclasses
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from workbench.devices.gpu.cupti import Tracer
from workbench.devices.gpu.driver_calls import CALLBACK_IDS, DriverCall
from workbench.measure.call_choice import TracedKernel
from workbench.measure.host_profile import add_host_profile
from workbench.measure.host_time import HostSite
from workbench.measure.spans import Spans
from workbench.measure.trace import KernelKey, Trace
from workbench.model.profile import Run
from workbench.recorder.auto_tuners import TuningLog, log_tuning
from workbench.recorder.host_sampler import HostSampler
from workbench.recorder.host_sites import NOWHERE
from workbench.system.stacks import list_threads, read_stack

# In a loop of tiny launches, the host is the limit and all watching slows it. So if a program launches this fast, it is
# sampled less often, and its launch calls are recorded only for NVTX ranges.
FAST_LAUNCHES_PER_S = 4000
RATE_LAUNCHES, RATE_S = 1000, 1.0  # the rate is worked out anew after so many launches, or so long


class HostWatcher:
    """Gathers one run's host samples and launching lines, and adds them to its results."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.sampler = tracer, HostSampler(tracer.now_ns)
        self._launch_sites: dict[KernelKey, list[HostSite]] = defaultdict(list)
        self._tuning = TuningLog(tracer.now_ns, [])
        self._ranges_before = tracer.range_count
        self._last_count = tracer.kernel_count, time.monotonic()
        self._traces_launches = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the host inside this context."""
        pid = os.getpid()
        self.tracer.trace_ranges()
        self.tracer.trace_calls(CALLBACK_IDS, on=True)
        self.sampler.start(self._adapt_to_launch_rate)
        try:
            with log_tuning(self._tuning):
                yield
        finally:
            if os.getpid() == pid:  # a forked child has no sampling thread
                self.sampler.stop()
                self.tracer.is_sparing = False
                self.tracer.trace_calls(CALLBACK_IDS, on=False)

    def _adapt_to_launch_rate(self) -> None:
        """Watch less closely while the program launches very fast."""
        count, now_s = self.tracer.kernel_count, time.monotonic()
        launches, elapsed_s = count - self._last_count[0], now_s - self._last_count[1]
        if launches >= RATE_LAUNCHES or elapsed_s >= RATE_S:
            self.sampler.is_sparing = self.tracer.is_sparing = launches > FAST_LAUNCHES_PER_S * elapsed_s
            self._last_count = count, now_s
        are_needed = not self.sampler.is_sparing or self.tracer.range_count > self._ranges_before
        if are_needed != self._traces_launches:
            self._traces_launches = are_needed
            self.tracer.trace_calls([DriverCall.LAUNCH], on=are_needed)

    def note_launch(self, kernel: KernelKey) -> None:
        """Note the line from which a kernel is being launched.

        PyTorch launches a backward pass from a thread of its own, for the thread that waits in `backward`.
        """
        site = self.sampler.finder.find_own_site()
        if site is NOWHERE and "torch" in sys.modules:
            stacks = map(read_stack, list_threads())
            waiting = [stack for stack in stacks if stack and "/torch/autograd/" in stack[0][0].co_filename]
            site = self.sampler.finder.find_site(waiting[0]) if len(waiting) == 1 else site
        self._launch_sites[kernel].append(site)

    def add_results(self, run: Run, trace: Trace, kernels: list[TracedKernel]) -> tuple[Run, list[TracedKernel]]:
        """Return a finished run with the host's figures, and its kernels with the lines that launched them."""
        names = [entry for entry, _ in trace.kernels]
        sites = {trace.kernels[key].id: found for key, found in self._launch_sites.items() if key in trace.kernels}
        tuning = Spans.merge(*(np.array(self._tuning.spans_ns).reshape(-1, 2) - trace.started_ns).T)
        run, lines = add_host_profile(run, trace, self.sampler.read(trace.started_ns), names, sites, tuning)
        return run, [dataclasses.replace(item, launched_from=lines.get(item.traced.id, ())) for item in kernels]
