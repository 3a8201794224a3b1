"""Spans are checked against sets of nanoseconds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workbench.measure.spans import Spans

PAIRS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=8)


def spans_of(pairs):
    return Spans.merge([start for start, _ in pairs], [end for _, end in pairs])


def instants(pairs):
    return {time for start, end in pairs for time in range(start, end)}


@given(PAIRS, PAIRS)
def test_spans_add_and_subtract_as_sets_do(first, second):
    ours, theirs = spans_of(first), spans_of(second)
    assert (ours.starts_ns[1:] > ours.ends_ns[:-1]).all()
    assert ours.total_ns == len(instants(first))
    assert instants(zip(*Spans.union([ours, theirs]), strict=True)) == instants(first) | instants(second)
    assert instants(zip(*ours.without(theirs), strict=True)) == instants(first) - instants(second)


@given(PAIRS, st.integers(-5, 45), st.integers(0, 45))
def test_the_covered_part_of_a_span_is_exact(pairs, start, length):
    [covered] = spans_of(pairs).covered_ns(np.array([start]), np.array([start + length]))
    assert covered == len(instants(pairs) & set(range(start, start + length)))
