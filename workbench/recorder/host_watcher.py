"""Watches the host during a run: samples its lines, and has CUPTI record its driver calls and NVTX ranges."""

import contextlib
import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator
from types import FrameType

from workbench.devices.gpu.cupti import Tracer
from workbench.devices.gpu.driver_calls import CALLBACK_IDS, DriverCall
from workbench.measure.call_choice import TracedKernel
from workbench.measure.host_profile import add_host_profile
from workbench.measure.host_time import HostSite
from workbench.measure.trace import KernelKey, Trace
from workbench.model.profile import Run
from workbench.recorder.host_sampler import HostSampler

# Recording the call of each launch slows a loop of tiny ones. By this many, samples have shown which lines launch, and
# only NVTX ranges still need the calls.
ENOUGH_LAUNCHES = 10_000


class HostWatcher:
    """Gathers one run's host samples and launching lines, and adds them to its results."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.sampler = tracer, HostSampler(tracer.now_ns)
        self._launch_sites: dict[KernelKey, set[HostSite]] = defaultdict(set)
        self._counts_before = tracer.launch_calls, tracer.range_count
        self._traces_launches = True

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the host inside this context."""
        pid = os.getpid()
        self.tracer.trace_ranges()
        self.tracer.trace_calls(CALLBACK_IDS, on=True)
        self.sampler.start(self._choose_calls)
        try:
            yield
        finally:
            if os.getpid() == pid:  # a forked child has no sampling thread
                self.sampler.stop()
                self.tracer.trace_calls(CALLBACK_IDS, on=False)

    def _choose_calls(self) -> None:
        """Record the calls of launches only while they are needed."""
        launches_before, ranges_before = self._counts_before
        has_ranges = self.tracer.range_count > ranges_before
        are_needed = has_ranges or self.tracer.launch_calls - launches_before < ENOUGH_LAUNCHES
        if are_needed != self._traces_launches:
            self._traces_launches = are_needed
            self.tracer.trace_calls([DriverCall.LAUNCH], on=are_needed)

    def note_launch(self, kernel: KernelKey, frame: FrameType) -> None:
        """Note the line from which a kernel is being launched."""
        self._launch_sites[kernel].add(self.sampler.find_site(frame))

    def add_results(self, run: Run, trace: Trace, kernels: list[TracedKernel]) -> tuple[Run, list[TracedKernel]]:
        """Return a finished run with the host's figures, and its kernels with the lines that launched them."""
        names = [entry for entry, _ in trace.kernels]
        sites = {trace.kernels[key].id: found for key, found in self._launch_sites.items() if key in trace.kernels}
        run, lines = add_host_profile(run, trace, self.sampler.read(trace.started_ns), names, sites)
        return run, [dataclasses.replace(item, launched_from=lines.get(item.traced.id, ())) for item in kernels]
