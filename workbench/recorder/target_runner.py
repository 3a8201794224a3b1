"""Plans and records the runs of one target, in this process."""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.capture.numba.compiled import free_unused_memory
from workbench.capture.numba.hooks import forget_kernels
from workbench.capture.numba.isolation import Isolation
from workbench.capture.user_code import digest_study
from workbench.devices.gpu.lock import GpuLock, sharing_gpu
from workbench.measure.call_choice import RecordedKernel, choose_calls
from workbench.measure.verify import Outputs, copy_returned
from workbench.model.profile import Run
from workbench.model.study import Study, study
from workbench.model.target import Target
from workbench.protocol.messages import Event, Planned, PlanRuns, Progress, Scope
from workbench.recorder.backend import Backend
from workbench.recorder.failures import describe, format_frames, full_message, lacked_memory, report_error
from workbench.recorder.loading import load_function
from workbench.recorder.run_recorder import RunRecorder, Stopped


@dataclass
class RecordedRun:
    """A run that has ended, before any of its launches is replayed."""

    run: Run
    kernels: list[RecordedKernel]
    fault: str | None = None
    returned: Outputs | None = None
    out_of_memory: bool = False  # which is why it failed
    interrupted: bool = False  # a KeyboardInterrupt ended it, which may be gpuwb's


class TargetRunner:
    def __init__(self, backend: Backend, scope: Scope, target: Target, own_process: bool = False) -> None:
        self.backend, self.scope, self.target, self.own_process = backend, scope, target, own_process
        self.study = study()(lambda: None)  # Python itself runs a script, which has no parameters
        self.is_study = False  # rather than a script, a module or a plain function
        self.execution: RunRecorder | None = None
        self.isolation: Isolation | None = None  # if the runs' results may be compared
        self._watching = contextlib.ExitStack()

    def load(self, compared: bool) -> None:
        """Import the target, unless Python itself will run it."""
        if self.target.kind in ("sample", "function"):
            if compared and not self.isolation:
                self.isolation = Isolation(self.backend.device)
            with self.isolation.loading() if self.isolation else contextlib.nullcontext():
                function = load_function(self.target)
            self.is_study = isinstance(function, Study)
            self.study = function if isinstance(function, Study) else study()(function)

    def plan(self, request: PlanRuns) -> Planned:
        """Load the target, and list the runs that the overrides ask for."""
        self.load(request.compared)
        emulated = self.backend.timer is None
        chosen = self.study.choose(request.overrides, emulated)
        return Planned(
            choices={name: tuple(values) for name, values in self.study.choices(emulated).items()},
            runs=tuple(self.study.plan(chosen)),
            chosen={name: tuple(values) for name, values in chosen.items()},
            options=tuple(self.study.options),
            is_study=self.target.kind in ("sample", "function"),
            source=digest_study(self.file, self.target.arguments) if request.search else "",
        )

    @property
    def file(self) -> Path:
        """The file that the study is in."""
        return Path(
            inspect.getfile(self.study.function) if self.target.kind == "sample" else self.target.name
        ).resolve()

    def record(
        self, run: Run, send: Callable[[Event], None] | None, turns: GpuLock | None = None, checked: bool = True
    ) -> RecordedRun:
        """Call the study once. Without `send`, it reports no progress and prints no traceback.

        A run that is made again only for its time is not `checked`.
        """
        value, failure, pid = None, None, os.getpid()
        try:
            self.start(run, send or (lambda _: None), turns)
            with contextlib.chdir("."), self._isolate_call(checked):
                value = self.study(**run.params)
        except BaseException as error:
            if os.getpid() != pid:
                raise
            failure = error
        if os.getpid() != pid:  # the study forked, and this is the child
            sys.exit()
        recorded = self.finish(failure, value)
        if failure and send:
            report_error(failure)
        del value, failure
        free_unused_memory()
        return recorded

    def _isolate_call(self, checked: bool) -> contextlib.AbstractContextManager[None]:
        execution = self.execution
        assert execution

        @contextlib.contextmanager
        def copying() -> Iterator[None]:
            with sharing_gpu(execution.turns), execution.copying():
                yield

        if not self.isolation:
            return contextlib.nullcontext()
        return self.isolation.calling(self.study.function, copying, checked)

    def start(self, run: Run, send: Callable[[Event], None], turns: GpuLock | None = None) -> None:
        """Record all that this process launches, until `finish`."""
        self.execution = RunRecorder(self.backend.device, self.backend.timer, self.scope, run, send, turns)
        self.execution.stops_children = self.own_process
        self._watching.enter_context(self.execution.watching())
        send(Progress(f"running {run.name}", executing=True))

    def finish(self, error: BaseException | None, value: object = None) -> RecordedRun:
        """Stop recording, given what the target raised or returned."""
        execution = self.execution
        assert execution
        self._watching.close()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        try:
            fault = self.backend.find_fault(self.suspect())
            run, joined = execution.finish(failed=bool(error or fault))
            run = _with_ending(run, error, execution.stop_reason)
            if self.backend.timer and self.backend.timer.gpu.has_context:  # the program may have chosen another GPU
                run = replace(run, device=self.backend.device.info)
            results = None
            if not (fault or run.error or run.stopped):
                problem = self.target.function, tuple((name, run.params[name]) for name in self.study.problem)
                results = copy_returned(value, repr(problem))
        finally:
            if execution.turns:
                execution.turns.share(False)
        kernels = choose_calls(joined, run, "the GPU faulted" if fault else None)
        return RecordedRun(
            run,
            kernels,
            fault,
            results,
            error is not None and lacked_memory(error),
            isinstance(error, KeyboardInterrupt),
        )

    def release(self) -> None:
        """Let go of the target's objects, so that Python can finalise them at exit."""
        self.execution, self.isolation, self.study = None, None, study()(lambda: None)
        forget_kernels()

    def suspect(self) -> str:
        """Where a fault or a hang most likely began."""
        last = self.execution and self.execution.recorder.last
        return f"after {last.name} was launched" if last else "in code other than Numba's"

    def progress(self) -> Hashable:
        """A value that changes while the target launches kernels or the GPU finishes them."""
        execution = self.execution
        last = execution and execution.recorder.last
        return execution and execution.progress, id(last), last and last.calls


def _with_ending(run: Run, error: BaseException | None, stop_reason: str | None) -> Run:
    if isinstance(error, Stopped):
        return replace(run, stopped="\n".join([f"it was stopped {stop_reason}", *format_frames(error)]))
    if stop_reason:  # the program caught the interruption
        run = replace(run, stopped=f"it was stopped {stop_reason}")
    if error:
        run = replace(run, error=describe(error), error_message=full_message(error))
    return run
