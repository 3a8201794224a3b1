"""The CSV that gpuwb prints. Kernels and their figures are read back; what follows from them is worked out again."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from functools import partial
from typing import NamedTuple, cast, get_args

from msgspec.structs import replace

from workbench.importers.log import LineHandler, Log, LogFormat
from workbench.importers.records import Tool
from workbench.importers.table.headings import Heading
from workbench.importers.table.launch_columns import parse_dimensions
from workbench.importers.table.numbers import Cells, NumberReader, join_cells
from workbench.importers.table.rows import TextTable, check_size
from workbench.importers.text_file import Unreadable
from workbench.model.metrics import METRICS, VARIANT_METRICS
from workbench.model.profile import Ablation, DeviceInfo, Figure, Kernel, Run, SampledCall, Shape, Variant, Verdict

TOOL = Tool("gpuwb's CSV", "gpuwb open PROFILE.gpuwb --format csv")

_NOTE = "CSV gives back kernels and their figures. Source, samples, the device's limits and the timeline need a .gpuwb."
_SHAPE = re.compile(r"\[(\d+|\([\d, ]+\)), (\d+|\([\d, ]+\))\](?: \+ ([\d,]{1,12}) B shared)?")
_TEXTS = ("run", "device", "scope", "kernel", "kernelid", "shape", "verdict", "metric", "unit", "origin", "note")


class _Row(NamedTuple):
    """One row of the CSV: a figure or a note of a run, a kernel or the whole program."""

    line: int
    value: float  # NaN where there is none
    run: str
    device: str
    scope: str
    kernel: str
    id: str
    shape: str
    verdict: str
    metric: str
    unit: str
    origin: str
    note: str
    signature: str


def _recognise(log: Log, _: str, heading: Heading | None) -> LineHandler | None:
    """Choose the reader if the line is the heading of gpuwb's CSV."""
    if heading and heading.delimiter and heading.has("run", "scope", "kernel", "kernelid", "metric", "value"):
        return partial(_read, log, heading)
    return None


def _read(log: Log, heading: Heading) -> None:
    """Read the table, and divide its rows into runs.

    Two runs may have one name. The second shows by repeating a kernel, and begins after the first's last row.
    """
    recorded, runs = log.begin(TOOL), list[list[_Row]]()
    latest: dict[tuple[str, str], tuple[list[_Row], set[str]]] = {}
    for row in _read_rows(log, heading):
        rows, ids = latest.get((row.run, row.device), ([], set()))
        is_new = (row.scope, row.metric) == ("kernel", "calls")
        if not rows or (is_new and row.id in ids):
            end = max((at + 1 for at, each in enumerate(rows) if each.scope != "run"), default=0)
            opening_rows = rows[end:]  # the rows about a run come before its kernels', so these are the new run's
            del rows[end:]
            rows, ids = opening_rows, set()
            latest[row.run, row.device] = rows, ids
            runs.append(rows)
        rows.append(row)
        if is_new:
            ids.add(row.id)
    recorded.runs = list(map(_build_run, runs))


def _read_rows(log: Log, heading: Heading) -> Iterator[_Row]:
    """Yield the rows that are about a run, a kernel or the whole program."""
    value, scope = heading.names.index("value"), heading.names.index("scope")
    table = TextTable(log, heading, value)
    kept = []
    for lines, rows in table.batches():
        for line, cells in zip(lines, rows, strict=True):
            if cells[scope].strip().lower() in ("run", "kernel", "program"):
                kept.append((line, cells))
    if not kept:
        return
    numbers = Cells("value", "", join_cells([cells[value] for _, cells in kept]), [line for line, _ in kept])
    values = NumberReader([numbers], table.tie("point")).read(numbers).values.tolist()
    places = [heading.place(name) for name in (*_TEXTS, "signature")]
    for (line, cells), number in zip(kept, values, strict=True):
        # An apostrophe kept a spreadsheet from taking the text for a formula.
        texts = (re.sub(r"^'(?=\s*[=+@-])", "", "" if at is None else cells[at].strip()) for at in places)
        row = _Row(line, number, *texts)
        if row.metric in METRICS and row.origin and not row.note and math.isnan(number):
            raise Unreadable(f"{row.metric} is {cells[value]!r}, which is not a number of 0 or more", line)
        yield row._replace(scope=row.scope.lower(), origin=row.origin.lower())


