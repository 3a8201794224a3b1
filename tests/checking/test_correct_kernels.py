"""Each program is correct, so it must get no report, and must compute its result with the checks in it."""

import numpy as np
import pytest
from numba import cuda, float32, int32
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32

PROGRAMS = {}
FULL = 0xFFFFFFFF


def correct(program):
    PROGRAMS[program.__name__] = program
    return program


def zeros(shape, dtype=np.int32):
    return cuda.to_device(np.zeros(shape, dtype))


def count(size, dtype=np.int32):
    return cuda.to_device(np.arange(size, dtype=dtype))


@correct
def tree_reduction_in_the_largest_blocks():
    @cuda.jit
    def kernel(a, total):
        s = cuda.shared.array(12288, int32)  # all the static shared memory that a block can have
        t, k = cuda.threadIdx.x, 512
        s[t] = a[cuda.grid(1)]
        cuda.syncthreads()
        while k:
            if t < k:
                s[t] += s[t + k]
            cuda.syncthreads()
            k //= 2
        if t == 0:
            cuda.atomic.add(total, 0, s[0])

    total = zeros(1)
    kernel[3, 1024](count(3072), total)
    assert total[0] == 3072 * 3071 // 2


@correct
def many_blocks_reuse_the_pool():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(0, int32)
        t = cuda.threadIdx.x
        s[t] = a[cuda.grid(1)] + s.size
        cuda.syncthreads()
        a[cuda.grid(1)] = s[1 - t]

    a = count(8000)
    for _ in range(2):
        kernel[4000, 2, 0, 12](a)
    assert (a.copy_to_host() == np.arange(8000) + 6).all()


@correct
def threads_return_early():
    @cuda.jit
    def kernel(a, steps):
        s = cuda.shared.array(64, int32)
        t = cuda.threadIdx.x
        if t >= a.size:
            return
        for step in range(steps):
            s[t] = step
            if t > 30 - step:
                a[t] = -1
                return
            cuda.syncthreads()
            a[t] = s[t + 1]
            cuda.syncthreads()

    a = count(40)
    kernel[1, 64](a, 3)
    assert a[0] == 2


@correct
def syncwarp_of_all_lanes_and_of_some():
    @cuda.jit
    def kernel(a):
        s = cuda.shared.array(64, int32)
        t = cuda.threadIdx.x
        s[t] = a[t]
        if t % 32 < 16:
            cuda.syncwarp(0xFFFF)
            value = s[t ^ 1]
            cuda.syncwarp(0xFFFF)
            s[t] = value
        cuda.syncwarp()
        a[t] = s[t ^ 16]

    a = count(64)
    kernel[1, 64](a)
    assert (a[0], a[16]) == (16, 1)


@correct
def shuffles_then_a_store_over_what_was_read():
    @cuda.jit
    def kernel(a):
        value = a[cuda.threadIdx.x ^ 1]
        for offset in (16, 8, 4, 2, 1):
            value += cuda.shfl_xor_sync(FULL, value, offset)
        a[cuda.threadIdx.x] = value

    a = count(32)
    kernel[1, 32](a)
    assert a[5] == 496


@correct
def lock_with_fences():
    @cuda.jit
    def kernel(lock, total):
        if cuda.threadIdx.x % 16 == 0:
            while cuda.atomic.compare_and_swap(lock, 0, 1) != 0:
                pass
            cuda.threadfence()
            total[0] += 1
            cuda.threadfence()
            lock[0] = 0

    total = zeros(1)
    kernel[4, 64](zeros(1), total)
    assert total[0] == 16


@correct
def last_block_adds_up_and_resets_the_ticket():
    @cuda.jit
    def kernel(parts, tickets, total):
        is_last = cuda.shared.array(1, int32)
        t = cuda.threadIdx.x
        parts[cuda.grid(1)] = t
        cuda.syncthreads()
        if t == 0:
            cuda.threadfence()
            is_last[0] = cuda.atomic.add(tickets, 0, 1) == cuda.gridDim.x - 1
        cuda.syncthreads()
        if is_last[0]:
            for i in range(t, parts.size, cuda.blockDim.x):
                cuda.atomic.add(total, 0, parts[i])
            if t == 1:
                tickets[0] = 0

    tickets, total = zeros(1), zeros(1)
    for _ in range(2):
        kernel[5, 64](cuda.device_array(320, np.int32), tickets, total)
    assert total[0] == 2 * 5 * 2016


