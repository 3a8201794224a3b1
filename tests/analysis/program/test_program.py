import pytest
from msgspec.structs import replace
from pytest import approx

from workbench.analysis.program.weighting import combine_metrics, default_weight
from workbench.model.profile import Ablation, Figure, Kernel, SampledCall


def kernel(calls=1, verdict=None, origin="counted", **values):
    metrics = {name: Figure(value, origin) for name, value in values.items()}
    return Kernel("k", "k", calls, metrics=metrics, ablation=verdict and Ablation(verdict, ""))


def three(metric="gld_efficiency", transactions=(1000, 2000, 3000)):
    return [
        kernel(total_time_ns=time_ms * 1e6, gld_transactions=count, **{metric: value})
        for time_ms, count, value in zip((10, 20, 30), transactions, (0.88, 0.76, 0.5), strict=True)
    ]


@pytest.mark.parametrize("metric", ["gld_efficiency", "achieved_occupancy", "inst_per_warp"])
@pytest.mark.parametrize(
    ("weight", "transactions", "expected"),
    [
        ("duration", (3000, 2000, 1000), 0.65),
        ("transactions", (1000, 2000, 3000), 0.65),
        ("transactions", (3000, 2000, 1000), 0.77667),
    ],
)
def test_three_kernels_are_weighted_not_averaged(metric, weight, transactions, expected):
    figure = combine_metrics(three(metric, transactions), weight).figures[metric]
    assert (figure.value, figure.weight, figure.coverage) == (approx(expected, abs=1e-5), weight, 1)
    assert sum(part.product for part in figure.contributions) == approx(figure.value)


def test_a_weight_is_the_total_over_all_calls():
    kernels = [kernel(9, gld_transactions=10, gld_efficiency=1), kernel(1, gld_transactions=10, gld_efficiency=0.5)]
    assert combine_metrics(kernels, "transactions").figures["gld_efficiency"].value == approx(0.95)
    assert combine_metrics(kernels, "calls").figures["gld_efficiency"].value == approx(0.95)


def test_counts_add_over_calls_and_traced_time_adds_as_it_is():
    kernels = [kernel(3, gld_transactions=10, total_time_ns=5), kernel(2, gld_transactions=1, total_time_ns=7)]
    figures = combine_metrics(kernels, "duration").figures
    assert (figures["gld_transactions"].value, figures["gld_transactions"].weight) == (32, None)
    assert figures["total_time_ns"].value == 12


def test_store_metrics_are_weighted_by_stores():
    kernels = [
        kernel(gld_transactions=900, gst_transactions=1, gst_efficiency=1),
        kernel(gld_transactions=1, gst_transactions=3, gst_efficiency=0.2),
    ]
    assert combine_metrics(kernels, "transactions").figures["gst_efficiency"].value == approx(0.4)


@pytest.mark.parametrize("weight", ["duration", "transactions"])
def test_a_kernel_without_counts_is_left_out_and_lowers_the_coverage(weight):
    figure = combine_metrics([*three(), kernel(total_time_ns=20e6)], weight).figures["gld_efficiency"]
    assert (figure.value, figure.coverage, figure.coverage_weight) == (approx(0.65), 0.75, "duration")
    assert figure.contributions[3] is None


def test_without_weights_there_is_a_reason_and_no_plain_mean():
    program = combine_metrics([kernel(gld_efficiency=1), kernel(gld_efficiency=0.5)], "duration")
    assert (program.figures, program.shares) == ({}, (None, None))
    assert program.missing == {"gld_efficiency": "no traced times to weight by"}


def test_an_estimated_value_or_weight_makes_an_estimate():
    metrics = {"gld_efficiency": Figure(1, "counted"), "total_time_ns": Figure(5, "estimated")}
    kernels = [*three(), Kernel("k", "k", 1, metrics=metrics)]
    assert combine_metrics(kernels, "duration").figures["gld_efficiency"].origin == "estimated"
    assert combine_metrics(kernels, "calls").figures["gld_efficiency"].origin == "derived"
    assert (
        combine_metrics([kernel(origin="estimated", gld_requests=1)], "calls").figures["gld_requests"].origin
        == "estimated"
    )


def test_time_is_shared_among_kernels_and_verdicts():
    pairs = (10, "math"), (20, "memory"), (30, "memory"), (40, None)
    program = combine_metrics([kernel(verdict=verdict, total_time_ns=time_ns) for time_ns, verdict in pairs], "calls")
    assert program.shares == (0.1, 0.2, 0.3, 0.4)
    assert list(program.verdict_shares.items()) == [("memory", 0.5), ("math", 0.1)]


def test_the_default_weight_is_the_first_that_is_known():
    assert default_weight(three()) == "duration"
    assert default_weight([kernel(gld_transactions=4)]) == "transactions"
    assert default_weight([kernel()]) == default_weight([]) == "calls"


@pytest.mark.parametrize("metric", ["mix_float64", "warp_execution_efficiency"])
def test_a_share_of_instructions_is_weighted_by_instructions_so_a_kernel_without_loads_counts(metric):
    kernels = [
        kernel(gld_transactions=0, inst_executed=300, **{metric: 1}),
        kernel(gld_transactions=50, inst_executed=100, **{metric: 0.2}),
    ]
    assert combine_metrics(kernels, "transactions").figures[metric].value == approx(0.8)


def test_overlapping_kernels_are_weighted_by_their_busy_time_if_all_have_one():
    beside = kernel(total_time_ns=400, busy_time_ns=100, gld_efficiency=1)
    alone = kernel(total_time_ns=100, busy_time_ns=100, gld_efficiency=0.5)
    program = combine_metrics([beside, alone], "duration")
    assert (program.shares, program.figures["gld_efficiency"].value) == ((0.5, 0.5), 0.75)
    assert combine_metrics([beside, kernel(total_time_ns=100)], "duration").shares == (0.8, 0.2)


@pytest.mark.parametrize(("weight", "coverage"), [("duration", 0.8), ("transactions", 0.8), ("calls", 0.02)])
def test_calls_unlike_the_one_replayed_are_left_out_of_its_figures_but_not_of_the_traced_ones(weight, coverage):
    values = {"total_time_ns": 1000, "theoretical_occupancy": 0.5, "gld_efficiency": 1, "gld_transactions": 7}
    program = combine_metrics([replace(kernel(100, "math", **values), sampled=SampledCall(9, 0.8, 2))], weight)
    assert {name: figure.coverage for name, figure in program.figures.items()} == approx(
        {"total_time_ns": 1, "theoretical_occupancy": 1, "gld_efficiency": coverage, "gld_transactions": coverage}
    )
    assert (program.figures["gld_transactions"].value, program.verdict_shares) == (14, {"math": 0.8})
