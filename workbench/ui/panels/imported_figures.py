"""What stands in for gpuwb's own experiments when the figures come from another profiler's file."""

from rich.text import Text

from workbench.model.metrics import METRICS
from workbench.model.profile import Kernel
from workbench.report.facts import BUSY, shown
from workbench.ui.panels.ablation import ABLATION
from workbench.ui.panels.findings import described
from workbench.ui.panels.shares import gauges
from workbench.ui.styles import QUIET, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel

_TIMES = ("mean_time_ns", "min_time_ns", "max_time_ns", "total_time_ns")


def _draw_notes(subject: PanelContext) -> Drawing:
    run, kernel = subject.entry.run, subject.entry.kernel
    lines: list[Text] = []
    for note in (*(run.notes if run else ()), *(kernel.notes if kernel else ())):
        is_plain = note.startswith(("Command: ", "Left out", "Joined"))
        first, *rest = wrap(note, subject.width - 2, "" if is_plain else "yellow") or [Text()]
        lines += [Text.assemble(("· " if is_plain else "! ", QUIET), first), *(Text("  ") + line for line in rest)]
    return Drawing(lines or wrap("Every row was read, and there were no warnings.", subject.width, QUIET))


def _draw_limit(subject: PanelContext, kernel: Kernel) -> Drawing:
    if kernel.ablation:
        return ABLATION.draw(subject)
    lines = gauges(kernel, BUSY, subject.width)
    for finding in subject.entry.findings[: not subject.view.roomy]:
        lines += [Text()] * bool(lines) + described(finding, subject.width)
    lines = lines or wrap("The file does not say. Nsight Compute's do, and gpuwb run finds out.", subject.width, QUIET)
    return Drawing(lines, caption="shares of the GPU's peaks" * any(name in kernel.metrics for name in BUSY))


def _draw_times(subject: PanelContext, kernel: Kernel) -> Drawing:
    if "total_time_ns" not in kernel.metrics:
        return Drawing(wrap("The file gives this kernel no duration.", subject.width, QUIET))
    names = [name for name in (_TIMES if kernel.calls > 1 else _TIMES[:1]) if name in kernel.metrics]
    return Drawing(
        [Text.assemble(f"{METRICS[name].label:<14}", (f"{shown(kernel, name):>9}", "bold")) for name in names],
        f"{kernel.calls:,} call{'s' * (kernel.calls != 1)}",
    )


NOTES = PanelSpec(
    "About the file",
    _draw_notes,
    "These figures were imported from another profiler's file, and gpuwb measured none of them. Here are that "
    "profiler's own warnings and gpuwb's doubts, each after a !, and what was joined or left out. Copies, fills, API "
    "calls and NVTX ranges are not kernels, so they have no row.",
    inputs=lambda view, entry: (entry.run and entry.run.notes, entry.kernel and entry.kernel.notes),
)
LIMIT = PanelSpec(
    "Memory or math?",
    about_kernel(_draw_limit),
    "gpuwb cannot run an imported kernel, so it cannot time it with parts removed. Nsight Compute gives a hint: how "
    "near the memory system and the SMs came to their peaks. One that is at 60% or more is probably the limit. If both "
    "are low, the kernel mostly waits. Below the bars is what the other figures suggest.",
    BUSY,
    inputs=lambda view, entry: (entry.kernel, view.roomy),
)
TIMES = PanelSpec(
    "Times",
    about_kernel(_draw_times),
    "The times that the other profiler recorded. Nsight Compute's are of replays, by default with emptied caches and "
    "fixed clocks, so they can differ from those of the program's own run.",
    _TIMES,
    inputs=lambda view, entry: entry.kernel,
)
