"""Opens the workbench on a terminal; anywhere else, prints and exits."""

import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.analysis.compare.inputs import CompareInputs
from workbench.analysis.program.weighting import Weight
from workbench.cli.messages import say
from workbench.cli.options import DEFAULTS, OutputFormat
from workbench.model.errors import TargetError, UsageError, WorkbenchError
from workbench.model.profile import Profile, Run, Search
from workbench.model.recordings import RECORDED
from workbench.model.replacing import explain_not_replaced
from workbench.protocol.messages import Settings
from workbench.session.autosave import Autosaver

if TYPE_CHECKING:
    from workbench.session.searcher import SearchOptions
    from workbench.session.session import Session

TARGET_FAILED = 1
BAD_USAGE = 2
GATE_STATUSES = {"pass": 0, "regression": 3, "undecided": 4}
SIGNALLED = 128  # plus the signal's number, as shells report it


@dataclass(frozen=True)
class Job:
    """What to show: a recorded profile, or else the runs of these targets."""

    profile: Profile | None
    targets: Sequence[str] = ()
    settings: Settings = DEFAULTS
    overrides: Mapping[str, Sequence[str]] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    compare_inputs: CompareInputs | None = None  # to compare
    plan: "SearchOptions | None" = None  # to search the target's options
    task: "Callable[[Session], Awaitable[object]] | None" = None  # in place of targets

    @property
    def saved_runs(self) -> Sequence[Run]:
        """The runs of the files that are being compared. They come first in the session's profile."""
        return self.compare_inputs.saved.runs if self.compare_inputs else ()


@dataclass(frozen=True)
class OutputOptions:
    format: OutputFormat | None = None
    weight: Weight | None = None
    lines: bool = False
    output: Path | None = None
    mouse: bool = True
    limit: float | None = None  # of the gate


def present(job: Job, view: OutputOptions) -> int:
    """Returns the exit status."""
    if view.format or view.lines or view.limit or not on_terminal():
        return _run_and_print(job, view) if job.profile is None else _print_recorded(job.profile, job, view)
    from workbench.ui.app import run_workbench

    autosaver = _make_autosaver(job, view)
    status = run_workbench(
        profile=job.profile,
        targets=job.targets,
        overrides=job.overrides,
        arguments=job.arguments,
        settings=job.settings,
        compare_inputs=job.compare_inputs,
        plan=job.plan,
        weight=view.weight,
        autosaver=autosaver,
        mouse=view.mouse,
        conclude=lambda searches: _conclude(searches, job),
    )
    _say_saved(autosaver)
    return status


def on_terminal() -> bool:
    streams = sys.stdin, sys.stdout, sys.stderr  # Textual draws on stderr
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"


def _make_autosaver(job: Job, view: OutputOptions) -> Autosaver:
    return Autosaver(view.output, autosave=not set(job.targets) <= set(RECORDED))


def _print_recorded(profile: Profile, job: Job, view: OutputOptions) -> int:
    if job.targets:
        say("These are recordings, not figures from this machine. --device emulator runs the samples without a GPU.")
    autosaver = _make_autosaver(job, view)
    autosaver.finish(profile)
    _say_saved(autosaver)
    return _print(profile, job, view)


def _run_and_print(job: Job, view: OutputOptions) -> int:
    from workbench.cli.headless import run_job

    # Saving comes first, since printing can block on a pager.
    autosaver = _make_autosaver(job, view)
    outcome = run_job(job, autosaver)
    _say_saved(autosaver)
    runs, errors, status = outcome.profile.runs[len(job.saved_runs) :], [*outcome.errors], 0
    failed = any(run.error is not None for run in runs)
    try:
        if runs or any(search.trials for search in outcome.profile.searches):
            # A gate's verdict on some of what was asked for would read as one on all of it.
            shown = replace(view, limit=None) if errors or outcome.signal else view
            status = _print(outcome.profile, job, shown, outcome.notes)
    except WorkbenchError as error:
        errors += [] if isinstance(error, UsageError) and (failed or errors or outcome.signal) else [error]
    for each in errors:
        say(f"gpuwb: {each}")
    if outcome.signal:
        _say_resumable(outcome.profile.searches, job)
        return SIGNALLED + outcome.signal
    say_failures(runs)
    if not all(isinstance(each, TargetError) for each in errors):
        return BAD_USAGE
    return TARGET_FAILED if failed or errors else status


def say_failures(runs: Sequence[Run]) -> int:
    """Returns the exit status that they call for."""
    failed = {run.name: run.cause for run in runs if run.error is not None}
    for name, cause in failed.items():
        say(f"gpuwb: {name} failed: {cause}")
    return TARGET_FAILED if failed else 0


def _say_saved(autosaver: Autosaver) -> None:
    if autosaver.output and autosaver.spared_output:
        say(explain_not_replaced(autosaver.output))
    if autosaver.path:
        say(f"Saved. To view it: gpuwb open {shlex.quote(str(autosaver.path))}")


def _say_resumable(searches: Sequence[Search], job: Job) -> None:
    if any(search.state != "finished" and search.trials for search in searches):
        again = "The same command" + ", without --fresh," * job.plan.fresh if job.plan else "Starting it again"
        say(f"The search was interrupted. {again} will resume it.")


def _conclude(searches: Sequence[Search], job: Job) -> None:
    """What was found stays on the terminal after the screen has closed."""
    from workbench.cli.printing import print_conclusions

    print_conclusions(searches)
    _say_resumable(searches, job)


def _print(profile: Profile, job: Job, view: OutputOptions, notes: Sequence[str] = ()) -> int:
    """Returns the gate's exit status."""
    from workbench.cli import printing

    format, recording = view.format or "text", job.profile is not None
    if job.compare_inputs:
        return GATE_STATUSES[printing.print_comparison(profile, job.compare_inputs, notes, format, view.limit)]
    if job.plan:
        printing.print_searches(profile, format, recording)
    else:
        printing.print_profile(profile, format, view.weight, recording, lines=view.lines)
    return 0
