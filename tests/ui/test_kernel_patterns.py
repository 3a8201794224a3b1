"""A --kernel that matches nothing is bad usage on the screen too."""

import pytest

from tests.profiles import run
from tests.ui.stories import gpu, watching
from workbench.ui.app import find_exit_status

FAILED = run(error="it broke\nTraceback")


@pytest.mark.parametrize(
    ("made", "pattern", "expected"),
    [
        (run(), "rel*", (0, [])),
        (run(), "absent", (2, ["no kernel matches --kernel 'absent'; the kernels are reduce, relax"])),
        (FAILED, "absent", (1, ["heat.py failed: it broke"])),
    ],
)
async def test_the_screen_checks_that_each_kernel_pattern_matched(made, pattern, expected):
    source = gpu(made, kernels=(pattern,))
    async with watching(source) as user:
        await user.until(lambda: not source.busy)
        assert ("no kernel matches" in user.screen) == (expected[0] == 2)
    assert find_exit_status(user.app) == expected


async def test_a_program_that_the_user_stopped_may_not_have_reached_the_kernel():
    source = gpu(kernels=("absent",))
    async with watching(source) as user:
        await user.sees("x stop")
        await user.press("x")
        source.session.outcomes.put_nowait(run(stopped="it was stopped on request"))
        await user.until(lambda: not source.busy)
    assert find_exit_status(user.app) == (0, [])
