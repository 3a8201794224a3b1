"""What to change in a kernel, and the changes that have been tried."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from workbench.ui.pages.page import DetailPage
from workbench.ui.pages.source_state import SourceState
from workbench.ui.panels.findings import FINDINGS
from workbench.ui.panels.shares import STALLS
from workbench.ui.panels.source import PYTHON_AT_FINDING
from workbench.ui.panels.what_if import WHAT_IF
from workbench.ui.view import View
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel


class AdvicePage(DetailPage):
    """The selected kernel's findings, what-ifs and stall reasons."""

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
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "open_finding", priority=True)]

    def compose(self) -> ComposeResult:
        """Put the findings before their evidence."""
        yield KernelHeader()
        with Container(id="advice-panels"):
            yield Panel(FINDINGS, id="findings")
            with Container(id="evidence"):
                yield Panel(WHAT_IF)
                yield Panel(STALLS, id="stalls")
        yield Panel(PYTHON_AT_FINDING, id="excerpt")

    def show(self, view: View) -> None:
        """Draw the panels, leaving out stall reasons if the kernel has none."""
        self.reveal("#stalls", bool(view.selected.kernel and view.selected.kernel.stalls))
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys, with what enter does for the selected finding."""
        rest = {key: action for key, action in super().hints(view).items() if key != "enter"}
        change = {} if view.status.recording or view.selected.imported else {"t": "try a change"}
        return {"enter": "its line" if view.finding and view.finding.line else "zoom", **change, **rest}

    async def action_open_finding(self) -> None:
        """Go to the selected finding's line on the Source page."""
        finding = self.view.finding
        if not (finding and finding.line and self.screen.focused is self.query_one("#findings")):
            raise SkipAction  # enter enlarges the panel instead
        self.set_state(replace(self.view.page_state(SourceState), line=finding.line, site=None))
        await self.workbench.action_page("source")
