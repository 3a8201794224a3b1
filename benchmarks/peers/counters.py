"""gpuwb's counters, estimates and lower bounds beside Nsight Compute's counters, and the time that each tool adds."""

import time

from benchmarks.peers.harness import gpu, in_child, on_device, profiler_of, show, under_ncu

NCU = {
    "load sectors": (["gld_transactions"], ["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"]),
    "store sectors": (["gst_transactions"], ["l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum"]),
    "atomic sectors": (
        ["atomic_transactions"],
        [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{kind}.sum" for kind in ("red", "atom")],
    ),
    "shared wavefronts": (
        ["shared_load_transactions", "shared_store_transactions"],
        [f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{kind}.sum" for kind in ("ld", "st")],
    ),
    "local requests": (
        ["local_load_requests", "local_store_requests"],
        [f"l1tex__t_requests_pipe_lsu_mem_local_op_{kind}.sum" for kind in ("ld", "st")],
    ),
    "instructions": (["inst_executed"], ["smsp__inst_executed.sum"]),
    "floating point": (
        ["inst_fp_32", "inst_fp_64"],
        [f"smsp__sass_thread_inst_executed_op_fp{bits}_pred_on.sum" for bits in (32, 64)],
    ),
}
LANES = "smsp__thread_inst_executed_per_inst_executed.ratio"
OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
LARGE, QUICK = 2**24, 2**20
QUICK_KERNELS = "black_scholes", "transpose_tiled", "block_sum", "stencil", "matmul_tiled"


def all_cases(n):
    from benchmarks.peers import unseen
    from tests.reference import kernels

    return kernels.cases(n) | unseen.cases(n)


def analyse(n, names=None):
    """Each kernel's figures, and the seconds until all but the disassembly were there, and until that was too."""
    from workbench.analysis.kernel.derived import likely_side
    from workbench.measure.pipeline import run_experiments
    from workbench.measure.profiler import ExperimentInputs
    from workbench.measure.timing import Timer

    timer, results = Timer(gpu()), {}
    for name, case in all_cases(n).items():
        if names is None or name in names:
            profiler = profiler_of(case, timer)
            started_s = time.perf_counter()
            run_experiments(profiler, ExperimentInputs(timer), "replay", "counting", "ablation", "lifetimes")
            first_s = time.perf_counter() - started_s
            run_experiments(profiler, ExperimentInputs(timer), "disassembly")
            results[name] = {key: figure.value for key, figure in profiler.kernel.metrics.items()} | {
                "seconds": (first_s, time.perf_counter() - started_s),
                "verdict": profiler.kernel.verdict,
                "likely": likely_side(profiler.kernel),
            }
    return results


def launch(n, names=None):
    """Launches each kernel once for a profiler, and gives the seconds that took."""
    from numba import cuda

    seconds = {}
    for name, case in all_cases(n).items():
        if names is None or name in names:
            on_device(case)()
            start = on_device(case)
            started_s = time.perf_counter()
            with cuda.profiling():
                start()
                cuda.synchronize()
            seconds[name] = time.perf_counter() - started_s
    return seconds


def format_ratio(ours, theirs):
    """Write our count over ncu's, or our count itself where ncu's is 0."""
    if theirs:
        return f"{ours / theirs:.3f}"
    return f"{ours:,} of 0" if ours else "–"


def accuracy():
    ours = in_child(analyse, LARGE)
    counters = [LANES, OCCUPANCY, *(name for _, names in NCU.values() for name in names)]
    _, launches = under_ncu([f"--metrics={','.join(counters)}"], launch, LARGE)
    rows = []
    for (name, found), theirs in zip(ours.items(), launches, strict=True):
        pairs = [(sum(found[key] for key in keys), sum(theirs[key] for key in names)) for keys, names in NCU.values()]
        pairs.append((32 * found["warp_execution_efficiency"], theirs[LANES]))
        ratios = [format_ratio(one, other) for one, other in pairs]
        rows.append([name, *ratios, f"{100 * found.get('achieved_occupancy', 0):.0f} / {theirs[OCCUPANCY]:.0f}"])
    show("gpuwb over ncu, n = 2^24", ["kernel", *NCU, "warp efficiency", "achieved occupancy, %"], rows)

    times = ("memory_bound_ns", "math_bound_ns", "time_ns", "memory_only_ns", "math_only_ns")
    rows = [
        [
            name,
            *(f"{found[key] / 1000:.0f}" if key in found else "–" for key in times),
            found["likely"],
            found["verdict"],
        ]
        for name, found in ours.items()
    ]
    show("Lower bounds and measured times in µs, n = 2^24", ["kernel", *times, "likely", "verdict"], rows)


def speed():
    """Each kernel has processes of its own. What ncu adds is the wall time with it less the wall time without."""
    rows = []
    for name in QUICK_KERNELS:
        found = in_child(analyse, QUICK, [name])[name]
        walls_s = [time.perf_counter()]
        in_child(launch, QUICK, [name])
        walls_s.append(time.perf_counter())
        under_ncu(["--set=full"], launch, QUICK, [name])
        added_s = (time.perf_counter() - walls_s[1]) - (walls_s[1] - walls_s[0])
        first_s, all_s = found["seconds"]
        seconds = (f"{value:.2f}" for value in (first_s, all_s, added_s))
        rows.append([name, f"{found['time_ns'] / 1000:.0f}", *seconds, f"{first_s / added_s:.3f}"])
    show("Seconds added, n = 2^20", ["kernel", "µs", "gpuwb", "with disassembly", "ncu --set full", "ratio"], rows)


def report():
    accuracy()
    speed()
