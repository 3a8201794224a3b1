"""CuPy's raw and generated kernels are analysed, and the program and its cache are as they are without gpuwb."""

import pytest

from tests.compilers.gpu.harness import ON_GPU, PROGRAMS, assert_replayed, count_sectors, gpuwb, needs_cupy, run_alone

pytestmark = [*ON_GPU, needs_cupy]
SECTORS = 2**20 * 4 // 32  # of one array


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return run_alone(tmp_path_factory.mktemp("alone"), "cupy_traps.py")


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    return gpuwb(tmp_path_factory.mktemp("cupy"), "run", PROGRAMS / "cupy_traps.py")


def test_the_program_prints_what_it_does_alone(profiled, alone):
    expected = {"constant": "6.0", "in-place": "31.0", "table": "5.0", "generated": "10.0"}
    assert profiled.results == alone.results == expected
    assert (profiled.done.returncode, profiled.run["error"]) == (0, None), profiled.done.stderr


def test_the_cache_holds_what_it_does_after_a_plain_run(profiled, alone):
    assert profiled.list_cache("cupy") == alone.list_cache("cupy") != {}


def test_a_raw_kernel_has_its_lines_in_the_python_file(profiled):
    kernel = profiled.find_kernel("double_in_place")
    text = (PROGRAMS / "cupy_traps.py").read_text().splitlines()
    assert profiled.find_compiler(kernel) == "cupy"
    assert count_sectors(kernel) == (SECTORS, SECTORS)
    assert {text[site["line"] - 1].strip() for site in kernel["sites"]} == {"values[i] = 2 * values[i] + 1;"}
    assert kernel["verdict"]


def test_a_line_of_a_raw_kernel_is_clocked(tmp_path):
    program = PROGRAMS / "cupy_traps.py"
    [line] = (at for at, text in enumerate(program.read_text().splitlines(), 1) if "2 * values[i] + 1;" in text)
    clocked = gpuwb(tmp_path, "run", program, "--kernel", "double_in_place", "--region", f"{program}:{line}-{line}")
    [region] = clocked.find_kernel("double_in_place")["regions"]
    assert region.get("warps") and region["issue_cycles"]["median"] > 0, region


def test_the_arrays_in_a_generated_kernels_structs_are_followed(profiled):
    kernel = profiled.find_kernel("add_in_place")
    assert count_sectors(kernel) == (SECTORS, SECTORS)
    assert any("add_in_place(" in line["source"] for line in kernel["launched_from"])
    assert_replayed(kernel)


def test_constant_memory_has_the_value_that_the_host_gave_it(profiled):
    assert count_sectors(profiled.find_kernel("sum_rows")) == (3 * SECTORS, SECTORS)


def test_a_kernel_that_follows_a_stored_pointer_is_not_replayed(profiled):
    kernel = profiled.find_kernel("through_table")
    assert "timings" not in kernel
    assert "pointer" in kernel["missing"]["replay"]


def test_a_small_array_in_a_huge_segment_is_copied_alone(tmp_path):
    profiled = gpuwb(tmp_path, "run", PROGRAMS / "large_pool.py", "--", "cupy")
    assert profiled.results == {"mean": "8.0"}, profiled.done.stderr
    [kernel] = profiled.run["kernels"]
    assert count_sectors(kernel) == (SECTORS, SECTORS)
    assert_replayed(kernel)
