"""Each program has one bug, which must be reported once. Its lines are those that end in `# bug`."""

import inspect

import numpy as np
import pytest
from numba import cuda, float32, int32, vectorize

PROGRAMS = {}


def expect(kind, **fields):
    def register(program):
        PROGRAMS[program.__name__] = program, kind, fields
        return program

    return register


def zeros(shape, dtype=np.int32):
    return cuda.to_device(np.zeros(shape, dtype))


def count(size, dtype=np.int32):
    return cuda.to_device(np.arange(size, dtype=dtype))


@expect("race", scope="block", space="shared", array="tile")
def reversal_without_a_barrier():
    @cuda.jit
    def kernel(a):
        tile = cuda.shared.array(64, int32)
        t = cuda.threadIdx.x
        tile[t] = a[t]  # bug
        a[t] = tile[63 - t]  # bug

    kernel[1, 64](count(64))


@expect("bounds", array="steps", index=(3,), length=3)
def loop_past_the_end_of_a_tuple():
    steps = -1, 0, 1

    @cuda.jit
    def kernel(a, out):
        t, total = cuda.threadIdx.x, 0
        for k in range(-3, 4):
            total += a[t % 30 + 1 + steps[k]]  # bug
        out[t] = total

    kernel[1, 32](count(32), zeros(32))


@expect("bounds", array="weights", index=(3,))
def more_threads_than_a_tuple_has_items():
    @cuda.jit
    def kernel(out, weights):
        t = cuda.threadIdx.x
        out[t] = weights[t]  # bug

    kernel[1, 4](zeros(4), (1, 2, 3))


