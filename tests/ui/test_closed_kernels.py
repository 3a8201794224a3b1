"""Kernels that come without PTX."""

from tests.profiles import run
from tests.ui.stories import gpu, steady, watching
from workbench.model.profile import CLOSED


async def test_a_closed_kernel_is_offered_no_fix_no_clocks_and_no_what_if():
    missing = dict.fromkeys(("counting", "ablation"), "its library comes without PTX")
    gemm = steady("gemm", compiler=CLOSED, missing=missing, ablation=None, code=None, lines=(), sites=())
    async with watching(gpu(run(gemm))) as user:
        await user.sees("gemm", "A closed kernel comes without PTX")
        for page in "1", "3", "4":
            await user.press(page)
            await user.sees_no("try fixes|time lines|try a change|tries a|next access|PTX, SASS")
        await user.press("t")
        await user.sees("it cannot be rebuilt")
