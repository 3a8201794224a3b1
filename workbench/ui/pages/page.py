"""What every page has in common."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, cast

from textual.binding import BindingType
from textual.widget import Widget

from workbench.ui.view import View
from workbench.ui.widgets.canvas import Canvas
from workbench.ui.widgets.panel import Panel
from workbench.ui.widgets.sheets import Sheet

if TYPE_CHECKING:
    from workbench.ui.workbench import Workbench


class Page(Widget):
    """A page composes panels, lays them out in its `DEFAULT_CSS`, and binds its own keys. Its id is its name.

    Its cursors are a frozen dataclass in the view: see `View.page_state`. Each source of profiles so keeps its own.
    """

    SCOPED_CSS = False  # rules depend on the screen's classes: narrow or wide, short or tall
    DEFAULT_CSS = "Page { height: 1fr; }"
    ZOOM_NAMES_KERNEL = True  # whether an enlarged panel has the selected kernel's name above it

    @property
    def workbench(self) -> "Workbench":
        """The app."""
        return cast("Workbench", self.app)

    @property
    def view(self) -> View:
        """The app's current view."""
        return self.workbench.view

    @property
    def title_label(self) -> str:
        """The text that replaces the tabs in the title bar, or "" to keep them."""
        return ""

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the page's own keys for the key bar, most useful first."""
        return {}

    def zoom_keys(self) -> Mapping[str, Callable[[], None]]:
        """Return the page's keys that go on working while one of its panels is enlarged."""
        return {}

    def enter(self, view: View) -> View:
        """Return the view to show as the page is opened."""
        return view

    def leave(self, view: View) -> View:
        """Return the view without what lasts only while the page is open."""
        return view

    def place_cursor(self, view: View) -> View:
        """Return the view with the page's cursor brought up to date with the profile, before it is drawn."""
        return view

    def show(self, view: View) -> None:
        """Draw the page's panels."""
        for canvas in self.query(Canvas):
            canvas.show(view)

    def set_state(self, state: object) -> None:
        """Replace the page's state, and draw the result."""
        self.workbench.show(self.view.with_page_state(state))

    def focus_main_panel(self) -> None:
        """Focus the panel that takes the keys when the page is opened: the first that shows."""
        panels = self.query(Panel)
        self.screen.set_focus(next((panel for panel in panels if panel.display), panels.first()))

    def reveal(self, selector: str, shown: bool) -> None:
        """Show or hide some panels. The focus stays on one that shows."""
        for panel in self._find_widgets(selector):
            if panel.display != shown:
                panel.display = shown
                if panel is self.screen.focused and not shown:
                    self.focus_main_panel()

    def _find_widgets(self, selector: str) -> list[Widget]:
        """Find the widgets that match a selector. They never change once the page is mounted, and a query is slow."""
        found = self._widgets_by_selector.get(selector) or list(self.query(selector))
        if self.is_mounted:
            self._widgets_by_selector[selector] = found
        return found

    @cached_property
    def _widgets_by_selector(self) -> dict[str, list[Widget]]:
        """The results of earlier queries."""
        return {}

    async def zoom(self) -> None:
        """Show the focused panel on the whole screen."""
        panel = self.screen.focused
        if isinstance(panel, Panel):
            named = self.ZOOM_NAMES_KERNEL and not panel.spec.whole
            await self.app.push_screen(Sheet(panel.spec, self.view, named=named, keys=self.zoom_keys()))


class DetailPage(Page):
    """A page about the selected kernel."""

    BINDINGS: ClassVar[list[BindingType]] = [("left,h", "other_kernel(-1)"), ("right,l", "other_kernel(1)")]

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys that all pages about a kernel have."""
        return {"esc": "back", "tab": "panel", "enter": "zoom", "←→": "kernel", "↑↓": "scroll"}

    def action_other_kernel(self, step: int) -> None:
        """Select the next or the previous kernel, even one that the Overview has folded away."""
        view = self.leave(self.view)
        self.workbench.show(view.with_cursor_moved(step, list(view.listing.entries)))
