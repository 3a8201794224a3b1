import pytest

STUDY = """
import numpy as np
from numba import cuda

import workbench


@cuda.jit
def gather(out, values, stride, turns):
    i = cuda.grid(1)
    for _ in range(turns):
        out[i] += values[i * stride]


@workbench.study(problem={"n": [64]}, options={"stride": [1], "turns": [1]})
def strided(n, stride, turns):
    assert stride < 100, "that stride is too long"
    gather[n // 32, 32](cuda.to_device(np.zeros(n, "f4")), cuda.to_device(np.zeros(n * stride, "f4")), stride, turns)
"""
LESSON = """
title = "Strides [and] loops"

[[step]]
title = "A stride"
target = "strided.py:strided"
vary = { stride = [8, 1] }
say = "Threads read {stride} apart."
code = "out[i] += values[i * stride]"
ask = "Is anything wasted?"
show = [{ panel = "traffic" }, { panel = "line" }]
choice = [
    { text = "No", when = ["gld_efficiency > 99%"], then = "All {gld_transactions} sectors are used." },
    { text = "Yes", then = "It uses {gld_efficiency} of {gld_transactions} sectors." },
]

[[step]]
title = "A loop"
target = "strided.py:strided"
runs = { once = {}, often = { turns = 50 } }
say = "Now fifty times."
ask = "It is…"
show = [{ panel = "compared" }]
moral = "Work takes time."
choice = [
    { text = "Slower", when = ["often.outcome is slower"], then = "{often.gld_requests / gld_requests} the loads." },
    { text = "Not slower", then = "It took {often.slowdown} the time." },
]
"""


@pytest.fixture
def lesson_file(tmp_path):
    (tmp_path / "strided.py").write_text(STUDY)
    (tmp_path / "mine.toml").write_text(LESSON)
    return tmp_path / "mine.toml"
