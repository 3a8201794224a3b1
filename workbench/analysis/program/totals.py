"""What the whole-program figures need from all of a run's events. NumPy is imported here."""

import functools
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.program.overlap import covered_ns, split_at_idle
from workbench.model.timeline import HOST, is_kernel

LAUNCH_WAIT_NS = 200_000  # after a longer wait, the host was doing more than launching the next kernel
QUEUED_NS = 2000  # the GPU itself can leave this long between kernels that were already queued

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class TimelineTotals:
    """Sums over all of a run's events."""

    covered_ns: dict[str, int]  # by kernel id, if anything overlaps: the time in which one of its calls ran
    work_ns: int  # in which a kernel or a copy ran
    overlap_ns: int  # by which their durations add up to more than that
    streams_ns: tuple[int, ...]  # each stream's kernel time, largest first
    launches: int
    waits: int  # launches before which the GPU had run out of work, briefly
    waits_ns: int


@functools.lru_cache(maxsize=64)
def total_events(chunks: tuple[bytes, ...]) -> TimelineTotals:
    """Add up a timeline's work, overlap and launch waits, a stretch at a time."""
    by_kernel: Counter[str] = Counter()
    by_stream: Counter[int] = Counter()
    work_ns = overlap_ns = launches = waits = waits_ns = 0
    reached_ns = -LAUNCH_WAIT_NS
    for events in split_at_idle(chunks):
        starts, durations, what, streams = (events[name] for name in ("start_ns", "duration_ns", "what", "stream"))
        on_gpu, kernels = streams != HOST, is_kernel(what)
        covered = covered_ns(starts[on_gpu], durations[on_gpu])
        work_ns += covered
        overlap_ns += int(durations[on_gpu].sum()) - covered
        ends = np.maximum.accumulate(starts + durations)
        gaps, reached_ns = starts - np.append(reached_ns, ends[:-1]), ends[-1]
        brief = gaps[kernels & (gaps > QUEUED_NS) & (gaps < LAUNCH_WAIT_NS)]
        launches += int(kernels.sum())
        waits += len(brief)
        waits_ns += int(brief.sum())
        time_by_stream = np.bincount(streams[kernels].clip(0), durations[kernels]).astype(int)
        by_stream.update(dict(enumerate(time_by_stream.tolist())))
        rows = what >= 0
        by_kernel.update(_covered_by_kernel(starts[rows], durations[rows], what[rows]))
    streams_ns = tuple(sorted(filter(None, by_stream.values()), reverse=True))
    return TimelineTotals(
        dict(by_kernel) if overlap_ns else {}, work_ns, overlap_ns, streams_ns, launches, waits, waits_ns
    )


def group_indices(keys: NDArray[np.int32]) -> dict[int, NDArray[np.intp]]:
    """Map each distinct key to its indices, in order."""
    if not len(keys):
        return {}
    order = np.argsort(keys.astype(np.int16) if keys.max() < 2**15 else keys, kind="stable")  # 16 bits sort by radix
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return {int(keys[group[0]]): group for group in groups}


def _covered_by_kernel(starts: Numbers, durations: Numbers, what: NDArray[np.int32]) -> dict[str, int]:
    if covered_ns(starts, durations) == durations.sum():  # nothing overlaps, and there may be thousands of kernels
        totals_ns = np.bincount(what, durations)
        return {str(kernel): int(totals_ns[kernel]) for kernel in np.flatnonzero(totals_ns)}
    return {str(kernel): covered_ns(starts[calls], durations[calls]) for kernel, calls in group_indices(what).items()}
