"""One kernel in full, or two side by side."""

from collections.abc import Mapping
from dataclasses import replace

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
    """A kernel's times, limit, occupancy and metrics."""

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
        """Make each panel twice. The second shows only when two kernels are side by side."""
        yield KernelHeader()
        with Container():
            for spec, emulated, imported in (
                (DISTRIBUTION, TRAFFIC, TIMES),
                (ABLATION_WITH_LINES, BOUNDS, LIMIT),
                (OCCUPANCY, None, None),
                (FIGURES, None, None),
            ):
                for side in 0, 1:
                    yield Panel(spec, emulated=emulated, imported=imported, side=side)

    def enter(self, view: View) -> View:
        """Show two kernels side by side if exactly two are marked and the cursor is on one."""
        return replace(view, comparing=len(view.marked) == 2 and view.selected.key in view.marks)

    def leave(self, view: View) -> View:
        """Go back to showing one kernel."""
        return replace(view, comparing=False)

    def show(self, view: View) -> None:
        """Choose a layout, and draw the panels."""
        if len(view.shown) > 1:
            layout = "comparing"
        elif view.emulated or view.selected.imported:
            layout = "untimed"
        else:
            layout = "timed"
        if not self.has_class(layout):
            self.set_classes(layout)
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys for one kernel, or for two."""
        if view.comparing:
            return {"esc": "back", "tab": "more panels", "enter": "zoom", "↑↓": "scroll"}
        return super().hints(view)
