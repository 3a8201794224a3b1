"""Clocks inside a kernel, on the Source page."""

import pytest
from msgspec.structs import replace

from tests.profiles import DEVICE, kernel, profile, run
from tests.report.test_region import REGION
from tests.ui.stories import LARGE, SMALL, gpu, watching
from tests.ui.test_analysis import two_files
from workbench.model.errors import WorkbenchError
from workbench.model.profile import Lines, Region
from workbench.model.recordings import recording


def clocked(first=None):
    """A GPU that answers every request with the same readings."""

    async def time_region(run_id, kernel_id, lines):
        source.session.asked.append(lines)
        source.session.put(run(kernel(regions=(replace(REGION, lines=lines),))))

    source = gpu(first or run(kernel()))
    source.session.time_region = time_region
    return source


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_the_shipped_recording_shows_its_region_and_cannot_time_another(size):
    async with watching(recording("black-scholes"), size=size) as user:
        await user.press("3")
        await user.sees(
            r"╭ loads: issue \d+, ready [\d,]+ cycles", r"▸.┃.*spot\[i\]", r"Clocks · loads \(black_scholes"
        )
        await user.sees(r"ready +\d+ .* cycles +\d+ ns", r"took \d\.\d\d×")
        await user.press("shift+tab", "enter")
        await user.sees("▶ clock: start", "SASS, by source line")
        await user.press("escape", "v", "enter")
        await user.sees("A recording keeps no launch to time", r"--region black_scholes.py:\d+ ")


@pytest.mark.parametrize("keys", [("v", "down"), ("shift+down",), ("down", "v", "up")])
async def test_selected_lines_are_timed(keys):
    source = clocked()
    async with watching(source) as user:
        await user.sees("relax")
        await user.press("3", *keys)
        await user.sees("selecting heat.py:7-8", "•", "enter time these lines")
        await user.press("enter")
        await user.sees("╭ lines 7-8: issue 20, ready 600 cycles", "Clocks · heat.py:7-8", "1.25×")
    assert source.session.asked[-1] == Lines("heat.py", 7, 8)


async def test_a_selection_stays_in_its_file_and_escape_only_cancels_it():
    async with watching(two_files()) as user:
        await user.press("3", "v", "end")
        await user.sees("selecting heat.py:2-3")
        await user.press("escape")
        await user.sees("Source · flux.py:9")
        await user.press("v", "1", "3")
        await user.sees("Source · flux.py:9")


async def test_n_goes_through_nested_and_refused_regions_and_a_gives_the_line_back():
    inner = Region(Lines("heat.py", 8, 8), refusal="the compiler left no instruction of these lines")
    outer = replace(REGION, warnings=("The clocks also enclose 9 machine instructions of other lines.",))
    async with watching(profile(run(kernel(regions=(inner, outer))))) as user:
        await user.press("3")
        await user.sees("! see the warning", "! The clocks also enclose 9", "region 1 of 2", "line 8: not timed, as")
        await user.press("n")
        await user.sees("Not timed: the compiler left no instruction", "region 2 of 2")
        await user.press("tab", "a")
        await user.sees("PTX", "┏ Source")
        await user.press("n")
        await user.sees("region 2 of 2")


@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (run(kernel(), device=replace(DEVICE, emulated=True)), "The emulator has no clock"),
        (
            run(kernel(timings={}, missing={"counting": "it takes a raw pointer"})),
            "not replayed: it takes a raw pointer",
        ),
    ],
)
async def test_lines_that_cannot_be_timed_get_the_reason(first, reason):
    source = clocked(first)
    async with watching(source) as user:
        await user.sees("relax")
        await user.press("3", "v", "enter")
        await user.sees(reason)
    assert len(source.session.asked) == 1


async def test_a_fault_while_timing_and_a_bad_marker_are_explained():
    async def fault(*_):
        raise WorkbenchError("the GPU faulted")

    source = gpu(run(kernel(missing={"regions": "the marker on line 9 of heat.py ends no region"})))
    source.session.time_region = fault
    async with watching(source) as user:
        await user.sees("relax")
        await user.press("3", "v", "enter")
        await user.sees("heat.py:7 could not be timed: the GPU faulted", "clocks: the marker on line 9")
