"""The experiments on a run's launches: all of them when it ends, and then those that are asked for."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from workbench.measure.experiments.ceilings import ceilings
from workbench.measure.experiments.regions.locating import regions_not_found
from workbench.measure.profiler import KernelProfiler
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError, UsageError
from workbench.model.profile import Run
from workbench.protocol.messages import Event, Health, KernelChanged, Probe, Progress, RunChanged, Settings


class Experiments:
    def __init__(self, settings: Settings, timer: Timer | None, send: Callable[[Event], None]) -> None:
        self.settings, self.timer, self.send = settings, timer, send
        self.replaying: KernelProfiler | None = None  # to be blamed for a fault or a hang

    def analyse(self, run: Run, rows: list[KernelProfiler]) -> Iterator[Event]:
        """The quickest figures come first."""
        timer = self.timer

        def each(verb: str) -> Iterator[KernelProfiler]:
            for row in rows:
                if row.subject:
                    self.replaying = row
                    self.send(Progress(f"{verb} {row.kernel.name} in {run.name}"))
                    with row.subject.launch.borrowed():
                        yield row

        if timer:
            for row in each("timing"):
                row.time(timer)
                yield KernelChanged(run.id, row.kernel)
        for row in rows:
            row.prepare()
        for row in each("analysing"):
            row.count()
            yield _with_code(run, row)
            if timer:
                row.ablate(timer)
                row.watch_warps(timer)
                yield KernelChanged(run.id, row.kernel)
        for row in each("disassembling"):
            row.disassemble()
            row.what_if(self.settings.changes, timer)
            row.time_regions(self.settings.regions, timer)
            yield _with_code(run, row)
        self.replaying = None
        run = replace(run, notes=(*run.notes, *regions_not_found(self.settings.regions, [row.kernel for row in rows])))
        if timer:
            crowding = _crowding(self._health(timer))
            run = replace(run, notes=run.notes + crowding, disturbed=bool(crowding))
            if rows and timer.has_real_clock and run.device.card == timer.gpu.info.card:
                with contextlib.suppress(DeviceError):  # the server reports a fault
                    run = replace(run, device=replace(run.device, ceilings=ceilings(timer)))
        if self.settings.hardware:
            yield Progress(f"reading hardware counters for {run.name}")
            KernelProfiler.add_hardware_counters(rows)
        yield RunChanged(replace(run, kernels=tuple(row.kernel for row in rows)))

    def sample(self, runs: Mapping[str, Sequence[KernelProfiler]]) -> None:
        if not self.timer:
            return
        for run_id, rows in runs.items():
            for row in rows:
                self.replaying = row
                with row.subject.launch.borrowed() if row.subject else contextlib.nullcontext():
                    row.resample(self.timer)
                self.send(KernelChanged(run_id, row.kernel))
        self._health(self.timer)

    def probe(self, request: Probe, rows: Sequence[KernelProfiler]) -> None:
        row = self.replaying = next((row for row in rows if row.kernel.id == request.kernel_id), None)
        if row is None or row.subject is None:
            raise UsageError("gpuwb holds no launch of this kernel to try that on")
        with row.subject.launch.borrowed():
            row.what_if(request.changes, self.timer)
            row.time_regions(request.regions, self.timer, marked=False)
        self.send(KernelChanged(request.run_id, row.kernel))

    def _health(self, timer: Timer) -> Health:
        health = Health(timer.monitor.clock_mhz(), timer.monitor.other_processes(), timer.monitor.throttled())
        self.send(health)
        return health


def _with_code(run: Run, row: KernelProfiler) -> KernelChanged:
    code = row.code()
    return KernelChanged(run.id, row.kernel, code)


def _crowding(health: Health) -> tuple[str, ...]:
    notes = [f"The GPU was throttled ({health.throttled}), so these times may be long."] * bool(health.throttled)
    return (*notes, *["Another process was using the GPU, so these times may be long."] * bool(health.other_processes))
