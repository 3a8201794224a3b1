"""What to do first: host lines, copies and kernels in one list, ranked by their share of the steady running time."""

from dataclasses import dataclass
from typing import Literal

from workbench.model.profile import Line, Run

LEAST_SHARE = 0.02  # of the steady time: anything smaller is not worth listing


@dataclass(frozen=True)
class Priority:
    """One place where the time goes, and what to do about it."""

    kind: Literal["host", "copy", "kernel"]
    title: str  # a few words
    share: float  # of the steady running time
    time_ns: float  # in the whole steady state
    line: Line | None = None  # a host line, or the kernel's costliest line
    source: str = ""  # that line's text
    kernel_id: str | None = None
    evidence: str = ""
    advice: str = ""


def rank_priorities(run: Run) -> list[Priority]:
    """List where a run's steady time goes, largest first."""
    if not run.steady:
        return []
    whole_ns, found = run.steady.time_ns, []
    for host in run.host_lines:
        line, source = Line(host.file, host.line), run.host_source[host.file].get(host.line, "").strip()
        if host.copies:
            found.append(Priority("copy", "A copy in every step", host.cost_ns / whole_ns, host.cost_ns, line, source))
        else:
            title = "Host work while the GPU waits"
            found.append(Priority("host", title, host.cost_ns / whole_ns, host.cost_ns, line, source))
    for kernel in run.kernels:
        time_ns = run.steady.kernels_ns.get(kernel.id, 0)
        costliest = kernel.line_times[0].line if kernel.line_times else None
        found.append(Priority("kernel", kernel.name, time_ns / whole_ns, time_ns, costliest, kernel_id=kernel.id))
    return sorted((item for item in found if item.share >= LEAST_SHARE), key=lambda item: -item.share)