@correct
def blocks_pass_values_along_a_chain():
    @cuda.jit
    def kernel(tickets, ready, sums):
        at = cuda.atomic.add(tickets, 0, 1)
        while at > 0 and cuda.atomic.add(ready, at - 1, 0) == 0:
            pass
        cuda.threadfence()
        sums[at] = 1 + sums[:at].sum()
        cuda.threadfence()
        cuda.atomic.exch(ready, at, 1)

    sums = cuda.device_array(5, np.int32)
    kernel[5, 1](zeros(1), zeros(5), sums)
    assert sums[4] == 16


@correct
def last_to_arrive_resets_the_counter():
    @cuda.jit
    def kernel(counter):
        if cuda.atomic.add(counter, 0, 1) == cuda.gridsize(1) - 1:
            counter[0] = 0

    counter = zeros(1)
    kernel[2, 32](counter)
    assert counter[0] == 0


@correct
def grid_sync():
    @cuda.jit
    def kernel(a, b):
        grid, i = cuda.cg.this_grid(), cuda.grid(1)
        for _ in range(3):
            b[i] = a[(i + 32) % a.size]
            grid.sync()
            a[i] = b[(i + 32) % a.size]
            grid.sync()

    a = count(256)
    kernel[8, 32](a, cuda.device_array_like(a))
    assert a[0] == 192


@correct
def many_threads_store_one_value_and_read_it():
    @cuda.jit
    def kernel(found, out):
        s = cuda.shared.array(1, float32)
        s[0] = 2.5
        found[0] = 1
        out[cuda.grid(1)] = s[0] + found[0]

    out = zeros(128, np.float32)
    kernel[2, 64](zeros(1), out)
    assert (out.copy_to_host() == 3.5).all()


@correct
def neighbouring_bytes_negative_indices_and_empty_slices():
    @cuda.jit
    def kernel(a, out):
        i = cuda.grid(1)
        a[i] += 1
        out[-1 - i] = a[i] + a[a.size :].size

    out = cuda.device_array(100, np.uint8)
    kernel[1, 64](count(64, np.uint8), out)
    assert out.copy_to_host()[-1] == 1


@correct
def search_that_marks_nodes():
    @cuda.jit
    def kernel(neighbours, depth, level, changed):
        node = cuda.grid(1)
        if depth[node] == level:
            for other in neighbours[node]:
                if depth[other] < 0:
                    depth[other] = level + 1
                    changed[0] = 1

    depth = cuda.to_device(np.array([0] * 32 + [-1] * 32))
    kernel[2, 32](cuda.to_device(np.full((64, 2), 40)), depth, 0, zeros(1))
    assert depth[40] == 1


@correct
def records_with_padding_and_complex_numbers():
    point = np.dtype([("tag", np.uint8), ("value", np.complex128)], align=True)

    @cuda.jit
    def kernel(points, out):
        i = cuda.grid(1)
        points[i].tag = 1
        points[i].value = 2j
        out[i] = points[i]

    out = cuda.device_array(32, point)
    kernel[1, 32](cuda.device_array(32, point), out)
    assert out.copy_to_host()["value"][31] == 2j


@correct
def buffers_swap_in_the_kernel_and_between_launches():
    @cuda.jit
    def kernel(a, b, steps):
        t = cuda.threadIdx.x
        for _ in range(steps):
            b[t] = a[t - 1]
            cuda.syncthreads()
            a, b = b, a

    a, b = count(64), cuda.device_array(64, np.int32)
    for _ in range(6):
        kernel[1, 64](a, b, 3)
        a, b = b, a
    assert a[18] == 0


@correct
def float_atomics_that_retry_and_counting_barriers():
    @cuda.jit
    def kernel(a, peak):
        cuda.atomic.max(peak, 0, a[cuda.threadIdx.x])
        a[cuda.threadIdx.x] = cuda.syncthreads_count(int32(cuda.threadIdx.x < 5)) + peak[0]

    a = count(64, np.float32)
    kernel[1, 64](a, zeros(1, np.float32))
    assert a[0] == 68


@correct
def tables_local_arrays_and_libdevice():
    table, on_device = np.arange(4.0), count(4)

    @cuda.jit
    def kernel(out):
        i, scratch = cuda.grid(1), cuda.local.array(4, float32)
        for k in range(4):
            scratch[k] = table[k] + on_device[k] + np.sin(1e30 * i)
        out[i] = scratch[(i + 3) % 4]

    out = zeros(8, np.float32)
    kernel[1, 8](out)
    assert out[0] == 6


