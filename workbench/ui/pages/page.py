"""What every page has in common."""

from collections.abc import Mapping
from typing import ClassVar

from textual.binding import BindingType
from textual.widget import Widget

from workbench.ui.view import View
from workbench.ui.widgets.canvas import Canvas
from workbench.ui.widgets.panel import Panel


class Page(Widget):
    """A page composes panels, and lays them out in its `DEFAULT_CSS`. Its id is its name in `PAGES`."""

    SCOPED_CSS = False  # rules depend on the screen's classes: narrow or wide, short or tall
    DEFAULT_CSS = "Page { height: 1fr; }"

    view = View()  # the last that it showed

    def hints(self, view: View) -> Mapping[str, str]:
        """The page's own keys for the key bar, most useful first."""
        return {}

    def reveal(self, selector: str, shown: bool) -> None:
        """Show or hide some panels. The focus stays on one that shows."""
        for panel in self.query(selector):
            if panel.display != shown:
                panel.display = shown
                if panel is self.screen.focused and not shown:
                    self.screen.set_focus(self.query(Panel).first())

    def show(self, view: View) -> None:
        self.view = view
        for canvas in self.query(Canvas):
            canvas.show(view)


class DetailPage(Page):
    """A page about the selected kernel."""

    BINDINGS: ClassVar[list[BindingType]] = [("left,h", "app.step(-1)"), ("right,l", "app.step(1)")]

    def hints(self, view: View) -> Mapping[str, str]:
        return {"esc": "back", "tab": "panel", "enter": "zoom", "←→": "kernel", "↑↓": "scroll"}
