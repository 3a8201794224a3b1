"""Comparisons, gates and searches as JSON documents, and as rows of the tidy CSV."""

from collections.abc import Iterator, Sequence

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.gate import Gate, GateCheck, find_smallest_caught
from workbench.analysis.compare.host_changes import HostLineChange, HostLineCost
from workbench.analysis.compare.matching import gpu_model
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.ratio import Ratio
from workbench.analysis.compare.running_time import RunningTime
from workbench.analysis.compare.sweeps import Sweep
from workbench.analysis.compare.times import Side
from workbench.analysis.compare.tuning import choose_winner, count_tried, rank_trials
from workbench.model.file import json_value
from workbench.model.profile import Figure, Run, Search, Trial
from workbench.model.study import Params
from workbench.report.compare import overlays
from workbench.report.compare.search import format_for_pasting
from workbench.report.formatting import format_params, format_shape
from workbench.report.tables import Document, known_fields

COMPARISON_COLUMNS = (
    *("scope", "baseline", "baseline_kernel", "run", "kernel", "shape", "params", "device"),
    *("metric", "baseline_value", "value", "unit", "origin", "ratio", "low", "high", "verdict", "note"),
)
SEARCH_COLUMNS = (
    *("scope", "run", "device", "params", "kernel", "max_registers"),
    *("metric", "value", "unit", "origin", "ratio", "low", "high", "verdict", "note"),
)
_RUNNING_TIME_METRICS = {"step": "step_ns", "whole": "steady_ns"}


def _json_params(params: Params) -> Params:
    return {name: json_value(value) for name, value in params.items()}


def _figure_fields(figure: Figure | None) -> Document | None:
    return {"value": figure.value, "origin": figure.origin} if figure else None


def _side_fields(side: Side) -> Document:
    run, kernel = side.run, side.kernel
    document = known_fields(run=run.name, params=_json_params(run.params), device=gpu_model(run.device) or None)
    if kernel:
        shape = kernel.shape and {"grid": kernel.shape.grid, "block": kernel.shape.block}
        document |= known_fields(kernel=kernel.name, id=kernel.id, signature=kernel.signature or None, shape=shape)
        document |= known_fields(array_sizes=kernel.array_sizes or None)
    return document | {"calls": sum(each.calls for each in side.kernels)}


def _ratio_fields(ratio: Ratio) -> Document:
    return {
        "value": ratio.value,
        "low": ratio.low,
        "high": ratio.high,
        "doubt": ratio.uncertainty,
        "basis": ratio.basis,
    }


def _time_origin(run: Run) -> str:
    return "imported" if run.imported_from else "measured"


def _host_cost_fields(cost: HostLineCost | None) -> Document | None:
    """Describe a host line's place and cost on one side."""
    if not cost:
        return None
    return {"file": cost.line.file, "line": cost.line.line, "cost_ns": cost.cost_ns, "copied_bytes": cost.copied_bytes}


def _host_change_fields(change: HostLineChange) -> Document:
    """Describe a host line whose cost changed."""
    return known_fields(
        function=change.shown.line.function,
        text=change.shown.source,
        change_ns=change.change_ns,
        baseline=_host_cost_fields(change.baseline),
        other=_host_cost_fields(change.other),
    )


def _running_time_fields(pair: Pair, found: RunningTime) -> Document:
    """Describe two runs' running times, and the host lines that changed."""
    baseline, other = (
        {"time_ns": {"value": time_ns, "origin": "measured"}, "runs": runs}
        for time_ns, runs in zip(found.times_ns, found.run_counts, strict=True)
    )
    return {
        "span": found.span,
        "baseline": baseline,
        "other": other,
        "verdict": found.ratio.outcome,
        "ratio": _ratio_fields(found.ratio),
        "allowance": found.allowance,
        "host_lines": [*map(_host_change_fields, pair.host_changes)],
    }


def _pair_document(pair: Pair, with_source: bool = True) -> Document:
    """Describe a pair of kernels, or a pair of runs with the pairs of their kernels."""
    speed = pair.speed
    sides = []
    for place, (side, time_ns) in enumerate(zip(pair.sides, pair.times_ns, strict=True)):
        ablation = side.kernel and side.kernel.ablation
        sides.append(
            _side_fields(side)
            | known_fields(
                time_ns=time_ns and {"value": time_ns, "origin": _time_origin(side.run)},
                samples_ns=speed.samples_ns[place] if speed and speed.samples_ns else None,
                ablation=ablation and {"verdict": ablation.verdict, "times_ns": ablation.times_ns},
            )
        )
    changes = overlays.source_changes(pair) if pair.baseline.kernel and with_source else None
    source = None
    if changes is not None:
        source = [
            {"change": mark, "file": at.file, "line": at.number, "text": line} for mark, at, line in changes if at
        ]
    return known_fields(
        baseline=sides[0],
        other=sides[1],
        verdict=speed.ratio.outcome if speed else "not ranked",
        reason=pair.unranked or None,
        ratio=speed and _ratio_fields(speed.ratio) | known_fields(cache=speed.cache),
        running_time=pair.running_time and _running_time_fields(pair, pair.running_time),
        no_running_time=pair.no_running_time or None,
        results=pair.agreement and {"verdict": pair.agreement.verdict, "sentence": pair.agreement.sentence},
        cause=pair.cause or None,
        warnings=[*pair.warnings],
        differences=[
            known_fields(
                metric=item.metric.name,
                baseline=_figure_fields(item.baseline),
                other=_figure_fields(item.other),
                ratio=item.ratio,
            )
            for item in pair.differences
        ],
        source=source,
        kernels=None if pair.baseline.kernel else [_pair_document(inner, inner is pair.lead) for inner in pair.kernels],
        unpaired=[_side_fields(side) for sides in pair.unpaired for side in sides] or None,
    )


