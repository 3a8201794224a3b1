"""What Nsight Compute's formats share: its launch statistics and device attributes are metrics like any other."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import numpy as np

from workbench.importers.records import CallTable, ImportedFile, Tool
from workbench.importers.table.headings import folded
from workbench.importers.table.launch_columns import axes, shape_of, with_resources
from workbench.importers.table.long import Pivot
from workbench.importers.table.metric_columns import own_name
from workbench.importers.table.numbers import NumberColumn, Values
from workbench.model.profile import DeviceInfo

TOOL = Tool("Nsight Compute", "ncu --csv --print-units base --set full --log-file kernels.csv PROGRAM")
OTHER_TABLES = "tables that are not of metrics"

_LAUNCH = {
    **dict.fromkeys(("registersperthread", "launchregistersperthread"), "registers"),
    **dict.fromkeys(("staticsharedmemoryperblock", "launchsharedmemperblockstatic"), "static"),
    **dict.fromkeys(("dynamicsharedmemoryperblock", "launchsharedmemperblockdynamic"), "dynamic"),
    **{name: role for role in ("grid", "block") for name in (f"{role}size", f"launch{role}size")},
    **{f"launch{role}dim{axis}": role + axis for role in ("grid", "block") for axis in "xyz"},
}
_LABEL_AND_NAME = re.compile(r"(?P<label>.+) \((?P<name>[^\s()_]+_[^\s()]+)\)")  # --print-metric-name label-name
_WITH_INSTANCES = re.compile(r"(\d[^()]*)\(.*\)")  # --print-metric-instances
_ATTRIBUTE = "deviceattribute"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DURATIONS = ("duration", "gputimeduration.sum")


def add_figure(pivot: Pivot, row: int, name: str, unit: str, values: list[str], line: int, section: str) -> None:
    """Add a metric of one launch. `values` is its value, or a summary's minimum, maximum and average."""
    if both := _LABEL_AND_NAME.fullmatch(name):
        name = both["name"] if own_name(both["name"]) else both["label"]
    if (aggregate := _WITH_INSTANCES.fullmatch(values[-1])) and own_name(name):
        values = [*values[:-1], aggregate[1]]
    pivot.add(row, name, unit, values[-1], line, section)
    if len(values) > 1 and (folded(name) in _DURATIONS or name.lower().startswith("gpu__time_")):
        pivot.add(row, "min_time_ns", unit, values[0], line, section)
        pivot.add(row, "max_time_ns", unit, values[1], line, section)


def note_date(run: ImportedFile, text: str) -> None:
    """Months are in English, whatever the locale."""
    if not run.date and (match := re.search(r"(\d{4})-(\w{3})-(\d\d) (\d\d:\d\d:\d\d)", text)):
        try:
            month = _MONTHS.index(match[2].lower()) + 1
            run.date = datetime.fromisoformat(f"{match[1]}-{month:02}-{match[3]}T{match[4]}").isoformat()
        except ValueError:
            return


def finish(run: ImportedFile, calls: CallTable | None) -> None:
    if not calls:
        return
    count, numbers = len(calls.which), dict[str, Values]()
    attributes: dict[str, NumberColumn] = {}
    for column in calls.columns:
        name = folded(column.cells.name)
        if role := _LAUNCH.get(name):
            values = numbers.setdefault(role, np.full(count, np.nan))
            values[column.cells.held] = column.values
        elif name.startswith(_ATTRIBUTE) or name in ("#sms", "launchsmcount"):
            attributes[name.removeprefix(_ATTRIBUTE)] = column
    launches = []
    for row, place in enumerate(calls.which):
        launch, own = calls.launches[place], {role: float(values[row]) for role, values in numbers.items()}
        launches.append(
            with_resources(launch._replace(shape=launch.shape or shape_of(axes(own, "grid"), axes(own, "block"))), own)
        )
        if launch.gpu not in run.devices:
            run.devices[launch.gpu] = _device(attributes, row)
    run.remarks = {
        after: remarks
        for place, after in zip(calls.which, launches, strict=True)
        if (remarks := run.remarks.get(calls.launches[place]))
    }
    columns = [column for column in calls.columns if not folded(column.cells.name).startswith(_ATTRIBUTE)]
    if len(columns) < len(calls.columns):
        run.left_out["the device's attributes"] = None
    if all(launch.shape for launch in launches):
        columns = [
            each for each in columns if not _LAUNCH.get(folded(each.cells.name), "").startswith(("grid", "block"))
        ]
    run.calls = replace(calls, launches=launches, which=np.arange(count), columns=columns)


def _device(attributes: Mapping[str, NumberColumn], row: int) -> DeviceInfo:
    def place(column: NumberColumn) -> int | None:
        return row if column.cells.rows is None else next(iter(np.flatnonzero(column.cells.rows == row).tolist()), None)

    def number(*names: str) -> int:
        found = (
            column.values[at]
            for name in names
            if (column := attributes.get(name)) and (at := place(column)) is not None
        )
        return next((int(value) for value in found if value < 2**53), 0)

    name = attributes.get("displayname")
    capability = number("computecapabilitymajor"), number("computecapabilityminor")
    return DeviceInfo(
        name.cells.words[at] if name and (at := place(name)) is not None else "",
        capability,
        number("multiprocessorcount", "#sms", "launchsmcount"),
        number("clockrate") // 1000,
        number("totalmemory"),
        number("l2cachesize"),
        2 * number("memoryclockrate") * 1000 * number("globalmemorybuswidth") / 8,
    )
