"""The Textual app without its keys: it holds the feeds and the view, and keeps the screen up to date with them."""

import asyncio
import gc
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from textual import events
from textual.app import App, ComposeResult
from textual.filter import LineFilter

from workbench.analysis.program.weighting import Weight
from workbench.model.profile import Profile, Run
from workbench.session.autosave import Autosaver
from workbench.ui.kernel_list import Listing
from workbench.ui.light import Darker
from workbench.ui.pages import PAGES, page_class
from workbench.ui.pages.page import Page
from workbench.ui.rerun import RerunComparison
from workbench.ui.saver import Saver, has_work_left
from workbench.ui.sources import LiveSource, ProfileSource, QueuedJob, RecordedSource
from workbench.ui.view import View
from workbench.ui.widgets.bars import KeyBar, NewsBar, TitleBar, key_hints
from workbench.ui.widgets.panel import load_plotext
from workbench.ui.widgets.sheets import Sheet

TICK_S = 0.25
IDLE_S = 300
# A full collection can take longer than a key may, so one is made only in a lull, after so many lesser ones.
_COLLECT_AFTER_S, _COLLECT_EVERY = 2, 50
_WIDE_COLUMNS, _TALL_ROWS = 150, 36
_CRAMPED_BELOW_ROWS = 22
_IDLE = "Paused after five minutes without a key. Press any key to go on."


