"""A training loop with a Triton and a CuPy kernel: whether its loss is unchanged, and its two slow lines are named."""

import functools
import re
import sys

from benchmarks.compilers.harness import require_success, say_met
from benchmarks.where.harness import MD

SCRIPT = MD.parents[1] / "train" / "seeded.py"
MODES = {"plain": [], "compile": ["--compile"], "graph": ["--graph"]}
SLOW_LINES = {"col_softmax": "tl.load(x_ptr + rows * n_cols", "row_norm": "pow((double)"}  # text that each holds
SOURCE_LINES = SCRIPT.with_name("train.py").read_text().splitlines()


def prepare(bench):
    """Give the tasks that find the losses without gpuwb, which also fill the compilers' caches."""

    def run_alone(mode):
        return read_loss(require_success(bench.execute(f"train-{mode}-python", [sys.executable, SCRIPT, *MODES[mode]])))

    return {f"train {mode}": functools.partial(run_alone, mode) for mode in MODES}


def report(bench):
    """The plain run has the GPU to itself. The other two share it, since only their losses are judged."""
    results = {}
    for modes in ["plain"], ["compile", "graph"]:
        results |= bench.side_by_side({mode: functools.partial(profile_mode, bench, mode) for mode in modes})
    equal = sum(has_same_loss for has_same_loss, _ in results.values())
    named = results["plain"][1] if "plain" in results else 0
    print(
        f"RESULT train: the loss is equal in {equal} of {len(MODES)} runs ({say_met(equal == len(MODES))}), "
        f"and {named} of {len(SLOW_LINES)} slow lines are named ({say_met(named == len(SLOW_LINES))})"
    )


def profile_mode(bench, mode):
    """Print one run under gpuwb. Give whether its loss is unchanged, and how many of the slow lines it names."""
    run, output = bench.profile(f"train-{mode}", SCRIPT, MODES[mode])
    loss, loss_alone = read_loss(output), bench.prepared.get(f"train {mode}")
    kernels, named = run["kernels"], 0
    replayed = sum("timings" in kernel for kernel in kernels)
    lines = [
        f"{mode}: loss {loss} under gpuwb, {loss_alone} alone; "
        f"{replayed} of {len(kernels)} kernels replayed; {output.seconds:.1f} s"
    ]
    for name, text in SLOW_LINES.items():
        kernel = next((kernel for kernel in kernels if kernel["name"] == name), {})
        findings = kernel.get("findings", [])
        [number] = (at for at, line in enumerate(SOURCE_LINES, 1) if text in line)
        naming = [finding for finding in findings if names_line(finding, number)]
        named += bool(naming)
        listed = ", ".join(f"{finding['kind']} on line {finding.get('line')}" for finding in naming or findings)
        missing = "" if naming else f" {set(kernel.get('missing', {}).values()) or ''}"
        lines.append(f"  {name}: {'named' if naming else 'NOT NAMED'}, {kernel.get('verdict')}; {listed}{missing}")
    print("\n".join(lines))
    return loss == loss_alone and not run["error"], named


def names_line(finding, number):
    """Tell whether a finding is on a line, or names it among the other lines that have the same fault."""
    return any(place.get("line") == number for place in [finding, *finding.get("more_lines", [])])


def read_loss(output):
    found = re.search(r"RESULT .* loss (\S+)", output.stdout + output.stderr)
    if not found:
        raise RuntimeError(f"no loss, exit status {output.status}: {output.stderr[-600:]}")
    return found[1]
