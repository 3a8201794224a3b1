"""Findings on real kernels, from their counts alone. Where advice removes instructions, it is tried."""

import math

import numpy as np
import pytest
from numba import cuda, float32, float64, guvectorize, int64, uint32, vectorize
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_normal_float32

from benchmarks.peers import unseen
from tests.reference import kernels as reference
from workbench.analysis.findings import findings
from workbench.measure.pipeline import run_experiments
from workbench.measure.profiler import ExperimentInputs
from workbench.model.profile import Profile, Run
from workbench.model.validation import find_problems

N = 256
SCALE = 0.3


class Found(dict):
    """A launch's findings by kind."""

    def __init__(self, row):
        run_experiments(row, ExperimentInputs(), "counting", "disassembly")
        [self.code] = row.code().values()
        self.kernel = row.kernel
        super().__init__((each.kind, each) for each in findings(row.kernel, row.device, self.code))

    def text(self, kind):
        line = self[kind].line
        return self.code.sources[line.file][line.number].strip()


@pytest.fixture(scope="module")
def examine(profiler_of, device):
    def launch(kernel, grid, block, arguments):
        row = profiler_of(lambda: kernel[grid, block](*arguments))
        found = Found(row)
        saved = Run("r", "t", "t", device.info, "2026-01-01", kernels=(found.kernel,))
        assert not list(find_problems(Profile((saved,), row.code())))
        return found

    return launch


@pytest.fixture(scope="module")
def on_arrays(examine):
    def launch(function, dtype=np.float32, *more):
        return examine(cuda.jit(function), 2, N // 2, (np.zeros(N, dtype), np.ones(N + 8, dtype), *more))

    return launch


def bare(out, a):
    i = cuda.grid(1)
    x = a[i]
    out[i] = 0.5 * x * x + a[i + 1]


def twin(out, a):
    i = cuda.grid(1)
    x = a[i]
    out[i] = float32(0.5) * x * x + a[i + 1]


def far_above(out, a):
    half = 0.5
    i = cuda.grid(1)
    x, weight = a[i] * float32(1.5), half
    y = a[i + 1] + x
    out[i] = math.exp(y * weight) + x


def accumulator(out, a):
    i = cuda.grid(1)
    total = 0.0
    for k in range(8):
        total += a[i + k] * float32(1.5)
    out[i] = total


@cuda.jit(device=True)
def energy(mass, speed):
    return 0.5 * mass * speed * speed


def in_device_function(out, a):
    i = cuda.grid(1)
    out[i] = energy(a[i], a[i + 1]) + a[i + 2]


@cuda.jit(device=True)
def scaled(x, factor):
    return x * factor + x * x


def passed_down(out, a):
    i = cuda.grid(1)
    out[i] = scaled(a[i], 0.3)


def global_constant(out, a):
    i = cuda.grid(1)
    x = a[i] * float32(1.5)
    out[i] = SCALE * x + x


def wide_on_purpose(out, a):
    i = cuda.grid(1)
    total = float64(0.0)
    for k in range(8):
        total += a[i + k]
    out[i] = total


def default_value(out, a):
    i = cuda.grid(1)
    mine = 0.0
    if i < a.size:
        mine = a[i]
    out[i] = (a[0] - mine) * mine


def exact_alone(out, a):
    i = cuda.grid(1)
    out[i] = 0.5 * a[i]


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (bare, "out[i] = 0.5 * x * x + a[i + 1]"),
        (far_above, "half = 0.5"),
        (accumulator, "total = 0.0"),
        (default_value, "mine = 0.0"),
        (in_device_function, "return 0.5 * mass * speed * speed"),
        (passed_down, "out[i] = scaled(a[i], 0.3)"),
        (global_constant, "out[i] = SCALE * x + x"),
    ],
)
def test_accidental_float64_is_flagged_on_the_line_that_causes_it(on_arrays, function, line):
    assert on_arrays(function).text("float64") == line


@pytest.mark.parametrize(
    ("function", "dtype"),
    [(twin, np.float32), (exact_alone, np.float32), (wide_on_purpose, np.float32), (bare, np.float64)],
)
def test_float64_that_is_absent_or_meant_is_not_flagged(on_arrays, function, dtype):
    assert "float64" not in on_arrays(function, dtype)


def test_a_python_float_argument_is_named_as_a_cause(on_arrays):
    def step(out, a, dt):
        i = cuda.grid(1)
        out[i] = a[i] * dt + a[i + 1]

    assert "np.float32" in on_arrays(step, np.float32, 0.1)["float64"].advice


