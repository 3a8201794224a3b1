"""What recording costs a steady PyTorch training step, by the program's own timer."""

import statistics
import sys

from benchmarks.compilers.harness import FOLDER, say_met
from benchmarks.where.harness import GPUWB, carrying_on

SCRIPT = FOLDER / "training_step.py"
STEPS = "launch-bound", "GPU-bound"  # in the order printed
PAIRS = 5
MOST_SLOWDOWN = 0.05


def report(bench):
    """Run the program under Python and under gpuwb, interleaved. gpuwb is ended before its experiments."""
    profiled = [*GPUWB, "run", SCRIPT, "--format", "json", "-o", bench.folder / "step.gpuwb"]
    pairs_ms = {step: [] for step in STEPS}
    for repeat in range(PAIRS):
        with carrying_on("a pair of runs"):
            plain = bench.execute(f"step-python-{repeat}", [sys.executable, SCRIPT])
            traced, _ = bench.watch(f"step-gpuwb-{repeat}", profiled, until=STEPS[-1])
            for step in STEPS:
                plain_ms, traced_ms = plain.read_number(step), traced.read_number(step)
                pairs_ms[step].append((plain_ms, traced_ms))
                print(f"{step}: {plain_ms:.2f} ms a step under python, {traced_ms:.2f} under gpuwb")
    for step, pairs in pairs_ms.items():
        if pairs:
            plain_ms, traced_ms = map(statistics.median, zip(*pairs, strict=True))
            slowdown = traced_ms / plain_ms - 1
            print(
                f"RESULT overhead, {step}: {slowdown:+.1%} ({MOST_SLOWDOWN:.0%}: {say_met(slowdown <= MOST_SLOWDOWN)})"
            )
