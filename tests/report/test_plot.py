from hypothesis import given, settings
from hypothesis import strategies as st
from rich.color import ColorType

from workbench.report.components.plot import Mark, Series, histogram, line_plot


@settings(deadline=None, max_examples=60, derandomize=True)
@given(st.lists(st.floats(), max_size=12), st.integers(0, 60), st.integers(0, 14))
def test_any_numbers_plot_within_any_size(values, width, height):
    for plot in (
        line_plot([Series(values, values[::-1])], width, height),
        line_plot([Series(values)], width, height, x_format=None, y_limits=(0, 1)),
        histogram(values, width, height),
    ):
        assert not plot or [len(line) for line in plot.plain.split("\n")] == [width] * height


def test_thinning_keeps_a_lone_spike():
    values = [1.0] * 20_000
    values[12_345] = 9
    top_row = line_plot([Series(values)], 40, 8).plain.split("\n")[1]
    assert top_row.startswith("9┤")
    assert top_row[2:-1].strip()


def test_plots_use_sixteen_colours_no_background_and_no_braille():
    plot = line_plot([Series([1, 3, 2]), Series([2, 1, 3], colour="bright_red")], 40, 8, marks=[Mark(1, 3)])
    styles = [span.style for span in plot.spans if span.style]
    assert {style.color.number for style in styles} == {3, 6, 9}
    assert all(style.color.type is ColorType.STANDARD and style.bgcolor is None for style in styles)
    assert "●" in plot.plain
    assert not any("\u2800" <= character <= "\u28ff" for character in plot.plain)


def test_a_histograms_columns_are_as_tall_as_their_counts():
    rows = histogram([0, 0, 0, 0, 10], 11, 5).plain.split("\n")
    assert rows[1:3] == ["4┤█       │", " │█      ▄│"]