def _sweep_document(sweep: Sweep) -> Document:
    curves = [
        {
            "name": curve.name,
            "points": [
                known_fields(
                    value=point.value,
                    run=point.run.name,
                    time_ns=point.time_ns and {"value": point.time_ns, "origin": _time_origin(point.run)},
                    footprint_bytes=_figure_fields(point.footprint_bytes),
                    bytes_per_s=_figure_fields(point.bytes_per_s),
                )
                for point in curve.points
            ],
        }
        for curve in sweep.curves
    ]
    return {"parameter": sweep.parameter, "curves": curves, "remarks": sweep.remarks}


def _check_fields(check: GateCheck, limit: float) -> Document:
    pair = check.pair
    return known_fields(
        result=check.result,
        reason=check.reason,
        **_side_fields(check.side),
        baseline=pair and _side_fields(pair.baseline),
        ratio=check.ratio and _ratio_fields(check.ratio),
        running_time=check.running_time and check.running_time.span,
        smallest_caught=check.running_time and find_smallest_caught(check.running_time, limit),
    )


def _gate_fields(gate: Gate) -> Document:
    """Describe a gate and its checks."""
    checks = [_check_fields(check, gate.limit) for check in gate.checks]
    return {"limit": gate.limit, "result": gate.result, "checks": checks, "notes": gate.notes}


def pair_documents(comparison: Comparison) -> list[Document]:
    """Describe every pair of a comparison, for JSON."""
    return [_pair_document(pair) for group in comparison.groups for pair in group]


def comparison_document(comparison: Comparison, gate: Gate | None) -> Document:
    """Describe a comparison and its gate, for JSON."""
    return known_fields(
        gate=gate and _gate_fields(gate),
        comparisons=pair_documents(comparison),
        unpaired=[*map(_side_fields, comparison.alone)],
        sweeps=[*map(_sweep_document, comparison.sweeps)],
        notes=comparison.notes,
    )


def _trial_fields(search: Search, trial: Trial) -> Document:
    return known_fields(
        params=_json_params(search.options(trial.point)),
        max_registers=trial.max_registers,
        capped_kernel=trial.capped or None,
        outcome=trial.outcome,
        time_ns=trial.time_ns and {"value": trial.time_ns, "origin": _trial_origin(trial)},
        reason=trial.reason or None,
    )


def _trial_origin(trial: Trial) -> str:
    return "estimated" if trial.outcome == "dropped" else "measured"


def search_document(search: Search, recording: bool) -> Document:
    """Describe a search with its trials and its winner, for JSON."""
    best = choose_winner(search)
    return known_fields(
        target=search.target,
        params=_json_params(search.problem),
        device=gpu_model(search.device),
        date=search.date,
        recording=recording,
        state=search.state,
        space={name: [*map(json_value, values)] for name, values in search.space.items()},
        size=search.size,
        tried=count_tried(search),
        seconds=search.seconds,
        budget_s=search.budget_s,
        cache=search.cache,
        winner=best
        and _trial_fields(search, best.trial)
        | known_fields(
            ratio=best.against_start and _ratio_fields(best.against_start), paste=format_for_pasting(search, best.trial)
        ),
        finalists=[_trial_fields(search, trial) for trial in search.finalists],
        trials=[_trial_fields(search, trial) for trial in rank_trials(search)],
        notes=search.notes,
    )


def _name_columns(side: Side, baseline: Side | None = None) -> Document:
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


def _interval_columns(ratio: Ratio | None) -> Document:
    return {"ratio": ratio.value, "low": ratio.low, "high": ratio.high} if ratio else {}


