"""What only the figures of a typed table can show: columns that are mislabelled."""

import numpy as np

from workbench.importers.records import CallTable
from workbench.importers.table.metric_columns import named
from workbench.model.metrics import METRICS

_TIMES = ("total_time_ns", "mean_time_ns")
_FAR_APART = 1.5  # more than rounding explains


def check_figures(calls: CallTable) -> None:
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
