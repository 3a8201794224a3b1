from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.text import Text

from workbench.report.components.grid import columns, indent, labelled_rows, render_to_string


def test_columns_are_aligned_and_the_one_that_may_wrap_gives_way():
    rows = [("a[i] of a long name", "12", "–", "x"), ("名前", "1,234", "–", "")]
    assert render_to_string(columns(("kernel", "calls", "absent", "n"), rows, "~>><"), 22).splitlines() == [
        "kernel        calls  n",
        "a[i] of a        12  x",
        "long name",
        "名前          1,234",
    ]


def test_a_cell_keeps_its_own_style_and_those_of_its_parts():
    printed = render_to_string(
        labelled_rows([("a", Text("b ", "bold").append("c", "italic")), ("d", Text("e", "bold"))]), 80, True
    )
    assert printed.splitlines() == [
        "\x1b[2ma\x1b[0m  \x1b[1mb \x1b[0m\x1b[1;3mc\x1b[0m",
        "\x1b[2md\x1b[0m  \x1b[1me\x1b[0m",
    ]


@given(st.lists(st.tuples(*[st.text("ab 名", min_size=1, max_size=150)] * 3), min_size=1, max_size=4))
def test_nothing_is_cut_or_wider_than_the_room(rows):
    printed = render_to_string(indent(columns(("", "", ""), rows, "<~>")), 80)
    assert max(map(cell_len, printed.splitlines())) <= 80
    assert sorted("".join(printed.split())) == sorted("".join(map("".join, rows)).replace(" ", ""))
