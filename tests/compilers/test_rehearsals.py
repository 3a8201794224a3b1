"""On a GPU the checks run before the program's own launch, so they must leave nothing behind."""

import dataclasses

import numpy as np
import pytest

from tests.devices.harness import module
from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import LaunchChecker
from workbench.capture.checking.program import ProgramChecker
from workbench.capture.checking.stored_pointers import loads_pointers
from workbench.capture.checking.written import allocate_zeros
from workbench.devices.emulator import Emulator
from workbench.measure.replay import encode_words
from workbench.model.profile import Shape

FUNCTIONS = """
.extern .func free(.param .b64 pointer);
.func add_one(.param .b64 pointer) { .reg .b64 %p; ld.param.b64 %p, [pointer]; red.add.u32 [%p], 1; ret; }"""
ADD_TO_ARGUMENT = "red.global.add.u32 [%a0+16], 1;"
# The first word of the first array points to another, whose own first word is null.
THROUGH_STORED_POINTER = {
    "directly": "ld.global.u64 %d0, [%a0]; red.add.u32 [%d0+16], 1;",
    "with an index": "ld.global.u64 %d0, [%a0]; mad.wide.u32 %d1, %t, 4, %d0; red.add.u32 [%d1+16], 1;",
    "in halves": "ld.global.v2.u32 {%r2, %r3}, [%a0]; mov.b64 %d0, {%r2, %r3}; red.add.u32 [%d0+16], 1;",
    "along a list": """
        mov.u64 %d0, %a0;
        next: red.add.u32 [%d0+16], 1; ld.u64 %d0, [%d0]; setp.ne.u64 %p0, %d0, 0; @%p0 bra next;""",
    "in a function": "ld.global.u64 %d0, [%a0]; { .param .b64 to; st.param.b64 [to], %d0; call add_one, (to); }",
}


def rehearse(body):
    """Rehearse a kernel that is given an array and a null pointer. Give any reason why not, and if memory is intact."""
    device = Emulator("H100")
    given, other = device.allocate(32), device.allocate(32)
    device.write(given, encode_words(other)[0])
    before = [device.read(address, 32) for address in (given, other)]
    ptx, params = module(device, body, FUNCTIONS), encode_words(given, 0)
    launch = LaunchToCheck(
        ptx, "test", Shape((1, 1, 1), (1, 1, 1)), params, [range(given, given + 32)], is_rehearsal=True
    )
    checker = ProgramChecker(device, strict=True)
    try:
        checker.launch("test", Call(params, ()), lambda _: launch)
    except KeyboardInterrupt:
        checker.unchecked["test"] = "interrupted"
    return checker.unchecked.get("test"), np.array_equal(before, [device.read(at, 32) for at in (given, other)])


@pytest.mark.parametrize("way", THROUGH_STORED_POINTER)
def test_a_write_through_a_stored_pointer_is_not_rehearsed(way):
    assert rehearse(THROUGH_STORED_POINTER[way]) == ("it may write through pointers that are stored in memory", True)


@pytest.mark.parametrize("way", THROUGH_STORED_POINTER)
def test_a_stored_pointer_is_noticed_however_it_is_used(way):
    assert loads_pointers(module(Emulator("H100"), THROUGH_STORED_POINTER[way], FUNCTIONS))


def test_a_kernel_that_frees_memory_is_not_rehearsed():
    body = "{ .param .b64 old; st.param.b64 [old], %a1; call free, (old); }"
    assert rehearse(body) == ("it allocates or frees memory, which could not be undone", True)


@pytest.mark.parametrize(
    "body",
    [
        ADD_TO_ARGUMENT,
        "setp.ne.u64 %p0, %a1, 0; @%p0 st.global.u32 [%a1], 1;",  # an output that is not wanted
        "ld.global.u64 %d1, [%a0+8]; add.u64 %d0, %a0, %d1; red.global.add.u32 [%d0+16], 1;",  # an offset in bytes
    ],
)
def test_other_writes_are_rehearsed_on_copies(body):
    assert rehearse(body) == (None, True)


