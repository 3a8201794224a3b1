"""The front end's handle on a worker: runs targets, gathers a profile, and restarts the worker after a fault."""

import asyncio
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePath

from msgspec.structs import replace

from workbench.model.errors import TargetError, UsageError, WorkbenchError
from workbench.model.profile import Change, DeviceInfo, InterleavedTiming, Lines, Profile, ResultRef, Run, Search
from workbench.protocol import messages
from workbench.protocol.messages import OTHER_VERSION, Done, Event, Health, Planned, Progress, Request, Settings
from workbench.session.updates import find_run, new_run, with_event, with_run
from workbench.session.worker_process import EXIT_S, WorkerProcess

LIVE_DUTY = 0.2  # of the GPU's time
CROWDED_DUTY = 0.02  # when other processes use the GPU, or it throttles
LIVE_PERIOD_S = 0.33


class Session:
    """`changed` is called after any attribute changes, and `output` with whatever the target prints."""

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
        self.previous: dict[str, Run] = {}  # by id, the runs that were replaced by being made again
        self._worker: WorkerProcess | None = None
        self._spare: WorkerProcess | None = None
        self._turn = asyncio.Lock()  # the worker takes one request at a time
        self._planned = Planned({}, ())
        self._fraction = 0.0
        self._stopping = False

    async def spawn(self) -> None:
        """Have a worker import what it needs, without yet opening the device."""
        if not self._spare:
            self._spare = await WorkerProcess.start(self.settings, self.output, self.has_screen)
            self._spare.tell(messages.Preload())

    async def start(self, target: str | None = None, arguments: Sequence[str] = ()) -> None:
        """Start the worker, if it is not running. `run` does this itself. Naming the next `target` saves time."""
        async with self._turn:
            await self._start(messages.PlanRuns(target, {}, tuple(arguments)) if target else None)

    async def run(
        self,
        target: str,
        overrides: Mapping[str, Sequence[str]] | None = None,
        arguments: Sequence[str] = (),
        *,
        keep: bool = False,
        label: str | None = None,
    ) -> list[Run]:
        """Make all the runs of a target, and return them. Cancelling stops the worker and keeps what there is.

        A run with the same target and parameters as an earlier one replaces it; a `label` stands for the target's
        name. A run that fails has its `error` set; a target that does not exist or a bad override raises
        `WorkbenchError`. With `keep`, its launches and the earlier ones stay in `live`, for a race.
        """
        short, made = label or PurePath(target).name, []
        try:
            self._fraction, self._stopping = 0.0, False
            done = await self._plan(target, overrides or {}, arguments, keep)
            assert self.device
            if done.error:
                run = new_run(self.profile, self.device, short, {}, {})
                return [self._put(replace(run, error=done.error, error_message=done.error_message))]
            choices, planned = self._planned.choices, self._planned.runs
            for number, params in enumerate(planned):
                self._fraction = number / len(planned)
                run = replace(new_run(self.profile, self.device, short, params, choices), options=self._planned.options)
                kept = keep or self.keep_live
                last = number == len(planned) - 1 and not kept
                made.append(await self._execute(messages.Execute(target, tuple(arguments), run, kept, last)))
                if self._stopping:
                    break
            return made
        finally:
            self.announce(None)

    async def plan(
        self, target: str, overrides: Mapping[str, Sequence[str]], arguments: Sequence[str], search: bool = False
    ) -> Planned:
        """Load a target and list its runs. One that is loaded for a `search` runs in the worker itself."""
        if (done := await self._plan(target, overrides, arguments, search=search)).error:
            raise TargetError(f"{PurePath(target).name} could not be loaded: {done.full_error}")
        return self._planned

    async def _plan(
        self,
        target: str,
        overrides: Mapping[str, Sequence[str]],
        arguments: Sequence[str],
        beside: bool = False,
        search: bool = False,
    ) -> Done:
        self.announce(f"loading {PurePath(target).name}", 0)
        plan = messages.PlanRuns(
            target,
            {name: tuple(values) for name, values in overrides.items()},
            tuple(arguments),
            beside,
            search,
            beside or search or self.keep_live,
        )
        done = await self.ask(plan)
        return await self.ask(plan) if done.stale else done

    def announce(self, text: str | None, fraction: float | None = None) -> None:
        self.progress = Progress(text, fraction) if text else None
        self.changed()

    async def race(self, refs: Sequence[ResultRef]) -> InterleavedTiming:
        """Time kernels or runs in turn, and add that to the profile. Raises unless their runs are in `live`."""
        try:
            self.announce("timing them in turn")
            if not (done := await self.ask(messages.Compare(tuple(refs)))).race:
                raise WorkbenchError((done.error or "").partition("\n")[0])
            others = (race for race in self.profile.interleaved if race.refs != done.race.refs)
            self.profile = replace(self.profile, interleaved=(*others, done.race))
            return done.race
        finally:
            self.announce(None)

    def put_search(self, search: Search) -> None:
        """It replaces an earlier one of the same target and problem."""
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
        async with self._turn:
            started_s = time.monotonic()
            done = await self._converse(messages.Sample(tuple(run_ids))) if self._worker else Done()
            took_s = time.monotonic() - started_s  # at least the GPU's time
        if done.error:
            self.live, self.notice = (), f"Live timing stopped: {done.error.splitlines()[0]}"
            self.changed()
        duty = CROWDED_DUTY if self.health.other_processes or self.health.throttled else LIVE_DUTY
        await asyncio.sleep(max(LIVE_PERIOD_S, took_s / duty) - took_s)

    async def what_if(self, run_id: str, kernel_id: str, changes: Sequence[Change]) -> None:
        """Add to a kernel's `what_ifs`. Raises `WorkbenchError` unless its run is in `live`."""
        await self._probe(messages.Probe(run_id, kernel_id, changes=tuple(changes)))

    async def time_region(self, run_id: str, kernel_id: str, lines: Lines) -> None:
        """Likewise, add to its `regions`."""
        await self._probe(messages.Probe(run_id, kernel_id, regions=(lines,)))

    async def _probe(self, request: messages.Probe) -> None:
        if error := (await self.ask(request)).error:
            raise WorkbenchError(error.splitlines()[0])

    async def close(self) -> None:
        """End the worker and the targets' processes, and so free all that they hold on the GPU."""
        worker, self._worker, self._spare, self.live = self._worker or self._spare, None, None, ()
        if worker:
            await worker.stop()

    async def _execute(self, request: messages.Execute) -> Run:
        """An earlier run with the same id stays until the worker has something to put in its place."""
        run = request.run
        interleaved = (race for race in self.profile.interleaved if all(ref.run != run.id for ref in race.refs))
        self.profile = replace(self.profile, interleaved=tuple(interleaved))
        before, done = find_run(self.profile, run.id), Done("it was stopped before it finished")
        if before and before.kernels:
            self.previous[run.id] = before
        try:
            done = await self.ask(request)
        except UsageError:
            done = Done()
            raise
        finally:
            found = find_run(self.profile, run.id)
            run = found if found and found.date >= run.date and found is not before else run
            if done.error:
                # After a fault, the target's own exception is only a symptom, but its traceback says where.
                error = "\n".join([done.error, *(run.error or "").splitlines()[1:]])
                status = run.exit_status if done.exit_status is None else done.exit_status
                run = self._put(replace(run, error=error, error_message=done.error_message, exit_status=status))
        return run

    async def ask(self, request: Request) -> Done:
        """A worker is started if need be."""
        async with self._turn:
            await self._start(request if isinstance(request, messages.PlanRuns) else None)
            return await self._converse(request)

    async def _start(self, first: messages.PlanRuns | None) -> None:
        if not self._worker:
            worker = self._worker = self._spare or await WorkerProcess.start(
                self.settings, self.output, self.has_screen
            )
            self._spare = None
            done = await self._converse(
                messages.Open(self.settings, str(Path.cwd()) if self.settings.via else "", first)
            )
            if done.error and self.settings.via and worker.status != OTHER_VERSION:
                command, python = shlex.join(self.settings.via), self.settings.python or sys.executable
                cause = done.error if worker.stalled else worker.last_words or done.error
                raise UsageError(
                    f"{command} could not start gpuwb: {cause}. "
                    f"It must need no password, and {python} must have gpuwb there; --python names another"
                )
            if done.error and (self.settings.python or self.settings.via):
                lacks = "has another version of gpuwb" if worker.status == OTHER_VERSION else "could not start gpuwb"
                where = self.settings.python or "that machine"
                raise UsageError(f"{where} {lacks}. Install this one there, with its cu13 or cu12 extra")
            if done.error:
                raise WorkbenchError(done.error)

    async def _converse(self, request: Request) -> Done:
        assert self._worker
        answer = asyncio.create_task(self._worker.ask(request, self._heard))
        try:
            done = await asyncio.shield(answer)
        except asyncio.CancelledError:
            try:
                if isinstance(request, messages.Execute) and self._worker:
                    self._worker.tell(messages.Stop(analyse=False))
                    await asyncio.wait([answer], timeout=EXIT_S)
                    if not answer.done():
                        self._worker.kill()
            finally:
                answer.cancel()
                await self.close()
            raise
        self.live = done.live
        if done.fatal:
            await self.close()
        if done.usage:
            raise UsageError(done.error)
        return done

    def _heard(self, event: Event) -> None:
        match event:
            case messages.Ready(device, notice):
                self.device, self.notice = device, notice
            case Planned():
                self._planned = event
            case Progress(fraction=fraction):
                self.progress = replace(event, fraction=self._fraction if fraction is None else fraction)
            case Health():
                self.health = event
            case _:
                self.profile = with_event(self.profile, event)
        self.changed()

    def _put(self, run: Run) -> Run:
        self.profile = with_run(self.profile, run)
        return run
