"""Comparing and gating two programs' running time."""

import random

import pytest
from msgspec.structs import replace
from pytest import approx

from tests.analysis.compare.test_pairs import comparison
from tests.variants import CARD, kernel, run, stepping_run
from workbench.analysis.compare.gate import gate, needs_more_runs
from workbench.model.host import LineCopies
from workbench.model.profile import Shape, Timeline

MS = 1_000_000


def make_pair(before, after):
    return comparison([before], [after]).pairs[0]


def check_running_time(before, after):
    [check] = [check for check in gate(comparison([before], [after]), 0.05).checks if check.running_time]
    return check


def add_reruns(first, *steps_ms):
    return replace(first, reruns=tuple(stepping_run(step_ms).steady for step_ms in steps_ms))


def test_a_slower_host_fails_the_gate_though_the_kernels_are_the_same():
    found = gate(comparison([stepping_run(10)], [stepping_run(12)]), 0.05)
    assert [check.result for check in found.checks] == ["regression", "pass", "pass"]
    assert found.checks[0].reason == "a step takes 20% more time"


def test_a_difference_within_the_noise_passes_and_says_what_would_be_caught():
    check = check_running_time(stepping_run(10), stepping_run(10.7))
    assert check.result == "pass"
    assert check.reason.endswith("within the noise; the smallest regression that would be caught is 8.2%")


def test_the_allowance_is_smaller_if_the_gpu_sets_the_pace_and_larger_on_another_card():
    assert check_running_time(*(stepping_run(ms, kernel_share=0.98) for ms in (10, 10.7))).result == "regression"
    assert check_running_time(stepping_run(10), stepping_run(11.2, device=replace(CARD, card="two"))).result == "pass"


def test_noisy_runs_of_one_program_pass_and_a_fifth_more_is_caught():
    generator = random.Random(1)

    def make_noisy(step_ms):
        step_ms *= generator.gauss(1, 0.02)
        stalls = [2 if generator.random() < 0.08 else 1 for _ in range(32)]
        return stepping_run([step_ms * generator.gauss(1, 0.04) * stall for stall in stalls])

    same = [check_running_time(make_noisy(10), make_noisy(10)).result for _ in range(100)]
    slower = [check_running_time(make_noisy(10), make_noisy(12)).result for _ in range(100)]
    assert (same.count("pass") >= 98, slower.count("regression") >= 95) == (True, True)


def test_a_longer_ending_is_not_passed():
    def end_after(ending_ms):
        made = stepping_run(10)
        return replace(made, timeline=Timeline(wall_ns=made.steady.end_ns + ending_ms * MS))

    assert [check_running_time(end_after(30), end_after(ms)).result for ms in (200, 2000)] == ["pass", "undecided"]


def test_a_short_stall_passes_a_long_one_is_undecided_and_a_cost_in_every_fourth_step_fails():
    assert check_running_time(stepping_run(10), stepping_run([10] * 31 + [80])).result == "pass"
    assert check_running_time(stepping_run(10), stepping_run([10] * 31 + [500])).result == "undecided"
    assert check_running_time(stepping_run(10), stepping_run([10, 10, 10, 40] * 8)).result == "regression"


def test_steps_are_compared_though_their_number_differs_or_both_runs_were_stopped():
    found = make_pair(stepping_run(10, stopped="early"), stepping_run(5, steps=640, stopped="early")).running_time
    assert (found.span, found.times_ns) == ("step", approx((10 * MS, 5 * MS)))


@pytest.mark.parametrize(
    "other", [kernel("fused"), kernel(shape=Shape((9, 1, 1), (32, 1, 1)))], ids=["another kernel", "another size"]
)
def test_steps_of_other_calls_are_compared_by_the_whole_loop(other):
    found = make_pair(stepping_run(10, steps=64), stepping_run(5, steps=128, launched=other)).running_time
    assert (found.span, found.times_ns) == ("whole", approx((660 * MS, 650 * MS)))


def without_step(step_ms):
    stepping = stepping_run(step_ms)
    return replace(stepping, steady=replace(stepping.steady, steps=0, loop_steps=0, step_samples_ns=()))


def test_long_runs_without_a_step_are_compared_whole_with_a_wide_allowance():
    results = [check_running_time(without_step(10), without_step(ms)).result for ms in (11.5, 15)]
    assert results == ["pass", "regression"]


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (run(), stepping_run(10), "saved without a steady state. Record it again with: gpuwb run"),
        (run(imported_from=("nsys",)), stepping_run(10), "was imported"),
        (without_step(10), stepping_run(10), "only heat.py has a repeating step"),
        (stepping_run(0.1), stepping_run(0.2), "too short"),
        (without_step(1), without_step(2), "too short"),
        (stepping_run(10, stopped="early"), stepping_run(10, launched=kernel("fused")), "not both recorded whole"),
        (stepping_run(1, params={"n": 1}), stepping_run(2, params={"n": 1}), "study's runs are too short"),
    ],
)
def test_the_gate_says_why_it_did_not_check_the_running_time(before, after, reason):
    found = gate(comparison([before], [after]), 0.05)
    [note] = found.notes
    assert reason in note
    assert not any(check.running_time for check in found.checks)


def test_a_study_has_a_running_time_only_if_it_is_even_and_of_one_problem():
    before = stepping_run(10, params={"n": 1})
    assert make_pair(before, stepping_run(20, params={"n": 1})).running_time.ratio.outcome == "slower"
    assert make_pair(before, stepping_run(range(10, 42), params={"n": 1})).running_time is None
    assert make_pair(before, stepping_run(20, params={"n": 2})).running_time is None


