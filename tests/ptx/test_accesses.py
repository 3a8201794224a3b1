"""Which memory each access reaches, and the slices that follow from that."""

import pytest

from tests.ptx.small import BUFFERS, GATHER, ROOT, count_up, find, flatten, list_opcodes
from workbench.ptx.slicing import Slicer

VARIABLES = """
    .shared .align 4 .b8 tile[128]; .shared .align 4 .b8 other[128];
    .extern .shared .b8 one[]; .extern .shared .b8 two[];
    .const .f32 scale = 1.0; .global .f32 __cudart_table[4];"""


def find_access(body):
    """Describe the last access of a kernel."""
    return list(flatten(body, VARIABLES).accesses.values())[-1]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.global.u8 %h1, [%xt];", ("load", "global", 1, [0])),
        ("st.v4.f32 [%yt+16], {%f1, %f2, %f3, %f4};", ("store", "global", 16, [1])),
        ("cvta.to.global.u64 %d1, %y; red.add.u64 [%d1], 1;", ("atomic", "global", 8, [1])),
        (f"mov.u64 %d1, {BUFFERS[1].start + 64}; ld.u32 %r1, [%d1];", ("load", "global", 4, [1])),
        ("selp.b64 %d1, %x, %y, %p1; ld.u32 %r1, [%d1];", ("load", "global", 4, [0, 1])),
        ("mov.u64 %d1, %y; top: ld.u32 %r1, [%d1]; add.u64 %d1, %d1, 4; @%p1 bra top;", ("load", "global", 4, [1])),
        ("cvta.shared.u64 %d1, tile; ld.u32 %r1, [%d1];", ("load", "shared", 4, [])),
        ("cvta.shared.u64 %d1, tile; selp.b64 %d2, %d1, %x, %p1; ld.u32 %r1, [%d2];", ("load", None, 4, [0])),
    ],
)
def test_an_access_has_its_kind_space_width_and_buffers(body, expected):
    access = find_access(body)
    assert (access.kind, access.space, access.width_bytes, access.buffers(2)) == expected


@pytest.mark.parametrize("then", ["", "selp.b64 %d1, %d1, %x, %p1;", "@%p1 mov.u64 %d1, %x;"])
def test_a_pointer_that_may_have_been_loaded_may_reach_any_buffer(then):
    access = find_access(f"ld.global.u64 %d1, [%x]; {then} st.u32 [%d1], 0;")
    assert (access.regions, access.buffers(2)) == (None, [0, 1])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("st.u32 [%xt], 0;", "st.u32 [%x+8], 0;", True),
        ("st.u32 [%xt], 0;", "st.u32 [%yt], 0;", False),
        ("st.shared.u32 [tile], 0;", "st.shared.u32 [other], 0;", False),
        ("st.shared.u32 [one], 0;", "st.shared.u32 [two], 0;", True),
        ("st.global.u32 [%d1], 0;", "st.shared.u32 [tile], 0;", False),
        ("st.u32 [%d1], 0;", "st.shared.u32 [tile], 0;", True),
    ],
)
def test_accesses_alias_only_if_they_can_reach_the_same_memory(first, second, expected):
    assert find_access(first).may_alias(find_access(second)) == expected


def test_parameters_and_fixed_constants_are_not_accesses_and_libdevices_tables_are_marked():
    kernel = flatten("ld.const.f32 %f1, [scale]; ld.global.f32 %f1, [__cudart_table];" + ROOT, VARIABLES)
    assert [access.is_constant_table for access in kernel.accesses.values()] == [True, False, False]
    assert (kernel.buffers_touched("load"), kernel.buffers_touched("store", "atomic")) == ({0}, {1})


def test_a_predicated_access_becomes_a_branch_with_the_same_effect():
    kernel = flatten("setp.lt.u32 %p1, %t, 2; @!%p1 st.global.u32 [%yt], 7;")
    assert find(kernel, "st.global").guard is None
    assert count_up().run(kernel) == [0, 0] + [7] * 30


def slice_from(body, text):
    kernel = flatten(body, VARIABLES)
    return list_opcodes(Slicer(kernel).slice([find(kernel, text)]))


def test_a_slice_follows_registers_and_leaves_the_rest():
    body = "neg.s32 %r1, %t; abs.s32 %r2, %t; not.b32 %r3, %r1;"
    assert slice_from(body, "not.b32") == ["mov", "neg", "not"]


def test_a_slice_holds_the_branches_above_it_until_their_paths_meet():
    body = "setp.eq.u32 %p1, %t, 0; @%p1 bra join; neg.s32 %r1, 1; join: not.b32 %r2, 1;"
    assert slice_from(body, "neg.s32") == ["bra", "mov", "neg", "setp"]
    assert slice_from(body, "not.b32") == ["not"]


def test_a_slice_follows_the_carry_flag():
    assert slice_from("sub.cc.u32 %r1, 1, 2; add.u32 %r3, 1, 2; addc.u32 %r2, 0, 0;", "addc") == ["addc", "sub"]


def test_a_slice_holds_even_the_later_stores_to_what_it_loads():
    body = """ld.shared.u32 %r1, [tile];
        neg.s32 %r2, 1; st.shared.u32 [tile+4], %r2; not.b32 %r3, 1; st.shared.u32 [other], %r3;"""
    assert slice_from(body, "ld.shared") == ["ld", "neg", "st"]


def test_the_slice_of_an_address_holds_a_loaded_index_but_not_the_stored_value():
    kernel = flatten(GATHER)
    index, gathered, store = kernel.accesses
    kept = Slicer(kernel).slice([], addresses=[gathered, store])
    assert kept & {index, gathered, store, find(kernel, "mul.lo")} == {index}
