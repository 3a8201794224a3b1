"""Comparisons, gates and searches as JSON documents, and as rows of the tidy CSV."""

from collections.abc import Iterator
from typing import Any

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.gate import Gate, GateCheck
from workbench.analysis.compare.matching import gpu_model
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.ratio import Ratio
from workbench.analysis.compare.sweeps import Sweep
from workbench.analysis.compare.times import Side
from workbench.analysis.compare.tuning import ranked, tried, winner
from workbench.model.file import json_value
from workbench.model.profile import Figure, Run, Search, Trial
from workbench.model.study import Params
from workbench.report.compare import overlays
from workbench.report.compare.search import pasted
from workbench.report.formatting import format_params, format_shape

Document = dict[str, Any]
DocumentRow = dict[str, Any]

COMPARISON_COLUMNS = (
    *("scope", "baseline", "baseline_kernel", "run", "kernel", "shape", "params", "device"),
    *("metric", "baseline_value", "value", "unit", "origin", "ratio", "low", "high", "verdict", "note"),
)
SEARCH_COLUMNS = (
    *("scope", "run", "device", "params", "kernel", "max_registers"),
    *("metric", "value", "unit", "origin", "ratio", "low", "high", "verdict", "note"),
)


def known(**fields: Any) -> Document:
    return {name: value for name, value in fields.items() if value is not None}


def _params(params: Params) -> Params:
    return {name: json_value(value) for name, value in params.items()}


def _figure(figure: Figure | None) -> Document | None:
    return {"value": figure.value, "origin": figure.origin} if figure else None


def _side(side: Side) -> Document:
    run, kernel = side.run, side.kernel
    document = known(run=run.name, params=_params(run.params), device=gpu_model(run.device) or None)
    if kernel:
        shape = kernel.shape and {"grid": kernel.shape.grid, "block": kernel.shape.block}
        document |= known(kernel=kernel.name, id=kernel.id, signature=kernel.signature or None, shape=shape)
        document |= known(array_sizes=kernel.array_sizes or None)
    return document | {"calls": sum(each.calls for each in side.kernels)}


def _ratio(ratio: Ratio) -> Document:
    return {
        "value": ratio.value,
        "low": ratio.low,
        "high": ratio.high,
        "doubt": ratio.uncertainty,
        "basis": ratio.basis,
    }


def _origin(run: Run) -> str:
    return "imported" if run.imported_from else "measured"


def _pair(pair: Pair, with_source: bool = True) -> Document:
    found, sides = pair.speed, []
    for place, (side, time_ns) in enumerate(zip(pair.sides, pair.times_ns, strict=True)):
        ablation = side.kernel and side.kernel.ablation
        sides.append(
            _side(side)
            | known(
                time_ns=time_ns and {"value": time_ns, "origin": _origin(side.run)},
                samples_ns=found.samples_ns[place] if found and found.samples_ns else None,
                ablation=ablation and {"verdict": ablation.verdict, "times_ns": ablation.times_ns},
            )
        )
    changes = overlays.source_changes(pair) if pair.baseline.kernel and with_source else None
    return known(
        baseline=sides[0],
        other=sides[1],
        verdict=found.ratio.outcome if found else "not ranked",
        reason=pair.unranked or None,
        ratio=found and _ratio(found.ratio) | known(cache=found.cache),
        results=pair.agreement and {"verdict": pair.agreement.verdict, "sentence": pair.agreement.sentence},
        cause=pair.cause or None,
        warnings=[*pair.warnings],
        differences=[
            known(metric=item.metric.name, baseline=_figure(item.baseline), other=_figure(item.other), ratio=item.ratio)
            for item in pair.differences
        ],
        source=None
        if changes is None
        else [{"change": mark, "file": at.file, "line": at.number, "text": line} for mark, at, line in changes if at],
        kernels=None if pair.baseline.kernel else [_pair(inner, inner is pair.lead) for inner in pair.kernels],
        unpaired=[_side(side) for sides in pair.unpaired for side in sides] or None,
    )


def _sweep(sweep: Sweep) -> Document:
    curves = [
        {
            "name": curve.name,
            "points": [
                known(
                    value=point.value,
                    run=point.run.name,
                    time_ns=point.time_ns and {"value": point.time_ns, "origin": _origin(point.run)},
                    footprint_bytes=_figure(point.footprint_bytes),
                    bytes_per_s=_figure(point.bytes_per_s),
                )
                for point in curve.points
            ],
        }
        for curve in sweep.curves
    ]
    return {"parameter": sweep.parameter, "curves": curves, "remarks": sweep.remarks}


def _check(check: GateCheck) -> Document:
    pair = check.pair
    return known(
        result=check.result,
        reason=check.reason,
        **_side(check.side),
        baseline=pair and _side(pair.baseline),
        ratio=pair and pair.speed and _ratio(pair.speed.ratio),
    )


def comparisons(comparison: Comparison) -> list[Document]:
    return [_pair(pair) for group in comparison.groups for pair in group]


def comparison_document(comparison: Comparison, gate: Gate | None) -> Document:
    return known(
        gate=gate and {"limit": gate.limit, "result": gate.result, "checks": [*map(_check, gate.checks)]},
        comparisons=comparisons(comparison),
        unpaired=[*map(_side, comparison.alone)],
        sweeps=[*map(_sweep, comparison.sweeps)],
        notes=comparison.notes,
    )


