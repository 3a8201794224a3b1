"""A CUDA C++ program's launches are captured at the driver, however they reach it."""

import pytest

from tests.compilers.gpu.harness import ON_GPU, PROGRAMS, assert_replayed, count_sectors, gpuwb, needs_nvcc

pytestmark = [*ON_GPU, needs_nvcc]
SECTORS = 2**20 * 4 // 32  # of one array


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    return gpuwb(tmp_path_factory.mktemp("cpp"), "run", PROGRAMS / "traps.cu")


def test_the_program_ends_well_with_no_call_refused(profiled):
    assert (profiled.done.returncode, profiled.run["error"]) == (0, None), profiled.done.stderr


def test_pointers_inside_a_struct_are_followed(profiled):
    kernel = profiled.find_kernel("through_struct")
    assert profiled.results["struct"] == "3"
    assert profiled.find_compiler(kernel) == "cuda_cpp"
    assert count_sectors(kernel) == (SECTORS, SECTORS)
    assert any("arrays.out[i] =" in line["source"] for line in kernel["lines"])
    assert_replayed(kernel)


def test_constant_memory_has_the_value_that_the_host_gave_it(profiled):
    kernel = profiled.find_kernel("sum_rows")
    assert profiled.results["constant"] == "6"
    assert count_sectors(kernel) == (3 * SECTORS, SECTORS)
    assert_replayed(kernel)


def test_a_kernel_that_follows_a_stored_pointer_is_not_replayed(profiled):
    kernel = profiled.find_kernel("through_table")
    assert profiled.results["table"] == "5"
    assert "timings" not in kernel and kernel["calls"] == 5
    assert "pointer" in kernel["missing"]["replay"]


def test_launches_from_several_threads_are_all_counted_and_run_once(profiled):
    kernel = profiled.find_kernel("from_threads")
    assert [profiled.results[f"thread{number}"] for number in range(4)] == ["5"] * 4
    assert kernel["calls"] == 20
    assert count_sectors(kernel) == (SECTORS, SECTORS)


def test_a_kernel_that_runs_only_in_a_graph_is_analysed(profiled):
    kernel = profiled.find_kernel("only_in_graph")
    assert (profiled.results["graph"], kernel["calls"]) == ("5", 5)
    assert count_sectors(kernel) == (SECTORS, SECTORS)
    assert_replayed(kernel)


def test_a_kernel_is_not_replayed_with_the_parameters_that_its_graph_had_before_an_update(profiled):
    kernel = profiled.find_kernel("in_updated_graph")
    assert (profiled.results["updated"], kernel["calls"]) == ("10", 5)
    assert "updated" in kernel["missing"]["replay"]


def test_a_cluster_launch_is_replayed_in_its_clusters(profiled):
    if profiled.run["device"]["compute_capability"][0] < 9:
        pytest.skip("needs a GPU with clusters")
    kernel = profiled.find_kernel("first_of_cluster")
    assert profiled.results["cluster"] == "2.5"
    assert_replayed(kernel)
    assert count_sectors(kernel) == (SECTORS // 2, SECTORS // 2)


def test_every_replay_has_the_variables_that_its_call_had(tmp_path):
    profiled = gpuwb(tmp_path, "run", PROGRAMS.parents[1] / "programs" / "variables.cu")
    assert count_sectors(profiled.find_kernel("sum_rows")) == (4000, 4)
    assert_replayed(profiled.find_kernel("copy_queued_rows"))
