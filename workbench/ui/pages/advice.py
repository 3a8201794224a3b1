"""What to change in a kernel, and the changes that have been tried."""

from collections.abc import Mapping

from textual.app import ComposeResult
from textual.containers import Container

from workbench.ui.pages.page import DetailPage
from workbench.ui.panels.findings import FindingsPanel
from workbench.ui.panels.shares import STALLS
from workbench.ui.panels.source import PYTHON_AT_FINDING
from workbench.ui.panels.what_if import WHAT_IF
from workbench.ui.view import View
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel


class AdvicePage(DetailPage):
    SCOPED_CSS = False
    DEFAULT_CSS = """
    #evidence { layout: horizontal; height: 7; }
    .tall #evidence { height: 12; }
    .narrow #stalls { min-width: 46; }
    #excerpt { display: none; }
    .wide.tall #excerpt { display: block; }
    .wide #advice {
        #advice-panels { layout: horizontal; height: 2fr; }
        #evidence { layout: vertical; width: 68; height: 1fr; }
    }
    """

    def compose(self) -> ComposeResult:
        yield KernelHeader()
        with Container(id="advice-panels"):
            yield FindingsPanel()
            with Container(id="evidence"):
                yield Panel(WHAT_IF)
                yield Panel(STALLS, id="stalls")
        yield Panel(PYTHON_AT_FINDING, id="excerpt")

    def show(self, view: View) -> None:
        self.reveal("#stalls", bool(view.selected.kernel and view.selected.kernel.stalls))
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        rest = {key: action for key, action in super().hints(view).items() if key != "enter"}
        change = {} if view.status.recording or view.selected.imported else {"t": "try a change"}
        return {"enter": "its line" if view.finding and view.finding.line else "zoom", **change, **rest}
