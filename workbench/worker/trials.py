"""The worker's part in a search: it checks and times one configuration at a time, and at the end the finalists."""

import contextlib
import resource
import statistics
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from workbench.analysis.compare.ratio import is_steady
from workbench.analysis.statistics import PRECISION
from workbench.devices.gpu.lock import GpuLock, sharing_gpu
from workbench.devices.interface import Device, Loaded
from workbench.measure.experiments.what_if import build_with, built, suggested
from workbench.measure.interleaved import Sampler, WeightedReplays, sample_replays, sample_reruns, time_interleaved
from workbench.measure.timing import Timer
from workbench.measure.verify import Outputs, compare_outputs
from workbench.model.changes import MOST_REGISTERS
from workbench.model.errors import Unsupported, WorkbenchError
from workbench.model.profile import Cache, Change, Search, Trial
from workbench.model.study import Params
from workbench.protocol.messages import TrialResults, Try
from workbench.system.host_memory import usable_host_bytes
from workbench.worker import compare
from workbench.worker.compare import RetainedRun

LOSER = 1.15  # times the best so far
WORTH_CAPS = 1.5  # likewise
LIMIT_S = 0.02
CONTEXT_BYTES = 2**30
UNREPEATABLE = "its results change from run to run, so seed its random inputs or raise the study's tolerance"


