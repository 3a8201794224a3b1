"""The rows of the Program page's table of calls: a run's kernels, grouped by NVTX range if it has any."""

from dataclasses import dataclass

from workbench.analysis.summary.ranges import KernelPart, group_kernels
from workbench.report.components.wall_time import RankedKernels

_NO_RANGE = "outside any range"


@dataclass(frozen=True)
class CallRow:
    """A kernel's calls in one range, or the heading of a range."""

    name: str
    calls: int  # or how often the range was entered
    time_ns: float  # on the GPU
    share: float | None
    kernel: int | None = None  # its position in `Run.kernels`; None for a heading
    partial: bool = False  # a kernel here has calls elsewhere too, so its share is divided by time


def list_call_rows(ranked: RankedKernels) -> list[CallRow]:
    """List a run's kernels, largest first, under the ranges that launched them. Shares are of any steady time."""
    run = ranked.run
    if not (run.steady or run.ranges):
        return [_make_whole_row(ranked, index, ranked.shares[index]) for index in ranked.order]
    groups = group_kernels(run)
    blocks = []
    for group in groups:
        rows = sorted((_make_part_row(ranked, part) for part in group.parts), key=_measure_row, reverse=True)
        time_ns, share = sum(row.time_ns for row in rows), sum(row.share or 0 for row in rows)
        partial = any(row.partial for row in rows)
        blocks.append([CallRow(group.name or _NO_RANGE, group.count, time_ns, share, partial=partial), *rows])
    blocks.sort(key=lambda block: _measure_row(block[0]), reverse=True)
    has_ranges = any(group.name for group in groups)
    table = [row for block in blocks for row in block if has_ranges or row.kernel is not None]
    listed = {row.kernel for row in table}
    return table + [_make_whole_row(ranked, index, None) for index in ranked.order if index not in listed]


def _make_whole_row(ranked: RankedKernels, index: int, share: float | None) -> CallRow:
    """Make the row of all a kernel's calls."""
    kernel = ranked.run.kernels[index]
    return CallRow(ranked.name(index), kernel.calls, kernel.value("total_time_ns") or 0, share, index)


def _make_part_row(ranked: RankedKernels, part: KernelPart) -> CallRow:
    """Make the row of a kernel's calls in one range."""
    partial = part.calls < ranked.run.kernels[part.index].calls
    time_ns = (part.mean_ns or 0) * part.calls
    return CallRow(ranked.name(part.index), part.calls, time_ns, part.share, part.index, partial)


def _measure_row(row: CallRow) -> tuple[float, float]:
    """Return what rows are ranked by."""
    return row.share or 0, row.time_ns
