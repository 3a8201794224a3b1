"""Finding out why a kernel is slow: the Source, Advice and Limits pages."""

import pytest
from msgspec.structs import replace

from tests.profiles import detailed_run, emulated_run, kernel, profile, run
from tests.ui.stories import LARGE, SMALL, gpu, watching
from workbench.measure.pipeline import PENDING_AT_FIRST
from workbench.model.errors import WorkbenchError
from workbench.model.profile import (
    Change,
    Code,
    Figure,
    Line,
    LineCost,
    ListedInstruction,
    Resources,
    Site,
    WhatIf,
)
from workbench.model.recordings import recording
from workbench.ui.pages.source_state import source_cursors

LOAD, CALL, HELPER = Line("heat.py", 2), Line("heat.py", 3), Line("flux.py", 9)


def with_metrics(one, origin, **values):
    return replace(one, metrics=one.metrics | {name: Figure(value, origin) for name, value in values.items()})


def two_files():
    code = Code(
        (
            ListedInstruction("ld.global.f32 %f1, [%rd1];", LOAD),
            ListedInstruction("$L1:"),
            ListedInstruction("sin.approx.f32 %f2, %f1;", HELPER),
        ),
        {
            "flux.py": {8: "def flux(x):", 9: "    return sin(x)"},
            "heat.py": {1: "def relax(a):", 2: "    tile[t] = a[i]", 3: "    a[i] = flux(tile[t])"},
        },
        (ListedInstruction("LDG.E R0, [R2.64]", LOAD), ListedInstruction("MUFU.SIN R1, R0", HELPER)),
    )
    lines = (
        LineCost(LOAD, {"inst_executed": 25, "gld_transactions": 16, "shared_bank_conflicts": 1}),
        LineCost(HELPER, {"inst_executed": 75, "branches": 4, "divergent_branches": 1}),
    )
    sites = (
        Site(LOAD, "load", "global", "a", 4, 1, 16, 4, tuple(range(0, 512, 16)), 16, 16),
        Site(LOAD, "store", "shared", "", 4, 1, 2, 1, tuple(range(0, 256, 8)), 2, 8),
        Site(CALL, "store", "global", "a", 4, 1, 4, 4, tuple(range(0, 128, 4)), 4, 4),
    )
    one = with_metrics(kernel(lines=lines, sites=sites), "counted", shared_bank_conflicts=1, divergent_branches=1)
    return replace(profile(run(with_metrics(one, "estimated", inst_executed=100))), code={"c": code})


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_the_line_cursor_crosses_files_and_the_code_follows_it(size):
    async with watching(two_files(), size=size) as user:
        await user.press("3", "z")
        await user.sees(r"▸.*~25% +16 +1 +2 +tile\[t\] = a\[i\]", r"ld.global.f32 %f1, \[%rd1\]", "LDG.E R0")
        await user.press("end")
        await user.sees("Source · flux.py:9", r"▸.*~75% +25% +9 +return sin", "sin.approx", "MUFU.SIN", "PTX · 1 of 2")
        assert "LDG" not in user.screen
        assert source_cursors(user.app.view).line == HELPER


async def test_a_goes_through_the_accesses_and_draws_each():
    async with watching(two_files()) as user:
        await user.press("3")
        await user.sees("global load of a", "16 sectors where 4 would do", r"\[■···■···\]", "access 1 of 2")
        await user.press("a")
        await user.sees("shared store", "2 wavefronts", "word 1 ■·■·", " 2 ■·■·")
        await user.press("a")
        await user.sees("heat.py:3", r"\[■■■■■■■■\]|\[ 0  1  2")
        await user.press("a")
        await user.sees("global load of a")


async def test_a_line_can_be_clicked_and_chosen_in_the_enlarged_source():
    async with watching(two_files()) as user:
        await user.press("3")
        await user.sees("return sin")
        row = next(y for y, line in enumerate(user.screen.splitlines()) if "return sin" in line)
        await user.pilot.click(offset=(50, row))
        await user.sees("Source · flux.py:9")
        await user.press("enter", "up", "escape")
        await user.sees("Source · flux.py:8", "No instructions are counted here")


async def test_enter_on_a_finding_goes_to_its_line():
    async with watching(recording("monte-carlo")) as user:
        await user.sees("Advice: The grid is too small")
        await user.press("4")
        await user.sees(r"▸1 +The grid is too small ", "4 blocks cannot fill 132 SMs")
        index, finding = next(item for item in enumerate(user.app.view.findings) if item[1].line)
        await user.press(*["down"] * index)
        await user.sees(f"▸{index + 1} +{finding.title}", f"monte_carlo.py:{finding.line.number}")
        await user.press("3", "home", "4", "enter")
        await user.sees(f"Source · monte_carlo.py:{finding.line.number}", "▸!")


