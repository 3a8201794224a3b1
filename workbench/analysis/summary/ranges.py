"""A run's NVTX ranges, as groups of kernels."""

from dataclasses import dataclass

from workbench.analysis.program.weighting import time_shares
from workbench.model.profile import Run


@dataclass(frozen=True, eq=False)
class KernelPart:
    """One kernel's calls in one range."""

    index: int  # in `Run.kernels`
    calls: int
    mean_ns: float | None
    share: float | None


@dataclass(frozen=True)
class KernelGroup:
    """The calls that were launched in one range, or in none."""

    name: str  # the range's path, or ""
    count: int  # how often the range was entered
    parts: list[KernelPart]


def range_path(run: Run, position: int) -> str:
    """Name a range together with those round it, as in `step # / forward`."""
    names = []
    current: int | None = position
    while current is not None:
        names.append(run.ranges[current].name)
        current = run.ranges[current].parent
    return " / ".join(reversed(names))


def group_kernels(run: Run) -> list[KernelGroup]:
    """Group a run's calls by the innermost range that launched them. Those in no range come last.

    A kernel's share is of the steady time if the run has one. It is divided among its ranges by its time in each.
    """
    places = {kernel.id: index for index, kernel in enumerate(run.kernels)}
    shares = list(time_shares(run.kernels))
    if steady := run.steady:
        shares = [steady.kernels_ns.get(kernel.id, 0) / steady.time_ns for kernel in run.kernels]
    totals_ns = [kernel.value("total_time_ns") or 0 for kernel in run.kernels]
    calls_left, left_ns = [kernel.calls for kernel in run.kernels], list(totals_ns)

    def make_part(index: int, calls: int, time_ns: float) -> KernelPart:
        """Describe some of one kernel's calls."""
        if not totals_ns[index] or time_ns <= 0:
            return KernelPart(index, calls, run.kernels[index].value("time_ns"), None)
        share = shares[index]
        return KernelPart(index, calls, time_ns / calls, share and share * time_ns / totals_ns[index])

    groups = []
    for position, nvtx in enumerate(run.ranges):
        parts = []
        for kernel_id in sorted(nvtx.kernel_calls.keys() & places.keys()):
            index, calls, time_ns = places[kernel_id], nvtx.kernel_calls[kernel_id], nvtx.kernels_ns[kernel_id]
            calls_left[index] -= calls
            left_ns[index] -= time_ns
            parts.append(make_part(index, calls, time_ns))
        if parts:
            groups.append(KernelGroup(range_path(run, position), nvtx.count, parts))
    if parts := [make_part(index, calls, left_ns[index]) for index, calls in enumerate(calls_left) if calls > 0]:
        groups.append(KernelGroup("", 0, parts))
    return groups
