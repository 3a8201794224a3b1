"""How much of each program's GPU time has a verdict, and whether Nsight Compute contradicts it.

Memory stalls are long scoreboard, LG, MIO and texture throttle, and drain. Math stalls are math pipe throttle, wait,
dispatch, branch resolving and not selected. Each is a share of all the stalls read, which also hold short
scoreboard and barrier. A verdict is contradicted when it is:

- math or divergence, memory throughput is over 1.5 times the SM's, and memory stalls are over half;
- memory or atomics, SM throughput is over 1.5 times memory's, and math stalls are over half;
- balanced, and either of those holds at 3 times;
- latency or launch, and either throughput is over 80% of its peak.
"""

import ast
import csv
import re
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

from benchmarks.where.harness import HERE, carrying_on, kernel_metric

SCRIPTS = [HERE / "programs" / f"{name}.py" for name in ("particles", "irregular", "grids")]
UNITS = {"SM": "sm__", "memory": "gpu__compute_memory_", "L1": "l1tex__", "L2": "lts__", "DRAM": "gpu__dram_"}
THROUGHPUTS = {name: f"{unit}throughput.avg.pct_of_peak_sustained_elapsed" for name, unit in UNITS.items()}
MEMORY_STALLS = ("long_scoreboard", "lg_throttle", "mio_throttle", "tex_throttle", "drain")
MATH_STALLS = ("math_pipe_throttle", "wait", "dispatch_stall", "branch_resolving", "not_selected")
STALLS = {
    name: f"smsp__average_warps_issue_stalled_{name}_per_issue_active.ratio"
    for name in (*MEMORY_STALLS, *MATH_STALLS, "short_scoreboard", "barrier")
}


def verdicts(bench):
    print(__doc__)
    # ncu's runs share the GPU with each other, but never with gpuwb's timings.
    with ThreadPoolExecutor() as pool:
        pending = {script: pool.submit(read_ncu, bench, script) for script in SCRIPTS}
    print(f"{'program':22}{'kernel':18}{'µs':>6} {'verdict':11}", *(f"{name:>6}" for name in THROUGHPUTS), end=" ")
    print("memory and math stalls, top stall")
    programs, checks = [], []
    for script in SCRIPTS:
        launches = []
        with carrying_on(f"ncu on {script.name}"):
            launches = pending[script].result()
        with carrying_on(script.name):
            run, output = bench.profile(script.stem, script, bench.script_arguments)
            for program, names in find_programs(script).items():
                kernels = [kernel for kernel in run["kernels"] if kernel["name"] in names]
                if f"FAILED {program}" in output.stderr or not kernels:
                    print(f"FAILED {program}: see {script.stem}.err")
                programs.append((program, *split_time(kernels)))
                for kernel in kernels:
                    checks.append(print_kernel(program, kernel, find_counters(launches, kernel["name"])))
            print(f"({script.name} took {output.seconds:.0f} s)")
    print_totals(programs, checks)


def print_totals(programs, checks):
    shares = {name: decided_ns / total_ns if total_ns else 0 for name, decided_ns, total_ns in programs}
    print("Share with a verdict:", ", ".join(f"{name} {share:.0%}" for name, share in shares.items()))
    decided_ns, total_ns = sum(row[1] for row in programs), sum(row[2] for row in programs)
    print(
        f"RESULT verdicts: {decided_ns / (total_ns or 1):.1%} of all GPU time, "
        f"{sum(shares.values()) / max(len(shares), 1):.1%} in the mean program, "
        f"{sum(share >= 0.95 for share in shares.values())} of {len(shares)} programs at 95% or more; "
        f"{checks.count(True)} contradictions in {len(checks) - checks.count(None)} kernels checked of {len(checks)}"
    )


def find_programs(script):
    """Map each program in a script to the kernels that it launches."""
    programs = {}
    for function in ast.parse(script.read_text()).body:
        if not isinstance(function, ast.FunctionDef):
            continue
        calls = [node.func for node in ast.walk(function) if isinstance(node, ast.Call)]
        kernels = {call.value.id for call in calls if isinstance(call, ast.Subscript)}
        if kernels:
            programs[function.name] = kernels
    return programs


