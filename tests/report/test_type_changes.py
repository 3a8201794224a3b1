"""Two kernels' signatures are compared type by type, if their types pair up."""

import pytest

from workbench.report.compare.overlays import describe_type_changes


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("float64[:, ::1], int64", "float32[:, ::1], int64", "float64[:, ::1] → float32[:, ::1]"),
        ("scale(double, float*)", "scale(float, float*)", "double → float"),
        ("scale(float, float*)", "scale(float)", "scale(float, float*) → scale(float)"),
        ("int32", "int32, int32", "(int32) → (int32, int32)"),
    ],
)
def test_the_types_that_differ_are_named(old, new, expected):
    assert describe_type_changes(old, new) == expected
