import pytest
from msgspec.structs import replace

from tests.profiles import emulated_run, profile, script_run, traced_run
from tests.variants import CARD, interleaved_profile, kernel, run, study_run
from workbench.analysis.compare.comparison import compare_interleaved, compare_named_inputs, compare_variants
from workbench.analysis.compare.gate import gate
from workbench.analysis.compare.inputs import CompareInput
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.times import Side
from workbench.model.profile import MOST_EVENTS, DeviceInfo, Figure, Profile, SampledCall, Shape, Timeline
from workbench.model.selection import select

SMALL, LARGE, HUGE = (Shape((64, 1, 1), (threads, 1, 1)) for threads in (64, 256, 1024))


def pair(before, after):
    return Pair(Profile(), Side(run(before), before), Side(run(after, id="new"), after))


def comparison(before, after):
    """Of two lists of runs."""
    after = [replace(each, id=f"new {each.id}") for each in after]
    operands = [CompareInput(run_ids=frozenset(each.id for each in runs)) for runs in (before, after)]
    return compare_named_inputs(profile(*before, *after), operands)


def checks(before, after, limit=0.05):
    found = gate(comparison([before], [after]), limit)
    return found.result, [(check.side.kernel and check.side.kernel.name, check.result) for check in found.checks]


def test_twice_the_traffic_with_less_arithmetic_is_faster_because_of_the_arithmetic():
    counts = {"gld_transactions": 2 * 6_291_456, "gst_transactions": 2 * 4_194_304, "inst_executed": 0.9e6}
    found = pair(kernel(time_ns=100_000, parts=(30_000, 99_000)), kernel("new", 90_000, (60_000, 89_000), counts))
    assert found.speed.ratio.outcome == "faster"
    assert found.cause == "Likely cause: it runs 10% fewer instructions, although it moves 2.0× as many sectors."
    assert [item.metric.name for item in found.differences] == ["gld_transactions", "gst_transactions", "inst_executed"]


@pytest.mark.parametrize(
    ("parts", "counts", "cause"),
    [
        ((200_000, 200_000), {}, "No figure explains the difference."),
        ((200_000, 90_000), {"inst_executed": 3e6}, "on the memory side, but no figure explains it"),
        ((200_000, 90_000), {"gld_transactions": 6.5e6}, "no figure explains it"),
        ((200_000, 90_000), {"gld_transactions": 26e6}, "it moves 2.9× as many sectors."),
        ((80_000, 200_000), {"inst_executed": 2e6, "inst_fp_64": 2e7}, "runs float64 instructions, which the baseline"),
        ((80_000, 200_000), {"inst_executed": 2e6, "inst_fp_64": 64}, "runs 2.0× as many instructions."),
    ],
)
def test_a_cause_is_named_only_if_it_is_large_enough_and_on_the_side_that_changed(parts, counts, cause):
    before = kernel(time_ns=100_000, counts={"inst_fp_64": 0})
    assert cause in pair(before, kernel(time_ns=200_000, parts=parts, counts={"inst_fp_64": 0} | counts)).cause


def test_a_cost_that_changes_nothing_is_said_to():
    assert "no difference to the time" in pair(kernel(), kernel(counts={"gld_transactions": 25e6})).cause


def test_one_batched_kernel_is_set_against_many_small_ones_by_the_time_of_a_run():
    def launched(name, time_ns, calls):
        one = kernel(name, time_ns, calls=calls, sampled=SampledCall(1, 1, calls))
        return run(replace(one, metrics=one.metrics | {"total_time_ns": Figure(calls * (time_ns + 6000), "measured")}))

    [found] = comparison([launched("small", 50_000, 100)], [launched("batched", 500_000, 1)]).pairs
    assert (found.speed.ratio.value, found.lead.speed.ratio.value) == pytest.approx((0.1, 10))
    assert found.cause == "Likely cause: it makes 1 launch, against 100."


def test_the_kernel_that_changed_leads_though_it_is_not_the_largest():
    [found] = comparison(
        [run(kernel(), kernel("reduce", 50_000))],
        [run(kernel(), kernel("reduce", 100_000, counts={"inst_executed": 2e6}))],
    ).pairs
    assert found.cause == "reduce changed most. Likely cause: it runs 2.0× as many instructions."


def test_variants_are_ranked_only_within_a_problem_and_by_interleaved_times_where_there_are_any():
    found = compare_variants(shown := interleaved_profile(), shown.runs)
    assert [(each.baseline.run.id, each.other.run.id, each.speed.ratio.basis) for each in found.pairs] == [
        ("1000-8", "1000-16", "in turn"),
        ("4000-8", "4000-16", "same card"),
    ]
    assert [each.agreement.verdict for each in compare_interleaved(shown).pairs] == ["identical"]
    assert [len(group) for group in found.timing_groups] == [2, 2, 2, 2]