def has_verdict(kernel):
    return kernel["verdict"] not in (None, "undecided")


def split_time(kernels):
    """Give the traced time of the kernels with a verdict, and of them all."""
    decided_ns = sum(kernel_metric(kernel, "total_time_ns") for kernel in kernels if has_verdict(kernel))
    return decided_ns, sum(kernel_metric(kernel, "total_time_ns") for kernel in kernels)


def read_ncu(bench, script):
    """Give ncu's row for each kernel's first launch. A log kept from the same script is used again."""
    version = zlib.crc32(script.read_bytes() + bytes([bench.tiny]))
    log = bench.folder / f"ncu-{script.stem}-{version:08x}.csv"
    if not log.exists():
        metrics = ",".join([*THROUGHPUTS.values(), *STALLS.values()])
        command = ["ncu", "--csv", "--page=raw", "--print-units=base", "--print-kernel-base=mangled"]
        command += ["--clock-control=none", "--cache-control=none", "--kernel-id=:::1", f"--metrics={metrics}"]
        output = bench.execute(f"ncu-{script.stem}", [*command, sys.executable, script, *bench.script_arguments])
        table = [line for line in output.stdout.splitlines() if line.startswith('"')]
        if not table:
            raise RuntimeError(output.stdout[-400:] + output.stderr[-400:])
        log.write_text("\n".join(table))
    return list(csv.DictReader(log.read_text().splitlines()))[1:]  # the first row holds units


def find_counters(launches, name):
    """Give a kernel's throughputs in percent and its stalls as shares, or None if ncu has no figures for it."""
    for launch in launches:
        if re.search(rf"(\b|{len(name)}){name}(?![a-z_])", launch["Kernel Name"]):
            with carrying_on(f"ncu's figures for {name}"):
                busy = {unit: float(launch[metric].replace(",", "")) for unit, metric in THROUGHPUTS.items()}
                stalls = {stall: float(launch[metric].replace(",", "")) for stall, metric in STALLS.items()}
                return busy, {stall: ratio / sum(stalls.values()) for stall, ratio in stalls.items()}
    return None


def is_contradicted(verdict, busy, memory_stalls, math_stalls):
    """Apply the rule at the top of this file."""
    factor = 3 if verdict == "balanced" else 1.5
    memory_bound = busy["memory"] > factor * busy["SM"] and memory_stalls > 0.5
    math_bound = busy["SM"] > factor * busy["memory"] and math_stalls > 0.5
    if verdict in ("math", "divergence"):
        return memory_bound
    if verdict in ("memory", "atomics"):
        return math_bound
    if verdict == "balanced":
        return memory_bound or math_bound
    if verdict in ("latency", "launch"):
        return max(busy["SM"], busy["memory"]) > 80
    raise ValueError(f"the rule does not cover the verdict {verdict}")


def print_kernel(program, kernel, counters):
    """Print a kernel's row. Return whether ncu contradicts its verdict, or None if that was not checked."""
    time_us = kernel_metric(kernel, "mean_time_ns") / 1000
    cells = [f"{program:22}{kernel['name']:18}{time_us:6.0f} {kernel['verdict'] or 'none':11}"]
    contradicted = None
    if counters:
        busy, stalls = counters
        memory_stalls = sum(stalls[name] for name in MEMORY_STALLS)
        math_stalls = sum(stalls[name] for name in MATH_STALLS)
        cells += [f"{percent:6.0f}" for percent in busy.values()]
        cells.append(f"{memory_stalls:4.0%} {math_stalls:4.0%} {max(stalls, key=stalls.get)}")
        if has_verdict(kernel):
            with carrying_on(kernel["name"]):
                contradicted = is_contradicted(kernel["verdict"], busy, memory_stalls, math_stalls)
    if contradicted:
        cells.append("CONTRADICTED")
    print(*cells)
    return contradicted
