"""How near a kernel comes to what the device can do."""

from textual.app import ComposeResult
from textual.containers import Container

from workbench.ui.pages.page import DetailPage
from workbench.ui.panels.peaks import PEAKS
from workbench.ui.panels.roofline import ROOFLINE
from workbench.ui.panels.shares import INSTRUCTION_MIX
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel


class LimitsPage(DetailPage):
    """The roofline, the shares of the device's peaks, and the instruction mix."""

    SCOPED_CSS = False
    DEFAULT_CSS = """
    #limits Container { layout: grid; grid-size: 2 2; grid-columns: 1fr 36; grid-rows: 1fr 10; }
    #roofline { row-span: 2; }
    .wide #limits Container { grid-columns: 1fr 60; }
    .tall #limits Container { grid-rows: 1fr; }
    """

    def compose(self) -> ComposeResult:
        """Put the roofline beside the other two panels."""
        yield KernelHeader()
        with Container():
            yield Panel(ROOFLINE, id="roofline")
            yield Panel(PEAKS)
            yield Panel(INSTRUCTION_MIX)
