"""Bulk copies, and the transaction counts of the barriers that wait for them."""

import numpy as np
import pytest

from tests.devices.harness import module, run, words
from workbench.devices.emulator import KernelFault
from workbench.model.errors import Unsupported

SHARED = ".shared .align 16 .b8 tile[256]; .shared .align 8 .b64 gate;"
START = "setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 63; @%p0 mbarrier.init.shared.b64 [gate], 1; bar.sync 0;"
COPY = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
EXPECT = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 256;"
HALVES = f"@%p1 {COPY} [tile], [%a0], 128, [gate]; @%p1 {COPY} [tile+128], [%a0+128], 128, [gate];"


@pytest.fixture(params=["emulator", "compiling"])
def emulated(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    "steps",
    [
        f"{EXPECT} {HALVES}",
        f"{HALVES} bar.sync 0; {EXPECT}",
        f"@%p0 mbarrier.expect_tx.shared.b64 [gate], 256; @%p0 mbarrier.arrive.shared.b64 _, [gate]; {HALVES}",
    ],
    ids=["expected first", "copied first", "expected before arriving"],
)
def test_a_wait_ends_when_the_expected_bytes_have_come(emulated, steps):
    body = f"""{START} {steps}
      wait:
        mbarrier.try_wait.parity.shared.b64 %p2, [gate], 0; @!%p2 bra wait;
        mov.u32 %r2, tile; mad.lo.u32 %r2, %t, 4, %r2; ld.shared.u32 %r2, [%r2]; st.global.u32 [%mine1], %r2;"""
    given = np.arange(1, 65, dtype=np.uint32)
    assert run(emulated, body, 1, 64, given, words(64), before=SHARED)[1].tolist() == given.tolist()


def test_each_phase_lasts_until_its_last_byte(emulated):
    steps = [EXPECT, *(f"{COPY} [tile], [%a0], {size}, [gate];" for size in (240, 16, 0))] * 2
    body = START + "".join(
        f"""{step} mbarrier.test_wait.parity.shared.b64 %p2, [gate], 0;
        selp.u32 %r2, 1, 0, %p2; st.global.u32 [%a1+{4 * at}], %r2;"""
        for at, step in enumerate(steps)
    )
    assert run(emulated, body, 1, 1, words(64), words(8), before=SHARED)[1].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]


def test_each_lane_copies_its_own_size_to_global_memory(emulated):
    body = """
        st.shared.v4.u32 [tile], {1, 2, 3, 4}; st.shared.v4.u32 [tile+16], {5, 6, 7, 8}; bar.sync 0;
        mul.lo.u32 %r2, %t, 16; mad.wide.u32 %d0, %t, 32, %a0; cp.async.bulk.prefetch.L2.global [%a0], 16;
        cp.async.bulk.global.shared::cta.bulk_group [%d0], [tile], %r2;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"""
    [found] = run(emulated, body, 1, 3, words(24), before=SHARED)
    assert found.reshape(3, 8).tolist() == [[0] * 8, [1, 2, 3, 4, 0, 0, 0, 0], [1, 2, 3, 4, 5, 6, 7, 8]]


def test_a_copy_that_leaves_its_allocation_is_a_fault(emulator):
    with pytest.raises(KernelFault, match="out-of-bounds read of 16 bytes at offset 32"):
        run(emulator, f"{START} {COPY} [tile], [%a0], 48, [gate];", 1, 1, words(8), before=SHARED)


def test_a_bulk_reduction_is_refused_and_not_run_as_a_copy(emulator):
    body = "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%a0], [tile], 16;"
    with pytest.raises(Unsupported, match=r"cp\.reduce\.async\.bulk"):
        emulator.load(module(emulator, body, SHARED), "test")