@correct
def local_arrays_set_through_slices_and_parts_of_dynamic_shared_memory():
    @cuda.jit
    def total(value):
        scratch = cuda.local.array((2, 3), int32)
        scratch[:] = value
        return scratch.sum()

    @cuda.jit
    def kernel(out):
        t = cuda.threadIdx.x
        wide, narrow = cuda.shared.array(0, np.int64)[:4], cuda.shared.array(0, np.uint8)[32:]
        wide[0], narrow[t] = 5, t
        out[t] = wide[0] + narrow[t] + total(1) + total(2)

    out = zeros(64)
    kernel[1, 64, 0, 96](out)
    assert out[63] == 86


@correct
def atomics_spared_by_a_test():
    @cuda.jit
    def kernel(x, best):
        value = x[cuda.grid(1)]
        if value > best[0]:
            cuda.atomic.max(best, 0, value)

    for dtype in np.int32, np.float64:
        best = zeros(1, dtype)
        kernel[2, 32](count(64, dtype), best)
        assert best[0] == 63


@correct
def atomic_spared_by_a_test_loads_its_value_again():
    @cuda.jit
    def kernel(x, order, best):
        i = cuda.grid(1)
        if x[i] > best[0]:
            cuda.atomic.max(best, 0, x[order[i]])

    best = zeros(1)
    kernel[2, 32](count(64), count(64), best)
    assert best[0] == 63


@correct
def hash_table_looks_at_a_slot_before_it_claims_it():
    @cuda.jit
    def kernel(x, keys, counts):
        key = x[cuda.grid(1)] % 5 + 1
        slot = key % 2
        while True:
            found = keys[slot]
            if found == 0:
                found = cuda.atomic.cas(keys, slot, 0, key)
            if found == 0 or found == key:
                break
            slot += 1
        cuda.atomic.add(counts, slot, 1)

    counts = zeros(8)
    kernel[2, 40](count(80), zeros(8), counts)
    assert sorted(counts.copy_to_host()) == [0] * 3 + [16] * 5


@correct
def floyd_warshall_in_place():
    @cuda.jit
    def kernel(d, k):
        j, i = cuda.grid(2)
        d[i, j] = min(d[i, j], d[i, k] + d[k, j])

    @cuda.jit
    def in_one_block(d):
        s = cuda.shared.array((8, 8), d.dtype)
        j, i = cuda.grid(2)
        s[i, j] = d[i, j]
        for k in range(8):
            cuda.syncthreads()
            s[i, j] = min(s[i, j], s[i, k] + s[k, j])
        d[i, j] = s[i, j]

    apart = abs(np.arange(8) - np.arange(8)[:, None])
    for dtype in np.int16, np.int32, np.float32, np.float64:
        first, second = (cuda.to_device((apart**2).astype(dtype)) for _ in range(2))
        for k in range(8):
            kernel[(2, 2), (4, 4)](first, k)
        in_one_block[1, (8, 8)](second)
        assert (first.copy_to_host() == apart).all() and (second.copy_to_host() == apart).all()


