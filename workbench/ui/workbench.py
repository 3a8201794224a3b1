"""The workbench's keys, each a change to the view or a request to the feed."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import ClassVar

from textual.actions import SkipAction
from textual.binding import Binding, BindingType

from workbench.model.profile import Change, Kernel, Run
from workbench.report.components.region import region_name
from workbench.session.jobs import Overrides
from workbench.ui.pages import PAGES
from workbench.ui.pages.overview import WHOLE_PROGRAM
from workbench.ui.panels.kernels import KernelsPanel
from workbench.ui.panels.output import OUTPUT
from workbench.ui.saver import has_work_left
from workbench.ui.shell import Shell
from workbench.ui.sources import LiveSource
from workbench.ui.widgets.panel import Panel, no_replay
from workbench.ui.widgets.sheets import Sheet, explanation

_PAUSED = "Paused. Press p to go on."
_FROM_A_FILE = "That run is from a file, so it cannot be run."


class Workbench(Shell):
    BINDINGS: ClassVar[list[BindingType]] = [
        *((str(number), f"page({name!r})") for number, name in enumerate(PAGES, 1)),
        ("right_square_bracket", "jump(1)"),
        ("left_square_bracket", "jump(-1)"),
        ("space", "mark"),
        ("m", "mark_run"),
        ("u", "unmark"),
        ("c", "compare"),
        ("w", "weigh"),
        ("i", "contributions"),
        ("e", "edit"),
        ("r", "rerun"),
        ("t", "try"),
        ("x", "cancel"),
        ("escape", "back"),
        ("o", "transcript"),
        ("p", "pause"),
        ("d", "device"),
        ("s", "save"),
        ("question_mark", "explain"),
        ("q", "quit"),
        Binding("ctrl+c", "interrupt", priority=True),
    ]

    def action_interrupt(self) -> None:
        self.interrupted = True
        self.exit()

    def on_kernels_clicked(self, event: KernelsPanel.Clicked) -> None:
        self.show(replace(self.view, cursor=event.key))

    def action_move(self, step: int) -> None:
        self.show(self.view.moved(step))

    def action_step(self, step: int) -> None:
        self.show(replace(self.view, comparing=False).moved(step, through_folds=True))

    def action_jump(self, step: int) -> None:
        self.show(self.view.jumped(step))

    def action_fold(self, folded: bool) -> None:
        self.show(self.view.with_fold(folded))

    def action_mark(self) -> None:
        self.show(self.view.with_mark_toggled())

    def action_mark_run(self) -> None:
        self.show(self.view.with_run_toggled())

    def action_unmark(self) -> None:
        self.show(replace(self.view, marks=(), comparing=False))

    def action_weigh(self) -> None:
        weights = self.view.weights
        following = dict(pairwise(weights))
        self.show(replace(self.view, chosen_weight=following.get(self.view.weight, weights[0])))

    def action_next_site(self) -> None:
        self.show(self.view.with_next_site())

    def action_next_region(self) -> None:
        if self.view.regions:
            self.show(self.view.with_next_region())
        else:
            self.say("No lines of this kernel have been timed. v starts selecting some, and enter times them.")

    def action_select(self, step: int = 0) -> None:
        """Start or end a selection; or with a step, start or extend one."""
        view = self.view
        if view.line:
            line = view.lines[min(max(view.lines.index(view.line) + step, 0), len(view.lines) - 1)]
            anchor = view.line if not view.selection else view.anchor if step else None
            self.show(replace(view, anchor=anchor, line_cursor=line))
            self.set_focus(self._page.query(Panel).first())

    def action_unselect(self) -> None:
        if not self.view.selection:
            raise SkipAction
        self.show(replace(self.view, anchor=None))

    def action_time_selection(self) -> None:
        view, feed = self.view, self.feed
        if not (lines := view.selection):
            raise SkipAction
        if not isinstance(feed, LiveSource) or view.emulated:
            lack = (
                "The emulator has no clock" if isinstance(feed, LiveSource) else "A recording keeps no launch to time"
            )
            self.view = replace(view, anchor=None)
            self.say(f"{lack}. On a GPU, select these lines or pass --region {region_name(lines)} to gpuwb run.")
        elif held := self._held(feed):
            self.show(view.with_region(lines))
            self._probe(feed.time_region(*held, lines))

    async def action_finding_line(self) -> None:
        if (finding := self.view.finding) and finding.line:
            self.view = replace(self.view, line_cursor=finding.line, site_cursor=None)
            await self.action_page("source")
        else:
            await self.action_zoom()

    def action_pause(self) -> None:
        self.show(replace(self.view, pause=None if self.view.pause else _PAUSED))

    async def action_page(self, name: str) -> None:
        """The Kernel page shows both when two kernels are marked and the cursor is on one."""
        comparing = name == "kernel" and len(self.view.marked) == 2 and self.view.selected.key in self.view.marks
        page = await self._mounted_page(name)
        self._page.display, page.display, self._page = False, True, page
        self.show(replace(self.view, comparing=comparing, anchor=None))
        self.set_focus(page.query(Panel).first())

    async def action_back(self) -> None:
        await self.action_page("overview")

    async def action_compare(self) -> None:
        from workbench.ui.comparisons import comparison_of

        feed, comparison = self.feed, comparison_of(self.view)
        if not comparison.pairs:
            self.say("Mark two kernels with space, or two runs with m, then press c.")
            return
        if isinstance(feed, LiveSource):
            feed.compare(comparison.timing_groups, marked=bool(self.view.rivals))
        await self.action_page("compare")

    async def action_tune(self) -> None:
        from workbench.ui.widgets.dialogs import TuneDialog

        if not (feed := self._live()):
            return
        run, search = self.view.selected.run, self.view.search
        if search and (not run or search.target == run.target):
            target, values = search.target, {**{k: (v,) for k, v in search.problem.items()}, **search.space}
        elif run and run.options:
            target = run.target
            values = {name: run.choices[name] if name in run.options else (run.params[name],) for name in run.params}
        else:
            self.say("Select a study that has options. A function marked @workbench.study lists them.")
            return

        def start(answer: tuple[Overrides, float | None] | None) -> None:
            if answer:
                feed.tune(target, *answer)
                self.show(replace(self.view, search_cursor=None))

        if feed.searching:
            self.say("A search is being made. x stops it.")
        elif target not in feed.targets:
            self.say(_FROM_A_FILE)
        else:
            await self.push_screen(TuneDialog(target, values, run.choices if run else {}, feed.search_budget_s), start)

    def action_other_map(self, step: int) -> None:
        self.show(replace(self.view, map_cursor=self.view.map_cursor + step))

    def action_other_search(self, step: int) -> None:
        if search := self.view.search:
            self.show(replace(self.view, search_cursor=self.view.listing.profile.searches.index(search) + step))

    async def action_zoom(self) -> None:
        if isinstance(self.focused, Panel):
            named = not self.focused.topic.whole and self._page.id not in ("compare", "tune")
            await self.push_screen(Sheet(self.focused.topic, self.view, named=named))

    async def action_contributions(self) -> None:
        await self.push_screen(Sheet(WHOLE_PROGRAM, self.view))

    async def action_explain(self) -> None:
        if isinstance(self.focused, Panel) and self.focused.topic.explanation:
            await self.push_screen(Sheet(explanation(self.focused.topic), self.view))
        elif isinstance(self.screen, Sheet):
            self.screen.dismiss()

    async def action_transcript(self) -> None:
        await self.push_screen(Sheet(OUTPUT, self.view))

    def action_device(self) -> None:
        if len(self.feeds) > 1:
            self._open(self.feeds[(self.feeds.index(self.feed) + 1) % len(self.feeds)])
        else:
            self.say("Only the samples can switch device here. For your own code, start gpuwb with --device.")

    def action_cancel(self) -> None:
        if isinstance(self.feed, LiveSource) and self.feed.status.stoppable:
            self.feed.stop()
            self.show(self.view)
        elif isinstance(self.feed, LiveSource) and self.feed.busy:
            again = "t resumes the search" if self.feed.searching else "r runs the selection again"
            self.feed.cancel()
            self.say(f"Cancelled. The results so far are kept, and {again}.")

    def _live(self) -> LiveSource | None:
        if isinstance(self.feed, LiveSource):
            return self.feed
        self.say("This is a recording, which cannot be run." + " Press d to run the samples." * (len(self.feeds) > 1))
        return None

    def _submit(self, feed: LiveSource, target: str, overrides: Overrides | None) -> None:
        if overrides is not None and target not in feed.targets:
            self.say(_FROM_A_FILE)
        elif overrides is not None:
            feed.run_edited(target, overrides)
            self.show(self.view)

    def action_rerun(self) -> None:
        entry = self.view.selected
        if feed := self._live():
            if entry.target not in feed.targets:
                self.say(_FROM_A_FILE)
                return
            executing = feed.status.executing
            feed.run_again(entry.target, entry.run)
            self.show(self.view)
            if executing:
                self.say("It will run again when the program that is running has ended.")

    async def action_edit(self) -> None:
        from workbench.ui.widgets.dialogs import EditDialog  # the input widgets are slow to import

        run = self.view.selected.run
        if (feed := self._live()) and run and run.params:
            await self.push_screen(EditDialog(run), partial(self._submit, feed, run.target))
        elif feed:
            self.say("There are no parameters to edit. A function marked @workbench.study has them.")

    async def action_try(self) -> None:
        from workbench.ui.widgets.dialogs import TryDialog

        if not isinstance(feed := self.feed, LiveSource):
            way = "Press d to run the samples." if len(self.feeds) > 1 else "Profile the code with gpuwb run."
            self.say(f"A recording keeps no launch to try a change on. {way}")
        elif held := self._held(feed):
            await self.push_screen(TryDialog(held[1]), partial(self._try, feed, *held))

    async def _try(self, feed: LiveSource, run: Run, kernel: Kernel, change: Change | None) -> None:
        if change:
            await self.action_page("advice")
            self._probe(feed.what_if(run, kernel, change))

    def _held(self, feed: LiveSource) -> tuple[Run, Kernel] | None:
        """The selected kernel, if the worker is free to replay it. Otherwise say why not."""
        run, kernel = self.view.selected.run, self.view.selected.kernel
        if not (run and kernel):
            self.say("Select a kernel first.")
        elif reason := no_replay(kernel):
            self.say(f"This kernel was not replayed: {reason}.")
        elif feed.trying or (feed.busy and run.id not in feed.session.live):
            self.say("Wait for the work in progress to end.")
        elif run.id not in feed.session.live:
            self.say("This run's launches have gone: r runs it again.")
        else:
            return run, kernel
        return None

    def _probe(self, trouble: Awaitable[str]) -> None:
        async def measure() -> None:
            self.say(await trouble)

        self.run_worker(measure())

    async def action_save(self) -> None:
        from workbench.ui.widgets.dialogs import SaveDialog

        if self.feed.profile.runs or self.feed.profile.searches:
            dialog = SaveDialog(self.feed.profile, has_work_left(self.feeds, self.feed.profile))
            await self.push_screen(dialog, lambda path: self.say(f"Saved {path}." if path else ""))
        else:
            self.say("There is nothing to save yet.")
