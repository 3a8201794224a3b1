"""The worker's loop: it hands each request to the part that answers it, and reports faults and hangs of the GPU."""

import contextlib
import pkgutil
from collections.abc import Hashable
from typing import TYPE_CHECKING

from workbench.measure.profiler import KernelProfiler
from workbench.model.errors import DeviceError, UsageError, WorkbenchError
from workbench.model.formatting import plural
from workbench.model.profile import Change
from workbench.model.target import parse_target
from workbench.protocol import messages
from workbench.protocol.channel import ServerChannel, leave, silence_output
from workbench.protocol.messages import Done, Failure, Progress, Reply, Settings
from workbench.recorder.backend import WITHOUT_GPU, Backend
from workbench.recorder.failures import report_error
from workbench.recorder.watchdog import Watchdog, describe_hang
from workbench.worker.analysis import ExperimentRunner
from workbench.worker.compare import RetainedRun, compare_retained
from workbench.worker.compile_ahead import SampleCompilers
from workbench.worker.paused import PausedAnalyses
from workbench.worker.retained import RetainedRuns
from workbench.worker.runs import RunFailed, RunMaker
from workbench.worker.searches import SearchHost
from workbench.worker.target_process import TargetProcess
from workbench.worker.targets import Targets

if TYPE_CHECKING:
    from workbench.fixing.compilers import CompilerPool

COUNTING_SLOWDOWN = 200  # an instrumented launch may take this many times as long before it counts as hung


