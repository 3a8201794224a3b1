"""Saves a profile as it grows, so that nothing is lost however the run ends."""

import contextlib
import re
import time
from datetime import datetime
from pathlib import Path

from workbench.model.errors import WorkbenchError
from workbench.model.files import save
from workbench.model.profile import Profile
from workbench.worker.state import state_file

EVERY_S = 5.0
SAVING_SHARE = 0.02  # of the time, at most


class Keeper:
    """Without an `output`, a profile goes to gpuwb's own folder, but only if its run is long or is cut short."""

    def __init__(self, output: Path | None, autosave: bool = True) -> None:
        self.output, self.autosave = output, autosave
        self.path: Path | None = None  # where it was saved
        self._due_s = time.monotonic() + EVERY_S

    def offer(self, profile: Profile) -> None:
        """Call this whenever the profile changes. A failure is left for `finish` to report."""
        if (started_s := time.monotonic()) > self._due_s and _has_results(profile):
            with contextlib.suppress(WorkbenchError):
                self.finish(profile, cut_short=True)
            self._due_s = started_s + max(EVERY_S, (time.monotonic() - started_s) / SAVING_SHARE)

    def finish(self, profile: Profile, cut_short: bool = False) -> None:
        """A profile with no kernels never replaces a file."""
        path, any_kernels = self.output or self.path, _has_results(profile)
        if path is None and cut_short and self.autosave and any_kernels:
            path = _new_path((profile.runs or profile.searches)[0].target)
        if path and (any_kernels or (profile.runs and not path.exists())):
            save(profile, path)
            self.path = path


def _has_results(profile: Profile) -> bool:
    return any(run.kernels for run in profile.runs) or any(search.trials for search in profile.searches)


def _new_path(target: str) -> Path:
    name = re.sub(r"[^A-Za-z0-9]+", "-", target).strip("-")[:40]
    return state_file("autosave", f"{datetime.now():%Y%m%d-%H%M%S-%f}-{name}.gpuwb", "Name a file with -o")
