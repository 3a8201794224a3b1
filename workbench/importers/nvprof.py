"""nvprof's summaries, GPU traces, metrics and events, as text and CSV."""

import re
import string
from collections.abc import Iterable, Sequence
from functools import partial
from operator import methodcaller

from workbench.importers.kilobyte import is_binary
from workbench.importers.log import LineHandler, Log, LogFormat, unpadded
from workbench.importers.records import API_CALL, CUT_NAMES, CallTable, LaunchColumns, Tool
from workbench.importers.table.headings import MOST_ALIGNED, Heading, folded
from workbench.importers.table.launch_columns import roles
from workbench.importers.table.long import Pivot
from workbench.importers.table.rows import TextRow, TextTable
from workbench.importers.table.wide import SUMMARY, TRACE, Layout, picked, read_calls
from workbench.importers.text_file import Unreadable

TOOL = Tool("nvprof", "nvprof --csv --log-file times.csv PROGRAM, or with --metrics all as well")

_MESSAGE = re.compile(r"(?:==\d+==|={8}) (?:nvprof is profiling process \d+,? ?(.*)|(.*result|api calls):)", re.I)
_SECTIONS = {"api calls": "API calls", "nvtx result": "NVTX ranges", "unified memory": "Unified Memory totals"}
_KINDS = {"apicalls": "API calls", "range": "NVTX ranges", "openacc": "OpenACC regions", "openmp": "OpenMP regions"}
_UNSUPPORTED = re.compile(r"not supported on devices with compute capability", re.IGNORECASE)
_BINARY_RATES = "nvprof's GB is 1,024³ bytes and gpuwb's is 1,000³, so a copy's GB/s here is 7.4% above nvprof's."
_TITLES = re.compile(
    r"(?:Grid|Block) Size|Unified Memory|Virtual Address|(?:Src|Dst) \w+|(?:Parent|Metric|Event) \w+|\S+"
)
_DEVICE = r"(\d++|-|[A-Za-z]\S*+(?: \S++){0,7}?)"
_AFTER_STREAM = r"(?![\d-])"  # or the last word of `GeForce GTX 980` would pass for the context
_CELLS = {
    **dict.fromkeys(("gridsize", "blocksize", "parentblock"), r"(\([\d ]++\)|-)"),
    **dict.fromkeys(("device", "srcdev", "dstdev"), _DEVICE),
    **dict.fromkeys(("context", "stream", "srcctx", "dstctx"), r"(\d++|-)"),
    "start": r"(\d\S*+)",
    "share": r"(\d[\d.,]*+%?)",
    "unifiedmemory": r"((?:PC )?\S++)",
    "kernel": _AFTER_STREAM + r"(\S.*?)(?: \[\d+\])?",
}
_KERNEL_WIDTH = 20  # letters, after which a name in the metrics of each call is cut without a mark
_VALUE = r"(?:\w+ \(\d+\)|\S++)"
_FIGURE = re.compile(rf"\s*(\d+) ++(\S++) (?:.*? )??(?:{_VALUE} ++){{2}}({_VALUE})")
_EVENT = re.compile(rf"\s*(\d+) ++(\S++) ++(?:{_VALUE} ++){{2}}({_VALUE})(?: ++{_VALUE})?")


def refused_gpu(warnings: Iterable[str]) -> bool:
    """Whether nvprof says that the GPU is too new for it."""
    return any(map(_UNSUPPORTED.search, warnings))


def _recognise(log: Log, line: str, heading: Heading | None) -> LineHandler | None:
    if message := _MESSAGE.search(line):
        return partial(_message, log, message)
    if not (heading and heading.delimiter):
        if heading and heading.ruled:
            return None
        heading = _aligned(line)
    if heading.has("share", "time", "calls", "name"):
        return partial(_summary, log, heading)
    if heading.has("start", "duration", "name", "context") and heading.place("gridx", "gridsize") is not None:
        return partial(log.fill, TOOL, partial(_trace, log, heading))
    if heading.has("invocations", "avg") and heading.place("metricname", "eventname") is not None:
        if not heading.delimiter:
            return partial(log.fill, TOOL, partial(_figures_in_text, log, heading.has("eventname")))
        if heading.has("kernel"):
            return partial(log.fill, TOOL, partial(_figures_in_csv, log, heading))
    if heading.names[:4] == ["device", "context", "stream", "kernel"]:
        return partial(log.fill, TOOL, partial(_figures_by_call, log, heading))
    if heading.names[:3] == ["start", "duration", "name"] and log.runs and log.runs[-1].tool == TOOL:
        return partial(log.runs[-1].left_out.setdefault, "API calls", None)
    return None


