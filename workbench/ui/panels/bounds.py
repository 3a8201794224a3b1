"""Memory or math on the emulator: the least time that each side would need on the modelled GPU."""

from rich.text import Text

from workbench.analysis.kernel.derived import LIKELY_RATIO, likely_side
from workbench.model.profile import Kernel
from workbench.report.formatting import bar
from workbench.ui.panels.findings import headline
from workbench.ui.styles import QUIET, VERDICT_STYLES, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, absent, figure


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    view, width = subject.view, subject.width
    memory_ns, math_ns = kernel.value("memory_bound_ns"), kernel.value("math_bound_ns")
    if memory_ns is None or math_ns is None:
        return Drawing(absent(subject, kernel, "disassembly"))
    lines = [
        Text.assemble(
            side.ljust(7),
            (bar(bound_ns / (max(memory_ns, math_ns) or 1), width - 18), style),
            f"≥ {figure(view, subject.entry, f'{side}_bound_ns')}".rjust(11),
        )
        for side, bound_ns, style in (
            ("memory", memory_ns, VERDICT_STYLES["memory"]),
            ("math", math_ns, VERDICT_STYLES["math"]),
        )
    ]
    if side := likely_side(kernel):
        said = f"{side.capitalize()} is the likelier limit: its bound is at least {LIKELY_RATIO}× the other."
    else:
        said = "The bounds are too close to name a side."
    lines += [
        Text(),
        *wrap(said, width),
        *wrap("Only a GPU can measure the time, which may be far longer.", width, QUIET),
    ]
    if not view.roomy and not view.comparing and len(lines) < subject.height:
        lines += [headline(finding) for finding in view.findings[:1]]
    return Drawing(lines, f"likely {side}" if side else "", "estimated lower bounds")


BOUNDS = PanelSpec(
    "Memory or math?",
    about_kernel(_draw),
    "The emulator measures no time. From the bytes and instructions that it counts, gpuwb estimates the least time "
    "that each side would need if it had the whole modelled GPU to itself. A side is named only when its bound is at "
    "least twice the other's.\n\n"
    "A real launch also pays for starting its grid and for waiting, which is most of the time of a small one.",
    ("memory_bound_ns", "math_bound_ns"),
    inputs=lambda view, entry: entry.kernel,
)