def _running_time_rows(pair: Pair, found: RunningTime) -> Iterator[Document]:
    """Yield a row for two runs' running times, and rows for each host line that changed."""
    names = _name_columns(pair.other, pair.baseline)

    def make_row(scope: str, metric: str, values: Sequence[float], unit: str) -> Document:
        figures = {"baseline_value": values[0], "value": values[1], "unit": unit, "origin": "measured"}
        return {"scope": scope, **names, "metric": metric, **figures}

    row = make_row("running_time", _RUNNING_TIME_METRICS[found.span], found.times_ns, "ns")
    yield row | _interval_columns(found.ratio) | {"verdict": found.ratio.outcome}
    for change in pair.host_changes:
        line = change.shown.line
        place: Document = {"note": f"{line.file}:{line.line} {change.shown.source}"}
        yield make_row("host_line", "cost_ns", change.costs_ns, "ns") | place
        if any(change.copied_bytes):
            yield make_row("host_line", "copied_bytes", change.copied_bytes, "bytes") | place


def _pair_rows(pair: Pair) -> Iterator[Document]:
    speed, (before_ns, after_ns) = pair.speed, pair.times_ns
    row: Document = {"scope": "comparison", **_name_columns(pair.other, pair.baseline)}
    time: Document = {"metric": "time_ns", "baseline_value": before_ns, "value": after_ns, "unit": "ns"}
    time |= {"origin": after_ns and _time_origin(pair.other.run), **_interval_columns(speed.ratio if speed else None)}
    verdict, note = (speed.ratio.outcome, speed.ratio.basis) if speed else ("not ranked", pair.unranked)
    yield row | time | {"verdict": verdict, "note": note}
    if pair.running_time:
        yield from _running_time_rows(pair, pair.running_time)
    if pair.agreement:
        yield row | {"metric": "results", "verdict": pair.agreement.verdict, "note": pair.agreement.sentence}
    if pair.cause:
        yield row | {"metric": "cause", "note": pair.cause}
    yield from (row | {"metric": "warning", "note": warning} for warning in pair.warnings)
    for item in pair.differences:
        origin = "estimated" if item.baseline.origin == "estimated" else item.other.origin
        values: Document = {"baseline_value": item.baseline.value, "value": item.other.value, "ratio": item.ratio}
        yield (
            row
            | values
            | {"scope": "difference", "metric": item.metric.name, "unit": item.metric.unit, "origin": origin}
        )
    for inner in pair.kernels:
        yield from _pair_rows(inner)
    yield from ({"scope": "unpaired", **_name_columns(side)} for sides in pair.unpaired for side in sides)


def comparison_rows(comparison: Comparison, gate: Gate | None = None) -> Iterator[Document]:
    """Give a comparison's rows of the tidy CSV, and its gate's."""
    yield from (row for group in comparison.groups for pair in group for row in _pair_rows(pair))
    yield from ({"scope": "unpaired", **_name_columns(side)} for side in comparison.alone)
    yield from ({"scope": "note", "note": note} for note in comparison.notes)
    for sweep in comparison.sweeps:
        for point in (point for curve in sweep.curves for point in curve.points):
            row: Document = {"scope": "sweep", **_name_columns(Side(point.run)), "note": sweep.parameter}
            if point.time_ns:
                yield row | {
                    "metric": "time_ns",
                    "value": point.time_ns,
                    "unit": "ns",
                    "origin": _time_origin(point.run),
                }
            for name, unit in ("footprint_bytes", "bytes"), ("bytes_per_s", "bytes/s"):
                if figure := getattr(point, name):
                    yield row | {"metric": name, "value": figure.value, "unit": unit, "origin": figure.origin}
        yield from ({"scope": "sweep", "metric": "remark", "note": remark} for remark in sweep.remarks)
    for check in gate.checks if gate else ():
        row = _name_columns(check.side, check.pair.baseline if check.pair else None) | _interval_columns(check.ratio)
        if check.running_time:
            row["metric"] = _RUNNING_TIME_METRICS[check.running_time.span]
        yield {"scope": "check", **row, "verdict": check.result, "note": check.reason}
    if gate:
        yield from ({"scope": "note", "note": note} for note in gate.notes)
        yield {"scope": "gate", "metric": "limit", "value": gate.limit, "unit": "ratio", "verdict": gate.result}


def search_rows(search: Search) -> Iterator[Document]:
    """Give a row of the tidy CSV for each trial and finalist, and for the winner."""

    def row(scope: str, trial: Trial) -> Document:
        return {
            "scope": scope,
            "run": search.target,
            "device": gpu_model(search.device),
            "params": format_params(search.problem | search.options(trial.point)),
            "kernel": trial.capped,
            "max_registers": trial.max_registers,
            "metric": "time_ns",
            "value": trial.time_ns,
            "unit": "ns",
            "origin": trial.time_ns and _trial_origin(trial),
            "verdict": trial.outcome,
            "note": trial.reason,
        }

    yield from (row("trial", trial) for trial in rank_trials(search))
    yield from (row("finalist", trial) for trial in search.finalists)
    if best := choose_winner(search):
        yield row("winner", best.trial) | _interval_columns(best.against_start)
