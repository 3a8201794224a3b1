"""Rows of a typed table that sum up the others. A kernel may be called `total`, so the figures must show it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.importers.records import LaunchColumns
from workbench.importers.table.numbers import Places, Values
from workbench.importers.timeline import copy_activity

TOTALS = "totals"  # a kind of row

RowMask = NDArray[np.bool_]

_SUM = (
    r"(?:grand |sub)?totals?(?: .*)?|overall|whole program|all(?: kernels)?|program|sum"
    r"|summe|gesamt|somme|suma|soma|somma|totale|totaal|итого|всего|合计|总计|合計|합계|"  # or no name at all
)
_MEAN = r"mean|average|avg\.?|mittelwert|durchschnitt|moyenne|media|média|promedio|среднее|平均|평균"
_SUMMARY_NAME = re.compile(
    rf"\W*(?:(?P<sum>{_SUM})|(?P<mean>{_MEAN})|(?P<weighted>weighted (?:{_MEAN})))\W*", re.IGNORECASE
)
_PLAIN_TOTAL = re.compile(r"total|overall|whole", re.IGNORECASE)
_WHOLE_PROGRAM = re.compile(r"overall|whole|program|weighted", re.IGNORECASE)
_ROUNDING = 0.01


def is_named_like_total(launch: LaunchColumns) -> bool:
    """Tell whether a row's name is a word for a sum or a mean, or is blank."""
    return bool(_SUMMARY_NAME.fullmatch(launch.name))


def find_totals(
    launches: Sequence[LaunchColumns],
    which: Places,
    times: Values | None,
    calls: Values | None,
    others: Iterable[Values],
) -> RowMask:
    """Tell for each launch whether it is named like a sum or a mean, and every row of it is one.

    `times` is judged, with `calls` if it is of one call. A row without a time is judged by the first of the `others`
    that it has. A row without any figure stays a kernel.
    """
    rows = _Rows(launches, which)
    agrees, judged = np.zeros(len(which), bool), ~rows.named
    if times is not None:
        agrees = rows.match(times)
        if calls is not None:
            agrees |= rows.match(times * calls)
        judged |= ~np.isnan(times)
    if not judged.all():
        for values in others:
            # A ratio's mean may be weighted by anything, so it can be known only to lie among the others.
            is_ratio_mean = rows.lie_within(values) & (rows.whole_program | (times is not None))
            agrees = np.where(judged, agrees, rows.match(values) | is_ratio_mean)
            judged |= ~np.isnan(values)
    return np.asarray(np.bincount(which, ~(agrees & rows.named), len(launches)) == 0)


class _Rows:
    """Compares each row that is named like a total with the rows that it could stand for."""

    def __init__(self, launches: Sequence[LaunchColumns], which: Places) -> None:
        def by_row(values: Sequence[object]) -> RowMask:
            return np.array(list(map(bool, values)))[which]

        matches = [_SUMMARY_NAME.fullmatch(launch.name) for launch in launches]
        self.named = by_row(matches)
        self._means = by_row([match and match.lastgroup != "sum" for match in matches])
        self._weighted = by_row([match and match.lastgroup == "weighted" for match in matches])
        self.whole_program = by_row([_WHOLE_PROGRAM.search(launch.name) for launch in launches])
        self._plain = by_row([_PLAIN_TOTAL.search(launch.name) for launch in launches])
        self._least = np.where(self._plain, 1, 2)  # rows; one that takes as long as a kernel called sum is no evidence
        self._kernels = by_row([not (launch.kind or copy_activity(launch.name)) for launch in launches]) & ~self.named
        runs = np.unique([str(launch.gpu) for launch in launches], return_inverse=True)[1][which]
        self._groupings = [np.zeros_like(which), runs]
        if self.named.sum() > 1:  # a subtotal closes the rows above it
            self._groupings.append(np.cumsum(self.named) - self.named)

    def match(self, values: Values) -> RowMask:
        """Tell whether each value is the sum of some rows' values, or their mean if it is named so."""
        found = self._weighted & self.lie_within(values)
        # A total may count the copies too, and a kernel that is called sum, or even total.
        for candidates in self._kernels, ~self.named, ~(self.named & self._plain), np.ones_like(self.named):
            members = candidates & ~np.isnan(values)
            own = np.where(members, values, 0)
            for groups in self._groupings:
                counts = np.bincount(groups, members)[groups] - members
                sums = np.bincount(groups, own)[groups] - own
                expected = sums / np.where(self._means, counts.clip(1), 1)
                found |= (counts >= self._least) & (abs(values - expected) <= _ROUNDING * expected)
        return found

    def lie_within(self, values: Values) -> RowMask:
        """Tell whether each value lies between the kernels' least and greatest."""
        known = values[self._kernels & ~np.isnan(values)]
        return np.asarray((values >= known.min(initial=np.inf)) & (values <= known.max(initial=0)))
