"""Time and throughput against a problem's parameter, with the cliffs and cross-overs that they show."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.analysis.compare.differences import figures
from workbench.analysis.compare.matching import gpu_model, grouped
from workbench.analysis.compare.pairs import Pair, cut_short
from workbench.analysis.compare.times import Side, own_time_ns
from workbench.analysis.program.weighting import largest_first
from workbench.model.formatting import format_value
from workbench.model.profile import Figure, Profile, Run
from workbench.model.study import typed

CLIFF = 0.8  # of the throughput at the value before


@dataclass(frozen=True)
class SweepPoint:
    value: float
    run: Run
    time_ns: float | None  # for the whole run
    footprint_bytes: Figure | None  # of all its calls

    @property
    def bytes_per_s(self) -> Figure | None:
        if not (self.time_ns and (moved := self.footprint_bytes)):
            return None
        return Figure(moved.value / self.time_ns * 1e9, moved.origin)


@dataclass(frozen=True)
class SweepCurve:
    name: str  # what sets it apart from the others
    points: Sequence[SweepPoint]  # in order of value


@dataclass(frozen=True)
class Sweep:
    parameter: str
    curves: Sequence[SweepCurve]
    remarks: Sequence[str]

    @property
    def values(self) -> list[float]:
        return sorted({point.value for curve in self.curves for point in curve.points})


def sweeps(profile: Profile, runs: Sequence[Run]) -> list[Sweep]:
    """One for each numeric parameter of the problem that takes several values while the rest stay."""
    found = []
    for name in dict.fromkeys(name for run in runs for name in run.problem):
        groups = _varying(name, [run for run in runs if _is_number(run.problem.get(name)) and not cut_short(run)])
        curves = [SweepCurve(_name(group[0], name, groups), _points(name, group)) for group in groups]
        if curves:
            cliffs = (remark for curve in curves for remark in _cliffs(name, curve, len(curves) > 1))
            crossings = (remark for curve in curves[1:] for remark in _crossings(profile, name, curves[0], curve))
            found.append(Sweep(name, curves, [*crossings, *cliffs]))
    return found


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and math.isfinite(value)  # type: ignore[arg-type]


def _varying(name: str, runs: Sequence[Run]) -> list[list[Run]]:
    groups = grouped(runs, lambda run: (run.target, gpu_model(run.device), repr(run.params | {name: None}))).values()
    return [group for group in groups if len({run.params[name] for run in group}) > 1]


def _name(run: Run, parameter: str, groups: Sequence[Sequence[Run]]) -> str:
    firsts = [group[0] for group in groups]
    parts = [run.target] * any(first.target != run.target for first in firsts)
    parts += [gpu_model(run.device)] * any(gpu_model(first.device) != gpu_model(run.device) for first in firsts)
    defaults = next(first for first in firsts if first.target == run.target).params
    parts += (
        f"{name}={typed(value)}"
        for name, value in run.params.items()
        if name != parameter and value != defaults.get(name)
    )
    own = run.name.removeprefix(run.target).replace(f" {parameter}={typed(run.params[parameter])}", "").strip()
    return " ".join(parts) or own or "defaults"


def _points(name: str, runs: Sequence[Run]) -> list[SweepPoint]:
    points = (
        SweepPoint(run.params[name], run, own_time_ns(Side(run)), figures(Side(run)).get("footprint_bytes"))  # type: ignore[arg-type]
        for run in runs
    )
    return sorted({point.value: point for point in points}.values(), key=lambda point: point.value)


def _between(name: str, low: SweepPoint, high: SweepPoint) -> str:
    return f"Between {name}={typed(low.value)} and {typed(high.value)}"


def _cliffs(name: str, curve: SweepCurve, named: bool) -> Iterator[str]:
    """Where math or latency is the limit, throughput may fall merely because there is more work for each byte."""
    for low, high in itertools.pairwise(curve.points):
        kernels = high.run.kernels
        if not kernels or kernels[largest_first(kernels)[0]].verdict not in ("memory", "balanced"):
            continue
        if (before := low.bytes_per_s) and (after := high.bytes_per_s) and after.value < CLIFF * before.value:
            fall = " to ".join(format_value(rate.value, "bytes/s") for rate in (before, after))
            l2_bytes = low.run.device.l2_bytes
            small, large = (max(k.value("footprint_bytes") or 0 for k in point.run.kernels) for point in (low, high))
            # Data begins to miss the cache well before it fills it.
            outgrows = small < min(large, l2_bytes) and large > l2_bytes / 2
            why = f", as a launch's {format_value(large, 'bytes')} meets the {format_value(l2_bytes, 'bytes')} of L2"
            whose = f" of {curve.name}" * named
            yield f"{_between(name, low, high)}, throughput{whose} falls from {fall}{why * outgrows}."


def _crossings(profile: Profile, name: str, baseline: SweepCurve, curve: SweepCurve) -> Iterator[str]:
    """Only where it is surely faster at one value, and surely slower at another."""
    others = {point.value: point for point in curve.points}
    decided = [
        (point, found.ratio.outcome)
        for point in baseline.points
        if point.value in others and (found := Pair(profile, Side(point.run), Side(others[point.value].run)).speed)
        if found.ratio.outcome in ("faster", "slower")
    ]
    for (low, before), (high, after) in itertools.pairwise(decided):
        if before != after:
            yield f"{_between(name, low, high)}, {curve.name} turns from {before} to {after} than {baseline.name}."
