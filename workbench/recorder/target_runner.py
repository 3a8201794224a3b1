"""Plans and records the runs of one target, in this process."""

import contextlib
import inspect
import math
import os
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workbench.capture.adapters import forget_kernels, free_unused_memory, has_numba_cuda, mark_indices
from workbench.capture.checking.program import ProgramChecker
from workbench.capture.editable import EditableProgram
from workbench.capture.launch import Snapshot
from workbench.capture.user_code import digest_study
from workbench.devices.gpu.lock import GpuLock, sharing_gpu
from workbench.measure.call_choice import RecordedKernel, choose_calls, make_call_weigher
from workbench.measure.verify import Outputs, copy_returned
from workbench.model.formatting import plural
from workbench.model.profile import Kernel, Run
from workbench.model.study import Study, study
from workbench.model.target import Target
from workbench.protocol.messages import Checking, Event, Failure, Planned, PlanRuns, Progress, Settings
from workbench.recorder.backend import Backend
from workbench.recorder.failures import EarlyExit, describe_failure, format_frames, report_error
from workbench.recorder.loading import forget_shadowed_modules, load_function, load_notebook
from workbench.recorder.run_recorder import RunRecorder
from workbench.recorder.thread_errors import take_thread_errors, watch_threads

if TYPE_CHECKING:
    from workbench.capture.numba.isolation import Isolation


@dataclass
class RecordedRun:
    """A run that has ended, before any of its launches is replayed."""

    run: Run
    kernels: list[RecordedKernel]
    fault: str | None = None
    returned: Outputs | None = None
    failure: Failure | None = None  # if the target raised
    interrupted: bool = False  # a KeyboardInterrupt ended it, which may be gpuwb's
    editable: tuple[EditableProgram, list[Snapshot]] | None = None  # if fixes will be tried
    stopped_s: float = math.inf  # when gpuwb stopped it, on the monotonic clock


