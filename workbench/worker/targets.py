"""Where each target runs: in a process of its own, or in the worker if it is a sample or is being searched."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.capture.user_code import CodeLog
from workbench.model.errors import UsageError
from workbench.model.target import Target
from workbench.protocol.messages import Settings, Stop
from workbench.recorder.backend import Backend
from workbench.recorder.failures import report_start_failure
from workbench.recorder.freezing import freeze_imports
from workbench.system.guards import Guard, guard_process_group
from workbench.worker.target_process import TargetProcess

if TYPE_CHECKING:
    from workbench.recorder.target_runner import TargetRunner


class Targets:
    """The targets that this worker has loaded."""

    def __init__(self, settings: Settings, backend_name: str, first: TargetProcess | None) -> None:
        self._settings, self._backend_name = settings, backend_name
        self.processes: dict[Target, TargetProcess] = {first.target: first} if first else {}
        self.runners: dict[Target, TargetRunner] = {}
        self.running: TargetProcess | TargetRunner | None = None
        self.ran_script = False
        self.code_log = CodeLog()  # of what a search runs
        self._modified: dict[str, float | None] = {}  # when each file of the user's code was, as it was imported
        self._guard: Guard | None = None

    @property
    def hosts_user_code(self) -> bool:
        """Whether a study of the user's has been imported into the worker."""
        return any(target.kind == "function" for target in self.runners)

    @property
    def running_here(self) -> "TargetRunner | None":
        """The target that is running in the worker itself, if one is."""
        running = self.running
        return None if isinstance(running, TargetProcess) else running

    def runs_here(self, target: Target) -> bool:
        """Whether a target runs in the worker itself."""
        return target.kind == "sample" or target in self.runners

    def get_process(self, target: Target) -> TargetProcess:
        """Return the target's process, which is started if it has none."""
        if target not in self.processes or not self.processes[target].is_listening:
            self.processes[target] = TargetProcess(target, self._settings, self._backend_name)
        return self.processes[target]

    def get_runner(self, target: Target, backend: Backend, searched: bool) -> "TargetRunner":
        """Return the runner of a target in the worker itself. The caller loads it."""
        if searched:
            self.code_log.start()
        if target not in self.runners:
            self.close_processes([target])
            with contextlib.nullcontext() if self.runners else freeze_imports():
                try:
                    from workbench.recorder.target_runner import TargetRunner

                    if not self.runners:
                        backend.attach_compilers()
                except ImportError as error:
                    raise UsageError(report_start_failure(error).error) from None
            if target.kind == "function" and not self._guard and os.getpgrp() == os.getpid():
                self._guard = guard_process_group(os.getpgrp())
            self.runners[target] = TargetRunner(backend, self._settings, target)
        if searched:
            self.runners[target].prepare_search()
        return self.runners[target]

    def note_files(self, files: Iterable[str]) -> None:
        """Remember when these files of the user's code were last modified, for `was_edited`."""
        for file in files:
            self._modified.setdefault(file, _read_modified_time(file))

    def was_edited(self) -> bool:
        """Whether any of the user's code has changed since it was imported."""
        return self.code_log.has_edits() or any(
            _read_modified_time(file) != before for file, before in self._modified.items()
        )

    def stop(self, request: Stop) -> None:
        """Interrupt the target that is running, if one is. Any thread may call this."""
        running = self.running
        if isinstance(running, TargetProcess):
            running.stop(request)
        elif running and running.run_recorder:
            running.run_recorder.stop("on request", or_exit=not request.analyse)

    def close_processes(self, targets: Iterable[Target] | None = None) -> None:
        """Have these targets' processes, or all, exit as Python does, and wait for them."""
        chosen = list(self.processes if targets is None else targets)
        closing = [process for target in chosen if (process := self.processes.get(target))]
        waiting_studies = [process for process in closing if process.is_listening and process is not self.running]
        for process in closing:
            process.close()
        for process in closing:
            if process.wait() and process in waiting_studies:  # its runs have been reported already
                print(f"gpuwb: after its last run, {process.describe_exit()}", file=sys.stderr)

    def release_children(self) -> None:
        """Let what a study has started in the worker outlive it, as under Python."""
        if self._guard:
            self._guard.release()


def _read_modified_time(file: str) -> float | None:
    return Path(file).stat().st_mtime if Path(file).exists() else None
