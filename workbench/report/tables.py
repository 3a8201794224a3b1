"""The summary as tables of plain data. JSON nests them, CSV has a row for each figure, and DataFrames flatten them.

Every field here is public: add fields, but never rename or remove one. What is unknown is left out.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import msgspec

from workbench.analysis.bugs import describe_bug, name_bug, suggest_cure
from workbench.analysis.findings import Finding
from workbench.analysis.kernel.peaks import peaks
from workbench.analysis.summary import KernelSummary, RunSummary
from workbench.analysis.summary.kernel import site_origin, source_line
from workbench.analysis.summary.ranges import range_path
from workbench.analysis.summary.regions import region_quantiles
from workbench.model.changes import format_change
from workbench.model.file import with_json_params
from workbench.model.fixes import Fix
from workbench.model.profile import BugThread, Code, DeviceInfo, Line, Run, Timeline, Timing
from workbench.report.facts import what_if_result
from workbench.report.names import name_suffixes

Document = dict[str, Any]

EVENT_FIELDS = ("kind", "kernel_id", "stream", "start_ns", "duration_ns")


def known_fields(**fields: Any) -> Document:
    """Gather the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def tidy_number(value: float) -> float:
    """Turn a whole number into an integer, so that it prints without `.0`."""
    return int(value) if value == int(value) and abs(value) < 2**63 else value


