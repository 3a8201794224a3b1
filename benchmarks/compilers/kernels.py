"""Each compiler's kernels: gpuwb's sectors over Nsight Compute's, the rebuild over the original, and the verdict."""

import functools
import re
import statistics
from dataclasses import dataclass

from benchmarks.compilers.harness import PROGRAMS, say_met
from benchmarks.peers.counters import NCU, format_ratio
from benchmarks.where.harness import carrying_on, kernel_metric

KERNELS_EACH = 6
SECTORS_WITHIN, REBUILD_WITHIN = 0.02, 0.03
# gpuwb's metric and ncu's. Both count `cp.async` among the loads, and atomics as neither loads nor stores.
SECTORS = {ours: theirs for [ours], [theirs] in (NCU["load sectors"], NCU["store sectors"])}


@dataclass
class Score:
    """Which of the targets one kernel meets."""

    has_same_sectors: bool
    has_same_time: bool
    has_verdict: bool


def prepare(bench):
    """Give the tasks that take ncu's counts, which also fill the compilers' caches."""
    return {f"ncu {compiler}": functools.partial(count_sectors, bench, compiler) for compiler in bench.compilers}


def count_sectors(bench, compiler):
    options = [f"--metrics={','.join(SECTORS.values())}", "--cache-control=none"]
    launches, output = bench.under_ncu(f"{compiler}-ncu", options, bench.plain_command(compiler))
    if output.status:
        print(f"{compiler} fails under ncu, without gpuwb: {output.stderr[-400:]}")
    return launches


def report(bench):
    print(f"{'':36}{'µs':>5}{'loads':>8}{'stores':>8}{'rebuild':>8}  verdict")
    scores, count = [], 0
    for compiler in bench.compilers:
        found = []
        with carrying_on(compiler):
            found = score_program(bench, compiler)
        scores += found
        count += max(len(found), KERNELS_EACH)  # a kernel that is absent misses every target
    sectors = sum(score.has_same_sectors for score in scores)
    rebuilds = sum(score.has_same_time for score in scores)
    verdicts = sum(score.has_verdict for score in scores)
    print(
        f"RESULT kernels: of {count}, sectors are within {SECTORS_WITHIN:.0%} of ncu's on {sectors} "
        f"(28 in 30: {say_met(30 * sectors >= 28 * count)}), the rebuild is within {REBUILD_WITHIN:.0%} on {rebuilds} "
        f"(all: {say_met(rebuilds == count)}), and {verdicts} have a verdict "
        f"(9 in 10: {say_met(10 * verdicts >= 9 * count)})"
    )


def score_program(bench, compiler):
    run, output = bench.profile(compiler, PROGRAMS[compiler], bench.script_arguments)
    is_right = f"CHECKED {KERNELS_EACH}" in output.stderr
    print(f"{compiler}: results {'right' if is_right else 'NOT CONFIRMED'}, {output.seconds:.1f} s")
    launches = bench.prepared.get(f"ncu {compiler}", [])
    if not launches:
        with carrying_on(f"ncu {compiler}, alone"):
            launches = count_sectors(bench, compiler)
    prefix = "triton_" if compiler == "torch-compile" else ""  # PyTorch's own kernels are not Inductor's
    return [score_kernel(kernel, launches) for kernel in run["kernels"] if kernel["name"].startswith(prefix)]


def score_kernel(kernel, launches):
    """Print a kernel's row, and give its score."""
    matched = match_launches(kernel, launches)
    ratios, remarks, has_same_sectors = [], [], True
    for metric, counter in SECTORS.items():
        if not matched or metric not in kernel["metrics"]:
            ratios.append("no ncu" if metric in kernel["metrics"] else "none")
            has_same_sectors = False
            continue
        ours, theirs = kernel_metric(kernel, metric), statistics.median(launch[counter] for launch in matched)
        ratios.append(format_ratio(ours, theirs))
        if abs(ours - theirs) > SECTORS_WITHIN * theirs:
            has_same_sectors = False
            remarks.append(f"{metric} {ours:,.0f}, ncu {theirs:,.0f}")

    ablation = kernel.get("ablation", {})
    rebuild = ablation["rebuilt_ns"] / ablation["times_ns"]["whole"] if ablation.get("rebuilt_ns") else None
    has_verdict = kernel["verdict"] not in (None, "undecided")
    if not has_verdict and ablation:
        remarks.append(ablation["sentence"])
    reasons = {reason: name for name, reason in reversed(kernel["missing"].items())}  # each under its first experiment
    remarks += [f"no {name}: {reason}" for reason, name in reasons.items()]
    print(
        f"  {kernel['name'][:33]:34}{kernel_metric(kernel, 'mean_time_ns') / 1000:5.0f}{ratios[0]:>8}{ratios[1]:>8}"
        f"{f'{rebuild:.3f}' if rebuild else 'none':>8}  {'; '.join([kernel['verdict'] or 'none', *remarks])[:220]}"
    )
    return Score(has_same_sectors, bool(rebuild) and abs(rebuild - 1) <= REBUILD_WITHIN, has_verdict)


def match_launches(kernel, launches):
    """Find ncu's launches of a kernel: those of its shape that have its name, as a word or else inside a symbol."""
    shape = kernel["shape"]["grid"], kernel["shape"]["block"]
    alike = [item for item in launches if (read_size(item["Grid Size"]), read_size(item["Block Size"])) == shape]
    name = re.split(r"::|\.", re.split(r"[<(\[]", kernel["name"])[0])[-1]
    as_word = [item for item in alike if re.search(rf"\b{re.escape(name)}\b", item["Kernel Name"])]
    return as_word or [item for item in alike if name in item["Kernel Name"]]


def read_size(text):
    """Read a size that ncu wrote as "(256, 1, 1)"."""
    return [int(number) for number in re.findall(r"\d+", text)]
