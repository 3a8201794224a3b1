"""Kernels or runs against a baseline."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType

from workbench.ui.pages.compare_state import CompareState, comparison_of
from workbench.ui.pages.page import Page
from workbench.ui.panels.overlays import ABLATIONS, DIFFERENCES, SOURCE, SWEEPS, TIMES
from workbench.ui.panels.pairs import PAIRS, VERDICT
from workbench.ui.view import View
from workbench.ui.widgets.panel import Panel

# A small screen has room for one of these at a time.
_DETAILS = {"times": "#times, #differences", "ablations": "#ablations", "source": "#changes", "sweep": "#sweeps"}


class ComparePage(Page):
    """The list of pairs, and the verdict on one of them with its evidence."""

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
    BINDINGS: ClassVar[list[BindingType]] = [("left,h", "other_detail(-1)"), ("right,l", "other_detail(1)")]
    ZOOM_NAMES_KERNEL = False

    def compose(self) -> ComposeResult:
        """Put the list and the verdict above the details."""
        yield Panel(PAIRS, id="pairs")
        yield Panel(VERDICT, id="verdict")
        yield Panel(TIMES, id="times")
        yield Panel(DIFFERENCES, id="differences")
        yield Panel(ABLATIONS, id="ablations")
        yield Panel(SOURCE, id="changes")
        yield Panel(SWEEPS, id="sweeps")

    def _detail_names(self, view: View) -> list[str]:
        return [name for name in _DETAILS if name != "sweep" or comparison_of(view).sweeps]

    def show(self, view: View) -> None:
        """Draw the panels that there is room for, or only the list if it is empty."""
        names, any_pairs = self._detail_names(view), bool(comparison_of(view).pairs)
        self.set_class("sweep" in names, "swept").set_class(not any_pairs, "alone")
        shown = names if view.roomy else [names[view.page_state(CompareState).detail_index % len(names)]]
        for name, selector in _DETAILS.items():
            self.reveal(selector, any_pairs and name in shown)
        self.reveal("#verdict", any_pairs)
        super().show(view)

    def action_other_detail(self, step: int) -> None:
        """On a small screen, show the next or the previous of the lower panels."""
        state = self.view.page_state(CompareState)
        self.set_state(replace(state, detail_index=state.detail_index + step))

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys, naming the panel that → brings up."""
        if not comparison_of(view).pairs:
            return {"esc": "back"}
        names = self._detail_names(view)
        following = names[(view.page_state(CompareState).detail_index + 1) % len(names)]
        details = {} if view.roomy else {"←→": following}
        return {"↑↓": "pair", **details, "tab": "panel", "enter": "zoom", "esc": "back"}
