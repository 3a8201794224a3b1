"""Answers the session's requests."""

import inspect
import sys
from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from workbench.capture.compiled import adapt_numba, free_unused_memory
from workbench.capture.imported import Imported
from workbench.capture.targets import Target, load_target
from workbench.devices.gpu.device import Gpu
from workbench.devices.gpu.turns import Turns
from workbench.measure.agreement import returned
from workbench.measure.row import Row
from workbench.measure.runs import Joined, gather_rows
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError, UsageError, WorkbenchError, without_folders
from workbench.model.profile import Run
from workbench.model.study import Params
from workbench.worker import protocol
from workbench.worker.channel import Channel, flush, leave
from workbench.worker.devices import open_device
from workbench.worker.execution import Execution, Stopped
from workbench.worker.experiments import Experiments
from workbench.worker.failures import describe, lacked_memory, user_traceback
from workbench.worker.protocol import Done, Progress, RunChanged, Settings
from workbench.worker.races import Held, run_race
from workbench.worker.trials import Referee
from workbench.worker.watchdog import watch

MEMORY_SHARE = 0.25  # of the device's memory: the most that the launches kept for live timing hold
COUNTING_SLOWDOWN = 200  # an instrumented launch may take this many times as long before it counts as hung


class Server:
    def __init__(self, settings: Settings, channel: Channel) -> None:
        self.channel, self.settings = channel, settings
        self.executing = False
        self.device, notice = open_device(settings, self._announce)
        self.budget_bytes = int(MEMORY_SHARE * self.device.info.memory_bytes)
        self.execution: Execution | None = None
        self.targets: dict[tuple[str, ...], Target] = {}
        self.imported = Imported()
        self.abandoned = False  # the session is waiting only for the trace
        self.kept: dict[str, Held] = {}  # oldest first
        self.referee: tuple[object, Referee] | None = None  # with what it is searching
        self.timeout_s = settings.timeout_s
        self.timer = Timer(self.device) if isinstance(self.device, Gpu) else None
        self.experiments = Experiments(settings, self.timer, channel.send)
        if self.timer:
            watch(self.timer.gpu.is_busy, self._progress, self._limit_s, self._hung)
        channel.on_stop = self._stop
        adapt_numba()
        channel.send(protocol.Ready(self.device.info, notice))
        channel.send(Done())

    def _announce(self, text: str, fraction: float | None = None) -> None:
        self.channel.send(Progress(text, fraction, self.executing))

    def serve(self) -> None:
        while True:
            request, done = self.channel.receive(), Done()
            self.timeout_s = request.timeout_s if isinstance(request, protocol.Try) else self.settings.timeout_s
            try:
                match request:
                    case protocol.Plan() if self.imported.is_stale(request.beside):
                        self.channel.send(Done(fatal=True, stale=True))
                        return
                    case protocol.Plan():
                        self._plan(request)
                    case protocol.Execute():
                        self._execute(request)
                    case protocol.Sample():
                        with self.channel.silenced():
                            self.experiments.sample({run_id: self._rows(run_id) for run_id in request.run_ids})
                    case protocol.Probe():
                        with self.channel.silenced():
                            self.experiments.probe(request, self._rows(request.run_id))
                    case protocol.Compare():
                        with self.channel.silenced():
                            done = Done(race=run_race(request.entrants, self.kept, self.timer))
                    case protocol.Try() | protocol.Final():
                        done = self._search(request)
            except UsageError as error:
                done = Done(str(error), usage=True)
            except BaseException as error:
                done = Done(self._report(error))
            if fault := self._fault():
                self.channel.send(Done("\n".join([fault, *(done.error or "").splitlines()[1:]]), fatal=True))
                return
            self.experiments.replaying = None
            self.channel.send(replace(done, live=tuple(self.kept)))

    def _plan(self, request: protocol.Plan) -> None:
        self.targets.pop((request.target, *request.arguments), None)
        target = self._target(request.target, request.arguments)
        chosen, runs = target.plan(request.overrides, self.device.info.emulated)
        listed = target.study.choices(self.device.info.emulated)
        self.channel.send(
            protocol.Planned(
                choices={name: tuple(values) for name, values in listed.items()},
                runs=tuple(runs),
                chosen={name: tuple(values) for name, values in chosen.items()},
                options=tuple(target.study.options),
                is_study=target.folder is None,
                source=self.imported.digest(inspect.getsourcefile(target.study.function), request.arguments),
            )
        )

    def _target(self, name: str, arguments: tuple[str, ...]) -> Target:
        if (name, *arguments) not in self.targets:
            for earlier in self.targets.values():
                if earlier.path:
                    self.imported.forget(earlier.path.resolve().parent)
            self.targets[name, *arguments] = load_target(name, arguments)
            self.imported.note()
        return self.targets[name, *arguments]

    def _execute(self, request: protocol.Execute) -> None:
        target = self._target(request.target, request.arguments)
        self.kept.pop(request.run.id, None)
        self.execution = execution = Execution(
            self.device, self.timer, self.settings.scope, request.run, self.channel.send
        )
        ending, value = self._run_target(target, execution)
        run, joined = execution.finish()
        run, fault = replace(run, **ending), self._fault()
        self.imported.finish(target.folder) if target.folder else self.imported.note()
        free_unused_memory()
        rows = gather_rows(joined, self.device.info, "the GPU faulted" if fault else None)
        self.channel.send(RunChanged(replace(run, kernels=tuple(row.kernel for row in rows), unfinished=not fault)))
        if not fault and not self.abandoned:
            with self.channel.silenced():
                for event in self.experiments.analyse(run, rows):
                    self.channel.send(event)
            if request.keep and any(row.subject for row in rows):
                self._keep(self._held(target, run, rows, value))

    def _held(self, target: Target, run: Run, rows: list[Row], value: object) -> Held:
        study, run = target.study, replace(run, kernels=tuple(row.kernel for row in rows))
        if target.folder or run.error or run.stopped:
            return Held(run, rows)
        problem = getattr(study.function, "__name__", ""), tuple((name, run.params[name]) for name in study.problem)
        return Held(
            run, rows, returned(value, problem), study.tolerance, lambda: self._trace(target, run)[0].busy_ns or 0
        )

    def _trace(self, target: Target, run: Run, turns: Turns | None = None) -> tuple[Run, list[Joined], object]:
        """Run a study unseen. It raises if the study does."""
        self.execution = execution = Execution(self.device, self.timer, self.settings.scope, run, lambda _: None)
        execution.turns = turns
        try:
            with execution.watching():
                value = target.run(run.params)
            self.device.synchronize()
            return *execution.finish(), value
        finally:
            if turns:
                turns.share(False)
            free_unused_memory()

    def _search(self, request: protocol.Try | protocol.Final) -> Done:
        target, search = self._target(request.target, request.arguments), request.search

        def record(params: Params, turns: Turns | None) -> Held:
            run, joined, value = self._trace(target, Run("", search.target, "", search.device, "", params), turns)
            return self._held(target, run, gather_rows(joined, self.device.info), value)

        if not self.referee or self.referee[0] != (target, search.problem, search.space):
            self.referee = (target, search.problem, search.space), Referee(self.device, self.timer, record)
        with self.channel.silenced():
            try:
                referee = self.referee[1]
                return (
                    referee.trial(request)
                    if isinstance(request, protocol.Try)
                    else referee.final(search, request.trials)
                )
            except (Exception, SystemExit) as error:
                return Done(describe(error), crowded=lacked_memory(error))

    def _run_target(self, target: Target, execution: Execution) -> tuple[dict[str, Any], object]:
        """How it ended, as fields of its run, and what it returned."""
        self.executing = True
        self._announce(f"running {execution.run.name}")
        ending: dict[str, Any] = {"exit_status": 0}
        value = None
        try:
            with execution.watching():
                value = target.run(execution.run.params)
        except SystemExit as error:
            status = error.code or 0 if isinstance(error.code, int | None) else 1
            ending = {"exit_status": status % 256, "error": describe(error) if status else None}
        except Stopped as error:
            self._report(error)
            lines = [f"it was stopped {execution.stop_reason}", *describe(error).splitlines()[1:]]
            return {"stopped": "\n".join(lines)}, None
        except UsageError:
            raise
        except BaseException as error:
            ending = {"exit_status": 1, "error": self._report(error)}
        finally:
            self.executing = False
            flush()
        if execution.stop_reason:  # the program caught the interruption
            ending["stopped"] = f"it was stopped {execution.stop_reason}"
        return ending if target.folder else ending | {"exit_status": None}, value

    def _stop(self, request: protocol.Stop) -> None:
        self.abandoned = not request.analyse
        if self.execution:
            self.execution.stop("on request")
        if self.abandoned and self.experiments.replaying:
            leave()

    def _keep(self, held: Held) -> None:
        """The oldest runs stop being live when the launches kept outgrow their share of memory."""
        self.kept[held.run.id] = held
        room_bytes = min(self.budget_bytes, self.device.free_bytes() // 2)
        while len(self.kept) > 1 and sum(item.held_bytes for item in self.kept.values()) > room_bytes:
            del self.kept[next(iter(self.kept))]

    def _rows(self, run_id: str) -> list[Row]:
        return self.kept[run_id].replayable if run_id in self.kept else []

    def _report(self, error: BaseException) -> str:
        if not isinstance(error, WorkbenchError):  # whose description is complete
            sys.stderr.writelines(user_traceback(error).format())
        return describe(error)

    def _suspect(self) -> str:
        if row := self.experiments.replaying:
            return f"while gpuwb replayed {row.kernel.name}"
        last = self.execution and self.execution.recorder.last
        return f"after {last.name} was launched" if last else "in code other than Numba's"

    def _progress(self) -> Hashable:
        execution, launches = self.execution, self.timer and self.timer.gpu.launches
        last = execution and execution.recorder.last
        return launches, execution and execution.progress, last, last and last.calls

    def _fault(self) -> str | None:
        """After a fault the driver refuses everything that this process asks."""
        try:
            if self.timer:
                self.timer.gpu.make_current()
                self.timer.gpu.synchronize()
        except DeviceError as error:
            return without_folders(
                f"the GPU faulted {self._suspect()}: {error}. --device emulator can name the thread and the line"
            )
        return None

    def _limit_s(self) -> float:
        row = self.experiments.replaying
        return self.timeout_s + (COUNTING_SLOWDOWN * row.traced_ns / 1e9 if row else 0)

    def _hung(self) -> None:
        cause = f"the GPU was still busy {self._limit_s():g} s {self._suspect()}, so gpuwb stopped it as hung"
        advice = ". If it needs longer, raise --timeout" * (self.timeout_s == self.settings.timeout_s)
        self.channel.send(Done(cause + advice, fatal=True))
        leave()
