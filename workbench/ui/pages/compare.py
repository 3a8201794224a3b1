"""Kernels or runs against a baseline."""

from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from workbench.ui.comparisons import comparison_of
from workbench.ui.pages.page import Page
from workbench.ui.panels.overlays import ABLATIONS, DIFFERENCES, SOURCE, SWEEPS, TIMES
from workbench.ui.panels.pairs import PAIRS, VERDICT
from workbench.ui.view import View
from workbench.ui.widgets.panel import Panel

# A small screen has room for one of these at a time.
_DETAILS = {"times": "#times, #differences", "ablations": "#ablations", "source": "#changes", "sweep": "#sweeps"}


class ComparePage(Page):
    SCOPED_CSS = False
    DEFAULT_CSS = """
    #compare { layout: grid; grid-size: 5 3; grid-rows: 1fr 6 9; }
    #pairs, #verdict, #ablations, #changes, #sweeps { column-span: 5; }
    #times { column-span: 2; }
    #differences { column-span: 3; }
    .tall #compare { grid-rows: 2fr 10 3fr; }
    .wide.tall #compare {
        grid-size: 20 3;
        grid-rows: 15fr 12fr 19fr;
        #pairs { column-span: 12; }
        #verdict, #ablations { column-span: 8; }
        #times { column-span: 5; }
        #differences { column-span: 7; }
        #changes { column-span: 20; }
    }
    .wide.tall #compare.swept #changes, .wide.tall #compare.swept #sweeps { column-span: 10; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [("left,h", "detail(-1)"), ("right,l", "detail(1)")]

    _detail = 0

    def compose(self) -> ComposeResult:
        yield Panel(PAIRS, id="pairs")
        yield Panel(VERDICT, id="verdict")
        yield Panel(TIMES, id="times")
        yield Panel(DIFFERENCES, id="differences")
        yield Panel(ABLATIONS, id="ablations")
        yield Panel(SOURCE, id="changes")
        yield Panel(SWEEPS, id="sweeps")

    def _details(self, view: View) -> list[str]:
        return [name for name in _DETAILS if name != "sweep" or comparison_of(view).sweeps]

    def show(self, view: View) -> None:
        names, any_pairs = self._details(view), bool(comparison_of(view).pairs)
        self.set_class("sweep" in names, "swept").set_class(not any_pairs, "alone")
        shown = names if view.roomy else [names[self._detail % len(names)]]
        for name, selector in _DETAILS.items():
            self.reveal(selector, any_pairs and name in shown)
        self.reveal("#verdict", any_pairs)
        super().show(view)

    async def action_detail(self, step: int) -> None:
        self._detail += step
        await self.app.run_action("move(0)")  # which draws the hints again too

    def hints(self, view: View) -> Mapping[str, str]:
        if not comparison_of(view).pairs:
            return {"esc": "back"}
        names = self._details(view)
        details = {} if view.roomy else {"←→": names[(self._detail + 1) % len(names)]}
        return {"↑↓": "pair", **details, "tab": "panel", "enter": "zoom", "esc": "back"}
