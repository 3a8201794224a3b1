import pytest

from tests.profiles import DEVICE
from workbench.analysis.kernel.derived import derive_metrics, likely_side
from workbench.analysis.kernel.verdict import gains, judge, judge_doubled
from workbench.model.profile import Ablation, Figure, Kernel, Shape

LARGE, SMALL = Shape((65536, 1, 1), (256, 1, 1)), Shape((4, 1, 1), (256, 1, 1))


def times(whole, memory, math, skeleton=40, empty=40):
    found = {"whole": whole, "memory": memory, "math": math, "skeleton": skeleton, "empty": empty}
    return {name: 1000 * value for name, value in found.items()}


@pytest.mark.parametrize(
    ("microseconds", "shape", "verdict"),
    [
        ((139, 116, 118), LARGE, "balanced"),
        ((115, 115, 41), LARGE, "memory"),
        ((1917, 62, 1918), LARGE, "math"),
        ((48, 45, 41), LARGE, "launch"),
        ((1917, 62, 1918), SMALL, "latency"),
        ((350, 200, 190), LARGE, "latency"),
        ((500, 490, 480, 470), LARGE, "undecided"),
        ((500, 100, 41), LARGE, "undecided"),
    ],
)
def test_a_kernel_gets_the_first_verdict_that_fits(microseconds, shape, verdict):
    assert judge(times(*microseconds), shape, DEVICE)[0] == verdict


def test_a_doubt_is_the_reason_for_having_no_verdict():
    found = judge({"whole": 9e4, "empty": 4e4}, LARGE, DEVICE, "it prints")
    assert found == ("undecided", "No verdict: it prints.")


def test_the_gain_from_one_side_is_all_but_the_other_side():
    assert gains(Ablation("memory", "", times(200, 190, 50))) == pytest.approx({"memory": 0.75, "math": 0.05})


def test_where_both_sides_are_mostly_skeleton_neither_is_called_larger_or_given_a_gain():
    found = times(500, 490, 480, 470)
    verdict, sentence = judge(found, SMALL, DEVICE)
    assert "larger" not in sentence
    assert gains(Ablation(verdict, sentence, found)) == {}


def with_metrics(**values):
    return Kernel("0", "k", 1, shape=LARGE, metrics={name: Figure(*figure) for name, figure in values.items()})


def test_what_is_worked_out_from_an_estimate_is_an_estimate():
    measured = with_metrics(
        time_ns=(1e5, "measured"), footprint_bytes=(1e8, "counted"), inst_executed=(5e7, "estimated")
    )
    found = derive_metrics(measured, DEVICE)
    assert found["bytes_per_s"] == Figure(1e12, "derived")
    assert found["ipc"] == Figure(pytest.approx(5e7 / (1e5 * 1.98 * 132)), "estimated")
    assert "flop_per_s" not in found


@pytest.mark.parametrize(("memory_ns", "side"), [(200, "memory"), (199, None), (51, None), (50, "math")])
def test_a_side_is_likely_only_at_twice_the_other(memory_ns, side):
    assert likely_side(with_metrics(memory_bound_ns=(memory_ns, "estimated"), math_bound_ns=(100, "estimated"))) == side


@pytest.mark.parametrize(
    ("before", "added", "verdict"),
    [
        ("undecided", {"memory": 0.8, "math": 0.1}, "memory"),
        ("undecided", {"memory": 0.1, "math": 0.9}, "math"),
        ("undecided", {"memory": 0.5, "math": 0.45}, "balanced"),
        ("undecided", {"memory": 0.05, "math": 0.03}, "latency"),
        ("undecided", {"memory": 0.1, "atomics": 0.9, "math": 0.1}, "atomics"),
        ("memory", {"memory": 0.1, "atomics": 0.9}, "atomics"),
        ("undecided", {"memory": 0.2, "math": 0.01}, "memory"),  # repeated stores to local memory are merged
        ("memory", {"memory": 0.6, "math": 0.7}, "memory"),
        ("memory", {"memory": 0.2, "math": 0.9}, "math"),  # index arithmetic, which memory-only kept
        ("balanced", {"memory": 0.05, "math": 0.95}, "math"),  # index arithmetic, which both variants kept
        ("balanced", {"memory": 0.4, "math": 0.6}, "balanced"),
    ],
)
def test_doubled_work_decides_what_the_ablation_could_not(before, added, verdict):
    assert judge_doubled(Ablation(before, "", times(100, 100, 70)), added).verdict == verdict


@pytest.mark.parametrize(
    ("before", "added", "spilling", "verdict", "reported"),
    [
        ("memory", {"memory": 0.89, "math": 4.74}, set(), "memory", set()),  # more than a copy can add
        ("memory", {"memory": 0.4, "math": 0.9}, {"math"}, "memory", set()),
        ("balanced", {"memory": 0.5, "math": 1.8}, {"math"}, "balanced", set()),
        ("undecided", {"memory": 0.9, "math": 1.8}, {"math"}, "memory", {"memory"}),
        ("undecided", {"memory": 0.1, "math": 1.8}, {"math"}, "math", {"memory"}),
        ("undecided", {"memory": 1.8, "math": 0.9}, {"memory"}, "math", {"math"}),
        ("undecided", {"memory": 0.1, "math": 1.8}, {"memory", "math"}, "math", {"memory"}),
        ("undecided", {"memory": 0.7, "math": 1.8}, {"memory", "math"}, "undecided", set()),
        ("memory", {"memory": 0.1, "atomics": 0.8, "math": 1.5}, {"math"}, "atomics", {"memory", "atomics"}),
        ("memory", {"memory": 0.1, "atomics": 0.8, "math": 0.1}, {"atomics"}, "memory", set()),
    ],
)
def test_an_inflated_copy_is_not_reported_and_counts_only_for_what_the_other_side_leaves(
    before, added, spilling, verdict, reported
):
    judged = judge_doubled(Ablation(before, "", times(100, 100, 70)), added, spilling)
    assert (judged.verdict, judged.doubled.keys()) == (verdict, reported)
    assert "180%" not in judged.sentence


def test_math_that_hides_behind_the_launch_does_not_overrule_memory():
    ablation = Ablation("memory", "", times(54, 54.6, 41.3, 40.9, 40.2))
    assert judge_doubled(ablation, {"memory": 0.26, "math": 0.37}) == ablation
