"""What a report says must lead to the cure of that very mistake."""

import numpy as np
from numba import cuda, float32

from workbench.analysis.bugs import describe_bug, name_bug, suggest_cure

PARTICLE = np.dtype([("x", np.float64), ("v", np.float64), ("mass", np.float32)], align=True)


def ramp(*shape):
    return cuda.to_device(np.arange(np.prod(shape), dtype=np.float32).reshape(shape))


def test_one_missing_barrier_is_one_bug_for_all_the_tiles(check):
    @cuda.jit
    def kernel(x, y, out):
        xs, ys = cuda.shared.array(64, float32), cuda.shared.array(64, float32)
        t = cuda.threadIdx.x
        xs[t] = x[t]
        ys[t] = y[t]
        dx = xs[63 - t]
        out[t] = dx * ys[63 - t]

    [bug] = check(lambda: kernel[1, 64](ramp(64), ramp(64), ramp(64)))
    assert len(bug.lines) == 4


def test_coordinates_moved_in_place_are_one_bug(check):
    @cuda.jit
    def kernel(position):
        i = cuda.grid(1)
        x = position[63 - i, 0]
        y = position[63 - i, 1]
        position[i, 0] = x
        position[i, 1] = y

    [bug] = check(lambda: kernel[2, 32](ramp(64, 2)))
    assert (bug.scope, len(bug.lines)) == ("grid", 4)


def test_lost_updates_of_two_arrays_are_two_bugs(check):
    @cuda.jit
    def kernel(sums, counts):
        sums[0] += cuda.grid(1)
        counts[0] += 1

    assert [bug.array for bug in check(lambda: kernel[2, 32](ramp(1), ramp(1)))] == ["sums", "counts"]


def test_a_records_unwritten_field_is_named(check):
    @cuda.jit
    def drift(p):
        i = cuda.grid(1)
        p[i].x = i
        p[i].x += p[i].v
        p[i].x /= p[i].mass

    [bug] = check(lambda: drift[1, 1](cuda.device_array(1, PARTICLE)))
    assert name_bug(bug) == 'Uninitialised read of p["v"]'
    assert 'reads p["v"][0] on line' in describe_bug(bug) and len(bug.lines) == 2


def test_dynamic_shared_arrays_that_overlap_are_explained(check):
    @cuda.jit
    def kernel(a):
        sums, squares = cuda.shared.array(0, float32), cuda.shared.array(0, float32)
        t = cuda.threadIdx.x
        sums[t] = a[t]
        squares[63 - t] = a[t] ** 2

    [bug] = check(lambda: kernel[1, 64, 0, 512](ramp(64)))
    assert suggest_cure(bug).startswith("All dynamic shared arrays start at the same address.")


def test_a_step_that_races_with_itself_is_told_to_split(check):
    @cuda.jit
    def kernel(a):
        t = cuda.threadIdx.x
        a[t] += a[t - 1]

    [bug] = check(lambda: kernel[1, 64](ramp(64)))
    assert "read into a variable, call cuda.syncthreads(), and then write" in suggest_cure(bug)


def test_scratch_that_all_threads_share_is_sent_to_a_local_array(check):
    @cuda.jit
    def kernel(a, scratch):
        i = cuda.grid(1)
        for k in range(scratch.size):
            scratch[k] = a[i, k]
        for k in range(scratch.size):
            a[i, k] = scratch[-1 - k]

    [bug] = check(lambda: kernel[2, 32](ramp(64, 4), ramp(4)))
    assert "local array" in suggest_cure(bug)


def test_an_axis_of_the_launch_that_the_index_ignores_is_pointed_out(check):
    @cuda.jit
    def kernel(a):
        a[cuda.grid(1)] += 1

    [bug] = check(lambda: kernel[1, (32, 2)](ramp(32)))
    assert suggest_cure(bug).startswith("These threads have the same x")


def test_a_bug_in_numbas_own_kernel_says_whose_the_name_is(check):
    [bug] = check(lambda: cuda.reduce(lambda a, b: a + b)(cuda.device_array(256)))
    assert not bug.lines and "Numba's own code" in describe_bug(bug)
