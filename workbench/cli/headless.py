"""Runs targets without the screen. Progress and the targets' own output go to stderr."""

import asyncio
import shutil
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.cli.messages import write
from workbench.cli.options import check_kernel_patterns
from workbench.cli.present import Job
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Profile
from workbench.protocol.messages import Progress
from workbench.report.compare.search import standing
from workbench.report.formatting import printable
from workbench.session.autosave import Autosaver
from workbench.session.compare import list_timing_groups, time_groups
from workbench.session.searcher import Searcher
from workbench.session.session import Session

_ERASE_LINE = "\r\x1b[K"


@dataclass(frozen=True)
class JobOutcome:
    """The results so far, and what cut them short or stopped them from being kept."""

    profile: Profile
    signal: int | None = None
    errors: Sequence[WorkbenchError] = ()
    notes: Sequence[str] = ()  # on a comparison


class _Status:
    """Progress as one line that rewrites itself on a terminal, and as a line for each step in a log."""

    def __init__(self) -> None:
        self.rewrites = sys.stderr.isatty()
        self.notice: str | None = None
        self.step = ""
        self.drawn = False
        self.mid_line = False  # the target's last output had no line break

    def output(self, text: str) -> None:
        if text:
            write(_ERASE_LINE * self.drawn + text)
            self.drawn, self.mid_line = False, not text.endswith("\n")

    def line(self, text: str) -> None:
        self.output("\n" * self.mid_line + printable(text, lines=True) + "\n")

    def update(self, notice: str | None, progress: Progress | None, detail: str) -> None:
        """`detail` changes too often for a log."""
        if notice and notice != self.notice:
            self.notice = notice
            self.line(notice)
        if not self.rewrites:
            if progress and progress.text != self.step:
                self.step = progress.text
                self.line(progress.text)
        elif not self.mid_line:
            text = printable(progress.text + detail) if progress else ""
            if progress and progress.fraction is not None:
                text = f"{progress.fraction:4.0%} {text}"
            write(_ERASE_LINE + text[: shutil.get_terminal_size().columns - 1])
            self.drawn = bool(text)

    def finish(self) -> None:
        write("\n" if self.mid_line else _ERASE_LINE * self.drawn)


async def _work(session: Session, job: Job, notes: list[str]) -> None:
    if job.task:
        await job.task(session)
    if job.compare_inputs:
        session.profile = job.compare_inputs.saved
        for label, target in job.compare_inputs.targets.items():
            await session.run(target, job.overrides, job.arguments, keep=True, label=label)
        notes += await time_groups(session, list_timing_groups(job.compare_inputs, session.profile))
        return
    for target in job.targets:
        await (Searcher(session, job.plan) if job.plan else session).run(target, job.overrides, job.arguments)


def _check_patterns(job: Job, profile: Profile) -> None:
    """Raise if a --kernel pattern matched nothing, unless a program failed and so may not have reached it."""
    if all(run.error is None for run in profile.runs[len(job.saved_runs) :]):
        check_kernel_patterns(
            job.settings.scope, job.compare_inputs.runs(profile) if job.compare_inputs else profile.runs
        )


def run_job(job: Job, autosaver: Autosaver) -> JobOutcome:
    """Do the work, and have the keeper save the results. Ctrl-C, SIGTERM or a hang-up stops the worker early.

    No signal interrupts the last save: a dropped connection can bring two hang-ups, and users press Ctrl-C twice.
    """
    status = _Status()
    signals: list[int] = []
    notes: list[str] = []

    async def supervise() -> JobOutcome:
        def changed() -> None:
            searches = [search for search in session.profile.searches if search.state == "searching"]
            status.update(session.notice, session.progress, f": {standing(searches[-1])}" if searches else "")
            before = autosaver.path
            autosaver.offer(session.profile)
            if autosaver.path != before:
                status.line(f"Saving as it goes to {autosaver.path}")

        settings = replace(job.settings, stdin=sys.stdin is not None and not job.plan)
        session: Session = Session(settings, changed, status.output)
        work = asyncio.create_task(_work(session, job, notes))

        def stop(number: int) -> None:
            if not signals:  # a second cancellation would interrupt the clean-up
                signals.append(number)
                work.cancel()

        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        errors: list[WorkbenchError] = []
        try:
            await work
            _check_patterns(job, session.profile)
        except asyncio.CancelledError:
            pass
        except WorkbenchError as error:
            errors.append(error)
        finally:
            await session.close()
            status.finish()
        try:
            autosaver.finish(session.profile, interrupted=bool(signals), work_left=bool(signals or errors))
        except WorkbenchError as error:
            errors.append(error)
        return JobOutcome(session.profile, next(iter(signals), None), errors, notes)

    return asyncio.run(supervise())
