"""Gives a table's columns the names of the metric table, where it has them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.importers.table.headings import fold_name, name_and_unit
from workbench.importers.table.numbers import NumberColumn, Values, as_ratios
from workbench.importers.table.wide import check_is_time
from workbench.model.metrics import ALIASES, METRICS, Metric

_MEASURES = ("ns", "ratio", "bytes", "bytes/s", "flop/s")
_COUNT = re.compile(r"(?:transactions|_count\w*|_issued|_executed|^inst_(?!.*(?:per_|overhead))\w+)$", re.IGNORECASE)
_LABELS = {fold_name(each.label): each.name for each in METRICS.values() if each.unit != "ns" and " " in each.label}


def _list_spellings(name: str) -> list[dict[str, float]]:
    """List the ways in which a table may give a metric. Each is a sum of folded titles, with a factor for each."""
    labels = [label for label, own in _LABELS.items() if own == name]
    spellings = []
    for spelling in (name, *ALIASES.get(name, ()), *labels):
        parts = {spelling: 1} if isinstance(spelling, str) else spelling
        spellings.append({fold_name(part): float(factor) for part, factor in parts.items()})
    return spellings


_SPELLINGS = {name: _list_spellings(name) for name in METRICS}
_KNOWN = {part for spellings in _SPELLINGS.values() for spelling in spellings for part in spelling}


@dataclass
class FigureColumn:
    """One figure of every row. It may be gathered from several columns, each in its own unit."""

    name: str
    unit: str
    values: Values
    columns: list[NumberColumn] = field(default_factory=list)


def is_known_metric(title: str) -> bool:
    """Tell whether the metric table has this title, under any name."""
    return fold_name(title) in _KNOWN or fold_name(name_and_unit(title)[0]) in _KNOWN


def name_figures(columns: Sequence[NumberColumn], count: int) -> dict[str, FigureColumn]:
    """Gather a table's columns into figures, under the metric table's names.

    Those that the metric table lacks keep their own names, as do the parts of a sum.
    """
    gathered: dict[str, dict[str, FigureColumn]] = {}
    for column in columns:
        name = column.cells.name
        if fold_name(name) not in _KNOWN and fold_name(name + column.cells.unit) in _KNOWN:  # as in footprint_bytes
            name += "_" + column.cells.unit
        units = gathered.setdefault(fold_name(name) if fold_name(name) in _KNOWN else name, {})
        unit = column.unit if not np.isnan(column.values).all() else next(iter(units), column.unit)
        if unit not in units:
            units[unit] = FigureColumn(name, unit, np.full(count, np.nan))
        rows = column.cells.held
        units[unit].values[rows] = np.where(np.isnan(column.values), units[unit].values[rows], column.values)
        units[unit].columns.append(column)
    found, used = [], set()
    for metric in METRICS.values():
        if options := list(_find_spellings(metric, gathered)):
            figures, source = next((each for each in options if not np.isnan(each[0].values).all()), options[0])
            found.append(figures)
            used.add(id(source))
    for units in gathered.values():
        unused = [each for each in units.values() if id(each) not in used]
        for each in unused:
            if each.name in METRICS or len(unused) > 1:
                each.name += f" in {each.unit or 'no unit'}"
            each.unit = each.unit or ("count" if _COUNT.search(each.name) else "number")
            found.append(each)
    return {each.name: each for each in found}


def _find_spellings(
    metric: Metric, gathered: Mapping[str, Mapping[str, FigureColumn]]
) -> Iterator[tuple[FigureColumn, FigureColumn | None]]:
    """Yield each way in which the table gives this metric, with the figure that is then no longer needed."""
    for spelling in _SPELLINGS[metric.name]:
        if not spelling.keys() <= gathered.keys():
            continue
        if list(spelling.values()) == [1]:
            for each in gathered[min(spelling)].values():
                if (values := _convert_to_unit(each, metric)) is not None:
                    yield FigureColumn(metric.name, metric.unit, values, each.columns), each
        else:
            parts = [(next(iter(gathered[name].values())), factor) for name, factor in spelling.items()]
            if all(part.unit != "ratio" for part, _ in parts):
                values = np.sum([part.values * factor for part, factor in parts], axis=0)
                yield FigureColumn(metric.name, metric.unit, values), None


def _convert_to_unit(figures: FigureColumn, metric: Metric) -> Values | None:
    """Return a figure's values in a metric's unit, or None if it measures something else under one of its names."""
    unit = metric.unit
    if unit == "ns" and figures.unit != "ratio":
        for column in figures.columns:
            check_is_time(column)
    is_bare = not figures.unit and unit in _MEASURES
    if not (figures.unit == unit or is_bare or (unit not in _MEASURES and figures.unit not in _MEASURES)):
        column = figures.columns[0]
        if fold_name(figures.name) == fold_name(metric.name) and (numbers := ~np.isnan(column.values)).any():
            raise column.cells.fault(
                numbers, f"which is not {'a' if unit in ('ratio', 'count', 'number') else 'in'} {unit}"
            )
        return None
    values = figures.values.copy()
    for column in map(NumberColumn.check, figures.columns):
        if unit == "ratio" and is_bare:
            values[column.cells.held] = as_ratios(column.cells, column.values, ~np.isnan(column.values))
    return values
