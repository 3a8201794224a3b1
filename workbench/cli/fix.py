"""`gpuwb fix`: runs the search without the screen, prints its report, and saves or applies the patch."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.cli import headless
from workbench.cli.destinations import choose_destinations
from workbench.cli.messages import say, say_causes
from workbench.cli.options import OutputFormat
from workbench.cli.output_formats import print_fixes
from workbench.cli.present import say_saved
from workbench.model.errors import WorkbenchError
from workbench.model.fixes import Patch
from workbench.model.formatting import join_names
from workbench.model.recordings import FOLDER, recorded_fix
from workbench.model.suffixes import CUDA_SUFFIX
from workbench.session.autosave import Autosaver
from workbench.session.exit_status import decide_exit_status
from workbench.session.jobs import FixJob, Workload
from workbench.session.patch_files import apply_patch, format_apply_command, save_patch


@dataclass(frozen=True, kw_only=True)
class FixOutputOptions:
    """How the results of `gpuwb fix` are printed and saved, and whether its patch is applied."""

    format: OutputFormat
    output: Path | None
    patch_file: Path | None
    apply: bool


def fix_and_print(workload: Workload, options: FixOutputOptions) -> int:
    """Run a fix job, print what it found, and return the exit status."""
    to = choose_destinations(options.format, options.output, workload.settings)
    if not any(isinstance(job, FixJob) and job.target.endswith(CUDA_SUFFIX) for job in workload.jobs):
        say("gpuwb fix runs the program now, and again with the patch. It changes your files only with --apply.")
    autosaver = Autosaver(to.profile, autosave=True)
    outcome = headless.run_headless(workload, autosaver)
    say_saved(autosaver)
    errors = list(outcome.errors)
    if run := next((run for run in outcome.profile.runs if run.patch), None):
        assert run.patch
        try:
            print_fixes(outcome.profile, run, replace(to, work_left=run.patch.state != "finished"))
        except WorkbenchError as error:  # the patch is still wanted
            errors.append(error)
        try:
            _save_and_apply(run.patch, options)
        except WorkbenchError as error:
            errors.append(error)
    status = decide_exit_status(errors=errors, failed_runs=outcome.failed_runs, signal=outcome.signal)
    say_causes(status.causes)
    return status.code


def print_recorded_fix(format: OutputFormat, output: Path | None) -> None:
    """Print the fix that ships with gpuwb, and save it or its report to `output`."""
    profile, to = recorded_fix(), choose_destinations(format, output, None)
    autosaver = Autosaver(to.profile, autosave=False)
    autosaver.finish(profile)
    say_saved(autosaver)
    say(f"This is a recording. To see it on the screen: gpuwb open {shlex.quote(str(FOLDER / 'fix.gpuwb'))}")
    print_fixes(profile, profile.runs[0], to, recording=True)


def _save_and_apply(patch: Patch, options: FixOutputOptions) -> None:
    """Save and apply a patch as asked, once the patched program has run."""
    if patch.state != "finished":
        return
    if options.patch_file:
        save_patch(patch.files, options.patch_file)
    if not patch.files:
        return
    if options.apply:
        apply_patch(patch.files)
        say(f"Changed {join_names(os.path.relpath(file.path) for file in patch.files)}.")
    elif options.patch_file:
        say(f"To make these edits: {format_apply_command(patch.files, options.patch_file)}")
    else:
        say("--apply makes these edits, and --patch FILE saves them.")