def _trial(search: Search, trial: Trial) -> Document:
    return known(
        params=_params(search.options(trial.point)),
        max_registers=trial.max_registers,
        capped_kernel=trial.capped or None,
        outcome=trial.outcome,
        time_ns=trial.time_ns and {"value": trial.time_ns, "origin": _trial_origin(trial)},
        reason=trial.reason or None,
    )


def _trial_origin(trial: Trial) -> str:
    return "estimated" if trial.outcome == "dropped" else "measured"


def search_document(search: Search, recording: bool) -> Document:
    won = winner(search)
    return known(
        target=search.target,
        params=_params(search.problem),
        device=gpu_model(search.device),
        date=search.date,
        recording=recording,
        state=search.state,
        space={name: [*map(json_value, values)] for name, values in search.space.items()},
        size=search.size,
        tried=tried(search),
        seconds=search.seconds,
        budget_s=search.budget_s,
        cache=search.cache,
        winner=won
        and _trial(search, won.trial)
        | known(ratio=won.against_start and _ratio(won.against_start), paste=pasted(search, won.trial)),
        finalists=[_trial(search, trial) for trial in search.finalists],
        trials=[_trial(search, trial) for trial in ranked(search)],
        notes=search.notes,
    )


def _names(side: Side, baseline: Side | None = None) -> DocumentRow:
    kernel = side.kernel
    return {
        "run": side.run.name,
        "params": format_params(side.run.params),
        "device": gpu_model(side.run.device),
        "kernel": kernel and kernel.name,
        "shape": kernel and kernel.shape and format_shape(kernel.shape),
        "baseline": baseline and baseline.run.name,
        "baseline_kernel": baseline and baseline.kernel and baseline.kernel.name,
    }


def _interval(ratio: Ratio | None) -> DocumentRow:
    return {"ratio": ratio.value, "low": ratio.low, "high": ratio.high} if ratio else {}


def _pair_rows(pair: Pair) -> Iterator[DocumentRow]:
    found, (before_ns, after_ns) = pair.speed, pair.times_ns
    row: DocumentRow = {"scope": "comparison", **_names(pair.other, pair.baseline)}
    time: DocumentRow = {"metric": "time_ns", "baseline_value": before_ns, "value": after_ns, "unit": "ns"}
    time |= {"origin": after_ns and _origin(pair.other.run), **_interval(found.ratio if found else None)}
    verdict, note = (found.ratio.outcome, found.ratio.basis) if found else ("not ranked", pair.unranked)
    yield row | time | {"verdict": verdict, "note": note}
    if pair.agreement:
        yield row | {"metric": "results", "verdict": pair.agreement.verdict, "note": pair.agreement.sentence}
    if pair.cause:
        yield row | {"metric": "cause", "note": pair.cause}
    yield from (row | {"metric": "warning", "note": warning} for warning in pair.warnings)
    for item in pair.differences:
        origin = "estimated" if item.baseline.origin == "estimated" else item.other.origin
        values: DocumentRow = {"baseline_value": item.baseline.value, "value": item.other.value, "ratio": item.ratio}
        yield (
            row
            | values
            | {"scope": "difference", "metric": item.metric.name, "unit": item.metric.unit, "origin": origin}
        )
    for inner in pair.kernels:
        yield from _pair_rows(inner)
    yield from ({"scope": "unpaired", **_names(side)} for sides in pair.unpaired for side in sides)


def comparison_rows(comparison: Comparison, gate: Gate | None = None) -> Iterator[DocumentRow]:
    yield from (row for group in comparison.groups for pair in group for row in _pair_rows(pair))
    yield from ({"scope": "unpaired", **_names(side)} for side in comparison.alone)
    yield from ({"scope": "note", "note": note} for note in comparison.notes)
    for sweep in comparison.sweeps:
        for point in (point for curve in sweep.curves for point in curve.points):
            row: DocumentRow = {"scope": "sweep", **_names(Side(point.run)), "note": sweep.parameter}
            if point.time_ns:
                yield row | {"metric": "time_ns", "value": point.time_ns, "unit": "ns", "origin": _origin(point.run)}
            for name, unit in ("footprint_bytes", "bytes"), ("bytes_per_s", "bytes/s"):
                if figure := getattr(point, name):
                    yield row | {"metric": name, "value": figure.value, "unit": unit, "origin": figure.origin}
        yield from ({"scope": "sweep", "metric": "remark", "note": remark} for remark in sweep.remarks)
    for check in gate.checks if gate else ():
        pair = check.pair
        row = _names(check.side, pair.baseline if pair else None) | _interval(
            pair.speed.ratio if pair and pair.speed else None
        )
        yield {"scope": "check", **row, "verdict": check.result, "note": check.reason}
    if gate:
        yield {"scope": "gate", "metric": "limit", "value": gate.limit, "unit": "ratio", "verdict": gate.result}


def search_rows(search: Search) -> Iterator[DocumentRow]:
    def row(scope: str, trial: Trial) -> DocumentRow:
        return {
            **{"scope": scope, "run": search.target, "device": gpu_model(search.device)},
            "params": format_params(search.problem | search.options(trial.point)),
            **{"kernel": trial.capped, "max_registers": trial.max_registers},
            **{"metric": "time_ns", "value": trial.time_ns, "unit": "ns"},
            **{"origin": trial.time_ns and _trial_origin(trial), "verdict": trial.outcome, "note": trial.reason},
        }

    yield from (row("trial", trial) for trial in ranked(search))
    yield from (row("finalist", trial) for trial in search.finalists)
    if won := winner(search):
        yield row("winner", won.trial) | _interval(won.against_start)
