"""A kernel's Python, and what the selected line does and became."""

from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from workbench.ui.pages.page import DetailPage
from workbench.ui.panels.clocks import CLOCKS
from workbench.ui.panels.line import LINE
from workbench.ui.panels.ptx_and_sass import MACHINE_CODE, PTX
from workbench.ui.panels.source import PYTHON
from workbench.ui.view import View
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel


class SourcePage(DetailPage):
    SCOPED_CSS = False
    # The Python is above the line's code and picture. On a wide screen, the code is beside both. The clocks are below
    # all those on a large screen, and otherwise take the place of the code and picture.
    DEFAULT_CSS = """
    #source Container { layout: grid; grid-size: 2 3; grid-columns: 2fr 3fr; grid-rows: 10fr 5fr 6fr; }
    #python { column-span: 2; }
    #line { row-span: 2; }
    #clocks { column-span: 2; row-span: 2; }
    .wide #source {
        Container { grid-size: 2 2; grid-columns: 1fr 46; grid-rows: 5fr 4fr; }
        #python, #line, #clocks { column-span: 1; row-span: 1; }
        #clocks { column-span: 2; }
    }
    .wide.short #source.clocked #python, .wide.cramped #source.clocked #python { column-span: 2; }
    .wide.tall #source.clocked Container { grid-size: 2 3; grid-rows: 3fr 2fr 15; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("a", "app.next_site"),
        ("n", "app.next_region"),
        ("v", "app.select"),
        ("shift+up", "app.select(-1)"),
        ("shift+down", "app.select(1)"),
        Binding("enter", "app.time_selection", priority=True),
        ("escape", "app.unselect"),
    ]

    def compose(self) -> ComposeResult:
        yield KernelHeader()
        with Container():
            yield Panel(PYTHON, id="python")
            yield Panel(PTX, id="ptx")
            yield Panel(LINE, id="line")
            yield Panel(MACHINE_CODE, id="machine")
            yield Panel(CLOCKS, id="clocks")

    def show(self, view: View) -> None:
        clocked = bool(view.regions) if view.roomy else view.showing_clocks
        self.set_class(clocked, "clocked").set_class(view.selected.imported, "alone")
        self.reveal("#clocks", clocked)
        self.reveal("#ptx, #line, #machine", (view.roomy or not clocked) and not view.selected.imported)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        if view.selected.imported:
            return super().hints(view)
        if view.selection:
            return {"enter": "time these lines", "esc": "cancel", "↑↓": "extend"}
        unseen = sum(not region.refusal for region in view.regions) > (view.roomy or view.showing_clocks)
        first = {"n": "next region"} if unseen else {"a": "next access"}
        second = {"↑↓": "line"} if view.status.recording or view.emulated else {"v": "time lines"}
        return {**first, **second, "a": "next access", "tab": "panel", **super().hints(view), "↑↓": "line"}
