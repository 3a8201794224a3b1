"""The whole job at once: every kernel, and the selected one's times, limit and program."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from workbench.model.recordings import RECORDED
from workbench.ui.pages.page import Page
from workbench.ui.panels.ablation import ABLATION
from workbench.ui.panels.bounds import BOUNDS
from workbench.ui.panels.findings import TOP_FINDING
from workbench.ui.panels.imported_figures import LIMIT, NOTES
from workbench.ui.panels.kernels import KernelListLayout, KernelsPanel
from workbench.ui.panels.live_plot import LIVE_PLOT
from workbench.ui.panels.output import OUTPUT
from workbench.ui.panels.program import PROGRAM
from workbench.ui.panels.traffic import TRAFFIC
from workbench.ui.view import View
from workbench.ui.widgets.panel import Panel

WHOLE_PROGRAM = replace(PROGRAM, whole=True)

_LIST_ROWS = 10  # on a short screen
_FRAME_ROWS = 3  # the borders, and a heading or a line of output


class Overview(Page):
    SCOPED_CSS = False
    # The list is above the other panels, or beside them on a large screen. The output takes the room that the list
    # leaves; and the whole screen below it, while there are no figures for the other panels.
    DEFAULT_CSS = """
    #overview { layout: grid; grid-size: 2 3; grid-rows: 10 1fr 6; }
    #lists { column-span: 2; }
    #ablation { row-span: 2; }
    .cramped #overview { grid-rows: 4fr 3fr 3fr; }
    .tall #overview { grid-rows: 2fr 1fr 8; }
    .wide.tall #overview {
        grid-columns: 1fr 30%;
        grid-size: 2 4;
        grid-rows: 11fr 13fr 17fr 5;
        #program { row-span: 2; }
        #lists { column-span: 1; row-span: 3; }
        #ablation { row-span: 1; }
    }
    #overview.printing #kernels { max-height: 70%; }
    #overview.listening, .wide.tall #overview.listening { layout: vertical; }
    #overview.listening #kernels { max-height: 60%; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up,k", "app.move(-1)"),
        ("down,j", "app.move(1)"),
        ("pageup", "app.move(-10)"),
        ("pagedown", "app.move(10)"),
        ("home", "app.move(-1000000)"),
        ("end", "app.move(1000000)"),
        ("left,h", "app.fold(True)"),
        ("right,l", "app.fold(False)"),
    ]

    _list_height: int | None = None

    def compose(self) -> ComposeResult:
        with Vertical(id="lists"):
            yield KernelsPanel(id="kernels")
            yield Panel(OUTPUT, id="output")
        yield Panel(LIVE_PLOT, emulated=TRAFFIC, imported=NOTES, id="plot")
        yield Panel(ABLATION, emulated=BOUNDS, imported=LIMIT, id="ablation")
        yield Panel(WHOLE_PROGRAM, id="program")
        yield Panel(TOP_FINDING, id="top-finding")

    def show(self, view: View) -> None:
        entry, rows = view.selected, KernelListLayout(view, self.app.size.width - 4).count + _FRAME_ROWS
        own = bool(entry.target) and entry.target not in RECORDED and not view.status.failure
        listening = own and (entry.kernel is None or view.running(entry))
        spare = self.screen.has_class("tall") or rows <= _LIST_ROWS - _FRAME_ROWS
        printing = listening or (own and spare and not view.status.recording)
        self.set_class(listening, "listening").set_class(printing, "printing")
        if (height := rows if printing else None) != self._list_height:  # setting it repaints, even with no change
            self.query_one(KernelsPanel).styles.height = self._list_height = height
        self.reveal("#output", printing)
        self.reveal("#plot, #ablation, #program", not listening)
        self.reveal("#top-finding", view.roomy and not listening)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        compare = {"c": "compare"} if view.pair else {}
        variants = {"c": "compare"} if len(view.listing.runs.get(view.selected.target, ())) > 1 else {}
        unmark = {"u": "unmark"} if view.marked else {}
        return {**compare, "space": "mark", "enter": "open", **unmark, **variants, "w": "weight", "tab": "panel"}
