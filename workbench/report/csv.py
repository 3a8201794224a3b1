"""Profiles as tidy CSV: the tables, with one row for each figure."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from workbench.analysis.summary import KernelSummary, ProfileSummary, RunSummary
from workbench.analysis.summary.kernel import TIME_SHARE
from workbench.model.metrics import METRICS
from workbench.model.profile import Origin, Run
from workbench.report import tables
from workbench.report.compare import documents
from workbench.report.formatting import access_name, device_label, format_params, format_shape, join_present, printable
from workbench.report.tables import Document, tidy_number

CsvRow = Mapping[str, str | float | None]

COLUMNS = (
    *("run", "params", "device", "scope", "kernel", "kernel_id", "shape", "verdict"),
    *("metric", "value", "unit", "origin", "weight", "coverage", "note", "file", "line"),
    *("last_line", "signature", "stream", "start_ns", "compiler"),
)

# Fields of a table's row that are figures, each with its unit and origin.
_Fields = Mapping[str, tuple[str, Origin]]
_GAIN: _Fields = {"at_most_ns": ("ns", "derived"), "at_most_share": ("ratio", "derived")}
_SAMPLED: _Fields = {"call": ("count", "counted"), "calls": ("count", "derived"), "time_share": ("ratio", "derived")}
_TIMING: _Fields = {
    "median_ns": ("ns", "measured"),
    "spread": ("ratio", "measured"),
    "min_ns": ("ns", "measured"),
    "max_ns": ("ns", "measured"),
    "count": ("count", "measured"),
}
_STEADY: _Fields = {
    **dict.fromkeys(
        ("start_ns", "end_ns", "ending_ns", "time_ns", "step_ns", "copies_ns", "idle_ns"), ("ns", "measured")
    ),
    "steps": ("count", "derived"),
}
_HOST_LINE: _Fields = {
    **dict.fromkeys(("time_ns", "cost_ns", "idle_ns", "copy_ns", "waiting_ns", "outside_ns"), ("ns", "estimated")),
    **dict.fromkeys(("allocation_ns", "transfer_ns", "launch_ns", "loader_ns"), ("ns", "estimated")),
    "samples": ("count", "counted"),
}
_LINE_COPIES: _Fields = {
    "count": ("count", "counted"),
    "bytes": ("bytes", "counted"),
    "pageable_bytes": ("bytes", "counted"),
    "time_ns": ("ns", "measured"),
}
_SITE_UNITS = {
    "requests": "count",
    "transactions": "count",
    "needed": "count",
    "lane_transactions": "count",
    "width_bytes": "bytes",
    "stride_bytes": "bytes",
}


class TidyTable(NamedTuple):
    """Column names, and rows that may each leave columns out."""

    columns: Sequence[str]
    rows: Iterable[CsvRow]


def write_csv(table: TidyTable) -> str:
    """Write a table as CSV, with a heading."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(table.columns)
    writer.writerows(map(_format_cell, map(row.get, table.columns)) for row in table.rows)
    return text.getvalue()


@lru_cache(2**12)  # most cells repeat
def _format_cell(value: str | float | None) -> str | float | None:
    if not isinstance(value, str):
        return None if value is None else tidy_number(value)
    # A spreadsheet would evaluate text that starts like a formula; an apostrophe keeps it text.
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)


def profile_table(summary: ProfileSummary, with_events: bool) -> TidyTable:
    """Gather a profile's figures. Comparisons and searches add columns."""
    columns = list(COLUMNS)
    if summary.profile.interleaved:
        columns += documents.COMPARISON_COLUMNS
    if summary.profile.searches:
        columns += documents.SEARCH_COLUMNS
    rows = chain(
        *(_named_rows(run, with_events) for run in summary.runs),
        documents.comparison_rows(summary.comparison),
        *map(documents.search_rows, summary.profile.searches),
    )
    return TidyTable(list(dict.fromkeys(columns)), rows)


def _named_rows(summary: RunSummary, with_events: bool) -> Iterator[CsvRow]:
    """Give all of a run's rows, each with the columns that name the run."""
    run = summary.run
    names = {"run": run.name, "params": format_params(run.params), "device": device_label(run, summary.recording)}
    for row in chain(_run_rows(summary), _event_rows(run) if with_events else ()):
        named = {**names, **row}
        if run.imported_from and row.get("origin") in ("measured", "counted"):  # but not by gpuwb
            named["origin"] = "imported"
        yield named