def test_a_rehearsal_that_is_interrupted_leaves_nothing_behind(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LaunchChecker, "_read_reports", interrupt)
    assert rehearse(ADD_TO_ARGUMENT) == ("interrupted", True)


def test_what_another_thread_writes_during_a_rehearsal_is_kept(monkeypatch):
    device = Emulator("H100")
    given, start = device.allocate(32), LaunchChecker._start

    def write_and_start(*arguments):
        device.write(given + 24, b"upload")
        start(*arguments)

    monkeypatch.setattr(LaunchChecker, "_start", write_and_start)
    ptx, params, shape = module(device, ADD_TO_ARGUMENT), encode_words(given, 0), Shape((1, 1, 1), (1, 1, 1))
    device.fill(given, 0, 32)
    LaunchChecker(device).launch(
        LaunchToCheck(ptx, "test", shape, params, [range(given, given + 32)], is_rehearsal=True)
    )
    assert device.read(given, 32).tobytes() == bytes(24) + b"upload" + bytes(2)


def test_a_rehearsal_reports_the_element_of_the_programs_own_array():
    device = Emulator("H100")
    given = device.allocate(32)
    ptx = module(device, "st.global.u32 [%a0+16], %t;")
    launch = LaunchToCheck(
        ptx, "test", Shape((1, 1, 1), (64, 1, 1)), encode_words(given, 0), [range(given, given + 32)]
    )
    rehearsed, made = LaunchChecker(device), LaunchChecker(device)
    rehearsed.launch(dataclasses.replace(launch, is_rehearsal=True))
    made.launch(launch)
    assert [bug.kind for bug in rehearsed.bugs] == ["race"]
    assert rehearsed.bugs == made.bugs


WALK = "mov.u64 %d0, %a0; next: red.global.add.u32 [%d0], 1; add.u64 %d0, %d0, STEP; setp.ne.u64 %p0, %d0, %a1;"
# A kernel, its two pointers as offsets from an array of 256 bytes, and whether either points into that array.
POINTERS_OUTSIDE = {
    "backwards to before the start": (WALK.replace("STEP", "-4") + "@%p0 bra next;", (252, -4), True),
    "in strides to past the end": (WALK.replace("STEP", "32") + "@%p0 bra next;", (8, 264), True),
    "counting from 1": ("red.global.add.u32 [%a1+4], 1;", (0, -4), True),
    "only the end": ("red.global.add.u32 [%a1+-4], 1;", (256, 256), False),
    "only the end, generic": ("st.u32 [%a1+-4], 1;", (256, 256), False),
}


@pytest.mark.parametrize("case", POINTERS_OUTSIDE)
def test_a_pointer_outside_its_array_raises_no_alarm_and_changes_nothing(device, case):
    body, offsets, is_found = POINTERS_OUTSIDE[case]
    memory = allocate_zeros(device, 1024)
    array = range(memory.address + 256, memory.address + 512)
    params, shape = encode_words(*(array.start + offset for offset in offsets)), Shape((1, 1, 1), (1, 1, 1))
    checker = LaunchChecker(device)
    checker.launch(LaunchToCheck(module(device, body), "test", shape, params, [array] * is_found, is_rehearsal=True))
    assert (checker.bugs, device.read(memory.address, 1024).any()) == ([], False)


def test_a_rehearsal_reads_what_it_has_written(device):
    body = "st.global.u64 [%a0], 64; ld.volatile.global.u32 %r2, [%a0]; mad.wide.u32 %d0, %r2, 1, %a0;"
    memory, checker = allocate_zeros(device, 32), LaunchChecker(device)
    ptx, params = module(device, body + "st.global.u32 [%d0], 1;"), encode_words(memory.address, 0)
    buffers = [range(memory.address, memory.address + 32)]
    checker.launch(LaunchToCheck(ptx, "test", Shape((1, 1, 1), (1, 1, 1)), params, buffers, is_rehearsal=True))
    assert [(bug.kind, bug.offset_bytes) for bug in checker.bugs] == [("bounds", 64)]
