"""Runs the experiments on a run's kernels, and reports their figures: all when the run ends, and more on request."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from workbench.measure.experiments.ceilings import measure_ceilings
from workbench.measure.experiments.ncu import add_hardware_counters
from workbench.measure.experiments.regions.locating import describe_regions_not_found
from workbench.measure.experiments.replay_time import resample_replay
from workbench.measure.pipeline import EXPERIMENTS, prepare_experiments, run_experiments
from workbench.measure.profiler import ExperimentInputs, ExperimentSpec, KernelProfiler
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError, UsageError
from workbench.model.profile import Run
from workbench.protocol.messages import Event, Health, KernelChanged, Probe, Progress, RunChanged, Settings


class ExperimentRunner:
    """Takes kernels through `pipeline.EXPERIMENTS`, and tells the session what each has found."""

    def __init__(self, settings: Settings, timer: Timer | None, send: Callable[[Event], None]) -> None:
        self.settings, self.timer, self.send = settings, timer, send
        self.replaying: KernelProfiler | None = None  # to be blamed for a fault or a hang
        self.had_tolerated_fault = False  # whether the GPU has faulted in a way that fails no run
        self._at_risk: tuple[Run, Sequence[KernelProfiler]] | None = None  # while replays that may fault are made

    def analyse(self, run: Run, profilers: list[KernelProfiler], pauses: bool) -> Iterator[None]:
        """Make every experiment on a run that has ended. Sends each kernel's updates, and then the finished run.

        If it `pauses`, it yields between stages, and whenever a stage's builds have been started.
        """
        safe = [profiler for profiler in profilers if not (profiler.replay and profiler.replay.may_fault)]
        disturbances: list[str] = []
        if pauses:
            yield from self._run_stages_in_steps(run, safe, disturbances)
        else:
            self._run_stages(run, safe)
        not_found = describe_regions_not_found(self.settings.regions, [profiler.kernel for profiler in profilers])
        run = replace(run, notes=(*run.notes, *not_found))
        if timer := self.timer:
            disturbances += _describe_disturbances(self._report_health(timer))
            run = replace(run, notes=(*run.notes, *dict.fromkeys(disturbances)), disturbed=bool(disturbances))
            if profilers and timer.has_real_clock and run.device.card == timer.gpu.info.card:
                with contextlib.suppress(DeviceError):  # the server reports a fault
                    run = replace(run, device=replace(run.device, ceilings=measure_ceilings(timer)))
        # Replays that may fault come last, so that a fault or a hang costs only their own figures.
        self._at_risk = run, profilers
        try:
            self._run_stages(run, [profiler for profiler in profilers if profiler not in safe])
        except DeviceError:
            self.tolerate_fault("faulted")
            return
        finally:
            self._at_risk = None
        if self.settings.hardware:
            self.send(Progress(f"reading hardware counters for {run.name}"))
            add_hardware_counters(profilers)
        self.send(RunChanged(replace(run, kernels=tuple(profiler.kernel for profiler in profilers))))

    def tolerate_fault(self, event: str) -> bool:
        """If the replay that faulted or hung has `may_fault`, finish the run without its remaining figures.

        Return whether it did so. Any other fault fails the run.
        """
        if not self._at_risk:
            return False
        run, profilers = self._at_risk
        self.had_tolerated_fault = True
        name = self.replaying.kernel.name if self.replaying else "a kernel"
        reason = f"the replay of {name} {event}, so it needs memory that gpuwb could not copy"
        if self.replaying and "replay" in self.replaying.kernel.missing:  # where the driver's words say less
            self.replaying.update(missing=self.replaying.kernel.missing | {"replay": reason})
        hardware = ["hardware"] if self.settings.hardware else []
        for profiler in profilers:
            profiler.replay = None
            profiler.mark_missing(reason, *profiler.kernel.pending, *hardware)
        self.send(RunChanged(replace(run, kernels=tuple(profiler.kernel for profiler in profilers))))
        return True

    def sample(self, runs: Mapping[str, Sequence[KernelProfiler]]) -> None:
        """Add a few timing samples to the kernels of each run, for a live screen."""
        if not self.timer:
            return
        for run_id, profilers in runs.items():
            for profiler in profilers:
                self.replaying = profiler
                if profiler.replay:
                    with profiler.replay.launch.borrowed():
                        resample_replay(profiler, self.timer)
                self.send(KernelChanged(run_id, profiler.kernel))
        self._report_health(self.timer)

    def probe(self, request: Probe, profilers: Sequence[KernelProfiler]) -> None:
        """Try the what-ifs and time the regions that the user has asked for on one kernel."""
        profiler = self.replaying = next((each for each in profilers if each.kernel.id == request.kernel_id), None)
        if profiler is None or profiler.replay is None:
            raise UsageError("gpuwb holds no launch of this kernel to try that on")
        inputs = ExperimentInputs(self.timer, request.changes, request.regions, marked_regions=False)
        with profiler.replay.launch.borrowed():
            run_experiments(profiler, inputs, *(spec.name for spec in EXPERIMENTS if spec.on_request))
        self.send(KernelChanged(request.run_id, profiler.kernel))

    def _run_stages(self, run: Run, profilers: Sequence[KernelProfiler]) -> None:
        """Run every stage, and start each build as soon as it can be."""
        for stage, specs in self._list_stages():
            if any(spec.prepare for spec in specs):
                prepare_experiments(profilers)
            self._run_stage(stage, specs, run, profilers)
        self.replaying = None

    def _run_stages_in_steps(
        self, run: Run, profilers: Sequence[KernelProfiler], disturbances: list[str]
    ) -> Iterator[None]:
        """Run every stage, with only its own builds. Stages may be far apart, so each adds to `disturbances`."""
        for number, (stage, specs) in enumerate(self._list_stages()):
            if number:
                yield
            if any(spec.prepare for spec in specs):
                self.send(Progress(f"{stage} {run.name}"))
                for spec, profiler in itertools.product(specs, profilers):
                    profiler.prepare(spec)
                yield
            self._run_stage(stage, specs, run, profilers)
            if self.timer and any(spec.needs_timer for spec in specs):
                disturbances += _describe_disturbances(self._report_health(self.timer))
        self.replaying = None

    def _list_stages(self) -> Iterator[tuple[str, list[ExperimentSpec]]]:
        """List each stage with its experiments. Without a timer, those that need one are already missing."""
        for stage, specs in itertools.groupby(EXPERIMENTS, key=lambda spec: spec.stage):
            yield stage, [spec for spec in specs if self.timer or not spec.needs_timer]

    def _run_stage(
        self, stage: str, specs: Sequence[ExperimentSpec], run: Run, profilers: Sequence[KernelProfiler]
    ) -> None:
        """Take each kernel through one stage's experiments, while compilers work on the later kernels."""
        inputs = ExperimentInputs(self.timer, self.settings.changes, self.settings.regions)
        for profiler in profilers:
            if not specs or not profiler.replay:
                continue
            self.replaying = profiler
            self.send(Progress(f"{stage} {profiler.kernel.name} in {run.name}"))
            with profiler.replay.launch.borrowed():
                for spec in specs:
                    run_experiments(profiler, inputs, spec.name)
                    if spec.then_send:
                        code = profiler.code() if spec.then_send == "figures and code" else {}
                        self.send(KernelChanged(run.id, profiler.kernel, code))

    def _report_health(self, timer: Timer) -> Health:
        """Read the GPU's clock, other users and throttling, and send them to the session."""
        health = Health(timer.monitor.clock_mhz(), timer.monitor.other_processes(), timer.monitor.throttled())
        self.send(health)
        return health


def _describe_disturbances(health: Health) -> list[str]:
    notes = []
    if health.throttled:
        notes.append(f"The GPU was throttled ({health.throttled}), so these times may be long.")
    if health.other_processes:
        notes.append("Another process was using the GPU, so these times may be long.")
    return notes
