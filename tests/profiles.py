"""Made-up profiles, for the tests of what reads one."""

import numpy as np
from msgspec.structs import replace

from workbench.analysis.program.overlap import covered_ns, shared_ns, split_ns
from workbench.model.profile import (
    Ablation,
    Ceilings,
    Change,
    Code,
    Copies,
    DeviceInfo,
    Figure,
    Kernel,
    Line,
    LineCost,
    LineFate,
    ListedInstruction,
    Profile,
    Resources,
    Run,
    Shape,
    Site,
    Timeline,
    Timing,
    WhatIf,
)
from workbench.model.timeline import EVENT, HOST, Activity, pack

DEVICE = DeviceInfo("NVIDIA H100 80GB HBM3", (9, 0), 132, 1980, 80 * 2**30, 50 * 2**20, 3.35e12)
CODE = Code((ListedInstruction("ret;"),), {"heat.py": {7: "    value = a[i]", 8: "    out[i] = exp(value)"}})


def timing(median_ns):
    samples = (median_ns - 320, median_ns, median_ns + 960)
    return Timing(median_ns, 0.002, samples[0], samples[-1], 3, None, True, samples)


def kernel(name="relax", time_ns=134_000, efficiency=0.88, sectors=6_291_456, **changes):
    measured = {"total_time_ns": 6.0 * time_ns, "time_ns": time_ns}
    counted = {"gld_efficiency": efficiency, "gld_transactions": sectors, "footprint_bytes": 335e6}
    counted |= {"gst_efficiency": 1.0, "gst_transactions": 4_194_304}
    derived = {"bytes_per_s": 2.5e12, "peak_bandwidth_share": 0.746, "theoretical_occupancy": 0.75}
    groups = {"measured": measured, "counted": counted, "derived": derived}
    ablation = Ablation(
        "balanced",
        "Memory and math take about as long as each other.",
        {"whole": time_ns, "memory": 0.8 * time_ns, "math": 0.9 * time_ns, "empty": 0.3 * time_ns},
        lines=(LineFate(Line("heat.py", 7), 2, 2, 0), LineFate(Line("heat.py", 8), 12, 2, 12)),
    )
    whole = Kernel(
        id=name,
        name=name,
        calls=6,
        signature="(float32[::1],)",
        shape=Shape((65536, 1, 1), (256, 1, 1)),
        resources=Resources(38),
        code="c",
        metrics={key: Figure(value, origin) for origin, group in groups.items() for key, value in group.items()},
        timings={"cold": timing(time_ns), "warm": timing(time_ns - 4000)},
        cache="cold",
        ablation=ablation,
        compiler="numba",
    )
    return replace(whole, **changes)


def detailed_run():
    """With every experiment's results."""
    line, plain = Line("heat.py", 7), kernel(time_ns=400_000)
    counted = {"gld_excess_sectors": 4_718_592, "atomic_requests": 0}
    estimated = {"achieved_occupancy": 0.6, "mix_float32": 0.7, "mix_integer": 0.3, "mix_float64": 0, "ipc": 1.5}
    groups = {"counted": counted, "estimated": estimated, "hardware": {"dram_bytes": 3e8, "l1_hit_rate": 0}}
    more = {key: Figure(value, origin) for origin, group in groups.items() for key, value in group.items()}
    before = timing(400_000)
    detailed = replace(
        plain,
        metrics=plain.metrics | more,
        ablation=replace(plain.ablation, times_ns={"whole": 400_000, "memory": 400_000, "math": 320_000}),
        lines=(LineCost(line, {"gld_transactions": 6_291_456}),),
        sites=(Site(line, "load", "global", "a", 4, 393_216, 6_291_456, 1_572_864, tuple(range(0, 512, 16)), 16, 16),),
        stalls={"long_scoreboard": 0.75, "new_state": 0.25},
        what_ifs=(
            WhatIf(Change(max_registers=32), Resources(32, spill_bytes=24), 1.0, before, timing(500_000)),
            WhatIf(Change(prefer="l1"), Resources(38), None, before, timing(400_640)),
            WhatIf(Change(prefer="shared"), refusal="the driver refused"),
        ),
    )
    return run(detailed, kernel("reduce"), device=replace(DEVICE, ceilings=Ceilings(3.2e12, 65e12, 33e12)))


