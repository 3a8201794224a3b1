import pytest

from workbench.analysis.kernel.what_if import time_ratio
from workbench.analysis.statistics import summarise
from workbench.model.profile import Change, WhatIf


@pytest.mark.parametrize(
    ("before_ns", "after_ns", "ratio"),
    [
        ([100_000] * 12, [97_000] * 12, 0.97),
        ([100_000] * 12, [99_000] * 12, 1),
        ([2_784] * 12, [2_528] * 12, 1),  # one kernel on an H100, with its arrays in two places
        ([10**8] * 2, [9 * 10**7] * 2, 0.9),  # there is time for few samples of a long kernel
        ([8 * 10**7, 12 * 10**7], [9 * 10**7] * 2, 1),
    ],
)
def test_a_change_counts_only_if_a_comparison_would_be_sure_of_it(before_ns, after_ns, ratio):
    assert time_ratio(WhatIf(Change(prefer="l1"), before=summarise(before_ns), after=summarise(after_ns))) == ratio
