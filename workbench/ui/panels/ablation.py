"""Memory or math: the kernel timed whole and with parts removed, and the Python lines that each part kept."""

import textwrap
from functools import partial

from rich.text import Text

from workbench.analysis.kernel.verdict import gains
from workbench.model.formatting import format_value
from workbench.model.profile import Ablation, Code, Kernel, LineFate, Variant
from workbench.report.formatting import bar, printable
from workbench.ui.panels.findings import headline
from workbench.ui.styles import QUIET, VERDICT_STYLES, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec, about_kernel, absent

_BARS: dict[Variant, str] = {
    "whole": "",
    "memory": VERDICT_STYLES["memory"],
    "global": VERDICT_STYLES["memory"],
    "math": VERDICT_STYLES["math"],
    "skeleton": QUIET,
    "empty": QUIET,
}


def _draw(subject: PanelContext, kernel: Kernel, *, full: bool) -> Drawing:
    ablation, width = kernel.ablation, subject.width
    if ablation is None:
        return Drawing(absent(subject, kernel, "ablation"))
    sentence = wrap(ablation.sentence, width)
    savings = _savings(ablation, width)
    lines: list[PanelLine] = [*_bars(subject, ablation, full or subject.height >= 12)]
    gap = [Text()] if len(lines) + len(sentence) + len(savings) + 1 <= subject.height else []
    lines += [*gap, *sentence, *savings] if lines else sentence
    for note in ablation.notes:
        lines += wrap(note, width, QUIET)
    if not full and not subject.view.roomy and len(lines) < subject.height:
        lines += [headline(finding) for finding in subject.view.findings[:1]]
    if full and ablation.lines:
        lines += [Text(), *_fates(ablation, subject.entry.code, width)]
    return Drawing(lines, ablation.verdict, f"{kernel.cache} cache" if kernel.cache else "")


def _bars(subject: PanelContext, ablation: Ablation, with_skeleton: bool) -> list[Text]:
    """Compared kernels share one scale."""
    shown = [entry.kernel.ablation for entry in subject.view.shown if entry.kernel and entry.kernel.ablation]
    longest_ns = max((time_ns for one in shown for time_ns in one.times_ns.values()), default=0) or 1
    label_width = 9 if with_skeleton else 7
    return [
        Text.assemble(
            variant.ljust(label_width),
            (bar(time_ns / longest_ns, subject.width - label_width - 8), style),
            f"{format_value(time_ns, 'ns'):>8}",
        )
        for variant, style in _BARS.items()
        if (time_ns := ablation.times_ns.get(variant)) is not None and (with_skeleton or variant != "skeleton")
    ]


def _savings(ablation: Ablation, width: int) -> list[Text]:
    parts = [Text.assemble(f"{side} ", (format_value(gain, "ratio"), "bold")) for side, gain in gains(ablation).items()]
    return wrap(Text.assemble(("Most to gain: ", QUIET), Text(", ").join(parts)), width) if parts else []


def _fates(ablation: Ablation, code: Code | None, width: int) -> list[PanelLine]:
    lines: list[PanelLine] = [*wrap("● kept  ◐ partly  · dropped  L real load", width, QUIET)]
    for file in dict.fromkeys(fate.line.file for fate in ablation.lines):
        fates = sorted((fate for fate in ablation.lines if fate.line.file == file), key=lambda fate: fate.line)
        source = code.sources.get(file, {}) if code else {}
        texts = [printable(source.get(fate.line.number, "").expandtabs(4).rstrip()) for fate in fates]
        lines.append(
            Text.assemble(
                ("mem ", VERDICT_STYLES["memory"]), ("math ", VERDICT_STYLES["math"]), (printable(file), "bold")
            )
        )
        lines += map(partial, [_fate] * len(fates), fates, textwrap.dedent("\n".join(texts)).split("\n"))
    return lines


def _fate(fate: LineFate, source: str) -> Text:
    def symbol(kept: int) -> str:
        return "·" if not kept else "●" if kept >= fate.instructions else "◐"

    return Text.assemble(
        (f" {symbol(fate.in_memory)}  ", VERDICT_STYLES["memory"]),
        (f" {symbol(fate.in_math)}{'L' if fate.real_loads else ' '}", VERDICT_STYLES["math"]),
        (f"{fate.line.number:>4} ", QUIET),
        source,
    )


def _topic(full: bool) -> PanelSpec:
    return PanelSpec(
        "Memory or math?",
        about_kernel(partial(_draw, full=full)),
        "gpuwb rewrites the compiled kernel and times it with parts removed. If it is nearly as slow without its "
        "arithmetic, memory is the limit, and the other way round. The parts need not add up, because a GPU overlaps "
        "them. The skeleton is what both must keep: addresses, loop counters and barriers. The global bar is memory "
        "without shared memory.\n\n"
        "memory, math: that side takes clearly longer.\n"
        "balanced: both take about as long, so speeding up one gains little.\n"
        "latency: too few threads, or too little overlap, to keep the GPU busy.\n"
        "launch: starting the grid takes most of the time.\n"
        "undecided: the experiment could not be trusted, for the reason given.\n\n"
        "Most to gain is the share of the time that would go if that side cost nothing. A cold cache is emptied before "
        "each launch; a warm one holds the kernel's data. The state used is the one nearer the program's own times.\n\n"
        "The Kernel page lists the Python lines that each variant kept. L marks a load that stayed in the math "
        "variant, because an address or a branch depends on it.",
        ("time_ns", "memory_only_ns", "math_only_ns", "empty_launch_ns"),
        inputs=lambda view, entry: [other.kernel for other in view.shown],
    )


ABLATION, ABLATION_WITH_LINES = _topic(full=False), _topic(full=True)
