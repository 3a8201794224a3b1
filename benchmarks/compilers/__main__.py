"""Whether every compiler's kernels get the whole analysis, and what that costs. It needs a GPU, ncu and the compilers.

python -m benchmarks.compilers [kernels] [train] [overhead] [diagnosis] [--only COMPILER...] [--keep FOLDER] [--jobs N]
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.compilers import diagnosis, kernels, overhead, train
from benchmarks.compilers.harness import PROGRAMS, CompilerBench
from benchmarks.where.harness import carrying_on

PARTS = {"kernels": kernels, "train": train, "overhead": overhead, "diagnosis": diagnosis}


def prepare(bench, parts):
    """Make all the parts' untimed runs, side by side."""
    tasks = {}
    for part in parts:
        if hasattr(part, "prepare"):
            tasks |= part.prepare(bench)
    bench.prepared = bench.side_by_side(tasks)


def run_step(name, function, *arguments):
    print(f"== {name}")
    started_s = time.perf_counter()
    with carrying_on(name):
        function(*arguments)
    print(f"({name} took {time.perf_counter() - started_s:.0f} s)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=PROGRAMS, help="for kernels and diagnosis")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep every profile, report and log here")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N", help="untimed runs at a time")
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to try mlir and cu on the emulator")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    sys.stdout.reconfigure(line_buffering=True)
    os.environ.setdefault("OMP_NUM_THREADS", "4")  # the programs check their results on the CPU, side by side
    parts = {name: PARTS[name] for name in options.parts or PARTS}
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        bench = CompilerBench(folder, options.tiny, jobs=options.jobs, compilers=tuple(options.only))
        run_step("untimed runs", prepare, bench, parts.values())
        for name, part in parts.items():
            run_step(name, part.report, bench)


if __name__ == "__main__":
    main()
