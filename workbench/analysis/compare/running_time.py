"""Compares two programs' steady running time, which holds the host's time and copies as well as the kernels."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec import structs

from workbench.analysis.compare.ratio import Ratio, TimeEstimate
from workbench.model.host import Steady
from workbench.model.profile import Run

# The allowance is the share by which one program's running time differs between two processes.
GPU_BOUND_ALLOWANCE = 0.03
HOST_BOUND_ALLOWANCE = 0.08
NO_STEP_ALLOWANCE = 0.20  # the time then holds first calls, and nothing shows its spread
OTHER_CARD_ALLOWANCE = 0.07  # is added, since the host may be another too
GPU_BOUND_SHARE = 0.9  # of the steady time: if kernels run for so much of it, the host does not set the pace
# One stall of the host is allowed for as well, which matters only in a short run.
LOOP_STALL_NS = 1_000_000
NO_STEP_STALL_NS = 20_000_000

# Two runs are long enough to compare if either lasts LONG_RUN_NS, or both make LEAST_STEPS and one lasts SHORT_LOOP_NS.
LONG_RUN_NS = 500_000_000
SHORT_LOOP_NS = 20_000_000
LEAST_STEPS = 8
# Both runs of a study must last so long, and their ratio must be known so well.
STUDY_LOOP_NS = 100_000_000
STUDY_UNCERTAINTY = 0.03

UNEVEN_STEPS = 1.25  # the mean step over the median: above it, slow steps are part of the program, and the mean is used
LEAST_SLOW_STEPS = 3  # fewer may be stalls of the host
LEAST_RUNS_FOR_MEAN = 5  # of each program: so many leave few stalls, and the mean then counts every cost that recurs
FAST_SHARE = 0.1  # of a run's steps: a busy host seldom slows them all
# On a busy host, even the least of so many runs may be too long by as much as a typical run exceeds it.
# That doubt falls with the square of the number of runs.
SETTLING_RUNS = 4

TimeSpan = Literal["step", "whole"]


@dataclass(frozen=True)
class RunningTime:
    """Two runs' steady running times, and their ratio."""

    span: TimeSpan  # whether the times are of one step, or of the whole steady state
    times_ns: tuple[float, float]  # the baseline's, and then the other's
    ratio: Ratio
    mean_ratio: float  # counts every slow step, which the median leaves out
    fast_ratio: float  # of the fastest tenth of the steps
    disturbance: float  # the share that a busy host may have added to either time, as far as the runs show it
    allowance: float
    run_counts: tuple[int, int]  # how often each program was run
    is_host_bound: bool  # whether the host sets the pace of either

    @property
    def noise(self) -> float:
        """The share by which the times must differ for one to be called slower."""
        return self.ratio.high / self.ratio.value - 1


def compare_running_times(baseline: Run, other: Run) -> RunningTime | str:
    """Compare two runs' running times, or return a clause that says why that would not be fair."""
    one, two = baseline.steady, other.steady
    if not (one and two):
        return _describe_missing_steady_state(other if one else baseline)
    if reason := describe_inner_loop(baseline, other):
        return reason
    span: TimeSpan = "step" if have_same_step(baseline, other) else "whole"
    if span == "whole" and (reason := _describe_unequal_wholes(baseline, other)):
        return reason
    longest_ns = max(one.time_ns, two.time_ns)
    is_loop = min(one.steps, two.steps) >= LEAST_STEPS
    if longest_ns < (SHORT_LOOP_NS if is_loop else LONG_RUN_NS):
        return "the runs are too short. Give the program more steps"
    found = _divide_times([one, *baseline.reruns], [two, *other.reruns], span)
    if baseline.device.card != other.device.card:
        found = _widen(found, OTHER_CARD_ALLOWANCE)
    if baseline.params or other.params:
        is_long = is_loop and min(one.time_ns, two.time_ns) >= STUDY_LOOP_NS
        if not is_long or found.ratio.uncertainty > STUDY_UNCERTAINTY:
            return "the study's runs are too short or too uneven"
    return found


def have_same_step(one: Run, two: Run) -> bool:
    """Say whether both runs have a step, and make the same kernel calls in it."""
    if not (one.steady and one.steady.steps and two.steady and two.steady.steps):
        return False
    first, second = _count_calls_in_step(one, one.steady), _count_calls_in_step(two, two.steady)
    names = (first.keys() | second.keys()) - {*one.left_out, *two.left_out}
    # Calls outside the loop, and those made only now and then, add a fraction of a call to each step.
    if not names or not all(math.isclose(first[name], second[name], rel_tol=0.05, abs_tol=0.25) for name in names):
        return False
    if math.isclose(_count_loop_steps(one.steady), _count_loop_steps(two.steady), rel_tol=0.05):
        return True
    # Fewer steps may each do more, as when a call for each row becomes a call for the matrix.
    return _list_launch_sizes(one, names) == _list_launch_sizes(two, names)


