"""Shares as bars: any ratios, the kinds of instruction that a kernel executes, and what its warps wait for."""

from collections.abc import Mapping

from rich.text import Text

from workbench.analysis.summary import KernelSummary
from workbench.analysis.summary.kernel import instruction_mix
from workbench.model.metrics import METRICS, MIX
from workbench.model.profile import Kernel
from workbench.report.components.shares import STALL_MEANINGS, share_bars, stall_shares
from workbench.report.formatting import format_metric
from workbench.ui.panels.summaries import about_summary
from workbench.ui.styles import QUIET, meter
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, explain_absence, format_metric_or_status


def gauges(kernel: Kernel, names: tuple[str, ...], width: int) -> list[Text]:
    """Draw a gauge for each of these ratios that the kernel has."""
    metrics_by_label = {METRICS[name].label: name for name in names if name in kernel.metrics}
    indent = max(map(len, metrics_by_label), default=0) + 1
    return [
        Text.assemble(
            label.ljust(indent),
            meter(kernel.value(name) or 0, width - indent - 7),
            (f"{format_metric(kernel, name):>7}", "bold"),
        )
        for label, name in metrics_by_label.items()
    ]


def mix_bars(metrics: Mapping[str, float], width: int) -> list[Text]:
    """Draw the instruction mix of a kernel or a line."""
    return share_bars(instruction_mix(metrics), width)


def _draw_mix(context: PanelContext, summary: KernelSummary) -> Drawing:
    lines = share_bars(summary.mix, context.width)
    if not lines:
        return Drawing(explain_absence(context, summary.kernel, "disassembly"))
    lines.append(Text())
    for name, words in ("address_share", "serve memory accesses"), ("int64_share", "are 64-bit integer work"):
        lines.append(Text(f"{format_metric_or_status(context.view, context.entry, name)} {words}", QUIET))
    return Drawing(lines, caption=f"{format_metric_or_status(context.view, context.entry, 'inst_per_warp')} a warp")


def _draw_stalls(context: PanelContext, summary: KernelSummary) -> Drawing:
    return Drawing(share_bars(stall_shares(summary), context.width), "a warp's cycles", "from Nsight Compute")


INSTRUCTION_MIX = PanelSpec(
    "Instruction mix",
    about_summary(_draw_mix),
    "The SASS instructions that ran, by kind. They are estimated from the SASS and from how often each "
    "part of the PTX ran. A small share can still be the limit, since an SM has few units for float64, transcendental "
    "and conversion instructions. Most integer work usually comes from indexing arrays.",
    (*(f"mix_{kind}" for kind in MIX), "address_share", "int64_share", "inst_per_warp"),
    inputs=lambda view, entry: entry.kernel,
)
STALLS = PanelSpec(
    "Stalls",
    about_summary(_draw_stalls),
    "How warps spent their cycles, from the hardware counters that --hardware reads. Waiting does no harm while other "
    "warps keep the SM issuing, so look here when the IPC is low. Nsight Compute's names for the states are:\n\n"
    + "\n".join(f"{state}: {meaning}" for state, meaning in STALL_MEANINGS.items()),
    inputs=lambda view, entry: entry.kernel and entry.kernel.stalls,
)