def _figure(metric: str, value: float | None, unit: str, origin: Origin) -> CsvRow:
    return {"metric": metric, "value": value, "unit": unit, "origin": None if value is None else origin}


def _figures(row: Document, fields: _Fields, prefix: str = "") -> Iterator[CsvRow]:
    """Give a figure for each of these fields that the row has."""
    for name, (unit, origin) in fields.items():
        if name in row:
            yield _figure(prefix + name, row[name], unit, origin)


def _notes(notes: Iterable[str], metric: str = "note") -> Iterator[CsvRow]:
    return ({"metric": metric, "note": note} for note in notes)


def _with_columns(rows: Iterable[CsvRow], **columns: str | float | None) -> Iterator[CsvRow]:
    return ({**columns, **row} for row in rows)


def _place(row: Document) -> Document:
    return {"file": row.get("file"), "line": row.get("line")}


def _run_rows(summary: RunSummary) -> Iterator[CsvRow]:
    run, program = tables.run_row(summary), tables.program_rows(summary)
    metrics = summary.program.chosen.metrics
    contributions: dict[str, list[CsvRow]] = {}
    for name, figure in program.items():
        for part in figure["contributions"]:
            row = _figure(name, part["product"], metrics[name].unit, figure["origin"])
            contributions.setdefault(part["id"], []).append({**row, "weight": figure["weight"]})

    yield from _with_columns(_ending_rows(run), scope="run")
    for bug in tables.bug_rows(summary):
        note = f"{bug['title']}. {bug['evidence']} {bug['advice']}"
        yield {"scope": "bug", "kernel": bug["kernel"], "metric": bug["kind"], "note": note, **_place(bug)}
    for finding in tables.finding_rows(summary.findings):
        yield from _with_columns(_finding_rows(finding), scope="program-finding")
    for kernel, fields in tables.kernel_rows(summary):
        shape = format_shape(kernel.kernel.shape) if kernel.kernel.shape else None
        names = {"kernel": fields["name"], "kernel_id": fields["id"], "shape": shape, "verdict": fields["verdict"]}
        yield from _with_columns(chain(_call_rows(fields), _kernel_rows(kernel, fields)), scope="kernel", **names)
        yield from _with_columns(_ablation_rows(fields.get("ablation", {})), scope="ablation", **names)
        for table, (scope, split_row) in _KERNEL_SCOPES.items():
            for item in tables.KERNEL_TABLES[table](kernel):
                yield from _with_columns(split_row(item), scope=scope, **names)
        yield from _with_columns(contributions.get(fields["id"], ()), scope="contribution", **names)
    yield from _with_columns(_wall_time_rows(run), scope="run")
    yield from _with_columns(_program_rows(summary, run, program), scope="program")
    kernel_names = {kernel.id: kernel.name for kernel in summary.run.kernels}
    yield from _with_columns(_steady_rows(run.get("steady", {}), kernel_names), scope="steady")
    yield from _with_columns(map(_priority_row, tables.priority_rows(summary)), scope="priority")
    for line in tables.host_line_rows(summary):
        yield from _with_columns(_host_line_rows(line), scope="host-line", **_place(line))
    for nvtx in tables.range_rows(summary):
        yield from _with_columns(_range_rows(nvtx, kernel_names), scope="range", note=nvtx["path"])


def _figures_by_kernel(
    metric: str, by_id: Mapping[str, int], unit: str, origin: Origin, names: Mapping[str, str]
) -> Iterator[CsvRow]:
    """Give a figure for each kernel of a table that is keyed by kernel id."""
    for kernel_id, value in by_id.items():
        yield {"kernel": names.get(kernel_id), "kernel_id": kernel_id, **_figure(metric, value, unit, origin)}


def _steady_rows(steady: Document, names: Mapping[str, str]) -> Iterator[CsvRow]:
    """Give the steady state's times, and each kernel's part of it."""
    yield from _figures(steady, _STEADY)
    yield from _figures_by_kernel("kernels_ns", steady.get("kernels_ns", {}), "ns", "measured", names)


def _priority_row(item: Document) -> CsvRow:
    """Give an item of the ranked list."""
    share = _figure(item["kind"], item.get("share"), "ratio", item["origin"])
    note = join_present(f"{item['title']}.", item["evidence"], item["advice"], separator=" ")
    share = {**share, "weight": item["share_of"]}
    return {**share, **_place(item), "kernel": item.get("kernel"), "kernel_id": item.get("kernel_id"), "note": note}