def run(*kernels, **changes):
    kernels = kernels or (kernel(), kernel("reduce", 268_000, 0.25, 1000))
    return replace(Run("r", "heat.py", "heat.py", DEVICE, "2026-03-04T05:06:07+00:00", kernels=kernels), **changes)


def profile(*runs):
    return Profile(runs or (run(),), {"c": CODE})


def launches(count, duration_ns, every_ns, *, start_ns=0, what=0, streams=1):
    """Events at a steady rate, spread over the streams."""
    events, numbers = np.zeros(count, EVENT), np.arange(count)
    events["start_ns"], events["duration_ns"] = start_ns + numbers * every_ns, duration_ns
    events["what"], events["stream"] = what, numbers % streams
    return events


def traced_run(*chunks, wall_ns=None, ended=True, names=("relax", "reduce"), **changes):
    """A run with these events, each a start, a duration, what it is and a stream; and with only traced figures."""
    chunks = [np.array(chunk, EVENT) for chunk in chunks]
    events = np.concatenate(chunks)
    wall_ns = wall_ns or int((events["start_ns"] + events["duration_ns"]).max())
    uploads_ns = events["duration_ns"][events["what"] == Activity.TO_DEVICE]
    copies = {"to_device": Copies(len(uploads_ns), 10**6 * len(uploads_ns), int(uploads_ns.sum()))}
    timeline = Timeline(tuple(map(pack, chunks)), len(events), wall_ns, copies if len(uploads_ns) else {})
    starts_ns, durations_ns, what, streams = (events[name][events["what"] >= 0] for name in EVENT.names)
    busy_ns, kernels = shared_ns(starts_ns, durations_ns), []
    for number in np.unique(what).tolist():
        own_ns = durations_ns[what == number]
        times_ns = {"total": own_ns.sum(), "mean": own_ns.mean()}
        if ended:
            times_ns |= {"min": own_ns.min(), "max": own_ns.max(), "busy": busy_ns[what == number].sum()}
        metrics = {f"{name}_time_ns": Figure(float(value), "measured") for name, value in times_ns.items()}
        shape = Shape((number + 1, 1, 1), (256, 1, 1))
        kernels.append(Kernel(str(number), names[number % len(names)], len(own_ns), shape=shape, metrics=metrics))
    if ended:
        timeline = replace(timeline, split_ns=split_ns([events], wall_ns), kernel_streams=len(np.unique(streams)))
        changes = {"busy_ns": covered_ns(starts_ns, durations_ns)} | changes
    return run(**{"kernels": tuple(kernels), "timeline": timeline, "unfinished": not ended} | changes)


def script_run(last_ns=10**7, **changes):
    """100 ms of compiling, a copy, and two kernels that overlap."""
    events_ms = (0, 40, Activity.COMPILING, HOST), (40, 10, Activity.TO_DEVICE, 0), (50, 10, 0, 0), (60, 20, 0, 0)
    events = [(start * 10**6, length * 10**6, *rest) for start, length, *rest in events_ms]
    return traced_run([*events, (70 * 10**6, last_ns, 1, 1)], wall_ns=10**8, **changes)


def emulated_run():
    def untimed(timed):
        metrics = {name: figure for name, figure in timed.metrics.items() if figure.origin == "counted"}
        missing = dict.fromkeys(("replay", "ablation"), "the emulator has no clock")
        return replace(timed, metrics=metrics, missing=missing, timings={}, cache=None, ablation=None)

    return run(*map(untimed, run().kernels), device=replace(DEVICE, emulated=True))
