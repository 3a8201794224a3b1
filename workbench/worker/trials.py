"""The worker's part in a search: it checks and times one configuration at a time, and at the end the finalists."""

import dataclasses
import resource
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from workbench.analysis.bugs import find_added_bugs, summarise_bug
from workbench.analysis.compare.ratio import is_steady
from workbench.analysis.statistics import PRECISION
from workbench.devices.gpu.lock import GpuLock, sharing_gpu
from workbench.devices.interface import Device
from workbench.measure.experiments.what_if import suggest_changes
from workbench.measure.pipeline import run_experiments
from workbench.measure.profiler import ExperimentInputs
from workbench.measure.sampling import COMPARING
from workbench.measure.timing import Timer
from workbench.measure.variants import ExpectedOutputs, Rebuild, TimingPlan, WorkVariant, try_variants
from workbench.measure.verify import Outputs
from workbench.model.changes import MOST_REGISTERS
from workbench.model.errors import Unsupported, WorkbenchError
from workbench.model.profile import Bug, Cache, Change, Search, Trial
from workbench.model.study import Params
from workbench.protocol.messages import TrialResults, Try
from workbench.system.host_memory import usable_host_bytes
from workbench.worker.compare import RetainedRun, choose_cache

DROP_RATIO = 1.15  # a configuration that always takes this many times the best so far is dropped
CAP_RATIO = 1.5  # register caps are tried on one that is within this many times the best
SCREENING = dataclasses.replace(COMPARING, precision=PRECISION, limit_s=0.02)
CONTEXT_BYTES = 2**30
UNREPEATABLE = "its results change from run to run, so seed its random inputs or raise the study's tolerance"


