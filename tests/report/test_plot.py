import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.color import ColorType

from workbench.report.components.plot import Mark, Series, histogram, line_plot

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def assert_fills(plot, width, height):
    assert [len(line) for line in plot.plain.split("\n")] == [width] * height


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.lists(st.floats(), max_size=12), FINITE, st.integers(20, 60), st.integers(4, 14))
def test_any_numbers_fill_a_plot_that_has_room(others, finite, width, height):
    values = [finite, *others, finite]
    assert_fills(line_plot([Series(values, values[::-1])], width, height), width, height)
    assert_fills(line_plot([Series(values)], width, height, x_format=None, y_limits=(0, 1)), width, height)
    assert_fills(histogram(values, width, height), width, height)


@pytest.mark.parametrize("values", [[], [math.nan], [math.inf, -math.inf]])
def test_a_plot_without_a_finite_point_is_empty(values):
    assert line_plot([Series(values)], 40, 8).plain == histogram(values, 40, 8).plain == ""


@pytest.mark.parametrize("plot", [histogram, lambda values, *size: line_plot([Series(values)], *size)])
def test_a_plot_is_empty_only_below_its_least_size(plot):
    assert_fills(plot([1, 3], 7, 4), 7, 4)
    for size in (6, 4), (7, 3), (0, 0):
        assert plot([1, 3], *size).plain == ""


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
