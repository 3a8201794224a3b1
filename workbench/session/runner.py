"""Runs jobs on a session, for the command line, the screen and the Python interface alike.

The screen imports this before its first frame, so each kind of job imports what only it needs.
"""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, assert_never

from msgspec import Struct

from workbench.model.errors import UsageError, WorkbenchError
from workbench.model.profile import Run
from workbench.session.jobs import (
    AnalyseJob,
    CompareJob,
    FixJob,
    InterleaveJob,
    Job,
    LessonJob,
    RunJob,
    TargetJob,
    TuneJob,
    Workload,
    as_overrides,
    find_run_with,
)
from workbench.session.options import check_kernel_patterns
from workbench.session.session import Session

if TYPE_CHECKING:
    from workbench.session.fixing import FixRunner
    from workbench.session.searcher import Searcher


class JobResult(Struct, frozen=True):
    """How one job ended. A run that fails is no error of the job: it has its own `Run.error`."""

    runs: Sequence[Run] = ()
    error: WorkbenchError | None = None  # why the job could not be done
    cancelled: bool = False
    worker_failed: bool = False  # the error is that the worker or its device could not start


class JobRunner:
    """Runs one job at a time. The results gather in the session's profile, and stay there if a job is cancelled."""

    def __init__(self, session: Session, workload: Workload) -> None:
        self.session, self.workload = session, workload
        self.notes: Sequence[str] = ()  # why the last comparison could not time everything interleaved
        if inputs := workload.compare_inputs:
            session.profile = inputs.saved
        self._saved_run_count = len(session.profile.runs)
        self._task: asyncio.Task[JobResult] | None = None
        self._searcher: Searcher | None = None
        self._fixer: FixRunner | None = None
        self._cancelled = False
        self._runs_before_cancel: Sequence[Run] = ()
        self._cancelled_runs: list[Run] = []

    @property
    def new_runs(self) -> Sequence[Run]:
        """The runs that were made here. Those of the files that are being compared come before them."""
        return self.session.profile.runs[self._saved_run_count :]

    @property
    def failed_runs(self) -> list[Run]:
        """The new runs that failed. One that the user cancelled is no failure of its target."""
        return [run for run in self.new_runs if run.error is not None and run not in self._cancelled_runs]

    async def run_all(self) -> WorkbenchError | None:
        """Run the workload's jobs until one is cancelled or cannot be done, and return the error if there is one."""
        for job in self.workload.jobs:
            if self._cancelled:
                return None
            result = await self.run(job)
            if result.error or result.cancelled:
                return result.error
        return self.find_unmatched_kernels()

    async def run(self, job: Job, *, start_worker_first: bool = False) -> JobResult:
        """Run one job. `start_worker_first` lets the result tell an unusable device from a fault of the job."""
        task = self._task = asyncio.create_task(self._attempt(job, start_worker_first))
        await asyncio.wait([task])
        return JobResult(cancelled=True) if task.cancelled() else task.result()

    def find_unmatched_kernels(self) -> UsageError | None:
        """Return the error for a --kernel that matched nothing. A program that failed may not have reached it."""
        if any(run.error is not None for run in self.new_runs):
            return None
        profile, inputs = self.session.profile, self.workload.compare_inputs
        try:
            check_kernel_patterns(self.workload.settings.scope, inputs.runs(profile) if inputs else profile.runs)
        except UsageError as error:
            return error
        return None

    def stop(self) -> None:
        """Interrupt the program and analyse what it has launched, or have a search go on to its finalists."""
        if self._searcher:
            self._searcher.stop()
        else:
            self.session.stop()

    def cancel(self) -> None:
        """Abandon the job that is running. Its program is interrupted, and has some seconds to exit."""
        self._cancelled = True
        if self._task and not self._task.cancelling():  # a second cancellation would interrupt the clean-up
            self._runs_before_cancel = self.session.profile.runs
            self._task.cancel()

    def kill(self) -> None:
        """Abandon the job, and end its program at once instead of waiting for it to exit."""
        self.cancel()
        self.session.kill()

    async def close(self) -> None:
        """Cancel any job that is running, and end the worker."""
        self.cancel()
        if self._task:
            await asyncio.wait([self._task])
        await self.session.close()

    async def _attempt(self, job: Job, start_worker_first: bool) -> JobResult:
        """Do a job, and turn its error into a result."""
        if start_worker_first and isinstance(job, TargetJob):
            # A search loads its study into the worker itself, so no process is started ahead for it.
            next_target = None if isinstance(job, TuneJob) else job.target
            try:
                await self.session.start(next_target, job.arguments)
            except WorkbenchError as error:
                return JobResult(error=error, worker_failed=True)
        try:
            return JobResult(await self._dispatch(job))
        except WorkbenchError as error:
            return JobResult(error=error)
        except asyncio.CancelledError:
            self._cancelled_runs += [run for run in self.session.profile.runs if run not in self._runs_before_cancel]
            raise

    async def _dispatch(self, job: Job) -> list[Run]:
        """Do a job, and return the runs that it asked for."""
        match job:
            case RunJob():
                return await self.session.run(
                    job.target, job.overrides, job.arguments, keep=job.keep_launches, label=job.name, only=job.run_index
                )
            case AnalyseJob():
                return await self.session.analyse(job.run_id)
            case LessonJob() if job.fix_tolerance is not None:
                return await self._fix_for_lesson(job, job.fix_tolerance)
            case LessonJob():
                return await self._run_lesson_step(job)
            case FixJob():
                return await self._fix(job)
            case TuneJob():
                await self._tune(job)
            case CompareJob():
                await self._compare(job)
            case InterleaveJob():
                await self._interleave(job)
            case _:
                assert_never(job)
        return []

    async def _fix(self, job: FixJob) -> list[Run]:
        from workbench.session.fixing import FixRunner

        self._fixer = self._fixer or FixRunner(self.session)
        return await self._fixer.run(job)

    async def _tune(self, job: TuneJob) -> None:
        from workbench.session.searcher import Searcher

        self._searcher = Searcher(self.session, job.options)
        try:
            await self._searcher.run(job.target, job.overrides, job.arguments, job.name)
        finally:
            self._searcher = None

    async def _compare(self, job: CompareJob) -> None:
        """Time the operands interleaved, and run a gate's scripts again if their running time is undecided."""
        from workbench.session.compare import list_timing_groups
        from workbench.session.reruns import rerun_undecided_scripts

        await self._interleave(InterleaveJob(list_timing_groups(job.inputs, self.session.profile)))
        self.notes = [*self.notes, *await rerun_undecided_scripts(self.session, job)]

    async def _interleave(self, job: InterleaveJob) -> None:
        from workbench.session.compare import time_groups

        self.notes = await time_groups(self.session, job.groups)

    async def _fix_for_lesson(self, job: LessonJob, tolerance: float) -> list[Run]:
        """Try fixes on a lesson's script, unless an earlier step has done so."""
        run = find_run_with(self.session.profile, job.target, {})
        if run and run.patch and run.patch.state == "finished" and run.patch.tolerance == tolerance and not job.again:
            return [run]
        return await self._fix(FixJob(job.target, tolerance=tolerance))

    async def _run_lesson_step(self, job: LessonJob) -> list[Run]:
        """Make the step's runs, up to the first that is cut short, and time them interleaved if none is."""
        from workbench.analysis.compare.comparison import compare_sides
        from workbench.analysis.compare.pairs import describe_cut
        from workbench.analysis.compare.times import Side
        from workbench.session.compare import time_groups

        session, runs = self.session, []
        try:
            # If the study has been edited, this starts a new worker, so that no run of the old code is still live.
            planned = await session.plan(job.target, {}, ())
            if session.device and session.device.emulated and not job.only_bugs:
                raise UsageError("a lesson needs a GPU or a recording, since the emulator has no clock")
            defaults = {name: choices[0] for name, choices in planned.choices.items()}
            for values in job.parameter_sets:
                run = find_run_with(session.profile, job.target, values)
                if job.again or not run or run.id not in session.live or describe_cut(run):
                    overrides = as_overrides({**defaults, **values})
                    [run] = await session.run(job.target, overrides, keep=True, only_bugs=job.only_bugs)
                runs.append(run)
                if describe_cut(run):
                    return runs
            if job.only_bugs:
                return runs
            already_timed = {timing.refs for timing in session.profile.interleaved}
            groups = compare_sides(session.profile, [Side(run) for run in runs]).timing_groups
            await time_groups(session, [group for group in groups if group not in already_timed])
        finally:
            session.announce(None)
        return runs
