"""The front end's handle on a worker: runs targets, gathers a profile, and restarts the worker after a fault."""

import asyncio
import contextlib
import shlex
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from workbench.model.errors import TargetError, UsageError, WorkbenchError
from workbench.model.profile import Change, DeviceInfo, InterleavedTiming, Lines, Profile, ResultRef, Run, Search
from workbench.protocol import messages
from workbench.protocol.messages import (
    OTHER_VERSION,
    Event,
    Failure,
    Health,
    Planned,
    Progress,
    Reply,
    ReplyType,
    Request,
    Settings,
    expect_reply,
)
from workbench.session.updates import (
    find_child_runs,
    find_run,
    new_run,
    with_event,
    with_failure,
    with_run,
    with_runs_by_target,
)
from workbench.session.worker_process import EXIT_S, WorkerProcess

LIVE_DUTY = 0.2  # of the GPU's time
CROWDED_DUTY = 0.02  # when other processes use the GPU, or it throttles
LIVE_PERIOD_S = 0.33


class Session:
    """Runs targets in a worker, and gathers what it reports into `profile`.

    `changed` is called after any attribute changes, and `output` with whatever the target prints.
    """

    def __init__(
        self,
        settings: Settings,
        changed: Callable[[], None] = lambda: None,
        output: Callable[[str], object] = sys.stderr.write,
        keep_live: bool = False,
        has_screen: bool = False,
    ) -> None:
        self.has_screen = has_screen
        self.settings, self.changed, self.output, self.keep_live = settings, changed, output, keep_live
        self.profile = Profile()
        self.device: DeviceInfo | None = None
        self.notice: str | None = None  # such as that the emulator was chosen
        self.progress: Progress | None = None  # None when no run is being made
        self.health = Health()
        self.live: tuple[str, ...] = ()  # the runs whose launches the worker holds, for `sample` and `what_if`
        self.paused: Mapping[str, int] = {}  # the runs that wait for `analyse`, with the steps that each has made
        self.coming_samples: tuple[messages.PlanRuns, ...] = ()  # whose kernels the next worker compiles ahead
        self.previous: dict[str, Run] = {}  # by id, the runs that were replaced by being made again
        self.run_counts: dict[str, int] = {}  # by target, how many runs its latest job planned
        self.code_digests: dict[str, str] = {}  # by file, the code that a search has run in the present worker
        self._worker: WorkerProcess | None = None
        self._spare: WorkerProcess | None = None
        self._closing: WorkerProcess | None = None
        self.helpers: list[Session] = []  # the further sessions that a job has started, which `kill` reaches too
        self._request_lock = asyncio.Lock()  # the worker takes one request at a time
        self._step: Progress | None = None  # what `progress` goes back to when a launch has ended
        self._fraction: float | None = None  # of a target's runs that have been made, if it has several
        self._stopping = False

    async def spawn(self) -> None:
        """Have a worker import what it needs, without yet opening the device."""
        if not self._spare:
            self._spare = await WorkerProcess.start(self.settings, self.output, self.has_screen)
            self._spare.tell(messages.Preload())

    async def start(self, target: str | None = None, arguments: Sequence[str] = ()) -> None:
        """Start the worker, if it is not running. `run` does this itself. Naming the next `target` saves time."""
        async with self._request_lock:
            await self._start(messages.PlanRuns(target, {}, tuple(arguments)) if target else None)

    async def run(
        self,
        target: str,
        overrides: Mapping[str, Sequence[str]] | None = None,
        arguments: Sequence[str] = (),
        *,
        keep: bool = False,
        label: str | None = None,
        only_bugs: bool = False,
        only: int | None = None,
    ) -> list[Run]:
        """Make all the runs of a target, or `only` the one at an index. Cancelling keeps what there is.

        A run with the same target and parameters as an earlier one replaces it; a `label` stands for the target's
        name. A run that fails has its `error` set; a target that does not exist or a bad override raises
        `WorkbenchError`. With `keep`, its launches and the earlier ones stay in `live`, to be compared.
        With `only_bugs`, they are checked rather than measured.
        The runs of a program's child processes are only in `profile`.
        `only` is for samples: on a GPU, such a run is only timed, and then stays in `paused`.
        """
        name, made = label or PurePath(target).name, []
        try:
            self._stopping = False
            plan = await self._plan(target, overrides or {}, arguments, beside=keep)
            assert self.device
            if isinstance(plan, Failure):
                run = new_run(self.profile, self.device, name, {}, {})
                return [self._put(replace(run, error=plan.error, error_message=plan.error_message))]
            self.run_counts[name] = len(plan.runs)
            for number, params in enumerate(plan.runs):
                if only not in (None, number):
                    continue
                self._fraction = number / len(plan.runs) if len(plan.runs) > 1 else None
                run = replace(new_run(self.profile, self.device, name, params, plan.choices), options=plan.options)
                kept = keep or self.keep_live
                last = number == len(plan.runs) - 1 and not kept
                request = messages.Execute(
                    target, tuple(arguments), run, keep=kept, last=last, only_bugs=only_bugs, pauses=only is not None
                )
                made.append(await self._execute(request))
                if self._stopping:
                    break
            return made
        finally:
            if only is not None:  # other targets' runs were made in between
                self.profile = with_runs_by_target(self.profile)
            self._fraction = None
            self.announce(None)

    async def analyse(self, run_id: str) -> list[Run]:
        """Make the next step in the analysis of a run in `paused`. Returns the run if that was its last."""
        reply = await self.ask(messages.Analyse(run_id), messages.Executed) if run_id in self.paused else None
        run = find_run(self.profile, run_id)
        if not run or run_id in self.paused:
            return []
        self.announce(None)
        return [self._put(with_failure(run, reply)) if isinstance(reply, Failure) else run]

    async def plan(
        self, target: str, overrides: Mapping[str, Sequence[str]], arguments: Sequence[str], search: bool = False
    ) -> Planned:
        """Load a target and list its runs. One that is loaded for a `search` runs in the worker itself."""
        plan = await self._plan(target, overrides, arguments, search=search)
        if isinstance(plan, Failure):
            raise TargetError(f"{PurePath(target).name} could not be loaded: {plan.full_error}")
        return plan

    async def _plan(
        self,
        target: str,
        overrides: Mapping[str, Sequence[str]],
        arguments: Sequence[str],
        beside: bool = False,
        search: bool = False,
    ) -> Planned | Failure:
        self.announce(f"loading {PurePath(target).name}")
        plan = messages.PlanRuns(
            target,
            {name: tuple(values) for name, values in overrides.items()},
            tuple(arguments),
            beside=beside,
            search=search,
            compared=beside or search or self.keep_live,
        )
        reply = await self.ask(plan, Planned)
        if isinstance(reply, Failure) and reply.kind == "stale":  # that worker has been closed
            reply = await self.ask(plan, Planned)
        return reply

    def announce(self, text: str | None, fraction: float | None = None) -> None:
        """Set `progress` to this text, or clear it."""
        self.progress = self._step = Progress(text, fraction) if text else None
        self.changed()

    async def interleave(self, refs: Sequence[ResultRef]) -> InterleavedTiming:
        """Time kernels or runs interleaved, and add that to the profile. Raises unless their runs are in `live`."""
        try:
            self.announce("timing them interleaved")
            reply = await self.ask(messages.Compare(tuple(refs)), messages.Compared)
            if isinstance(reply, Failure):
                raise WorkbenchError(reply.cause)
            others = (timing for timing in self.profile.interleaved if timing.refs != reply.timing.refs)
            self.profile = replace(self.profile, interleaved=(*others, reply.timing))
            return reply.timing
        finally:
            self.announce(None)

    def put_search(self, search: Search) -> None:
        """Add a search to the profile, in place of an earlier one of the same target and problem."""
        searches = {(item.target, repr(item.problem)): item for item in (*self.profile.searches, search)}
        self.profile = replace(self.profile, searches=tuple(searches.values()))
        self.changed()

    def stop(self) -> None:
        """Interrupt the target, analyse what it has launched, and make none of its other runs."""
        self._stopping = True
        if self._worker:
            self._worker.tell(messages.Stop(analyse=True))

    async def sample(self, run_ids: Sequence[str]) -> None:
        """Time these runs' kernels a few more times, then rest for long enough to leave the GPU to others."""
        async with self._request_lock:
            started_s = time.monotonic()
            reply = await self._converse(messages.Sample(tuple(run_ids))) if self._worker else None
            took_s = time.monotonic() - started_s  # at least the GPU's time
        if isinstance(reply, Failure):
            self.live, self.notice = (), f"Live timing stopped: {reply.cause}"
            self.changed()
        duty = CROWDED_DUTY if self.health.other_processes or self.health.throttled else LIVE_DUTY
        await asyncio.sleep(max(LIVE_PERIOD_S, took_s / duty) - took_s)

    async def what_if(self, run_id: str, kernel_id: str, changes: Sequence[Change]) -> None:
        """Add to a kernel's `what_ifs`. Raises `WorkbenchError` unless its run is in `live`."""
        await self._probe(messages.Probe(run_id, kernel_id, changes=tuple(changes)))

    async def time_region(self, run_id: str, kernel_id: str, lines: Lines) -> None:
        """Add to a kernel's `regions`. Raises `WorkbenchError` unless its run is in `live`."""
        await self._probe(messages.Probe(run_id, kernel_id, regions=(lines,)))

    async def _probe(self, request: messages.Probe) -> None:
        reply = await self.ask(request, messages.Probed)
        if isinstance(reply, Failure):
            raise WorkbenchError(reply.cause)

    async def close(self) -> None:
        """End the worker and the targets' processes, and so free all that they hold on the GPU."""
        worker = self._worker or self._spare
        self._worker, self._spare, self.live, self.paused = None, None, (), {}
        if worker:
            self._closing = worker
            await worker.stop()

    def kill(self) -> None:
        """End the worker and its program at once, which ends any wait for them to exit."""
        for worker in self._worker, self._spare, self._closing:
            if worker:
                worker.kill()
        for helper in self.helpers:
            helper.kill()

    @contextlib.asynccontextmanager
    async def open_helper(self, settings: Settings) -> AsyncIterator["Session"]:
        """Give a further session, with its own worker and profile. It prints here, and `kill` reaches it too."""
        helper = Session(settings, output=self.output)
        self.helpers.append(helper)
        try:
            yield helper
        finally:
            await helper.close()
            self.helpers.remove(helper)

    def keep_previous(self, run: Run | None) -> None:
        """Keep a run that is being made again in `previous`, unless it has no kernels to compare."""
        if run and run.kernels:
            self.previous[run.id] = run

    async def _execute(self, request: messages.Execute) -> Run:
        """Make one run. An earlier run with the same id stays until the worker has something to put in its place."""
        run = request.run
        children = find_child_runs(self.profile, run.id)
        for child in children:
            self.keep_previous(child)
        replaced_ids = {run.id, *(child.id for child in children)}
        others = (
            timing for timing in self.profile.interleaved if all(ref.run not in replaced_ids for ref in timing.refs)
        )
        runs = (each for each in self.profile.runs if each.id == run.id or each.id not in replaced_ids)
        self.profile = replace(self.profile, runs=tuple(runs), interleaved=tuple(others))
        before = find_run(self.profile, run.id)
        self.keep_previous(before)
        reply: Reply | None = Failure("target", "it was stopped before it finished")  # which stands if it is cancelled
        try:
            reply = await self.ask(request, messages.Executed)
        except UsageError:
            reply = None
            raise
        finally:
            found = find_run(self.profile, run.id)
            if found and found.date >= run.date and found is not before:
                run = found
            if isinstance(reply, Failure):
                run = self._put(with_failure(run, reply))
        return run

    async def ask(self, request: Request, expected: type[ReplyType]) -> ReplyType | Failure:
        """Send a request to the worker, which is started if need be. A failure of kind "usage" raises `UsageError`."""
        async with self._request_lock:
            await self._start(request if isinstance(request, messages.PlanRuns) else None)
            return expect_reply(await self._converse(request), expected)

    async def _start(self, first: messages.PlanRuns | None) -> None:
        """Start a worker and open its device, unless one is running."""
        if self._worker:
            return
        worker = self._spare or await WorkerProcess.start(self.settings, self.output, self.has_screen)
        self._worker, self._spare, self.code_digests = worker, None, {}
        folder = str(Path.cwd()) if self.settings.via else ""
        request, self.coming_samples = messages.Open(self.settings, folder, first, self.coming_samples), ()
        reply = expect_reply(await self._converse(request), messages.Ready)
        if isinstance(reply, Failure):
            raise _explain_start_failure(reply, worker, self.settings)
        self.device, self.notice = reply.device, reply.notice
        self.changed()

    async def _converse(self, request: Request) -> Reply:
        """Send a request, and wait for its reply. Cancelling lets a running program hand over its trace."""
        assert self._worker
        answer = asyncio.create_task(self._worker.ask(request, self._handle_event))
        try:
            done = await asyncio.shield(answer)
        except asyncio.CancelledError:
            try:
                if isinstance(request, messages.Execute) and (worker := self._worker):
                    worker.tell(messages.Stop(analyse=False))
                    await asyncio.wait([answer], timeout=EXIT_S)
                    if not answer.done():
                        worker.kill_as_late()
            finally:
                answer.cancel()
                await self.close()
            raise
        self.live, self.paused = done.live, done.paused
        if done.closing:
            await self.close()
        if isinstance(done.reply, Failure) and done.reply.kind == "usage":
            raise UsageError(done.reply.error)
        return done.reply

    def _handle_event(self, event: Event) -> None:
        match event:
            case messages.CodeRan(digests):
                self.code_digests = digests
            case Progress(fraction=fraction, is_launch=True):
                self.progress = self._step if fraction is None else event
            case Progress(fraction=fraction):
                self.progress = self._step = replace(event, fraction=self._fraction if fraction is None else fraction)
            case Health():
                self.health = event
            case _:
                self.profile = with_event(self.profile, event)
        self.changed()

    def _put(self, run: Run) -> Run:
        self.profile = with_run(self.profile, run)
        return run


def _explain_start_failure(failure: Failure, worker: WorkerProcess, settings: Settings) -> WorkbenchError:
    """Return the error for a worker that could not open its device, with advice on --via or --python."""
    if settings.via and worker.status != OTHER_VERSION:
        command, python = shlex.join(settings.via), settings.python or sys.executable
        cause = worker.last_words if worker.last_words and not worker.stalled else failure.error
        return UsageError(
            f"{command} could not start gpuwb: {cause}. "
            f"It must need no password, and {python} must have gpuwb there; --python names another"
        )
    if settings.python or settings.via:
        lacks = "has another version of gpuwb" if worker.status == OTHER_VERSION else "could not start gpuwb"
        where = settings.python or "that machine"
        return UsageError(f"{where} {lacks}. Install this one there, with its cu13 or cu12 extra")
    return WorkbenchError(failure.error)
