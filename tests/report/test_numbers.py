import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.profiles import emulated_run, run
from workbench.model.formatting import format_figure, format_value, join_names, plural
from workbench.model.profile import Figure, Shape
from workbench.report.formatting import bar, device_label, format_params, format_shape, printable

EXAMPLES = {
    "ns": {134_200: "134 µs", 999_700: "1.00 ms", 32: "32 ns", 1600: "1.60 µs", 7.2e12: "7,200 s", 0: "0 ns"},
    "bytes/s": {2.504e12: "2.50 TB/s", 1.3e9: "1.30 GB/s"},
    "bytes": {512: "512 B", 335_544_320: "336 MB"},
    "count": {409_600: "409,600", 6_291_456: "6.29M", 0.0042: "0.00420", float("nan"): "–", None: "–"},
    "ratio": {0.77: "77%", 0.997: "99.7%", 0.99999: ">99.9%", 1: "100%", 0.0648: "6.5%", 1e-7: "<0.01%", 0: "0%"},
}


@pytest.mark.parametrize("unit", EXAMPLES)
def test_values_have_three_figures_and_a_unit(unit):
    assert {value: format_value(value, unit) for value in EXAMPLES[unit]} == EXAMPLES[unit]


@given(st.floats(1e-30, 1e30), st.sampled_from(list(EXAMPLES)))
def test_something_is_never_shown_as_nothing(value, unit):
    assert set(format_value(value, unit)) & set("123456789")


@given(st.floats(0, 1 - 1e-9))
def test_less_than_all_is_never_shown_as_all(ratio):
    assert format_value(ratio, "ratio") not in ("100%", "100.0%")


def test_estimates_and_absent_figures_are_marked():
    figures = Figure(41_000, "estimated"), Figure(41_000, "measured"), None
    assert [format_figure(figure, "ns") for figure in figures] == ["~41.0 µs", "41.0 µs", "–"]


def test_counts_and_lists_read_as_english():
    counts = [plural(1, "pass"), plural(2, "pass"), plural(0, "launch"), plural(4096, "block")]
    assert counts == ["1 pass", "2 passes", "0 launches", "4,096 blocks"]
    assert [join_names("ab", 2), join_names("abcd", 2)] == ["a, b", "a, b and 2 more"]


def test_shapes_and_parameters_read_as_they_are_typed():
    assert format_shape(Shape((64, 1, 1), (16, 16, 1), 512)) == "[64, (16, 16)] + 512 B shared"
    assert format_params({"block": (16, 16), "cap": None}) == "block=16x16 cap=None"


def test_a_label_says_when_figures_are_recorded_or_emulated():
    assert device_label(run(), False) == "H100 80GB HBM3 · 1980 MHz"
    assert device_label(run(), True) == "H100 80GB HBM3 · recorded 2026-03-04"
    assert device_label(emulated_run(), False) == "emulated H100 80GB HBM3"


def test_bars_keep_their_width_and_show_anything_above_zero():
    assert [bar(fraction, 2) for fraction in (0, 1e-9, 0.75, 9, float("nan"))] == ["  ", "▏ ", "█▌", "██", "  "]


def test_control_characters_are_spelt_out():
    assert printable("a[i]\x1b[2J\n\u202eµ\udc80") == r"a[i]\x1b[2J\n\u202eµ\udc80"
    assert printable("a\n\tb\x07", lines=True) == "a\n    b\\x07"