def describe_inner_loop(baseline: Run, other: Run) -> str:
    """Say why neither a step nor the whole loop is known to be the fair measure of two runs, or return "".

    That is if they make different numbers of steps, but about as many slow ones. The steps may then be the turns of an
    inner loop, as in a solver that converges sooner, or else one run is longer and writes as many snapshots.
    """
    one, two = baseline.steady, other.steady
    if not (one and two and one.step_ns and two.step_ns and min(one.slow_steps, two.slow_steps) >= LEAST_SLOW_STEPS):
        return ""
    counts = _count_loop_steps(one), _count_loop_steps(two)
    growth, step_ratio = counts[1] / counts[0], two.step_ns / one.step_ns
    is_level = abs(math.log(two.slow_steps / one.slow_steps)) < abs(math.log(growth)) / 3
    if not is_level or math.isclose(*counts, rel_tol=0.1) or not have_same_step(baseline, other):
        return ""
    return (
        f"the runs make {counts[0]:,} and {counts[1]:,} steps but about as many slow ones, so the steps may be an "
        f"inner loop's. A step takes {step_ratio:.2f}× the time, and the whole loop {step_ratio * growth:.2f}×"
    )


def scale_to_span(steady: Steady, span: TimeSpan) -> float:
    """Return the factor that turns a total over the steady state into that of a step, or of the whole loop."""
    if not steady.steps:
        return 1
    return (1 if span == "step" else _count_loop_steps(steady)) / steady.steps


def _count_loop_steps(steady: Steady) -> int:
    """Count the program's steps, with those that were left out of the steady state."""
    return max(steady.loop_steps, steady.steps)


def _count_calls_in_step(run: Run, steady: Steady) -> dict[str, float]:
    """Count each kernel's calls in a step, by name. The counts are means, and so need not be whole."""
    calls: dict[str, float] = defaultdict(float)
    for kernel in run.kernels:
        if kernel.id in steady.kernels_ns:
            calls[kernel.name] += kernel.calls / _count_loop_steps(steady)
    return calls


def _list_launch_sizes(run: Run, names: set[str]) -> set[tuple[str, int, int]]:
    """List the warps and the largest array with which these kernels were launched."""
    return {
        (kernel.name, kernel.shape.warps if kernel.shape else 0, max(kernel.array_sizes.values(), default=0))
        for kernel in run.kernels
        if kernel.name in names
    }


def _describe_missing_steady_state(run: Run) -> str:
    """Say that a run has no steady state, and how to record one."""
    if not run.kernels:
        return f"{run.name} launched no kernel"
    cause = "was imported" if run.imported_from else "was saved without a steady state"
    return f"{run.name} {cause}. Record it again with: gpuwb run SCRIPT -o FILE.gpuwb"


def _describe_unequal_wholes(one: Run, two: Run) -> str:
    """Say why two runs' whole steady times do not cover the same part of a program, or return "" if they do."""
    with_step = [run for run in (one, two) if run.steady and run.steady.steps]
    if len(with_step) == 1:
        return f"only {with_step[0].name} has a repeating step"
    problem = "their steps make different calls" if with_step else "they have no repeating step"
    if any(run.stopped or run.skipped_s for run in (one, two)) or one.skipped_launches != two.skipped_launches:
        return f"{problem}, and they were not both recorded whole"
    return ""


def _divide_times(before: Sequence[Steady], after: Sequence[Steady], span: TimeSpan) -> RunningTime:
    """Divide the running time of some runs of one program by that of some runs of the baseline."""
    run_counts = len(before), len(after)
    # A busy host only adds time. But the least of several runs would be unfair to a program that was run once.
    first, second = (
        _combine_runs(runs, min if min(run_counts) > 1 else statistics.median_low) for runs in (before, after)
    )
    use_mean = min(run_counts) >= LEAST_RUNS_FOR_MEAN or _is_uneven(first) or _is_uneven(second)
    one, two = (_estimate_from_steps(steady, span, use_mean) for steady in (first, second))
    mean_one, mean_two = (_estimate_from_steps(steady, span, use_mean=True) for steady in (first, second))
    # Slow steps that are left after several runs are the program's own, and no reason for doubt.
    spreads = (_estimate_from_steps(steady, span, use_mean and min(run_counts) == 1) for steady in (first, second))
    uncertainty = math.hypot(*(spread.uncertainty_ns / spread.time_ns for spread in spreads))
    value = two.time_ns / one.time_ns
    found = RunningTime(
        span,
        (one.time_ns, two.time_ns),
        Ratio(value, value / (1 + uncertainty), value * (1 + uncertainty), uncertainty, "traced"),
        mean_ratio=mean_two.time_ns / mean_one.time_ns,
        fast_ratio=_estimate_from_fast_steps(second, span) / _estimate_from_fast_steps(first, span),
        disturbance=_estimate_disturbance(before, after),
        allowance=0,
        run_counts=run_counts,
        is_host_bound=_is_host_bound(before[0]) or _is_host_bound(after[0]),
    )
    # The noise in the least of several runs falls more slowly than that in their mean: with about the fourth root.
    return _widen(found, _choose_allowance(before[0], after[0]) * ((1 / len(before) + 1 / len(after)) / 2) ** 0.25)


