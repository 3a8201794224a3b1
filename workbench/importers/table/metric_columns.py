"""Gives a table's columns the names of the metric table, where it has them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.importers.table.headings import folded, name_and_unit
from workbench.importers.table.numbers import NumberColumn, Values, as_ratios
from workbench.importers.table.wide import check_is_time
from workbench.model.metrics import ALIASES, METRICS, Metric

_MEASURES = ("ns", "ratio", "bytes", "bytes/s", "flop/s")
_COUNT = re.compile(r"(?:transactions|_count\w*|_issued|_executed|^inst_(?!.*(?:per_|overhead))\w+)$", re.IGNORECASE)
_LABELS = {folded(each.label): each.name for each in METRICS.values() if each.unit != "ns" and " " in each.label}
_SPELLINGS = {
    name: [
        {folded(part): factor for part, factor in ({each: 1} if isinstance(each, str) else each).items()}
        for each in (name, *ALIASES.get(name, ()), *(label for label, own in _LABELS.items() if own == name))
    ]
    for name in METRICS
}
_KNOWN = {part for spellings in _SPELLINGS.values() for spelling in spellings for part in spelling}


@dataclass
class FigureColumn:
    """One figure of every row. It may be gathered from several columns, each in its own unit."""

    name: str
    unit: str
    values: Values
    columns: list[NumberColumn] = field(default_factory=list)


def own_name(title: str) -> bool:
    """Whether the metric table has this title, under any name."""
    return folded(title) in _KNOWN or folded(name_and_unit(title)[0]) in _KNOWN


def named(columns: Sequence[NumberColumn], count: int) -> dict[str, FigureColumn]:
    """Those that the table lacks keep their names, as do the parts of a sum."""
    gathered: dict[str, dict[str, FigureColumn]] = {}
    for column in columns:
        name = column.cells.name
        if folded(name) not in _KNOWN and folded(name + column.cells.unit) in _KNOWN:  # as in footprint_bytes
            name += "_" + column.cells.unit
        units = gathered.setdefault(folded(name) if folded(name) in _KNOWN else name, {})
        unit = column.unit if not np.isnan(column.values).all() else next(iter(units), column.unit)
        if unit not in units:
            units[unit] = FigureColumn(name, unit, np.full(count, np.nan))
        rows = column.cells.held
        units[unit].values[rows] = np.where(np.isnan(column.values), units[unit].values[rows], column.values)
        units[unit].columns.append(column)
    found, used = [], set()
    for metric in METRICS.values():
        if options := list(_spelled(metric, gathered)):
            figures, source = next((each for each in options if not np.isnan(each[0].values).all()), options[0])
            found.append(figures)
            used.add(id(source))
    for units in gathered.values():
        for each in (each for each in units.values() if id(each) not in used):
            if each.name in METRICS or len([other for other in units.values() if id(other) not in used]) > 1:
                each.name += f" in {each.unit or 'no unit'}"
            each.unit = each.unit or ("count" if _COUNT.search(each.name) else "number")
            found.append(each)
    return {each.name: each for each in found}


def _spelled(
    metric: Metric, gathered: Mapping[str, Mapping[str, FigureColumn]]
) -> Iterator[tuple[FigureColumn, FigureColumn | None]]:
    """Each way in which the table gives this metric, with the figures that are then no longer needed."""
    for spelling in _SPELLINGS[metric.name]:
        if not spelling.keys() <= gathered.keys():
            continue
        if list(spelling.values()) == [1]:
            for each in gathered[min(spelling)].values():
                if (values := _converted(each, metric)) is not None:
                    yield FigureColumn(metric.name, metric.unit, values, each.columns), each
        else:
            parts = [(next(iter(gathered[name].values())), factor) for name, factor in spelling.items()]
            if all(part.unit != "ratio" for part, _ in parts):
                values = np.sum([part.values * factor for part, factor in parts], axis=0)
                yield FigureColumn(metric.name, metric.unit, values), None


def _converted(figures: FigureColumn, metric: Metric) -> Values | None:
    """None if they measure something else under one of its other names."""
    unit = metric.unit
    if unit == "ns" and figures.unit != "ratio":
        for column in figures.columns:
            check_is_time(column)
    is_bare = not figures.unit and unit in _MEASURES
    if not (figures.unit == unit or is_bare or (unit not in _MEASURES and figures.unit not in _MEASURES)):
        column = figures.columns[0]
        if folded(figures.name) == folded(metric.name) and (numbers := ~np.isnan(column.values)).any():
            raise column.cells.fault(
                numbers, f"which is not {'a' if unit in ('ratio', 'count', 'number') else 'in'} {unit}"
            )
        return None
    values = figures.values.copy()
    for column in map(NumberColumn.check, figures.columns):
        if unit == "ratio" and is_bare:
            values[column.cells.held] = as_ratios(column.cells, column.values, ~np.isnan(column.values))
    return values
