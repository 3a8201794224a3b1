"""Sets of time spans, and how much of other spans they cover."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Times = NDArray[np.int64]


class Spans(NamedTuple):
    """Spans in order, none of which touches another."""

    starts_ns: Times
    ends_ns: Times

    @classmethod
    def merge(cls, starts_ns: ArrayLike, ends_ns: ArrayLike) -> "Spans":
        """The union of any spans."""
        starts, ends = np.asarray(starts_ns, np.int64), np.asarray(ends_ns, np.int64)
        starts, ends = starts[ends > starts], ends[ends > starts]
        order = np.argsort(starts, kind="stable")
        starts, reached = starts[order], np.maximum.accumulate(ends[order])
        gaps = np.flatnonzero(starts[1:] > reached[:-1])
        return cls(np.concatenate([starts[:1], starts[gaps + 1]]), np.concatenate([reached[gaps], reached[-1:]]))

    @classmethod
    def union(cls, parts: Iterable["Spans"]) -> "Spans":
        """The time that any of several sets covers."""
        starts, ends = zip(cls.merge([], []), *parts, strict=True)
        return cls.merge(np.concatenate(starts), np.concatenate(ends))

    @property
    def total_ns(self) -> int:
        """The time that the spans cover."""
        return int((self.ends_ns - self.starts_ns).sum())

    def without(self, other: "Spans") -> "Spans":
        """The parts of these spans that the others do not cover."""
        edges = np.unique(np.concatenate([*self, *other]))
        starts, ends = edges[:-1], edges[1:]
        kept = (self.covered_ns(starts, ends) > 0) & (other.covered_ns(starts, ends) == 0)
        return Spans.merge(starts[kept], ends[kept])

    def elapsed_ns(self, times_ns: Times) -> Times:
        """For each time, how much of these spans lies before it."""
        if not len(self.starts_ns):
            return np.zeros(len(times_ns), np.int64)
        totals_ns = np.cumsum(self.ends_ns - self.starts_ns)
        latest = (np.searchsorted(self.starts_ns, times_ns, side="right") - 1).clip(0)
        left_ns = self.ends_ns[latest] - np.maximum(times_ns, self.starts_ns[latest])
        elapsed_ns: Times = totals_ns[latest] - left_ns.clip(0)
        return elapsed_ns

    def covered_ns(self, starts_ns: Times, ends_ns: Times) -> Times:
        """For each other span, how much of it these cover."""
        return self.elapsed_ns(ends_ns) - self.elapsed_ns(starts_ns)
