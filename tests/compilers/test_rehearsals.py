"""On a GPU the checks run before the program's own launch, so they must leave nothing behind."""

import numpy as np
import pytest

from tests.devices.harness import module
from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import LaunchChecker
from workbench.capture.checking.program import ProgramChecker
from workbench.capture.checking.stored_pointers import loads_pointers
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
def test_other_writes_are_rehearsed_and_undone(body):
    assert rehearse(body) == (None, True)


def test_a_rehearsal_that_is_interrupted_is_undone(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LaunchChecker, "_read_reports", interrupt)
    assert rehearse(ADD_TO_ARGUMENT) == ("interrupted", True)