def test_broadcast_and_aligned_eight_byte_loads_are_not_called_uncoalesced(on_arrays):
    def shared_words(out, a):
        i = cuda.grid(1)
        out[i] = a[0] + a[i // 8 * 8]

    assert "sectors" not in on_arrays(shared_words)
    assert "sectors" not in on_arrays(exact_alone, np.float64)


@pytest.mark.parametrize(
    ("name", "kinds", "line", "advice"),
    [
        ("soa_sum", [], None, None),
        ("stencil", [], None, None),
        ("aos_sum", ["sectors"], "out[i] = cells[i, 0]", "swap the indices"),
        ("gather", ["sectors"], "out[i] = values[index[i]]", "Sort or group"),
        ("move_particles", ["sectors", "transcendental"], "p.speed -=", "align=True"),
        ("transpose_tiled", ["banks", "division", "indices"], "out[x + row, y + tx]", "one element longer"),
        ("block_sum", ["banks"], "partial[k] +=", "in a reduction"),
        ("matmul_naive", ["reuse", "indices"], "total +=", "cuda.shared.array"),
        ("collatz", ["divergence", "int64", "compute"], "n = n // 2", "same path"),
        ("histogram", ["atomics", "division"], "cuda.atomic.add", "once for each block"),
        ("window_median", ["local", "divergence"], "while at > 0", "constants"),
    ],
)
def test_a_textbook_kernel_gets_its_textbook_findings(examine, name, kinds, line, advice):
    found = examine(*(reference.cases(4096) | unseen.cases(4096))[name])
    assert "grid" in found and [kind for kind in found if kind != "grid"] == kinds
    assert all(finding.gain is None for finding in found.values())
    if kinds:
        assert found.text(kinds[0]).startswith(line)
        assert advice in found[kinds[0]].advice


def test_a_general_power_is_flagged_and_multiplying_removes_most_instructions(on_arrays):
    def called(out, a):
        out[cuda.grid(1)] = math.pow(a[cuda.grid(1)] + 2, 2)

    def real(out, a):
        out[cuda.grid(1)] = (a[cuda.grid(1)] + 2) ** 2.0

    def whole(out, a):
        out[cuda.grid(1)] = (a[cuda.grid(1)] + 2) ** 2

    *slow, quick = (on_arrays(function, np.float64) for function in (called, real, whole))
    assert "power" not in quick
    for found in slow:
        assert "power" in found and quick.kernel.value("inst_executed") < 0.4 * found.kernel.value("inst_executed")


def test_advice_on_coalescing_suits_the_way_that_threads_are_laid_out(examine):
    @cuda.jit
    def by_rows(out, a):
        for column in range(a.shape[1]):
            out[cuda.grid(1)] += a[cuda.grid(1), column]

    @cuda.jit
    def swapped(a):
        row, column = cuda.grid(2)
        a[row, column] += 1

    square = np.ones((64, 64))
    assert "each row to a warp" in examine(by_rows, 2, 32, (np.zeros(64), square))["sectors"].advice
    assert "column, row = cuda.grid(2)" in examine(swapped, (2, 8), (32, 8), (square,))["sectors"].advice


def test_unsigned_indices_remove_the_finding_and_instructions(examine):
    def product(index):
        @cuda.jit
        def kernel(out, a, b):
            x, y = cuda.grid(2)
            total = float32(0)
            for k in range(a.shape[1]):
                total += a[index(y), index(k)] * b[index(k), index(x)]
            out[index(y), index(x)] = total

        return examine(kernel, *unseen.cases(1024)["matmul_naive"][1:])

    signed, unsigned = product(int64), product(uint32)
    assert "indices" in signed and "indices" not in unsigned
    assert unsigned.kernel.value("inst_executed") < 0.7 * signed.kernel.value("inst_executed")


def test_narrow_division_removes_the_finding_and_instructions(examine):
    def quotient(integer):
        @cuda.jit
        def kernel(out, width):
            i = cuda.grid(1)
            out[i] = integer(i) // integer(width) + integer(i + 7) % integer(width + 1)

        return examine(kernel, 2, N // 2, (np.zeros(N, np.int32), 7))

    wide, narrow = quotient(int64), quotient(uint32)
    assert "division" in wide and "division" not in narrow
    assert narrow.kernel.value("inst_executed") < 0.7 * wide.kernel.value("inst_executed")


def test_a_block_smaller_than_a_warp_is_blamed_and_not_divergence(examine):
    found = examine(cuda.jit(twin), N // 8, 8, (np.zeros(N, np.float32), np.ones(N + 1, np.float32)))
    assert "block" in found and "divergence" not in found


def test_idle_lanes_in_a_row_are_not_blamed_on_the_layout(on_arrays):
    def every_fourth_thread(out, a):
        i = cuda.grid(1)
        if i % 4 == 0:
            out[i] = a[i]

    assert "sectors" not in on_arrays(every_fourth_thread)


@pytest.mark.slow
def test_numbas_random_generator_is_not_blamed_on_its_caller(examine):
    @cuda.jit
    def draw(out, states):
        i = cuda.grid(1)
        out[i] = xoroshiro128p_normal_float32(states, i)

    found = examine(draw, 2, N // 2, (np.zeros(N, np.float32), create_xoroshiro128p_states(N, seed=1)))
    assert found.keys() <= {"grid", "compute"}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_consecutive_complex_numbers_are_coalesced(on_arrays, dtype):
    def square(out, a):
        out[cuda.grid(1)] = a[cuda.grid(1)] * a[cuda.grid(1)]

    assert "sectors" not in on_arrays(square, dtype)


def fill_2d(c):
    row, column = cuda.grid(2)
    if row < c.shape[0] and column < c.shape[1]:
        c[row, column] = 1


def fill_3d(c):
    x, y, z = cuda.grid(3)
    if x < c.shape[0] and y < c.shape[1] and z < c.shape[2]:
        c[x, y, z] = 1


def fill_in_strides(c):
    row, first = cuda.grid(2)
    for column in range(first, c.shape[1], cuda.gridsize(2)[1]):
        c[row, column] = 1


@pytest.mark.parametrize(
    ("function", "block", "size", "phrases"),
    [
        (fill_2d, 64, (64, 64), ("in y,", "1-D shape", "64 of the 4,096 elements of c are written")),
        (fill_3d, (8, 8), (8, 8, 4), ("in z,", "2-D shape", "64 of the 256 elements")),
    ],
)
def test_a_launch_that_lacks_a_dimension_comes_first(examine, function, block, size, phrases):
    found = examine(cuda.jit(function), 1, block, (np.zeros(size, np.float32),))
    assert next(iter(found)) == "dimensions"
    assert "cuda.grid(" in found.text("dimensions")
    assert all(phrase in found["dimensions"].evidence for phrase in phrases)


@pytest.mark.parametrize(
    ("function", "block", "size"), [(fill_2d, 64, (64, 1)), (fill_2d, (8, 8), (8, 8)), (fill_in_strides, 64, (64, 8))]
)
def test_a_launch_that_reaches_its_whole_array_lacks_no_dimension(examine, function, block, size):
    assert "dimensions" not in examine(cuda.jit(function), 1, block, (np.zeros(size, np.float32),))


def test_no_advice_is_given_on_the_wrapper_of_a_ufunc(profiler_of):
    @vectorize(["float32(float32)"], target="cuda")
    def plus_one(a):
        return a + float32(1)

    found = Found(profiler_of(lambda: plus_one(np.ones(N, np.float32))))
    assert any(cost.line.file == "<string>" for cost in found.kernel.lines)
    assert list(found) == ["grid"]


@pytest.mark.parametrize(("place", "copied"), [(np.asarray, {"host input 1": 4 * N}), (cuda.to_device, {})])
def test_the_host_arrays_of_a_ufunc_are_counted_but_not_its_scalars(profiler_of, place, copied):
    @vectorize(["float32(float32, float32)"], target="cuda")
    def plus(a, b):
        return a + b

    kernel = profiler_of(lambda: plus(place(np.ones(N, np.float32)), np.float32(2))).kernel
    assert (kernel.host_calls, kernel.host_arrays) == (len(copied), copied)


def test_a_gufunc_with_one_core_call_has_too_small_a_grid(profiler_of):
    @guvectorize(["void(float64[:], float64[:])"], "(n)->(n)", target="cuda")
    def halve(source, result):
        for at in range(source.size):
            result[at] = source[at] / 2

    found = Found(profiler_of(lambda: halve(np.ones(N))))
    assert found["grid"].evidence.startswith("1 block cannot fill")


@pytest.mark.parametrize("side", [100, 128])
@pytest.mark.parametrize(("is_shuffled", "advice"), [(False, "column, row = cuda.grid(2)"), (True, "Sort or group")])
def test_swapped_axes_in_a_narrow_block_are_told_from_a_gather(examine, side, is_shuffled, advice):
    @cuda.jit(lineinfo=True)
    def copy(out, a, rows):
        row, column = cuda.grid(2)
        out[column, row] = a[rows[row], column]

    rows = np.random.default_rng(0).permutation(side) if is_shuffled else np.arange(side)
    arrays = np.zeros((side, side), np.float32), np.ones((side, side), np.float32), rows
    assert advice in examine(copy, (6, 6), (16, 16), list(map(cuda.to_device, arrays)))["sectors"].advice
