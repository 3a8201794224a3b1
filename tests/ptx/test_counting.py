"""The counting pass, against counts worked out from the addresses."""

import numpy as np
import pytest

from tests.ptx.small import GATHER, count_up, find, flatten
from workbench.ptx.passes.counting import ACTIVE, EXAMPLE_WORDS, SEEN_BITS, STRIPES, instrument

TILE = ".shared .align 16 .b8 tile[4096];"
WORDS = 1024  # in each array
SECTORS = WORDS // 8


class CountedLaunch:
    """Runs a kernel with counters, and holds what they show."""

    def __init__(self, kernel, blocks=1, threads=32, **options):
        self.kernel, self.instrumented = kernel, instrument(kernel, **options)
        self.launch = launch = count_up(WORDS)
        slot_count = len(self.instrumented.slots)
        table_address, table = launch.allocate(STRIPES * slot_count)
        examples_address, examples = launch.allocate(len(self.instrumented.examples) * 32 * EXAMPLE_WORDS)
        params = [table_address, 8 * slot_count, examples_address, launch.allocate(1 << SEEN_BITS, np.uint8)[0]]
        self.maps = []  # for each array, a row for each sector: whether it was read, and whether it was written
        for address in launch.x_address, launch.y_address:
            map_address, marks = launch.allocate(2 * SECTORS, np.uint8)
            params += [address // 32, SECTORS, map_address]
            self.maps.append(marks.reshape(SECTORS, 2))
        self.y = launch.run(self.instrumented.program, *params, blocks=blocks, block=(threads, 1, 1))
        self.examples = examples.reshape(-1, 32, EXAMPLE_WORDS)
        self.totals = dict(zip(self.instrumented.slots, table.reshape(STRIPES, -1).sum(axis=0).tolist(), strict=True))

    def get_counts(self, text, *names):
        """Return counters of the instruction that holds this text."""
        return [self.totals[find(self.kernel, text), name] for name in names]


def load_with_stride(stride_bytes):
    return f"mad.wide.u32 %d1, %t, {stride_bytes}, %x; ld.global.u32 %r1, [%d1];"


@pytest.mark.parametrize("depth", ["blocks", "sectors", "all"])
def test_counting_does_not_change_what_a_kernel_computes(depth):
    assert CountedLaunch(flatten(GATHER), depth=depth).y[:33] == [*range(0, 96, 3), 0]


def test_blocks_count_their_warps_and_threads_and_branches_their_divergence():
    kernel = flatten("setp.ge.u32 %p1, %t, 40; @%p1 bra done; some: neg.s32 %r1, %t; done:")
    counted = CountedLaunch(kernel, blocks=3, threads=70)
    counts = [counted.totals[label, name] for label in ("some", "done") for name in ("warps", "threads")]
    assert counts == [3 * 2, 3 * 40, 3 * 3, 3 * 70]
    assert counted.get_counts("bra done", "divergent") == [3]


@pytest.mark.parametrize("target", ["sm_90", "sm_61"])  # the older has no `match` instruction
@pytest.mark.parametrize(
    ("stride_bytes", "sectors", "used_bytes"), [(0, 1, 4), (4, 4, 128), (8, 8, 128), (128, 32, 128)]
)
def test_a_global_access_counts_its_distinct_sectors_and_bytes(target, stride_bytes, sectors, used_bytes):
    counted = CountedLaunch(flatten(load_with_stride(stride_bytes), target=target))
    assert counted.get_counts("ld.global", "requests", "sectors", "bytes") == [1, sectors, used_bytes]


@pytest.mark.parametrize(
    ("load", "stride_bytes", "wavefronts", "ideal"),
    [
        ("u32 %r3", 0, 1, 1),
        ("u32 %r3", 4, 1, 1),
        ("u32 %r3", 8, 2, 1),
        ("u32 %r3", 128, 32, 1),
        ("u32 %r3", 124, 1, 1),
        ("u64 %d1", 8, 2, 2),
        ("u64 %d1", 16, 4, 2),
        ("v4.f32 {%f1, %f2, %f3, %f4}", 16, 4, 4),
    ],
)
def test_a_shared_access_counts_its_wavefronts(load, stride_bytes, wavefronts, ideal):
    kernel = flatten(f"mov.u32 %r1, tile; mad.lo.u32 %r2, %t, {stride_bytes}, %r1; ld.shared.{load}, [%r2];", TILE)
    assert CountedLaunch(kernel).get_counts("ld.shared", "wavefronts", "ideal wavefronts") == [wavefronts, ideal]


def test_a_generic_access_counts_each_lane_in_the_space_that_it_reaches():
    body = "cvta.shared.u64 %d1, tile; setp.lt.u32 %p1, %t, 16; selp.b64 %d2, %xt, %d1, %p1; ld.u32 %r1, [%d2];"
    counted = CountedLaunch(flatten(body, TILE))
    assert counted.get_counts("ld.u32", "requests", "sectors", "shared requests") == [1, 2, 1]


def test_the_maps_show_which_sectors_were_read_and_which_written():
    body = load_with_stride(64) + "st.global.u32 [%yt], %r1; red.global.add.u32 [%y+320], 1;"
    x_map, y_map = CountedLaunch(flatten(body)).maps
    assert [np.flatnonzero(column).tolist() for column in x_map.T] == [list(range(0, 64, 2)), []]
    assert [np.flatnonzero(column).tolist() for column in y_map.T] == [[10], [0, 1, 2, 3, 10]]


def test_a_load_keeps_its_first_lanes_value_and_the_addresses_of_a_request():
    counted = CountedLaunch(flatten("setp.ge.u32 %p1, %t, 20; @%p1 ret; ld.global.u32 %r1, [%xt+32];"))
    assert counted.get_counts("ld.global", "value0", "sectors") == [8, 3]
    addresses = [ACTIVE | counted.launch.x_address + 32 + 4 * lane for lane in range(20)]
    assert counted.examples[0, 3 - 1, :32].tolist() == addresses + [0] * 12


def test_a_thread_that_strays_from_every_buffer_is_flagged_and_ends_before_the_access():
    counted = CountedLaunch(flatten("ld.global.u64 %d1, [%y]; st.global.u32 [%d1], 1;"))
    assert counted.get_counts("st.global", "stray") == [1]


def test_a_forbidden_block_is_counted_but_not_run():
    counted = CountedLaunch(flatten("setp.ge.u32 %p1, %t, 5; @%p1 ret; fatal: trap;"), forbidden={"fatal"})
    assert counted.totals["fatal", "threads"] == 5