def _estimate_disturbance(before: Sequence[Steady], after: Sequence[Steady]) -> float:
    """Estimate the share that a busy host may have added to either program's time, from how their steps vary."""
    if repeated := [runs for runs in (before, after) if len(runs) > 1]:
        return max(_measure_excess(runs) * (SETTLING_RUNS / len(runs)) ** 2 for runs in repeated)
    first, second = before[0].step_samples_ns, after[0].step_samples_ns
    if len(first) != len(second) or len(first) < 2:
        return 0
    # Slow steps that are the program's own are in both runs, and cancel.
    ratios = [two / one for one, two in zip(first, second, strict=True)]
    deciles = statistics.quantiles(ratios, n=10, method="inclusive")
    return deciles[-1] / deciles[0] - 1


def _measure_excess(runs: Sequence[Steady]) -> float:
    """Return the mean logarithm of a program's steps over their least times. One long stall adds little to it."""

    def average_logarithm(steady: Steady) -> float:
        return statistics.fmean(map(math.log, steady.step_samples_ns or [steady.time_ns]))

    return max(0, statistics.fmean(map(average_logarithm, runs)) - average_logarithm(_combine_runs(runs, min)))


def _widen(found: RunningTime, share: float) -> RunningTime:
    """Add a share to the allowance, and so to the ratio's interval."""
    margin = 1 + found.noise + share
    ratio = replace(found.ratio, low=found.ratio.value / margin, high=found.ratio.value * margin)
    return replace(found, ratio=ratio, allowance=found.allowance + share)


def _choose_allowance(one: Steady, two: Steady) -> float:
    """Choose the allowance for one run of each program."""
    shortest_ns = min(one.time_ns, two.time_ns)
    if not one.steps:
        return NO_STEP_ALLOWANCE + NO_STEP_STALL_NS / shortest_ns
    is_host_bound = _is_host_bound(one) or _is_host_bound(two)
    return (HOST_BOUND_ALLOWANCE if is_host_bound else GPU_BOUND_ALLOWANCE) + LOOP_STALL_NS / shortest_ns


def _is_host_bound(steady: Steady) -> bool:
    """Say whether the host sets a run's pace."""
    return sum(steady.kernels_ns.values()) < GPU_BOUND_SHARE * steady.time_ns


def _is_uneven(steady: Steady) -> bool:
    """Say whether much of a run's time is in recurring slow steps, such as those that write a checkpoint."""
    samples_ns = sorted(steady.step_samples_ns)[:-1]  # the slowest may hold a stall that does not recur
    return bool(samples_ns) and statistics.fmean(samples_ns) > UNEVEN_STEPS * statistics.median(samples_ns)


def _combine_runs(runs: Sequence[Steady], choose: Callable[[Iterable[int]], int]) -> Steady:
    """Make one run of several, by choosing among their times for each group of steps.

    A cost that is the program's recurs in the same group, and a stall of the host does not.
    """
    first = runs[0]
    if len(runs) == 1:
        return first
    if not first.step_samples_ns or len({len(run.step_samples_ns) for run in runs}) > 1:
        by_time = {run.time_ns // max(run.steps, 1): run for run in runs}
        return by_time[choose(by_time)]
    samples_ns = tuple(map(choose, zip(*(run.step_samples_ns for run in runs), strict=True)))
    time_ns = round(first.time_ns * sum(samples_ns) / sum(first.step_samples_ns))
    return structs.replace(first, step_samples_ns=samples_ns, time_ns=time_ns)


def _estimate_from_fast_steps(steady: Steady, span: TimeSpan) -> float:
    """Estimate a run's running time as if all its steps were among its fastest."""
    if not (samples_ns := sorted(steady.step_samples_ns)):
        return steady.time_ns * scale_to_span(steady, span)
    return samples_ns[int(FAST_SHARE * len(samples_ns))] * steady.steps * scale_to_span(steady, span)


def _estimate_from_steps(steady: Steady, span: TimeSpan, use_mean: bool) -> TimeEstimate:
    """Estimate one run's running time from the mean or the median of its steps."""
    samples_ns, scale = steady.step_samples_ns, scale_to_span(steady, span)
    if len(samples_ns) < 2:
        return TimeEstimate(steady.time_ns * scale, 0)
    steps = steady.steps * scale
    if use_mean:
        standard_error_ns = statistics.stdev(samples_ns) / math.sqrt(len(samples_ns))
        return TimeEstimate(steady.time_ns * scale, 2 * standard_error_ns * steps)
    step = TimeEstimate.sampled(samples_ns)
    return TimeEstimate(step.time_ns * steps, step.uncertainty_ns * steps)
