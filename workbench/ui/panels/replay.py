"""Which call a kernel's figures come from, and how they changed when it was run again."""

from rich.text import Text

from workbench.model.formatting import format_value
from workbench.model.profile import Kernel
from workbench.report.facts import describe_replayed_call
from workbench.report.formatting import format_shape
from workbench.ui.styles import ACCENT, QUIET, wrap
from workbench.ui.widgets.panel import PanelContext, explain_no_replay


def is_typical(kernel: Kernel) -> bool:
    """Say whether the call that was replayed stands for them all."""
    return kernel.sampled is not None and kernel.sampled.calls >= kernel.calls


def replay_remark(kernel: Kernel) -> str:
    """Say in a few words which call was replayed, or why none was."""
    if reason := explain_no_replay(kernel):
        return f"no replay: {reason}"
    return f"call {kernel.sampled.call:,} of {kernel.calls:,} replayed" if kernel.sampled and kernel.calls > 1 else ""


def replay_lines(context: PanelContext, kernel: Kernel) -> list[Text]:
    """Say in a sentence which call was replayed, or why none was."""
    if reason := explain_no_replay(kernel):
        return wrap(f"No replay: {reason}.", context.width, "yellow")
    which = describe_replayed_call(kernel, context.entry.run.device) if context.entry.run else ""
    if not which:
        return []
    return wrap(f"Replayed {which}.", context.width, QUIET if is_typical(kernel) else "yellow")


def change_lines(context: PanelContext, kernel: Kernel) -> list[Text]:
    """Describe how a kernel changed from the previous run, if there was one."""
    view, entry = context.view, context.entry
    if not (rerun := view.rerun(entry)) or view.is_pending(entry, "counting"):
        return []
    lines = [Text("Against the previous run", f"bold {ACCENT}")]
    if not (earlier := rerun.earlier.get(kernel.id)):
        lack = (
            "no kernel of this name and these types" if rerun.is_new(kernel) else "other launch shapes of this kernel"
        )
        return lines + wrap(f"It had {lack}.", context.width, QUIET)
    for quantity in rerun.quantities:
        if found := rerun.difference(kernel, quantity):
            values = (format_value(one, "ns" if quantity == "time" else "count") for one in (found.before, found.after))
            mark = "~" if found.estimated and quantity != "time" else ""
            both = " → ".join(mark + value for value in values)
            said = Text.assemble(f"{quantity} {both} ", (found.brief, found.style), (f" {found.basis}", QUIET))
            lines += wrap(said, context.width)
    for name, before, after in zip(_facts(kernel), _facts(earlier).values(), _facts(kernel).values(), strict=True):
        if before != after:
            lines += wrap(f"{name} {before} → {after}", context.width)
    return lines


def _facts(kernel: Kernel) -> dict[str, object]:
    registers = kernel.resources and kernel.resources.registers
    return {"launch": format_shape(kernel.shape), "calls": f"{kernel.calls:,}", "registers": registers}
