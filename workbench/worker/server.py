"""Answers the session's requests."""

import pkgutil
import signal
from collections.abc import Hashable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.capture.user_code import digest_files, imported_files
from workbench.devices.gpu.lock import GpuLock
from workbench.measure.call_choice import open_rows
from workbench.model.errors import DeviceError, UsageError, WorkbenchError
from workbench.model.profile import Run
from workbench.model.study import Params
from workbench.model.target import Target, parse_target
from workbench.protocol import messages
from workbench.protocol.channel import ServerChannel, flush_output, leave, silenced
from workbench.protocol.messages import Done, Progress, RunChanged, Settings
from workbench.recorder.backend import WITHOUT_GPU, Backend
from workbench.recorder.failures import describe, full_message, lacked_memory, report_error
from workbench.recorder.watchdog import Watchdog, describe_hang
from workbench.worker.analysis import Experiments
from workbench.worker.compare import RetainedRun, compare_retained
from workbench.worker.retained import RetainedRuns
from workbench.worker.target_process import SIGNALLED, TargetProcess
from workbench.worker.targets import Targets

if TYPE_CHECKING:
    from workbench.recorder.target_runner import RecordedRun, TargetRunner
    from workbench.worker.trials import TrialRunner

COUNTING_SLOWDOWN = 200  # an instrumented launch may take this many times as long before it counts as hung


class RunFailed(WorkbenchError):
    """A study raised while it was run again for a comparison or a search."""

    def __init__(self, done: Done) -> None:
        super().__init__(done.error)
        self.done = done


