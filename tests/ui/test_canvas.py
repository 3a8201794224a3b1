"""Only the start of a changed line is sent again, so what follows it must be the same as before."""

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from rich.text import Text
from textual.strip import Strip

from workbench.ui.widgets.canvas import _changed_width

LINES = st.lists(st.tuples(st.sampled_from("ab界"), st.sampled_from(["", "bold"])), min_size=3, max_size=3)


def cells(strip):
    return [(character, bool(style)) for text, style, _ in strip for character in text]


@given(LINES, LINES)
def test_two_lines_are_alike_beyond_their_reach(old, new):
    lines = Text.assemble(*old, "│"), Text.assemble(*new, "│")
    if (reach := _changed_width(*lines)) is not None:
        before, after = (cells(Strip(line.render(Console())).crop(reach)) for line in lines)
        assert (before, before[-1]) == (after, ("│", False))
