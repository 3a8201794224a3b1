"""Whether a kernel's planted line gets the largest share of its time, and how long it takes to time the lines."""

import statistics
import time

from benchmarks.peers.harness import gpu, in_child, profiler_of
from benchmarks.where.harness import HERE, is_in, kernel_metric, marked_lines


def lines(bench):
    """Check that each kernel's planted line has the largest share of its time, and that trivial lines have little."""
    script = HERE / "planted.py"
    costly, trivial = marked_lines(script, "costly"), marked_lines(script, "trivial")
    run, output = bench.profile("planted", script, bench.script_arguments)
    first, trivial_shares = 0, [0]
    for kernel in run["kernels"]:
        entries = [entry for entry in kernel.get("lines", []) if is_in(entry, script)]
        shares = {entry["line"]: entry["metrics"].get("time_share", 0) for entry in entries}
        planted_share, planted_line = largest_share(shares, costly)
        other_share, other_line = largest_share(shares, set(shares) - set(costly))
        trivial_share, trivial_line = largest_share(shares, trivial)
        is_first = planted_share > other_share
        first += is_first
        trivial_shares.append(trivial_share)
        time_us = kernel_metric(kernel, "mean_time_ns") / 1000
        print(
            f"{kernel['name']:24}{time_us:6.0f} µs {kernel['verdict'] or 'none':10}"
            f"{'first' if is_first else 'MISSED':7}planted {planted_share:4.0%} (line {planted_line}), "
            f"other {other_share:4.0%} ({other_line}), trivial {trivial_share:4.0%} ({trivial_line})"
        )
    print(
        f"RESULT lines: {first} of {len(costly)} planted lines come first; the largest trivial share is "
        f"{max(trivial_shares):.1%}; {output.seconds:.1f} s in all for {len(run['kernels'])} kernels"
    )
    if not bench.tiny:
        seconds = in_child(time_the_experiment)
        print(f"RESULT line times add {statistics.fmean(seconds):.2f} s a kernel, and at most {max(seconds):.2f} s")


def largest_share(shares, numbers):
    """Give the largest share among these lines, and its line."""
    return max(((share, line) for line, share in shares.items() if line in numbers), default=(0, None))


def time_the_experiment():
    """List the seconds that each kernel's line times take, with their builds, which `gpuwb run` starts earlier."""
    from benchmarks.where.planted import make_cases
    from workbench.measure.pipeline import run_experiments
    from workbench.measure.profiler import ExperimentInputs
    from workbench.measure.timing import Timer

    timer, seconds = Timer(gpu()), []
    for case in make_cases():
        profiler = profiler_of(case, timer)
        run_experiments(profiler, ExperimentInputs(timer), "replay", "counting")
        started_s = time.perf_counter()
        run_experiments(profiler, ExperimentInputs(timer), "line-times")
        seconds.append(time.perf_counter() - started_s)
        if not profiler.kernel.line_times:
            raise RuntimeError(f"{profiler.kernel.name} has no line times: {profiler.kernel.missing}")
    return seconds
