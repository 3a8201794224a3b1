"""Shares as bars: any ratios, the kinds of instruction that a kernel executes, and what its warps wait for."""

from collections.abc import Mapping

from rich.text import Text

from workbench.model.formatting import format_figure
from workbench.model.metrics import METRICS, MIX
from workbench.model.profile import Figure, Kernel, Origin
from workbench.report.facts import STALLS as STATES
from workbench.report.facts import shown
from workbench.report.formatting import bar
from workbench.ui.styles import ACCENT, QUIET, fit, meter
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, absent, figure


def _bars(shares: Mapping[str, float], origin: Origin, width: int) -> list[Text]:
    ranked = sorted((item for item in shares.items() if item[1]), key=lambda item: -item[1])
    label_width = min(max((len(label) for label, _ in ranked), default=0), width - 8)
    return [
        Text.assemble(
            fit(label, label_width),
            (f"{format_figure(Figure(share, origin), 'ratio'):>7} ", "bold"),
            (bar(share / ranked[0][1], width - label_width - 8), ACCENT),
        )
        for label, share in ranked
    ]


def gauges(kernel: Kernel, names: tuple[str, ...], width: int) -> list[Text]:
    """For those of these ratios that the kernel has."""
    known = {METRICS[name].label: name for name in names if name in kernel.metrics}
    indent = max(map(len, known), default=0) + 1
    return [
        Text.assemble(
            label.ljust(indent),
            meter(kernel.value(name) or 0, width - indent - 7),
            (f"{shown(kernel, name):>7}", "bold"),
        )
        for label, name in known.items()
    ]


def mix_bars(metrics: Mapping[str, float], width: int) -> list[Text]:
    return _bars({kind: metrics.get(f"mix_{kind}", 0) for kind in MIX}, "estimated", width)


def _draw_mix(subject: PanelContext, kernel: Kernel) -> Drawing:
    lines = mix_bars({name: known.value for name, known in kernel.metrics.items()}, subject.width)
    if not lines:
        return Drawing(absent(subject, kernel, "disassembly"))
    lines.append(Text())
    for name, words in ("address_share", "serve memory accesses"), ("int64_share", "are 64-bit integer work"):
        lines.append(Text(f"{figure(subject.view, subject.entry, name)} {words}", QUIET))
    return Drawing(lines, caption=f"{figure(subject.view, subject.entry, 'inst_per_warp')} a warp")


def _draw_stalls(subject: PanelContext, kernel: Kernel) -> Drawing:
    shares = {STATES.get(state, state): share for state, share in kernel.stalls.items()}
    return Drawing(_bars(shares, "hardware", subject.width), "a warp's cycles", "from Nsight Compute")


INSTRUCTION_MIX = PanelSpec(
    "Instruction mix",
    about_kernel(_draw_mix),
    "The machine instructions that ran, by kind. They are estimated from the machine code and from how often each "
    "part of the PTX ran. A small share can still be the limit, since an SM has few units for float64, transcendental "
    "and conversion instructions. Most integer work usually comes from indexing arrays.",
    (*(f"mix_{kind}" for kind in MIX), "address_share", "int64_share", "inst_per_warp"),
    inputs=lambda view, entry: entry.kernel,
)
STALLS = PanelSpec(
    "Stalls",
    about_kernel(_draw_stalls),
    "How warps spent their cycles, from the hardware counters that --hardware reads. Waiting does no harm while other "
    "warps keep the SM issuing, so look here when the IPC is low. Nsight Compute's names for the states are:\n\n"
    + "\n".join(f"{state}: {meaning}" for state, meaning in STATES.items()),
    inputs=lambda view, entry: entry.kernel and entry.kernel.stalls,
)
