"""Made-up runs and searches, for the tests of comparing and tuning."""

from msgspec.structs import replace

from tests import profiles
from tests.ui.stories import steady
from workbench.model.host import HostLine, Steady
from workbench.model.profile import Agreement, Figure, InterleavedTiming, Profile, ResultRef, Search, Trial

CARD = replace(profiles.DEVICE, card="one")


def kernel(name="relax", time_ns=134_000, parts=None, counts=(), **changes):
    """`parts` are its memory-only and math-only times, and `counts` replace some of its figures."""
    one = steady(name, time_ns)
    counts = {"gld_excess_sectors": 0} | dict(counts)
    figures = {"inst_executed": Figure(1e6, "estimated")} | {k: Figure(v, "counted") for k, v in counts.items()}
    memory_ns, math_ns = parts or (0.8 * time_ns, 0.9 * time_ns)
    times_ns = {"whole": time_ns, "memory": memory_ns, "math": math_ns, "empty": 2000}
    return replace(
        one, **{"metrics": one.metrics | figures, "ablation": replace(one.ablation, times_ns=times_ns)} | changes
    )


def run(*kernels, id="r", **changes):
    kernels = kernels or (kernel(),)
    busy_ns = int(sum(each.value("total_time_ns") or 0 for each in kernels))
    return profiles.run(*kernels, **{"id": id, "device": CARD, "busy_ns": busy_ns} | changes)


def stepping_run(steps_ms, steps=64, kernel_share=0.1, launched=None, lines=(), **changes):
    """A run of a loop. `steps_ms` is its step, or 32 samples of it. A line is its number, text, cost and copies."""
    samples_ms = [steps_ms] * 32 if isinstance(steps_ms, int | float) else steps_ms
    samples_ns = tuple(round(sample_ms * 1e6) for sample_ms in samples_ms)
    time_ns = sum(samples_ns) * steps // 32
    launched, busy_ns = replace(launched or kernel(), calls=steps + 2), int(kernel_share * time_ns)
    state = Steady(0, time_ns, time_ns, {launched.id: busy_ns}, 0, time_ns - busy_ns, steps, samples_ns, steps + 2)
    host_lines = tuple(
        HostLine("heat.py", number, "main", cost_ms * steps * 10**6, cost_ms * steps * 10**6, copies=copies)
        for number, _, cost_ms, copies in lines
    )
    source = {"heat.py": {number: text for number, text, _, _ in lines}}
    return run(launched, steady=state, host_lines=host_lines, host_source=source, **changes)


def study_run(n, tile, *kernels):
    name = " ".join(["heat.py", *[f"n={n}"] * (n != 1000), *[f"tile={tile}"] * (tile != 8)])
    about = {"params": {"n": n, "tile": tile}, "choices": {"n": (1000,), "tile": (8, 16)}, "options": ("tile",)}
    return run(*kernels, id=f"{n}-{tile}", name=name, **about)


def interleaved_profile():
    """Two problems, each with two tiles. The first problem's runs were interleaved."""
    fewer = {"gld_transactions": 1e6}
    runs = (
        study_run(1000, 8, kernel(time_ns=100_000, parts=(100_000, 30_000))),
        study_run(1000, 16, kernel(time_ns=50_000, parts=(50_000, 30_000), counts=fewer)),
        study_run(4000, 8, kernel(time_ns=400_000)),
        study_run(4000, 16, kernel(time_ns=800_000)),
    )
    samples_ns = tuple(tuple(range(time_ns, time_ns + 900, 100)) for time_ns in (600_000, 300_000))
    agreement = Agreement("identical", "The results are identical.")
    interleave = InterleavedTiming((ResultRef("1000-8"), ResultRef("1000-16")), (agreement,), samples_ns, "cold")
    return replace(profiles.profile(*runs), interleaved=(interleave,))


def searched(**winning):
    """A profile with no runs, whose search has a winner, a loser, a wrong row and a failed one."""
    start, best = Trial((0, 0), "timed", 200_000), replace(Trial((1, 1), "timed", 100_000), **winning)
    trials = (
        start,
        best,
        Trial((1, 0), "dropped", 400_000),
        Trial((0, 1), "wrong", reason="The results differ in 3 of 9 values."),
        Trial((2, 0), "failed", reason="a kernel failed to compile: out[i]"),
    )
    finalists = tuple(replace(trial, samples_ns=(int(trial.time_ns),) * 9) for trial in (start, best))
    space = {"tile": (8, 16, 4), "layout": ("rows", "by column")}
    search = Search(
        "heat.py:study", CARD, "2026-03-04T05:06:07+00:00", {"n": 1000}, space, "finished", trials, finalists
    )
    return Profile(searches=(search,))