def _host_line_rows(line: Document) -> Iterator[CsvRow]:
    """Give a host line's times, and its copies in each direction."""
    yield from _figures(line, _HOST_LINE)
    for direction, copies in line["copies"].items():
        yield from _figures(copies, _LINE_COPIES, f"{direction}_")


def _range_rows(nvtx: Document, names: Mapping[str, str]) -> Iterator[CsvRow]:
    """Give an NVTX range's own figures, and those of each kernel in it."""
    yield from _figures(nvtx, {"count": ("count", "counted"), "time_ns": ("ns", "measured")})
    yield from _figures_by_kernel("kernel_calls", nvtx["kernel_calls"], "count", "counted", names)
    yield from _figures_by_kernel("kernels_ns", nvtx["kernels_ns"], "ns", "measured", names)


def _ending_rows(run: Document) -> Iterator[CsvRow]:
    for name in "error", "stopped":
        if run.get(name) is not None:
            yield {"metric": name, "note": run[name].partition("\n")[0]}
    if run["unfinished"]:
        yield {"metric": "unfinished", "value": 1}
    if "exit_status" in run:
        yield {"metric": "exit_status", "value": run["exit_status"]}
    yield from _figures(run, {"busy_ns": ("ns", "measured"), "span_ns": ("ns", "measured")})
    yield from _notes(run["notes"])


def _wall_time_rows(run: Document) -> Iterator[CsvRow]:
    if timeline := run.get("timeline"):
        yield _figure("wall_ns", timeline["wall_ns"], "ns", "measured")
        for spent, time_ns in timeline.get("split_ns", {}).items():
            yield _figure(f"wall_{spent}_ns", time_ns, "ns", "derived")
        yield from _figures(timeline, {"unrecorded_ns": ("ns", "derived")}, "wall_")
        yield from _figures(timeline, {"running_ns": ("ns", "derived"), "kernel_streams": ("count", "counted")})
        for direction, copies in timeline["copies"].items():
            yield _figure(f"{direction}_copies", copies["count"], "count", "counted")
            yield _figure(f"{direction}_bytes", copies.get("bytes"), "bytes", "counted")
            yield _figure(f"{direction}_time_ns", copies["time_ns"], "ns", "measured")
    else:
        yield {"metric": "wall_ns", "unit": "ns", "note": run["no_timeline"]}
    if "shares_by" in run:
        yield {"metric": "shares_by", "note": run["shares_by"]}


def _program_rows(summary: RunSummary, run: Document, program: dict[str, Document]) -> Iterator[CsvRow]:
    metrics = summary.program.chosen.metrics
    for name, figure in program.items():
        row = _figure(name, figure["value"], metrics[name].unit, figure["origin"])
        yield {**row, "weight": figure["weight"], "coverage": figure["coverage"]}
    for name, reason in run["program_missing"].items():
        yield {"metric": name, "unit": metrics[name].unit, "weight": summary.program.weight, "note": reason}
    for verdict, share in run["verdict_shares"].items():
        yield {"verdict": verdict, **_figure("share", share, "ratio", "derived")}


def _event_rows(run: Run) -> Iterator[CsvRow]:
    if not run.timeline:
        return
    names: dict[str | None, str] = {kernel.id: kernel.name for kernel in run.kernels}
    for kind, kernel_id, stream, start_ns, duration_ns in tables.event_rows(run.timeline):
        row = {"kernel": names.get(kernel_id), "kernel_id": kernel_id, "stream": stream, "start_ns": start_ns}
        yield {"scope": "event", **row, **_figure(kind, duration_ns, "ns", "measured")}


def _call_rows(kernel: Document) -> Iterator[CsvRow]:
    facts = {"signature": kernel.get("signature"), "compiler": kernel.get("compiler")}
    yield {**_figure("calls", kernel["calls"], "count", "counted"), **facts}
    yield from _figures(kernel, {"share": ("ratio", "derived")})
    yield from _figures(kernel.get("best_gain", {}), _GAIN, "gain_")
    yield from _figures(kernel.get("sampled", {}), _SAMPLED, "sampled_")
    yield from _figures(kernel, {"host_calls": ("count", "counted")})
    for line in kernel.get("launched_from", ()):
        yield {"metric": "launched_from", **_place(line)}
    for name, size in kernel.get("host_arrays", {}).items():
        yield {**_figure("host_array_bytes", size, "bytes", "counted"), "note": name}


