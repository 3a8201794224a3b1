"""A search for a study's fastest options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from workbench.session.jobs import Overrides
from workbench.ui.pages.page import Page
from workbench.ui.pages.tune_state import TuneState, current_search
from workbench.ui.panels.search import HEAT_MAP, SEARCH_STATUS, TRIALS
from workbench.ui.view import View
from workbench.ui.widgets.panel import Panel


class TunePage(Page):
    """A search's progress, configurations and heat maps."""

    SCOPED_CSS = False
    DEFAULT_CSS = """
    #tune { layout: grid; grid-size: 1 3; grid-rows: 7 1fr 1fr; }
    .tall #tune { grid-rows: 9 1fr 1fr; }
    .wide #tune { grid-size: 2 2; grid-rows: 9 1fr; }
    .wide #trials { row-span: 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("t", "start_search"),
        ("left,h", "other_map(-1)"),
        ("right,l", "other_map(1)"),
        ("less_than_sign,comma", "other_search(-1)"),
        ("greater_than_sign,full_stop", "other_search(1)"),
    ]
    ZOOM_NAMES_KERNEL = False

    def compose(self) -> ComposeResult:
        """Put the search's status before its results."""
        yield Panel(SEARCH_STATUS, id="search-status")
        yield Panel(TRIALS, id="trials")
        yield Panel(HEAT_MAP, id="heat-map")

    def show(self, view: View) -> None:
        """Draw the panels, or only the first if there is no search."""
        search = current_search(view)
        self.set_class(search is None, "alone")
        self.reveal("#trials, #heat-map", search is not None)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys, with t if a search can be started."""
        start = {} if view.status.recording or view.status.searching else {"t": "search"}
        panels = {"tab": "panel", "enter": "zoom", "←→": "heat map"} if current_search(view) else {}
        return {**start, **panels, "esc": "back"}

    def action_other_map(self, step: int) -> None:
        """Show the heat map of the next or the previous two options."""
        state = self.view.page_state(TuneState)
        self.set_state(replace(state, map_index=state.map_index + step))

    def action_other_search(self, step: int) -> None:
        """Show the profile's next or previous search."""
        if search := current_search(self.view):
            self._choose_search(self.view.listing.profile.searches.index(search) + step)

    def _choose_search(self, index: int | None) -> None:
        self.set_state(replace(self.view.page_state(TuneState), search_index=index))

    async def action_start_search(self) -> None:
        """Ask for the values to try, and start or resume a search of the selected study."""
        from workbench.ui.widgets.dialogs import TuneDialog

        source = self.workbench.require_live_source()
        if source is None:
            return
        run, search = self.view.selected.run, current_search(self.view)
        if search and (not run or search.target == run.target):
            target = search.target
            values = {**{name: (value,) for name, value in search.problem.items()}, **search.space}
        elif run and run.options:
            target = run.target
            values = {name: run.choices[name] if name in run.options else (run.params[name],) for name in run.params}
        else:
            self.workbench.say("Select a study that has options. A function marked @workbench.study lists them.")
            return

        def start(answer: tuple[Overrides, float | None] | None) -> None:
            if answer:
                overrides, budget_s = answer
                source.tune(target, overrides, budget_s)
                self._choose_search(None)

        if source.searching:
            self.workbench.say("A search is being made. x stops it.")
        elif self.workbench.require_runnable(source, target):
            await self.app.push_screen(
                TuneDialog(target, values, run.choices if run else {}, source.search_budget_s), start
            )
