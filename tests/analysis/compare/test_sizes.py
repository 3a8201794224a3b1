import pytest
from msgspec.structs import replace

from tests.analysis.compare.test_pairs import checks, comparison
from tests.profiles import profile
from tests.variants import kernel, run, study_run
from workbench.analysis.compare.comparison import compare_variants
from workbench.model.profile import Shape
from workbench.report.compare.pairs import cells

N = 2**20


def launch(blocks, threads, loaded=N, name="relax", time_ns=134_000, **sizes):
    shape = Shape((blocks, 1, 1), (threads, 1, 1))
    return kernel(name, time_ns, counts={"gld_requested_bytes": loaded}, shape=shape, array_sizes=sizes)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(launch(64, 256, a=N, b=9), launch(64, 256, weights=9, values=N), id="renamed"),
        pytest.param(launch(64, 256, x=3 * N, out=N), launch(64, 256, x=N, y=N, z=N, out=N), id="split"),
        pytest.param(launch(64, 256, records=N), launch(64, 256, x=N, y=N, z=N), id="records"),
        pytest.param(launch(64, 256, a=N), launch(64, 256, a=N + 1024), id="padded"),
        pytest.param(launch(64, 256, a=N), launch(64, 256, a=N, table=99), id="one more"),
        pytest.param(launch(4096, 256, a=N, sums=4096), launch(1024, 1024, a=N, sums=1024), id="per block"),
        pytest.param(launch(64, 256, a=N, sums=2**14), launch(128, 256, a=N, sums=2**15), id="per thread"),
    ],
)
def test_one_problem_held_in_other_arrays_passes(before, after):
    assert checks(run(before), run(after))[0] == "pass"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(launch(128, 128, a=16384), launch(8, 128, a=1024), id="with the grid"),
        pytest.param(launch(8, 128, a=1024), launch(8, 128, time_ns=900_000, a=16384), id="larger and slower"),
        pytest.param(launch(8, 128, a=N), launch(8, 128, values=N // 2), id="renamed"),
        pytest.param(launch(8, 128, a=N, b=64), launch(8, 128, a=64, b=N), id="swapped"),
        pytest.param(launch(8, 128, table=N, x=900), launch(8, 128, table=N, x=300), id="beside a larger one"),
        pytest.param(
            launch(16, 128, 8192, table=N, x=2048), launch(8, 128, 4096, table=N, x=1024), id="an element a thread"
        ),
    ],
)
def test_arrays_of_other_sizes_are_neither_ranked_nor_passed(before, after):
    assert checks(run(before), run(after)) == ("undecided", [(None, "undecided"), ("relax", "undecided")])
    [pair] = comparison([run(before)], [run(after)]).pairs
    assert (pair.speed, pair.lead.speed, "the arrays' sizes differ" in pair.unranked) == (None, None, True)


def test_the_second_stage_of_a_reduction_may_read_fewer_partial_sums():
    def reduction(blocks):
        return run(launch(blocks, N // blocks, a=N, sums=blocks), launch(1, 32, name="finish", sums=blocks, out=1))

    assert checks(reduction(4096), reduction(1024))[0] == "pass"


def test_a_regression_in_one_kernel_outranks_other_sizes_in_another():
    before = run(launch(8, 128, a=N), launch(8, 128, name="other", a=N))
    after = run(launch(8, 128, a=64), launch(8, 128, name="other", time_ns=900_000, a=N))
    assert checks(before, after)[0] == "regression"


def test_other_kernels_and_variants_of_other_sizes_are_ranked_with_a_warning():
    large = launch(8, 128, a=N)
    [renamed] = comparison([run(large)], [run(launch(8, 128, name="new", time_ns=9000, a=64))]).pairs
    runs = study_run(1000, 8, large), study_run(1000, 16, launch(8, 128, time_ns=9000, a=64))
    for pair in renamed, *compare_variants(profile(*runs), runs).pairs:
        assert cells("", pair)[4].plain == "▼ faster, other sizes"
        assert "has 64 elements against 1,048,576" in next(pair.warnings)


def test_a_batched_run_is_ranked_as_a_whole():
    rows = replace(launch(1, 128, a=128), calls=600)
    [pair] = comparison([run(rows)], [run(launch(100, 128, a=12800))]).pairs
    assert (pair.unranked, pair.size_change, pair.lead.speed) == ("", None, None)


@pytest.mark.parametrize(("time_ns", "result"), [(9000, "undecided"), (900_000, "regression")])
def test_without_recorded_sizes_another_footprint_or_grid_cannot_pass(time_ns, result):
    smaller = kernel(time_ns=time_ns, counts={"footprint_bytes": 1e6}, array_sizes={"a": 64})
    assert checks(run(), run(smaller))[0] == result

    def traced(blocks, time_ns):
        one = launch(blocks, 128, time_ns=time_ns)
        return run(replace(one, metrics={"total_time_ns": one.metrics["total_time_ns"]}, timings={}))

    assert checks(traced(128, 134_000), traced(8, time_ns))[0] == result


def partial_launch(blocks, footprint_bytes, time_ns=134_000, **sizes):
    shape = Shape((blocks, 1, 1), (128, 1, 1))
    counts = {"footprint_bytes": footprint_bytes, "gld_requested_bytes": N}
    return run(kernel(time_ns=time_ns, counts=counts, shape=shape, array_sizes=sizes))


@pytest.mark.parametrize("time_ns", [9000, 134_000, 900_000])
@pytest.mark.parametrize(
    ("before", "after"),
    [({"a": N}, {"a": N}), ({}, {}), ({"a": N, "sums": 128}, {"a": N, "sums": 8})],
    ids=["equal arrays", "no sizes", "with scratch"],
)
def test_a_size_given_as_a_scalar_shows_in_the_threads_and_the_footprint(time_ns, before, after):
    runs = partial_launch(128, 2**17, **before), partial_launch(8, 2**13, time_ns, **after)
    assert checks(*runs) == ("undecided", [(None, "undecided"), ("relax", "undecided")])
    [pair] = comparison(runs[:1], runs[1:]).pairs
    assert "launches 1,024 threads against 16,384, and touches 8.19 kB against 131 kB" in next(pair.warnings)


@pytest.mark.parametrize(("blocks", "footprint_bytes"), [(8, 2**17), (128, 2**13)])
def test_other_threads_or_another_footprint_alone_is_tuning(blocks, footprint_bytes):
    assert checks(partial_launch(128, 2**17, a=N), partial_launch(blocks, footprint_bytes, a=N))[0] == "pass"


def test_a_footprint_that_scratch_arrays_explain_is_tuning():
    before = partial_launch(128, 2**17 + 2**16, a=2**15, sums=2**14)
    assert checks(before, partial_launch(8, 2**17 + 2**12, a=2**15, sums=2**10))[0] == "pass"
