"""Trying fixes on the Advice page, and ticking, writing and applying them."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.patches import COMBINE, FAST_MATH, OTHERS, SWAP, patch, patch_of_file, patched_run
from tests.profiles import detailed_run, profile
from tests.ui.stories import LARGE, SMALL, fixing_gpu, gpu, watching
from workbench.model.fixes import KernelTrials, Patch
from workbench.protocol.messages import Settings
from workbench.session.jobs import RunJob, Workload
from workbench.ui.app import _choose_first_page
from workbench.ui.sources import LiveSource


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "heat.py"


@pytest.mark.parametrize("size", [SMALL, LARGE])
async def test_a_saved_patch_is_shown_but_cannot_be_applied(size):
    saved = profile(patched_run())
    async with watching(saved, size=size, page=_choose_first_page(Workload(recording=saved))) as user:
        await user.sees(
            r"▸ \[x\] Accesses are not coalesced +measured 5\.20× faster", "Swap the x and y axes", "identical"
        )
        await user.sees(r"- i, j = cuda.grid\(2\)", r"\+ relax\[red\]\(a\)", "Patch · 2 of 4 edits", r"4\.00?×")
        await user.press("n")
        await user.sees(r"▸ \[ \] Use fast math", r"error up to 2e-7", "It changes rounding")
        await user.press("n")
        await user.sees(r"▸ \[x\] Combine the atomics", "never overlap", r"\[-\] Do column-order", "▸ reduce")
        for key in "space", "a", "w", "f":
            await user.press(key)
            await user.sees("A saved profile cannot be run")


async def test_a_saved_patch_opens_on_a_kernel_that_has_a_fix():
    async with watching(profile(patched_run(patch(COMBINE))), page="advice") as user:
        await user.sees(r"▸ \[x\] Combine the atomics")


async def test_fixes_are_tried_after_a_warning_and_can_be_cancelled():
    source = fixing_gpu(detailed_run())
    async with watching(source) as user:
        await user.sees("f try fixes")
        await user.press("f")
        await user.sees("Try fixes on heat.py", r"run\s+(┃\s+)*again twice")
        for wrong in "much", "nan", "-1", "1":
            await user.enters(wrong)
            await user.sees("The tolerance is a relative error")
        await user.enters("1e-5")
        await user.sees("Running the program", "x cancel")
        assert [(job.target, job.tolerance, job.chosen) for job in source.fix_jobs] == [("heat.py", 1e-5, None)]
        source.session.put(patched_run(patch(SWAP, state="searching", patched_run=None)))
        await user.sees("Trying edits", r"\[x\] Accesses")
        await user.press("space")
        await user.sees("Fixes are being tried")
        await user.press("x")
        await user.sees("It was stopped before", r"\[x\] Accesses")


async def test_a_patch_is_written_and_applied_only_after_asking(script):
    async with watching(fixing_gpu(patched_run(patch_of_file(script))), page="advice") as user:
        await user.sees("2 of 4 edits")
        await user.press("w")
        await user.enters("heat.py")
        await user.sees("not a patch")
        await user.enters("heat")
        await user.sees("Wrote heat.patch")
        assert b"-before\n+after\n" in script.with_suffix(".patch").read_bytes()
        await user.press("a")
        await user.sees("Apply 2 edits", "never overlap")
        await user.press("down", "escape")
        assert script.read_bytes() == b"before\n"
        await user.press("a", "enter")
        await user.sees("Changed heat.py", "Applied")
        assert script.read_bytes() == b"after\n"
        await user.press("a")
        await user.sees("has been applied")


async def test_a_file_that_was_edited_meanwhile_is_left_alone(script):
    async with watching(fixing_gpu(patched_run(patch_of_file(script))), page="advice") as user:
        await user.sees("2 of 4 edits")
        script.write_bytes(b"mine\n")
        await user.press("a", "enter")
        await user.sees("The patch was not applied")
        assert script.read_bytes() == b"mine\n"


async def test_other_ticks_are_tried_before_they_can_be_applied(script):
    source = fixing_gpu(patched_run(patch_of_file(script)))
    async with watching(source, page="advice") as user:
        await user.sees("2 of 4 edits")
        await user.press("space", "n", "space", "n", "n", "space")
        await user.sees("has to be made by hand", "The ticks have changed")
        await user.press("a")
        await user.sees("Try the ticked edits first")
        await user.press("enter")
        await user.until(lambda: source.fix_jobs)
        assert source.fix_jobs[0].chosen == (COMBINE.key, FAST_MATH.key)
        fixes = COMBINE, replace(FAST_MATH, in_patch=True, left_out=""), replace(SWAP, in_patch=False)
        source.session.outcomes.put_nowait(patched_run(patch_of_file(script, *fixes)))
        await user.until(lambda: not source.busy)
        await user.sees("2 of 3 edits")
        assert script.read_bytes() == b"before\n"
        await user.press("a")
        await user.sees("Apply 2 edits", "Rounding changes")


async def test_a_search_that_found_nothing_says_what_it_tried():
    kernels = KernelTrials("relax", 0.9, ("swap-axes",)), KernelTrials("[b]\x1b", 0.1, refusal="its results vary")
    async with watching(fixing_gpu(patched_run(patch(fixes=(), kernels=kernels))), page="advice") as user:
        await user.sees("No edit was found", "tried in vain: swap-axes", r"\[b\]\\x1b", "its results vary")


@pytest.mark.slow
async def test_a_real_program_is_fixed_with_just_the_ticked_edit(script, clockwork, monkeypatch):
    monkeypatch.setattr("tests.ui.stories.PATIENCE_S", 90)
    shutil.copy(Path(__file__).parents[2] / "benchmarks/fix/programs/star_cluster.py", script)
    source = LiveSource("GPU", Workload([RunJob("heat.py", arguments=["64"])], Settings(python=clockwork)))
    async with watching(source) as user:
        await user.until(lambda: not source.busy)
        await user.press("f", *"1e-5", "enter")
        await user.sees("Patched run", "space ticks")
        first, *others = source.profile.runs[0].patch.fixes
        assert first.kind == "powers" and any(fix.in_patch for fix in others)
        for fix in others:
            await user.press("n", *(["space"] if fix.in_patch else []))
        await user.press("a", "enter")
        await user.sees("Patched run", "space ticks", r"Patch · 1 of \d")
        await user.press("a", "enter")
        await user.sees("Changed heat.py")
    assert "math.sqrt(dx**2 + dy**2 + softening)" in script.read_text()
    assert "for j in range(x.size):" in script.read_text()


async def test_a_sample_is_not_edited():
    async with watching(gpu(replace(detailed_run(), target="aos-soa"), targets=("aos-soa",)), page="advice") as user:
        await user.sees("not coalesced")
        await user.press("f")
        await user.sees("The samples are not edited")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [({"target": "heat.ipynb"}, "never a notebook"), ({"process": "rank 0"}, "launched by child")],
)
async def test_what_cannot_be_fixed_is_refused_before_it_runs_again(changes, reason):
    shown = replace(detailed_run(), **changes)
    async with watching(gpu(shown, targets=(shown.target,)), page="advice") as user:
        await user.sees("not coalesced")
        assert "try fixes" not in user.screen
        await user.press("f")
        await user.sees(reason)


async def test_kernels_that_are_not_edited_are_offered_options_and_no_patch():
    run = detailed_run()
    source = fixing_gpu(run)
    async with watching(source, size=LARGE, page="advice") as user:
        await user.sees("f try fixes")
        await user.press("f")
        await user.sees("Try fixes on")
        await user.press("enter")
        await user.until(lambda: source.fix_jobs)
        source.session.outcomes.put_nowait(replace(run, patch=Patch(state="finished", others=OTHERS)))
        await user.sees("there is no patch", r"Use a cap of 64 registers +1\.25× faster", "maxnreg=64", "it is closed")
        await user.press("a")
        await user.sees("There is no edit to use")
