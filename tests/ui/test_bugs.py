from msgspec.structs import replace

from tests import profiles
from tests.ui.stories import watching
from workbench.learn.lesson import read_lesson
from workbench.model.file import load
from workbench.model.selection import select


def checked_run():
    return select(load(read_lesson("races").recording), "races.py:shift")


async def test_the_overview_leads_with_a_bug_and_b_goes_to_its_lines():
    async with watching(checked_run()) as user:
        await user.sees("✗ Race between blocks on values · kernel shift_right · races.py", "Split the work")
        await user.sees(r"\d+  values\[i\] \*= 2", "Thread 63 of block 3 writes", "▸ +shift_right")
        await user.press("b")
        await user.sees(r"▸✗ +\d+ +values\[i\] \*= 2", r" ✗ +\d+ +shifted\[i\] = values\[i - 1\]", "Bug: Race between")
        await user.press("down", "down")
        await user.sees(r"▸✗ +\d+ +shifted", "Bug: Race between")


async def test_a_bug_comes_before_a_kernels_findings():
    profile = profiles.profile()
    [run, *_], [bug] = profile.runs, checked_run().runs[0].bugs
    run = replace(run, bugs=(replace(bug, kernel=run.kernels[0].name),) * 9)
    async with watching(replace(profile, runs=(run,))) as user:
        await user.sees("Bugs · 9", "Split the work", r"races.py:\d+", "and 3 more", "▸ +relax")
        await user.press("4")
        await user.sees("▸1 +Bug: Race between blocks")


async def test_b_on_the_source_page_goes_on_to_the_next_bug():
    profile = checked_run()
    [run] = profile.runs
    [bug] = run.bugs
    second = replace(bug, thread=bug.other, other=bug.thread)
    async with watching(replace(profile, runs=(replace(run, bugs=(bug, second)),))) as user:
        await user.press("b")
        await user.sees(r"▸✗ +\d+ +values", "b next bug")
        await user.press("b")
        await user.sees(r"▸✗ +\d+ +shifted")


async def test_a_bug_in_a_kernel_that_faulted_before_it_was_listed_shows_its_own_source():
    profile = checked_run()
    [run] = profile.runs
    faulted = replace(run, kernels=(profiles.kernel("earlier"),), error="an illegal access")
    async with watching(replace(profile, runs=(faulted,))) as user:
        await user.sees("Bugs · 1", "▸ +earlier", "✗ an illegal access")
        await user.press("b")
        await user.sees("Bug · kernel shift_right", "def shift_right", r"✗ +\d+ +values\[i\] \*= 2", "Split the work")