def test_runs_of_different_problems_get_times_but_no_verdict():
    found = comparison([study_run(1000, 8)], [study_run(4000, 8, kernel(time_ns=900_000))])
    [only] = found.pairs
    assert (only.speed, only.lead.speed, only.cause, all(only.times_ns)) == (None, None, "", True)
    assert only.unranked == "they solve different problems: n is 4000 against 1000"
    assert (gate(found, 0.05).result, [*found.timing_groups]) == ("undecided", [])


def test_runs_match_by_their_parameters_and_the_rest_are_named():
    old = [study_run(1000, 8), study_run(1000, 16), study_run(4000, 8), study_run(9000, 8)]
    found = comparison(old, [study_run(4000, 32), study_run(1000, 16), study_run(1000, 8)])
    assert [(each.baseline.run.id, each.other.run.id) for each in found.pairs] == [
        ("1000-8", "new 1000-8"),
        ("1000-16", "new 1000-16"),
        ("4000-8", "new 4000-32"),
    ]
    assert ([side.run.id for side in found.alone], gate(found, 0.05).result) == (["9000-8"], "undecided")


def test_a_sweep_shows_a_cliff_and_a_cross_over():
    def sized(n, tile, time_ns):
        one = kernel(time_ns=time_ns, counts={"footprint_bytes": n * 1e4})
        return study_run(n, tile, replace(one, ablation=replace(one.ablation, verdict="memory")))

    runs = [sized(9000, 8, 900_000), sized(1000, 8, 20_000), sized(1000, 16, 50_000), sized(9000, 16, 450_000)]
    [sweep] = compare_variants(profile(*runs), runs).sweeps
    assert [point.bytes_per_s.value for point in sweep.curves[0].points] == pytest.approx([5e11, 1e11])
    assert sweep.remarks == [
        "Between n=1000 and 9000, tile=16 turns from slower to faster than defaults.",
        "Between n=1000 and 9000, throughput of defaults falls from 500 GB/s to 100 GB/s, "
        "as a launch's 90.0 MB meets the 52.4 MB of L2.",
    ]


@pytest.mark.parametrize(
    ("before_ns", "after_ns", "result"),
    [
        (100_000, 104_000, "pass"),
        (100_000, 50_000, "pass"),
        (100_000, 106_000, "regression"),
        (2000, 2200, "undecided"),
    ],
)
def test_the_gate_fails_only_what_is_surely_slower_and_over_the_limit(before_ns, after_ns, result):
    found = checks(
        run(kernel(time_ns=before_ns, timings=timings(before_ns))),
        run(kernel(time_ns=after_ns, timings=timings(after_ns))),
    )
    assert found == (result, [(None, result), ("relax", result)])


def timings(time_ns, uncertainty=0.001):
    return {"cold": replace(kernel(time_ns=time_ns).timing, uncertainty=uncertainty)}


def test_noisy_times_cannot_pass():
    assert checks(run(), run(kernel(timings=timings(134_000, 0.2))))[0] == "undecided"


def test_a_changed_block_size_is_the_same_kernel_but_changed_types_are_not():
    assert checks(run(kernel(shape=SMALL)), run(kernel(shape=LARGE)))[0] == "pass"
    found = gate(comparison([run()], [run(kernel(signature="(float64[::1],)"))]), 0.05)
    assert [check.reason for check in found.checks[1:]] == ["only heat.py launches it with these types"] * 2


def test_shapes_match_exactly_then_in_order_and_a_new_one_is_undecided():
    def levels(*shapes):
        return run(
            *(kernel(time_ns=500 * shape.threads_per_block, id=str(at), shape=shape) for at, shape in enumerate(shapes))
        )

    assert checks(levels(SMALL, LARGE), levels(LARGE, SMALL))[0] == "pass"
    assert checks(levels(SMALL, LARGE), levels(HUGE, LARGE))[1][1:] == [("relax", "pass"), ("relax", "regression")]
    assert checks(levels(SMALL, LARGE, HUGE), levels(LARGE, HUGE))[1][1:] == [
        *[("relax", "pass")] * 2,
        ("relax", "undecided"),
    ]


def test_a_regression_outranks_a_missing_kernel():
    assert checks(run(kernel(), kernel("reduce")), run())[0] == "undecided"
    result, found = checks(run(kernel(), kernel("reduce")), run(kernel(time_ns=200_000)))
    assert (result, found[1:]) == ("regression", [("relax", "regression"), ("reduce", "undecided")])


