"""A search for a study's fastest options."""

from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from workbench.ui.pages.page import Page
from workbench.ui.panels.search import HEAT_MAP, STANDING, TRIALS
from workbench.ui.view import View
from workbench.ui.widgets.panel import Panel


class TunePage(Page):
    SCOPED_CSS = False
    DEFAULT_CSS = """
    #tune { layout: grid; grid-size: 1 3; grid-rows: 7 1fr 1fr; }
    .tall #tune { grid-rows: 9 1fr 1fr; }
    .wide #tune { grid-size: 2 2; grid-rows: 9 1fr; }
    .wide #trials { row-span: 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("t", "app.tune"),
        ("left,h", "app.other_map(-1)"),
        ("right,l", "app.other_map(1)"),
        ("less_than_sign,comma", "app.other_search(-1)"),
        ("greater_than_sign,full_stop", "app.other_search(1)"),
    ]

    def compose(self) -> ComposeResult:
        yield Panel(STANDING, id="standing")
        yield Panel(TRIALS, id="trials")
        yield Panel(HEAT_MAP, id="heat")

    def show(self, view: View) -> None:
        self.set_class(view.search is None, "alone")
        self.reveal("#trials, #heat", view.search is not None)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        start = {} if view.status.recording or view.status.searching else {"t": "search"}
        panels = {"tab": "panel", "enter": "zoom", "←→": "heat map"} if view.search else {}
        return {**start, **panels, "esc": "back"}