@expect("race", space="shared")
def tile_refilled_with_the_same_values_too_soon():
    @cuda.jit
    def kernel(a, out):
        tile = cuda.shared.array(64, float32)
        t, total = cuda.threadIdx.x, float32(0)
        for step in range(a.size // 64):
            tile[t] = a[step * 64 + t]  # bug
            cuda.syncthreads()
            total += tile[63 - t]  # bug
        out[t] = total

    kernel[1, 64](cuda.to_device(np.ones(128, np.float32)), zeros(64, np.float32))


@expect("race", array="state")
def infection_that_spreads_within_one_step():
    @cuda.jit
    def kernel(contacts, state):
        i = cuda.grid(1)
        if state[i] == 1:  # bug
            for k in range(contacts.shape[1]):
                if state[contacts[i, k]] == 0:
                    state[contacts[i, k]] = 1  # bug

    kernel[2, 32](cuda.to_device(np.full((64, 2), 40)), cuda.to_device(np.int32([1] + [0] * 63)))


@expect("race", array="best")
def comparison_before_an_atomic_also_sets_a_variable():
    @cuda.jit
    def kernel(a, best, has_won):
        i, won = cuda.grid(1), 0
        if a[i] > best[0]:  # bug
            cuda.atomic.max(best, 0, a[i])  # bug
            won = 1
        has_won[i] = won

    kernel[2, 32](count(64), zeros(1), zeros(64))


@expect("race", array="seen")
def look_before_a_mark_also_sets_a_variable():
    @cuda.jit
    def kernel(seen, is_first):
        i, first = cuda.grid(1), 0
        if not seen[i % 10]:  # bug
            seen[i % 10] = 1  # bug
            first = 1
        is_first[i] = first

    kernel[2, 32](zeros(10), zeros(64))


@expect("race", scope="grid", is_lost_update=False)
def step_counted_by_one_thread_while_other_blocks_read_it():
    @cuda.jit
    def kernel(step, out):
        now = step[0]  # bug
        out[cuda.grid(1)] = now
        cuda.syncthreads()
        if cuda.grid(1) == 0:
            step[0] = now + 1  # bug

    kernel[2, 32](zeros(1), zeros(64))


@expect("race", scope="warp")
def lanes_assumed_to_run_in_step():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(32, int32)
        t = cuda.threadIdx.x
        s[t] = a[t]  # bug
        a[t] = s[t ^ 1]  # bug

    kernel[1, 32](count(32))


@expect("race", scope="block")
def syncwarp_between_warps():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(64, int32)
        t = cuda.threadIdx.x
        s[t] = a[t]  # bug
        cuda.syncwarp()
        a[t] = s[t ^ 32]  # bug

    kernel[1, 64](count(64))


@expect("race", scope="warp")
def syncwarp_of_the_wrong_lanes():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(32, int32)
        t = cuda.threadIdx.x
        s[t] = a[t]  # bug
        cuda.syncwarp(0xFFFF if t < 16 else 0xFFFF0000)
        a[t] = s[t ^ 16]  # bug

    kernel[1, 32](count(32))


@expect("race", is_lost_update=True, scope="grid", array="bins")
def histogram_without_atomics():
    @cuda.jit
    def kernel(x, bins):
        bins[x[cuda.grid(1)] % 4] += 1  # bug

    kernel[4, 32](count(128), zeros(4))


@expect("race", is_lost_update=False, array="a")
def swap_made_from_both_ends_in_an_inlined_function():
    @cuda.jit(inline="always")
    def swap(a, i, j):
        a[i], a[j] = a[j], a[i]  # bug

    @cuda.jit
    def kernel(values):
        swap(values, cuda.grid(1), 7 - cuda.grid(1))

    kernel[1, 8](count(8))


@expect("uninitialized", space="global")
def ufunc_of_an_unwritten_array():
    @vectorize(["int32(int32)"], target="cuda")
    def double(a):
        return 2 * a

    double(cuda.device_array(8, np.int32))


@expect("race", array="best")
def comparison_before_an_atomic_also_guards_a_store():
    @cuda.jit
    def kernel(x, best, is_best):
        i = cuda.grid(1)
        if x[i] > best[0]:  # bug
            cuda.atomic.max(best, 0, x[i])  # bug
            is_best[i] = 1

    kernel[2, 32](count(64), zeros(1), zeros(64))


@expect("race", scope="grid", index=(0,))
def first_and_last_blocks_write_one_element():
    @cuda.jit
    def kernel(out):
        if cuda.blockIdx.x % 65536 == 0:
            out[0] = cuda.blockIdx.x  # bug

    kernel[65537, 1](zeros(1))


@expect("race", array="a/b", circumstance="aliased")
def two_arguments_are_one_array():
    @cuda.jit
    def kernel(a, b):
        i = cuda.grid(1)
        if i > 0:
            a[i] = b[i - 1]  # bug

    data = count(64)
    kernel[2, 32](data, data)


@expect("race", space="shared")
def atomics_before_the_zeroing_is_complete():
    @cuda.jit
    def kernel(out):
        total = cuda.shared.array(1, int32)
        if cuda.threadIdx.x == 0:
            total[0] = 0  # bug
        cuda.atomic.add(total, 0, 1)  # bug
        cuda.syncthreads()
        out[cuda.threadIdx.x] = total[0]

    kernel[1, 64](zeros(64))


@expect("race")
def last_thread_reads_before_the_atomics_are_complete():
    @cuda.jit
    def kernel(total, out):
        cuda.atomic.add(total, 0, 1)  # bug
        if cuda.grid(1) == cuda.gridsize(1) - 1:
            out[0] = total[0]  # bug

    kernel[2, 32](zeros(1), zeros(1))


@expect("race", space="shared")
def flag_read_by_threads_that_did_not_set_it():
    @cuda.jit
    def kernel(a):
        flag = cuda.shared.array(1, int32)
        t = cuda.threadIdx.x
        flag[0] = 0
        cuda.syncthreads()
        if t < 8:
            flag[0] = 1  # bug
        a[t] = flag[0]  # bug

    kernel[1, 64](count(64))


@expect("race", array="swapped", is_lost_update=False)
def flag_cleared_for_the_next_turn_while_it_is_tested():
    @cuda.jit
    def kernel(a):
        swapped, t = cuda.shared.array(1, np.int32), cuda.threadIdx.x
        while True:
            swapped[0] = 0  # bug
            cuda.syncthreads()
            if a[t] == 5:
                a[t], swapped[0] = 0, 1
            cuda.syncthreads()
            if swapped[0] == 0:  # bug
                break

    kernel[1, 64](count(64))


@expect("race", array="taken", is_lost_update=True)
def claim_without_an_atomic():
    @cuda.jit
    def kernel(taken, won):
        if taken[0] == 0:  # bug
            taken[0] = 1  # bug
            won[cuda.grid(1)] = 1

    kernel[2, 32](zeros(1), zeros(64))


@expect("race", scope="grid", array="parts")
def last_block_without_a_fence():
    @cuda.jit
    def kernel(parts, tickets, out):
        parts[cuda.blockIdx.x] = 1  # bug
        if cuda.atomic.add(tickets, 0, 1) == cuda.gridDim.x - 1:
            for i in range(cuda.gridDim.x):
                out[0] += parts[i]  # bug

    kernel[4, 1](zeros(4), zeros(1), zeros(1))


@expect("race", scope="grid", array="parts")
def last_block_with_a_fence_for_only_the_block():
    @cuda.jit
    def kernel(parts, tickets, out):
        parts[cuda.blockIdx.x] = 1  # bug
        cuda.threadfence_block()
        if cuda.atomic.add(tickets, 0, 1) == cuda.gridDim.x - 1:
            for i in range(cuda.gridDim.x):
                out[0] += parts[i]  # bug

    kernel[4, 1](zeros(4), zeros(1), zeros(1))


@expect("race", scope="grid", circumstance="locked", is_lost_update=False)
def each_block_takes_its_own_lock():
    @cuda.jit
    def kernel(locks, total):
        while cuda.atomic.cas(locks, cuda.blockIdx.x, 0, 1) != 0:
            pass
        cuda.threadfence()
        total[0] += 1  # bug
        cuda.threadfence()
        cuda.atomic.exch(locks, cuda.blockIdx.x, 0)

    kernel[4, 1](zeros(4), zeros(1))


@expect("race", circumstance="locked")
def lock_without_fences_round_two_arrays():
    @cuda.jit
    def kernel(lock, total, calls):
        while cuda.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        total[0] += 2  # bug
        calls[0] += 1  # bug
        cuda.atomic.exch(lock, 0, 0)

    kernel[4, 1](zeros(1), zeros(1), zeros(1))


@expect("race", is_lost_update=False, array="a")
def butterflies_made_from_both_ends():
    @cuda.jit
    def kernel(a):
        i = cuda.grid(1)
        j = i ^ 4
        a[i], a[j] = a[i] + a[j], a[i] - a[j]  # bug

    kernel[1, 8](count(8))


@expect("race", array="distance")
def relaxation_of_one_node_along_many_edges():
    @cuda.jit
    def kernel(distance, ends):
        i = cuda.grid(1)
        distance[ends[i]] = min(distance[ends[i]], distance[i] + 1)  # bug

    kernel[1, 4](cuda.to_device(np.int32([4, 3, 2, 1, 99])), cuda.to_device(np.full(4, 4)))


@expect("race", array="keys")
def slot_claimed_by_a_swap_and_also_by_a_store():
    @cuda.jit
    def kernel(keys):
        i = cuda.grid(1)
        if i == 0:
            keys[0] = 7  # bug
        elif keys[0] == 0 and cuda.atomic.cas(keys, 0, 0, i) == 0:  # bug
            keys[1] = i

    kernel[1, 8](zeros(2))


@expect("race", array="changed")
def flag_of_a_loop_cleared_while_others_still_test_it():
    @cuda.jit
    def kernel(a):
        changed = cuda.shared.array(1, int32)
        t = cuda.threadIdx.x
        if t == 0:
            changed[0] = 1
        cuda.syncthreads()
        while changed[0]:  # bug
            if t == 0:
                changed[0] = 0  # bug
            cuda.syncthreads()
            if t == 1 and a[t] > 0:
                a[t] -= 1
                changed[0] = 1
            cuda.syncthreads()

    kernel[1, 64](count(64))


@expect("uninitialized", circumstance="shuffled")
def warp_sum_inside_the_guard():
    @cuda.jit
    def kernel(a, total):
        i = cuda.grid(1)
        if i < a.size:
            value = a[i]
            for step in (16, 8, 4, 2, 1):
                value += cuda.shfl_down_sync(0xFFFFFFFF, value, step)  # bug
            if cuda.laneid == 0:
                cuda.atomic.add(total, 0, value)

    kernel[2, 32](count(63, np.float64), zeros(1, np.float64))


@expect("uninitialized", circumstance="shuffled")
def warp_maximum_in_a_block_of_a_warp_and_a_half():
    @cuda.jit
    def kernel(a, out):
        best = a[cuda.grid(1)]
        for step in (16, 8, 4, 2, 1):
            other = cuda.shfl_xor_sync(0xFFFFFFFF, best, step)  # bug
            best = other if other > best else best
        out[cuda.grid(1)] = best

    kernel[1, 48](count(48, np.float32), zeros(48, np.float32))


@expect("uninitialized", circumstance="shuffled")
def broadcast_from_a_lane_outside_the_mask():
    @cuda.jit
    def kernel(a):
        if cuda.laneid >= 16:
            a[cuda.laneid] = cuda.shfl_sync(0xFFFF0000, a[cuda.laneid], 0)  # bug

    kernel[1, 32](count(32))


@expect("uninitialized", array="head")
def list_whose_head_was_never_set():
    @cuda.jit
    def kernel(head, links):
        i = cuda.grid(1)
        links[i] = cuda.atomic.exch(head, 0, i)  # bug

    kernel[1, 8](cuda.device_array(1, np.int32), zeros(8))


@expect("uninitialized", space="shared", array="bins")
def shared_histogram_never_zeroed():
    @cuda.jit
    def kernel(out):
        bins = cuda.shared.array(4, int32)
        cuda.atomic.add(bins, cuda.threadIdx.x % 4, 1)  # bug
        cuda.syncthreads()
        out[cuda.threadIdx.x] = bins[0]

    kernel[1, 32](zeros(32))


@expect("uninitialized", space="shared")
def last_block_leaves_part_of_its_tile():
    @cuda.jit
    def kernel(a, out):
        tile = cuda.shared.array(0, int32)
        i = cuda.grid(1)
        if i < a.size:
            tile[cuda.threadIdx.x] = a[i]
        cuda.syncthreads()
        out[i] = tile[31 - cuda.threadIdx.x]  # bug

    kernel[4, 32, 0, 128](count(127), zeros(128))


@expect("uninitialized", space="local", array="sums", index=(2,))
def local_array_partly_set():
    @cuda.jit
    def kernel(out):
        sums = cuda.local.array(3, float32)
        sums[0] = sums[1] = 1
        out[0] = sums[0] + sums[2]  # bug

    kernel[1, 1](zeros(1, np.float32))


@expect("uninitialized", space="global", index=(63,))
def element_left_by_a_launch_and_then_copied():
    @cuda.jit
    def fill(a):
        a[cuda.grid(1)] = 1

    @cuda.jit
    def kernel(a, out):
        out[cuda.grid(1)] = a[cuda.grid(1)]  # bug

    first, second = cuda.device_array(64, np.uint8), zeros(64, np.uint8)
    fill[1, 63](first)
    second.copy_to_device(first)
    kernel[1, 64](second, zeros(64, np.uint8))


@expect("uninitialized", index=(6,))
def managed_array_partly_set_by_the_host():
    @cuda.jit
    def kernel(a):
        a[cuda.grid(1)] += 1  # bug

    a = cuda.managed_array(7, np.float32)
    a[:6] = 0
    kernel[1, 7](a)


@expect("uninitialized")
def output_argument_read():
    @cuda.jit
    def kernel(a):
        cuda.atomic.add(a, 0, 1)  # bug

    kernel[1, 32](cuda.Out(np.zeros(1, np.int64)))


@expect("bounds", axis=1, length=8, index=(8,), array="a")
def neighbour_in_the_next_row():
    @cuda.jit
    def kernel(a, out):
        x, y = cuda.grid(2)
        out[y, x] = a[y, x + 1]  # bug

    kernel[1, (8, 4)](zeros((8, 8)), zeros((8, 8)))


@expect("bounds", axis=0, length=60)
def missing_guard_over_several_lines():
    @cuda.jit
    def kernel(a, b):
        i = cuda.grid(1)
        value = a[i]  # bug
        b[i] = value

    pool = zeros(256)
    kernel[2, 32](pool[:60], pool[60:120])


@expect("bounds", index=(-9,), array="a")
def negative_index_that_wraps_too_far():
    @cuda.jit
    def kernel(a, at):
        row = a[at]  # bug
        row[0] = 1

    kernel[1, 1](zeros((8, 4)), -9)


@expect("bounds", array="part", length=4)
def slice_in_a_device_function():
    @cuda.jit
    def last(part):
        return part[4]  # bug

    @cuda.jit
    def kernel(a):
        a[0] = last(a[2:6])

    kernel[1, 1](count(16))


@expect("bounds", array="a", index=(8,))
def search_that_runs_off_its_array_for_ever():
    @cuda.jit
    def kernel(a, out):
        at = 0
        while a[at] != 99:  # bug
            at += 1
        cuda.syncthreads()
        out[cuda.threadIdx.x] = at

    kernel[1, 2](count(8), zeros(2))


@expect("bounds", array="peak")
def atomic_that_retries_far_outside():
    @cuda.jit
    def kernel(peak, at):
        cuda.atomic.max(peak, at, 1.5)  # bug

    kernel[1, 32](zeros(1, np.float32), 2**40)


@expect("bounds", length=0, circumstance="dynamic")
def dynamic_shared_memory_not_asked_for():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(0, int32)
        s[cuda.threadIdx.x] = 1  # bug
        cuda.syncthreads()
        a[cuda.threadIdx.x] = s[0]

    kernel[1, 32](count(32))


@expect("bounds", length=0)
def empty_array():
    @cuda.jit
    def kernel(a):
        a[0] = 1  # bug

    kernel[1, 1](zeros(0))


@expect("barrier")
def barrier_in_a_branch_of_a_loop():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(64, int32)
        t, k = cuda.threadIdx.x, 32
        s[t] = a[t]
        cuda.syncthreads()
        while k:
            if t < k:
                s[t] += s[t + k]
                cuda.syncthreads()  # bug
            k //= 2
        if t > 0:
            return
        a[0] = s[0]

    kernel[1, 64](count(64))


@expect("barrier")
def barrier_on_each_side_of_a_branch():
    @cuda.jit
    def kernel(a):
        t = cuda.threadIdx.x
        if t < 32:
            a[t] = 1
            cuda.syncthreads()  # bug
        else:
            a[t] = 2
            cuda.syncthreads()  # bug

    kernel[2, 64](cuda.device_array(64, np.int32))


@expect("barrier")
def counting_barrier_beside_a_plain_one():
    @cuda.jit
    def kernel(a):
        t = cuda.threadIdx.x
        if t < 5:
            a[t] = cuda.syncthreads_count(int32(t > 1))  # bug
        cuda.syncthreads()  # bug

    kernel[1, 64](count(64))


@expect("barrier")
def barrier_in_a_loop_that_some_leave_sooner():
    @cuda.jit
    def kernel(a):
        for i in range(cuda.threadIdx.x, a.size, 64):
            a[i] += 1
            cuda.syncthreads()  # bug

    kernel[1, 64](count(100))


@pytest.mark.slow_except("reversal_without_a_barrier", "neighbour_in_the_next_row", "barrier_in_a_branch_of_a_loop")
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_bug_is_reported_once_with_its_lines(name, check):
    program, kind, fields = PROGRAMS[name]
    source, first = inspect.getsourcelines(program)
    [bug] = check(program)
    assert bug.kind == kind
    assert {line.number for line in bug.lines} == {at for at, text in enumerate(source, first) if "# bug" in text}
    assert {field: getattr(bug, field) for field in fields} == fields


def test_an_unwritten_sum_does_not_hide_a_bad_index(check):
    @cuda.jit
    def kernel(a, total):
        i = cuda.grid(1)
        for k in range(a.shape[1] + 1):
            total[i] += a[i, k]

    bugs = check(lambda: kernel[1, 32](zeros((32, 4)), cuda.device_array(32, np.int32)))
    assert [(bug.kind, bug.array) for bug in bugs] == [("bounds", "a"), ("uninitialized", "total")]


def test_races_with_different_cures_stay_apart_though_they_share_a_line(check):
    @cuda.jit
    def kernel(total):
        tile = cuda.shared.array(64, int32)
        tile[cuda.threadIdx.x] = 1
        total[0] += tile[0]

    bugs = check(lambda: kernel[1, 64](count(1)))
    assert {(bug.array, bug.is_lost_update) for bug in bugs} == {("tile", False), ("total", True)}