def tidy_data(value: Any) -> Any:
    """Turn tuples into lists and whole numbers into integers. Parameters keep their types; events need no change."""
    if isinstance(value, dict):
        return {key: item if key in ("params", "events") else tidy_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [tidy_data(item) for item in value]
    return tidy_number(value) if isinstance(value, float) else value


def run_row(summary: RunSummary) -> Document:
    """Describe a run: its target, its device, how it ended and where its time went."""
    run, program = summary.run, summary.program.chosen
    return {
        "name": run.name,
        "target": run.target,
        "params": with_json_params(run).params,
        "device": _device_fields(run.device),
        **known_fields(date=run.date or None, imported_from=run.imported_from or None),
        "recording": summary.recording,
        "error": run.error,
        "notes": run.notes,
        "unfinished": run.unfinished,
        "checked": run.is_checked,
        **known_fields(
            unchecked=run.unchecked or None,
            process=run.process or None,
            stopped=run.stopped,
            exit_status=run.exit_status,
            busy_ns=run.busy_ns,
            span_ns=run.span_ns,
            timeline=_timeline_fields(summary, run.timeline) if run.timeline else None,
            no_timeline=None if run.timeline else summary.why_no_timeline,
            shares_by=summary.shares_by,
            steady=_steady_fields(summary),
        ),
        "program_missing": program.missing,
        "verdict_shares": program.verdict_shares,
    }


def program_rows(summary: RunSummary) -> dict[str, Document]:
    """Give each whole-program figure, by metric, with each kernel's contribution to it."""
    rows = {}
    for name, figure in summary.program.chosen.figures.items():
        contributions = [
            {
                "kernel": kernel.name,
                "id": kernel.id,
                "value": part.value,
                "origin": part.origin,
                "share": part.share,
                "product": part.product,
            }
            for kernel, part in zip(summary.run.kernels, figure.contributions, strict=True)
            if part
        ]
        rows[name] = {
            "value": figure.value,
            "origin": figure.origin,
            "weight": figure.weight,
            "coverage": figure.coverage,
            "coverage_weight": figure.coverage_weight,
            "contributions": contributions,
        }
    return rows


def bug_rows(summary: RunSummary) -> Iterator[Document]:
    """Give each bug that the checks found, in the order in which to mend them."""
    run = summary.run

    def line_fields(line: Line | None) -> Document:
        if not line:
            return {}
        source = run.bug_source.get(line.file, {}).get(line.number, "").strip()
        return known_fields(file=line.file, line=line.number, source=source or None)

    def thread_fields(thread: BugThread) -> Document:
        return line_fields(thread.line) | {"action": thread.action, "block": thread.block, "thread": thread.thread}

    for bug in run.bugs:
        yield known_fields(
            kind=bug.kind,
            kernel=bug.kernel,
            **thread_fields(bug.thread),
            other=thread_fields(bug.other) if bug.other else None,
            array=bug.array or None,
            space=bug.space or None,
            scope=bug.scope,
            index=bug.index or None,
            offset_bytes=bug.offset_bytes,
            axis=bug.axis,
            length=bug.length,
            more_lines=[line_fields(line) for line in bug.more_lines] or None,
            title=name_bug(bug),
            evidence=describe_bug(bug),
            advice=suggest_cure(bug),
        )


def priority_rows(summary: RunSummary) -> Iterator[Document]:
    """Give each place where the run's time goes, largest first."""
    names = {kernel.id: kernel.name for kernel in summary.run.kernels}
    for item in summary.priorities:
        yield known_fields(
            kind=item.kind,
            title=item.title,
            share=item.share or None,
            share_of=item.basis,
            origin="estimated" if item.is_estimate else "derived",
            time_ns=item.time_ns or None,
            file=item.line.file if item.line else None,
            line=item.line.number if item.line else None,
            source=item.source or None,
            kernel=names.get(item.kernel_id or ""),
            kernel_id=item.kernel_id,
            evidence=item.evidence,
            advice=item.advice,
        )


def host_line_rows(summary: RunSummary) -> Iterator[Document]:
    """Give the sampled times of each of the user's lines on the host, and the copies that it started."""
    for host in summary.run.host_lines:
        yield {
            **_host_line_fields(Line(host.file, host.line), summary.run),
            **msgspec.structs.asdict(host),
            "cost_ns": host.cost_ns,
            "copies": {direction: msgspec.structs.asdict(copies) for direction, copies in host.copies.items()},
        }


def range_rows(summary: RunSummary) -> Iterator[Document]:
    """Give each NVTX range, with the kernels that were launched in it."""
    for position, nvtx in enumerate(summary.run.ranges):
        yield known_fields(**msgspec.structs.asdict(nvtx), path=range_path(summary.run, position))


# The tables that have any number of rows for a run, by their names in JSON.
RUN_TABLES: dict[str, Callable[[RunSummary], Iterator[Document]]] = {
    "bugs": bug_rows,
    "priorities": priority_rows,
    "host_lines": host_line_rows,
    "ranges": range_rows,
}


def event_rows(timeline: Timeline) -> Iterator[tuple[str, str | None, int | None, int, int]]:
    """Give each event's `EVENT_FIELDS`, in the order that they started. There may be millions, so these are tuples."""
    from workbench.model.timeline import HOST, Activity, unpack  # imports NumPy

    events = unpack(timeline.chunks)
    kinds = {int(activity): activity.name.lower() for activity in Activity}
    for start_ns, duration_ns, what, stream in events[events["start_ns"].argsort(kind="stable")].tolist():
        kernel_id = str(what) if what >= 0 else None
        yield kinds.get(what, "kernel"), kernel_id, None if stream == HOST else stream, start_ns, duration_ns


def kernel_rows(run: RunSummary) -> Iterator[tuple[KernelSummary, Document]]:
    """Give each kernel's summary, for its other tables, with its own row."""
    # An imported size of 0 may be one that the file does not give, and `to_builtins` leaves defaults out.
    launch_fields = msgspec.to_builtins if run.run.imported_from else _struct_fields
    for summary, tag, share in zip(run.kernels, name_suffixes(run.run.kernels), run.shares, strict=True):
        kernel = summary.kernel
        gain = run.best_gains.get(kernel.id)
        metrics = {
            name: known_fields(value=figure.value, origin=figure.origin, unit=kernel.units.get(name))
            for name, figure in kernel.metrics.items()
        }
        row = {
            "name": kernel.name,
            "label": kernel.name + tag,
            "id": kernel.id,
            "calls": kernel.calls,
            "verdict": kernel.verdict,
            "metrics": metrics,
            "missing": kernel.missing,
            "notes": kernel.notes,
        }
        row |= known_fields(
            share=share,
            best_gain={"at_most_ns": gain.time_ns, "at_most_share": gain.share} if gain else None,
            sampled=_struct_fields(kernel.sampled),
            host_calls=kernel.host_calls or None,
            host_arrays=kernel.host_arrays or None,
            signature=kernel.signature or None,
            compiler=kernel.compiler or None,
            shape=launch_fields(kernel.shape),
            resources=launch_fields(kernel.resources),
            texts=kernel.texts or None,
            occupancy=asdict(summary.occupancy) if summary.occupancy else None,
            cache=kernel.cache,
            timings={cache: _timing_fields(timing) for cache, timing in kernel.timings.items()} or None,
            ablation=_ablation_fields(summary),
            likely_side=summary.likely_side,
            stalls=kernel.stalls or None,
            launched_from=[_host_line_fields(line, run.run) for line in kernel.launched_from] or None,
        )
        yield summary, row


def figure_rows(summary: KernelSummary) -> Iterator[Document]:
    """Give each of a kernel's figures with its origin, or else the reason that it is missing."""
    for metric, unit, figure, reason in summary.figures:
        if figure:
            yield {"metric": metric.name, "unit": unit, "value": figure.value, "origin": figure.origin}
        else:
            yield {"metric": metric.name, "unit": unit, "missing": reason}


def finding_rows(findings: list[Finding], code: Code | None = None) -> Iterator[Document]:
    """Give each finding about a kernel or a run."""
    for finding in findings:
        yield known_fields(
            kind=finding.kind,
            title=finding.title,
            evidence=finding.evidence,
            advice=finding.advice,
            gain=finding.gain,
            gain_basis=finding.gain_basis,
            bound_reason=finding.bound_reason or None,
            matters=finding.matters,
            **_line_fields(finding.line, code),
        ) | known_fields(
            source=finding.source or None,
            more_lines=[_line_fields(line, code) for line in finding.more_lines] or None,
            fix=fix_row(finding.fix) if finding.fix else None,
        )


def line_rows(summary: KernelSummary) -> Iterator[Document]:
    """Give each source line's figures, and the origin of each."""
    for line, figures in summary.lines:
        yield {
            **_line_fields(line, summary.code),
            "metrics": {name: figure.value for name, figure in figures.items()},
            "origins": {name: figure.origin for name, figure in figures.items()},
        }


def site_rows(summary: KernelSummary) -> Iterator[Document]:
    """Give each access site: one line's accesses to one array."""
    for site in summary.kernel.sites:
        fields = msgspec.structs.asdict(site) | _line_fields(site.line, summary.code)
        yield known_fields(**fields, origin=site_origin(site, summary.kernel))


def what_if_rows(summary: KernelSummary) -> Iterator[Document]:
    """Give each change that was tried."""
    for what_if, time_ratio in summary.what_ifs:
        yield known_fields(
            change=format_change(what_if.change),
            time_ratio=time_ratio,
            resources=_struct_fields(what_if.resources),
            occupancy=what_if.occupancy,
            before=_timing_fields(what_if.before),
            after=_timing_fields(what_if.after),
            refusal=what_if.refusal,
            result=what_if_result(what_if, summary.kernel.resources),
        )


def region_rows(summary: KernelSummary) -> Iterator[Document]:
    """Give each region's clocks, or the reason that it was not timed."""
    for region in summary.kernel.regions:
        lines = region.lines
        place = known_fields(file=lines.file, first=lines.first, last=lines.last, name=lines.name or None)
        if region.refusal:
            yield place | {"refusal": region.refusal}
            continue
        yield place | known_fields(
            warps=len(region.ready_cycles),
            **region_quantiles(region),
            clock_mhz=region.clock_mhz,
            removed_cycles=dict(zip(("issue", "ready"), region.clock_cycles, strict=True)),
            slowdown=region.slowdown,
            warnings=region.warnings,
            machine=[{"text": item.text, **_line_fields(item.line, summary.code)} for item in region.machine],
        )


# The tables that have any number of rows for a kernel, by their names in JSON.
KERNEL_TABLES: dict[str, Callable[[KernelSummary], Iterator[Document]]] = {
    "findings": lambda summary: finding_rows(summary.findings, summary.code),
    "lines": line_rows,
    "sites": site_rows,
    "what_ifs": what_if_rows,
    "regions": region_rows,
}


def _struct_fields(record: msgspec.Struct | None) -> Document | None:
    return None if record is None else known_fields(**msgspec.structs.asdict(record))


def fix_row(fix: Fix) -> Document:
    """Give one edit of `gpuwb fix`."""
    return known_fields(
        kernel=fix.kernel,
        kind=fix.kind,
        file=fix.file,
        line=fix.line,
        in_patch=fix.in_patch,
        speedup=_struct_fields(fix.speedup),
        results=fix.results,
        error=fix.error,
        work=fix.work or None,
        title=fix.title,
        reason=fix.reason,
        assumes=fix.assumes or None,
        left_out=fix.left_out or None,
        diff=fix.diff,
    )


def _line_fields(line: Line | None, code: Code | None) -> Document:
    return known_fields(line=line.number, file=line.file, source=source_line(code, line)) if line else {}


def _host_line_fields(line: Line, run: Run) -> Document:
    """Give a host line's place and text."""
    return known_fields(file=line.file, line=line.number, source=run.host_source.get(line.file, {}).get(line.number))


def _steady_fields(summary: RunSummary) -> Document | None:
    """Describe the steady state, and the ending that follows it."""
    steady, outside = summary.run.steady, summary.outside_steady
    if steady is None:
        return None
    ending_ns = outside.ending_ns if outside else None
    return known_fields(**msgspec.structs.asdict(steady), step_ns=steady.step_ns, ending_ns=ending_ns)


def _timing_fields(timing: Timing | None) -> Document | None:
    fields = _struct_fields(timing)
    if fields:
        del fields["samples_ns"]
    return fields


def _device_fields(device: DeviceInfo) -> Document:
    fields: Document = {"emulated": False, "software": {}} | msgspec.to_builtins(device)
    if peak := peaks(device):
        fields["peaks"] = {
            "bytes_per_s": peak.bytes_per_s,
            "float32_flop_per_s": peak.float32_flop_per_s,
            "float64_flop_per_s": peak.float64_flop_per_s,
            "balance": peak.balance,
            "ipc": peak.rates.ipc,
        }
    return fields


def _timeline_fields(summary: RunSummary, timeline: Timeline) -> Document:
    copies = {
        direction: known_fields(count=total.count, bytes=total.bytes or None, time_ns=total.time_ns)
        for direction, total in timeline.copies.items()
    }
    fields: Document = {"wall_ns": timeline.wall_ns, "event_count": timeline.events, "copies": copies}
    if wall_time := summary.wall_time:
        fields["split_ns"] = wall_time.split_ns
        fields["unrecorded_ns"] = wall_time.unrecorded_ns
        fields["running_ns"] = wall_time.running_ns
        fields["kernel_streams"] = timeline.kernel_streams
    return fields


def _ablation_fields(summary: KernelSummary) -> Document | None:
    ablation = summary.kernel.ablation
    if ablation is None:
        return None
    return known_fields(
        sentence=ablation.sentence,
        times_ns=ablation.times_ns,
        rebuilt_ns=ablation.rebuilt_ns,
        gains=summary.ablation_gains,
        notes=ablation.notes,
        doubled=ablation.doubled or None,
        lines=[msgspec.structs.asdict(fate) | _line_fields(fate.line, summary.code) for fate in ablation.lines],
    )