def _aligned(line: str) -> Heading:
    """Rows are matched by what their cells look like, since pasting often closes up the spaces."""
    heading = Heading(tuple(_TITLES.findall(line)[:MOST_ALIGNED]))
    typed, figure = heading.names[:1] == ["type"], f"({_VALUE})" if heading.has("kernel") else r"(\S++)"
    patterns = _CELLS | {"name": _AFTER_STREAM * heading.has("stream") + "(.+)"}
    cells = " ++".join(patterns.get(name, figure) for name in heading.names[typed:])
    return heading.matched(r"\s*+" + r"(?:([A-Za-z][^:]{0,30}): ++)?" * typed + cells + r"\s*")


def _message(log: Log, message: re.Match[str]) -> None:
    prefix = message.string[: message.start()].strip(' \t"')
    if prefix and any(line.lstrip().startswith(prefix) for line in log.source.peek(1)):
        cause = f"its lines begin with {prefix[:40]!r}, as with srun -l or mpirun --tag-output"
        raise Unreadable(f"{cause}. Keep one process's lines, and remove that", log.source.number)
    if message[1] is not None:
        log.begin(TOOL).command = re.sub(r"^[,;\s\"]*command: ", "", unpadded(message[1]), flags=re.IGNORECASE)
        return
    run = log.current(TOOL)
    log.section = next((what for title, what in _SECTIONS.items() if message[2].lower().startswith(title)), "")
    if log.section:
        run.left_out[log.section] = None


def _summary(log: Log, heading: Heading) -> None:
    """API calls and NVTX ranges have tables like the kernels', and a range's repeats the kernels that ran in it."""
    table, before = TextTable(log, heading, heading.names.index("calls")), log.current(TOOL).calls
    if log.section in ("API calls", "NVTX ranges"):
        table.take_units(heading.names.index("name"))
        for _ in table.batches():
            pass
        if log.section == "API calls":  # they have one table, whereas each range has its own
            log.section = ""
        return
    column, kind = heading.place("type"), ""

    def carry_types(rows: Sequence[TextRow]) -> Sequence[TextRow]:
        nonlocal kind
        at = column or 0
        return [[*row[:at], kind := row[at] or kind, *row[at + 1 :]] for row in rows]

    layout = Layout(
        heading.names.index("name"),
        picked(heading, SUMMARY),
        "point",
        kinds=lambda launch: _KINDS.get(re.split(r"[(:]", folded(launch.kind))[0], ""),
        tidy=None if column is None else carry_types,
    )
    run = log.unfilled(TOOL)
    run.calls = read_calls(table, layout)
    if run.calls and (other := _whole_kind(run.calls.launches)):
        run.calls = None
        if before:
            log.runs.pop()
        log.current(TOOL).left_out[other] = None


def _whole_kind(launches: Sequence[LaunchColumns]) -> str:
    """What a table is of, if not of kernels, where the message that says so has been removed."""
    if any(launch.kind == "NVTX ranges" for launch in launches):
        return "NVTX ranges"
    names = [launch.name for launch in launches if not launch.kind]
    return "API calls" if all(name.startswith("cu") for name in names) and any(map(API_CALL.fullmatch, names)) else ""


