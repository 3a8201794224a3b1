"""The command-line profiler that CUDA_PROFILE=1 turned on: `method=[ ]` logs and CSV."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from workbench.importers.log import LineHandler, Log, LogFormat, strip_padding
from workbench.importers.records import COPIES_AND_FILLS, CallTable, LaunchColumns, Tool
from workbench.importers.table.headings import Heading
from workbench.importers.table.launch_columns import find_roles
from workbench.importers.table.rows import BATCH, Gatherer, TextTable
from workbench.importers.table.wide import Layout, convert_rows, read_calls
from workbench.importers.text_file import Unreadable
from workbench.model.profile import DeviceInfo

TOOL = Tool("the legacy profiler", "CUDA_PROFILE=1 CUDA_PROFILE_LOG=kernels.log PROGRAM")

_COMMENT = re.compile(r'[\s"]*# ?CUDA_(?:(PROFILE_LOG_VERSION)|DEVICE(?:_NAME)? \d+ (.*))', re.IGNORECASE)
_RECORD = re.compile(r"\bmethod=\[", re.IGNORECASE)
_COPY = re.compile(r"memcopy|memcpy[hda]to[hda]\w*|memset\d+(?:_(?:aligned\w*|post|pre))?", re.IGNORECASE)
_NOT_FIGURES = re.compile(r"|method|\w*timestamp|memtransfer\w+")
_SETTINGS = re.compile(r"occupancy|cacheconfig\w+")
_SAMPLED = (
    "The legacy profiler's counters cover one SM or one group of SMs, not the whole GPU: compare kernels by them."
)


class _Alike(NamedTuple):
    """Records with the same keys."""

    values: list[str]  # of each, joined
    lines: "array[int]"


def _recognise(log: Log, line: str, heading: Heading | None) -> LineHandler | None:
    """Choose the reader for a line that is the log's comment, a record or the CSV's heading."""
    if comment := _COMMENT.match(line):
        return partial(_handle_comment, log, comment)
    if _RECORD.search(line):
        return partial(log.fill, TOOL, partial(_read_records, log, line))
    if heading and heading.delimiter and heading.has("method", "gputime"):
        return partial(_read_csv, log, heading)
    return None


def _handle_comment(log: Log, comment: re.Match[str]) -> None:
    """Begin a run at the log's version, or record the device that a comment names."""
    if comment[1]:
        log.begin(TOOL)
    else:
        log.current_run(TOOL).devices["", ""] = DeviceInfo(strip_padding(comment[2]))


def _make_layout(heading: Heading) -> Layout:
    """Decide which columns are figures. `gputime` is a call's duration."""
    described = set(find_roles(heading).values())
    figures = {
        place: "mean_time_ns" if name == "gputime" else ""
        for place, name in enumerate(heading.names)
        if place not in described and not _NOT_FIGURES.fullmatch(name)
    }
    return Layout(heading.names.index("method"), figures, "point", kinds=_classify_row)


def _classify_row(launch: LaunchColumns) -> str:
    """Say what a row is, if its method is a copy or a fill."""
    return COPIES_AND_FILLS if _COPY.fullmatch(launch.name) else ""


def _choose_unit(log: Log, name: str) -> str:
    """Return a column's unit, which the log never states. A counter also adds a note on what it covers."""
    if name in ("gputime", "cputime"):
        return "us"
    if _SETTINGS.fullmatch(name):
        return ""
    notes = log.runs[-1].notes
    if _SAMPLED not in notes:
        notes.append(_SAMPLED)
    return "count"


def _read_csv(log: Log, heading: Heading) -> None:
    """Read the CSV form of the log. A log of records has this heading too. A copy's row lacks the counters."""
    log.current_run(TOOL)
    if any(map(_RECORD.search, log.source.peek(3))):
        return
    time, layout, run = heading.names.index("gputime"), _make_layout(heading), log.run_for_table(TOOL)
    table = TextTable(log, heading, time, least=max(time, layout.name) + 1)
    for place in layout.figures:
        table.units[place] = table.units[place] or _choose_unit(log, heading.names[place])
    run.calls = read_calls(table, layout)


def _read_records(log: Log, first: str) -> CallTable | None:
    """Read a log of `method=[ ]` records as a table.

    The keys that any record has are the table's columns. Only the end of the log shows which they are.
    """
    groups: dict[tuple[str, ...], _Alike] = defaultdict(lambda: _Alike([], array("q")))
    for line, record in _unwrap_records(log, first):
        parts = record.replace("=[", "]").split("]")
        if parts.pop().strip() or record.count("=[") * 2 != len(parts):
            raise Unreadable("the record is cut off or damaged", line)
        values, lines = groups[tuple(parts[::2])]
        values.append("]".join(parts[1::2]))
        lines.append(line)
    names = {keys: ["".join(key.lower().split()[-1:]) for key in keys] for keys in groups}
    for keys, own in names.items():
        if len(set(own)) < len(own):
            raise Unreadable(
                "the record has a key twice. Begin each record on a line of its own", groups[keys].lines[0]
            )
    heading = Heading(tuple(dict.fromkeys(itertools.chain(["method"], *names.values()))))
    layout, described = _make_layout(heading), find_roles(heading) | {"name": 0}
    gatherer = Gatherer(list(described.values()), list(layout.figures))
    for keys, (values, lines) in groups.items():
        # A key that these records lack takes the blank cell at -1. The last -1 makes sure that the result is a tuple.
        places = [names[keys].index(title) if title in names[keys] else -1 for title in heading.titles]
        spread = itemgetter(*places, -1)
        for start in range(0, len(values), BATCH):
            rows = [spread(f"{text}]".split("]")) for text in values[start : start + BATCH]]
            gatherer.add(lines[start : start + BATCH], rows)
    units = [_choose_unit(log, name) if at in layout.figures else "" for at, name in enumerate(heading.names)]
    return convert_rows(log.runs[-1], gatherer.rows(heading.titles, units), dict.fromkeys(described, ""), layout)


def _unwrap_records(log: Log, record: str) -> Iterator[tuple[int, str]]:
    """Yield each record with its line's number. One that was pasted may be wrapped over several lines."""
    source = log.source
    line = source.number
    while lines := source.peek(BATCH):
        for taken, text in enumerate(lines):
            if "method=[" in text or _RECORD.search(text):
                yield line, record
                record, line = text, source.number + taken + 1
            elif "=[" in text or "method=".startswith(text.strip()):
                record += " " + text
            elif not log.take_warning(text) and log.find_handler(text, ()):
                source.skip(taken)
                yield line, record
                return
        source.skip(len(lines))
    yield line, record


FORMAT = LogFormat(("method", "cuda_"), _recognise, has_comments=True)