def _kernel_rows(summary: KernelSummary, kernel: Document) -> Iterator[CsvRow]:
    for figure in tables.figure_rows(summary):
        yield {**figure, "note": figure.get("missing")}
    for name, text in kernel.get("texts", {}).items():
        yield {"metric": name, "origin": "imported", "note": text}
    if occupancy := kernel.get("occupancy"):
        row = _figure("blocks_per_sm", occupancy["blocks_per_sm"], "count", "derived")
        yield {**row, "note": f"limited by {occupancy['limiter']}"}
    for cache, timing in kernel.get("timings", {}).items():
        yield from _figures(timing, _TIMING, f"{cache}_")
    ablation = kernel.get("ablation", {})
    for side, gain in ablation.get("gains", {}).items():
        yield _figure(f"gain_without_{side}", gain, "ratio", "derived")
    if "likely_side" in kernel:
        yield {"metric": "likely_side", "origin": "estimated", "note": kernel["likely_side"]}
    for state, share in kernel.get("stalls", {}).items():
        yield _figure(f"stall_{state}", share, "ratio", "hardware")
    if ablation:
        yield from _notes([ablation["sentence"], *ablation["notes"]])
    yield from _notes(kernel["notes"])


def _ablation_rows(ablation: Document) -> Iterator[CsvRow]:
    """Give every variant's time, and the PTX instructions that the variants kept of each line."""
    for variant, time_ns in ablation.get("times_ns", {}).items():
        yield _figure(f"{variant}_ns", time_ns, "ns", "measured")
    yield from _figures(ablation, {"rebuilt_ns": ("ns", "measured")})
    for work, added in ablation.get("doubled", {}).items():
        yield _figure(f"doubled_{work}", added, "ratio", "measured")
    for line in ablation.get("lines", ()):
        for name in "instructions", "in_memory", "in_math", "real_loads":
            yield {**_figure(name, line[name], "count", "derived"), **_place(line)}


def _finding_rows(finding: Document) -> Iterator[CsvRow]:
    note = f"{finding['title']}. {finding['evidence']} {finding['advice']}"
    gain = {"metric": finding["kind"], "value": finding.get("gain"), "unit": "ratio"}
    yield {**gain, "origin": finding.get("gain_basis"), "note": note, **_place(finding)}


def _region_rows(region: Document) -> Iterator[CsvRow]:
    place = {"file": region["file"], "line": region["first"], "last_line": region["last"], "note": region.get("name")}
    if "refusal" in region:
        yield {**place, "metric": "refusal", "note": region["refusal"]}
        return
    rows = [_figure("warps", region["warps"], "count", "counted")]
    for name, quantiles in region.items():
        if isinstance(quantiles, dict) and "median" in quantiles:
            unit = "ns" if "_ns" in name else "count"
            rows += [_figure(f"{name}_{quantile}", value, unit, "measured") for quantile, value in quantiles.items()]
    rows.append(_figure("slowdown", region.get("slowdown"), "number", "measured"))
    rows += _notes(region["warnings"], "warning")
    yield from _with_columns(rows, **place)


def _what_if_rows(what_if: Document) -> Iterator[CsvRow]:
    yield {**_figure(what_if["change"], what_if.get("time_ratio"), "number", "measured"), "note": what_if["result"]}


def _line_rows(line: Document) -> Iterator[CsvRow]:
    for name, value in line["metrics"].items():
        unit = "ratio" if name == TIME_SHARE else METRICS[name].unit
        yield {**_figure(name, value, unit, line["origins"][name]), **_place(line)}


def _site_rows(site: Document) -> Iterator[CsvRow]:
    fields = {name: (unit, site["origin"]) for name, unit in _SITE_UNITS.items()}
    note = access_name(site["space"], site["kind"], site["array"])
    return _with_columns(_figures(site, fields), note=note, **_place(site))


# For each of `KERNEL_TABLES`: its scope, and how one of its rows is split into figures.
_KERNEL_SCOPES: dict[str, tuple[str, Callable[[Document], Iterator[CsvRow]]]] = {
    "findings": ("finding", _finding_rows),
    "regions": ("region", _region_rows),
    "what_ifs": ("what-if", _what_if_rows),
    "lines": ("line", _line_rows),
    "sites": ("site", _site_rows),
}
