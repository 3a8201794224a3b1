import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.ui.output_buffer import LONGEST_LINE, MOST_CHARACTERS, MOST_LINES, OutputBuffer


def lines_of(*writes):
    printed = OutputBuffer()
    for text in writes:
        printed.write(text)
    return printed.lines


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("", ()),
        ("one\r\n\ntwo", ("one", "", "two")),
        ("start\n 10%\r 50%\r100%\rdone\nend\n", ("start", "done", "end")),
        ("\r 10%\r 50%\r", (" 50%",)),
        ("\x1b[1;31mred\x1b[0m \x1b]0;title\x07a[i]\x1b[2J\x1b[?25l", ("red a[i]",)),
        ("outer 1\n\rinner 1\x1b[A\n\rinner 2\x1b[A\router 2", ("outer 2",)),
        ("a\nb\nc\n\x1b[2A\x1b[2KB\nC\n", ("a", "B", "C")),
        ("wait |\b/\b-", ("wait -",)),
    ],
)
def test_text_reads_as_on_a_terminal_however_it_is_split(text, lines):
    assert lines_of(text) == lines_of(*text) == lines


@given(st.lists(st.sampled_from(["a", "bc", "\n", "\r", "\x1b[0m", "\x1b[A", "\x1b]8;;x\x1b\\"])).map("".join))
def test_where_the_pipe_splits_the_text_makes_no_difference(text):
    assert lines_of(text) == lines_of(*text)


def test_only_the_end_is_kept_and_the_loss_is_counted():
    lines = lines_of(*("".join(f"{n}\n" for n in range(start, start + 5000)) for start in (0, 5000)))
    assert (len(lines), lines[-1]) == (MOST_LINES, "9999")
    assert lines[0] == f"… {int(lines[1]):,} earlier lines were not kept"


def test_endless_lines_and_sequences_are_bounded():
    assert list(map(len, lines_of(*["x" * 65536] * 20))) == [LONGEST_LINE + 1]
    assert len(lines_of("\x1b]", *["x" * 100] * 100)[0]) == LONGEST_LINE + 1
    assert sum(map(len, lines_of(("x" * 1000 + "\n") * 1000)[1:])) == MOST_CHARACTERS
