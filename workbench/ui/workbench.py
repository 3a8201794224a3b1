"""The Textual app. It holds what all pages share: the sources of profiles, the view, and the global keys."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.filter import LineFilter

from workbench.analysis.program.weighting import Weight
from workbench.model.profile import Change, Kernel, Profile, Run
from workbench.session.autosave import Autosaver
from workbench.session.jobs import FixJob, Overrides
from workbench.ui.kernel_list import Listing
from workbench.ui.light import Darker
from workbench.ui.pages import PAGES, page_class
from workbench.ui.pages.advice_state import with_fixes_in_sight
from workbench.ui.pages.overview import WHOLE_PROGRAM
from workbench.ui.pages.page import Page
from workbench.ui.panels.bugs import list_bugs, make_bug_spec, with_next_bug
from workbench.ui.panels.output import OUTPUT
from workbench.ui.rerun import RerunDisplay
from workbench.ui.saver import Saver, has_work_left
from workbench.ui.sources import LiveSource, ProfileSource, QueuedJob, RecordedSource
from workbench.ui.view import View
from workbench.ui.widgets.bars import KeyBar, NewsBar, key_hints
from workbench.ui.widgets.panel import Panel, explain_no_rebuild, load_plotext
from workbench.ui.widgets.sheets import Sheet, help_spec
from workbench.ui.widgets.title_bar import TitleBar

TICK_S = 0.25
IDLE_S = 300
# A full garbage collection can take longer than a key may, so one is made only in a lull, after so many lesser ones.
_COLLECT_AFTER_S, _COLLECT_EVERY = 2, 50
_WIDE_COLUMNS, _TALL_ROWS = 150, 36
_CRAMPED_BELOW_ROWS = 22
_PAUSED = "Paused. Press p to go on."
_IDLE = "Paused after five minutes without a key. Press any key to go on."


class Workbench(App[None]):
    """Shows one page of one source's profile at a time, and keeps it up to date."""

    CSS_PATH = Path(__file__).with_name("workbench.tcss")  # Textual would look for a relative one beside a subclass
    AUTO_FOCUS = "Panel"
    ENABLE_COMMAND_PALETTE = False
    PAUSES_WHEN_IDLE = True
    HOME_PAGE = "overview"  # where esc goes
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (_WIDE_COLUMNS, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "cramped"), (_CRAMPED_BELOW_ROWS, "short"), (_TALL_ROWS, "tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        *((str(number), f"page({name!r})") for number, name in enumerate(PAGES, 1)),
        ("right_square_bracket", "other_target(1)"),
        ("left_square_bracket", "other_target(-1)"),
        ("space", "mark"),
        ("m", "mark_run"),
        ("u", "unmark"),
        ("c", "compare"),
        ("w", "next_weight"),
        ("i", "show_contributions"),
        ("e", "edit"),
        ("r", "rerun"),
        ("t", "try_change"),
        ("x", "cancel"),
        ("escape", "back"),
        ("o", "show_output"),
        ("p", "pause"),
        ("d", "next_source"),
        ("s", "save"),
        ("question_mark", "explain"),
        ("q", "quit"),
        Binding("ctrl+c", "interrupt", priority=True),
    ]

    def __init__(
        self,
        sources: Sequence[ProfileSource],
        weight: Weight | None = None,
        autosaver: Autosaver | None = None,
        greeting: str = "",
        page: str | Page = "overview",
    ) -> None:
        """Start on the first source and on `page`, which is a name in `PAGES` or an extra page."""
        self._darker = Darker()
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # the terminal's own colours and background, be they light or dark
        self.animation_level = "none"
        self.sources = list(sources)
        self.source = sources[0]
        self.saver = Saver(autosaver or Autosaver(None, autosave=False))
        self.interrupted = False  # by Ctrl-C
        self.view = View(chosen_weight=weight)
        self.page = page_class(page)(id=page) if isinstance(page, str) else page
        self._views: dict[ProfileSource, View] = {}  # of the sources that have been opened, as they were left
        self._pages = {self.page.id: self.page}
        self._mounting = asyncio.Lock()
        self._title_bar, self._news_bar, self._key_bar = TitleBar(), NewsBar(), KeyBar()
        self._news_bar.message = greeting
        self._last_notice: str | None = None
        self._last_save_message = ""
        self._last_key_s = time.monotonic()

    # Drawing

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Add darker colours on a light terminal."""
        filters = super().get_line_filters()
        return [*filters, self._darker] if self._darker.enabled else filters

    def compose(self) -> ComposeResult:
        """Lay out the first page between the bars."""
        yield from (self._title_bar, self.page, self._news_bar, self._key_bar)

    def on_mount(self) -> None:
        """Open the first source, and leave the other pages until the first frame has been drawn."""
        self._open_source(self.source)
        self.set_interval(TICK_S, self._tick)
        self.call_after_refresh(self.run_worker, self._mount_hidden_pages)

    async def _mount_hidden_pages(self) -> None:
        """Import and mount the other pages one at a time, so that keys are answered in between."""
        for name in PAGES:
            await asyncio.to_thread(page_class, name)
            await self._mount_page(name)
        await load_plotext()

    async def _mount_page(self, name: str) -> Page:
        """Return the page of this name, first mounting it hidden if it is new."""
        async with self._mounting:
            if name not in self._pages:
                page = self._pages[name] = page_class(name)(id=name)
                page.display = False
                if self.is_running:
                    await self._title_bar.screen.mount(page, after=self._title_bar)
        return self._pages[name]

    def show(self, view: View) -> None:
        """Bring a view up to date with the source, make it the current one, and draw it."""
        if not self.is_running:  # timers and workers outlast the widgets
            return
        source, listing = self.source, view.listing
        if listing.profile is not source.profile:
            listing = Listing(source.profile, source.targets, source.previous)
        roomy = self.size.width >= _WIDE_COLUMNS and self.size.height >= _TALL_ROWS
        view = self.page.place_cursor(replace(view, listing=listing, status=source.status, roomy=roomy))
        self.view = self._views[source] = view
        self._favour_selection()

        if isinstance(self.screen, Sheet):
            self.screen.show(view)
        elif self.screen is self._title_bar.screen:
            self._title_bar.page = self.page.id or ""
            self._title_bar.label = self.page.title_label
            self._title_bar.show(view)
            self._key_bar.hints, self._key_bar.device = self.hints(view), self._title_bar.left_over
            for part in self.page, self._news_bar, self._key_bar:
                part.show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys for the key bar, with what each does."""
        return key_hints(view, self.page.hints(view), len(self.sources) > 1)

    def say(self, message: str) -> None:
        """Show a message until the next key."""
        self._news_bar.message = message
        self.show(self.view)

    def _tick(self) -> None:
        """Take in what has happened since the last tick, and draw it."""
        view, source = self.view, self.source
        idle_s = time.monotonic() - self._last_key_s
        if idle_s > _COLLECT_AFTER_S and gc.get_count()[2] > _COLLECT_EVERY:
            gc.collect()
        updating = not view.pause and (view.status.live or view.status.recording)
        if self.PAUSES_WHEN_IDLE and updating and idle_s > IDLE_S:
            view = replace(view, pause=_IDLE)
            self._news_bar.message = ""
        if isinstance(source, RecordedSource):
            if not view.pause:
                source.playhead += 1
        elif source.session.notice != self._last_notice:
            # A notice that ends must not take a later message with it.
            if source.session.notice or self._news_bar.message == self._last_notice:
                self._news_bar.message = source.session.notice or ""
            self._last_notice = source.session.notice
        self._autosave()
        self.show(view)

    # Sources

    @property
    def _live_sources(self) -> list[LiveSource]:
        return [source for source in self.sources if isinstance(source, LiveSource)]

    @property
    def kept(self) -> Profile:
        """The profile to save: the runs made here, on the first device that has any; or else the one opened."""
        for source in *self._live_sources, self.sources[0]:
            if source.profile.runs or source.profile.searches:
                return source.profile
        return Profile()

    def _open_source(self, source: ProfileSource) -> None:
        """Switch to a source, starting it if this is the first time."""
        if source not in self._views:
            self._views[source] = View(Listing(source.profile, source.targets), chosen_weight=self.view.chosen_weight)
            if isinstance(source, LiveSource):
                self.run_worker(source.work(partial(self.handle_finished_job, source)))
                self.run_worker(source.keep_timing())
            else:
                source.open()
        self.source = source
        self.show(self._views[source])

    def _favour_selection(self) -> None:
        """Have the current source run and time what is selected or marked first, and the others time nothing."""
        view = self.view
        run_ids = [entry.run.id for entry in (view.selected, *view.marked) if entry.run]
        if isinstance(self.source, LiveSource):
            self.source.selected_target, self.source.chosen_runs = view.selected.target, run_ids
        for source in self._live_sources:
            source.watched = run_ids if source is self.source and not view.pause else None

    def _autosave(self) -> None:
        """Offer work in progress to the saver, and say once where it goes or why it cannot."""
        if any(source.busy for source in self._live_sources):
            self.saver.offer(self.kept)
        autosaver = self.saver.autosaver
        message = self.saver.failure or ""
        if not message and autosaver.path not in (None, autosaver.output):
            message = f"Saving as it goes to {autosaver.path}"
        if message != self._last_save_message:
            self._last_save_message = message
            self._news_bar.message = " ".join(filter(None, (self._news_bar.message, message)))

    def handle_finished_job(self, source: LiveSource, job: QueuedJob, runs: list[Run], refusal: str | None) -> None:
        """Save a job's results, select them if a key asked for the job, and say how it went."""
        if source.failure and not any(isinstance(other, RecordedSource) for other in self.sources):
            self.sources.append(RecordedSource.of_samples())
        has_results = source.profile.runs or source.has_trials
        if refusal and not job.edited and source is self.sources[0] and not has_results:
            self.exit()  # the command line was at fault, and there is nothing to look at
            return
        self.saver.finish(self.kept, work_left=has_work_left(self.sources, self.kept))
        if source is not self.source:
            return
        if isinstance(job.job, FixJob) and not refusal:
            self._show_fixes(runs)
            return
        if job.edited and runs:
            kernel_id = self.view.selected.key[2] if self.view.cursor else None
            self.view = replace(self.view, cursor=(runs[0].target, runs[0].id, kernel_id))
        self.say(refusal or _describe_runs(runs, source.previous) or self._news_bar.message)

    def _show_fixes(self, runs: Sequence[Run]) -> None:
        """Bring the fixes that were found into sight on the Advice page, or from another page point to them."""
        self.show(self.view)
        if self.page.id == "advice":
            self.show(with_fixes_in_sight(replace(self.view, finding_cursor=None)))
        if failure := _describe_runs(runs, {}):
            self.say(failure)
        elif runs and self.page.id != "advice":
            self.say("The fixes have been tried. 4 shows them.")

    def require_live_source(self) -> LiveSource | None:
        """Return the current source if it can run things. Otherwise say why not."""
        if isinstance(self.source, LiveSource):
            return self.source
        advice = " Press d to run the samples." if len(self.sources) > 1 else ""
        self.say(f"This is a recording, which cannot be run.{advice}")
        return None

    def require_runnable(self, source: LiveSource, target: str) -> bool:
        """Return whether the source can run a target. If not, say why."""
        if target not in source.targets:
            self.say("That run is from a file, so it cannot be run.")
        return target in source.targets

    def require_replayable_kernel(self, source: LiveSource) -> tuple[Run, Kernel] | None:
        """Return the selected kernel and its run, if the worker is free to replay it. Otherwise say why not."""
        run, kernel = self.view.selected.run, self.view.selected.kernel
        if not (run and kernel):
            self.say("Select a kernel first.")
        elif reason := explain_no_rebuild(kernel):
            self.say(reason)
        elif source.trying or (source.busy and run.id not in source.session.live):
            self.say("Wait for the work in progress to end.")
        elif run.id not in source.session.live:
            self.say("This run's launches have gone: r runs it again.")
        else:
            return run, kernel
        return None

    def start_measurement(self, measurement: Awaitable[str]) -> None:
        """Await a measurement in the background, and show its result: what went wrong, or nothing."""

        async def measure() -> None:
            self.say(await measurement)

        self.run_worker(measure())

    # Keys

    async def on_event(self, event: events.Event) -> None:
        """Note that the user is there, and handle keys and pasted text in the order that they came."""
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

    async def action_page(self, name: str) -> None:
        """Go to a page."""
        page = await self._mount_page(name)
        view = page.enter(self.page.leave(self.view))
        self.page.display = False
        page.display = True
        self.page = page
        self.show(view)
        page.focus_main_panel()

    async def action_back(self) -> None:
        """Go to the home page."""
        await self.action_page(self.HOME_PAGE)

    def action_other_target(self, step: int) -> None:
        """Select the next or the previous target."""
        self.show(self.view.with_other_target(step))

    async def action_next_bug(self) -> None:
        """Go to the next bug's line on the Source page, or to the Advice page for a bug in Numba's own code."""
        if not list_bugs(self.view):
            return
        view, bug = with_next_bug(self.view)
        self.show(view)
        if bug in view.selected.bugs:
            await self.action_page("source" if bug.lines else "advice")
        else:
            await self.push_screen(Sheet(make_bug_spec(bug), self.view))

    def action_mark(self) -> None:
        """Mark or unmark the selected kernel."""
        self.show(self.view.with_mark_toggled())

    def action_mark_run(self) -> None:
        """Mark or unmark all the selected run's kernels."""
        self.show(self.view.with_run_toggled())

    def action_unmark(self) -> None:
        """Remove all marks."""
        self.show(replace(self.view, marks=(), comparing=False))

    def action_next_weight(self) -> None:
        """Weight whole-program figures in the next way."""
        weights = self.view.weights
        following = dict(pairwise(weights))
        self.show(replace(self.view, chosen_weight=following.get(self.view.weight, weights[0])))

    def action_pause(self) -> None:
        """Pause or resume live timing and playback."""
        self.show(replace(self.view, pause=None if self.view.pause else _PAUSED))

    def action_next_source(self) -> None:
        """Switch to the next of the GPU, the recordings and the emulator."""
        if len(self.sources) > 1:
            self._open_source(self.sources[(self.sources.index(self.source) + 1) % len(self.sources)])
        else:
            self.say("Only the samples can switch device here. For your own code, start gpuwb with --device.")

    def action_interrupt(self) -> None:
        """Quit as for Ctrl-C."""
        self.interrupted = True
        self.exit()

    async def action_show_contributions(self) -> None:
        """Show each kernel's part in the whole-program figures."""
        await self.push_screen(Sheet(WHOLE_PROGRAM, self.view))

    async def action_show_output(self) -> None:
        """Show what the program printed."""
        await self.push_screen(Sheet(OUTPUT, self.view))

    async def action_zoom(self) -> None:
        """Enlarge the focused panel."""
        await self.page.zoom()

    async def action_explain(self) -> None:
        """Show the focused panel's help, or close it."""
        if isinstance(self.focused, Panel) and self.focused.spec.explanation:
            await self.push_screen(Sheet(help_spec(self.focused.spec), self.view))
        elif isinstance(self.screen, Sheet):
            self.screen.dismiss()

    async def action_compare(self) -> None:
        """Go to the Compare page, and on a live source time what it compares, interleaved."""
        from workbench.ui.pages.compare_state import comparison_of

        source, comparison = self.source, comparison_of(self.view)
        if not comparison.pairs:
            self.say("Mark two kernels with space, or two runs with m, then press c.")
            return
        if isinstance(source, LiveSource):
            source.compare(comparison.timing_groups, marked=bool(self.view.to_compare))
        await self.action_page("compare")

    def action_cancel(self) -> None:
        """Stop the running program; or, if that has been asked already, cancel its analysis."""
        source = self.source
        if not isinstance(source, LiveSource):
            return
        if source.status.stoppable:
            source.stop()
            self.show(self.view)
        elif source.busy:
            again = "t resumes the search" if source.searching else "r runs the selection again"
            if source.fixing:
                again = "f on the Advice page tries fixes again"
            source.cancel()
            self.say(f"Cancelled. The results so far are kept, and {again}.")

    def action_rerun(self) -> None:
        """Run the selected target again, with the same parameters."""
        entry, source = self.view.selected, self.require_live_source()
        if source is None or not self.require_runnable(source, entry.target):
            return
        executing = source.status.executing
        source.run_again(entry.target, entry.run)
        self.show(self.view)
        if executing:
            self.say("It will run again when the program that is running has ended.")

    async def action_edit(self) -> None:
        """Ask for other parameters for the selected run, and run it with them."""
        from workbench.ui.widgets.dialogs import EditDialog  # the input widgets are slow to import

        run, source = self.view.selected.run, self.require_live_source()
        if source and run and run.params:
            await self.push_screen(EditDialog(run), partial(self._queue_run, source, run.target))
        elif source:
            self.say("There are no parameters to edit. A function marked @workbench.study has them.")

    def _queue_run(self, source: LiveSource, target: str, overrides: Overrides | None) -> None:
        """Run a target next. `overrides` is None if its dialog was cancelled."""
        if overrides is not None and self.require_runnable(source, target):
            source.run_edited(target, overrides)
            self.show(self.view)

    async def action_try_change(self) -> None:
        """Ask for a what-if, and try it on the selected kernel."""
        from workbench.ui.widgets.dialogs import TryDialog

        source = self.source
        if not isinstance(source, LiveSource):
            advice = "Press d to run the samples." if len(self.sources) > 1 else "Profile the code with gpuwb run."
            self.say(f"A recording keeps no launch to try a change on. {advice}")
        elif replayable := self.require_replayable_kernel(source):
            run, kernel = replayable
            await self.push_screen(TryDialog(kernel), partial(self._try_change, source, run, kernel))

    async def _try_change(self, source: LiveSource, run: Run, kernel: Kernel, change: Change | None) -> None:
        if change:
            await self.action_page("advice")
            self.start_measurement(source.what_if(run, kernel, change))

    async def action_save(self) -> None:
        """Ask for a file's name, and save the current source's profile there."""
        from workbench.ui.widgets.dialogs import SaveDialog

        profile = self.source.profile
        if profile.runs or profile.searches:
            dialog = SaveDialog(profile, has_work_left(self.sources, profile))
            await self.push_screen(dialog, lambda path: self.say(f"Saved {path}." if path else ""))
        else:
            self.say("There is nothing to save yet.")


def _describe_runs(runs: Sequence[Run], previous: Mapping[str, Run]) -> str:
    """Describe the first failure among a job's runs, or else what the first re-run changed. Otherwise return ""."""
    for run in runs:
        if run.error:
            return f"{run.name} failed: {run.cause}"
    for run in runs:
        if run.kernels and run.id in previous:
            return RerunDisplay(previous[run.id], run).summary()
    return ""
