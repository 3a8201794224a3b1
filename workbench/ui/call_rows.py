"""The rows of the Program page's table of calls: a run's kernels, grouped by NVTX range if it has any."""

from collections import Counter
from dataclasses import dataclass

from workbench.model.profile import Run
from workbench.report.components.wall_time import RankedKernels

NO_RANGE = "outside any range"


@dataclass(frozen=True)
class CallRow:
    """A kernel's calls in one range, or the heading of a range."""

    name: str
    depth: int
    calls: int  # or how often the range was entered
    time_ns: float  # on the GPU
    share: float | None
    kernel: int | None = None  # its position in `Run.kernels`; None for a heading
    partial: bool = False  # a kernel here has calls elsewhere too, so its share is divided by time


def list_call_rows(run: Run, ranked: RankedKernels) -> list[CallRow]:
    """List a run's kernels, largest first, under the ranges that launched them. Shares are of any steady time."""
    shares, order = list(ranked.shares), list(ranked.order)
    if steady := run.steady:
        shares = [steady.kernels_ns.get(kernel.id, 0) / (steady.time_ns or 1) for kernel in run.kernels]
        order.sort(key=lambda index: -(shares[index] or 0))
    totals_ns = [kernel.value("total_time_ns") or 0 for kernel in run.kernels]

    def make_row(index: int, depth: int, calls: int, time_ns: float) -> CallRow:
        share, partial = shares[index], calls < run.kernels[index].calls
        if partial and share:
            share *= time_ns / (totals_ns[index] or 1)
        return CallRow(ranked.name(index), depth, calls, time_ns, share, index, partial)

    # Each range's blocks of rows: one for each of its kernels, and one for each range inside it.
    blocks: dict[int | None, list[list[CallRow]]] = {}
    depths: list[int] = []
    for each in run.ranges:
        has_parent = each.parent is not None and 0 <= each.parent < len(depths)
        depths.append(depths[each.parent or 0] + 1 if has_parent else 0)
    calls_in_ranges, ns_in_ranges = Counter[int](), Counter[int]()
    for position in reversed(range(len(run.ranges))):  # a range comes after its parent
        nvtx, depth = run.ranges[position], depths[position]
        inside = blocks.pop(position, [])
        for kernel_id, time_ns in nvtx.kernels_ns.items():
            if (index := ranked.places.get(kernel_id)) is not None:
                calls = nvtx.kernel_calls.get(kernel_id, 0)
                inside.append([make_row(index, depth + 1, calls, time_ns)])
                calls_in_ranges[index] += calls
                ns_in_ranges[index] += time_ns
        if inside:
            blocks.setdefault(nvtx.parent if depth else None, []).append(_group(nvtx.name, depth, nvtx.count, inside))
    if not blocks:
        return [make_row(index, 0, run.kernels[index].calls, totals_ns[index]) for index in order]
    outside = [
        [make_row(index, 1, calls, max(totals_ns[index] - ns_in_ranges[index], 0))]
        for index in order
        if (calls := run.kernels[index].calls - calls_in_ranges[index]) > 0 or index not in calls_in_ranges
    ]
    groups = blocks[None]
    if outside:
        groups.append(_group(NO_RANGE, 0, 0, outside))
    return _join_blocks(groups)


def _group(name: str, depth: int, count: int, blocks: list[list[CallRow]]) -> list[CallRow]:
    """Put a heading with their sums above some blocks of rows."""
    firsts = [block[0] for block in blocks]
    time_ns, share = sum(row.time_ns for row in firsts), sum(row.share or 0 for row in firsts)
    heading = CallRow(name, depth, count, time_ns, share, partial=any(row.partial for row in firsts))
    return [heading, *_join_blocks(blocks)]


def _join_blocks(blocks: list[list[CallRow]]) -> list[CallRow]:
    """Join blocks of rows, the largest first."""
    ranked = sorted(blocks, key=lambda block: (block[0].share or 0, block[0].time_ns), reverse=True)
    return [row for block in ranked for row in block]
