"""nvprof's summaries, GPU traces, metrics and events, as text and CSV."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import methodcaller

import numpy as np

from workbench.importers.log import LineHandler, Log, LogFormat, strip_padding
from workbench.importers.records import API_CALL, API_CALLS, CUT_NAMES, NVTX_RANGES, CallTable, LaunchColumns, Tool
from workbench.importers.table.headings import MOST_ALIGNED, Heading, fold_name
from workbench.importers.table.launch_columns import find_roles
from workbench.importers.table.long import Pivot
from workbench.importers.table.numbers import Cells, NumberReader
from workbench.importers.table.rows import TextRow, TextTable
from workbench.importers.table.wide import SUMMARY, TRACE, Layout, pick_columns, read_calls
from workbench.importers.text_file import Unreadable

TOOL = Tool("nvprof", "nvprof --csv --log-file times.csv PROGRAM, or with --metrics all as well")

_MESSAGE = re.compile(r"(?:==\d+==|={8}) (?:nvprof is profiling process \d+,? ?(.*)|(.*result|api calls):)", re.I)
_SECTIONS = {"api calls": API_CALLS, "nvtx result": NVTX_RANGES, "unified memory": "Unified Memory totals"}
_KINDS = {"apicalls": API_CALLS, "range": NVTX_RANGES, "openacc": "OpenACC regions", "openmp": "OpenMP regions"}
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
# Pascal and later GPUs need CUDA 8. nvprof's text cuts a name short after 15 letters.
_RECENT_GPU = re.compile(
    r"\b(?:RTX|G?[PVT]\d|GTX? 10\d|GTX 16\d|MX\d{3}|TITAN (?:V|Xp)|Pascal|Tegra X2|Xavier|NVIDIA GeForce)",
    re.IGNORECASE,
)
_OF_A_COPY = ("size", "mean_time_ns", "rate")
_ROWS_TRIED = 4096
_ROUNDING = 0.005  # the two readings differ by 2.4% or more


def refused_gpu(warnings: Iterable[str]) -> bool:
    """Tell whether nvprof says that the GPU is too new for it."""
    return any(map(_UNSUPPORTED.search, warnings))


def _is_kilobyte_binary(devices: Iterable[str], figures: Mapping[str, Cells] | None = None) -> bool | None:
    """Tell whether nvprof's KB is 1,024 bytes, as it is by CUDA 8, or 1,000, as at first. None if nothing shows it.

    No file names its version. A recent GPU shows which, and so does a copy, by its throughput, unless that has the same
    prefix as its size.
    """
    if any(map(_RECENT_GPU.search, set(devices))):
        return True
    if not figures or not figures.keys() >= set(_OF_A_COPY):
        return None
    samples = []
    for name in _OF_A_COPY:
        first_rows = figures[name].text.split(b"\n", _ROWS_TRIED)[:_ROWS_TRIED]
        samples.append(replace(figures[name], text=b"\n".join(first_rows)))
    fits = []  # the number of copies whose throughput agrees with their size, by each reading
    for binary in False, True:
        reader = NumberReader(samples, "point", binary)
        sizes, times_ns, rates = (reader.read(cells).values for cells in samples)
        fits.append(np.isclose(rates * times_ns / 1e9, sizes, rtol=_ROUNDING).sum())
    return None if fits[0] == fits[1] else bool(fits[1] > fits[0])


def _recognise(log: Log, line: str, heading: Heading | None) -> LineHandler | None:
    """Choose the reader for a line that is one of nvprof's messages or headings."""
    if message := _MESSAGE.search(line):
        return partial(_handle_message, log, message)
    if not (heading and heading.delimiter):
        if heading and heading.ruled:
            return None
        heading = _read_text_heading(line)
    if heading.has("share", "time", "calls", "name"):
        return partial(_read_summary, log, heading)
    if heading.has("start", "duration", "name", "context") and heading.place("gridx", "gridsize") is not None:
        return partial(log.fill, TOOL, partial(_read_trace, log, heading))
    if heading.has("invocations", "avg") and heading.place("metricname", "eventname") is not None:
        if not heading.delimiter:
            return partial(log.fill, TOOL, partial(_read_text_figures, log, heading.has("eventname")))
        if heading.has("kernel"):
            return partial(log.fill, TOOL, partial(_read_csv_figures, log, heading))
    if heading.names[:4] == ["device", "context", "stream", "kernel"]:
        return partial(log.fill, TOOL, partial(_read_figures_by_call, log, heading))
    if heading.names[:3] == ["start", "duration", "name"] and log.runs and log.runs[-1].tool == TOOL:
        return partial(log.runs[-1].left_out.setdefault, API_CALLS, None)
    return None


