"""Where the screen's figures come from: a recording, or a session on one device. Two feeds never share a profile."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

from workbench.analysis.compare.inputs import CompareInputs
from workbench.model.changes import SUGGESTED, typed_change
from workbench.model.errors import TargetError, WorkbenchError
from workbench.model.file import merge
from workbench.model.profile import Change, Kernel, Lines, Profile, ResultRef, Run
from workbench.model.recordings import RECORDED, recording
from workbench.protocol.messages import Progress, Settings
from workbench.report.components.region import region_name
from workbench.session.session import Session
from workbench.ui.output_buffer import OutputBuffer
from workbench.ui.view import Status

if TYPE_CHECKING:
    from workbench.session.searcher import Searcher, SearchOptions

Overrides = Mapping[str, Sequence[str]]

_POLL_S = 0.1


class RecordedSource:
    name = "recordings"

    def __init__(self, load: Callable[[], Profile], compare_inputs: CompareInputs | None = None) -> None:
        self._load, self.compare_inputs = load, compare_inputs
        self.profile = Profile()
        self.targets: tuple[str, ...] = ()
        self.previous: Mapping[str, Run] = {}
        self.playhead = 0
        self.failure: str | None = None

    @classmethod
    def of_samples(cls, samples: Sequence[str] = RECORDED) -> "RecordedSource":
        return cls(lambda: merge(map(recording, samples)))

    def open(self) -> None:
        try:
            self.profile = self._load()
        except WorkbenchError as error:
            self.failure = str(error)

    @property
    def status(self) -> Status:
        return Status(playhead=self.playhead, failure=self.failure, compare_inputs=self.compare_inputs)


@dataclass(frozen=True)
class QueuedJob:
    """A target to run, or with a plan to search. Without a target, it holds races."""

    target: str  # as `Run.target` spells it
    overrides: Overrides
    edited: bool = False  # asked for on the screen, rather than on the command line
    plan: "SearchOptions | None" = None
    timing_groups: Sequence[tuple[ResultRef, ...]] | None = None  # None for those of the lineup
    task: Callable[[Session], Awaitable[list[Run]]] | None = None  # makes the target's runs in its own way


class LiveSource:
    """Runs jobs one after another, and keeps timing their kernels."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        targets: Sequence[str],
        overrides: Overrides,
        arguments: Sequence[str],
        compare_inputs: CompareInputs | None = None,
        plan: "SearchOptions | None" = None,
    ) -> None:
        self.name, self.overrides, self._arguments = name, overrides, arguments
        self.compare_inputs, self.plan = compare_inputs, plan
        self._paths = (
            compare_inputs.targets if compare_inputs else {PurePath(target).name: target for target in targets}
        )
        self.targets = tuple(self._paths)
        self.session = Session(
            settings, output=lambda text: self._printing.write(text), keep_live=True, has_screen=True
        )
        self.session.profile = self._saved = compare_inputs.saved if compare_inputs else Profile()
        self._printing = OutputBuffer()
        self._printed: dict[str, OutputBuffer] = {}  # by target, from its latest job
        self._stopping = False
        self.failure: str | None = None
        self.refusals: dict[str, str] = {}
        self.broken: set[str] = set()  # the targets among those that were themselves at fault
        self.notes: Sequence[str] = ()  # on the last races
        self.watched: Sequence[str] | None = None  # runs to time in every round; None to time nothing
        self.trying: str | None = None
        self._jobs = [QueuedJob(target, overrides, plan=plan) for target in self.targets] + [QueuedJob("", {})] * bool(
            compare_inputs
        )
        self._searcher: Searcher | None = None
        self._running: asyncio.Task[list[Run]] | None = None
        self._queued = asyncio.Event()
        self._stopped: list[Run] = []  # cut short by the user, which is no failure of the target
        self._before_cancel: Sequence[Run] = ()

    @property
    def profile(self) -> Profile:
        return self.session.profile

    @property
    def previous(self) -> Mapping[str, Run]:
        return self.session.previous

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    @property
    def failed_runs(self) -> list[Run]:
        return [run for run in self.profile.runs[len(self._saved.runs) :] if run.error and run not in self._stopped]

    @property
    def has_trials(self) -> bool:
        """Whether a search got past its starting point."""
        return any(len(search.trials) > 1 for search in self.profile.searches)

    @property
    def searching(self) -> bool:
        return bool(self._jobs and self._jobs[0].plan)

    @property
    def status(self) -> Status:
        session = self.session
        progress = (session.progress or Progress("starting")) if self.busy else None
        executing = progress is not None and progress.executing
        trying = self._searcher is not None and any(search.state == "searching" for search in self.profile.searches)
        return Status(
            device=session.device,
            progress=Progress(f"stopping {self._jobs[0].target}")
            if (executing or trying) and self._stopping
            else progress,
            health=session.health,
            live=() if session.device is None or session.device.emulated else session.live,
            failure=self.failure,
            waiting=tuple(job.target for job in self._jobs),
            refusals=dict(self.refusals),
            trying=self.trying,
            executing=executing,
            stoppable=(trying if self.searching else executing) and not self._stopping,
            compare_inputs=self.compare_inputs,
            notes=self.notes,
            searching=self.searching,
            output={target: printed.lines for target, printed in self._printed.items()},
        )

    def submit(self, job: QueuedJob) -> None:
        """Make this job the next to run."""
        if job not in self._jobs[1:]:
            self._jobs.insert(1, job)
        self._queued.set()

    def forget_queue(self) -> None:
        """Drop the jobs that have not started."""
        del self._jobs[self._running is not None :]

    def stop(self) -> None:
        """Interrupt the program, and analyse what it has launched; or have a search go on to its finalists."""
        if not self.compare_inputs:  # its other programs are still wanted
            del self._jobs[1:]
        self._stopping = True
        (self._searcher or self.session).stop()

    def cancel(self) -> None:
        del self._jobs[1:]
        if self._running and not self._running.cancelling():  # a second would interrupt the clean-up
            self._before_cancel = self.profile.runs
            self._running.cancel()

    async def work(self, finished: Callable[[QueuedJob, list[Run], str | None], None]) -> None:
        """Run jobs for ever. `finished` gets each one's runs, or the reason that it was refused."""
        while True:
            while not self._jobs:
                self._queued.clear()
                await self._queued.wait()
            job, runs, refusal = self._jobs[0], [], None
            self._running = asyncio.create_task(self._run(job))
            await asyncio.wait([self._running])
            try:
                runs = [] if self._running.cancelled() else self._running.result()
            except WorkbenchError as error:
                refusal = str(error)
                if not job.edited:
                    self.refusals[job.target] = refusal
                    self.broken |= {job.target} if isinstance(error, TargetError) else set()
            del self._jobs[: None if self.failure else 1]
            self._running = None
            finished(job, runs, refusal)

    async def _run(self, job: QueuedJob) -> list[Run]:
        self.failure, self._stopping = None, False
        if not job.target:
            await self._race(job)
            return []
        self._printing = self._printed[job.target] = OutputBuffer()
        self.refusals.pop(job.target, None)
        try:
            await self.session.start(None if job.plan else self._paths.get(job.target), self._arguments)
        except WorkbenchError as error:
            self.failure = str(error)
            return []
        try:
            if job.task:
                return await job.task(self.session)
            if job.plan:
                await self._search(job, job.plan)
                return []
            path = self._paths[job.target]
            return await self.session.run(
                path, job.overrides, self._arguments, keep=bool(self.compare_inputs), label=job.target
            )
        except asyncio.CancelledError:
            self._stopped += [run for run in self.profile.runs if run not in self._before_cancel]
            raise

    async def _race(self, job: QueuedJob) -> None:
        from workbench.session.compare import list_timing_groups, time_groups

        timing_groups = (
            list_timing_groups(self.compare_inputs, self.profile)
            if job.timing_groups is None and self.compare_inputs
            else job.timing_groups
        )
        self.notes = await time_groups(self.session, timing_groups or ())

    async def _search(self, job: QueuedJob, plan: "SearchOptions") -> None:
        from workbench.session.searcher import Searcher

        self._searcher = Searcher(self.session, plan)
        try:
            await self._searcher.run(self._paths[job.target], job.overrides, self._arguments, job.target)
        finally:
            self._searcher = None

    async def what_if(self, run: Run, kernel: Kernel, change: Change) -> str:
        """Try a change. Returns what went wrong, if anything did."""
        name = typed_change(change)
        try:
            kernel = await self._probe(f"trying {name}", run, kernel, self.session.what_if(run.id, kernel.id, [change]))
        except WorkbenchError as error:
            return f"{name} could not be tried: {error}"
        if any(change in (result.change, SUGGESTED) for result in kernel.what_ifs):
            return ""
        reason = kernel.missing.get("what-if") or kernel.missing.get("counting")
        return f"Nothing was tried: {reason or 'no change looks worth it for this kernel'}."

    async def time_region(self, run: Run, kernel: Kernel, lines: Lines) -> str:
        """Likewise, put clocks round some lines."""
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

    async def _probe(self, doing: str, run: Run, kernel: Kernel, request: Awaitable[None]) -> Kernel:
        """Gives the kernel as it is afterwards."""
        self.trying = doing
        try:
            await request
        finally:
            self.trying = None
        kernels = (one for each in self.profile.runs if each.id == run.id for one in each.kernels)
        return next((one for one in kernels if one.id == kernel.id), kernel)

    async def keep_timing(self) -> None:
        """Time the watched runs in every round, and one of the others in turn. That would disturb a search."""
        for turn in itertools.count():
            while self.watched is None or self.searching or not self.status.live:
                await asyncio.sleep(_POLL_S)
            watched = [run_id for run_id in self.session.live if run_id in self.watched]
            others = [run_id for run_id in self.session.live if run_id not in watched]
            await self.session.sample([*watched, others[turn % len(others)]] if others else watched)

    async def close(self) -> None:
        self.cancel()
        if self._running:
            await asyncio.wait([self._running])
        await self.session.close()


ProfileSource = RecordedSource | LiveSource
