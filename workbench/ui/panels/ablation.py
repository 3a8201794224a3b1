"""Memory or math: the kernel timed whole and with parts removed, and the source lines that each part kept."""

from functools import partial

from rich.text import Text

from workbench.analysis.summary import KernelSummary
from workbench.model.profile import Ablation, LineFate, Verdict
from workbench.report.components.ablation import (
    KEPT_KEY,
    VARIANT_STYLES,
    gains_text,
    kept_cells,
    kept_sources,
    longest_time_ns,
    time_bars,
)
from workbench.report.formatting import bar, printable
from workbench.ui.panels.findings import draw_headline
from workbench.ui.panels.summaries import about_summary
from workbench.ui.styles import QUIET, VERDICT_STYLES, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec, explain_absence

_SKELETON_FROM = 12  # lines
_NUMBER_COLUMNS = 8


def _draw(context: PanelContext, summary: KernelSummary, *, with_lines: bool) -> Drawing:
    kernel, width = summary.kernel, context.width
    ablation = kernel.ablation
    if ablation is None:
        return Drawing(explain_absence(context, kernel, "ablation"))
    conclusion = wrap(ablation.sentence, width)
    if not ablation.doubled and (gains := gains_text(summary)):
        conclusion += wrap(Text.assemble(("Most to gain: ", QUIET), gains), width)
    lines: list[PanelLine] = []
    if ablation.doubled:
        lines += _draw_doubled(ablation, width)
    else:
        lines += _draw_bars(context, summary, with_lines or context.height >= _SKELETON_FROM)
    if lines and len(lines) + len(conclusion) < context.height:
        lines.append(Text())
    lines += conclusion
    for note in ablation.notes:
        lines += wrap(note, width, QUIET)
    if with_lines and ablation.doubled and {"memory", "math"} <= summary.ablation_times.keys():
        lines += [Text(), Text("With parts removed:", QUIET), *_draw_bars(context, summary, with_skeleton=True)]
    if not with_lines and not context.view.roomy and len(lines) < context.height:
        lines += draw_headline(context, context.height - len(lines))
    if with_lines and summary.kept_lines:
        lines += [Text(), *_draw_kept_lines(summary, width)]
    return Drawing(lines, ablation.verdict, f"{kernel.cache} cache" if kernel.cache else "")


def _draw_doubled(ablation: Ablation, width: int) -> list[Text]:
    """Draw what doing each kind of work twice added to the time. Atomics count as memory unless they are the limit."""
    added: dict[Verdict, float] = {kind: ablation.doubled.get(kind, 0) for kind in ("atomics", "memory", "math")}
    if ablation.verdict != "atomics":
        added["memory"] += added.pop("atomics")
    added = {kind: share for kind, share in added.items() if share or kind in ablation.doubled}  # else not timed
    cells, scale = width - 8 - _NUMBER_COLUMNS, max([1, *added.values()])
    bars = [
        Text.assemble(
            kind.ljust(8), (bar(share / scale, cells), VERDICT_STYLES[kind]), f"{share:+.0%}".rjust(_NUMBER_COLUMNS)
        )
        for kind, share in added.items()
    ]
    return [Text("Time added by doing it twice:", QUIET), *bars]


def _draw_bars(context: PanelContext, summary: KernelSummary, with_skeleton: bool) -> list[Text]:
    """Draw a bar for each variant, on one scale with any kernel that is shown beside this one."""
    compared = [
        KernelSummary(entry.kernel, entry.run.device) for entry in context.view.shown if entry.kernel and entry.run
    ]
    scale_ns = longest_time_ns(each.ablation_times for each in compared)
    label_width = 9 if with_skeleton else 7
    bars = time_bars(summary.ablation_times, scale_ns, context.width - label_width - _NUMBER_COLUMNS, _NUMBER_COLUMNS)
    if not with_skeleton:
        bars.pop("skeleton", None)
    return [Text.assemble(variant.ljust(label_width), drawn) for variant, drawn in bars.items()]


def _draw_kept_lines(summary: KernelSummary, width: int) -> list[PanelLine]:
    lines: list[PanelLine] = [*wrap(KEPT_KEY, width, QUIET)]
    headings = ("mem ", VARIANT_STYLES["memory"]), ("math ", VARIANT_STYLES["math"])
    for file, fates in summary.kept_lines.items():
        lines.append(Text.assemble(*headings, (printable(file), "bold")))
        for fate, source in zip(fates, kept_sources(fates, summary.code), strict=True):
            lines.append(partial(_draw_kept_line, fate, source))
    return lines


def _draw_kept_line(fate: LineFate, source: str) -> Text:
    in_memory, in_math = kept_cells(fate, brief=True)
    return Text.assemble(
        (f" {in_memory}  ", VARIANT_STYLES["memory"]),
        (f" {in_math:<2}", VARIANT_STYLES["math"]),
        (f"{fate.line.number:>4} ", QUIET),
        source,
    )


def _make_spec(with_lines: bool) -> PanelSpec:
    return PanelSpec(
        "Memory or math?",
        about_summary(partial(_draw, with_lines=with_lines)),
        "gpuwb rewrites the compiled kernel and times it with parts removed. If it is nearly as slow without its "
        "arithmetic, memory is the limit, and the other way round. The parts need not add up, because a GPU overlaps "
        "them. The skeleton is what both must keep: addresses, loop counters and barriers. The global bar is memory "
        "without shared memory.\n\n"
        "Some work cannot be removed, as when a loaded value decides an address or a branch. gpuwb then does each kind "
        "of work twice instead, and the bars show the time that this adds. Work that is the limit adds nearly 100%, "
        "and work that is hidden behind something else adds little.\n\n"
        "memory, math: that side takes clearly longer.\n"
        "atomics: threads queue to update the same addresses. Combine values within a warp or a block first.\n"
        "balanced: both take about as long, so speeding up one gains little.\n"
        "latency: too few threads, or too little overlap, to keep the GPU busy.\n"
        "launch: starting the grid takes most of the time.\n"
        "undecided: the experiment could not be trusted, for the reason given.\n\n"
        "Most to gain is the share of the time that would go if that side cost nothing. A cold cache is emptied before "
        "each launch; a warm one holds the kernel's data. The state used is the one nearer the program's own times.\n\n"
        "The Kernel page lists the source lines that each variant kept. L marks a load that stayed in the math "
        "variant, because an address or a branch depends on it.",
        ("time_ns", "memory_only_ns", "math_only_ns", "empty_launch_ns"),
        inputs=lambda view, entry: [other.kernel for other in view.shown],
    )


ABLATION, ABLATION_WITH_LINES = _make_spec(with_lines=False), _make_spec(with_lines=True)
