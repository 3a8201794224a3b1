"""The changes that have been tried on a kernel without editing its source."""

from rich.text import Text

from workbench.analysis.kernel.what_if import describe_change, time_ratio
from workbench.model.formatting import format_value
from workbench.model.profile import Kernel, WhatIf
from workbench.report.facts import what_if_result
from workbench.report.formatting import printable
from workbench.ui.styles import QUIET, wrap
from workbench.ui.widgets.panel import (
    Drawing,
    PanelContext,
    PanelSpec,
    about_kernel,
    explain_no_rebuild,
    format_metric_or_status,
)

_ROOMY = 8  # lines


def _result_style(what_if: WhatIf) -> str:
    """Return green for faster, and yellow for slower or refused."""
    ratio = time_ratio(what_if) or 1
    if what_if.refusal or ratio > 1:
        return "yellow"
    return "green" if ratio < 1 else ""


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    view, width = context.view, context.width
    lines: list[Text] = []
    if kernel.what_ifs and kernel.resources:
        occupancy = format_metric_or_status(view, context.entry, "theoretical_occupancy")
        lines += wrap(f"as it is: {kernel.resources.registers} registers, occupancy {occupancy}", width, QUIET)
    for what_if in kernel.what_ifs:
        result = printable(what_if_result(what_if, kernel.resources))
        lines += wrap(
            Text.assemble((f"{describe_change(what_if.change)}: ", "bold"), (result, _result_style(what_if))), width
        )
        if what_if.before and what_if.after and context.height >= _ROOMY:
            before, after = (format_value(timing.median_ns, "ns") for timing in (what_if.before, what_if.after))
            lines.append(Text(f"  {before} → {after}", QUIET))
    if reason := kernel.missing.get("what-if"):
        lines += wrap(f"A change could not be tried: {reason}", width, "yellow")
    if context.entry.imported:
        if_none, caption = "An imported kernel cannot be rebuilt.", ""
    elif view.status.recording:
        if_none, caption = "None was recorded.", "as recorded"
    elif reason := explain_no_rebuild(kernel):
        if_none, caption = reason, ""
    else:
        if_none, caption = "t tries a register cap, or more L1 or shared memory.", "t tries a change"
    return Drawing(lines or wrap(if_none, width, QUIET), "no times on the emulator" if view.emulated else "", caption)


WHAT_IF = PanelSpec(
    "What if",
    about_kernel(_draw),
    "t rebuilds the kernel with one change, and times it interleaved with the unchanged kernel. Your source is not "
    "edited. A difference that the timings cannot tell from noise is given as no change.\n\n"
    "A cap on registers lets more warps fit on an SM, but what no longer fits is spilled to slow memory. In Numba it "
    "is cuda.jit(max_registers=N). The L1 cache and shared memory divide one fast memory between them, and a "
    "preference asks the driver to favour one.\n\n"
    "The emulator gives a cap's registers, spills and occupancy, but no time. A recording shows only the changes that "
    "were tried when it was made.",
    inputs=lambda view, entry: entry.kernel and (entry.kernel.what_ifs, entry.kernel.missing, entry.kernel.resources),
)
