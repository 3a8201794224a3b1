"""The emulator against Numba's simulator on the reference kernels, and how it scales.

    python benchmarks/emulator.py [--skip-simulator] [KERNEL ...]

The simulator takes several minutes. Both sides time a whole `kernel[grid, block](*host_arrays)` call, copies included.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

N = 65_536
REPEATS = 7


def timed(kernel, grid, block, arguments):
    """Seconds by the clock and by this process's CPU time, which other load on the machine disturbs less."""
    start = time.perf_counter(), time.process_time()
    kernel[grid, block](*arguments)
    return time.perf_counter() - start[0], time.process_time() - start[1]


def median_times(*case):
    timed(*case)  # compiles
    return [statistics.median(column) for column in zip(*(timed(*case) for _ in range(REPEATS)), strict=True)]


def simulate(name):
    from numba import cuda

    jit = cuda.jit
    cuda.jit = lambda *function, lineinfo=None, **options: jit(*function, **options)  # the simulator refuses lineinfo
    from tests.reference.kernels import cases

    print(json.dumps(timed(*cases(N)[name])))


def simulated(name):
    """The simulator is chosen when Numba is imported, so it needs a process of its own."""
    command = [sys.executable, __file__, "--simulate", name]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def tenfold(name, kernel, grid, block, arguments):
    """The same case with ten copies of its data."""
    if name == "transpose_tiled":
        out, matrix = arguments
        return kernel, (grid[0], 10 * grid[1]), block, (np.hstack([out] * 10), np.vstack([matrix] * 10))
    join = np.vstack if name == "aos_sum" else np.hstack
    grown = [(join if np.ndim(item) == 2 else np.hstack)([item] * 10) if np.ndim(item) else item for item in arguments]
    return kernel, 10 * grid, block, grown


def launch_cost(kernel, grid, block, arguments):
    """CPU seconds and peak working bytes of the launch alone, with its arrays already on the device."""
    from numba import cuda

    case = kernel, grid, block, [cuda.to_device(item) if np.ndim(item) else item for item in arguments]
    _, cpu_s = median_times(*case)
    tracemalloc.start()
    timed(*case)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return cpu_s, peak_bytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL")
    parser.add_argument("--skip-simulator", action="store_true")
    parser.add_argument("--simulate", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Numba's, about host arrays and small grids
    if options.simulate:
        simulate(options.simulate)
        return

    from tests.reference.kernels import cases
    from workbench.capture.numba import fake_driver
    from workbench.devices.emulator import Emulator

    fake_driver.install(Emulator())
    chosen = {name: case for name, case in cases(N).items() if name in options.kernels or not options.kernels}
    print(f"{'10× the threads':<16}{'CPU time':>10}{'memory, KiB':>20}")
    for name, case in chosen.items():
        (small_s, small_bytes), (large_s, large_bytes) = launch_cost(*case), launch_cost(*tenfold(name, *case))
        print(f"{name:<16}{large_s / small_s:>9.1f}×{small_bytes / 1024:>11,.0f} → {large_bytes / 1024:>6,.0f}")
    if options.skip_simulator:
        return

    print(f"\n{f'n = {N:,}':<16}{'emulator':>12}{'simulator':>12}{'speed-up':>10}{'by CPU time':>13}")
    speedups = []
    for name, case in chosen.items():
        ours, theirs = median_times(*case), simulated(name)
        speedups.append(np.divide(theirs, ours))
        clock, cpu = speedups[-1]
        print(f"{name:<16}{ours[0] * 1e3:>9.1f} ms{theirs[0]:>10.1f} s{clock:>9,.0f}×{cpu:>12,.0f}×", flush=True)
    clock, cpu = map(statistics.geometric_mean, zip(*speedups, strict=True))
    print(f"{'geometric mean':<40}{clock:>9,.0f}×{cpu:>12,.0f}×")


if __name__ == "__main__":
    main()