class Server:
    """Answers the session's requests, one at a time."""

    def __init__(
        self,
        settings: Settings,
        channel: ServerChannel,
        backend_name: str,
        visible: str | None,
        first: TargetProcess | None,
        sample_compilers: SampleCompilers | None = None,
    ) -> None:
        """Open the device, and answer `Open`. `visible` is CUDA_VISIBLE_DEVICES as the user set it."""
        self.channel, self.settings = channel, settings
        self.targets = Targets(settings, backend_name, first)
        backend: Backend = pkgutil.resolve_name(backend_name)(settings, self._show_progress)
        _check_usable(backend, settings.device, visible)
        self.retained = RetainedRuns(backend)
        self.runs = RunMaker(self.targets, self.retained, channel.send)
        self.searches = SearchHost(self.targets, self.retained, self.runs, channel.send)
        self.experiments = ExperimentRunner(settings, backend.timer, channel.send)
        self.paused = PausedAnalyses()
        self.sample_compilers = sample_compilers if backend.timer else None
        if sample_compilers and not backend.timer:  # the emulator's kernels are compiled with checks
            sample_compilers.close()
        self.abandoned = False  # the session is waiting only for the trace
        self.timeout_s = settings.timeout_s
        self.watchdog: Watchdog | None = None
        if backend.timer:
            self.watchdog = Watchdog(self._is_busy, self._read_progress, self._hang_limit_s, self._report_hang)
        self.compilers: CompilerPool | None = None
        if settings.scope.copies_calls:  # now, so that they are ready when the program ends
            from workbench.fixing import compilers

            self.compilers = compilers.CompilerPool(backend.device.info.compute_capability)
        channel.on_stop, channel.on_close = self._stop, self._close
        channel.send(Done(messages.Ready(backend.device.info, backend.notice)))

    @property
    def backend(self) -> Backend:
        """The device and its timer, which change if the worker follows a program to another GPU."""
        return self.retained.backend

    def serve(self) -> None:
        """Answer requests until `Close`. It returns only if a study has run here, so that Python must end normally."""
        while not isinstance(request := self.channel.receive(), messages.Close):
            self.timeout_s = request.timeout_s if isinstance(request, messages.Try) else self.settings.timeout_s
            reply = self._answer_or_fail(request)
            closing = isinstance(reply, Failure) and reply.kind == "stale"
            if self.experiments.had_tolerated_fault:
                closing = True
            elif fault := self.backend.find_fault(self._name_suspect()):
                frames = reply.error.splitlines()[1:] if isinstance(reply, Failure) else []
                reply, closing = Failure("device", "\n".join([fault, *frames])), True
            self.experiments.replaying = self.targets.running = None
            self.channel.send(Done(reply, closing, live=tuple(self.retained.runs), paused=self.paused.steps_made))
        if self.watchdog and self.backend.timer:
            self.watchdog.close()
            self.backend.timer.tracer.close()
        self.targets.release_children()
        self.channel.on_stop, self.channel.on_close = lambda _: None, lambda: None

    def _answer_or_fail(self, request: messages.Request) -> Reply:
        try:
            return self._answer(request)
        except RunFailed as error:
            return error.failure
        except BaseException as error:
            if self.channel.inherited:  # a study forked, and this is the child
                raise
            return report_error(error)

    def _answer(self, request: messages.Request) -> Reply:
        match request:
            case messages.PlanRuns():
                if request.search:
                    self.searches.import_trial_code()
                return self.runs.plan(request, parse_target(request.target, request.arguments))
            case messages.Execute():
                with self._using_compiled_kernels(request):
                    return self._execute(request)
            case messages.Try() | messages.Final():
                return self.searches.run_trials(request)
            case messages.DigestFiles():
                return self.searches.digest_files(request)
        self._prepare_replays()
        with silence_output():
            match request:
                case messages.Analyse():
                    self.paused.advance(request.run_id)
                    return messages.Executed()
                case messages.Sample():
                    self.experiments.sample({run_id: self.retained.profilers(run_id) for run_id in request.run_ids})
                    return messages.SamplesAdded()
                case messages.Probe():
                    self.paused.finish([request.run_id])
                    self.experiments.probe(request, self.retained.profilers(request.run_id))
                    return messages.Probed()
                case messages.TryFixes():
                    return self._try_fixes(request)
                case messages.Compare():
                    self.paused.finish(ref.run for ref in request.refs)
                    return messages.Compared(compare_retained(request.refs, self.retained.runs, self.backend.timer))
        raise WorkbenchError(f"the worker does not answer {type(request).__name__}")

    def _using_compiled_kernels(self, request: messages.Execute) -> contextlib.AbstractContextManager[object]:
        """Wait for the kernels that other processes compile for a run. Its study finds them inside the context."""
        if not (self.sample_compilers and request.pauses):
            return contextlib.nullcontext()
        from workbench.capture.numba.precompiled import using_kernels

        self._show_progress(f"compiling {request.run.name}", None)
        self.sample_compilers.begin(self.backend.device.info.compute_capability)
        return using_kernels(self.sample_compilers.collect(request.target, request.run))

    def _execute(self, request: messages.Execute) -> messages.Executed | Failure:
        """Make a run, and then analyse its kernels."""
        self.retained.drop_with_children(request.run.id)
        self.paused.drop(request.run.id)
        if self.abandoned:
            return messages.Executed()
        for retained_run in self.runs.make(request, parse_target(request.target, request.arguments)):
            if self.abandoned or not self.settings.scope.keeps_arrays:
                break
            if request.only_bugs or self.settings.checking == "only":
                self.channel.send(messages.RunChanged(retained_run.run))
                continue
            self._prepare_replays()
            with silence_output():
                self._analyse(retained_run, request)
            del retained_run  # its launches make room for the next process's
        return messages.Executed()

    def _analyse(self, retained_run: RetainedRun, request: messages.Execute) -> None:
        """Analyse a run, or only time it if it may pause, and keep its launches if they are wanted."""
        run, pauses = retained_run.run, request.pauses and self.backend.timer is not None
        self.paused.start(run.id, self.experiments.analyse(run, retained_run.profilers, pauses))
        if request.keep and not self.experiments.had_tolerated_fault:
            self.retained.keep(retained_run)
        self.paused.finish(self.paused.steps_made.keys() - self.retained.runs.keys())  # which frees their launches

    def _try_fixes(self, request: messages.TryFixes) -> messages.FixesTried:
        """Search for edits and options, and then leave the GPU to the patched program."""
        from workbench.fixing.options import OptionSearch

        def try_changes(profiler: KernelProfiler, changes: tuple[Change, ...]) -> None:
            self.channel.send(Progress(f"trying {plural(len(changes), 'option')} on {profiler.kernel.name}"))
            self.experiments.probe(messages.Probe(request.run_id, profiler.kernel.id, changes), [profiler])

        retained_run, backend = self.retained.runs.get(request.run_id), self.backend
        if not (retained_run and retained_run.fixer and self.compilers):
            raise UsageError("gpuwb holds no calls of this run to try fixes on")
        options = OptionSearch(retained_run.profilers, try_changes)
        retained_run.fixer.search(request, backend.device, backend.timer, self.compilers, options, self.channel.send)
        self.retained.release_exclusive_gpu()
        return messages.FixesTried()

    def _prepare_replays(self) -> None:
        self.retained.connect()
        self.experiments.timer = self.backend.timer
        if self.backend.timer:  # a study that waits for its next run is not another user of the GPU
            waiting = sum(process.has_context for process in self.targets.processes.values())
            self.backend.timer.monitor.own_processes = 1 + waiting

    def _show_progress(self, text: str, fraction: float | None) -> None:
        self.channel.send(Progress(text, fraction, executing=self.targets.running is not None, is_launch=True))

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

    # Faults and hangs

    def _name_suspect(self) -> str:
        """Say where a fault or a hang most likely began."""
        if profiler := self.experiments.replaying:
            return f"while gpuwb replayed {profiler.kernel.name}"
        if runner := self.targets.running_here:
            return runner.name_suspect()
        return "while gpuwb replayed a launch"

    def _is_busy(self) -> bool:
        return bool(self.backend.timer and self.backend.timer.gpu.is_busy())

    def _read_progress(self) -> Hashable:
        """Return a value that changes while replays or a target in this process launch kernels."""
        timer, runner = self.backend.timer, self.targets.running_here
        return timer.gpu.launches if timer else None, runner.read_progress() if runner else None

    def _hang_limit_s(self) -> float:
        if profiler := self.experiments.replaying:
            return self.timeout_s + COUNTING_SLOWDOWN * profiler.traced_ns / 1e9
        return self.timeout_s

    def _report_hang(self) -> None:
        cause = describe_hang(self._hang_limit_s(), self._name_suspect(), self.timeout_s == self.settings.timeout_s)
        reply = messages.Executed() if self.experiments.tolerate_fault("did not end") else Failure("device", cause)
        self.channel.send(Done(reply, closing=True))
        self.targets.close_processes()
        leave()


def _check_usable(backend: Backend, choice: str, visible: str | None) -> None:
    """Initialise CUDA, and explain why if that fails."""
    try:
        backend.device.info  # noqa: B018  (it initialises CUDA)
    except DeviceError as error:
        which = "no GPU can be used" if choice == "auto" else f"GPU {choice} cannot be used"
        hidden = "" if visible is None else f" CUDA_VISIBLE_DEVICES is {visible!r}."
        raise WorkbenchError(f"NVIDIA's driver is installed, but {which}: {error}.{hidden} {WITHOUT_GPU}") from error
