"""What checking does for the kernels that a GPU's driver reports: rehearsals, Triton's words and closed kernels."""

import itertools
from typing import get_args

import pytest
from msgspec.structs import replace

from tests.profiles import detailed_run, profile
from workbench.analysis.bugs import suggest_cure
from workbench.capture.call import Call
from workbench.capture.checking.launch_to_check import LaunchToCheck
from workbench.capture.checking.program import ProgramChecker
from workbench.capture.checking.written import allocate_zeros
from workbench.model.profile import Bug, BugCircumstance, BugKind, BugThread, Kernel, Shape
from workbench.ptx.passes.checking.instrument import add_checks
from workbench.ptx.ptxas import assemble
from workbench.report.bugs import check_report
from workbench.report.components.grid import render_to_string

# Each thread prints, and then stores its number in the same place.
PRINTS = """
.version 8.0
.target sm_75
.address_size 64
.extern .func (.param .b32 func_retval0) vprintf(.param .b64 vprintf_param_0, .param .b64 vprintf_param_1);
.global .align 1 .b8 $str[7] = {104, 101, 108, 108, 111, 10, 0};
.visible .entry greet(.param .u64 data)
{
    .reg .b32 %thread, %count;
    .reg .b64 %at, %format;
    mov.u64 %format, $str;
    cvta.global.u64 %format, %format;
    {
        .param .b64 param0;
        st.param.b64 [param0], %format;
        .param .b64 param1;
        st.param.b64 [param1], 0;
        .param .b32 retval0;
        call.uni (retval0), vprintf, (param0, param1);
        ld.param.b32 %count, [retval0];
    }
    ld.param.u64 %at, [data];
    mov.u32 %thread, %tid.x;
    st.global.u32 [%at], %thread;
    ret;
}
"""
ORIGIN = 0, 0, 0


def test_a_rehearsal_prints_nothing_and_still_finds_bugs(device, capfd):
    if not device.info.emulated:
        pytest.skip("a GPU prints through the C library's buffer")
    memory, checker = allocate_zeros(device, 4), ProgramChecker(device, strict=True)
    params, buffers = [memory.address.to_bytes(8, "little")], [range(memory.address, memory.address + 4)]

    def launch(**more):
        given = LaunchToCheck(PRINTS, "greet", Shape((1, 1, 1), (2, 1, 1)), params, buffers, ["data"], **more)
        assert checker.launch("greet", Call(params, ()), lambda _: given), checker.unchecked
        return capfd.readouterr().out

    assert launch(is_rehearsal=True, compiler="triton") == "" and not device.read(memory.address, 4).any()
    [bug], [plan] = checker.launches.bugs, checker.launches.plans
    assert bug.kind == "race" and "tl.atomic_add" in suggest_cure(bug)
    assert assemble(add_checks(plan, suppress=True, define_grid_sync=True).text, "greet").cubin
    assert launch() == "hello\n" * 2


def test_tritons_cures_have_none_of_numbas_words():
    cures = set()
    for kind, circumstance, space, scope, action, is_lost_update in itertools.product(
        get_args(BugKind),
        (None, *get_args(BugCircumstance)),
        ("global", "shared"),
        ("warp", "grid"),
        ("load", "store", "atomic"),
        (False, True),
    ):
        threads = BugThread(None, "store", ORIGIN, ORIGIN), BugThread(None, action, ORIGIN, ORIGIN)
        bug = Bug(kind, "k", *threads, "a/b", space, scope, is_lost_update, circumstance, compiler="triton")
        cures.add(suggest_cure(bug))
    words = " ".join(cures)
    assert "cuda." not in words and all(word in words for word in ("mask=", "tl.atomic_add", "tl.debug_barrier()"))


def test_closed_kernels_share_one_line():
    kernels = [Kernel(str(n), f"elementwise_kernel<{n}>", 1, compiler="closed") for n in range(30)]
    kernels.append(Kernel("own", "own", 1, compiler="triton"))
    unchecked = {kernel.name: "its library comes without PTX" for kernel in kernels} | {"own": "it ran in a CUDA graph"}
    run = replace(detailed_run(), kernels=tuple(kernels), is_checked=True, unchecked=unchecked)
    lines = [line for line in render_to_string(check_report(profile(run), 80), 80).splitlines() if "for bugs" in line]
    assert lines == [
        "own was not checked for bugs: it ran in a CUDA graph.",
        "30 library kernels without PTX were not checked for bugs.",
    ]
