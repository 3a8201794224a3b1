"""Profiles as JSON. Fields are only ever added; what is unknown is left out."""

import json
from typing import Any

import msgspec

from workbench.analysis.compare.comparison import recorded
from workbench.analysis.findings import findings
from workbench.analysis.findings.program import program_findings
from workbench.analysis.kernel.derived import likely_side
from workbench.analysis.kernel.occupancy import kernel_occupancy
from workbench.analysis.kernel.peaks import peaks
from workbench.analysis.kernel.verdict import gains
from workbench.analysis.kernel.what_if import time_ratio
from workbench.analysis.program.wall_time import Gain, best_gains, ended, running_ns
from workbench.analysis.program.weighting import ProgramFigure, Weight, default_weight, duration_metric, summarise
from workbench.model.changes import typed_change
from workbench.model.file import with_json_params
from workbench.model.profile import (
    Ablation,
    Code,
    DeviceInfo,
    Kernel,
    Line,
    Profile,
    Region,
    Run,
    Timeline,
    Timing,
    WhatIf,
)
from workbench.report.compare.documents import Document as Document
from workbench.report.compare.documents import comparisons, known, search_document
from workbench.report.components.wall_time import no_timeline, unrecorded_ns
from workbench.report.lines import source_line
from workbench.report.names import tags
from workbench.report.quantiles import region_quantiles


def json_report(profile: Profile, weight: Weight | None = None, *, recording: bool = False, lines: bool = False) -> str:
    """`lines` adds every event of the timelines."""
    document = known(
        runs=[run_document(run, profile, weight, recording, lines) for run in profile.runs],
        comparisons=comparisons(recorded(profile)) or None,
        searches=[search_document(search, recording) for search in profile.searches] or None,
    )
    return dumps(document)


def dumps(document: Document) -> str:
    """The standard library escapes all but ASCII, which suits any terminal, but it indents slowly."""
    return msgspec.json.format(json.dumps(_tidy(document), allow_nan=False), indent=2) + "\n"


def whole(value: float) -> float:
    """A whole number as an integer, so that it prints without `.0`."""
    return int(value) if value == int(value) and abs(value) < 2**63 else value


def _tidy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in ("params", "events") else _tidy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    return whole(value) if isinstance(value, float) else value


def _fields(record: msgspec.Struct | None) -> Document | None:
    return None if record is None else known(**msgspec.structs.asdict(record))


def run_document(run: Run, profile: Profile, weight: Weight | None, recording: bool, lines: bool) -> Document:
    run = with_json_params(run)
    program, best = summarise(run.kernels, weight or default_weight(run.kernels)), best_gains(run)
    return {
        "name": run.name,
        "target": run.target,
        "params": run.params,
        "device": _device(run.device),
        **known(date=run.date or None, imported_from=run.imported_from or None),
        "recording": recording,
        "error": run.error,
        "notes": run.notes,
        "unfinished": run.unfinished,
        **known(stopped=run.stopped, exit_status=run.exit_status, busy_ns=run.busy_ns, span_ns=run.span_ns),
        **({"timeline": _timeline(run, run.timeline, lines)} if run.timeline else {"no_timeline": no_timeline(run)}),
        "findings": [known(**vars(each)) for each in program_findings(run)],
        "kernels": [
            _kernel(kernel, tag, share, best.get(kernel.id), run, profile.code.get(kernel.code or ""))
            for kernel, tag, share in zip(run.kernels, tags(run.kernels), program.shares, strict=True)
        ],
        **known(shares_by=duration_metric(run.kernels) if any(program.shares) else None),
        "program": {name: _program_figure(figure, run) for name, figure in program.figures.items()},
        "program_missing": program.missing,
        "verdict_shares": program.verdict_shares,
    }


def _timeline(run: Run, timeline: Timeline, with_events: bool) -> Document:
    copies = {
        direction: known(count=some.count, bytes=some.bytes or None, time_ns=some.time_ns)
        for direction, some in timeline.copies.items()
    }
    document: Document = {"wall_ns": timeline.wall_ns, "event_count": timeline.events, "copies": copies}
    if ended(run):
        document |= {"split_ns": timeline.split_ns, "unrecorded_ns": unrecorded_ns(timeline)}
        document |= {"running_ns": running_ns(run), "kernel_streams": timeline.kernel_streams}
    if with_events:
        from workbench.report.events import FIELDS, listed_events

        document["events"] = dict(zip(FIELDS, zip(*listed_events(timeline), strict=True), strict=False))
    return document


