"""A planted costly line gets the largest share of its kernel's time."""

import asyncio

import pytest

from workbench.measure.experiments.doubled_work import AddedTime
from workbench.measure.experiments.line_times import share_out
from workbench.protocol.messages import Settings
from workbench.session.session import Session

PROGRAM = """import math
import numpy as np
from numba import cuda

@cuda.jit
def planted(out, values, counts, turns):
    i = cuda.grid(1)
    x = values[i]
    for turn in range(turns):
        {line}
    out[i] = x

size = {size}
values = cuda.to_device(np.random.default_rng(0).random(size))
planted[size // 128, 128](cuda.device_array(size), values, cuda.to_device(np.zeros(4, np.int32)), 16)
"""
PLANTED_LINE = 10
ARITHMETIC = "x = math.sqrt(x * x + 1.5) / (x + 2.5) + x * (x - turn)"
CHASE = "x = values[int(x * 1e9 + i + turn) & (values.size - 1)]"


def profile_planted(line, size, settings, folder):
    async def run():
        session = Session(settings)
        try:
            await session.run(str(folder / "program.py"))
        finally:
            await session.close()
        return session.profile.runs[0].kernels[0]

    (folder / "program.py").write_text(PROGRAM.format(line=line, size=size))
    return asyncio.run(run())


@pytest.mark.parametrize("line", [ARITHMETIC, CHASE], ids=["arithmetic", "a load that the compiler merges"])
def test_the_planted_line_comes_first(line, clockwork, tmp_path):
    first, *others = profile_planted(line, 256, Settings(python=clockwork), tmp_path).line_times
    assert first.line.number == PLANTED_LINE
    assert first.share + sum(item.share for item in others) <= 1.001


@pytest.mark.parametrize(
    ("added", "spilling", "shares"),
    [
        ({1: 0.2, 2: 0.5}, set(), {2: 0.5, 1: 0.2}),
        ({1: 0.25, 2: 9.0}, set(), {2: 0.8, 1: 0.2}),
        ({1: 1.2, 2: 9.0}, set(), {2: 0.5, 1: 0.5}),
        ({1: 0.1, 2: 4.0, 3: 0.5}, {2, 3}, {2: 0.8, 1: 0.1, 3: 0.1}),
        ({1: 0.9, 2: 0.8}, {2}, {1: 0.9, 2: 0.1}),
        ({1: 0.5, 2: 0.1}, {2}, {1: 0.5, 2: 0.1}),
        ({1: 1.1, 2: 3.0}, {2}, {1: 1.0}),
    ],
)
def test_a_line_whose_copy_adds_too_much_does_not_squeeze_out_the_others(added, spilling, shares):
    found = {item.line: item.share for item in share_out(AddedTime(added, spilling))}
    assert found == pytest.approx(shares)
    assert next(iter(found)) == next(iter(shares))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        (ARITHMETIC, "math"),
        (CHASE, "memory"),
        ("x += cuda.atomic.add(counts, int(x) & 3, 1) & 1", "atomics"),
    ],
)
def test_on_a_gpu_the_planted_line_holds_most_of_the_time_and_decides_the_verdict(line, verdict, tmp_path):
    kernel = profile_planted(line, 2**20, Settings(), tmp_path)
    first, *others = kernel.line_times
    assert (first.line.number, kernel.verdict) == (PLANTED_LINE, verdict)
    assert first.share > 0.5
    assert all(item.share < 0.1 for item in others)