async def test_a_large_overview_gives_the_top_finding_with_its_evidence():
    async with watching(recording("monte-carlo"), size=LARGE) as user:
        await user.sees(
            "Top findings.*\n. The grid is too small", "more on the Advice page", r"achieved occupancy is \d+%"
        )
        await user.sees(r"load efficiency .*\n.* [\d,]+ excess sectors in all")


@pytest.mark.parametrize("size", [(80, 21), SMALL, LARGE])  # a notice can take three of 24 rows
async def test_the_overview_leads_with_host_arrays_on_the_emulator(size):
    emulated = emulated_run()
    bounds = {name: Figure(1000, "estimated") for name in ("memory_bound_ns", "math_bound_ns")}
    first, last = emulated.kernels
    first = replace(first, metrics=first.metrics | bounds)
    last = replace(last, host_calls=last.calls, host_arrays={"values": 4096})
    async with watching(profile(replace(emulated, kernels=(first, last))), size=size) as user:
        await user.sees("Host arrays are copied on")


async def test_the_limits_page_holds_a_kernel_against_the_roofs_and_peaks():
    async with watching(recording("black-scholes"), size=LARGE) as user:
        await user.press("5")
        await user.sees("measured roofs", r"● ~\S+ FLOP/B, ~\d+% of the memory roof", r"IPC ~\S+ of 4", "on 132 SMs")
        await user.sees("balance of", r"float32 +~\d+% █", "black_scholes_literals.* float64")


async def test_a_recording_shows_its_stalls_and_what_ifs_but_cannot_try_more():
    async with watching(profile(detailed_run()), size=LARGE) as user:
        await user.press("4")
        await user.sees("32 registers: 1.25× the time", "400 µs → 500 µs", "the driver refused", "local memory +75%")
        await user.press("t")
        await user.sees("A recording keeps no launch")
        await user.press("right")
        await user.sees_no("Stalls")


async def test_a_change_is_checked_tried_and_shown():
    async def what_if(run_id, kernel_id, changes):
        source.session.put(run(kernel(what_ifs=(WhatIf(changes[0], Resources(32, spill_bytes=24), 1.0),))))

    source = gpu(run())
    source.session.what_if = what_if
    async with watching(source) as user:
        await user.sees("relax")
        await user.press("t")
        await user.enters("registers=3")
        await user.sees("a register cap is from 16 to 255, not 3", "it has 38 now")
        await user.enters("registers=32")
        await user.sees("4 Advice", "32 registers: .*24 B spilled, occupancy 100%")
    assert source.profile.runs[0].kernels[0].what_ifs[0].change == Change(max_registers=32)


async def test_a_change_that_fails_or_finds_nothing_says_so():
    async def what_if(run_id, kernel_id, changes):
        if changes[0].prefer:
            raise WorkbenchError("the GPU faulted")

    source = gpu(run())
    source.session.what_if = what_if
    async with watching(source) as user:
        await user.sees("relax")
        await user.press("t", "enter")
        await user.sees("Nothing was tried: no change looks worth it")
        await user.press("t")
        await user.enters("prefer=l1")
        await user.sees("prefer=l1 could not be tried: the GPU faulted")
        source.session.live = ()
        await user.press("t")
        await user.sees("launches have gone")


async def test_figures_still_to_come_are_pending_and_then_absent_with_a_reason():
    source = gpu()
    async with watching(source, size=LARGE) as user:
        source.session.put(run(kernel(pending=PENDING_AT_FIRST)))
        await user.press("2")
        await user.sees("Throughput", "IPC +… pending")
        await user.press("3")
        await user.sees("Measuring…")
        source.session.outcomes.put_nowait(run(kernel(missing={"disassembly": "nvdisasm is missing"})))
        await user.sees("Nvdisasm is missing")
        await user.press("2")
        await user.sees_no("pending")


@pytest.mark.parametrize(("math_ns", "said"), [(1000, "likely memory"), (1001, "too close to name")])
async def test_the_emulator_names_a_side_only_when_its_bound_is_twice_the_other(math_ns, said):
    counted = emulated_run()
    bounded = with_metrics(counted.kernels[0], "estimated", memory_bound_ns=2000, math_bound_ns=math_ns)
    async with watching(profile(replace(counted, kernels=(bounded,)))) as user:
        await user.sees("memory .* ≥ ~2.00 µs", "estimated lower bounds", said)


async def test_the_emulator_never_weights_by_time():
    async with watching(profile(emulated_run()), weight="duration") as user:
        for weight in "sectors", "calls", "sectors":
            await user.sees(rf"\[{weight}\]")
            await user.press("w")
