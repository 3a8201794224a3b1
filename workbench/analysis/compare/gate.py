"""The gate for CI: whether anything became slower by more than a limit. It passes only what it has checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.pairs import Pair, describe_damage
from workbench.analysis.compare.ratio import Ratio
from workbench.analysis.compare.running_time import LEAST_RUNS_FOR_MEAN, RunningTime, describe_inner_loop
from workbench.analysis.compare.times import Side
from workbench.model.formatting import format_value, join_names
from workbench.model.profile import Run

GateResult = Literal["regression", "undecided", "pass", "skipped"]

_STALL_SHARE = 0.25  # of a stretch of time, that one stall of the host may add
_ENDING_NOISE_NS = 300e6
BUSY_HOST_RATIO = 1.8  # on a shared machine, one process can run this much slower than the one before
SAME_RATIOS = 0.95, 1.02  # outside them, a baseline that met a busy host could be hiding a regression


@dataclass(frozen=True)
class GateCheck:
    """The gate's result for one kernel, for all the kernels of a run, or for a run's running time."""

    side: Side  # the one that is judged, or else the one that has no counterpart
    result: GateResult
    reason: str
    pair: Pair | None = None
    running_time: RunningTime | None = None  # if that is what was checked

    @property
    def ratio(self) -> Ratio | None:
        """The ratio that was judged, if there is one."""
        if self.running_time:
            return self.running_time.ratio
        return self.pair.speed.ratio if self.pair and self.pair.speed else None


@dataclass(frozen=True)
class Gate:
    """All the checks of a comparison against a limit."""

    limit: float  # 0.05 allows 1.05 times the baseline's time
    checks: Sequence[GateCheck]
    notes: Sequence[str] = ()  # why a running time was not checked

    @property
    def result(self) -> GateResult:
        """The result of all the checks together. A gate that checked nothing has not passed."""
        results = {check.result for check in self.checks}
        if "regression" in results:
            return "regression"
        return "pass" if "pass" in results and "undecided" not in results else "undecided"


def gate(comparison: Comparison, limit: float) -> Gate:
    """Check every run and kernel of a comparison for a slowdown of more than `limit`."""
    checks = [check for pair in comparison.pairs for check in _check_pair(pair, limit)]
    checks += map(_check_unpaired, comparison.alone)
    if not any(check.side.kernel for check in checks):
        checks += (GateCheck(pair.other, "undecided", "neither run has a kernel to check") for pair in comparison.pairs)
    given = {"", *(check.reason for check in checks)}
    reasons = dict.fromkeys(pair.no_running_time for pair in comparison.pairs if pair.no_running_time not in given)
    return Gate(limit, checks, [f"The running time was not checked: {reason}." for reason in reasons])


def find_smallest_caught(found: RunningTime, limit: float) -> float:
    """Return the smallest slowdown in running time that counts as a regression, as a share."""
    return max(limit, found.noise)


def needs_more_runs(pair: Pair, limit: float) -> bool:
    """Say whether running two programs again could change the gate's result for their running time."""
    found = pair.running_time
    if not found or _describe_other_cause(pair):
        return False
    ratio, most = found.ratio, 1 + limit
    is_first_look = max(found.run_counts) == 1
    if is_first_look and found.is_host_bound and _may_be_busy_host(found, most):
        return True
    busy = 1 if is_first_look and not found.is_host_bound else 1 + found.disturbance
    # After a few runs, a change need not clear the limit by the whole allowance, which a small one never does.
    has_many_runs = max(found.run_counts) >= LEAST_RUNS_FOR_MEAN  # a saved profile is never run again
    margin = find_smallest_caught(found, limit) + ratio.uncertainty
    if ratio.low / busy > most or (has_many_runs and ratio.value / busy > 1 + margin):
        return False
    slowest = max(ratio.value, found.mean_ratio)
    if slowest > most or slowest * busy > most + found.allowance:
        return True
    return is_first_look and ratio.uncertainty > limit and ratio.high > most


def _may_be_busy_host(found: RunningTime, most: float) -> bool:
    """Say whether two traces differ, but by no more than a host that was busy during one of them explains."""
    if SAME_RATIOS[0] <= found.fast_ratio <= SAME_RATIOS[1] and found.ratio.value <= most:
        return False
    return max(found.fast_ratio, 1 / found.fast_ratio) < BUSY_HOST_RATIO * (1 + found.disturbance)


def _check_pair(pair: Pair, limit: float) -> Iterator[GateCheck]:
    """Check two kernels, or two runs as wholes and then each of their kernels."""
    runs = [side.run for side in pair.sides]
    damaged = [run for run in runs if describe_damage(run)]
    if pair.baseline.kernel:
        yield from (GateCheck(Side(run), "undecided", f"{run.name} {describe_damage(run)}") for run in damaged)
        if pair.alike:
            yield _check_time(pair, limit)
        else:
            yield from map(_check_unpaired, pair.sides)
        return
    yield from (_check_incomplete(run) for run in runs if run.may_lack_kernels and not run.left_out)
    if pair.running_time:
        yield _check_running_time(pair, pair.running_time, limit)
    elif pair.no_running_time and (reason := describe_inner_loop(*runs)):
        yield GateCheck(pair.other, "undecided", reason)
    if not damaged and (reason := _describe_timed_cut(runs)):
        yield GateCheck(pair.other, "skipped", f"{reason}, so only their kernels are checked", pair)
    else:
        yield _check_time(pair, limit)
    alike = [inner for inner in pair.kernels if inner.alike]
    yield from (_check_time(inner, limit) for inner in alike)
    for place, run in enumerate(runs):
        paired = {inner.sides[place].ref.kernel for inner in alike}
        unpaired = (Side(run, kernel) for kernel in run.kernels if kernel.id not in paired)
        yield from (_check_unpaired(side, pair.sides[1 - place]) for side in unpaired)