def _read_text_heading(line: str) -> Heading:
    """Read the heading of a text table.

    Rows are matched by what their cells look like, since pasting often closes up the spaces.
    """
    heading = Heading(tuple(_TITLES.findall(line)[:MOST_ALIGNED]))
    has_type = heading.names[:1] == ["type"]
    names = heading.names[1:] if has_type else heading.names
    type_pattern = r"(?:([A-Za-z][^:]{0,30}): ++)?" if has_type else ""
    figure_pattern = f"({_VALUE})" if heading.has("kernel") else r"(\S++)"
    name_pattern = _AFTER_STREAM + "(.+)" if heading.has("stream") else "(.+)"
    patterns = _CELLS | {"name": name_pattern}
    cells = " ++".join(patterns.get(name, figure_pattern) for name in names)
    return heading.matched(r"\s*+" + type_pattern + cells + r"\s*")


def _handle_message(log: Log, message: re.Match[str]) -> None:
    """Begin a run at the line that names a process, or a section at a title such as "Profiling result:"."""
    prefix = message.string[: message.start()].strip(' \t"')
    if prefix and any(line.lstrip().startswith(prefix) for line in log.source.peek(1)):
        cause = f"its lines begin with {prefix[:40]!r}, as with srun -l or mpirun --tag-output"
        raise Unreadable(f"{cause}. Keep one process's lines, and remove that", log.source.number)
    if message[1] is not None:
        log.begin(TOOL).command = re.sub(r"^[,;\s\"]*command: ", "", strip_padding(message[1]), flags=re.IGNORECASE)
        return
    run = log.current_run(TOOL)
    log.section = next((what for title, what in _SECTIONS.items() if message[2].lower().startswith(title)), "")
    if log.section:
        run.left_out[log.section] = None


def _read_summary(log: Log, heading: Heading) -> None:
    """Read a summary of times, unless it is of something other than kernels.

    API calls and NVTX ranges have tables like the kernels', and a range's repeats the kernels that ran in it.
    """
    table, before = TextTable(log, heading, heading.names.index("calls")), log.current_run(TOOL).calls
    if log.section in (API_CALLS, NVTX_RANGES):
        table.take_units(heading.names.index("name"))
        for _ in table.batches():
            pass
        if log.section == API_CALLS:  # they have one table, whereas each range has its own
            log.section = ""
        return
    column, kind = heading.place("type"), ""

    def carry_types(rows: Sequence[TextRow]) -> Sequence[TextRow]:
        """Repeat the type, which only the first row of each type has, in the rows below."""
        nonlocal kind
        at = column or 0
        filled = []
        for row in rows:
            kind = row[at] or kind
            filled.append([*row[:at], kind, *row[at + 1 :]])
        return filled

    layout = Layout(
        heading.names.index("name"),
        pick_columns(heading, SUMMARY),
        "point",
        kinds=lambda launch: _KINDS.get(re.split(r"[(:]", fold_name(launch.kind))[0], ""),
        tidy=None if column is None else carry_types,
    )
    run = log.run_for_table(TOOL)
    run.calls = read_calls(table, layout)
    if run.calls and (other := _classify_table(run.calls.launches)):
        run.calls = None
        if before:
            log.runs.pop()
        log.current_run(TOOL).left_out[other] = None


def _classify_table(launches: Sequence[LaunchColumns]) -> str:
    """Say what a table is of, if not of kernels, where the message that says so has been removed."""
    if any(launch.kind == NVTX_RANGES for launch in launches):
        return NVTX_RANGES
    names = [launch.name for launch in launches if not launch.kind]
    return API_CALLS if all(name.startswith("cu") for name in names) and any(map(API_CALL.fullmatch, names)) else ""


def _read_trace(log: Log, heading: Heading) -> CallTable | None:
    """Read the table of `--print-gpu-trace`."""
    is_recent = heading.place("srcmemtype", "correlationid") is not None  # columns that came after CUDA 8
    layout = Layout(
        heading.names.index("name"),
        pick_columns(heading, TRACE if is_recent else TRACE | {"throughput": "rate"}),
        "point",
        binary=(lambda *_: True) if is_recent else _is_kilobyte_binary,
        kinds=_classify_traced_row,
    )
    is_last = heading.names[-1] == "correlationid"
    unnumbered = methodcaller("rstrip", string.digits) if is_last else _remove_correlation
    repeating = heading.repeating(heading.names.index("duration") + 1, unnumbered)
    calls = read_calls(TextTable(log, repeating, heading.names.index("start")), layout)
    if is_recent and calls and calls.sizes_bytes is not None and (calls.sizes_bytes > 0).any():
        log.runs[-1].notes.append(_BINARY_RATES)
    return calls


