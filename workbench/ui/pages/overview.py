"""The whole job at once: every kernel, and the selected one's times, limit and program."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical

from workbench.model.recordings import RECORDED
from workbench.ui.pages.overview_state import listed_groups, with_fold
from workbench.ui.pages.page import Page
from workbench.ui.panels.ablation import ABLATION
from workbench.ui.panels.bounds import BOUNDS
from workbench.ui.panels.findings import TOP_FINDING
from workbench.ui.panels.imported_figures import LIMIT, NOTES
from workbench.ui.panels.kernels import KernelListRows, KernelsPanel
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
    """The list of kernels, with the selected one's main figures or the program's output."""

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
    #overview.with-output #kernels { max-height: 70%; }
    #overview.output-only, .wide.tall #overview.output-only { layout: vertical; }
    #overview.output-only #kernels { max-height: 60%; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("up,k", "move_cursor(-1)"),
        ("down,j", "move_cursor(1)"),
        ("pageup", "move_cursor(-10)"),
        ("pagedown", "move_cursor(10)"),
        ("home", "move_cursor(-1000000)"),
        ("end", "move_cursor(1000000)"),
        ("left,h", "fold(True)"),
        ("right,l", "fold(False)"),
    ]

    _list_height: int | None = None

    def compose(self) -> ComposeResult:
        """Put the list and the output before the selected kernel's panels."""
        with Vertical(id="lists"):
            yield KernelsPanel(self.action_move_cursor)
            yield Panel(OUTPUT, id="output")
        yield Panel(LIVE_PLOT, emulated=TRAFFIC, imported=NOTES, id="plot")
        yield Panel(ABLATION, emulated=BOUNDS, imported=LIMIT, id="ablation")
        yield Panel(WHOLE_PROGRAM, id="program")
        yield Panel(TOP_FINDING, id="top-finding")

    def show(self, view: View) -> None:
        """Draw the panels, giving the program's output any room that the figures leave."""
        entry = view.selected
        rows = len(KernelListRows(view, self.app.size.width - 4)) + _FRAME_ROWS
        users_own = bool(entry.target) and entry.target not in RECORDED and not view.status.failure
        output_only = users_own and (entry.kernel is None or view.running(entry))
        has_spare_rows = self.screen.has_class("tall") or rows <= _LIST_ROWS - _FRAME_ROWS
        with_output = output_only or (users_own and has_spare_rows and not view.status.recording)
        self.set_class(output_only, "output-only").set_class(with_output, "with-output")
        height = rows if with_output else None
        if height != self._list_height:  # setting it repaints, even with no change
            self.query_one(KernelsPanel).styles.height = self._list_height = height
        self.reveal("#output", with_output)
        self.reveal("#plot, #ablation, #program", not output_only)
        self.reveal("#top-finding", view.roomy and not output_only)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys, with c first once there are two kernels to compare."""
        compare = {"c": "compare"} if view.pair else {}
        variants = {"c": "compare"} if len(view.listing.runs.get(view.selected.target, ())) > 1 else {}
        unmark = {"u": "unmark"} if view.marked else {}
        return {**compare, "space": "mark", "enter": "open", **unmark, **variants, "w": "weight", "tab": "panel"}

    def action_move_cursor(self, step: int) -> None:
        """Select another of the listed kernels, whichever panel has the focus."""
        keys = [entry.key for group in listed_groups(self.view) for entry in group]
        self.workbench.show(self.view.with_cursor_moved(step, keys))

    def action_fold(self, folded: bool) -> None:
        """Hide or list the selected target's other runs."""
        self.workbench.show(with_fold(self.view, folded))