def test_more_calls_fail_the_whole_run_unless_both_were_stopped_early():
    twice = kernel(calls=12, sampled=SampledCall(1, 1, 12))
    twice = replace(twice, metrics=twice.metrics | {"total_time_ns": Figure(12 * 140_000, "measured")})
    assert checks(run(), run(twice)) == ("regression", [(None, "regression"), ("relax", "pass")])
    stopped = run(twice, stopped="after 10 s")
    assert checks(run(stopped="after 10 s"), stopped) == ("pass", [(None, "skipped"), ("relax", "pass")])
    assert checks(run(), stopped) == ("undecided", [(None, "undecided"), ("relax", "pass")])


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        (run(kernel(time_ns=400_000), device=replace(CARD, name="NVIDIA T4")), "different GPUs: T4 against H100"),
        (run(device=DeviceInfo()), "heat.py does not name its GPU"),
        (run(device=DeviceInfo("", (7, 5))), "different GPUs: compute capability 7.5 against compute capability 9.0"),
        (emulated_run(), "the emulator has no clock"),
        (run(error="it broke"), "heat.py failed"),
        (run(unfinished=True), "heat.py is unfinished"),
        (run(thread_errors=2), "heat.py had 2 threads end with an exception"),
        (run(replaced_itself=True), "heat.py replaced itself by exec"),
        (run(lost_records=3), "lost 3 records of its trace"),
        (run(lost_records=3, stopped="after 10 s"), "was stopped"),
        (run(trace_lost=True), "lost part of its trace to another profiler"),
        (run(skipped_launches=100), "not recorded with the same --skip"),
        (run(timeline=Timeline(events=MOST_EVENTS + 1)), "too long to record"),
        (run(kernel(metrics={"total_time_ns": Figure(9e5, "estimated")}, timings={})), "measured or imported"),
    ],
)
def test_what_cannot_be_judged_is_undecided_and_says_why(after, reason):
    found = gate(comparison([run()], [after]), 0.05)
    assert (found.result, reason in found.checks[0].reason) == ("undecided", True)


def test_an_unnamed_gpu_is_not_the_cause_and_two_of_other_generations_do_not_pass():
    [found] = comparison(
        [run()], [run(kernel(time_ns=400_000, counts={"inst_executed": 3e6}), device=DeviceInfo())]
    ).pairs
    assert "instructions" in found.cause
    assert [*found.warnings] == ["heat.py does not name its GPU, which may be another model"]
    assert checks(run(device=DeviceInfo("", (7, 5))), run(device=DeviceInfo("", (9, 0))))[0] == "undecided"


@pytest.mark.parametrize(
    "damage",
    [{"error": "it broke"}, {"lost_records": 1}, {"trace_lost": True}, {"thread_errors": 1}, {"replaced_itself": True}],
)
def test_a_kernel_picked_from_a_damaged_run_does_not_pass(damage):
    operands = [CompareInput(run_ids=frozenset([name]), kernel="relax") for name in "ab"]
    found = gate(compare_named_inputs(profile(run(id="a"), run(id="b", **damage)), operands), 0.05)
    assert [check.result for check in found.checks] == ["undecided", "pass"]


def test_runs_without_kernels_do_not_pass_by_their_busy_time():
    empty = replace(run(), kernels=())
    assert checks(empty, empty)[0] == "undecided"


def test_a_baseline_that_lacks_a_kernel_says_so_and_is_no_regression():
    whole = run(kernel(), kernel("reduce"))
    found = gate(comparison(select(profile(whole), "relax").runs, [whole]), 0.05)
    assert [(check.result, check.reason) for check in found.checks] == [
        ("undecided", "kernels were left out of heat.py"),
        ("pass", "it takes 0% more time"),
        ("undecided", "it was left out of heat.py"),
    ]


def test_runs_that_both_skipped_a_time_have_only_their_kernels_checked():
    assert checks(run(skipped_s=5), run(skipped_s=5)) == ("pass", [(None, "skipped"), ("relax", "pass")])


def test_copies_that_were_removed_are_pointed_out():
    [found] = comparison([script_run()], [traced_run([(0, 10**7, 0, 0)])]).pairs
    assert [*found.warnings] == ["the ratio leaves out copies, which took 0 ns against 10.0 ms"]
    assert not [*comparison([script_run()], [script_run()]).pairs[0].warnings]


@pytest.mark.parametrize("damage", [{"thread_errors": 1}, {"replaced_itself": True}])
@pytest.mark.parametrize("cut", [{}, {"stopped": "after 10 s"}, {"skipped_s": 5}])
def test_runs_that_are_damaged_alike_do_not_pass(damage, cut):
    assert checks(run(**damage, **cut), run(**damage, **cut))[0] == "undecided"