def _device(device: DeviceInfo) -> Document:
    peak = peaks(device)
    rates = ("bytes_per_s", "float32_flop_per_s", "float64_flop_per_s", "balance")
    limits = peak and {**{name: getattr(peak, name) for name in rates}, "ipc": peak.rates.ipc}
    given = {"emulated": False, "software": {}} | msgspec.to_builtins(device)  # which leaves out what is not known
    return known(**given, peaks=limits)


def _kernel(kernel: Kernel, tag: str, share: float | None, gain: Gain | None, run: Run, code: Code | None) -> Document:
    fit, found = kernel_occupancy(kernel, run.device), findings(kernel, run.device, code, run.unfinished)
    given = msgspec.to_builtins if run.imported_from else _fields  # a size of 0 may be one that the file does not give
    return {
        "name": kernel.name,
        "label": kernel.name + tag,
        "id": kernel.id,
        "calls": kernel.calls,
        "verdict": kernel.verdict,
        "metrics": {
            name: known(value=figure.value, origin=figure.origin, unit=kernel.units.get(name))
            for name, figure in kernel.metrics.items()
        },
        "missing": kernel.missing,
        "notes": kernel.notes,
        "findings": [known(**vars(each) | _place(each.line, code)) for each in found],
        **known(
            share=share,
            best_gain=gain and {"at_most_ns": gain.time_ns, "at_most_share": gain.share},
            sampled=_fields(kernel.sampled),
            host_calls=kernel.host_calls or None,
            host_arrays=kernel.host_arrays or None,
            signature=kernel.signature or None,
            shape=given(kernel.shape),
            resources=given(kernel.resources),
            texts=kernel.texts or None,
            occupancy=fit and vars(fit),
            cache=kernel.cache,
            timings={cache: _timing(timing) for cache, timing in kernel.timings.items()} or None,
            ablation=kernel.ablation and _ablation(kernel.ablation, code),
            likely_side=None if kernel.ablation else likely_side(kernel),
            lines=[_place(cost.line, code) | {"metrics": cost.metrics} for cost in kernel.lines] or None,
            sites=[known(**msgspec.structs.asdict(site) | _place(site.line, code)) for site in kernel.sites] or None,
            stalls=kernel.stalls or None,
            what_ifs=list(map(_what_if, kernel.what_ifs)) or None,
            regions=[_region(region, code) for region in kernel.regions] or None,
        ),
    }


def _place(line: Line | None, code: Code | None) -> Document:
    return known(line=line.number, file=line.file, source=source_line(code, line)) if line else {}


def _what_if(what_if: WhatIf) -> Document:
    return known(
        change=typed_change(what_if.change),
        time_ratio=time_ratio(what_if),
        resources=_fields(what_if.resources),
        occupancy=what_if.occupancy,
        before=what_if.before and _timing(what_if.before),
        after=what_if.after and _timing(what_if.after),
        refusal=what_if.refusal,
    )


def _region(region: Region, code: Code | None) -> Document:
    place = known(**msgspec.structs.asdict(region.lines) | {"name": region.lines.name or None})
    if region.refusal:
        return place | {"refusal": region.refusal}
    return place | known(
        warps=len(region.ready_cycles),
        **region_quantiles(region),
        clock_mhz=region.clock_mhz,
        removed_cycles=dict(zip(("issue", "ready"), region.clock_cycles, strict=True)),
        slowdown=region.slowdown,
        warnings=region.warnings,
        machine=[{"text": item.text, **_place(item.line, code)} for item in region.machine],
    )


def _timing(timing: Timing) -> Document:
    return known(**{name: value for name, value in msgspec.structs.asdict(timing).items() if name != "samples_ns"})


def _ablation(ablation: Ablation, code: Code | None) -> Document:
    return {
        "sentence": ablation.sentence,
        "times_ns": ablation.times_ns,
        **known(rebuilt_ns=ablation.rebuilt_ns),
        "gains": gains(ablation),
        "notes": ablation.notes,
        "lines": [msgspec.structs.asdict(fate) | _place(fate.line, code) for fate in ablation.lines],
    }


def _program_figure(figure: ProgramFigure, run: Run) -> Document:
    return {
        "value": figure.value,
        "origin": figure.origin,
        "weight": figure.weight,
        "coverage": figure.coverage,
        "coverage_weight": figure.coverage_weight,
        "contributions": [
            {"kernel": kernel.name, "id": kernel.id, **vars(part)}
            for kernel, part in zip(run.kernels, figure.contributions, strict=True)
            if part
        ],
    }
