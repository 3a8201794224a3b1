"""Telling kernels apart, and finding each again after a re-run."""

import pytest
from msgspec.structs import replace

from tests.profiles import DEVICE, emulated_run, run
from tests.ui.stories import steady as kernel
from workbench.analysis.compare.times import Side, compare_times
from workbench.model.profile import Figure, Kernel, Profile, Shape
from workbench.report.names import name_suffixes
from workbench.ui.rerun import RerunDisplay


def shaped(blocks, threads, **changes):
    return kernel(shape=Shape((blocks, 1, 1), (threads, 1, 1)), **{"id": f"{blocks}x{threads}"} | changes)


def traced(calls, least_us, mean_us, most_us):
    times_us = {"min_time_ns": least_us, "mean_time_ns": mean_us, "max_time_ns": most_us}
    times_us["total_time_ns"] = calls * mean_us
    return Kernel("0", "gemm", calls, metrics={name: Figure(1000 * us, "measured") for name, us in times_us.items()})


def brief(before, after):
    device = replace(DEVICE, card="a")
    return RerunDisplay(run(before, device=device), run(after, device=device)).format_cell(after, "time")[0]


def test_a_changed_block_size_is_the_same_kernel_but_other_types_are_not():
    assert brief(shaped(64, 256), shaped(128, 128, time_ns=67_000)) == "▼ 0.50×"
    assert brief(kernel(), kernel(signature="float64[::1]")) == "new"


def test_equal_shapes_pair_first_and_an_ambiguous_rest_is_not_paired():
    before = run(shaped(1, 32), shaped(2, 32), shaped(3, 32))

    def pairs(*kernels):
        return {new: old.id for new, old in RerunDisplay(before, run(*kernels)).earlier.items()}

    assert pairs(shaped(3, 32), shaped(9, 32), shaped(1, 32)) == {"3x32": "3x32", "9x32": "2x32", "1x32": "1x32"}
    assert pairs(shaped(3, 32), shaped(9, 32)) == {"3x32": "3x32"}


@pytest.mark.parametrize(
    ("before_ns", "after_ns", "said"),
    [
        (100_000, 100_200, "same"),
        (100_000, 101_500, "in noise"),
        (100_000, 104_000, "▲ 1.04×"),
        (5000, 5190, "in noise"),
        (6000, 600_000, "▲ 100×"),
    ],
)
def test_a_small_difference_is_no_change(before_ns, after_ns, said):
    assert brief(kernel(time_ns=before_ns), kernel(time_ns=after_ns)) == said


def test_a_difference_within_the_spread_is_no_change():
    slower = kernel(time_ns=150_000)
    noisy = replace(slower, timings={"cold": replace(slower.timing, uncertainty=0.2)})
    assert (brief(kernel(), slower), brief(kernel(), noisy)) == ("▲ 1.12×", "in noise")


def test_a_change_on_a_shared_gpu_comes_with_a_warning():
    slower = kernel(time_ns=150_000)
    change = RerunDisplay(run(kernel(), disturbed=True), run(slower)).difference(slower, "time")
    assert (change.brief, change.basis) == ("▲ 1.12×", "replayed, cold cache; the GPU was shared or throttled")


def test_replays_compare_in_one_cache_state():
    assert brief(kernel(), kernel(cache="warm")) == "same"


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ((100, 99, 100, 101), (100, 49, 50, 51), "▼ ~0.50×"),
        ((100, 99, 100, 101), (100, 104, 105, 106), "in noise"),
        ((100, 10, 100, 900), (100, 10, 50, 400), "▼ ~0.50×"),
        ((1, 100, 100, 100), (1, 150, 150, 150), "▲ ~1.50×"),
        ((1, 100, 100, 100), (1, 300, 300, 300), "▲ ~3.00×"),
    ],
)
def test_without_a_replay_traced_times_are_judged_as_compare_judges_them(before, after, said):
    assert brief(traced(*before), traced(*after)) == said
    sides = [Side(run(one), one) for one in (traced(*before), traced(*after))]
    outcomes = {"▼": "faster", "▲": "slower", "i": "too close to call"}
    assert compare_times(Profile(), *sides).ratio.outcome == outcomes[said[0]]


def test_the_emulator_compares_counts_and_the_summary_accounts_for_every_kernel():
    before = emulated_run()
    relax, reduce = before.kernels
    fewer = replace(relax, metrics=relax.metrics | {"gld_transactions": Figure(1_048_576, "counted")})
    after = replace(before, kernels=(fewer, replace(reduce, id="x", name="scan")))
    assert (
        RerunDisplay(before, after).summary()
        == "Against the previous run: relax sectors ▼ 0.50×; 1 new; 1 not launched."
    )
    assert RerunDisplay(before, before).summary() == "Against the previous run: 2 with no change seen."


def test_kernels_of_one_name_are_tagged_with_only_what_differs():
    def typed(*signatures):
        return name_suffixes([kernel(signature=signature) for signature in signatures])

    assert typed("float32[::1], float32[::1], int64", "float64[::1], float64[::1], int64") == [
        " (float32)",
        " (float64)",
    ]
    assert typed("int32[:, ::1]", "int32[::1, :]") == [" ([:, ::1])", " ([::1, :])"]
    assert typed("void fill<float>(float*)", "void fill<float>(float&)")[1] == " (void fill<float>(float&))"
    assert typed("int32", "int32") == [" #1", " #2"]
    assert name_suffixes([shaped(4, 64), kernel("other"), shaped(8, 64)]) == [" [4, 64]", "", " [8, 64]"]
