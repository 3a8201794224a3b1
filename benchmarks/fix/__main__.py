"""Measure how much faster each expert's twin is than its naive program, in kernel time. It needs a GPU.

python -m benchmarks.fix [--unseen]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import workbench
from benchmarks.fix.twins import list_cases, write_patched


def measure_kernel_time(script: Path) -> float:
    """Profile a script on the first GPU, and return the traced time of all its kernel calls, in nanoseconds."""
    return float(workbench.profile(script, device=0).kernels["total_time_ns"].sum())


def main() -> int:
    """Print each twin's speed-up, and their geometric mean. Return 1 if any program could not be measured."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fix", description=__doc__.splitlines()[0])
    parser.add_argument("--unseen", action="store_true", help="also run the programs that are held back")
    scripts = list_cases("programs", unseen=parser.parse_args().unseen)
    speedups = []
    with tempfile.TemporaryDirectory() as folder:
        for script in scripts:
            try:
                naive_ns = measure_kernel_time(script)
                twin_ns = measure_kernel_time(write_patched(script, Path(folder)))
            except workbench.WorkbenchError as error:
                print(f"FAILED {script.stem}: {error}", flush=True)
                continue
            speedups.append(naive_ns / twin_ns)
            times = f"naive {naive_ns / 1e6:8.3f} ms, twin {twin_ns / 1e6:8.3f} ms"
            print(f"{script.stem:24}{times}{speedups[-1]:8.2f}×", flush=True)
    if speedups:
        print(f"RESULT geometric mean of {len(speedups)} speed-ups: {statistics.geometric_mean(speedups):.2f}×")
    return 0 if len(speedups) == len(scripts) else 1


if __name__ == "__main__":
    sys.exit(main())
