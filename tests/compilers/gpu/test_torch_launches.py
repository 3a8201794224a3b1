"""Closed kernels are replayed, Triton's are analysed, and the program and its cache are as they are without gpuwb."""

import pytest

from tests.compilers.gpu.harness import (
    ON_GPU,
    PROGRAMS,
    assert_replayed,
    count_sectors,
    gpuwb,
    metric,
    needs_triton,
    run_alone,
)

pytestmark = [*ON_GPU, needs_triton]
SECTORS = 2**20 * 4 // 32  # of one array
SOURCE_LINES = (PROGRAMS / "torch_traps.py").read_text().splitlines()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run_alone(tmp_path_factory.mktemp("alone"), "torch_traps.py")


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    return gpuwb(tmp_path_factory.mktemp("torch"), "run", PROGRAMS / "torch_traps.py")


def test_the_program_prints_what_it_does_alone(profiled, alone):
    assert profiled.results == alone.results
    assert profiled.results["in-place"] == "20.0"
    assert (profiled.done.returncode, profiled.run["error"]) == (0, None), profiled.done.stderr


def test_the_cache_holds_what_it_does_after_a_plain_run(profiled, alone):
    assert profiled.list_cache("triton") == alone.list_cache("triton") != {}


@pytest.mark.parametrize("operation", ["float32", "bfloat16", "convolution", "sigmoid"])
def test_a_closed_kernel_is_timed_cold_and_warm_and_says_what_is_missing(profiled, operation):
    [number] = (at for at, text in enumerate(SOURCE_LINES, 1) if f'outputs["{operation}"] =' in text)
    kernels = profiled.run["kernels"]
    launched = [kernel for kernel in kernels if number in (line["line"] for line in kernel.get("launched_from", []))]
    assert launched, "no kernel is tied to the line that ran it"
    kernel = max(launched, key=lambda kernel: metric(kernel, "total_time_ns"))
    assert profiled.find_compiler(kernel) == "closed"
    assert_replayed(kernel)
    assert "PTX" in kernel["missing"]["counting"]
    assert "gld_transactions" not in kernel["metrics"]


def test_two_specialisations_of_one_name_and_shape_are_kept_apart(profiled):
    kernels = profiled.find_kernels("add_rows")
    assert [kernel["calls"] for kernel in kernels] == [5, 5]
    assert sorted(map(count_sectors, kernels)) == [(2 * SECTORS, SECTORS), (4 * SECTORS, SECTORS)]
    assert len({kernel["label"] for kernel in kernels}) == 2
    assert {profiled.find_compiler(kernel) for kernel in kernels} == {"triton"}


def test_a_small_tensor_in_a_huge_segment_is_copied_alone(tmp_path):
    profiled = gpuwb(tmp_path, "run", PROGRAMS / "large_pool.py", "--", "torch")
    assert profiled.results == {"mean": "8.0"}, profiled.done.stderr
    [kernel] = profiled.run["kernels"]
    assert_replayed(kernel)


@pytest.mark.parametrize("tuner", ["triton", "inductor"])
def test_the_steady_state_is_the_programs_loop_and_not_its_auto_tuners(tmp_path, tuner):
    profiled = gpuwb(tmp_path, "run", PROGRAMS / "auto_tuned.py", "--", tuner)
    assert profiled.results == {"right": "True"}, profiled.done.stderr
    assert max(kernel["calls"] for kernel in profiled.run["kernels"]) > 50
    assert 20 <= profiled.run["steady"]["steps"] <= 30
