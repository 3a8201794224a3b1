"""Checks of plain PTX, which has no markers, and the state that lasts from one launch to the next."""

import numpy as np
import pytest
from numba import cuda

from workbench.analysis.bugs import find_added_bugs
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.launches import LaunchChecker, check_launch
from workbench.capture.checking.written import WrittenMemory
from workbench.capture.launch import Allocation
from workbench.capture.poison import poison_device
from workbench.model.errors import Unsupported
from workbench.model.profile import Shape
from workbench.ptx.parser import parse
from workbench.ptx.passes.checking.scan import SCAN_ENTRY, write_scan_kernel
from workbench.ptx.ptxas import assemble

HEADER = ".version 8.0\n.target sm_{}{}\n.address_size 64\n"
# Each thread stores its number, at a multiple of it.
SCATTER = """
.visible .entry scatter(.param .u64 data, .param .u32 step)
{
    .reg .b32 %thread, %step;
    .reg .b64 %at;
    ld.param.u64 %at, [data];
    ld.param.u32 %step, [step];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %at, %thread, %step, %at;
    st.global.u32 [%at], %thread;
    MORE
    ret;
}
"""
SHAPE = Shape((1, 1, 1), (4, 1, 1))


@pytest.fixture
def scatter(device):
    """Gives the arguments of `check_launch` for a step, with a buffer that is the first half of an allocation."""
    memory = Allocation(device, 32)
    device.fill(memory.address, 0, 32)

    def make(step, more=""):
        ptx = HEADER.format(*device.info.compute_capability) + SCATTER.replace("MORE", more)
        params = memory.address.to_bytes(8, "little"), step.to_bytes(4, "little")
        return ptx, "scatter", SHAPE, params, [range(memory.address, memory.address + 16)], ["data"]

    return make


@pytest.mark.parametrize(("step", "kinds"), [(4, []), (0, ["race"]), (8, ["bounds"]), (2, ["bounds"])])
def test_one_launch_of_plain_ptx_is_checked(device, scatter, step, kinds):
    arguments = scatter(step)
    bugs = check_launch(device, *arguments)
    assert [(bug.kind, bug.array) for bug in bugs] == [(kind, "data") for kind in kinds]
    assert not device.read(arguments[4][0].stop, 16).any()
    assert (find_added_bugs([], bugs), find_added_bugs(bugs, bugs)) == (bugs, [])


def test_an_unknown_barrier_is_refused_before_the_launch(device, scatter):
    arguments = scatter(4, "bar.sync 1, 32;")
    with pytest.raises(Unsupported, match=r"bar\.sync"):
        check_launch(device, *arguments)
    assert not device.read(arguments[4][0].start, 16).any()


def test_records_are_cleared_when_the_blocks_numbers_run_out(device, scatter):
    checker = LaunchChecker(device)
    checker.launch(LaunchToCheck(*scatter(4)))
    checker._floor = 2**64 - 2**44
    for _ in range(4):
        checker.launch(LaunchToCheck(*scatter(4)))
    assert not checker.bugs
    checker.launch(LaunchToCheck(*scatter(0)))
    assert [bug.thread.block for bug in checker.bugs] == [(0, 0, 0)]


def test_what_another_library_writes_counts_as_written(device):
    memory, written = Allocation(device, 11), WrittenMemory(device)
    buffer = range(memory.address, memory.address + 11)
    module = parse(HEADER.format(*device.info.compute_capability))
    assert assemble(write_scan_kernel(module.version, module.target), SCAN_ENTRY).cubin
    poison_device(device, buffer)
    written.add(buffer, is_poisoned=True)
    device.write(memory.address + 4, bytes(4))
    assert device.read(written.get_flags(buffer, module), 11).tolist() == [0] * 4 + [1] * 4 + [0] * 3
    device.write(memory.address, bytes(11))
    assert written.get_flags(buffer, module) == 0


def test_a_recursive_kernel_runs_unchecked_and_its_output_counts_as_written(check):
    @cuda.jit("int64(int64)", device=True)
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @cuda.jit
    def recurse(out, n):
        out[0] = fibonacci(n)

    @cuda.jit
    def double(out):
        out[0] *= 2

    def program():
        out = cuda.device_array(1, np.int64)
        recurse[1, 1](out, 6)
        double[1, 1](out)
        assert out[0] == 16

    assert check(program, unchecked=("recurse",)) == []


def test_markers_leave_numbas_own_code_as_it_was(check):
    @cuda.jit
    def kernel(a):
        a[cuda.grid(1)] = 1

    check(lambda: kernel[1, 4](cuda.device_array(4)))
    assert "wb_" not in "".join(kernel.inspect_asm().values())
