import re

import pytest
from msgspec.structs import replace
from rich.console import Console

from workbench.model.profile import Line, Lines, ListedInstruction, Region
from workbench.report.components.region import region_code, region_figures, region_headline, region_name, region_report

LOAD = Line("heat.py", 7)
REGION = Region(
    Lines("heat.py", 7, 8, "loads"),
    issue_cycles=(10, 20, 30),
    ready_cycles=(1000, 400, 600),
    clock_mhz=2000,
    clock_cycles=(2, 14),
    slowdown=1.25,
    machine=(
        ListedInstruction("CS2R R4, SR_CLOCKLO  // clock: start"),
        ListedInstruction("LDG.E R0, [R2.64]", LOAD),
        ListedInstruction("MUFU.SIN R1, R0  // not of the region", Line("flux.py", 9)),
        ListedInstruction("CS2R R6, SR_CLOCKLO  // clock: issued"),
    ),
)


def said(region, width=100):
    return "\n".join(line.plain for line in region_figures(region, width))


def test_both_readings_are_given_over_warps_in_cycles_and_time():
    text = said(REGION)
    assert re.search(r"issue +10 +10 +20 +30 +30 cycles +5 ns +10 ns +15 ns", text)
    assert re.search(r"ready +400 +400 +600 +1,000 +1,000 cycles +200 ns +300 ns +500 ns", text)
    assert re.search(r"(?s)3 warps sampled, at 2000 MHz.*1.25× its time.*2 cycles.*14 from\sready", text)
    assert region_headline(REGION) == "issue 20, ready 600 cycles"


def test_in_a_loop_each_warp_is_divided_by_its_own_turns():
    looped = replace(REGION, turns=(10, 1, 2))
    assert region_headline(looped) == "issue 15, ready 300 cycles a turn"
    assert re.search(r"(?s)a turn.*ready +100 .* 400 cycles.*in all.*ready +400 .*1 to 10 turns each", said(looped))


def test_the_histograms_share_an_axis_that_starts_at_zero():
    issue, ready, axis = (line.plain for line in region_figures(REGION, 58, rows=1)[3:6])
    assert [[at - 7 for at, cell in enumerate(row) if cell in "▄█"] for row in (issue, ready)] == [
        [0, 1, 2],
        [20, 30, 50],
    ]
    assert re.fullmatch(r"warps 0 ─+ 1,000 cycles", axis) and len(axis) == 58


def test_one_warp_has_no_distribution():
    text = said(replace(REGION, issue_cycles=(0,), ready_cycles=(0,)))
    assert "1 warp sampled" in text and "│" not in text and "max" not in text


@pytest.mark.parametrize("width", [34, 44, 60, 76, 200])
def test_it_fits_its_width(width):
    large = replace(REGION, ready_cycles=(987_654, 12_345_678, 999_999), turns=(1, 2, 3), warnings=("word " * 40,))
    assert max(line.cell_len for line in region_figures(large, width)) <= width


def test_warnings_come_before_the_figures_and_a_refusal_replaces_them():
    assert said(replace(REGION, warnings=("The clocks moved.",))).startswith("! The clocks moved.\n")
    refused = Region(Lines("heat.py", 7, 7), refusal="clocks need a GPU")
    assert (said(refused), region_headline(refused)) == ("Not timed: clocks need a GPU.", "not timed")
    assert (region_code(refused), region_name(refused.lines)) == ([], "heat.py:7")


def test_the_code_marks_clocks_and_strays_and_says_when_it_is_cut_short():
    start, load, stray, _ = (line.plain.strip() for line in region_code(REGION))
    assert (start, load) == ("▶ clock: start  CS2R R4, SR_CLOCKLO", "7   LDG.E R0, [R2.64]")
    assert stray == "flux.py:9 ! MUFU.SIN R1, R0  not of the region"
    assert "only the first 3" in region_code(replace(REGION, machine=REGION.machine[:3]))[-1].plain


def test_the_report_keeps_names_as_text():
    console = Console(width=80)
    with console.capture() as captured:
        console.print(region_report(replace(REGION, lines=Lines("heat.py", 7, 8, "[red]\x1b[2J")), 80))
    assert r"Clocks round [red]\x1b[2J (heat.py:7-8)" in captured.get() and "LDG.E R0, [R2.64]" in captured.get()
