"""An auto-tuner's timing loop is left out of the steady state, and a program's own use of the same function is not."""

import pytest

from tests.recorder.test_losses import run_and_save

TRITON = {
    "__init__.py": "",
    "testing.py": "def do_bench(function, calls):\n    for _ in range(calls):\n        function()\n",
    "autotuner.py": "from triton.testing import do_bench\ndef _bench(*arguments):\n    do_bench(*arguments)\n",
}
PROGRAM = """
import functools, sys, threading
sys.path.insert(0, {folder!r})
from triton import autotuner, testing

def in_thread(*arguments):  # with none of the program's frames, as in PyTorch's backward pass
    (thread := threading.Thread(target=autotuner._bench, args=arguments)).start()
    thread.join()

{timer}(functools.partial(double[2, 32], values), 200)
for _ in range(7):
    double[2, 32](values)
"""


@pytest.mark.parametrize(("timer", "steps"), [("autotuner._bench", 10), ("in_thread", 10), ("testing.do_bench", 210)])
def test_only_the_programs_own_calls_are_steps(clockwork, tmp_path, timer, steps):
    (package := tmp_path / "site-packages" / "triton").mkdir(parents=True)
    for name, text in TRITON.items():
        (package / name).write_text(text)
    run = run_and_save(PROGRAM.format(folder=str(package.parent), timer=timer), clockwork, tmp_path)
    assert (run.error, run.kernels[0].calls, run.steady.loop_steps) == (None, 210, steps)
