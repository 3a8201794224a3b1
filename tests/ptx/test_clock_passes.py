"""Region clocks and warp lifetimes. The emulator's clock counts instructions, and moves at the end of a basic block."""

import pytest

from tests.ptx.small import count_up, find, flatten
from workbench.ptx import effects
from workbench.ptx.passes.clocks import ROW_WORDS, RegionSides, add_clocks, make_clock_baseline
from workbench.ptx.passes.empty import empty_kernel
from workbench.ptx.passes.warp_lifetimes import SM_SHIFT, add_lifetimes

# y[t] = 5 * (t + 1), by a loop
LOOP = """mov.u32 %r1, 0; mov.u32 %r2, 0;
    top: sub.u32 %r1, %r1, -5;
    add.u32 %r2, %r2, 1; setp.le.u32 %p1, %r2, %t; @%p1 bra top;
    st.global.u32 [%yt], %r1;"""


def time_region(body, *inside, heads=(), breaks=()):
    """Time the instructions that hold these texts. All others but jumps are outside."""
    kernel = flatten(body)
    inside, heads, breaks = ({find(kernel, text) for text in texts} for texts in (inside, heads, breaks))
    outside = {item for item in kernel.function.instructions if item.opcode not in effects.JUMPS} - inside
    return add_clocks(kernel, RegionSides(inside, outside, breaks, heads))


def run_clocked(clocked, warps=1, every=1, first_params=()):
    """Return `y`, and for each warp that is recorded its passes, iterations, cycles to issue and cycles until ready."""
    launch = count_up(32 * warps)
    address, table = launch.allocate(ROW_WORDS * warps // every)
    y = launch.run(clocked.program, *first_params, 0, address, every, block=(32 * warps, 1, 1))
    return y, table.reshape(-1, ROW_WORDS).tolist()


def test_a_region_in_a_loop_has_a_pass_for_each_iteration_of_the_slowest_lane():
    y, rows = run_clocked(time_region(LOOP, "sub.u32", heads=["sub.u32"]), warps=2)
    assert y == [5 * (thread + 1) for thread in range(64)]
    assert [row[:2] for row in rows] == [[32, 32], [64, 64]]


def test_a_region_round_a_loop_has_one_pass_that_grows_with_the_loop():
    _, [short, long] = run_clocked(time_region(LOOP, "sub.u32", "add.u32", "setp.le"), warps=2)
    assert short[:2] == long[:2] == [1, 0]
    assert long[3] >= long[2] >= 64 * 4


def test_a_break_begins_a_new_pass_without_leaving_the_region():
    _, [row] = run_clocked(time_region("neg.s32 %r1, %t; not.b32 %r2, %r1;", "neg", "not", breaks=["not"]))
    assert row[0] == 2


def test_a_thread_that_ends_inside_the_region_is_counted_and_one_that_skips_it_is_not():
    body = "setp.ge.u32 %p1, %t, 32; @%p1 ret; neg.s32 %r1, %t; exit;"
    _, rows = run_clocked(time_region(body, "neg.s32"), warps=2)
    assert [row[0] for row in rows] == [1, 0]


def test_a_block_with_no_side_of_its_own_does_not_split_a_pass():
    _, [row] = run_clocked(time_region("neg.s32 %r1, %t; bra one; one: bra two; two: not.b32 %r2, %r1;", "neg", "not"))
    assert row[0] == 1


def test_only_every_nth_warp_is_recorded():
    _, rows = run_clocked(time_region(LOOP, "sub.u32"), warps=4, every=2)
    assert [row[0] for row in rows] == [32, 96]


def test_the_last_clock_read_waits_for_the_regions_result():
    clocked = time_region("sub.u32 %r1, %t, 1; st.global.u32 [%yt], %r1;", "sub.u32")
    order = clocked.program.function.instructions
    start, issued, ready = (order.index(read) for read in clocked.clocks)
    assert list(clocked.clocks.values()) == ["start", "issued", "ready"]
    assert [item.opcode for item in order[start + 1 : issued]] == ["sub"]
    assert any("%r1" in effects.list_read(item) for item in order[issued:ready])


def test_the_clocks_alone_are_read_many_times():
    _, [row] = run_clocked(make_clock_baseline(empty_kernel(flatten("").module, "k")), first_params=[0])
    assert row[0] == 1024


def run_with_lifetimes(body, warps, **shape):
    """Return `y`, and each warp's lifetime and SM."""
    launch = count_up(64)
    address, table = launch.allocate(2 * warps)
    y = launch.run(add_lifetimes(flatten(body)), address, **shape)
    words = table[1::2].tolist()
    return y, [word % (1 << SM_SHIFT) for word in words], [word >> SM_SHIFT for word in words]


@pytest.mark.parametrize("block", [(64, 1, 1), (40, 1, 1), (4, 4, 3)])
def test_each_warp_records_its_sm_in_the_grids_order(block):
    _, _, sms = run_with_lifetimes("", warps=6, blocks=3, block=block)
    assert sms == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("way_out", ["setp.ge.u32 %p2, %t, 32; @%p2 ret;", "setp.lt.u32 %p2, %t, 32; @!%p2 exit;"])
def test_a_warp_that_leaves_early_has_the_shorter_life(way_out):
    y, [looping, leaving], _ = run_with_lifetimes(way_out + LOOP, warps=2, block=(64, 1, 1))
    assert y == [5 * (thread + 1) for thread in range(32)] + [0] * 32
    assert looping > leaving + 32 * 4
