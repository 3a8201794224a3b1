"""A made-up program with a steady state, host lines, NVTX ranges and line times."""

from msgspec.structs import replace

from tests import profiles
from workbench.model.host import HostLine, LineCopies, NvtxRange, Steady
from workbench.model.profile import Ablation, Code, Line, LineCost, LineTime, Profile
from workbench.model.timeline import HOST, pack

MS = 10**6
START_NS, STEP_NS, STEPS = 500 * MS, 10 * MS, 20
KERNEL_SOURCE = {6: "def relax(a, out):", 7: "    value = a[i]", 8: "    out[i] = exp(value)"}
HOST_SOURCE = {
    20: "for step in range(20):",
    21: "    drift = measure(grid)",
    22: "    relax[64, 256](a, out)",
    23: "    tally[64, 256](out, bins)",
    24: "    grid = out.copy_to_host()",
    25: "    cupy.fill(a)",
}


def every_step(offset_ms, length_ms, what, stream, repeats=1):
    """Make an event at the same place in each step, or `repeats` short ones in its place."""
    events = profiles.launches(STEPS * repeats, length_ms * MS // repeats, STEP_NS // repeats, what=what)
    events["start_ns"] += START_NS + int(offset_ms * MS) // repeats
    events["stream"] = stream
    return events


def steady_run(steps=STEPS, host_ms=4, repeats=1):
    """Each 10 ms step has host work (40%), `relax` (30%), `tally` (10%), a copy (15%) and a library's kernel."""
    traced = profiles.traced_run(
        every_step(4, 3, 1, 0),
        every_step(7, 1, 0, 0),
        every_step(9.5, 0.5, 2, 0),
        names=("tally", "relax", "fill"),
    )
    tally, relax, fill = traced.kernels
    costs = {6: 900, 7: 60, 8: 40}
    relax = profiles.kernel(
        id="1",
        calls=STEPS,
        metrics=profiles.kernel().metrics | relax.metrics,
        lines=tuple(LineCost(Line("heat.py", number), {"inst_executed": count}) for number, count in costs.items()),
        line_times=(LineTime(Line("heat.py", 8), 0.7), LineTime(Line("heat.py", 7), 0.2)),
        launched_from=(Line("heat.py", 22),),
    )
    doubled = {"memory": 0.05, "atomics": 0.9, "math": 0.01}
    ablation = Ablation("atomics", "Atomics are the limit.", {"whole": MS, "empty": 5000}, doubled=doubled)
    tally = replace(tally, ablation=ablation, compiler="numba", launched_from=(Line("heat.py", 23),))
    fill = replace(fill, launched_from=(Line("heat.py", 25),))

    per_ms = STEPS * MS
    copies = {"to_host": LineCopies(STEPS, STEPS * 10**7, per_ms, STEPS * 10**7)}
    host_lines = (
        HostLine("heat.py", 21, "main", host_ms * per_ms, host_ms * per_ms, samples=160),
        HostLine("heat.py", 24, "main", 5 * per_ms, per_ms // 2, per_ms, 4 * per_ms, copies=copies, samples=200),
    )
    kernels_ns = {"0": per_ms, "1": 3 * per_ms, "2": per_ms // 2}
    end_ns = START_NS + STEPS * STEP_NS
    steady = Steady(START_NS, end_ns, STEPS * STEP_NS, kernels_ns, per_ms, 9 * per_ms // 2, steps, (STEP_NS,) * steps)
    ranges = (
        NvtxRange("step #", None, STEPS, 10 * per_ms, {"1": per_ms * 3 // 4}, {"1": 5}),
        NvtxRange("solve", 0, STEPS, 5 * per_ms, {"1": per_ms * 9 // 4, "0": per_ms}, {"1": 15, "0": STEPS}),
    )
    timeline = replace(
        traced.timeline,
        host_chunks=(pack(every_step(0, 4, 0, HOST, repeats)), pack(every_step(5, 5, 1, HOST, repeats))),
        range_chunks=(pack(every_step(0, 10, 0, 0, repeats)), pack(every_step(0, 5, 1, 1, repeats))),
    )
    return replace(
        traced,
        kernels=(tally, relax, fill),
        timeline=timeline,
        steady=steady,
        host_lines=host_lines,
        host_source={"heat.py": HOST_SOURCE},
        ranges=ranges,
        exit_status=0,
    )


def steady_profile(**options):
    """Make a profile of `steady_run`, with its kernel's source."""
    return Profile((steady_run(**options),), {"c": Code(profiles.CODE.ptx, {"heat.py": KERNEL_SOURCE})})