class TrialRunner:
    """Checks and times the configurations of one search. `record` runs the study, and raises if that fails.

    `find_bugs` runs it with checks, which on a GPU is far slower. So a configuration that is dropped is not checked.
    """

    def __init__(
        self,
        device: Device,
        timer: Timer | None,
        record: Callable[[Params, GpuLock | None], RetainedRun],
        find_bugs: Callable[[Params], Sequence[Bug]],
    ) -> None:
        self.device, self.timer, self.record, self.find_bugs = device, timer, record, find_bugs
        self.gpu_lock = GpuLock(device.info.card) if timer else None
        self._expected: Outputs | None = None
        self._first_bugs: Sequence[Bug] | None = None  # those of the starting point

    def trial(self, request: Try) -> TrialResults:
        """Check one configuration and time it. If it is promising, time it with register caps too."""
        search, point, best_ns = request.search, request.point, request.best_ns
        is_start = point == search.start
        self._record_baseline(search, repeat=not is_start)
        retained = self._record(search, point)
        trial = self._check(retained, point)
        if trial.outcome == "wrong" and is_start:
            raise WorkbenchError(f"{UNREPEATABLE}. {trial.reason}")
        if trial.outcome != "wrong" and retained.run.is_checked:
            trial = self._refuse_added_bug(search, point, retained.run.bugs) or trial
        if trial.outcome == "wrong" or not self.timer or not self.gpu_lock:
            return TrialResults(trials=(trial,), room=self._count_room(retained) if is_start else 0)

        for profiler in retained.replayable:
            assert profiler.replay
            profiler.replay.carried  # noqa: B018  (it reads the PTX, which other workers need not wait for)
        with self.gpu_lock.alone():
            if search.cache is None or retained.weighted_replays is None:  # other workers may have disturbed its trace
                retained.profilers.clear()
                retained = self._record(search, point)
            cache = search.cache or self._measure_cache(retained)
            trials = [self._time(trial, retained, cache, best_ns)]

        if trials[0].outcome == "timed" and not is_start:
            with sharing_gpu(self.gpu_lock):
                bugs = self.find_bugs(search.problem | search.options(point))
            if refused := self._refuse_added_bug(search, point, bugs):
                return TrialResults(trials=(refused,), cache=cache)

        if retained.weighted_replays is not None and (trials[0].time_ns or 0) < CAP_RATIO * best_ns:
            for cap, rebuild in _build_with_caps(retained, self._choose_caps(retained)):
                with self.gpu_lock.alone():
                    timed = self._time(trial, retained, cache, best_ns, rebuild)
                trials.append(replace(timed, max_registers=cap, capped=rebuild.kernel.name))
        return TrialResults(trials=tuple(trials), cache=cache, room=self._count_room(retained) if is_start else 0)

    def final(self, search: Search, trials: Sequence[Trial]) -> TrialResults:
        """Check the finalists again and time them interleaved. One whose results are now wrong comes back as such."""
        assert self.timer and self.gpu_lock
        self._record_baseline(search)
        with self.gpu_lock.alone():
            runs = {point: self._record(search, point) for point in dict.fromkeys(trial.point for trial in trials)}
            checked = [self._check(retained, point) for point, retained in runs.items()]
            wrong = {trial.point: trial for trial in checked if trial.outcome == "wrong"}
            if search.start in wrong:
                raise WorkbenchError(f"the starting point failed: {UNREPEATABLE}")
            variants = _make_variants([trial for trial in trials if trial.point not in wrong], runs)
            plan = TimingPlan(self.timer, search.cache or "cold", COMPARING)
            results = try_variants(list(variants.values()), plan=plan)
        timed = [
            replace(trial, outcome="timed", time_ns=statistics.median(result.samples_ns), samples_ns=result.samples_ns)
            for trial, result in zip(variants, results, strict=True)
        ]
        return TrialResults(trials=(*timed, *wrong.values()))

    def _refuse_added_bug(self, search: Search, point: tuple[int, ...], bugs: Sequence[Bug]) -> Trial | None:
        """Return a wrong trial if a configuration has a bug that the starting point lacks, whatever its results."""
        if not bugs or point == search.start:
            return None
        if self._first_bugs is None:
            with sharing_gpu(self.gpu_lock):
                self._first_bugs = self.find_bugs(search.problem | search.options(search.start))
        added = find_added_bugs(self._first_bugs, bugs)
        return Trial(point, "wrong", reason=f"It adds a bug. {summarise_bug(added[0])}") if added else None

    def _record_baseline(self, search: Search, repeat: bool = True) -> None:
        """Run the starting point, for the results that every configuration must give, itself included.

        It must run twice before any other does, since only a second call shows `Isolation` which of the arrays that
        the study keeps are outputs.
        """
        if self._expected is None:
            self._expected = self._get_outputs(self._record(search, search.start))
            if repeat:
                self._record(search, search.start)

    def _record(self, search: Search, point: tuple[int, ...]) -> RetainedRun:
        """Run the study with one configuration."""
        retained = self.record(search.problem | search.options(point), self.gpu_lock)
        if not retained.profilers:
            raise WorkbenchError("it launched no kernel")
        for profiler in retained.profilers:  # here, a pointer that was not followed leads to the study's own memory
            if profiler.replay and profiler.replay.follows_stored_pointers:
                with sharing_gpu(self.gpu_lock):
                    run_experiments(profiler, ExperimentInputs(self.timer), "counting")
        return retained

    def _get_outputs(self, retained: RetainedRun) -> Outputs:
        """Get a run's results. If it returned none its kernels are replayed, which needs a share of the GPU."""
        with sharing_gpu(None if retained.returned else self.gpu_lock):
            return retained.get_outputs()

    def _check(self, retained: RetainedRun, point: tuple[int, ...]) -> Trial:
        """Verify a configuration's results. It is timed apart from this, since only timing needs the whole GPU."""
        assert self._expected
        variant = WorkVariant(outputs=lambda: self._get_outputs(retained))
        [result] = try_variants([variant], ExpectedOutputs(self._expected, retained.tolerance))
        assert result.agreement
        reason = result.agreement.sentence if result.agreement.verdict in ("differ", "unknown") else ""
        return Trial(point, "wrong" if result.is_wrong else "checked", reason=reason)

    def _measure_cache(self, retained: RetainedRun) -> Cache:
        """Find the cache state that is nearer the starting point's trace. Every configuration is then timed in it."""
        if retained.largest:
            run_experiments(retained.largest, ExperimentInputs(self.timer), "replay")
        return choose_cache(retained.largest)

    def _time(
        self, trial: Trial, retained: RetainedRun, cache: Cache, best_ns: float, rebuild: Rebuild | None = None
    ) -> Trial:
        """Time a configuration briefly. Where replays cannot stand for the run, its trace has to do until the final."""
        assert self.timer
        plan = TimingPlan(self.timer, cache, dataclasses.replace(SCREENING, hopeless_ns=DROP_RATIO * best_ns))
        [result] = try_variants([WorkVariant(retained.weighted_replays, rebuild=rebuild)], plan=plan)
        samples_ns = result.samples_ns or (retained.run.busy_ns or 0,)
        if not min(samples_ns):
            raise WorkbenchError("none of its kernels ran on this GPU")
        outcome = "dropped" if min(samples_ns) > DROP_RATIO * best_ns else "timed"
        calls = sum(kernel.calls for kernel in retained.run.kernels)
        return replace(trial, outcome=outcome, time_ns=statistics.median(samples_ns), calls=calls)

    def _choose_caps(self, retained: RetainedRun) -> set[int]:
        """Choose register caps for the largest kernel: the one that lets another block fit, and the highest."""
        changes = suggest_changes(retained.largest.kernel, self.device.info) if retained.largest else ()
        return {change.max_registers for change in changes if change.max_registers} | {MOST_REGISTERS}

    def _count_room(self, retained: RetainedRun) -> int:
        """Count how many more workers like this one would fit, with memory to spare."""
        peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        on_host = usable_host_bytes() // (2 * peak_bytes) - 1
        on_device = self.device.free_bytes() // (2 * CONTEXT_BYTES + 4 * retained.held_bytes)
        return max(0, min(on_host, on_device))


