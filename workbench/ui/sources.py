"""Where the screen's profile comes from: a recording, or a session on one device. No two sources share a profile."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import Struct

from workbench.analysis.compare.inputs import CompareInputs
from workbench.model.changes import SUGGESTED, format_change
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Change, Kernel, Lines, Profile, ResultRef, Run
from workbench.model.recordings import RECORDED, recording
from workbench.model.selection import merge
from workbench.model.study import format_typed
from workbench.protocol.messages import Progress
from workbench.report.components.region import region_name
from workbench.session.jobs import (
    AnalyseJob,
    CompareJob,
    FixJob,
    InterleaveJob,
    Job,
    LessonJob,
    Overrides,
    RunJob,
    TargetJob,
    TuneJob,
    Workload,
)
from workbench.session.runner import JobResult, JobRunner
from workbench.session.schedule import (
    is_variant,
    list_next_steps,
    list_samples,
    list_variants,
    rank_job,
    start_with_defaults,
)
from workbench.session.session import Session
from workbench.ui.output_buffer import OutputBuffer
from workbench.ui.view import Status

_POLL_S = 0.1


class RecordedSource:
    """A saved profile, which is loaded when it is first shown."""

    name = "recordings"

    def __init__(self, load: Callable[[], Profile], compare_inputs: CompareInputs | None = None) -> None:
        self._load, self.compare_inputs = load, compare_inputs
        self.profile = Profile()
        self.targets: tuple[str, ...] = ()
        self.previous: Mapping[str, Run] = {}
        self.playhead = 0
        self.failure: str | None = None  # why it could not be loaded

    @classmethod
    def of_samples(cls, samples: Sequence[str] = RECORDED) -> "RecordedSource":
        """Make a source of the recordings that come with gpuwb."""
        return cls(lambda: merge(map(recording, samples)))

    def open(self) -> None:
        """Load the profile, or set `failure`."""
        try:
            self.profile = self._load()
        except WorkbenchError as error:
            self.failure = str(error)

    @property
    def status(self) -> Status:
        """What the screen shows besides the profile."""
        return Status(playhead=self.playhead, failure=self.failure, compare_inputs=self.compare_inputs)


class QueuedJob(Struct, frozen=True):
    """A job that is running or waiting to, and who asked for it."""

    job: Job
    edited: bool = False  # asked for on the screen, rather than on the command line

    @property
    def target(self) -> str:
        """The name of the job's target, as in `Run.target`, or "" if it runs none."""
        return self.job.name if isinstance(self.job, TargetJob | AnalyseJob) else ""

    @property
    def is_lesson_step(self) -> bool:
        """Whether a lesson asked for the job."""
        return isinstance(self.job, LessonJob)


