"""Which call a kernel's figures come from, and how they changed when it was run again."""

from rich.text import Text

from workbench.model.formatting import format_value
from workbench.model.profile import Kernel
from workbench.report.facts import replayed
from workbench.report.formatting import format_shape
from workbench.ui.styles import ACCENT, QUIET, wrap
from workbench.ui.widgets.panel import PanelContext, no_replay


def is_typical(kernel: Kernel) -> bool:
    """Whether the call that was replayed stands for them all."""
    return kernel.sampled is not None and kernel.sampled.calls >= kernel.calls


def replay_remark(kernel: Kernel) -> str:
    """In a few words."""
    if reason := no_replay(kernel):
        return f"no replay: {reason}"
    return f"call {kernel.sampled.call:,} of {kernel.calls:,} replayed" if kernel.sampled and kernel.calls > 1 else ""


def replay_lines(subject: PanelContext, kernel: Kernel) -> list[Text]:
    if reason := no_replay(kernel):
        return wrap(f"No replay: {reason}.", subject.width, "yellow")
    if not (subject.entry.run and (which := replayed(kernel, subject.entry.run.device))):
        return []
    return wrap(f"Replayed {which}.", subject.width, QUIET if is_typical(kernel) else "yellow")


def change_lines(subject: PanelContext, kernel: Kernel) -> list[Text]:
    view, entry = subject.view, subject.entry
    if not (rerun := view.rerun(entry)) or view.arriving(entry, "counting"):
        return []
    lines = [Text("Against the previous run", f"bold {ACCENT}")]
    if not (earlier := rerun.earlier.get(kernel.id)):
        lack = (
            "no kernel of this name and these types" if rerun.is_new(kernel) else "other launch shapes of this kernel"
        )
        return lines + wrap(f"It had {lack}.", subject.width, QUIET)
    for quantity in rerun.quantities:
        if found := rerun.difference(kernel, quantity):
            values = (format_value(one, "ns" if quantity == "time" else "count") for one in (found.before, found.after))
            both = " → ".join("~" * (found.estimated and quantity != "time") + value for value in values)
            said = Text.assemble(f"{quantity} {both} ", (found.brief, found.style), (f" {found.basis}", QUIET))
            lines += wrap(said, subject.width)
    for name, before, after in zip(_facts(kernel), _facts(earlier).values(), _facts(kernel).values(), strict=True):
        lines += wrap(f"{name} {before} → {after}", subject.width) if before != after else []
    return lines


def _facts(kernel: Kernel) -> dict[str, object]:
    registers = kernel.resources and kernel.resources.registers
    return {"launch": format_shape(kernel.shape), "calls": f"{kernel.calls:,}", "registers": registers}