def _build_with_caps(retained: RetainedRun, caps: Iterable[int]) -> Iterator[tuple[int, Rebuild]]:
    """Rebuild a run's largest kernel with each cap, leaving out those that change nothing or cannot be launched."""
    profiler = retained.largest
    if not (profiler and profiler.replay and profiler.kernel.resources and is_steady(profiler.kernel)):
        return
    try:
        rebuilds = {
            cap: Rebuild.with_change(profiler.replay, profiler.kernel, Change(max_registers=cap)) for cap in caps
        }
    except Unsupported:
        return
    for cap, rebuild in rebuilds.items():
        built = rebuild.result
        if built.resources and not built.refusal and built.resources.registers != profiler.kernel.resources.registers:
            yield cap, rebuild


def _make_variants(trials: Sequence[Trial], runs: dict[tuple[int, ...], RetainedRun]) -> dict[Trial, WorkVariant]:
    """Say how each finalist is to be timed: all by replays if possible, and otherwise all by running the study."""
    if any(runs[trial.point].weighted_replays is None for trial in trials):
        # A cap cannot be tried in a whole run.
        uncapped = {trial.point: replace(trial, max_registers=None, capped="") for trial in trials}
        return {trial: WorkVariant(rerun=runs[point].rerun) for point, trial in uncapped.items()}
    variants = {}
    for trial in trials:
        retained = runs[trial.point]
        if trial.max_registers:
            for _, rebuild in _build_with_caps(retained, [trial.max_registers]):
                variants[trial] = WorkVariant(retained.weighted_replays, rebuild=rebuild)
        else:
            variants[trial] = WorkVariant(retained.weighted_replays)
    return variants
