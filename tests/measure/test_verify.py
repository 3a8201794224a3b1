import io
from collections import deque
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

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


@dataclass(slots=True)
class Slotted:
    values: object


class Plain:
    def __init__(self, values):
        self._values, self.source = values, Path("input.npy")


def in_cycle(values):
    node = SimpleNamespace(values=values, others=[])
    node.others += [node, node.others]
    return node


@pytest.mark.parametrize(
    "wrap",
    [
        lambda values: SimpleNamespace(values=values),
        Slotted,
        Plain,
        in_cycle,
        lambda values: {"nested": [Slotted(Plain(values))]},
        lambda values: deque([values[:1], values]),
        lambda values: deque(values.tolist()),
        lambda values: set(values.tolist()),
        lambda values: np.array([values, "label"], object),
        lambda values: Decimal(values.sum()),
        lambda values: int(values.sum()) << 80,
        lambda values: lambda: values,
    ],
)
def test_results_are_compared_inside_any_container(wrap):
    first, same, other = (copy_returned((wrap(np.array([1.0, last])), 1000), 0) for last in (2, 2, 3))
    assert compare_outputs(first, same).verdict == "identical"
    assert compare_outputs(first, other).verdict == "differ"


class BFloat16Tensor:
    """As PyTorch's does, it refuses to become a NumPy array."""

    def detach(self):
        return self

    cpu = detach

    def numpy(self):
        raise TypeError("Got unsupported ScalarType BFloat16")


class Broken:
    def __getattr__(self, name):
        raise RuntimeError(name)


def nest_deeply():
    nested = [VALUES]
    for _ in range(5000):
        nested = [nested]
    return nested


def link_densely():
    nodes = [[] for _ in range(14)]
    for node in nodes:
        node += nodes
    return nodes


@pytest.mark.parametrize(
    "make", [BFloat16Tensor, Broken, nest_deeply, link_densely, VALUES.tobytes, lambda: (value for value in VALUES)]
)
def test_what_may_hold_results_but_cannot_be_read_is_not_compared(make):
    beside_number = copy_returned((make(), 1000), 0)
    alone = copy_returned(make(), 0)
    for outputs in (beside_number, alone):
        agreement = compare_outputs(outputs, outputs)
        assert (agreement.verdict, "cannot read" in agreement.sentence) == ("unknown", True)


def test_a_returned_file_is_left_usable_and_the_results_beside_it_can_still_differ():
    file = io.TextIOWrapper(io.BytesIO())
    first, other = (copy_returned((file, VALUES * scale), 0) for scale in (1, 2))
    assert compare_outputs(first, first).verdict == "unknown"
    assert compare_outputs(first, other).verdict == "differ"
    assert file.write("still open") == 10


def test_labels_are_not_results():
    assert copy_returned(("done", None, Path("out.npy"), np.float32), 0) is None
