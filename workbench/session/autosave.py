"""Saves a profile as it grows, so that nothing is lost however the run ends."""

import contextlib
import re
import time
from datetime import datetime
from pathlib import Path

from workbench.model.errors import WorkbenchError
from workbench.model.file import save
from workbench.model.profile import Profile
from workbench.model.replacing import Completeness, completeness, has_results, may_replace, path_beside
from workbench.system.state_folder import state_file

EVERY_S = 5.0
SAVING_SHARE = 0.02  # of the time, at most


class Autosaver:
    """Saves to `output`, or beside it for as long as it holds a better profile.

    Without an `output`, a profile goes to gpuwb's own folder, but only if its run is long or is interrupted.
    """

    def __init__(self, output: Path | None, autosave: bool = True) -> None:
        self.output, self.autosave = output, autosave
        self.path: Path | None = None  # of the latest save
        self.spared_output = False  # whether the latest profile was not allowed to replace the output
        self._draft_version: tuple[int, int] | None = None  # of the output, if it holds an unfinished save of this run
        self._due_s = time.monotonic() + EVERY_S

    def offer(self, profile: Profile) -> None:
        """Save a run that is still going on, if a save is due. A failure is left for `finish` to report."""
        started_s = time.monotonic()
        if started_s <= self._due_s or not has_results(profile):
            return
        with contextlib.suppress(WorkbenchError):
            if self.path and self.path != self.output:
                save(profile, self.path)
            else:
                self.finish(profile, interrupted=True, work_left=True)
        took_s = time.monotonic() - started_s
        self._due_s = started_s + max(EVERY_S, took_s / SAVING_SHARE)

    def finish(self, profile: Profile, interrupted: bool = False, work_left: bool = False) -> None:
        """Save now. `work_left` says that runs which were asked for have not been made."""
        if self.output:
            self._save_output(profile, self.output, work_left)
        elif has_results(profile) and (self.path or (interrupted and self.autosave)):
            path = self.path or _make_autosave_path((profile.runs or profile.searches)[0].target)
            save(profile, path)
            self.path = path

    def _save_output(self, profile: Profile, output: Path, work_left: bool) -> None:
        """Save to the output if the profile may replace what is there, and otherwise to a file beside it."""
        if not (profile.runs or has_results(profile)):
            return
        beside = self.path if self.path != output else None
        holds_draft = self._draft_version is not None and self._draft_version == _read_version(output)
        if (holds_draft and has_results(profile)) or may_replace(output, profile, work_left):
            save(profile, output)
            self.path, self.spared_output = output, False
            is_draft = completeness(profile, work_left) == Completeness.BROKEN
            self._draft_version = _read_version(output) if is_draft else None
            if beside:
                with contextlib.suppress(OSError):
                    beside.unlink()
            return
        self.spared_output = True
        if has_results(profile) or any(run.timeline and run.timeline.copies for run in profile.runs):
            path = beside or path_beside(output)
            save(profile, path)
            self.path = path


def _read_version(path: Path) -> tuple[int, int] | None:
    """Return what tells this version of a file from one that another process has saved since."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _make_autosave_path(target: str) -> Path:
    """Name a new file in gpuwb's own folder, after the time and the target."""
    name = re.sub(r"[^A-Za-z0-9]+", "-", target).strip("-")[:40]
    return state_file("autosave", f"{datetime.now():%Y%m%d-%H%M%S-%f}-{name}.gpuwb", "Name a file with -o")
