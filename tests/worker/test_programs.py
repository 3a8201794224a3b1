"""Unchanged programs in the real worker: on the GPU where there is one, and otherwise on the emulator."""

import asyncio
from pathlib import Path

import pytest

from workbench.protocol.messages import Settings
from workbench.session.session import Session

PROGRAMS = sorted((Path(__file__).parents[1] / "programs").glob("*.py"))
# Each row's calls, read from the programs' loops. Those not listed make one launch.
CALLS = {
    "bitonic_sort": [55],
    "debug_assertion": [2],
    "heat_2d": [10],
    "overlapping_views": [1, 1, 1, 1, 1, 2],  # with Numba's own, for two assignments and a transpose
    "pinned_streams": [4],
    "prefix_scan": [1, 1, 1],
    "saxpy_forall": [1, 1],
    "unified_memory": [2],
}
OPEN_ENDED = {"breadth_first_search", "gufuncs", "library_reduce", "ufuncs"}  # the data, or Numba, decides
UNCOUNTED = {"recursion": "recursive"}

DOUBLING = """\
import numpy as np
from numba import cuda

@cuda.jit(cache=True)
def double(values):
    values[cuda.grid(1)] *= 2

cuda.select_device(0)
values = cuda.to_device(np.ones(64, np.float32))
double[2, 32](values)
assert (values.copy_to_host() == 2).all()
"""


@pytest.fixture(scope="module")
def run():
    """Runs a script, always in the same worker."""
    session = Session(Settings(), output=lambda text: print(text, end=""))
    with asyncio.Runner() as runner:
        yield lambda path: runner.run(session.run(str(path)))[0]
        runner.run(session.close())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
@pytest.mark.slow_except("gufuncs", "heat_2d", "pinned_streams", "tiled_matmul")
def test_a_program_passes_its_own_checks_and_its_kernels_are_counted(run, program):
    result = run(program)
    assert result.error is None
    assert result.kernels
    if program.stem not in OPEN_ENDED:
        assert sorted(kernel.calls for kernel in result.kernels) == CALLS.get(program.stem, [1])
    for kernel in result.kernels:
        if program.stem in UNCOUNTED:
            assert UNCOUNTED[program.stem] in kernel.missing["counting"]
        elif program.stem == "unified_memory" and not result.device.emulated:
            assert "mapped" in kernel.missing["counting"]
        else:
            assert kernel.missing.get("counting") is None
            assert any(figure.origin == "counted" for figure in kernel.metrics.values())


@pytest.mark.parametrize(
    "ending", ["cuda.close()", "cuda.get_current_device().reset()", "cuda.current_context().reset()"]
)
@pytest.mark.slow_except("cuda.close()")
def test_a_launch_is_still_replayed_after_the_program_closes_the_device(run, tmp_path, ending):
    (tmp_path / "closing.py").write_text(DOUBLING + ending)
    result = run(tmp_path / "closing.py")
    assert result.error is None
    assert result.kernels[0].value("gld_transactions") == 64 * 4 // 32


@pytest.mark.slow
def test_a_cached_kernel_runs_twice_and_leaves_nothing_beside_the_script(run, tmp_path):
    script = tmp_path / "cached.py"
    script.write_text(DOUBLING)
    for result in (run(script), run(script)):
        assert result.error is None
        assert [kernel.name for kernel in result.kernels] == ["double"]
    assert list(tmp_path.iterdir()) == [script]
