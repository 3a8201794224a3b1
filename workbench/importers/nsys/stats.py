"""The kernel summaries and GPU traces of `nsys stats`, as text and CSV."""

import math
import re
from dataclasses import replace
from functools import partial

import numpy as np

from workbench.importers.log import LineHandler, Log, LogFormat, unpadded
from workbench.importers.records import CallTable, LaunchColumns, Tool
from workbench.importers.table.headings import MOST_ALIGNED, Heading, folded
from workbench.importers.table.rows import TextTable
from workbench.importers.table.units import unit
from workbench.importers.table.wide import SUMMARY, TRACE, Layout, picked, read_calls
from workbench.model.formatting import format_value

TOOL = Tool("Nsight Systems", "nsys stats --report cuda_gpu_trace --format csv REPORT.nsys-rep > trace.csv")

_UNITS = dict.fromkeys(("total_time_ns", "min_time_ns", "max_time_ns", "mean_time_ns", "start"), "ns")  # if unstated
_SIZE_ERROR = 0.0005  # of its unit, since a size has three decimals
_SUMMARY = re.compile(r"\s*Time ?\(%\) +Total Time ")
_TITLES = re.compile(r"(?:Total Time|Num Calls|\w+)(?: ?\([^()]*\))?")
_NO_KERNELS = re.compile(r"skipped: .{0,500} does not contain (?:cuda|gpu) (?:kernel|trace)", re.IGNORECASE)


def _recognise(log: Log, line: str, heading: Heading | None) -> LineHandler | None:
    if _NO_KERNELS.search(line):
        return partial(_warn, log, line)
    if _SUMMARY.match(line) and "  " not in line.strip():
        heading = _closed_up(line)
    if not heading:
        return None
    if heading.has("start", "duration", "grdx", "name"):
        return partial(_kernels, log, heading.repeating(heading.names.index("grdx")), "start")
    is_summary = heading.has("share") and heading.place("totaltime", "time") is not None
    if heading.place("range", "nvtxrange", "style") is not None and (is_summary or heading.place("totaltime", "tid")):
        return partial(_other, log, "NVTX ranges")
    is_named = heading.has("name") or heading.has("category", "operation")
    if is_summary and is_named and heading.has("instances") and not heading.has("source"):
        return partial(_kernels, log, heading, "instances")
    if is_summary and heading.has("operation") and heading.place("count", "operations") is not None:
        return partial(_copies, log, heading)
    counts_calls = heading.has("share", "totaltime") and heading.place("numcalls", "calls") is not None
    if counts_calls or heading.has("corrid", "tid"):
        return partial(_other, log, "API calls")
    if heading.has("total", "operation") or heading.has("apiname", "kernelname"):
        return partial(_other, log, "other reports")
    if heading.has("share", "totaltime", "source") or (heading.ruled and log.runs and log.runs[-1].tool == TOOL):
        return partial(_other, log, "other reports")
    return None


def _closed_up(line: str) -> Heading:
    """A summary whose spaces were closed up by pasting. Only its last cell is text."""
    titles = tuple(_TITLES.findall(line)[:MOST_ALIGNED])
    cells = (r"(\d++ ++\d++ ++\d++)" if title.endswith("XYZ") else r"(\S++)" for title in titles[:-1])
    return Heading(titles).matched(rf"\s*+{' ++'.join(cells)} ++(.+)")


def _warn(log: Log, line: str) -> None:
    log.current(TOOL)
    log.warn(unpadded(line))


def _other(log: Log, what: str) -> None:
    log.current(TOOL).left_out[what] = None


def _read(log: Log, heading: Heading, anchor: int) -> CallTable | None:
    traced = heading.has("start")

    def kind(launch: LaunchColumns) -> str:
        return "API calls" if folded(launch.kind).endswith("api") else ""

    figures = picked(heading, TRACE if traced else SUMMARY | {"operations": "calls"})
    if heading.has("category"):  # its shares may be of the API calls' time too
        figures = {place: meaning for place, meaning in figures.items() if meaning != "share"}
    name = heading.names.index("name" if heading.has("name") else "operation")
    calls = read_calls(
        table := TextTable(log, heading, anchor), Layout(name, figures, "point", units=_UNITS, kinds=kind)
    )
    if calls and (size := heading.place("bytes")) is not None:
        return replace(calls, size_error_bytes=float(unit(table.units[size])[1]) * _SIZE_ERROR)
    return calls


def _copies(log: Log, heading: Heading) -> None:
    run = log.current(TOOL)
    calls = _read(log, heading, heading.names.index("share"))
    if calls and calls.counts is not None and not (run.calls and run.calls.starts_ns is not None):
        time = format_value(_totals(calls, copies=True)[1], "ns")
        run.left_out[f"copies and fills ({calls.counts.sum():,.0f}, taking {time})"] = None


def _kernels(log: Log, heading: Heading, anchor: str) -> None:
    """Several reports of one run list the same kernels. The one that says most is kept."""
    before, run = log.current(TOOL), log.unfilled(TOOL)
    run.calls = _read(log, heading, heading.names.index(anchor))
    if run is before or not before.calls or not run.calls or _detail(before.calls) == _detail(run.calls):
        return
    (calls, time_ns), (other_calls, other_ns) = _totals(before.calls), _totals(run.calls)
    if calls == other_calls and math.isclose(time_ns, other_ns, rel_tol=1e-3):
        log.runs.pop()
        before.calls = max(before.calls, run.calls, key=_detail)
        before.notes += [*run.notes, "Two reports list the same calls, so only the fuller one was used."]
        before.warnings |= run.warnings


def _detail(calls: CallTable) -> tuple[bool, ...]:
    launches = calls.launches
    return calls.starts_ns is not None, any(each.shape for each in launches), any(map(_is_other, launches))


def _is_other(launch: LaunchColumns) -> bool:
    return bool(launch.kind) or launch.name.startswith("[")


def _totals(calls: CallTable, copies: bool = False) -> tuple[float, float]:
    """The number of calls, and their time."""
    rows = np.array([_is_other(launch) == copies for launch in calls.launches])[calls.which]
    times = (column.values for column in calls.columns if column.cells.name in ("total_time_ns", "mean_time_ns"))
    return float((rows if calls.counts is None else calls.counts[rows]).sum()), float(np.nansum(next(times)[rows]))


FORMAT = LogFormat(("(%)", "duration", "total", "skipped:", "name", "count"), _recognise)
