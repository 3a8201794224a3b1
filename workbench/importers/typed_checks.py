"""What only the figures of a typed table can show: rows that sum up the others, and columns that are mislabelled."""

import re
from dataclasses import replace

import numpy as np

from workbench.importers.naming import named
from workbench.importers.records import Calls
from workbench.importers.wide import TOTALS
from workbench.model.metrics import METRICS

# Any of these could be a kernel's name too.
_SUM = r"all(?: kernels)?|program|sum|summe|gesamt|somme|suma|soma|somma|totale|totaal|итого|всего|合计|总计|合計|합계"
_MEAN = r"mean|average|avg\.?|mittelwert|durchschnitt|moyenne|media|média|promedio|среднее|平均|평균"
_SUMMING = re.compile(rf"\W*(?:({_SUM})|{_MEAN})\W*", re.IGNORECASE)
_TIMES = ("total_time_ns", "mean_time_ns")
_ROUNDING = 0.01
_FAR_APART = 1.5  # more than rounding explains


def without_totals(calls: Calls) -> Calls:
    """A row with a name such as Sum or Average is one if its first figure agrees, or if it alone has no time."""
    matches = {at: match for at, launch in enumerate(calls.launches) if (match := _SUMMING.fullmatch(launch.name))}
    others = np.array([not launch.kind and at not in matches for at, launch in enumerate(calls.launches)])[calls.which]
    if not matches or others.sum() < 2:
        return calls
    launches, columns = list(calls.launches), sorted(calls.columns, key=lambda each: each.cells.name not in _TIMES)
    for at, match in matches.items():
        row, *more = np.flatnonzero(calls.which == at)
        for column in () if more else columns:
            own, rest = column.values[row], column.values[others]
            if np.isnan(own) and (column.cells.name not in _TIMES or np.isnan(rest).any()):
                continue
            expected = np.nansum(rest) / (1 if match[1] else max(1, np.isfinite(rest).sum()))
            if not abs(own - expected) > _ROUNDING * expected:
                launches[at] = launches[at]._replace(kind=TOTALS)
            break
    return replace(calls, launches=launches)


def check_figures(calls: Calls) -> None:
    figures = named(calls.columns, len(calls.which))
    kernels = np.array([not launch.kind for launch in calls.launches])[calls.which]
    if figures.keys() >= set(_TIMES):
        totals_ns, means_ns = (figures[name].values for name in _TIMES)
        sums_ns = means_ns * (1 if calls.counts is None else calls.counts)
        apart = np.maximum(totals_ns, sums_ns) > _FAR_APART * np.minimum(totals_ns, sums_ns)
        if (odd := kernels & apart & (means_ns > 0)).any():
            advice = "Add a column of calls" if calls.counts is None else "Correct or remove one of them"
            raise figures[_TIMES[1]].columns[0].cells.fault(odd, f"which is not its total over its calls. {advice}")
    for name, each in figures.items():
        for column in each.columns if name in METRICS and name.endswith(("efficiency", "occupancy")) else ():
            some = kernels & (column.values > 0)
            if column.cells.unit and b"%" not in column.cells.text and some.any() and column.values[some].max() <= 0.01:
                cause = "which is ambiguous: a fraction, or a percentage as its title says. Write % after each"
                raise column.cells.fault(some, cause)
