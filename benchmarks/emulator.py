"""The emulator's time for each kernel, beside the same work in a serial `@njit` loop.

    python -m benchmarks.emulator [--cores N] [--counting] [--check] [KERNEL ...]
    python -m benchmarks.emulator --baseline FOLDER [--repeats N] [PROGRAM ...]

It times launches on arrays that are already on the device. The first includes all of the emulator's own compiling, and
the others are the quickest of several. `--counting` and `--check` also time the kernel with those passes' code in it.
With `--cores 1` the times are CPU times, which other load on the machine disturbs less.

With `--baseline`, it instead times all of `gpuwb run` on the samples and some of tests/programs, beside the copy of
gpuwb in that folder.
"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.emulator_programs import compare_with_baseline
from workbench.capture.adapters import attach_compilers
from workbench.capture.numba.compiled import running_ptx
from workbench.devices.emulator import Emulator
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.parser import parse
from workbench.ptx.passes.counting import EXAMPLE_WORDS, SEEN_BITS, STRIPES, instrument

WARM_UP_S = 3  # a checked kernel can still be compiling hot blocks in its fourth launch
read_clock = time.perf_counter


class RecordingEmulator(Emulator):
    """Keeps the arguments of its latest launch, and its time."""

    def launch(self, kernel, shape, params):
        started_s = read_clock()
        super().launch(kernel, shape, params)
        self.latest, self.latest_s = (kernel, shape, params), read_clock() - started_s


def time_quickest(function, prepare=lambda: None):
    """Call a function at least three times, and for long enough that it is compiled, and return its least time."""
    times_s = []
    while len(times_s) < 3 or (sum(times_s) < WARM_UP_S and len(times_s) < 40):
        prepare()
        started_s = read_clock()
        function()
        times_s.append(read_clock() - started_s)
    return min(times_s)


def make_counting_launch(emulator, library, shape, params, buffers):
    """Return a function that launches the kernel with all of the counting pass's probes."""
    counted = instrument(FlatKernel.of(parse(running_ptx(library)), library._entry_name, params, buffers))
    stride = -(-8 * len(counted.slots) // 128) * 128
    examples = emulator.allocate(8 * 32 * EXAMPLE_WORDS * len(counted.examples))
    words = [emulator.allocate(STRIPES * stride), stride, examples, emulator.allocate(1 << SEEN_BITS)]
    for buffer in buffers:
        sectors = -(-len(buffer) // 32)
        words += buffer.start // 32, sectors, emulator.allocate(2 * sectors)
    kernel = emulator.load(counted.program.text(), library._entry_name, 64)
    return lambda: emulator.launch(kernel, shape, [*params, *(word.to_bytes(8, "little") for word in words)])


def make_checked_launch(emulator, library, shape, params, buffers):
    """Return a function that launches the kernel with all checks on."""
    from workbench.capture.checking.launch_to_check import LaunchToCheck
    from workbench.capture.checking.launches import LaunchChecker
    from workbench.capture.numba.markers import marked_ptx

    checker = LaunchChecker(emulator)
    launch = LaunchToCheck(marked_ptx(library), library._entry_name, shape, params, buffers)
    return lambda: checker.launch(launch)


def measure(emulator, case, variants):
    """Return the serial loop's time, the first launch's, a later launch's, and that of each variant."""
    from numba import cuda

    out, *inputs = case.arguments
    expected = out.copy()
    case.serial(expected, *inputs)
    arrays = [cuda.to_device(array) for array in case.arguments]
    case.kernel[case.grid, case.block](*arrays)
    first_s, launch = emulator.latest_s, emulator.latest
    if not np.isclose(arrays[0].copy_to_host(), expected, rtol=1e-3, atol=1e-4).mean() > 0.999:
        raise SystemExit("the emulator and the serial loop disagree")

    [library] = (overload._codelibrary for overload in case.kernel.overloads.values())
    starts = [array.__cuda_array_interface__["data"][0] for array in arrays]
    buffers = [range(start, start + array.nbytes) for start, array in zip(starts, arrays, strict=True)]
    launches = [lambda: emulator.launch(*launch), *(make(emulator, library, *launch[1:], buffers) for make in variants)]
    serial_s = time_quickest(lambda: case.serial(expected, *inputs), lambda: expected.fill(0))
    return serial_s, first_s, *(time_quickest(item, lambda: arrays[0].copy_to_device(out)) for item in launches)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL")
    parser.add_argument("--cores", type=int, help="the most that the emulator may use (default: all)")
    parser.add_argument("--counting", action="store_true")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--baseline", type=Path, metavar="FOLDER")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each program with --baseline (default: 5)")
    options = parser.parse_args()
    if options.baseline:
        compare_with_baseline(options.baseline, options.kernels, options.repeats)
        return
    if options.cores == 1:
        global read_clock
        read_clock = time.process_time
    warnings.simplefilter("ignore")  # Numba's, about small grids
    emulator = RecordingEmulator(cores=options.cores)
    attach_compilers(emulator)
    variants = {}
    if options.counting:
        variants["counting"] = make_counting_launch
    if options.check:
        from workbench.capture.numba.markers import add_markers

        add_markers()
        variants["checked"] = make_checked_launch

    from benchmarks.emulator_kernels import list_cases

    headings = "".join(f"{name:>18}" for name in ("first launch", "later launches", *variants))
    print(f"{'kernel':<15}{'kind':<12}{'@njit':>10}{headings}")
    rows = []
    for name, case in list_cases().items():
        if name in options.kernels or not options.kernels:
            serial_s, *times_s = measure(emulator, case, variants.values())
            rows.append([time_s / serial_s for time_s in times_s])
            cells = "".join(f"{time_s * 1e3:>8.1f} ms{time_s / serial_s:>6.1f}×" for time_s in times_s)
            print(f"{name:<15}{case.kind:<12}{serial_s * 1e3:>7.1f} ms{cells}", flush=True)
    for title, summarise in (("geometric mean", statistics.geometric_mean), ("worst", max)):
        print(f"{title:<37}{''.join(f'{summarise(column):>17.2f}×' for column in zip(*rows, strict=True))}")


if __name__ == "__main__":
    main()