@correct
def search_in_which_each_node_looks_for_a_parent():
    @cuda.jit
    def kernel(neighbours, depth, level):
        node = cuda.grid(1)
        if depth[node] == -1:
            for other in neighbours[node]:
                if depth[other] == level:
                    depth[node] = level + 1
                    break

    depth = cuda.to_device(np.int32([0] + [-1] * 63))
    kernel[2, 32](cuda.to_device(np.arange(64).reshape(64, 1) // 2), depth, 0)
    assert depth.copy_to_host().tolist() == [0, 1] + [-1] * 62


@correct
def search_that_claims_nodes_with_a_swap():
    @cuda.jit
    def kernel(neighbours, depth, level, found):
        node = cuda.grid(1)
        if depth[node] == level:
            for other in neighbours[node]:
                if cuda.atomic.cas(depth, other, -1, level + 1) == -1:
                    cuda.atomic.add(found, 0, 1)

    found = zeros(1)
    kernel[2, 32](cuda.to_device(np.full((64, 2), 40)), cuda.to_device(np.int32([0] * 32 + [-1] * 32)), 0, found)
    assert found[0] == 1


@correct
def infection_that_spreads_through_a_third_state():
    @cuda.jit
    def kernel(contacts, state):
        i = cuda.grid(1)
        if state[i] == 1:
            for k in range(contacts.shape[1]):
                if state[contacts[i, k]] == 0:
                    state[contacts[i, k]] = 2

    state = cuda.to_device(np.int32([1, 1] + [0] * 62))
    kernel[2, 32](cuda.to_device(np.full((64, 2), 40)), state)
    assert state[40] == 2


@correct
def flag_set_only_if_it_is_clear():
    @cuda.jit
    def kernel(a, out, changed):
        for i in range(cuda.grid(1), a.size, cuda.gridsize(1)):
            out[i] = min(a[i], 20)
            if out[i] != a[i] and not changed[0]:
                changed[0] = True

    changed = zeros(1, np.bool_)
    kernel[2, 32](count(100), zeros(100), changed)
    assert changed[0]


@correct
def search_that_tests_a_node_and_then_its_edge():
    @cuda.jit
    def kernel(edges, is_open, depth, level):
        i = cuda.grid(1)
        if depth[i] == level:
            for k in range(edges.shape[1]):
                node = edges[i, k]
                if depth[node] < 0 and is_open[i, k]:
                    depth[node] = level + 1

    depth = cuda.to_device(np.int32([0, 0, -1, -1]))
    kernel[1, 4](cuda.to_device(np.int32([[2, 3]] * 4)), cuda.to_device(np.int32([[1, 0]] * 4)), depth, 0)
    assert depth.copy_to_host().tolist() == [0, 0, 1, -1]


@correct
def shuffles_from_absent_lanes_whose_values_are_dropped():
    @cuda.jit
    def half_warp(a, out):
        value = a[cuda.laneid]
        for step in (8, 4, 2, 1):
            value += cuda.shfl_down_sync(0xFFFF, value, step)
        if cuda.laneid == 0:
            out[0] = value

    @cuda.jit
    def guarded(a, out):
        i = cuda.grid(1)
        mask = cuda.ballot_sync(FULL, i < a.size)
        if i < a.size:
            total = best = scan = a[i]
            for step in (1, 2, 4, 8, 16):
                total += cuda.shfl_down_sync(mask, total, step) * (i + step < a.size)
                other = cuda.shfl_down_sync(mask, best, step)
                if i + step < a.size and other > best:
                    best = other
                before = cuda.shfl_up_sync(mask, scan, step)
                if i >= step:
                    scan += before
            out[i, 0], out[i, 1], out[i, 2] = total, best, scan

    total, out = zeros(1), zeros((21, 3))
    half_warp[1, 16](count(16), total)
    guarded[1, 32](count(21), out)
    assert (total[0], out[0, 0], out[0, 1], out[20, 2]) == (120, 210, 20, 210)


@correct
def numbas_own_kernels():
    @cuda.jit
    def kernel(states, out):
        out[cuda.grid(1)] = xoroshiro128p_uniform_float32(states, cuda.grid(1))

    out = cuda.device_array(300, np.float32)
    out[256:] = 1
    kernel[4, 64](create_xoroshiro128p_states(256, seed=1), out)
    assert cuda.reduce(lambda a, b: a + b)(out) == pytest.approx(out.copy_to_host().sum(), rel=1e-5)


@correct
def memory_written_in_parts_and_by_the_host():
    @cuda.jit
    def kernel(a, b, c):
        i = cuda.grid(1)
        a[i] += b[i] + c[i]

    a, b, c = cuda.device_array(64, np.int32), cuda.managed_array(32, np.uint8), cuda.mapped_array(32, np.int32)
    a[:16].copy_to_device(np.zeros(16, np.int32))
    a[16:32].copy_to_device(count(16))
    b[:], c[:] = [0xA5, 0, 0, 0] * 8, 0
    stream = cuda.stream()
    kernel[1, 32, stream](a, b, c)
    assert a.copy_to_host(stream=stream)[20] == 0xA5 + 4


@correct
def exception_in_a_debug_kernel():
    @cuda.jit(debug=True, opt=False)
    def kernel(a):
        a[cuda.grid(1)] += 1
        if cuda.grid(1) == 3:
            raise ValueError("three")

    with pytest.raises(ValueError, match="three"):
        kernel[1, 8](count(8))


@pytest.mark.slow_except("lock_with_fences", "threads_return_early")
@pytest.mark.parametrize("name", PROGRAMS)
def test_correct_code_gets_no_report(name, check):
    assert check(PROGRAMS[name]) == []