class Server:
    def __init__(
        self,
        settings: Settings,
        channel: ServerChannel,
        backend_name: str,
        visible: str | None,
        first: TargetProcess | None,
    ) -> None:
        """`visible` is CUDA_VISIBLE_DEVICES as the user set it."""
        self.channel, self.settings = channel, settings
        self.targets = Targets(settings, backend_name, first)
        backend: Backend = pkgutil.resolve_name(backend_name)(settings, self._show_progress)
        _check_usable(backend, settings.device, visible)
        self.retained = RetainedRuns(backend)
        self.abandoned = False  # the session is waiting only for the trace
        self.trial_runner: tuple[object, TrialRunner] | None = None  # with what it is searching
        self.timeout_s = settings.timeout_s
        self.experiments = Experiments(settings, backend.timer, channel.send)
        self.watchdog = backend.timer and Watchdog(self._is_busy, self._progress, self._limit_s, self._report_hang)
        channel.on_stop, channel.on_close = self._stop, self._close
        channel.send(messages.Ready(backend.device.info, backend.notice))
        channel.send(Done())

    @property
    def backend(self) -> Backend:
        return self.retained.backend

    def serve(self) -> None:
        """Returns only if Python has to end normally, because a study of the user's has run in this process."""
        while not isinstance(request := self.channel.receive(), messages.Close):
            self.timeout_s = request.timeout_s if isinstance(request, messages.Try) else self.settings.timeout_s
            try:
                done = self._answer(request)
            except RunFailed as failure:
                done = failure.done
            except BaseException as error:
                if self.channel.inherited:  # a study forked, and this is the child
                    raise
                done = report_error(error)
            if fault := self.backend.find_fault(self._suspect()):
                done = Done("\n".join([fault, *(done.error or "").splitlines()[1:]]), fatal=True)
            self.experiments.replaying = self.targets.running = None
            self.channel.send(replace(done, live=tuple(self.retained.runs)))
        if self.watchdog and self.backend.timer:
            self.watchdog.close()
            self.backend.timer.tracer.close()
        self.targets.release_children()
        self.channel.on_stop, self.channel.on_close = lambda _: None, lambda: None

    def _answer(self, request: messages.Request) -> Done:
        match request:
            case messages.PlanRuns():
                return self._plan(request, parse_target(request.target, request.arguments))
            case messages.Execute():
                return self._execute(request, parse_target(request.target, request.arguments))
            case messages.Try() | messages.Final():
                runner = self._get_searched(parse_target(request.target, request.arguments))
                done = self._search(request, runner)
                return replace(done, code=self.targets.code_log.digests(runner.file.parent))
            case messages.DigestFiles():
                runner = self._get_searched(parse_target(request.target, request.arguments))
                return Done(code=digest_files(request.files, runner.file.parent))
        self._prepare_replays()
        with silenced():
            match request:
                case messages.Sample():
                    self.experiments.sample({run_id: self.retained.rows(run_id) for run_id in request.run_ids})
                case messages.Probe():
                    self.experiments.probe(request, self.retained.rows(request.run_id))
                case messages.Compare():
                    return Done(race=compare_retained(request.refs, self.retained.runs, self.backend.timer))
        return Done()

    def _runs_here(self, target: Target) -> bool:
        return target.kind == "sample" or target in self.targets.runners

    def _needs_new_worker(self, request: messages.PlanRuns, target: Target) -> bool:
        """A new worker holds no old code, and leaves the next program all of the GPU's memory."""
        if self.targets.was_edited() or (self.targets.ran_script and not request.beside):
            return True
        if self._runs_here(target):
            return False
        if request.search:  # two studies' modules must not meet
            return self.targets.hosts_user_code
        return bool(self.targets.runners) and self.retained.is_exclusive  # Numba's context cannot be given up

    def _plan(self, request: messages.PlanRuns, target: Target) -> Done:
        if self._needs_new_worker(request, target):
            return Done(fatal=True, stale=True)
        if self._runs_here(target) or (request.search and target.kind == "function"):
            self.retained.connect()
            runner = self.targets.get_runner(target, self.backend, request.search)
            try:
                self.channel.send(runner.plan(request))
            finally:
                self.targets.note_files(map(str, imported_files()))
            return Done()
        self.retained.make_way()
        process = self.targets.running = self.targets.get_process(target)
        done = self._ask(process, request)
        if done.error:
            self.targets.close_processes([target])
        return done

    def _ask(self, process: TargetProcess, request: messages.Request) -> Done:
        """Pass a request on to a target's process. Its end is not the worker's."""
        done = process.ask(request, self.channel.send)
        self.targets.note_files(done.files)
        return replace(done, fatal=False, files=())

    def _get_loaded_process(self, target: Target, compared: bool) -> TargetProcess:
        """The target's process. If its last one has ended, a new one imports the target."""
        if target in self.targets.processes and self.targets.processes[target].is_listening:
            return self.targets.processes[target]
        process = self.targets.get_process(target)
        if (done := process.ask(messages.PlanRuns("", {}, (), compared=compared), lambda _: None)).error:
            raise RunFailed(replace(done, fatal=False))
        return process

    def _execute(self, request: messages.Execute, target: Target) -> Done:
        self.retained.drop(request.run.id)
        if self.abandoned:
            return Done()
        if self._runs_here(target):
            runner = self.targets.running = self.targets.runners[target]
            recorded = runner.record(request.run, self.channel.send)
            flush_output()
            self.targets.note_files(map(str, imported_files()))
            held, fault = self._hold(runner, recorded), recorded.fault
        else:
            self.retained.make_way()
            process = self.targets.running = self._get_loaded_process(target, request.keep)
            done = self._ask(process, request)
            self.targets.ran_script |= target.kind != "function"
            if done.usage:
                raise UsageError(done.error or f"cannot run -m {target.name}: Python has no such module to run")
            if not process.received:
                return done
            held, fault = self._take_over(process, request), process.received.packed.fault
            process.received = None
        self.targets.running = None
        self.channel.send(RunChanged(replace(held.run, unfinished=not fault)))
        if not fault and not self.abandoned:
            self._prepare_replays()
            with silenced():
                for event in self.experiments.analyse(held.run, held.rows):
                    self.channel.send(event)
            if request.keep:
                self.retained.keep(held)
        return Done(fault)

    def _take_over(self, process: TargetProcess, request: messages.Execute) -> RetainedRun:
        """Load the launches that a process has handed over, and wait for it to exit unless it has more runs to make."""
        received, target = process.received, process.target
        assert received
        run, rows, lasted_until_exit = received.packed.run, None, not process.is_listening
        if request.last or received.packed.fault or self.retained.is_exclusive:
            process.close()
        if not process.is_listening:
            rows = self.retained.open_early(received)
            for row in rows or ():
                row.prepare()
            status = process.wait()
            if received.packed.interrupted:  # Python forgets to exit by SIGINT if an exit handler compiles any code
                status = SIGNALLED + signal.SIGINT
            if lasted_until_exit and not (received.packed.interrupted and run.stopped):
                error = (run.error or process.describe_exit()) if status else None
                run = replace(run, exit_status=status, error=error)
        rows = rows or self.retained.open(received)
        run = replace(run, kernels=tuple(row.kernel for row in rows))
        held = RetainedRun(run, rows, received.returned, received.packed.tolerance)
        if target.kind == "function" and not (run.error or run.stopped or self.retained.is_exclusive):
            held.again = lambda: self._rerun(target, run)
        return held

    def _rerun(self, target: Target, run: Run) -> int:
        """Run a function again in its own process, and return its busy time."""
        process = self._get_loaded_process(target, compared=True)
        process.has_context = True
        done = self._ask(process, messages.RunAgain(_without_results(run)))
        if done.error:
            raise RunFailed(done)
        return done.busy_ns or 0

    def _hold(self, runner: "TargetRunner", recorded: "RecordedRun") -> RetainedRun:
        """Make a run that was recorded in this process ready to replay."""
        run, rows = recorded.run, open_rows(recorded.kernels, recorded.run.device)
        held = RetainedRun(replace(run, kernels=tuple(row.kernel for row in rows)), rows, recorded.returned)
        held.tolerance = runner.study.tolerance
        if not (run.error or run.stopped):
            held.again = lambda: self._record_unseen(runner, _without_results(run), checked=False).run.busy_ns or 0
        return held

    def _record_unseen(
        self, runner: "TargetRunner", run: Run, turns: GpuLock | None = None, checked: bool = True
    ) -> "RecordedRun":
        """Run a study in this process without reporting it. Raises `RunFailed` if the study does."""
        self.targets.running = runner
        recorded = runner.record(run, None, turns, checked)
        if error := recorded.run.error or recorded.run.stopped or recorded.fault:
            raise RunFailed(Done(error, recorded.run.error_message, crowded=recorded.out_of_memory))
        return recorded

    def _get_searched(self, target: Target) -> "TargetRunner":
        """The runner of a study that is being searched. A search's further workers load it here, having no plan."""
        if target not in self.targets.runners:
            self.retained.connect()
            self.targets.get_runner(target, self.backend, searched=True).load(compared=True)
        return self.targets.runners[target]

    def _search(self, request: messages.Try | messages.Final, runner: "TargetRunner") -> Done:
        from workbench.worker.trials import TrialRunner

        search = request.search

        def record(params: Params, turns: GpuLock | None) -> RetainedRun:
            run = Run("", search.target, "", search.device, "", params)
            return self._hold(runner, self._record_unseen(runner, run, turns))

        key = runner.study, search.problem, search.space
        if not self.trial_runner or self.trial_runner[0] != key:
            self.trial_runner = key, TrialRunner(self.backend.device, self.backend.timer, record)
        with silenced():
            try:
                if isinstance(request, messages.Try):
                    results = self.trial_runner[1].trial(request)
                else:
                    results = self.trial_runner[1].final(search, request.trials)
                return Done(trials=results.trials, cache=results.cache, room=results.room)
            except RunFailed as failure:
                return failure.done
            except Exception as error:
                return Done(describe(error), full_message(error), crowded=lacked_memory(error))

    def _prepare_replays(self) -> None:
        self.retained.connect()
        self.experiments.timer = self.backend.timer
        if self.backend.timer:  # a study that waits for its next run is not another user of the GPU
            waiting = sum(process.has_context for process in self.targets.processes.values())
            self.backend.timer.monitor.own_processes = 1 + waiting

    def _show_progress(self, text: str, fraction: float | None) -> None:
        self.channel.send(Progress(text, fraction, executing=self.targets.running is not None))

    def _stop(self, request: messages.Stop) -> None:
        self.abandoned = not request.analyse
        self.targets.stop(request)
        if self.abandoned and self.experiments.replaying:
            self._close()

    def _close(self) -> None:
        """Let the user's code end as Python ends it, and leave at once if none of it has run in this process."""
        self.targets.stop(messages.Stop(analyse=False))
        self.targets.close_processes()
        if not self.targets.hosts_user_code or self.backend.find_fault(""):
            leave()

    def _suspect(self) -> str:
        if row := self.experiments.replaying:
            return f"while gpuwb replayed {row.kernel.name}"
        runner = self._running_here()
        return runner.suspect() if runner else "while gpuwb replayed a launch"

    def _running_here(self) -> "TargetRunner | None":
        running = self.targets.running
        return None if isinstance(running, TargetProcess) else running

    def _is_busy(self) -> bool:
        return bool(self.backend.timer and self.backend.timer.gpu.is_busy())

    def _progress(self) -> Hashable:
        runner = self._running_here()
        return self.backend.timer and self.backend.timer.gpu.launches, runner and runner.progress()

    def _limit_s(self) -> float:
        row = self.experiments.replaying
        return self.timeout_s + (COUNTING_SLOWDOWN * row.traced_ns / 1e9 if row else 0)

    def _report_hang(self) -> None:
        cause = describe_hang(self._limit_s(), self._suspect(), self.timeout_s == self.settings.timeout_s)
        self.channel.send(Done(cause, fatal=True))
        self.targets.close_processes()
        leave()


def _check_usable(backend: Backend, choice: str, visible: str | None) -> None:
    try:
        backend.device.info  # noqa: B018  (it initialises CUDA)
    except DeviceError as error:
        which = "no GPU can be used" if choice == "auto" else f"GPU {choice} cannot be used"
        hidden = "" if visible is None else f" CUDA_VISIBLE_DEVICES is {visible!r}."
        raise WorkbenchError(f"NVIDIA's driver is installed, but {which}: {error}.{hidden} {WITHOUT_GPU}") from error


def _without_results(run: Run) -> Run:
    return Run(run.id, run.target, run.name, run.device, run.date, run.params)
