import numpy as np
import pytest

from workbench.measure.verify import Outputs, compare_outputs, copy_returned

VALUES = np.linspace(-5, 5, 200_001, dtype=np.float32)


TERMS = np.random.default_rng(0).standard_normal((2000, 1024), np.float32)
SUMS, SUMS_IN_ORDER = TERMS.sum(axis=1), TERMS.cumsum(axis=1)[:, -1]


def beside(large, value):
    return np.float32([*large, *[value] * (1000 - len(large))])


def changed(at, value):
    values = VALUES.copy()
    values[at] = value
    return values


@pytest.mark.parametrize(
    ("first", "other", "verdict"),
    [
        (VALUES, VALUES.astype(np.float64), "identical"),
        (VALUES, VALUES * np.float32(1.000001) + np.float32(1e-6), "agree"),
        (VALUES, VALUES.astype(np.float16), "agree"),
        (VALUES, changed(-1, 4.99), "differ"),
        (VALUES, changed(7, np.nan), "differ"),
        (changed(7, np.inf), VALUES, "differ"),
        (changed(7, np.nan), changed(7, np.nan), "identical"),
        (VALUES * 1e-20, VALUES * 2e-20, "differ"),
        (np.float32([1e30, 1e30, 2, 3]), np.float32([1e30, 1e30, 0, 0]), "differ"),
        (VALUES * 1e12, VALUES * np.float32(1.000001e12) + np.float32(1e6), "agree"),
        (beside([1e8], 2), beside([1e8], 0), "differ"),
        (beside([1e8], 0), beside([1e8], 1), "differ"),
        (beside([1e6, 2e6, 3e6], 2), beside([1e6, 2e6, 3e6], 2.01), "differ"),
        (beside([1e6, 2e6, 3e6], 0), beside([1e6, 2e6, 3e6], 1), "differ"),
        (beside([1e8] * 900, 2), beside([1e8] * 900, 0), "differ"),
        (np.float32([1e8, 2]), np.float32([1e8, 0]), "differ"),
        (SUMS, SUMS_IN_ORDER, "agree"),
        (SUMS.clip(0), SUMS_IN_ORDER.clip(0), "agree"),
        (np.float32([0, 1, 1e-7, -1]), np.float32([0, 1, -1e-7, -1]), "agree"),
        (np.full(4, np.nan), np.full(4, np.nan), "unknown"),
        (np.array([True, True]), np.uint8([1, 0xA5]).view(bool), "differ"),
        (VALUES, VALUES[:-1], "differ"),
        (np.array([2**62]), np.array([2**62 + 1]), "differ"),
        ({"energy": 1.0, "name": "a"}, {"energy": 1.00001, "name": "b"}, "agree"),
        (np.array([(1, 2.0)], "i4,f4"), np.array([(2, 2.0)], "i4,f4"), "differ"),
    ],
)
def test_results_agree_only_within_rounding(first, other, verdict):
    assert compare_outputs(copy_returned(first, 0), copy_returned(other, 0)).verdict == verdict


def test_a_study_may_set_its_own_tolerance():
    assert compare_outputs(copy_returned(VALUES, 0), copy_returned(VALUES * 1.01, 0), tolerance=0.02).verdict == "agree"


def test_results_are_copied_since_a_study_may_use_its_array_again():
    values = np.zeros(4)
    first = copy_returned(values, 0)
    values += 1
    assert compare_outputs(first, copy_returned(values, 0)).verdict == "differ"


def test_a_configuration_that_returns_nothing_differs_from_one_that_returns_results():
    assert compare_outputs(copy_returned(VALUES, 0), Outputs([VALUES])).verdict == "differ"