def _check_incomplete(run: Run) -> GateCheck:
    """Make the undecided check for the kernels that a run may lack."""
    if run.imported_from:
        return GateCheck(Side(run), "undecided", "its file may not list every kernel; gpuwb open says why")
    return GateCheck(Side(run), "undecided", "a child process that may have used the GPU failed or was not recorded")


def _describe_timed_cut(runs: Sequence[Run]) -> str:
    """Say how both runs were cut by the clock, which makes their whole times depend on it, or return "".

    If only one was stopped, it may have outlasted --duration by being slower.
    """
    if all(run.stopped for run in runs):
        return "both runs were stopped early"
    if all(run.skipped_s for run in runs) and not any(run.stopped for run in runs):
        return "both runs skipped a time at their start"
    return ""


def _check_unpaired(side: Side, opposite: Side | None = None) -> GateCheck:
    """Make the undecided check for a kernel or run that has no counterpart."""
    if not side.kernel:
        return GateCheck(side, "undecided", "the other side has no run with these parameters")
    namesakes = [kernel for kernel in opposite.kernels if kernel.name == side.kernel.name] if opposite else []
    reason = f"it is only in {side.run.name}"
    if any(kernel.signature == side.kernel.signature for kernel in namesakes):
        reason = f"only {side.run.name} launches it in this shape"
    elif namesakes:
        reason = f"only {side.run.name} launches it with these types"
    elif opposite and side.kernel.name in opposite.run.left_out:
        reason = f"it was left out of {opposite.run.name}"
    return GateCheck(side, "undecided", reason)


def _describe_other_cause(pair: Pair) -> str:
    """Say what besides the code could have changed two runs' running time, or return "" if nothing is known to."""
    sizes = pair.size_change
    return pair.gpu_mismatch or (sizes.description if sizes and not sizes.weak else "")


def _describe_change(ratio: float) -> str:
    """Put a ratio of times into words, such as `12% more time`."""
    return f"{format_value(abs(ratio - 1), 'ratio')} {'more' if ratio >= 1 else 'less'} time"


def _check_running_time(pair: Pair, found: RunningTime, limit: float) -> GateCheck:
    """Judge two runs' running times against the limit. A difference within the noise between processes passes."""
    reason = f"{'a step' if found.span == 'step' else 'it'} takes {_describe_change(found.ratio.value)}"
    smallest = find_smallest_caught(found, limit)
    if other_cause := _describe_other_cause(pair):
        return GateCheck(pair.other, "undecided", f"{reason}, but {other_cause}", pair, found)
    if found.ratio.value > 1 + smallest:
        if pair.host_changes and (change := pair.host_changes[0]).change_ns > 0:
            reason += f"; on the host, {change.shown.line.file}:{change.shown.line.line} grew most"
        return GateCheck(pair.other, "regression", reason, pair, found)
    if found.mean_ratio > 1 + smallest + _STALL_SHARE:
        reason += f", but {_describe_change(found.mean_ratio)} with its few slow steps, which may or may not recur"
        return GateCheck(pair.other, "undecided", reason, pair, found)
    if growth_ns := _find_longer_ending(pair, smallest):
        reason += f", but it goes on for {format_value(growth_ns, 'ns')} longer after its last step"
        return GateCheck(pair.other, "undecided", reason, pair, found)
    if found.ratio.value > 1 + limit:
        reason += ", which is within the noise"
    elif found.mean_ratio > 1 + smallest:
        reason += f", or {_describe_change(found.mean_ratio)} with its few slow steps"
    reason += f"; the smallest regression that would be caught is {format_value(smallest, 'ratio')}"
    return GateCheck(pair.other, "pass", reason, pair, found)


def _find_longer_ending(pair: Pair, smallest: float) -> float:
    """Return by how much the time after the steady state grew, if that is too much to be noise, and otherwise 0."""
    endings_ns, loops_ns = [], []
    for run in (side.run for side in pair.sides):
        if not (run.steady and run.timeline) or run.stopped:
            return 0
        endings_ns.append(run.timeline.wall_ns - run.steady.end_ns)
        loops_ns.append(run.steady.time_ns)
    growth_ns = endings_ns[1] - endings_ns[0]
    return growth_ns if growth_ns > _ENDING_NOISE_NS + smallest * loops_ns[0] + _STALL_SHARE * endings_ns[0] else 0


def _check_time(pair: Pair, limit: float) -> GateCheck:
    """Judge a pair's ratio of times against the limit."""
    found = pair.speed
    if not found or pair.gpu_mismatch:
        return GateCheck(pair.other, "undecided", pair.unranked or pair.gpu_mismatch, pair)
    ratio, sizes = found.ratio, pair.size_change
    change = f"it takes {_describe_change(ratio.value)}"
    result: GateResult = "undecided"
    is_regression = ratio.value > 1 + limit and ratio.outcome == "slower"
    if sizes:
        reason = f"{change}, but {sizes.description}"
        if is_regression and sizes.weak:
            result = "regression"
    elif is_regression:
        result, reason = "regression", change
    elif ratio.value > 1 + limit:
        reason = f"{change}, but measuring could explain that"
    elif ratio.uncertainty > limit:
        reason = f"the ratio is known only to {format_value(ratio.uncertainty, 'ratio')}"
    else:
        result, reason = "pass", change + _describe_left_out(pair)
    return GateCheck(pair.other, result, reason, pair)


def _describe_left_out(pair: Pair) -> str:
    names = dict.fromkeys(name for side in pair.sides if not side.kernel for name in side.run.left_out)
    return f"; not checked singly: {join_names(names)}" if names else ""
