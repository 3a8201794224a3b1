"""How true each tool's times are, and how long each takes to give one."""

import functools
import json
import statistics
import tempfile
import time

from benchmarks.peers.harness import gpu, in_child, on_device, profiler_of, show

SPINS_NS = {"spin 1 µs": 1000, "spin 10 µs": 10_000, "spin 100 µs": 100_000}
SHORT = [("soa_sum", 2**12), ("soa_sum", 2**20), ("gather", 2**20), ("collatz", 2**18), ("black_scholes", 2**24)]
REPEATS = 5


def cases():
    from llvmlite import ir
    from numba import cuda
    from numba.cuda import types
    from numba.cuda.extending import intrinsic

    from tests.reference import kernels

    @intrinsic
    def now_ns(context):
        read = ir.InlineAsm(ir.FunctionType(ir.IntType(64), []), "mov.u64 $0, %globaltimer;", "=l", side_effect=True)
        return types.int64(), lambda target, builder, signature, values: builder.call(read, [])

    @cuda.jit
    def spin(duration_ns):
        start_ns = now_ns()
        while now_ns() - start_ns < duration_ns:
            pass

    reference = functools.cache(kernels.cases)
    spins = {name: (spin, 1, 1, (duration_ns,)) for name, duration_ns in SPINS_NS.items()}
    return spins | {f"{name}, n = {n:,}": reference(n)[name] for name, n in SHORT}


def _repeated(measure):
    """The median answer and wall time of a few, and the wall time of the first."""
    answers, walls = [], []
    for _ in range(REPEATS):
        started = time.perf_counter()
        answers.append(measure())
        walls.append(time.perf_counter() - started)
    return statistics.median(answers), statistics.median(walls), max(walls)


def with_gpuwb():
    """One answer is both the cold and the warm time. The cold one is compared, as the peers flush the cache."""
    from workbench.measure.experiments.replay_time import time_replay
    from workbench.measure.profiler import ExperimentInputs
    from workbench.measure.timing import Timer

    timer, results = Timer(gpu()), {}
    for name, case in cases().items():
        profiler = profiler_of(case, timer)
        time_replay(
            profiler, profiler.replay, ExperimentInputs(timer)
        )  # reads the PTX, as the peers' first call compiles

        def measure(profiler=profiler):
            time_replay(profiler, profiler.replay, ExperimentInputs(timer))
            return profiler.kernel.timings["cold"].median_ns

        results[name] = (*_repeated(measure), all(timing.settled for timing in profiler.kernel.timings.values()))
    return results


def with_do_bench():
    from triton.testing import do_bench

    results = {}
    for name, case in cases().items():
        launch = on_device(case)
        do_bench(launch)
        results[name] = _repeated(lambda launch=launch: do_bench(launch, return_mode="median") * 1e6)
    return results


def with_nvbench():
    from cuda import bench
    from numba import cuda

    walls = {}
    for name, case in cases().items():
        launch = on_device(case)
        launch()

        def measure(state, name=name, launch=launch):
            stream, started = cuda.external_stream(state.get_stream().addressof()), time.perf_counter()
            state.exec(lambda _: launch(stream), batched=False)
            walls[name] = time.perf_counter() - started

        bench.register(measure).set_name(name)
    with tempfile.NamedTemporaryFile("r") as file:
        bench.run_all_benchmarks(["nvbench", "--json", file.name, "--timeout", "3"])
        results = {}
        for benchmark in json.load(file)["benchmarks"]:
            summaries = {item["tag"]: item for item in benchmark["states"][0]["summaries"]}
            seconds = float(summaries["nv/cold/time/gpu/mean"]["data"][0]["value"])
            results[benchmark["name"]] = seconds * 1e9, walls[benchmark["name"]]
    return results


def report():
    ours, triton, nvbench = map(in_child, (with_gpuwb, with_do_bench, with_nvbench))
    rows = []
    for name, true_ns in SPINS_NS.items():
        errors = [abs(tool[name][0] - true_ns) for tool in (ours, nvbench, triton)]
        rows.append([name, *(f"{error / 1000:.2f}" for error in errors), f"{errors[0] / min(errors[1:]):.2f}"])
    show("Error in µs", ["kernel", "gpuwb", "NVBench", "do_bench", "gpuwb / better peer"], rows)
    rows = [
        [
            name,
            *(f"{tool[name][0] / 1000:.1f}" for tool in (ours, nvbench, triton)),
            *(f"{tool[name][1] * 1000:.1f}" for tool in (ours, nvbench, triton)),
            f"{ours[name][1] / triton[name][1]:.3f}",
            f"{ours[name][2] / triton[name][1]:.3f}",
            "yes" if ours[name][3] else "no",
        ]
        for name in ours
    ]
    tools = ("gpuwb", "NVBench", "do_bench")
    columns = [*(f"{tool} µs" for tool in tools), *(f"{tool} wall ms" for tool in tools)]
    show("Answers and wall times", ["kernel", *columns, "wall / do_bench's", "worst of 5", "settled"], rows)