def _trace(log: Log, heading: Heading) -> CallTable | None:
    is_recent = heading.place("srcmemtype", "correlationid") is not None  # columns that came after CUDA 8
    layout = Layout(
        heading.names.index("name"),
        picked(heading, TRACE if is_recent else TRACE | {"throughput": "rate"}),
        "point",
        binary=(lambda *_: True) if is_recent else is_binary,
        kinds=_traced_kind,
    )
    is_last = heading.names[-1] == "correlationid"
    unnumbered = methodcaller("rstrip", string.digits) if is_last else _without_correlation
    repeating = heading.repeating(heading.names.index("duration") + 1, unnumbered)
    calls = read_calls(TextTable(log, repeating, heading.names.index("start")), layout)
    if is_recent and calls and calls.sizes_bytes is not None and (calls.sizes_bytes > 0).any():
        log.runs[-1].notes.append(_BINARY_RATES)
    return calls


def _traced_kind(launch: LaunchColumns) -> str:
    """API calls and markers are on no stream. Copies and Unified Memory events are known by their names."""
    on_gpu = launch.shape or launch.registers is not None or launch.stream.isdigit()
    return "" if on_gpu or launch.name.lower().startswith(("[cuda", "[unified")) else "API calls and markers"


def _without_correlation(line: str) -> str:
    """A name may end in the number of the call that launched it."""
    head, _, tail = line.rpartition(" [")
    number, _, end = tail.partition("]")
    return head + end if number.isdigit() and (end[:1] == '"' or not end.strip(",;\t ")) else line


def _figures_by_call(log: Log, heading: Heading) -> CallTable | None:
    name, known = heading.names.index("kernel"), set(roles(heading).values())
    figures = {
        place: ""
        for place, title in enumerate(heading.names)
        if title and place > name and place not in known and title != "correlationid"
    }
    layout = Layout(name, figures, "point", binary=is_binary)
    calls = read_calls(TextTable(log, heading, heading.names.index("context")), layout)
    if calls and not heading.delimiter and any(len(launch.name) == _KERNEL_WIDTH for launch in calls.launches):
        log.runs[-1].notes.append(CUT_NAMES)
    return calls


def _figures_in_csv(log: Log, heading: Heading) -> CallTable | None:
    calls, kernel, average = map(heading.names.index, ("invocations", "kernel", "avg"))
    device, events = heading.place("device"), heading.has("eventname")
    metric = heading.names.index("eventname" if events else "metricname")
    pivot, table = Pivot(), TextTable(log, heading, calls)
    for lines, rows in table.batches():
        for line, cells in zip(lines, rows, strict=True):
            launch = LaunchColumns(cells[kernel].strip(), device="" if device is None else cells[device].strip())
            row = pivot.row(launch, None, line, cells[calls].strip() or "-", cells[metric])
            pivot.add(row, cells[metric].strip(), "count" * events, cells[average], line)
    return pivot.calls(table.tie("point"), is_binary(launch.device for launch in pivot.launches))


def _figures_in_text(log: Log, events: bool) -> CallTable | None:
    source, pivot, device, kernel, follows = log.source, Pivot(), "", "", False
    named: dict[LaunchColumns, None] = {}
    while (lines := source.peek(2)) and not log.handler(lines[0], lines[1:]):
        line = next(source).rstrip()
        if match := re.fullmatch(r'\s*Device "(.*)"|\s*Kernel: (.*)', line):
            device, kernel = (device, match[2]) if match[1] is None else (match[1], "")
            if kernel:
                named[LaunchColumns(kernel, device=device)] = None
        elif kernel and (match := (_EVENT if events else _FIGURE).fullmatch(re.sub(r"\s+", " ", line))):
            if not re.match(r"[\d<]|\w+ \(\d", match[3]):
                if follows:
                    raise source.damaged()
                continue
            row = pivot.row(LaunchColumns(kernel, device=device), None, source.number, match[1], match[2])
            pivot.add(row, match[2], "count" * events, match[3], source.number)
        elif not log.warned(line) and follows and re.match(r"\s+\d", line):
            raise source.damaged()
        follows = bool(match)
    with_figures = set(pivot.launches)
    for launch in named:
        if launch not in with_figures:
            pivot.row(launch, None, source.number)
    return pivot.calls("point", is_binary(launch.device for launch in pivot.launches))


FORMAT = LogFormat(("== ", "time(%)", "time (%)", "duration", "invocations", "context"), _recognise)