def _classify_traced_row(launch: LaunchColumns) -> str:
    """Say what a trace's row is, if it is not GPU work.

    API calls and markers are on no stream. Copies and Unified Memory events are known by their names.
    """
    on_gpu = launch.shape or launch.registers is not None or launch.stream.isdigit()
    return "" if on_gpu or launch.name.lower().startswith(("[cuda", "[unified")) else "API calls and markers"


def _remove_correlation(line: str) -> str:
    """Remove the `[123]` that may end a name, which is the number of the call that launched it."""
    head, _, tail = line.rpartition(" [")
    number, _, end = tail.partition("]")
    return head + end if number.isdigit() and (end[:1] == '"' or not end.strip(",;\t ")) else line


def _read_figures_by_call(log: Log, heading: Heading) -> CallTable | None:
    """Read metrics or events that have a row for each call, as `--print-gpu-trace` gives them."""
    name, known = heading.names.index("kernel"), set(find_roles(heading).values())
    figures = {
        place: ""
        for place, title in enumerate(heading.names)
        if title and place > name and place not in known and title != "correlationid"
    }
    layout = Layout(name, figures, "point", binary=_is_kilobyte_binary)
    calls = read_calls(TextTable(log, heading, heading.names.index("context")), layout)
    if calls and not heading.delimiter and any(len(launch.name) == _KERNEL_WIDTH for launch in calls.launches):
        log.runs[-1].notes.append(CUT_NAMES)
    return calls


def _read_csv_figures(log: Log, heading: Heading) -> CallTable | None:
    """Read a CSV summary of metrics or events, which has a row for each figure of each kernel."""
    calls, kernel, average = map(heading.names.index, ("invocations", "kernel", "avg"))
    device, events = heading.place("device"), heading.has("eventname")
    metric = heading.names.index("eventname" if events else "metricname")
    pivot, table = Pivot(), TextTable(log, heading, calls)
    for lines, rows in table.batches():
        for line, cells in zip(lines, rows, strict=True):
            launch = LaunchColumns(cells[kernel].strip(), device="" if device is None else cells[device].strip())
            row = pivot.row(launch, None, line, cells[calls].strip() or "-", cells[metric])
            pivot.add(row, cells[metric].strip(), "count" if events else "", cells[average], line)
    return pivot.calls(table.tie("point"), _is_kilobyte_binary(launch.device for launch in pivot.launches))


def _read_text_figures(log: Log, events: bool) -> CallTable | None:
    """Read a text summary of metrics or events, whose rows lie under `Device` and `Kernel:` lines."""
    source, pivot = log.source, Pivot()
    device = kernel = ""
    follows = False  # whether the last line was part of the table
    row_pattern = _EVENT if events else _FIGURE
    named: dict[LaunchColumns, None] = {}
    while (lines := source.peek(2)) and not log.find_handler(lines[0], lines[1:]):
        line = next(source).rstrip()
        if match := re.fullmatch(r'\s*Device "(.*)"|\s*Kernel: (.*)', line):
            if match[1] is None:
                kernel = match[2]
            else:
                device, kernel = match[1], ""
            if kernel:
                named[LaunchColumns(kernel, device=device)] = None
        elif kernel and (match := row_pattern.fullmatch(re.sub(r"\s+", " ", line))):
            if not re.match(r"[\d<]|\w+ \(\d", match[3]):
                if follows:
                    raise source.damaged()
                continue
            row = pivot.row(LaunchColumns(kernel, device=device), None, source.number, match[1], match[2])
            pivot.add(row, match[2], "count" if events else "", match[3], source.number)
        elif not log.take_warning(line) and follows and re.match(r"\s+\d", line):
            raise source.damaged()
        follows = bool(match)
    with_figures = set(pivot.launches)
    for launch in named:
        if launch not in with_figures:
            pivot.row(launch, None, source.number)
    return pivot.calls("point", _is_kilobyte_binary(launch.device for launch in pivot.launches))


FORMAT = LogFormat(("== ", "time(%)", "time (%)", "duration", "invocations", "context"), _recognise)