class Shell(App[None]):
    CSS_PATH = "workbench.tcss"
    AUTO_FOCUS = "Panel"
    ENABLE_COMMAND_PALETTE = False
    PAUSES = True  # when it is left alone
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (_WIDE_COLUMNS, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "cramped"), (_CRAMPED_BELOW_ROWS, "short"), (_TALL_ROWS, "tall")]  # noqa: RUF012

    def __init__(
        self,
        feeds: Sequence[ProfileSource],
        weight: Weight | None = None,
        autosaver: Autosaver | None = None,
        greeting: str = "",
        page: str = "overview",
    ) -> None:
        self._darker = Darker()
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # the terminal's own colours and background, be they light or dark
        self.animation_level = "none"
        self.feeds, self.saver = list(feeds), Saver(autosaver or Autosaver(None, autosave=False))
        self.interrupted = False  # by Ctrl-C
        self.feed = feeds[0]
        self.view = View(chosen_weight=weight)
        self._views: dict[ProfileSource, View] = {}  # of the feeds that have been opened, as they were left
        self._page = page_class(page)(id=page)
        self._pages, self._mounting = {page: self._page}, asyncio.Lock()
        self._title_bar, self._news_bar, self._key_bar = TitleBar(), NewsBar(), KeyBar()
        self._news_bar.message = greeting
        self._notice: str | None = None
        self._saving = ""  # what was last said about that
        self._last_key_s = time.monotonic()

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *[self._darker] * self._darker.enabled]

    def compose(self) -> ComposeResult:
        yield from (self._title_bar, self._page, self._news_bar, self._key_bar)

    def on_mount(self) -> None:
        self._open(self.feed)
        self.set_interval(TICK_S, self._tick)
        self.call_after_refresh(self.run_worker, self._mount_hidden_pages)

    async def _mount_hidden_pages(self) -> None:
        """One at a time, so that keys are answered in between."""
        for name in PAGES:
            await asyncio.to_thread(page_class, name)
            await self._mounted_page(name)
        await load_plotext()

    async def _mounted_page(self, name: str) -> Page:
        async with self._mounting:
            if name not in self._pages:
                page = self._pages[name] = page_class(name)(id=name)
                page.display = False
                if self.is_running:
                    await self._title_bar.screen.mount(page, after=self._title_bar)
        return self._pages[name]

    def _open(self, feed: ProfileSource) -> None:
        if feed not in self._views:
            self._views[feed] = View(Listing(feed.profile, feed.targets), chosen_weight=self.view.chosen_weight)
            if isinstance(feed, LiveSource):
                self.run_worker(feed.work(partial(self._finished, feed)))
                self.run_worker(feed.keep_timing())
            else:
                feed.open()
        self.feed = feed
        self.show(self._views[feed])

    def show(self, view: View) -> None:
        """Bring a view up to date with the feed, and draw it."""
        if not self.is_running:  # timers and workers outlast the widgets
            return
        feed, listing = self.feed, view.listing
        if listing.profile is not feed.profile:
            listing = Listing(feed.profile, feed.targets, feed.previous)
        roomy = self.size.width >= _WIDE_COLUMNS and self.size.height >= _TALL_ROWS
        self.view = self._views[feed] = view = replace(view, listing=listing, status=feed.status, roomy=roomy)
        for other in self.feeds:
            if isinstance(other, LiveSource):
                watched = [entry.run.id for entry in (view.selected, *view.marked) if entry.run]
                other.watched = watched if other is feed and not view.pause else None

        if isinstance(self.screen, Sheet):
            self.screen.show(view)
        elif self.screen is self._title_bar.screen:
            self._title_bar.page = self._page.id or ""
            self._key_bar.hints = self.hints(view)
            for part in self._title_bar, self._page, self._news_bar, self._key_bar:
                part.show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        return key_hints(view, self._page.hints(view), len(self.feeds) > 1)

    def _tick(self) -> None:
        view, feed, quiet_s = self.view, self.feed, time.monotonic() - self._last_key_s
        if quiet_s > _COLLECT_AFTER_S and gc.get_count()[2] > _COLLECT_EVERY:
            gc.collect()
        if self.PAUSES and not view.pause and quiet_s > IDLE_S and (view.status.live or view.status.recording):
            view = replace(view, pause=_IDLE)
            self._news_bar.message = ""
        if isinstance(feed, RecordedSource):
            feed.playhead += not view.pause
        elif feed.session.notice != self._notice:
            self._notice = feed.session.notice
            self._news_bar.message = self._notice or ""
        if any(isinstance(other, LiveSource) and other.busy for other in self.feeds):
            self.saver.offer(self.kept)
        autosaver = self.saver.autosaver
        saving = self.saver.failure or (
            f"Saving as it goes to {autosaver.path}" if autosaver.path not in (None, autosaver.output) else ""
        )
        if saving != self._saving:
            self._saving = saving
            self._news_bar.message = " ".join(filter(None, (self._news_bar.message, saving)))
        self.show(view)

    def say(self, message: str) -> None:
        """Show a message until the next key."""
        self._news_bar.message = message
        self.show(self.view)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown) and not event.is_forwarded:
            self._last_key_s = time.monotonic()
            if self.view.pause == _IDLE and getattr(event, "key", None) != "p":
                self.show(replace(self.view, pause=None))
            if self._news_bar.message:
                self.say("")
        if isinstance(event, events.Key) and not event.is_forwarded:
            await self._handle_key(event)
        elif isinstance(event, events.Paste) and (paste := getattr(self.focused, "_on_paste", None)):
            paste(event)  # at once too, or an enter that follows would overtake it
        else:
            await super().on_event(event)

    async def _handle_key(self, key: events.Key) -> None:
        """Act on a key in full before the next is read.

        Textual would pass it through the queue of each widget from the focused one up. Keys that arrive together, as
        they do over a slow link, would then overtake one another, or reach a page or dialog that had already closed.
        """
        self.app_focus = True
        if await self._check_bindings(key.key, priority=True):
            return
        if self.focused and self.focused.check_consume_key(key.key, key.character):
            await self.focused._on_key(key)
        else:
            await self._check_bindings(key.key)

    def _finished(self, feed: LiveSource, job: QueuedJob, runs: list[Run], refusal: str | None) -> None:
        if feed.failure and not any(isinstance(other, RecordedSource) for other in self.feeds):
            self.feeds.append(RecordedSource.of_samples())
        if refusal and not job.edited and feed is self.feeds[0] and not (feed.profile.runs or feed.has_trials):
            self.exit()  # the command line was at fault, and there is nothing to look at
            return
        failures = [f"{run.name} failed: {run.cause}" for run in runs if run.error]
        changes = [
            RerunComparison(feed.previous[run.id], run).summary()
            for run in runs
            if run.kernels and run.id in feed.previous
        ]
        self.saver.finish(self.kept, work_left=has_work_left(self.feeds, self.kept))
        if feed is self.feed:
            kernel_id = self.view.cursor and self.view.selected.key[2]
            if job.edited and runs:
                self.view = replace(self.view, cursor=(runs[0].target, runs[0].id, kernel_id))
            self.say(refusal or next(iter(failures + changes), self._news_bar.message))

    @property
    def kept(self) -> Profile:
        """What is saved: the runs made here, on the first device that has any; or else the profile that was opened."""
        feeds = [*(feed for feed in self.feeds if isinstance(feed, LiveSource)), self.feeds[0]]
        return next((feed.profile for feed in feeds if feed.profile.runs or feed.profile.searches), Profile())
