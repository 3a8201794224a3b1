"""Runs jobs without the screen. Progress and the targets' own output go to stderr."""

import asyncio
import importlib
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.cli.progress import ProgressDisplay
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Profile, Run
from workbench.session.autosave import Autosaver
from workbench.session.jobs import Workload
from workbench.session.runner import JobRunner
from workbench.session.session import Session

_TICK_S = 1


@dataclass(frozen=True)
class HeadlessOutcome:
    """The results so far, and what cut them short or stopped them from being saved."""

    profile: Profile
    new_runs: Sequence[Run] = ()  # those of the profile that did not come from files
    failed_runs: Sequence[Run] = ()
    errors: Sequence[WorkbenchError] = ()
    signal: int | None = None
    notes: Sequence[str] = ()  # on a comparison


def run_headless(workload: Workload, autosaver: Autosaver) -> HeadlessOutcome:
    """Run the jobs and save the results.

    Ctrl-C, SIGTERM or a hang-up interrupts the program, and a further Ctrl-C ends the wait for it to exit. No signal
    interrupts the last save: a dropped connection can bring two hang-ups, and users press Ctrl-C many times.
    """
    return asyncio.run(_HeadlessRun(workload, autosaver).run())


class _HeadlessRun:
    """Connects a job runner to stderr, the autosaver and the process's signals."""

    def __init__(self, workload: Workload, autosaver: Autosaver) -> None:
        self._autosaver, self._display = autosaver, ProgressDisplay()
        self._signal: int | None = None  # the first that came
        # A search runs its study many times, in several workers, so none of them gets the input.
        settings = replace(workload.settings, stdin=sys.stdin is not None and not workload.search_options)
        self._session = Session(settings, self._handle_change, self._display.write_output)
        self._runner = JobRunner(self._session, workload)

    async def run(self) -> HeadlessOutcome:
        """Run the jobs, end the worker and make the last save."""
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, self._handle_signal, number)
        runner, errors, ticking = self._runner, [], asyncio.create_task(self._tick())
        try:
            if job_error := await runner.run_all():
                errors.append(job_error)
        finally:
            ticking.cancel()
            await runner.close()
            self._display.finish()
        profile, interrupted = self._session.profile, self._signal is not None
        try:
            self._autosaver.finish(profile, interrupted=interrupted, work_left=interrupted or bool(errors))
        except WorkbenchError as error:
            errors.append(error)
        return HeadlessOutcome(profile, runner.new_runs, runner.failed_runs, errors, self._signal, runner.notes)

    def _handle_signal(self, number: int) -> None:
        if self._signal is None:
            self._signal = number
            self._runner.cancel()
        elif number == signal.SIGINT:
            self._runner.kill()

    async def _tick(self) -> None:
        """Keep a step's age up to date while the worker sends nothing, as when it waits for a compiler."""
        while True:
            await asyncio.sleep(_TICK_S)
            if (progress := self._session.progress) and not progress.executing:
                self._show_progress()

    def _handle_change(self) -> None:
        """Show the session's progress, and save its profile if a save is due."""
        if self._session.device:  # the worker has started, so this process is idle while the target imports
            importlib.import_module("workbench.cli.output_formats")
        self._show_progress()
        autosaver, path_before = self._autosaver, self._autosaver.path
        autosaver.offer(self._session.profile)
        if autosaver.path != path_before:
            self._display.write_line(f"Saving as it goes to {autosaver.path}")

    def _show_progress(self) -> None:
        session, detail = self._session, ""
        if searches := [search for search in session.profile.searches if search.state == "searching"]:
            from workbench.report.compare.search import describe_progress

            detail = f": {describe_progress(searches[-1])}"
        self._display.update(session.notice, session.progress, detail)