class TargetRunner:
    """Loads one target, and records its runs."""

    def __init__(self, backend: Backend, settings: Settings, target: Target, own_process: bool = False) -> None:
        self.backend, self.scope, self.target, self.own_process = backend, settings.scope, target, own_process
        self._nvcc_flags = settings.nvcc
        is_emulated = backend.timer is None
        self.checking: Checking = settings.checking if is_emulated or settings.checking == "only" else "off"
        if self.checking != "off":
            mark_indices()  # before the target is loaded, since it may compile kernels then
        self.study = study()(lambda: None)  # Python itself runs a script, which has no parameters
        self.is_study = False  # rather than a script, a module or a plain function
        self.run_recorder: RunRecorder | None = None
        self.isolation: Isolation | None = None  # if the runs' results may be compared
        self._watching = contextlib.ExitStack()
        watch_threads()

    def prepare_search(self) -> None:
        """Get ready to check each configuration of a search. On the emulator, its one run does that too."""
        mark_indices()
        if self.backend.timer is None:
            self.checking = "on emulator"

    def load(self, compared: bool) -> None:
        """Import the target, unless Python itself will run it."""
        if self.target.kind == "notebook":
            self.study = study()(load_notebook(self.target))
        elif self.target.kind == "cuda":
            from workbench.capture.cuda_cpp.program import build_program

            parts = self.target.name, self._nvcc_flags, self.target.arguments
            self.study = study()(build_program(self.backend.device, *parts))
        forget_shadowed_modules(self.target)
        if self.target.kind in ("sample", "function"):
            if compared and not self.isolation and has_numba_cuda():
                from workbench.capture.numba.isolation import Isolation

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
        if self.target.kind == "sample":
            return Path(inspect.getfile(self.study.function)).resolve()
        return Path(self.target.name).resolve()

    def record(
        self,
        run: Run,
        send: Callable[[Event], None] | None,
        gpu_lock: GpuLock | None = None,
        checked: bool = True,
        only_bugs: bool = False,
    ) -> RecordedRun:
        """Call the study once. Without `send`, it reports no progress and prints no traceback.

        A run that is made again only for its time is not `checked`. One that is made for `only_bugs` is not measured.
        """
        value, failure, pid = None, None, os.getpid()
        try:
            self.start(run, send, gpu_lock, only_bugs=only_bugs)
            with contextlib.chdir("."), self._isolate_call(checked):
                value = self.study(**run.params)
        except BaseException as error:
            if os.getpid() != pid:
                raise
            failure = error
        if os.getpid() != pid:  # the study forked, and this is the child
            sys.exit()
        recorded = self.finish(failure, value if checked else None)
        if failure and send:
            report_error(failure)
        del value, failure
        free_unused_memory()
        return recorded

    def _isolate_call(self, checked: bool) -> contextlib.AbstractContextManager[None]:
        """Keep earlier calls' results out of this one, if results may be compared."""
        run_recorder = self.run_recorder
        assert run_recorder

        @contextlib.contextmanager
        def copying() -> Iterator[None]:
            with sharing_gpu(run_recorder.gpu_lock), run_recorder.copying():
                yield

        if not self.isolation:
            return contextlib.nullcontext()
        return self.isolation.calling(self.study.function, copying, checked)

    def start(
        self,
        run: Run,
        send: Callable[[Event], None] | None,
        gpu_lock: GpuLock | None = None,
        on_gpu_use: Callable[[], None] | None = None,
        only_bugs: bool = False,
    ) -> None:
        """Record all that this process launches, until `finish`. The host is watched only in a run that is reported."""
        is_reported, send = send is not None, send or (lambda _: None)
        device, timer = self.backend.device, self.backend.timer
        checker = None
        if only_bugs or self.checking == "only":
            mark_indices()
            checker, timer = ProgramChecker(device, strict=True), None  # the times would be those of the checks
        elif self.checking == "on emulator":
            checker = ProgramChecker(device, strict=False)
        self.run_recorder = RunRecorder(device, timer, self.scope, run, send, gpu_lock, is_reported, checker)
        self.run_recorder.on_gpu_use = on_gpu_use
        self.run_recorder.interrupter.stops_children = self.own_process
        self._watching.enter_context(
            self.run_recorder.watching(self.backend.timer.tracer if self.backend.timer else None)
        )
        send(Progress(f"running {run.name}", executing=True))

    def finish(self, error: BaseException | None, value: object = None) -> RecordedRun:
        """Stop recording, given what the target raised or returned."""
        run_recorder = self.run_recorder
        assert run_recorder
        self._watching.close()
        if isinstance(error, SystemExit) and not error.code:
            error = None
        interrupted, stop_reason = isinstance(error, KeyboardInterrupt), run_recorder.interrupter.reason
        try:
            fault = self.backend.find_fault(self.name_suspect())
            run, traced_kernels = run_recorder.finish(failed=bool(error or fault))
            run, failure = _with_thread_errors(run), None
            if isinstance(value, EarlyExit):
                run = replace(run, stopped=value.reason)
            if stop_reason:
                frames = format_frames(error) if error and interrupted else []
                run = replace(run, stopped="\n".join([f"it was stopped {stop_reason}", *frames]))
            if error and not (interrupted and stop_reason):
                failure = describe_failure(error)
                run = replace(run, error=failure.error, error_message=failure.error_message)
            if self.backend.timer and self.backend.timer.gpu.has_context:  # the program may have chosen another GPU
                run = replace(run, device=self.backend.device.info)
            results = None
            if self.isolation and not (fault or run.error or run.stopped):
                problem = self.target.function, tuple((name, run.params[name]) for name in self.study.problem)
                results = copy_returned(value, repr(problem))
        finally:
            if run_recorder.gpu_lock:
                run_recorder.gpu_lock.share(False)
        call_log, editable = run_recorder.hooks.call_log, None
        if call_log and self.scope.copies_calls and not (fault or run.error):
            editable = call_log.finish(make_call_weigher(traced_kernels))
        if run_recorder.hooks.checker and run_recorder.hooks.checker.strict:
            kernels = [_leave_unmeasured(traced.kernel(ended=True)) for traced in traced_kernels]
        else:
            kernels = choose_calls(traced_kernels, run, "the GPU faulted" if fault else None)
        stopped_s = run_recorder.interrupter.requested_s
        return RecordedRun(run, kernels, fault, results, failure, interrupted, editable, stopped_s)

    def release(self) -> None:
        """Let go of the target's objects, so that Python can finalise them at exit."""
        self.run_recorder, self.isolation, self.study = None, None, study()(lambda: None)
        forget_kernels()

    def name_suspect(self) -> str:
        """Say where a fault or a hang most likely began."""
        if self.run_recorder and (last := self.run_recorder.hooks.last):
            return f"after {last.name} was launched"
        return "in a kernel other than Numba's"

    def read_progress(self) -> Hashable:
        """Return a value that changes while the target launches kernels or the GPU finishes them."""
        run_recorder = self.run_recorder
        if not run_recorder:
            return None
        last = run_recorder.hooks.last
        traced = run_recorder.timer.tracer.kernel_count if run_recorder.timer else 0  # which may not be collected yet
        return run_recorder.progress, traced, id(last), last.calls if last else 0


def _leave_unmeasured(kernel: Kernel) -> RecordedKernel:
    """Return a kernel of a run that was only checked."""
    reason = "it was only checked for bugs; gpuwb run measures it"
    missing = dict.fromkeys(("trace", *kernel.pending), reason)
    return RecordedKernel(replace(kernel, missing=missing, pending=(), is_only_checked=True), None, reason)


def _with_thread_errors(run: Run) -> Run:
    count = take_thread_errors()
    if not count:
        return run
    note = f"{plural(count, 'thread')} of the program ended with an exception, so some of its work may be missing."
    return replace(run, thread_errors=count, notes=(*run.notes, note))
