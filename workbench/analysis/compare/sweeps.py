"""Time and throughput against a problem's parameter, with the cliffs and cross-overs that they show."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.analysis.compare.differences import figures
from workbench.analysis.compare.matching import gpu_model, group_by
from workbench.analysis.compare.pairs import Pair, describe_cut
from workbench.analysis.compare.times import Side, own_time_ns
from workbench.analysis.program.weighting import largest_first
from workbench.model.formatting import format_value
from workbench.model.profile import Figure, Profile, Run
from workbench.model.study import format_typed

CLIFF = 0.8  # of the throughput at the value before


@dataclass(frozen=True)
class SweepPoint:
    """One run of a sweep, at one value of its parameter."""

    value: float
    run: Run
    time_ns: float | None  # for the whole run
    footprint_bytes: Figure | None  # of all its calls

    @property
    def bytes_per_s(self) -> Figure | None:
        """The run's throughput, if its time and footprint are known."""
        if not (self.time_ns and (moved := self.footprint_bytes)):
            return None
        return Figure(moved.value / self.time_ns * 1e9, moved.origin)


@dataclass(frozen=True)
class SweepCurve:
    """Runs that differ only in the swept parameter."""

    name: str  # what sets it apart from the others
    points: Sequence[SweepPoint]  # in order of value


@dataclass(frozen=True)
class Sweep:
    """The curves for one problem parameter, and sentences on their cliffs and cross-overs."""

    parameter: str
    curves: Sequence[SweepCurve]
    remarks: Sequence[str]

    @property
    def values(self) -> list[float]:
        """The parameter's values in all the curves, in order."""
        return sorted({point.value for curve in self.curves for point in curve.points})


def sweeps(profile: Profile, runs: Sequence[Run]) -> list[Sweep]:
    """Find a sweep for each numeric problem parameter that takes several values while the rest stay fixed."""
    found = []
    for name in dict.fromkeys(name for run in runs for name in run.problem):
        groups = _group_varying(
            name, [run for run in runs if _is_number(run.problem.get(name)) and not describe_cut(run)]
        )
        curves = [SweepCurve(_name_curve(group[0], name, groups), _make_points(name, group)) for group in groups]
        if curves:
            cliffs = (remark for curve in curves for remark in _describe_cliffs(name, curve, len(curves) > 1))
            crossings = (
                remark for curve in curves[1:] for remark in _describe_crossings(profile, name, curves[0], curve)
            )
            found.append(Sweep(name, curves, [*crossings, *cliffs]))
    return found


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and math.isfinite(value)  # type: ignore[arg-type]


def _group_varying(name: str, runs: Sequence[Run]) -> list[list[Run]]:
    """Group the runs that differ only in this parameter, and keep the groups in which it varies."""
    groups = group_by(
        runs, lambda run: (run.target, run.process, gpu_model(run.device), repr(run.params | {name: None}))
    ).values()
    return [group for group in groups if len({run.params[name] for run in group}) > 1]


def _name_curve(run: Run, parameter: str, groups: Sequence[Sequence[Run]]) -> str:
    """Name a run's curve by what sets it apart from the other groups."""
    firsts = [group[0] for group in groups]
    parts = []
    if any(first.target != run.target for first in firsts):
        parts.append(run.target)
    if any(gpu_model(first.device) != gpu_model(run.device) for first in firsts):
        parts.append(gpu_model(run.device))
    defaults = next(first for first in firsts if first.target == run.target).params
    parts += (
        f"{name}={format_typed(value)}"
        for name, value in run.params.items()
        if name != parameter and value != defaults.get(name)
    )
    own = run.name.removeprefix(run.target).replace(f" {parameter}={format_typed(run.params[parameter])}", "").strip()
    return " ".join(parts) or own or "defaults"


def _make_points(name: str, runs: Sequence[Run]) -> list[SweepPoint]:
    points = (
        SweepPoint(run.params[name], run, own_time_ns(Side(run)), figures(Side(run)).get("footprint_bytes"))  # type: ignore[arg-type]
        for run in runs
    )
    return sorted({point.value: point for point in points}.values(), key=lambda point: point.value)


def _between(name: str, low: SweepPoint, high: SweepPoint) -> str:
    return f"Between {name}={format_typed(low.value)} and {format_typed(high.value)}"


def _describe_cliffs(name: str, curve: SweepCurve, named: bool) -> Iterator[str]:
    """Describe each sharp fall in a memory-bound curve's throughput.

    Where math or latency is the limit, throughput may fall merely because there is more work for each byte.
    """
    whose = f" of {curve.name}" if named else ""
    for low, high in itertools.pairwise(curve.points):
        kernels = high.run.kernels
        if not kernels or kernels[largest_first(kernels)[0]].verdict not in ("memory", "balanced"):
            continue
        before, after = low.bytes_per_s, high.bytes_per_s
        if not (before and after) or after.value >= CLIFF * before.value:
            continue
        fall = " to ".join(format_value(rate.value, "bytes/s") for rate in (before, after))
        l2_bytes = low.run.device.l2_bytes
        small, large = _largest_footprint(low.run), _largest_footprint(high.run)
        why = ""
        if small < min(large, l2_bytes) and large > l2_bytes / 2:  # misses begin well before the cache is full
            why = f", as a launch's {format_value(large, 'bytes')} meets the {format_value(l2_bytes, 'bytes')} of L2"
        yield f"{_between(name, low, high)}, throughput{whose} falls from {fall}{why}."


def _largest_footprint(run: Run) -> float:
    return max(kernel.value("footprint_bytes") or 0 for kernel in run.kernels)


def _describe_crossings(profile: Profile, name: str, baseline: SweepCurve, curve: SweepCurve) -> Iterator[str]:
    """Describe where a curve turns from surely faster than the baseline to surely slower, or back."""
    others = {point.value: point for point in curve.points}
    decided = []
    for point in baseline.points:
        if point.value in others:
            found = Pair(profile, Side(point.run), Side(others[point.value].run)).speed
            if found and found.ratio.outcome in ("faster", "slower"):
                decided.append((point, found.ratio.outcome))
    for (low, before), (high, after) in itertools.pairwise(decided):
        if before != after:
            yield f"{_between(name, low, high)}, {curve.name} turns from {before} to {after} than {baseline.name}."
