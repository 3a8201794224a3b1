"""Plans and makes a target's runs, in its own process or in the worker, and makes their launches ready to replay."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.capture.user_code import imported_files
from workbench.devices.gpu.lock import GpuLock
from workbench.measure.call_choice import open_profilers
from workbench.measure.pipeline import prepare_experiments
from workbench.measure.replay import disassemble_ahead
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Bug, Run
from workbench.model.target import Target
from workbench.protocol.channel import flush_output
from workbench.protocol.messages import (
    BusyTime,
    Event,
    Execute,
    Failure,
    KernelLaunched,
    Planned,
    PlanRuns,
    Reply,
    Request,
    RunAgain,
    RunChanged,
    expect_reply,
)
from workbench.worker.compare import RetainedRun
from workbench.worker.process_runs import ChildRun, split_by_process
from workbench.worker.retained import RetainedRuns
from workbench.worker.target_process import SIGNALLED, TargetProcess
from workbench.worker.targets import Targets

if TYPE_CHECKING:
    from workbench.recorder.handover import ReceivedRun
    from workbench.recorder.target_runner import RecordedRun, TargetRunner


class RunFailed(WorkbenchError):
    """A run left nothing to replay. Its `failure` is the reply to the request."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.error)
        self.failure = failure


class RunMaker:
    """Makes runs wherever their targets live."""

    def __init__(self, targets: Targets, retained: RetainedRuns, send: Callable[[Event], None]) -> None:
        self._targets, self._retained, self._send = targets, retained, send

    def plan(self, request: PlanRuns, target: Target) -> Planned | Failure:
        """Load a target, and list its runs."""
        targets = self._targets
        if self._needs_new_worker(request, target):
            return Failure("stale", "this worker holds code that has run or been edited")
        if targets.runs_here(target) or (request.search and target.kind == "function"):
            self._retained.connect()
            runner = targets.get_runner(target, self._retained.backend, request.search)
            try:
                return runner.plan(request)
            finally:
                targets.note_files(map(str, imported_files()))
        self._retained.release_exclusive_gpu()
        process = targets.running = targets.get_process(target)
        reply = expect_reply(self._ask(process, request), Planned)
        if isinstance(reply, Failure):
            targets.close_processes([target])
        return reply

    def make(self, request: Execute, target: Target) -> Iterator[RetainedRun]:
        """Make one run, report its trace, and yield each process's part of it when that is ready to replay.

        Raises `RunFailed` if the program's process died or the GPU faulted.
        """
        children: list[ChildRun] = []
        if self._targets.runs_here(target):
            own, fault = self._make_here(request, target)
        else:
            own, fault, children = self._make_in_process(request, target)
        self._targets.running = None
        if own:
            self._send(RunChanged(replace(own.run, unfinished=not fault)))
        self._report_traces(children)
        if fault:
            raise RunFailed(Failure("device", fault))
        if own:
            yield own
        del own  # its launches make room for the children's
        while children:
            run, received = children.pop(0)
            if received:
                yield self._open_child(run, received)

    def make_unreported(self, runner: "TargetRunner", run: Run, gpu_lock: GpuLock | None) -> RetainedRun:
        """Make a run of a search in this process, without reporting it. Raises `RunFailed` if the study fails."""
        return self._open_recorded(runner, self._record_unreported(runner, run, gpu_lock))

    def find_bugs(self, runner: "TargetRunner", run: Run) -> tuple[Bug, ...]:
        """Make a run of a search in this process, only to check it. Raises `RunFailed` if it fails with no bug."""
        self._targets.running = runner
        recorded = runner.record(run, None, only_bugs=True)
        if recorded.fault or not recorded.run.bugs:
            _raise_if_failed(recorded)
        return recorded.run.bugs

    def _needs_new_worker(self, request: PlanRuns, target: Target) -> bool:
        """Whether to start afresh. A new worker holds no old code, and leaves a program all of the GPU's memory."""
        targets = self._targets
        if targets.was_edited() or (targets.ran_script and not request.beside):
            return True
        if targets.runs_here(target):
            return False
        if request.search:  # two studies' modules must not meet
            return targets.hosts_user_code
        return bool(targets.runners) and self._retained.is_exclusive  # Numba's context cannot be given up

    def _handle_event(self, event: Event) -> None:
        """Act on a recorder's event if it is for the worker, and otherwise pass it on to the session."""
        if isinstance(event, KernelLaunched):
            disassemble_ahead(event.ptx, event.entry, event.max_registers)
        else:
            self._send(event)

    # In the worker

    def _make_here(self, request: Execute, target: Target) -> tuple[RetainedRun | None, str | None]:
        runner = self._targets.running = self._targets.runners[target]
        timer = self._retained.backend.timer
        # Loading the builds of a paused analysis would hold up this run's launches, and show in its trace.
        with timer.gpu.loading if timer and target.kind == "sample" else contextlib.nullcontext():
            recorded = runner.record(request.run, self._handle_event, only_bugs=request.only_bugs)
        flush_output()
        self._targets.note_files(map(str, imported_files()))
        return self._open_recorded(runner, recorded), recorded.fault

    def _open_recorded(self, runner: "TargetRunner", recorded: "RecordedRun") -> RetainedRun:
        """Make a run that was recorded in this process ready to replay."""
        run, profilers = recorded.run, open_profilers(recorded.kernels, recorded.run.device)
        retained_run = RetainedRun(
            replace(run, kernels=tuple(profiler.kernel for profiler in profilers)), profilers, recorded.returned
        )
        retained_run.tolerance = runner.study.tolerance

        def rerun() -> int:
            return self._record_unreported(runner, _without_results(run), checked=False).run.busy_ns or 0

        if not (run.error or run.stopped):
            retained_run.rerun = rerun
        return retained_run

    def _record_unreported(
        self, runner: "TargetRunner", run: Run, gpu_lock: GpuLock | None = None, checked: bool = True
    ) -> "RecordedRun":
        self._targets.running = runner
        recorded = runner.record(run, None, gpu_lock, checked)
        _raise_if_failed(recorded)
        return recorded

    # In the target's own process

    def _ask(self, process: TargetProcess, request: Request) -> Reply:
        """Pass a request on to a target's process, and its events on to the session."""
        done = process.ask(request, self._handle_event)
        self._targets.note_files(done.files)
        return done.reply

    def _get_loaded_process(self, target: Target, compared: bool) -> TargetProcess:
        """Return the target's process. If its last one has ended, a new one imports the target."""
        process = self._targets.processes.get(target)
        if process and process.is_listening:
            return process
        process = self._targets.get_process(target)
        reply = process.ask(PlanRuns("", {}, (), compared=compared), lambda _: None).reply
        if isinstance(reply, Failure):
            raise RunFailed(reply)
        return process

    def _make_in_process(
        self, request: Execute, target: Target
    ) -> tuple[RetainedRun | None, str | None, list[ChildRun]]:
        """Make a run, and return the program's own part if it has one, any fault, and the children's parts."""
        self._retained.release_exclusive_gpu()
        process = self._targets.running = self._get_loaded_process(target, request.keep)
        process.children.forget()
        reply = self._ask(process, request)
        if target.kind != "function":
            self._targets.ran_script = True
        received, process.received = process.received, None
        if isinstance(reply, Failure) and (reply.kind == "usage" or not received):
            failed = replace(request.run, error=reply.error)
            self._report_traces(split_by_process(failed, process.pid, process.children.collect())[1])
            raise RunFailed(reply)
        assert received
        try:
            own = self._take_over(process, received, request)
        except Exception:  # its trace is worth having, though nothing can be replayed
            kernels = tuple(item.kernel for item in received.packed.kernels)
            self._send(RunChanged(replace(received.packed.run, kernels=kernels, unfinished=True)))
            raise
        children = process.children.collect(received.packed.stopped_s)
        own_run, child_runs = split_by_process(own.run, process.pid, children)
        if not own_run and not received.packed.fault:
            return None, None, child_runs
        own.run = own_run or own.run
        if own.fixer and child_runs:
            own.fixer.saw_every_call = False
        return own, received.packed.fault, child_runs

    def _report_traces(self, children: list[ChildRun]) -> None:
        """Send the children's runs as they are before any replay."""
        for child in children:
            self._send(RunChanged(replace(child.run, unfinished=True)))

    def _open_child(self, run: Run, received: "ReceivedRun") -> RetainedRun:
        """Load a child's launches, on its own GPU if the worker can turn to that."""
        received.packed = replace(received.packed, run=run)
        if not self._targets.runners:  # Numba's context cannot be given up
            self._retained.leave_other_gpu(received)
        profilers = self._retained.open(received)
        return RetainedRun(replace(run, kernels=tuple(profiler.kernel for profiler in profilers)), profilers)

    def _take_over(self, process: TargetProcess, received: "ReceivedRun", request: Execute) -> RetainedRun:
        """Load the launches that a process has handed over, and wait for it to exit unless it has more runs to make."""
        target, retained = process.target, self._retained
        run, profilers, lasted_until_exit = received.packed.run, None, not process.is_listening
        if request.last or received.packed.fault or retained.is_exclusive:
            process.close()
        if not process.is_listening:
            profilers = retained.open_early(received)
            prepare_experiments(profilers or ())
            run = _wait_for_exit(process, received, lasted_until_exit)
        profilers = profilers or retained.open(received)
        run = replace(run, kernels=tuple(profiler.kernel for profiler in profilers))
        retained_run = RetainedRun(run, profilers, received.returned, received.packed.tolerance)
        if received.packed.editable:
            from workbench.fixing.search import Fixer

            retained_run.fixer = Fixer(received.packed.editable, received.copied_calls)
        if target.kind == "function" and not (run.error or run.stopped or retained.is_exclusive):
            retained_run.rerun = lambda: self._rerun_in_process(target, run)
        return retained_run

    def _rerun_in_process(self, target: Target, run: Run) -> int:
        """Run a function again in its own process, and return its busy time."""
        process = self._get_loaded_process(target, compared=True)
        process.has_context = True
        reply = expect_reply(self._ask(process, RunAgain(_without_results(run))), BusyTime)
        if isinstance(reply, Failure):
            raise RunFailed(reply)
        return reply.busy_ns


def _raise_if_failed(recorded: "RecordedRun") -> None:
    """Raise `RunFailed` unless a run went to its end."""
    if recorded.failure:
        raise RunFailed(recorded.failure)
    if recorded.run.stopped:
        raise RunFailed(Failure("target", recorded.run.stopped))
    if recorded.fault:
        raise RunFailed(Failure("device", recorded.fault))


def _wait_for_exit(process: TargetProcess, received: "ReceivedRun", lasted_until_exit: bool) -> Run:
    """Wait for a process to exit, and return its last run with the exit status and any error that this implies."""
    run, status = received.packed.run, process.wait()
    if not lasted_until_exit:  # a study's run, which had ended before its process did
        if status and not received.packed.fault:
            return replace(run, exit_status=status, error=run.error or process.describe_exit())
        return run
    if received.packed.interrupted:
        if run.stopped:
            return run
        status = SIGNALLED + signal.SIGINT  # Python forgets to exit by SIGINT if an exit handler compiles any code
    if status:
        return replace(run, exit_status=status, error=run.error or process.describe_exit())
    return replace(run, exit_status=0, error=None)


def _without_results(run: Run) -> Run:
    return Run(run.id, run.target, run.name, run.device, run.date, run.params)
