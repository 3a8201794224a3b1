"""The time that gpuwb's diagnosis of one kernel adds, beside what `ncu --set full` adds for one launch of it.

As in `benchmarks.peers`, the diagnosis is timing, counters, ablation and occupancy, and what ncu adds is the wall time
with it less the wall time without. The same difference is printed for gpuwb's whole command, which also starts its
processes, builds a .cu file, times each line, disassembles and measures the GPU's ceilings.
"""

import functools
import json

from benchmarks.compilers.harness import PROGRAMS, require_success, say_met
from benchmarks.where.harness import GPUWB, carrying_on, kernel_metric

KERNELS = {"triton": "row_softmax", "cupy-raw": "kinetic_energy", "cu": "tiled_transpose"}
MOST_SHARE = 0.1


def list_compilers(bench):
    return [compiler for compiler in KERNELS if compiler in bench.compilers]


def prepare(bench):
    """Give the tasks that fill the compilers' caches. The .cu file has none."""
    cached = [compiler for compiler in list_compilers(bench) if compiler != "cu"]
    return {f"cache {compiler}": functools.partial(run_alone, bench, compiler) for compiler in cached}


def run_alone(bench, compiler):
    command = [*bench.plain_command(compiler), KERNELS[compiler]]
    return require_success(bench.execute(f"diagnosis-{compiler}-plain", command))


def report(bench):
    compilers, shares = list_compilers(bench), []
    for compiler in compilers:
        with carrying_on(compiler):
            shares.append(compare_times(bench, compiler))
    if shares:
        is_met = len(shares) == len(compilers) and max(shares) <= MOST_SHARE
        print(
            f"RESULT diagnosis: {min(shares):.3f} to {max(shares):.3f} of what ncu adds, "
            f"for {len(shares)} of {len(compilers)} kernels ({MOST_SHARE}: {say_met(is_met)})"
        )


def compare_times(bench, compiler):
    """Print what each tool adds, and give the diagnosis's time over ncu's."""
    name, label = KERNELS[compiler], f"diagnosis-{compiler}"
    options = ["--format", "json", "-o", bench.folder / f"{label}.gpuwb"]
    output, lines = bench.watch(label, [*GPUWB, "run", PROGRAMS[compiler], *options, "--", name])
    [kernel] = json.loads(require_success(output).stdout)["runs"][0]["kernels"]
    if not kernel["verdict"]:
        raise RuntimeError(f"{name} has no diagnosis: {set(kernel['missing'].values())}")

    def find_seconds(start):
        return next(seconds for seconds, line in lines if line.startswith(start))

    ended_s, started_s, diagnosed_s = map(find_seconds, ("CHECKED", "timing ", "disassembling "))
    plain_s = run_alone(bench, compiler).seconds
    command = [*bench.plain_command(compiler), name]
    _, under_ncu = bench.under_ncu(f"{label}-ncu", ["--set=full", "--launch-count=1"], command)
    diagnosis_s, ncu_s = diagnosed_s - started_s, under_ncu.seconds - plain_s
    print(
        f"{compiler} {name}, {kernel_metric(kernel, 'mean_time_ns') / 1000:.0f} µs: the diagnosis takes "
        f"{diagnosis_s:.2f} s and ncu adds {ncu_s:.2f} s, a ratio of {diagnosis_s / ncu_s:.3f}. The verdict comes "
        f"{diagnosed_s - ended_s:.2f} s after the program's last line, and the whole command adds "
        f"{output.seconds - plain_s:.2f} s"
    )
    return diagnosis_s / ncu_s
