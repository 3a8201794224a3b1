"""A widget made of lines of Rich text, which sends the terminal only the lines that changed."""

from collections.abc import Sequence
from itertools import zip_longest
from os.path import commonprefix

from rich.cells import cell_len
from rich.style import Style
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from workbench.ui.view import View


class Canvas(Widget):
    """The base of every panel and bar. A subclass implements `redraw`."""

    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.view = View()
        self._lines: Sequence[Text] = ()
        self._strips: dict[int, Strip] = {}

    def show(self, view: View) -> None:
        """Draw a view."""
        self.view = view
        self.redraw()

    def redraw(self) -> None:
        """Call `paint` with the lines for `self.view`."""

    def on_resize(self) -> None:
        """Draw the same view at the new size."""
        self.redraw()

    def paint(self, lines: Sequence[Text]) -> None:
        """Replace the lines, and refresh those that differ."""
        width, changed = self.size.width, []
        for y, (old, new) in enumerate(zip_longest(self._lines, lines)):
            if old != new:
                self._strips.pop(y, None)
                changed.append(Region(0, y, _changed_width(old, new) or width, 1))
        self._lines = lines
        if changed:
            self.refresh(*changed)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Give Textual the lines as they are.

        With no border or padding, its own styling would only double the time that a page takes.
        """
        return [self._strip(y).crop_extend(crop.x, crop.right, Style()) for y in crop.line_range]

    def _strip(self, y: int) -> Strip:
        if y not in self._strips:
            segments = self._lines[y].render(self.app.console) if y < len(self._lines) else ()
            strip = Strip(segments).apply_style(Style()).simplify()
            for line_filter in self.get_line_filters():
                strip = strip.apply_filter(line_filter, self.styles.background)
            self._strips[y] = strip
        return self._strips[y]


def _changed_width(old: Text | None, new: Text | None) -> int | None:
    """Return the column from which two lines are alike again, or None if they do not line up.

    Textual always sends a line from its start.
    """
    if not (old and new and len(old) == len(new) and old.cell_len == new.cell_len):
        return None
    alike = len(commonprefix([old.plain[::-1], new.plain[::-1]]))  # noqa: RUF071 (these are not paths)
    restyled = (span.end for span in {*old.spans} ^ {*new.spans})
    return cell_len(new.plain[: max([len(new) - alike, *restyled])])