def test_host_lines_are_matched_by_their_text_though_they_have_moved():
    copies = {"to_host": LineCopies(64, 64_000, 0)}
    before = stepping_run(10, lines=[(5, "check(a)", 4, {}), (6, "log(a)", 1, {})])
    after = stepping_run(16, lines=[(5, "a = d.copy_to_host()", 7, copies), (6, "    check(a)", 4, {})])
    added, removed = make_pair(before, after).host_changes
    assert (added.shown.source, added.costs_ns, added.copied_bytes) == ("a = d.copy_to_host()", [0, 7 * MS], [0, 1000])
    assert (removed.shown.source, removed.change_ns, removed.other) == ("log(a)", -MS, None)


@pytest.mark.parametrize(
    ("steps_ms", "needed"),
    [(5, False), (8, True), (10.05, False), (10.3, True), (14, True), (20, False), ([10] * 30 + [30] * 2, True)],
)
def test_more_runs_are_needed_only_if_a_busy_host_or_slow_steps_could_explain_the_time(steps_ms, needed):
    assert needs_more_runs(make_pair(stepping_run(10), stepping_run(steps_ms)), 0.05) == needed


def test_a_busy_host_in_one_trace_neither_hides_a_regression_nor_proves_one():
    disturbed = [10] * 6 + [25] * 26
    assert needs_more_runs(make_pair(stepping_run(disturbed), stepping_run(12)), 0.05)
    assert needs_more_runs(make_pair(stepping_run(10), stepping_run(disturbed)), 0.05)


@pytest.mark.parametrize(
    ("before", "after"),
    [(10, [20, 25, 50, 30] * 8), ([20, 25, 50, 30] * 8, 12), ([12, 14, 30, 12] * 8, [30, 12, 12, 14] * 8)],
    ids=["seems much slower", "seems much faster", "seems the same"],
)
def test_one_trace_decides_nothing_if_the_host_disturbed_every_step(before, after):
    assert needs_more_runs(make_pair(stepping_run(before), stepping_run(after)), 0.05)


def test_one_trace_decides_if_both_programs_have_the_same_slow_steps_or_the_gpu_sets_the_pace():
    checkpoints = stepping_run([10, 10, 10, 10, 10, 10, 10, 14] * 4)
    assert not needs_more_runs(make_pair(checkpoints, checkpoints), 0.05)
    assert not needs_more_runs(make_pair(*(stepping_run(ms, kernel_share=0.98) for ms in (10, 12))), 0.05)


@pytest.mark.parametrize(("step_ms", "result"), [(10, "pass"), (12, "regression")])
def test_three_runs_decide_on_a_quiet_host_and_more_are_needed_on_a_busy_one(step_ms, result):
    early, late = [3 * step_ms] * 20 + [step_ms] * 12, [step_ms] * 20 + [2 * step_ms] * 12

    def judge(first, *reruns):
        before, after = add_reruns(stepping_run(10), *[10.1] * len(reruns)), add_reruns(stepping_run(first), *reruns)
        return check_running_time(before, after).result, needs_more_runs(make_pair(before, after), 0.05)

    assert judge(step_ms, 1.02 * step_ms, step_ms) == (result, False)
    assert judge(early, late, early) == (result, True)
    assert judge(early, *[late, early] * 6) == (result, False)


@pytest.mark.parametrize("is_baseline_saved", [False, True])
def test_a_steady_regression_a_little_over_the_limit_settles_before_the_last_round(is_baseline_saved):
    def is_open(reruns):
        before = add_reruns(stepping_run(10), *[10] * (0 if is_baseline_saved else reruns))
        after = add_reruns(stepping_run(10.8), *[10.8] * reruns)
        return needs_more_runs(make_pair(before, after), 0.05)

    assert (is_open(2), is_open(4)) == (True, False)


@pytest.mark.parametrize(
    ("slow_steps", "result"),
    [((30, 30), "undecided"), ((10, 30), "regression"), ((1, 1), "regression")],
    ids=["an inner loop", "checkpoints", "one stall"],
)
def test_a_slower_step_decides_nothing_if_fewer_steps_hold_as_many_slow_ones(slow_steps, result):
    runs = stepping_run(4, 450), stepping_run(8, 150)
    before, after = (
        replace(made, steady=replace(made.steady, slow_steps=count))
        for made, count in zip(runs, reversed(slow_steps), strict=True)
    )
    check = gate(comparison([before], [after]), 0.05).checks[0]
    assert check.result == result
    assert result == "regression" or "A step takes 2.00× the time, and the whole loop 0.67×" in check.reason


def test_three_slow_runs_prove_no_regression_if_they_differ_among_themselves():
    assert needs_more_runs(make_pair(add_reruns(stepping_run(10), 15, 10), add_reruns(stepping_run(13), 19, 16)), 0.05)


def test_slow_steps_that_recur_in_every_run_are_a_regression():
    checkpoints = [10] * 15 + [35] + [10] * 15 + [35]
    before, after = add_reruns(stepping_run(10), *[10] * 4), add_reruns(stepping_run(checkpoints), *[checkpoints] * 4)
    assert check_running_time(before, after).result == "regression"


def test_more_runs_catch_a_smaller_regression_and_outvote_a_slow_process():
    before = add_reruns(stepping_run(10), 10, 10.1, 9.9, 10)
    assert check_running_time(before, add_reruns(stepping_run(10.7), 10.7, 10.8, 10.6, 10.7)).result == "regression"
    assert check_running_time(before, add_reruns(stepping_run(11.2), 10, 10.1)).result == "pass"
