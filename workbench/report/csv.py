"""Profiles as tidy CSV: one row for each figure."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain

from workbench.analysis.compare.comparison import recorded
from workbench.analysis.findings import Finding, findings
from workbench.analysis.findings.program import program_findings
from workbench.analysis.kernel.derived import likely_side
from workbench.analysis.kernel.occupancy import kernel_occupancy
from workbench.analysis.kernel.verdict import gains
from workbench.analysis.kernel.what_if import time_ratio
from workbench.analysis.program.wall_time import Gain, best_gains, ended, running_ns
from workbench.analysis.program.weighting import ProgramFigures, Weight, default_weight, duration_metric, summarise
from workbench.model.changes import typed_change
from workbench.model.metrics import METRICS, metrics_with
from workbench.model.profile import Code, Kernel, Line, Origin, Profile, Region, Run
from workbench.report.compare import documents
from workbench.report.components.wall_time import no_timeline, unrecorded_ns
from workbench.report.facts import what_if_result
from workbench.report.formatting import device_label, format_params, format_shape, printable
from workbench.report.json import whole
from workbench.report.quantiles import region_quantiles

CsvRow = Mapping[str, str | float | None]

COLUMNS = (
    *("run", "params", "device", "scope", "kernel", "kernel_id", "shape", "verdict"),
    *("metric", "value", "unit", "origin", "weight", "coverage", "note", "file", "line"),
    *("last_line", "signature", "stream", "start_ns"),
)


def csv_report(profile: Profile, weight: Weight | None = None, *, recording: bool = False, lines: bool = False) -> str:
    """`lines` adds a row for every event of the timelines. Races and searches add columns."""
    rows = (
        {**names, **row, **_imported(run, row)}
        for run in profile.runs
        for names in [{"run": run.name, "params": format_params(run.params), "device": device_label(run, recording)}]
        for row in chain(_run_rows(run, profile, weight or default_weight(run.kernels)), _events(run) if lines else ())
    )
    searched = (row for search in profile.searches for row in documents.search_rows(search))
    more = (
        *documents.COMPARISON_COLUMNS * bool(profile.interleaved),
        *documents.SEARCH_COLUMNS * bool(profile.searches),
    )
    return table(
        [*dict.fromkeys((*COLUMNS, *more))], chain(rows, documents.comparison_rows(recorded(profile)), searched)
    )


def _imported(run: Run, row: CsvRow) -> CsvRow:
    """gpuwb measured and counted nothing of an imported run."""
    return {"origin": "imported"} if run.imported_from and row.get("origin") in ("measured", "counted") else {}


def table(columns: Sequence[str], rows: Iterable[CsvRow]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_cell, map(row.get, columns)) for row in rows)
    return text.getvalue()


@lru_cache(2**12)  # most cells repeat
def _cell(value: str | float | None) -> str | float | None:
    if not isinstance(value, str):
        return None if value is None else whole(value)
    # A spreadsheet would evaluate text that starts like a formula; an apostrophe keeps it text.
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)


def _figure(metric: str, value: float | None, unit: str, origin: Origin) -> CsvRow:
    return {"metric": metric, "value": value, "unit": unit, "origin": None if value is None else origin}


def _run_rows(run: Run, profile: Profile, weight: Weight) -> Iterator[CsvRow]:
    program, best = summarise(run.kernels, weight), best_gains(run)
    for row in _about_run(run):
        yield {"scope": "run", **row}
    for finding in program_findings(run):
        yield {"scope": "program-finding", **_finding(finding)}
    for index, kernel in enumerate(run.kernels):
        shape = format_shape(kernel.shape) if kernel.shape else None
        names = {"kernel": kernel.name, "kernel_id": kernel.id, "shape": shape, "verdict": kernel.verdict}
        yield {
            "scope": "kernel",
            **names,
            **_figure("calls", kernel.calls, "count", "counted"),
            "signature": kernel.signature,
        }
        for row in chain(_call_rows(kernel, program.shares[index], best.get(kernel.id)), _kernel_rows(kernel, run)):
            yield {"scope": "kernel", **names, **row}
        for row in _detail_rows(kernel, run, profile.code.get(kernel.code or "")):
            yield {**names, **row}
        for name, figure in program.figures.items():
            if part := figure.contributions[index]:
                row = _figure(name, part.product, program.metrics[name].unit, figure.origin)
                yield {"scope": "contribution", **names, **row, "weight": figure.weight}
    for row in _wall_rows(run):
        yield {"scope": "run", **row}
    if any(program.shares):
        yield {"scope": "run", "metric": "shares_by", "note": duration_metric(run.kernels)}
    for row in _program_rows(program):
        yield {"scope": "program", **row}


def _about_run(run: Run) -> Iterator[CsvRow]:
    for name, cause in ("error", run.error), ("stopped", run.stopped):
        if cause is not None:
            yield {"metric": name, "note": cause.partition("\n")[0]}
    if run.unfinished:
        yield {"metric": "unfinished", "value": 1}
    if run.exit_status is not None:
        yield {"metric": "exit_status", "value": run.exit_status}
    for name, time_ns in ("busy_ns", run.busy_ns), ("span_ns", run.span_ns):
        if time_ns is not None:
            yield _figure(name, time_ns, "ns", "measured")
    for note in run.notes:
        yield {"metric": "note", "note": note}


def _wall_rows(run: Run) -> Iterator[CsvRow]:
    if not (timeline := run.timeline):
        yield {"metric": "wall_ns", "unit": "ns", "note": no_timeline(run)}
        return
    yield _figure("wall_ns", timeline.wall_ns, "ns", "measured")
    if ended(run):
        for spent, time_ns in (*timeline.split_ns.items(), ("unrecorded", unrecorded_ns(timeline))):
            yield _figure(f"wall_{spent}_ns", time_ns, "ns", "derived")
        yield _figure("running_ns", running_ns(run), "ns", "derived")
        yield _figure("kernel_streams", timeline.kernel_streams, "count", "counted")
    for direction, copies in timeline.copies.items():
        yield _figure(f"{direction}_copies", copies.count, "count", "counted")
        yield _figure(f"{direction}_bytes", copies.bytes or None, "bytes", "counted")
        yield _figure(f"{direction}_time_ns", copies.time_ns, "ns", "measured")


def _events(run: Run) -> Iterator[CsvRow]:
    from workbench.report.events import listed_events

    names: dict[str | None, str] = {kernel.id: kernel.name for kernel in run.kernels}
    for kind, kernel_id, stream, start_ns, duration_ns in listed_events(run.timeline) if run.timeline else ():
        row = {"kernel": names.get(kernel_id), "kernel_id": kernel_id, "stream": stream, "start_ns": start_ns}
        yield {"scope": "event", **row, **_figure(kind, duration_ns, "ns", "measured")}


def _call_rows(kernel: Kernel, share: float | None, gain: Gain | None) -> Iterator[CsvRow]:
    if share is not None:
        yield _figure("share", share, "ratio", "derived")
    if gain:
        yield _figure("gain_at_most_ns", gain.time_ns, "ns", "derived")
        yield _figure("gain_at_most_share", gain.share, "ratio", "derived")
    if sampled := kernel.sampled:
        yield _figure("sampled_call", sampled.call, "count", "counted")
        yield _figure("sampled_calls", sampled.calls, "count", "derived")
        yield _figure("sampled_time_share", sampled.time_share, "ratio", "derived")
    if kernel.host_calls:
        yield _figure("host_calls", kernel.host_calls, "count", "counted")
    for name, size in kernel.host_arrays.items():
        yield {**_figure("host_array_bytes", size, "bytes", "counted"), "note": name}


def _kernel_rows(kernel: Kernel, run: Run) -> Iterator[CsvRow]:
    for name, metric in metrics_with([kernel.units]).items():
        if figure := kernel.metrics.get(name):
            yield _figure(name, figure.value, kernel.units.get(name, metric.unit), figure.origin)
        elif reason := kernel.missing.get(metric.experiment):
            yield {"metric": name, "unit": metric.unit, "note": reason}
    yield from ({"metric": name, "origin": "imported", "note": text} for name, text in kernel.texts.items())
    if fit := kernel_occupancy(kernel, run.device):
        yield {**_figure("blocks_per_sm", fit.blocks_per_sm, "count", "derived"), "note": f"limited by {fit.limiter}"}
    for cache, timing in kernel.timings.items():
        yield _figure(f"{cache}_median_ns", timing.median_ns, "ns", "measured")
        yield _figure(f"{cache}_spread", timing.spread, "ratio", "measured")
        yield _figure(f"{cache}_min_ns", timing.min_ns, "ns", "measured")
        yield _figure(f"{cache}_max_ns", timing.max_ns, "ns", "measured")
        yield _figure(f"{cache}_count", timing.count, "count", "measured")
    if kernel.ablation:
        for side, gain in gains(kernel.ablation).items():
            yield _figure(f"gain_without_{side}", gain, "ratio", "derived")
    elif likely := likely_side(kernel):
        yield {"metric": "likely_side", "origin": "estimated", "note": likely}
    for state, part in kernel.stalls.items():
        yield _figure(f"stall_{state}", part, "ratio", "hardware")
    for note in (*((kernel.ablation.sentence, *kernel.ablation.notes) if kernel.ablation else ()), *kernel.notes):
        yield {"metric": "note", "note": note}


def _detail_rows(kernel: Kernel, run: Run, code: Code | None) -> Iterator[CsvRow]:
    for finding in findings(kernel, run.device, code, run.unfinished):
        yield {"scope": "finding", **_finding(finding)}
    for region in kernel.regions:
        place: CsvRow = {"file": region.lines.file, "line": region.lines.first, "last_line": region.lines.last}
        yield from ({"scope": "region", **place, "note": region.lines.name, **row} for row in _region_rows(region))
    for what_if in kernel.what_ifs:
        row = _figure(typed_change(what_if.change), time_ratio(what_if), "number", "measured")
        yield {"scope": "what-if", **row, "note": what_if_result(what_if, kernel.resources)}
    for cost in kernel.lines:
        for name, value in cost.metrics.items():
            origin = kernel.metrics[name].origin if name in kernel.metrics else "estimated"
            yield {"scope": "line", **_figure(name, value, METRICS[name].unit, origin), **_place(cost.line)}


def _finding(finding: Finding) -> CsvRow:
    note = f"{finding.title}. {finding.evidence} {finding.advice}"
    return {**_figure(finding.kind, finding.gain, "ratio", "estimated"), "note": note, **_place(finding.line)}


def _region_rows(region: Region) -> Iterator[CsvRow]:
    if region.refusal:
        yield {"metric": "refusal", "note": region.refusal}
        return
    yield _figure("warps", len(region.ready_cycles), "count", "counted")
    for name, quantiles in region_quantiles(region).items():
        for quantile, value in quantiles.items():
            yield _figure(f"{name}_{quantile}", value, "ns" if "_ns" in name else "count", "measured")
    yield _figure("slowdown", region.slowdown, "number", "measured")
    yield from ({"metric": "warning", "note": warning} for warning in region.warnings)


def _place(line: Line | None) -> CsvRow:
    return {"file": line.file, "line": line.number} if line else {}


def _program_rows(program: ProgramFigures) -> Iterator[CsvRow]:
    for name, figure in program.figures.items():
        row = _figure(name, figure.value, program.metrics[name].unit, figure.origin)
        yield {**row, "weight": figure.weight, "coverage": figure.coverage}
    for name, reason in program.missing.items():
        yield {"metric": name, "unit": program.metrics[name].unit, "weight": program.weight, "note": reason}
    for verdict, share in program.verdict_shares.items():
        yield {"verdict": verdict, **_figure("share", share, "ratio", "derived")}
