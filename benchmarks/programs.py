"""What tracing costs a program, and what the clocks inside a kernel read. It needs a GPU.

python -m benchmarks.programs [overhead] [long] [regions]
"""

import asyncio
import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.peers.harness import gpu, profiler_of, show

LONG = 819_200
FMA_CYCLES = 4  # from one float32 multiply-add to another that needs its result, from Volta on
# It prints the microseconds for a launch, in the median of ten rounds, and then in all but the first.
LOOP = """
import sys, time
import numpy as np
from numba import cuda

@cuda.jit
def step(values, turn):
    values[cuda.grid(1)] += turn

values, launch = cuda.to_device(np.zeros(1024, np.float32)), step[4, 256]
if sys.argv[2] == "cupy":  # which launches several times as fast
    import cupy
    kernel = cupy.RawKernel('extern "C" __global__ void step() {}', "step")
    launch = lambda *_: kernel((4,), (256,), ())
launch(values, 0)
rounds_s = []
for _ in range(10):
    started_s = time.perf_counter()
    for turn in range(int(sys.argv[1]) // 10):
        launch(values, turn)
    cuda.synchronize()
    rounds_s.append(time.perf_counter() - started_s)
print("µs", sorted(rounds_s)[5] / (int(sys.argv[1]) // 10) * 1e6)
print("mean", sum(rounds_s[1:]) / 9 / (int(sys.argv[1]) // 10) * 1e6)
"""


def loop(launches, *command, library="numba"):
    """The microseconds for a launch, and the peak megabytes of the command, its worker and the program."""
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script, tempfile.TemporaryFile("w+") as output:
        script.write(LOOP)
        script.flush()
        arguments = [*command, script.name, *["--"] * bool(command), str(launches), library]
        process, peaks_mb = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output), {}
        while process.poll() is None:
            time.sleep(0.05)
            for pid in family(process.pid):
                peaks_mb[pid] = max(peaks_mb.get(pid, 0), resident_mb(pid))
        output.seek(0)
        found = float(re.search(r"µs ([\d.]+)", output.read())[1]), sum(peaks_mb.values())
        print(
            f"{launches:,} launches: {found[0]:.2f} µs each, {found[1]:.0f} MB in {len(peaks_mb)} processes",
            file=sys.stderr,
        )
        return found


def family(pid):
    """A process and all its descendants."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        children = []
    return [pid, *(member for child in children for member in family(child))]


def resident_mb(pid):
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6
    except (OSError, IndexError):
        return 0


def traced(launches, path, library="numba"):
    return loop(launches, "-m", "workbench", "run", "--format=json", "-o", str(path), library=library)


def overhead(launches=40_000, pairs=3):
    with tempfile.TemporaryDirectory() as folder:
        found = [(loop(launches)[0], traced(launches, Path(folder, "loop.gpuwb"))[0]) for _ in range(pairs)]
    rows = [[f"{plain:.2f}", f"{under:.2f}", f"{under / plain - 1:+.1%}"] for plain, under in found]
    show("µs for a launch, in processes run in turn", ["python", "gpuwb run", "slowdown"], rows)


def long(cases=(("numba", 1000), ("numba", LONG), ("cupy", LONG), ("cupy", 10 * LONG))):
    from workbench.model.file import load, save

    rows = [["numba, without gpuwb", f"{LONG // 100:,}", "", f"{loop(LONG // 100)[1]:.0f}", *[""] * 4]]
    with tempfile.TemporaryDirectory() as folder:
        for library, launches in cases:
            path = Path(folder, "loop.gpuwb")
            _, peak_mb = traced(launches, path, library)
            times_s = [time.perf_counter()]
            profile = load(path)
            times_s.append(time.perf_counter())
            save(profile, path)
            times_s.append(time.perf_counter())
            asyncio.run(draw(profile))
            times_s.append(time.perf_counter())
            seconds = (f"{later - earlier:.2f}" for earlier, later in itertools.pairwise(times_s))
            lost = launches + 1 - profile.runs[0].kernels[0].calls
            rows.append(
                [library, f"{launches:,}", lost, f"{peak_mb:.0f}", f"{path.stat().st_size / 1e6:.1f}", *seconds]
            )
            print(*rows[-1], file=sys.stderr)
    show("Long runs", ["library", "launches", "lost", "peak MB", "file MB", "open s", "save s", "draw s"], rows)


async def draw(profile):
    """Starts the screen, and draws the Program page."""
    from workbench.ui.pages import PAGES
    from workbench.ui.sources import RecordedSource
    from workbench.ui.workbench import Workbench

    async with Workbench([RecordedSource(lambda: profile)]).run_test(size=(160, 48)) as pilot:
        await pilot.press(str([*PAGES].index("program") + 1))
        await pilot.pause()


def regions():
    import numpy as np

    from tests.clocks import chain, chase, ring, spin
    from workbench.measure.pipeline import run_experiments
    from workbench.measure.profiler import ExperimentInputs
    from workbench.measure.timing import Timer

    timer, rows = Timer(gpu()), []

    def read(case):
        row = profiler_of(case, timer)
        run_experiments(row, ExperimentInputs(timer), "replay", "regions")
        [region] = row.kernel.regions
        turns = region.turns or [1] * len(region.ready_cycles)
        cycles = (statistics.median(np.divide(each, turns)) for each in (region.issue_cycles, region.ready_cycles))
        return region, *cycles

    for cycles in (200, 1000, 10_000, 100_000):
        lengths = np.zeros((5, 32), np.int64)
        for out in lengths:  # Numba's own binary, without gpuwb's clocks
            spin[1, 32](out, cycles)
        own = int(np.median(lengths))
        region, _, ready = read((spin, 1, 32, (np.zeros(32, np.int64), cycles)))
        rows.append([cycles, own, f"{ready:.0f}", f"{ready - own:+.0f}", region.clock_cycles, *region.warnings])
    show("A spin, in cycles", ["asked", "by its own clock", "region", "error", "clocks' cost"], rows)

    rows = []
    for links in (16, 64, 256, 1024):
        region, _, ready = read((chain(links), 1, 32, (np.zeros(32, np.float32),)))
        rows.append([links, FMA_CYCLES * links, f"{ready:.0f}", f"{ready - FMA_CYCLES * links:+.0f}", *region.warnings])
    show("A chain of multiply-adds, in cycles", ["links", "known", "region", "error"], rows)

    rows, l2_cells = [], gpu().info.l2_bytes // 4
    for name, cells, warming in (("L1", 2**12, 2**6), ("L2", 2**20, 2**14), ("DRAM", 8 * l2_cells, 0)):
        stride = 64 if warming else 2**16 + 64
        region, issue, ready = read((chase, 1, 1, (np.zeros(1), ring(cells, stride), warming, 1000)))
        rows.append([name, f"{issue:.0f}", f"{ready:.0f}", f"{region.slowdown:.2f}", *region.warnings])
    show("A dependent load, in cycles", ["from", "issue", "ready", "slowdown"], rows)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("overhead", "long", "regions"):
        globals()[part]()
