"""Nsight Compute's text: under each launch or kernel, tables between rulers, and advice."""

import re
from functools import partial

from workbench.importers.log import LineHandler, Log, LogFormat
from workbench.importers.ncu.common import TOOL, add_figure, finish_run, note_date
from workbench.importers.ncu.rules import make_result
from workbench.importers.ncu.tables import RULER, read_table
from workbench.importers.records import ImportedFile, LaunchColumns
from workbench.importers.table.headings import Heading
from workbench.importers.table.launch_columns import parse_dimensions, shape_of
from workbench.importers.table.long import Pivot
from workbench.importers.text_file import Unreadable
from workbench.model.formatting import join_names

_CONNECTED = re.compile(r"==PROF== Connected to process", re.IGNORECASE)
_PROCESS = re.compile(r"\s*\[(\d+)\] [^@]+@\S+\s*")
_DEVICE = re.compile(r"\bDevice (\d+)(?:, CC (\d+\.\d+))?\s*$")
_KERNEL = re.compile(r", (?:Context \d+, Stream \d+|Invocations (\d+)|(\d+) invocations?\b)")
_DETAILS = re.compile(r" (\([\d, ]+\))x(\([\d, ]+\))|, \d{4}-\w+-\d\d [\d:]+|, Block Size \d+, Grid Size \d+")
_BETWEEN_REMARKS = re.compile(r"\s*-{5} -{10,}\s*")
_REMARK = re.compile(r"\s*(OPT|WRN|INF|ERR|OK)\s{2,}(.*)")  # pasting may have taken the indentation away
_NO_KERNEL = "the line that names this table's kernel is missing, damaged or wrapped"


def _recognise(log: Log, line: str, _: Heading | None) -> LineHandler | None:
    """Choose the reader for a line that names a process or a launch."""
    if _CONNECTED.search(line):
        return partial(log.run_for_table, TOOL)
    if _PROCESS.fullmatch(line) or _KERNEL.search(line):
        return partial(_read, log, line)
    return None


def _read(log: Log, line: str) -> None:
    """Read launches, their tables and their advice, from this line until another format's begins."""
    source, run, pivot = log.source, log.run_for_table(TOOL), Pivot()
    place, row, section = LaunchColumns(""), None, ""
    remarks: list[tuple[int, str, str, list[str]]] = []  # each one's row, level, section and lines
    remark: list[str] = []  # the lines of the one that is being read
    bare: dict[int, int] = {}  # the line of each launch that has no figures yet
    first_table: list[str] = []  # the current launch's: its section, and its metrics' names
    previous = ""
    while True:
        if match := _PROCESS.fullmatch(line):
            place = LaunchColumns("", process=f"process {match[1]}")
        elif match := _KERNEL.search(line):
            launch, remark = _parse_launch(run, place, line, match), []
            row = pivot.row(launch, source.number, source.number, match[1] or match[2] or "")
            bare[row] = source.number
            first_table = []
        elif match := _DEVICE.fullmatch(line.strip()):
            place = place._replace(device=match[1], capability=match[2] or "")
        elif row is None and line.lstrip().startswith(("Section: ", "Metric Name ")):
            raise Unreadable(_NO_KERNEL, source.number)
        elif log.take_warning(line) or row is None or _BETWEEN_REMARKS.fullmatch(line):
            pass
        elif line.lstrip().startswith("Section: "):
            section, remark = line.strip().removeprefix("Section: "), []
        elif RULER.fullmatch(line):
            metrics = read_table(log, line, previous, _starts_launch)
            table = [section, *(cells[0] for _, cells in metrics)] if metrics else []
            if table and table == first_table:  # another launch has begun
                raise Unreadable(_NO_KERNEL, metrics[0][0])
            first_table = first_table or table
            for number, (name, unit, *values) in metrics:
                add_figure(pivot, row, name, unit, values, number, section)
            bare.pop(row, None)
        elif line.lstrip().startswith("Warning: "):
            log.warn(line.strip())
        elif match := _REMARK.match(line):
            remark = [match[2]]
            remarks.append((row, match[1], section, remark))
        elif remark and line.startswith(" " * 6):
            remark.append(line)
        else:
            remark = []
        if not (lines := source.peek(2)) or (_is_foreign(lines[0]) and log.find_handler(lines[0], lines[1:])):
            break
        previous, line = line, next(source)
    if bare and len(bare) == len(pivot.launches):
        raise Unreadable("no table follows the kernel; the file is cut off, or was reformatted", min(bare.values()))
    if bare:
        lines_listed = join_names(map(str, bare.values()))
        run.may_lack_kernels = True
        run.notes.append(f"The file may be cut off or damaged: no figures follow the kernel on line {lines_listed}.")
    for owner, level, title, parts in remarks:
        run.rule_results.setdefault(owner, []).append(make_result(level, title, " ".join(parts)))
    finish_run(run, pivot.calls("grouped"))


def _starts_launch(line: str) -> bool:
    """Tell whether a line names a process or a launch."""
    return bool(_PROCESS.fullmatch(line) or _KERNEL.search(line))


def _is_foreign(line: str) -> bool:
    """Tell whether a line may be something other than ncu's, which indents all that it says of a launch."""
    return not (_starts_launch(line) or line.startswith("    "))


def _parse_launch(run: ImportedFile, place: LaunchColumns, line: str, match: re.Match[str]) -> LaunchColumns:
    """Read a launch's name, shape and device from the line that begins it. `place` holds its process and device."""
    name, shape = line[: match.start()].strip(), None
    note_date(run, name[-30:])
    if details := _DETAILS.search(name):
        name, shape = name[: details.start()], shape_of(*map(parse_dimensions, details.groups("")))
    if device := _DEVICE.search(line, match.end()):
        place = place._replace(device=device[1], capability=device[2] or "")
    return place._replace(name=name, shape=shape)


FORMAT = LogFormat(("==prof==", "@", "context", "invocation"), _recognise)