def _build_run(rows: list[_Row]) -> Run:
    """Build a run from its rows."""
    name, when = "", ""
    for label in rows[0].device.split(" · "):
        try:
            when = date.fromisoformat(label.removeprefix("recorded ")).isoformat()
        except ValueError:
            if not name and not label.startswith("imported from "):
                name = label
    device = DeviceInfo(name.removeprefix("emulated "), emulated=name.startswith("emulated "))
    about = {row.metric: row for row in rows if row.scope == "run"}
    kernels: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        if row.scope == "kernel":
            kernels[row.id].append(row)
    check_size(len(kernels), 0)
    times_ns = {name: round(row.value) for name, row in about.items() if row.value >= 0}
    endings = {key: about[key].note or key for key in ("error", "stopped") if key in about}
    notes = [row.note for row in rows if (row.scope, row.metric) == ("run", "note")]
    return Run(
        "",
        re.sub(r" (?:#\d+$|\w+=.*)", "", rows[0].run),
        rows[0].run,
        device,
        when,
        kernels=tuple(map(_build_kernel, kernels.values())),
        busy_ns=times_ns.get("busy_ns"),
        span_ns=times_ns.get("span_ns"),
        error=endings.get("error"),
        stopped=endings.get("stopped"),
        unfinished="unfinished" in about,
        notes=tuple(dict.fromkeys((*notes, _NOTE))),
        imported_from=(TOOL.name,),
    )


def _build_kernel(rows: list[_Row]) -> Kernel:
    """Build a kernel from its rows."""
    first, known = rows[0], {row.metric: row for row in rows if not math.isnan(row.value)}
    calls = known.pop("calls", None)
    if not calls or calls.value % 1:
        raise Unreadable(f"the kernel {first.kernel} has no row with its number of calls", first.line)
    units = {
        name: row.unit
        for name, row in known.items()
        if name not in METRICS and row.origin in ("imported", "estimated") and name != "sampled_call"
    }
    absent = [row for row in rows if row.metric not in known and row.note]
    kernel = Kernel(
        first.id,
        first.kernel,
        int(calls.value),
        calls.signature,
        _parse_shape(first.shape),
        metrics={
            name: Figure(row.value, "estimated" if row.origin == "estimated" else "imported")
            for name, row in known.items()
            if name in METRICS or name in units
        },
        missing={
            METRICS[row.metric].experiment: row.note for row in absent if row.metric in METRICS and not row.origin
        },
        stalls={
            name.removeprefix("stall_"): row.value
            for name, row in known.items()
            if name.startswith("stall_") and name not in units
        },
        notes=tuple(row.note for row in absent if row.metric == "note"),
        units=units,
        texts={row.metric: row.note for row in absent if row.origin == "imported"},
    )
    sampled = [known.get(f"sampled_{name}") for name in ("call", "time_share", "calls")]
    if all(sampled):
        call, share, alike = (row.value for row in sampled if row)
        kernel = replace(kernel, sampled=SampledCall(int(call), share, int(alike)))
    if first.verdict in get_args(Verdict) and kernel.notes:  # its sentence is the first note
        names: dict[Variant, str] = {"whole": "time_ns", **VARIANT_METRICS}
        times_ns = {variant: time_ns for variant, name in names.items() if (time_ns := kernel.value(name))}
        ablation = Ablation(cast(Verdict, first.verdict), kernel.notes[0], times_ns)
        kernel = replace(kernel, ablation=ablation, notes=kernel.notes[1:])
    return kernel


def _parse_shape(text: str) -> Shape | None:
    """Parse a launch shape such as `[(64, 2), 128] + 512 B shared`."""
    match = _SHAPE.fullmatch(text)
    if not match:
        return None
    grid, block = parse_dimensions(match[1]), parse_dimensions(match[2])
    shared_bytes = int((match[3] or "").replace(",", "") or 0)
    return Shape(grid, block, shared_bytes) if grid and block else None


FORMAT = LogFormat(("scope",), _recognise)