class TrialRunner:
    """`record` runs the study, and raises if that fails."""

    def __init__(
        self, device: Device, timer: Timer | None, record: Callable[[Params, GpuLock | None], RetainedRun]
    ) -> None:
        self.device, self.timer, self.record = device, timer, record
        self.turns = GpuLock(device.info.card) if timer else None
        self._expected: Outputs | None = None

    def trial(self, request: Try) -> TrialResults:
        search, point = request.search, request.point
        is_start = point == search.start
        self._expect(search, repeat=not is_start)
        held = self._record(search, point)
        trial = replace(self._verdict(held), point=point)
        if trial.outcome == "wrong" and is_start:
            raise WorkbenchError(f"{UNREPEATABLE}. {trial.reason}")
        if trial.outcome == "wrong" or not self.timer or not self.turns:
            return TrialResults(trials=(trial,), room=self._room(held) if is_start else 0)
        for row in held.replayable:
            assert row.subject
            row.subject.carried  # noqa: B018  (it reads the PTX, which nobody need wait for)
        with self.turns.alone():
            if search.cache is None or not held.adds_up:  # the others may have disturbed its trace
                held.rows.clear()
                held = self._record(search, point)
            cache = search.cache or self._cache(held)
            sampler = sample_replays(self.timer, [held.legs(self.timer)], cache) if held.adds_up else None
            trials = [self._timed(trial, held, sampler, request.best_ns)]
        if sampler and (trials[0].time_ns or 0) < WORTH_CAPS * request.best_ns:
            for cap, legs in self._capped(held, self._caps(held)):
                with self.turns.alone():
                    timed = self._timed(trial, held, sample_replays(self.timer, [legs], cache), request.best_ns)
                trials.append(
                    replace(timed, max_registers=cap, capped=held.largest.kernel.name if held.largest else "")
                )
        return TrialResults(trials=tuple(trials), cache=cache, room=self._room(held) if is_start else 0)

    def final(self, search: Search, trials: Sequence[Trial]) -> TrialResults:
        """A contender whose results are wrong this time comes back as such."""
        assert self.timer and self.turns
        self._expect(search)
        with self.turns.alone():
            held = {point: self._record(search, point) for point in dict.fromkeys(trial.point for trial in trials)}
            checked = [replace(self._verdict(item), point=point) for point, item in held.items()]
            wrong = {trial.point: trial for trial in checked if trial.outcome == "wrong"}
            if search.start in wrong:
                raise WorkbenchError(f"the starting point failed: {UNREPEATABLE}")
            trials = [trial for trial in trials if trial.point not in wrong]
            if all(held[trial.point].adds_up for trial in trials):
                legs = {trial: self._legs(held[trial.point], trial.max_registers) for trial in trials}
                trials = [trial for trial in trials if legs[trial]]
                sampler = sample_replays(self.timer, [legs[trial] for trial in trials], search.cache or "cold")
            else:  # a cap cannot be tried in a whole run
                trials = list({trial.point: replace(trial, max_registers=None, capped="") for trial in trials}.values())
                sampler = sample_reruns([again for trial in trials if (again := held[trial.point].again)])
            found = zip(trials, time_interleaved(sampler, compare.PRECISION, compare.LIMIT_S), strict=True)
        timed = (replace(trial, outcome="timed", time_ns=statistics.median(ns), samples_ns=ns) for trial, ns in found)
        return TrialResults(trials=(*timed, *wrong.values()))

    def _expect(self, search: Search, repeat: bool = True) -> None:
        """Run the starting point, for the results that every configuration must give, itself included.

        It must run twice before any other does, since only a second call shows `Isolation` which of the arrays that
        the study keeps are outputs.
        """
        if self._expected is None:
            self._expected = self._results(self._record(search, search.start))
            if repeat:
                self._record(search, search.start)

    def _record(self, search: Search, point: tuple[int, ...]) -> RetainedRun:
        held = self.record(search.problem | search.options(point), self.turns)
        if not held.rows:
            raise WorkbenchError("it launched no kernel")
        return held

    def _results(self, held: RetainedRun) -> Outputs:
        with sharing_gpu(None if held.returned else self.turns):  # its kernels have to be replayed
            return held.results()

    def _verdict(self, held: RetainedRun) -> Trial:
        assert self._expected
        found = compare_outputs(self._expected, self._results(held), held.tolerance)
        reason = found.sentence if found.verdict in ("differ", "unknown") else ""
        return Trial((), "wrong" if found.verdict == "differ" else "checked", reason=reason)

    def _cache(self, held: RetainedRun) -> Cache:
        """The state that is nearer the starting point's trace, for every configuration."""
        if (row := held.largest) and self.timer:
            row.time(self.timer)
        return (row and row.kernel.cache) or "cold"

    def _timed(self, trial: Trial, held: RetainedRun, sampler: Sampler | None, best_ns: float) -> Trial:
        """Where replays cannot stand for the run, its one trace has to do until the final."""
        samples_ns = (
            time_interleaved(sampler, PRECISION, LIMIT_S, LOSER * best_ns)[0] if sampler else [held.run.busy_ns or 0]
        )
        if not min(samples_ns):
            raise WorkbenchError("none of its kernels ran on this GPU")
        outcome = "dropped" if min(samples_ns) > LOSER * best_ns else "timed"
        calls = sum(kernel.calls for kernel in held.run.kernels)
        return replace(trial, outcome=outcome, time_ns=statistics.median(samples_ns), calls=calls)

    def _caps(self, held: RetainedRun) -> list[int]:
        """For its largest kernel: the cap that lets one more block fit, and the highest, which frees the compiler."""
        changes = suggested(held.largest.kernel, self.device.info) if held.largest else ()
        return [*{change.max_registers for change in changes if change.max_registers} | {MOST_REGISTERS}]

    def _capped(self, held: RetainedRun, caps: Sequence[int]) -> Iterator[tuple[int, WeightedReplays]]:
        """Without the caps that change nothing, or with which the kernel cannot be launched."""
        row, timer = held.largest, self.timer
        if not (row and row.subject and row.kernel.resources and is_steady(row.kernel) and timer):
            return
        builds = {}
        with contextlib.suppress(Unsupported):
            builds = {cap: build_with(row.subject, Change(max_registers=cap)) for cap in caps}
        for cap, build in builds.items():
            found = built(row.kernel, self.device.info, Change(max_registers=cap), build)
            if found.resources and not found.refusal and found.resources.registers != row.kernel.resources.registers:
                kernel: Loaded = build.result()
                start = timer.gpu.prepare(kernel, row.subject.captured.shape, row.subject.launch.params)
                legs = held.legs(timer)
                yield cap, [(leg._replace(start=start) if leg.subject is row.subject else leg, n) for leg, n in legs]

    def _legs(self, held: RetainedRun, cap: int | None) -> WeightedReplays:
        assert self.timer
        return next(self._capped(held, [cap]), (cap, ()))[1] if cap else held.legs(self.timer)

    def _room(self, held: RetainedRun) -> int:
        """How many more workers like this one would fit, with memory to spare."""
        on_host = usable_host_bytes() // (2 * 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss) - 1
        return max(0, min(on_host, self.device.free_bytes() // (2 * CONTEXT_BYTES + 4 * held.held_bytes)))