class LiveSource:
    """Runs a workload's jobs and then those that the screen asks for, and keeps timing their kernels."""

    def __init__(self, name: str, workload: Workload, make_session: Callable[..., Session] = Session) -> None:
        self.name, self.compare_inputs = name, workload.compare_inputs
        self._original_jobs = {job.name: job for job in workload.target_jobs}
        self.targets = tuple(self._original_jobs)
        self.session = make_session(workload.settings, output=self._write_output, keep_live=True, has_screen=True)
        self.failure: str | None = None  # why the worker or its device could not start
        self.refusals: dict[str, WorkbenchError] = {}  # by target, why the command line's job could not be done
        self.watched: Sequence[str] | None = None  # runs to time in every round; None to time nothing
        self.selected_target = ""  # whose waiting runs are made first
        self.chosen_runs: Sequence[str] = ()  # selected or marked, and so analysed first
        self.trying: str | None = None  # the what-if or region that is being measured
        self._runner = JobRunner(self.session, workload)
        jobs = start_with_defaults(workload.jobs)
        self.session.coming_samples = list_samples(jobs)
        self._queue = [QueuedJob(job) for job in jobs]  # each stays first until it ends
        self._job_queued = asyncio.Event()
        self._running = self._stopping = False
        self._completed_targets: set[str] = set()  # whose latest job was neither refused, stopped nor cancelled
        self._unmatched_kernels: WorkbenchError | None = None
        self._current_output = OutputBuffer()
        self._outputs: dict[str, OutputBuffer] = {}  # by target, from its latest job

    @property
    def profile(self) -> Profile:
        """The results so far."""
        return self.session.profile

    @property
    def previous(self) -> Mapping[str, Run]:
        """The runs that were replaced by being made again, by id."""
        return self.session.previous

    @property
    def busy(self) -> bool:
        """Whether a job is running or waiting."""
        return bool(self._queue)

    @property
    def errors(self) -> list[WorkbenchError]:
        """Why the command line could not be obeyed."""
        errors = list(self.refusals.values())
        if self._unmatched_kernels:
            errors.append(self._unmatched_kernels)
        return errors

    @property
    def failed_runs(self) -> list[Run]:
        """The runs made here that failed, other than by being cancelled."""
        return self._runner.failed_runs

    @property
    def has_trials(self) -> bool:
        """Whether a search got past its starting point."""
        return any(len(search.trials) > 1 for search in self.profile.searches)

    @property
    def searching(self) -> bool:
        """Whether the current job is a search."""
        return self.busy and isinstance(self._queue[0].job, TuneJob)

    @property
    def fixing(self) -> bool:
        """Whether the current job tries fixes."""
        return self.busy and isinstance(self._queue[0].job, FixJob)

    @property
    def search_budget_s(self) -> float | None:
        """The command line's --budget, if it had one."""
        options = self._runner.workload.search_options
        return options.budget_s if options else None

    @property
    def status(self) -> Status:
        """What the screen shows besides the profile."""
        session, progress = self.session, None
        if self.busy:
            progress = session.progress or Progress("starting")
        executing = progress is not None and progress.executing
        trying_configurations = self.searching and any(search.state == "searching" for search in self.profile.searches)
        stoppable = trying_configurations if self.searching else executing and not self.fixing
        if self._stopping and (executing or trying_configurations):
            progress = Progress(f"stopping {self._queue[0].target}")
        has_clock = session.device is not None and not session.device.emulated
        return Status(
            device=session.device,
            progress=progress,
            health=session.health,
            live=session.live if has_clock else (),
            failure=self.failure,
            waiting=tuple(queued.target for queued in self._queue),
            variants_left=self._count_variants(),
            paused=tuple(session.paused),
            refusals={target: str(error) for target, error in self.refusals.items()},
            trying=self.trying,
            executing=executing,
            stoppable=stoppable and not self._stopping,
            compare_inputs=self.compare_inputs,
            notes=self._runner.notes,
            searching=self.searching,
            fixing=self.fixing,
            output={target: output.lines for target, output in self._outputs.items()},
        )

    def run_again(self, target: str, run: Run | None) -> None:
        """Repeat one run of a target. With no run, or one without parameters, repeat what the command line asked."""
        self.run_edited(target, self._find_overrides(target, run))

    def _find_overrides(self, target: str, run: Run | None) -> Overrides:
        """Return a run's parameters as typed, or if it has none, what the command line set."""
        if run and run.params:
            return {name: [format_typed(value)] for name, value in run.params.items()}
        return self._original_jobs[target].overrides

    def fix(self, target: str, run: Run | None, tolerance: float, chosen: tuple[str, ...] | None = None) -> None:
        """Try fixes on one run of a target. With `chosen`, make its patch again from the edits with those keys."""
        original, overrides = self._original_jobs[target], self._find_overrides(target, run)
        names, kernels = (original.target, overrides, original.arguments, target), self.session.settings.scope.kernels
        self._submit(FixJob(*names, tolerance=tolerance, kernels=kernels, chosen=chosen))

    def run_edited(self, target: str, overrides: Overrides) -> None:
        """Run one of `targets` with these values for its parameters."""
        original, is_compared = self._original_jobs[target], self.compare_inputs is not None
        self._submit(RunJob(original.target, overrides, original.arguments, target, keep_launches=is_compared))

    def tune(self, target: str, overrides: Overrides, budget_s: float | None) -> None:
        """Search the options of one of `targets`, resuming any earlier search."""
        from workbench.session.searcher import SearchOptions

        original = self._original_jobs[target]
        options = replace(self._runner.workload.search_options or SearchOptions(), budget_s=budget_s, fresh=False)
        self._submit(TuneJob(original.target, overrides, original.arguments, target, options=options))

    def compare(self, groups: Iterable[tuple[ResultRef, ...]], *, marked: bool) -> None:
        """Time these groups interleaved. If the user has marked nothing, a command line's operands are timed."""
        if self.compare_inputs and not marked:
            self._submit(CompareJob(self.compare_inputs))
        else:
            self._submit(InterleaveJob(list(groups)))

    def run_lesson_step(self, job: LessonJob) -> None:
        """Run a lesson's step, instead of any that is waiting."""
        self.forget_queue()
        self._submit(job)

    def _submit(self, job: Job) -> None:
        """Make this job the next to run, unless it is already waiting."""
        queued = QueuedJob(job, edited=True)
        if queued not in self._queue[1:]:
            self._queue.insert(1, queued)
        self._job_queued.set()

    def forget_queue(self) -> None:
        """Drop the jobs that have not started."""
        if self._running:
            del self._queue[1:]
        else:
            self._queue.clear()

    def stop(self) -> None:
        """Interrupt the program and analyse what it has launched, or have a search go on to its finalists."""
        if not self.compare_inputs:  # a comparison's other programs are still wanted
            del self._queue[1:]
        self._stopping = True
        self._runner.stop()

    def cancel(self) -> None:
        """Abandon the current job and those that are waiting. The results so far stay."""
        del self._queue[1:]
        self._runner.cancel()

    def kill(self) -> None:
        """Cancel, and end the program at once instead of waiting for it to exit."""
        self.cancel()
        self._runner.kill()

    async def close(self) -> None:
        """Cancel, and end the worker."""
        self.cancel()
        await self._runner.close()

    async def work(self, finished: Callable[[QueuedJob, list[Run], str | None], None]) -> None:
        """Run jobs for ever. `finished` gets each job, its runs, and the reason if it could not be done."""
        while True:
            while not self._queue:
                self._job_queued.clear()
                await self._job_queued.wait()
            targets = self.selected_target, *self.targets
            self._queue.sort(key=lambda each: rank_job(each.job, targets, self.chosen_runs))
            queued = self._queue[0]
            self._begin_job(queued)
            result = await self._runner.run(queued.job, start_worker_first=True)
            if result.cancelled and self.session.paused:  # it may not have reached the worker
                await self.session.close()
            error = self._end_job(queued, result)
            self._queue_next_steps()
            if not isinstance(queued.job, AnalyseJob) or result.runs or error or not self._queue:
                finished(queued, list(result.runs), str(error) if error else None)

    def _queue_next_steps(self) -> None:
        """Queue one step for each run whose analysis is paused, and for no other."""
        others = [queued for queued in self._queue if not isinstance(queued.job, AnalyseJob)]
        self._queue = [*others, *map(QueuedJob, list_next_steps(self.profile, self.session.paused))]

    def _begin_job(self, queued: QueuedJob) -> None:
        """Clear what the target's earlier job left."""
        self._running, self._stopping, self.failure = True, False, None
        if is_variant(queued.job) or isinstance(queued.job, AnalyseJob):
            self._current_output = self._outputs[queued.target]
        elif queued.target:
            self._current_output = self._outputs[queued.target] = OutputBuffer()
            self.refusals.pop(queued.target, None)
            self._completed_targets.discard(queued.target)

    def _end_job(self, queued: QueuedJob, result: JobResult) -> WorkbenchError | None:
        """Take a job off the queue and note how it ended. Return the error to tell the user, if there is one."""
        self._running = False
        if result.worker_failed:
            self.failure = str(result.error)
            self._queue.clear()
            return None
        del self._queue[0]
        if result.error:
            if not queued.edited:
                self.refusals[queued.target] = result.error
            return result.error
        if isinstance(queued.job, TargetJob) and not (result.cancelled or self._stopping):
            variants = list_variants(queued.job, self.session.run_counts.get(queued.target, 1))
            self._queue += map(QueuedJob, variants)
            if not self._count_variants()[queued.target]:
                self._completed_targets.add(queued.target)
            if self._completed_targets.issuperset(self.targets):
                self._unmatched_kernels = self._runner.find_unmatched_kernels()
                return self._unmatched_kernels
        return None

    def _count_variants(self) -> Counter[str]:
        """Count each sample's variants that are running or waiting."""
        return Counter(queued.target for queued in self._queue if is_variant(queued.job))

    def _write_output(self, text: str) -> None:
        self._current_output.write(text)

    async def what_if(self, run: Run, kernel: Kernel, change: Change) -> str:
        """Time a kernel with a change. Return what went wrong, or "" if nothing did."""
        name = format_change(change)
        try:
            kernel = await self._probe(f"trying {name}", run, kernel, self.session.what_if(run.id, kernel.id, [change]))
        except WorkbenchError as error:
            return f"{name} could not be tried: {error}"
        if any(change in (result.change, SUGGESTED) for result in kernel.what_ifs):
            return ""
        reason = kernel.missing.get("what-if") or kernel.missing.get("counting")
        return f"Nothing was tried: {reason or 'no change looks worth it for this kernel'}."

    async def time_region(self, run: Run, kernel: Kernel, lines: Lines) -> str:
        """Time some lines of a kernel with the GPU's clock. Return what went wrong, or "" if nothing did."""
        name = region_name(lines)
        try:
            kernel = await self._probe(
                f"timing {name}", run, kernel, self.session.time_region(run.id, kernel.id, lines)
            )
        except WorkbenchError as error:
            return f"{name} could not be timed: {error}"
        if any(region.lines == lines for region in kernel.regions):
            return ""
        return f"{name} could not be timed: {kernel.missing.get('regions', 'it is not in this kernel')}."

    async def _probe(self, activity: str, run: Run, kernel: Kernel, request: Awaitable[None]) -> Kernel:
        """Show `activity` while a request about a kernel is answered, and return the kernel as it is afterwards."""
        self.trying = activity
        try:
            await request
        finally:
            self.trying = None
        updated_run = next((each for each in self.profile.runs if each.id == run.id), run)
        return next((each for each in updated_run.kernels if each.id == kernel.id), kernel)

    async def keep_timing(self) -> None:
        """Time the watched runs in every round, and a different one of the others. Searches and fixes come first."""
        for round_number in itertools.count():
            while self.watched is None or self.searching or self.fixing or not self.status.live:
                await asyncio.sleep(_POLL_S)
            run_ids = [run_id for run_id in self.session.live if run_id in self.watched]
            others = [run_id for run_id in self.session.live if run_id not in run_ids]
            if others:
                run_ids.append(others[round_number % len(others)])
            await self.session.sample(run_ids)


ProfileSource = RecordedSource | LiveSource
