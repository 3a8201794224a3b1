"""Nsight Compute's text: under each launch or kernel, tables between rulers, and advice."""

import itertools
import re
from functools import partial

from workbench.importers.headings import Heading, spans
from workbench.importers.launches import dimensions, shape_of
from workbench.importers.log import Format, Handler, Log
from workbench.importers.long import Pivot
from workbench.importers.ncu import TOOL, add_figure, finish, note_date
from workbench.importers.records import Launch, Recorded
from workbench.importers.source import Unreadable
from workbench.model.numbers import listed

_CONNECTED = re.compile(r"==PROF== Connected to process", re.IGNORECASE)
_PROCESS = re.compile(r"\s*\[(\d+)\] [^@]+@\S+\s*")
_DEVICE = re.compile(r"\bDevice (\d+)(?:, CC (\d+\.\d+))?\s*$")
_KERNEL = re.compile(r", (?:Context \d+, Stream \d+|Invocations (\d+)|(\d+) invocations?\b)")
_DETAILS = re.compile(r" (\([\d, ]+\))x(\([\d, ]+\))|, \d{4}-\w+-\d\d [\d:]+|, Block Size \d+, Grid Size \d+")
_RULER = re.compile(r"\s*-{3,}(?: -{3,})+\s*")
_REMARK = re.compile(r"\s+(OPT|WRN|INF|ERR|OK)\s{2,}(.*)")


def _recognise(log: Log, line: str, _: Heading | None) -> Handler | None:
    if _CONNECTED.search(line):
        return partial(log.unfilled, TOOL)
    if _PROCESS.fullmatch(line) or _KERNEL.search(line):
        return partial(_read, log, line)
    return None


def _read(log: Log, line: str) -> None:
    source, run, pivot = log.source, log.unfilled(TOOL), Pivot()
    place, row, section, remark = Launch(""), None, "", ""
    bare: dict[int, int] = {}  # the line of each launch that has no figures yet
    while True:
        if match := _PROCESS.fullmatch(line):
            place = Launch("", process=f"process {match[1]}")
        elif match := _KERNEL.search(line):
            launch, remark = _launch(run, place, line, match), ""
            row = pivot.row(launch, source.number, source.number, match[1] or match[2] or "")
            bare[row] = source.number
            remarks = {} if launch in run.remarks else run.remarks.setdefault(launch, {})
        elif match := _DEVICE.fullmatch(line.strip()):
            place = place._replace(device=match[1], capability=match[2] or "")
        elif log.warned(line) or row is None:
            pass
        elif _RULER.fullmatch(line):
            _table(log, pivot, row, line, section)
            bare.pop(row, None)
        elif line.lstrip().startswith("Section: "):
            section, remark = line.strip().removeprefix("Section: "), ""
        elif line.lstrip().startswith("Warning: "):
            log.warn(line.strip())
        elif match := _REMARK.match(line):
            remark = f"{match[1]} {section}"
            remarks[remark] = f"{remarks.get(remark, '')} {match[2].strip()}".strip()
        elif remark and line.startswith(" " * 6):
            remarks[remark] = f"{remarks[remark]} {line.strip()}".strip()
        else:
            remark = ""
        if not (lines := source.peek(2)) or (_is_foreign(lines[0]) and log.handler(lines[0], lines[1:])):
            break
        line = next(source)
    if bare and len(bare) == len(pivot.launches):
        raise Unreadable("no table follows the kernel; the file is cut off, or was reformatted", min(bare.values()))
    if bare:
        lines_listed = listed(map(str, bare.values()))
        run.notes.append(f"The file may be cut off or damaged: no figures follow the kernel on line {lines_listed}.")
    finish(run, pivot.calls("grouped"))


def _is_foreign(line: str) -> bool:
    return not (_PROCESS.fullmatch(line) or _KERNEL.search(line) or line.startswith("    "))


def _launch(run: Recorded, place: Launch, line: str, match: re.Match[str]) -> Launch:
    name, shape = line[: match.start()].strip(), None
    note_date(run, name[-30:])
    if details := _DETAILS.search(name):
        name, shape = name[: details.start()], shape_of(*map(dimensions, details.groups("")))
    if device := _DEVICE.search(line, match.end()):
        place = place._replace(device=device[1], capability=device[2] or "")
    return place._replace(name=name, shape=shape)


def _table(log: Log, pivot: Pivot, row: int, ruler: str, section: str) -> None:
    """Older versions have no heading, and wrap a long name on to the next line."""
    source, edges = log.source, [0, *(end for _, end in spans(ruler)[:-1]), None]
    rows: list[tuple[int, list[str]]] = []
    titles: list[str] = []
    for line in source:
        if _RULER.fullmatch(line):
            if titles or len(rows) != 1 or rows[0][1][0] != "Metric Name":
                break
            titles = rows.pop()[1]
        elif line.strip() and not log.warned(line):
            cells = [line[start:end].strip() for start, end in itertools.pairwise(edges)]
            if rows and not (cells[0] and cells[-1]) and (any(cells[1:]) or not titles):
                rows[-1] = rows[-1][0], [a + b for a, b in zip(rows[-1][1], cells, strict=True)]
            elif any(line[edge : edge + 1].strip() for edge in edges[1:] if edge) and _is_metrics(titles, edges):
                raise source.damaged()
            else:
                rows.append((source.number, cells))
    else:
        raise Unreadable("the file is cut off in a table", source.number)
    if not _is_metrics(titles, edges):
        log.runs[-1].left_out["tables that are not of metrics"] = None
        return
    for number, (name, unit, *values) in rows:
        add_figure(pivot, row, name, unit, values, number, section)


def _is_metrics(titles: list[str], edges: list[int | None]) -> bool:
    return len(edges) - 1 in (3, 5) and titles[1:2] in ([], ["Metric Unit"])


FORMAT = Format(("==prof==", "@", "context", "invocation"), _recognise)
