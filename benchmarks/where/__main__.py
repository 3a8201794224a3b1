"""Whether gpuwb finds where a program's time goes, and what looking costs. It needs a GPU.

python -m benchmarks.where [host] [lines] [verdicts] [gate] [overhead] [--keep FOLDER] [--jobs N] [--tiny]
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.programs import LOOP
from benchmarks.where.gate import gate
from benchmarks.where.harness import HERE, MD, Bench, carrying_on, is_in, marked_lines
from benchmarks.where.kernel_lines import lines
from benchmarks.where.verdicts import verdicts

PAIRS = {"launches": 7, "copies": 3, "lattice": 2}  # a loop that the host limits varies most


def host(bench):
    """Check that each program's planted host line comes first, with the time that the program itself measured."""
    scripts = sorted((HERE / "host").glob("*.py"))
    first = close = 0
    for script in scripts:
        with carrying_on(script.name):
            run, output = bench.profile(f"host-{script.stem}", script, bench.script_arguments)
            [line] = marked_lines(script, "costly")
            planted_ns = output.read_number("PLANTED") * 1e9
            top = first_priority(run)
            is_first = is_in(top, script) and top.get("line") == line
            steps = (run.get("steady") or {}).get("steps")
            entries = [entry for entry in run.get("host_lines", []) if is_in(entry, script) and entry["line"] == line]
            ratio = sum(entry["time_ns"] for entry in entries) / steps / planted_ns if steps else 0
            first += is_first
            close += abs(ratio - 1) <= 0.1
            print(
                f"{script.stem:19}line {line} {'first' if is_first else 'MISSED':7}{planted_ns / 1e6:6.2f} ms planted, "
                f"read {ratio:.2f}×, {steps} steps ({output.seconds:.1f} s); {describe_priority(top)}"
            )
    print(f"RESULT host: of {len(scripts)} planted lines, {first} come first and {close} are within 10%")
    with carrying_on("md"):
        run, output = bench.profile("host-md", MD, bench.md_arguments)
        forces = [kernel["verdict"] for kernel in run["kernels"] if kernel["name"] == "forces"]
        print(f"RESULT md: first is {describe_priority(first_priority(run))}; forces: {forces}")
        print(f"md: {output.read_number('RESULT')} ms a step by its own timer; steady: {run.get('steady')}")


def first_priority(run):
    return (run.get("priorities") or [{}])[0]


def describe_priority(priority):
    if not priority:
        return "no priorities"
    place = f"{Path(priority.get('file') or '').name}:{priority.get('line')}"
    return f"{place} {priority.get('share') or 0:.0%} {priority.get('title')}"


def overhead(bench):
    """Time three loops by their own timers, under Python and under gpuwb, interleaved."""
    launches = bench.folder / "launches.py"
    launches.write_text(LOOP)
    cases = {
        "launches": (launches, ["10" if bench.tiny else "100000", "numba"]),
        "copies": (HERE / "tiny_copies.py", bench.script_arguments),
        "lattice": (HERE / "lattice.py", bench.script_arguments),
    }
    for name, (script, arguments) in cases.items():
        pairs_us = {"µs": []} if name == "lattice" else {"µs": [], "mean": []}  # a median round leaves out rare stalls
        for repeat in range(1 if bench.tiny else PAIRS[name]):
            with carrying_on(name):
                plain = bench.execute(f"{name}-python-{repeat}", [sys.executable, script, *arguments])
                _, traced = bench.profile(f"{name}-gpuwb-{repeat}", script, arguments)
                for label, pairs in pairs_us.items():
                    pairs.append((plain.read_number(label), traced.read_number(label)))
                    print(f"{name}, {label}: {pairs[-1][0]:.2f} a step under python, {pairs[-1][1]:.2f} under gpuwb")
        for label, pairs in pairs_us.items():
            if pairs:
                plain_us, traced_us = map(statistics.median, zip(*pairs, strict=True))
                print(f"RESULT overhead, {name}, {label}: {traced_us / plain_us - 1:+.1%}, between the medians")


def main():
    parts = {part.__name__: part for part in (host, lines, verdicts, gate, overhead)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep every profile, report and log here")
    parser.add_argument("--tiny", action="store_true", help="use tiny sizes, to try the harness on the emulator")
    parser.add_argument("--jobs", type=int, default=1, help="how many gates run side by side")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench((options.keep or Path(temporary)).resolve(), options.tiny, options.jobs)
        bench.folder.mkdir(parents=True, exist_ok=True)
        for name in options.parts or parts:
            print(f"\n== {name}")
            started = time.perf_counter()
            with carrying_on(name):
                parts[name](bench)
            print(f"({name} took {time.perf_counter() - started:.0f} s)")


if __name__ == "__main__":
    main()
