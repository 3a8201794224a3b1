"""Runs the autosaver in another thread, so that a large profile does not hold up the keys."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from workbench.model.errors import WorkbenchError
from workbench.model.profile import Profile
from workbench.session.autosave import Autosaver
from workbench.ui.sources import LiveSource, ProfileSource


class Saver:
    """Makes an `Autosaver`'s saves in the background, in the order that they were asked for."""

    def __init__(self, autosaver: Autosaver) -> None:
        self.autosaver = autosaver
        self.failure: str | None = None  # of the last save that was not merely offered
        self._thread = ThreadPoolExecutor(1, "gpuwb saving")  # one, so that an older profile never replaces a newer
        self._latest: Future[None] | None = None
        self._offered: Profile | None = None

    def offer(self, profile: Profile) -> None:
        """Offer the profile of a run in progress, unless it is unchanged or a save is still being made."""
        if profile is not self._offered and (not self._latest or self._latest.done()):
            self._offered, self._latest = profile, self._thread.submit(self.autosaver.offer, profile)

    def finish(self, profile: Profile, interrupted: bool = False, work_left: bool = False) -> Future[None]:
        """Start a save. If it fails, `failure` says why."""
        self._latest = self._thread.submit(self._finish, profile, interrupted, work_left)
        return self._latest

    def _finish(self, profile: Profile, interrupted: bool, work_left: bool) -> None:
        try:
            self.autosaver.finish(profile, interrupted, work_left)
            self.failure = None
        except WorkbenchError as error:
            self.failure = str(error)


def has_work_left(sources: Iterable[ProfileSource], profile: Profile) -> bool:
    """Say whether the source that is making this profile has runs to come, or a target that it did not run."""
    for source in sources:
        if isinstance(source, LiveSource) and source.profile is profile:
            made = {run.target for run in profile.runs} | {search.target for search in profile.searches}
            return source.busy or bool(source.refusals) or not made.issuperset(source.targets)
    return False
