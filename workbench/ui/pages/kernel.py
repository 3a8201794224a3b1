"""One kernel in full, or two side by side."""

from collections.abc import Mapping

from textual.app import ComposeResult
from textual.containers import Container

from workbench.ui.pages.page import DetailPage
from workbench.ui.panels.ablation import ABLATION_WITH_LINES
from workbench.ui.panels.bounds import BOUNDS
from workbench.ui.panels.distribution import DISTRIBUTION
from workbench.ui.panels.imported_figures import LIMIT, TIMES
from workbench.ui.panels.metrics import FIGURES
from workbench.ui.panels.occupancy import OCCUPANCY
from workbench.ui.panels.traffic import TRAFFIC
from workbench.ui.view import View
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel


class KernelPage(DetailPage):
    SCOPED_CSS = False
    # Two columns of panels; or, when comparing, a column for each kernel, which scrolls.
    DEFAULT_CSS = """
    #kernel {
        Container { layout: grid; grid-size: 2; grid-rows: 1fr; overflow: hidden auto; scrollbar-size-vertical: 0; }
        .second { display: none; }
    }
    .tall #kernel.untimed Container { grid-rows: 8 1fr; }
    #kernel.comparing {
        Container { grid-rows: 10; }
        .second { display: block; }
    }
    .tall #kernel.comparing Container { grid-rows: 11 10 12 12; }
    """

    def compose(self) -> ComposeResult:
        yield KernelHeader()
        with Container():
            for topic, emulated, imported in (
                (DISTRIBUTION, TRAFFIC, TIMES),
                (ABLATION_WITH_LINES, BOUNDS, LIMIT),
                (OCCUPANCY, None, None),
                (FIGURES, None, None),
            ):
                for side in 0, 1:
                    yield Panel(topic, emulated=emulated, imported=imported, side=side)

    def show(self, view: View) -> None:
        untimed = view.emulated or view.selected.imported
        layout = "comparing" if len(view.shown) > 1 else "untimed" if untimed else "timed"
        if not self.has_class(layout):
            self.set_classes(layout)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        if view.comparing:
            return {"esc": "back", "tab": "more panels", "enter": "zoom", "↑↓": "scroll"}
        return super().hints(view)
