"""The screen's entry point: chooses the feeds, runs the app and reports how things ended."""

import asyncio
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import textual.screen
from msgspec.structs import replace

from workbench.analysis.compare.inputs import CompareInputs
from workbench.analysis.program.weighting import Weight
from workbench.model.profile import Profile, Search
from workbench.model.recordings import RECORDED
from workbench.protocol.messages import Settings
from workbench.report.formatting import printable
from workbench.session.autosave import Autosaver
from workbench.system.driver import driver_present
from workbench.ui.saver import has_work_left
from workbench.ui.sources import LiveSource, Overrides, ProfileSource, RecordedSource
from workbench.ui.workbench import Workbench

if TYPE_CHECKING:
    from workbench.session.searcher import SearchOptions


def run_workbench(
    *,
    profile: Profile | None,
    targets: Sequence[str],
    overrides: Overrides,
    arguments: Sequence[str],
    settings: Settings,
    compare_inputs: CompareInputs | None,
    plan: "SearchOptions | None",
    weight: Weight | None,
    autosaver: Autosaver,
    mouse: bool,
    conclude: Callable[[Sequence[Search]], None],
) -> int:
    """Show `profile`, or else run `targets` live. `conclude` gets the searches made. Returns the exit status."""
    feeds = choose_feeds(profile, targets, overrides, arguments, settings, compare_inputs, plan)
    greeting = ""
    if profile and targets:
        greeting = f"These are recordings. Press d to run the samples here, on the {feeds[1].name}."
    searched = plan or (profile and profile.searches and not targets)
    app = Workbench(
        feeds, weight, autosaver, greeting, "compare" if compare_inputs else "tune" if searched else "overview"
    )

    def conclude_searches() -> None:
        searches = [
            search for feed in feeds if plan or isinstance(feed, LiveSource) for search in feed.profile.searches
        ]
        if searches := [search for search in searches if search.trials]:
            conclude(searches)

    return run_app(app, mouse, conclude_searches)


def run_app(app: Workbench, mouse: bool, closed: Callable[[], None] = lambda: None) -> int:
    """Returns the exit status. `closed` may print, before any causes of failure."""
    gc.freeze()  # a full collection would walk all that has been imported, and hold up a key
    gc.set_threshold(*gc.get_threshold()[:2], 1000)  # the shell makes them between keys
    sys.setswitchinterval(0.0005)  # a key waits this long for a thread that is saving or adding up
    textual.screen.UPDATE_PERIOD = 0.004  # type: ignore[misc]  # the longest that a change waits to be sent
    stopped_by = asyncio.run(_run(app, mouse))
    status, causes = outcome(app)
    closed()
    for cause in causes:
        print(f"gpuwb: {printable(cause, lines=True)}", file=sys.stderr)
    return 128 + stopped_by if stopped_by else status


def choose_feeds(
    profile: Profile | None,
    targets: Sequence[str],
    overrides: Overrides,
    arguments: Sequence[str],
    settings: Settings,
    compare_inputs: CompareInputs | None = None,
    plan: "SearchOptions | None" = None,
) -> list[ProfileSource]:
    """The feeds that `d` goes through, starting with the one that was asked for."""
    feeds: list[ProfileSource] = [] if profile is None else [RecordedSource(lambda: profile, compare_inputs)]
    if not targets:
        return feeds
    emulated = settings.device == "emulator" or (
        settings.device == "auto" and not settings.via and not driver_present()
    )
    feeds.append(
        LiveSource("emulator" if emulated else "GPU", settings, targets, overrides, arguments, compare_inputs, plan)
    )
    if set(targets) <= set(RECORDED) and not (compare_inputs or plan):
        if profile is None:
            feeds.append(RecordedSource.of_samples(targets))
        if not emulated:
            # Sizes that were set for a GPU could take the emulator hours.
            feeds.append(LiveSource("emulator", replace(settings, device="emulator"), targets, {}, arguments))
    return feeds


class _Terminal(io.FileIO):
    """Textual's writer would die on a terminal that has gone, and the screen would then wait for it for ever."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


async def _run(app: Workbench, mouse: bool) -> int | None:
    """Returns the signal that ended it, if one did. The last save is made here, where no signal can interrupt it."""
    signals: list[int] = []

    def stop(number: int) -> None:
        if number == signal.SIGHUP:  # the terminal has gone, so leaving the screen must write elsewhere
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), 1)
                os.dup2(nowhere.fileno(), 2)
        signals.append(number)
        app.exit()

    for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    terminal = io.BufferedWriter(_Terminal(2, "w", closefd=False))
    # A server's locale says nothing of the terminal at the other end, and the screen cannot be drawn in any other code.
    sys.__stderr__ = io.TextIOWrapper(terminal, "utf-8", "replace")  # type: ignore[misc]
    try:
        await app.run_async(mouse=mouse)
    finally:
        lives = [feed for feed in app.feeds if isinstance(feed, LiveSource)]
        cut_short = bool(signals or app.interrupted or app.return_code or any(feed.busy for feed in lives))
        work_left = has_work_left(lives, app.kept)
        await asyncio.gather(*(feed.close() for feed in lives))
        await asyncio.wrap_future(app.saver.finish(app.kept, cut_short, work_left))
    return next(iter(signals), None)


def outcome(app: Workbench) -> tuple[int, list[str]]:
    """The exit status, and its causes."""
    lives = [feed for feed in app.feeds if isinstance(feed, LiveSource)]
    refusals = {cause: target in feed.broken for feed in lives for target, cause in feed.refusals.items()}
    unusable = [cause for cause, broken in refusals.items() if not broken]
    unusable += filter(None, (app.feeds[0].failure, app.saver.failure))
    failures = [f"{run.name}: {run.cause}" for feed in lives for run in feed.failed_runs]
    failures += (cause for cause, broken in refusals.items() if broken)
    return 2 if unusable else 1 if failures else app.return_code or 0, unusable + failures
