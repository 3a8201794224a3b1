"""Darker colours for a light terminal, in many of whose palettes yellow and cyan are too pale to read."""

import os

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

_RED, _BLUE = Style(color="red"), Style(color="blue")
_DARKER: dict[int | None, Style] = {3: _RED, 11: _RED, 6: _BLUE}  # yellow, bright yellow and cyan


class Darker(LineFilter):
    """Turns yellow into red and cyan into blue."""

    def __init__(self) -> None:
        """Enable the filter on a white background.

        By convention, `COLORFGBG` ends with the background's number, and 7 and 15 are the whites.
        """
        super().__init__(enabled=os.environ.get("COLORFGBG", "").endswith((";7", ";15")))

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        """Replace the pale colours in a line."""
        return [
            Segment(text, style + _DARKER.get(style.color.number) if style and style.color else style, control)
            for text, style, control in segments
        ]
