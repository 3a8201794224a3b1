"""Whole-program figures over the selected run or the marked kernels."""

from collections.abc import Iterator, Sequence
from functools import partial

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.program.weighting import (
    SHARED_TIME,
    Contribution,
    ProgramFigures,
    Weight,
)
from workbench.analysis.summary import ProgramSummary
from workbench.model.formatting import format_value
from workbench.model.profile import Kernel, Run
from workbench.report.components.program import (
    WEIGHT_NAMES,
    describe_coverage,
    describe_excess,
    describe_gaps,
    format_program_figure,
    format_term,
    verdict_shares,
)
from workbench.report.formatting import bar, join_present, printable
from workbench.report.names import name_suffixes
from workbench.ui.styles import ACCENT, QUIET, VERDICT_STYLES, fit, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec

_HEADLINES = (
    *("gld_efficiency", "theoretical_occupancy", "achieved_occupancy", "gst_efficiency"),
    *("warp_execution_efficiency", "peak_bandwidth_share", "peak_ipc_share"),
)
_BRIEF_BELOW = 10  # lines
_NAME_WIDTH = 46


def _draw(context: PanelContext) -> Drawing:
    view = context.view
    if not view.program:
        return Drawing(wrap("No kernels yet.", context.width, QUIET))
    scope = f"{len(view.program)} marked" if view.marked else "this run"
    if len({entry.source for entry in view.marked}) > 1:
        scope += ", mixed devices"
    summary = ProgramSummary(view.program, view.weight)
    leading, others = _list_ratios(summary)
    span = "" if view.marked else _describe_span(view.selected.run)
    if context.height < _BRIEF_BELOW:
        return _draw_brief(context, summary, leading, scope, span)
    return Drawing(_draw_details(context, summary, leading, others, span), scope, "w changes the weight")


def _list_ratios(summary: ProgramSummary) -> tuple[list[str], list[str]]:
    """List the ratios that lead the panel, and the others. Every kernel has calls, so that weight finds them all."""
    figures = summary.weighted_by("calls").figures
    ratios = [name for name, figure in figures.items() if figure.weight and not name.endswith("_per_s")]
    leading = [name for name in _HEADLINES if name in ratios] or ratios[: len(_HEADLINES)]
    return leading, [name for name in ratios if name not in leading]


def _draw_brief(context: PanelContext, summary: ProgramSummary, ratios: list[str], scope: str, span: str) -> Drawing:
    """Draw as many of the leading ratios as fit above the verdicts."""
    program = summary.chosen
    if not ratios and context.entry.imported:
        message = "The file has no ratios to weight."
        if "total_time_ns" in program.figures:
            message = f"The kernels took {format_program_figure(program, 'total_time_ns')}. {message}"
        return Drawing(wrap(message, context.width), scope, "i details")
    verdicts = _draw_verdicts(summary, context.width)
    room = max(context.height - 1 - len(verdicts), 1)
    excess = describe_excess(summary, "gld_efficiency", brief=True)
    if excess and room > 2:
        ratios = ratios[: room - 1]
        table = _draw_weights(context, summary, ratios, with_excess=ratios[:1])
        remark = span
    else:
        ratios = ratios[:room]
        table = _draw_weights(context, summary, ratios)
        remark = excess or span
    if figures := [program.figures[name] for name in ratios if name in program.figures]:
        remark = describe_coverage(min(figures, key=lambda figure: figure.coverage)) or remark
    return Drawing([*table, *verdicts], scope, join_present(remark, "i details", separator=" · "))


def _draw_details(
    context: PanelContext, summary: ProgramSummary, leading: list[str], others: list[str], span: str
) -> list[PanelLine]:
    """Draw every ratio with its terms, the kernels' shares of the time, and the totals."""
    program, kernels, width = summary.chosen, summary.kernels, context.width
    names = _name_kernels(context.view)
    longest = min(max(map(cell_len, names)) + 1, _NAME_WIDTH)

    def draw_ratios(ratios: list[str], with_excess: Sequence[str]) -> Iterator[Text]:
        yield from _draw_weights(context, summary, ratios, with_excess)
        for remark in describe_gaps(program, ratios):
            yield from wrap(remark, width, QUIET)

    def draw_terms(ratios: list[str]) -> Iterator[PanelLine]:
        for name in ratios:
            if name in program.figures and len(kernels) > 1:
                yield from _draw_contributions(program, name, names, min(width - 24, longest))

    lines: list[PanelLine] = [*draw_ratios(leading, with_excess=leading)]
    if any(program.shares):
        lines += [Text(), Text("Share of traced time", "bold"), *_draw_verdicts(summary, width)]
        if summary.time_is_shared:
            lines += wrap(SHARED_TIME, width, QUIET)
        for index in sorted(range(len(kernels)), key=lambda index: -(program.shares[index] or 0)):
            lines.append(partial(_draw_share, names[index], kernels[index], program.shares[index], longest, width))
    if span:
        lines += wrap(f"First kernel to last: {span}", width, QUIET)
    lines += draw_terms(leading)
    if others:
        lines += [Text(), Text("Other ratios", "bold"), *draw_ratios(others, with_excess=()), *draw_terms(others)]
    lines += [Text(), Text("Totals over all calls", "bold")]
    for name, figure in program.figures.items():
        if figure.weight is None:
            total = f"{printable(program.metrics[name].label):<22}{format_program_figure(program, name):>9}  "
            lines.append(Text.assemble(total, (describe_coverage(figure), QUIET)))
    return lines


def _draw_weights(
    context: PanelContext, summary: ProgramSummary, ratios: Sequence[str], with_excess: Sequence[str] = ()
) -> list[Text]:
    """Draw a row for each ratio and a column for each weight. Rows in `with_excess` get their excess sectors below."""
    programs = {}
    for weight in dict.fromkeys((*context.view.weights, summary.weight)):
        program = summary.weighted_by(weight)
        if weight == summary.weight or any(name in program.figures for name in ratios):
            programs[weight] = program
    headings = {weight: WEIGHT_NAMES[weight] for weight in programs}
    headings[summary.weight] = f"[{headings[summary.weight]}]"
    rows = {name: {weight: format_program_figure(each, name) for weight, each in programs.items()} for name in ratios}
    gap = 3 if context.width > 48 else 1
    widths = {weight: max(len(row[weight]) for row in (headings, *rows.values())) + gap for weight in programs}
    label_width = min(context.width - sum(widths.values()), 22)

    def draw_row(label: str, cells: dict[Weight, str], style: str, chosen_style: str) -> Text:
        line = Text.assemble((fit(label, label_width), style))
        for weight, cell in cells.items():
            line.append(cell.rjust(widths[weight]), chosen_style if weight == summary.weight else style)
        return line

    lines = [draw_row("weighted by", headings, QUIET, f"bold {ACCENT}")]
    for name, cells in rows.items():
        lines.append(draw_row(summary.chosen.metrics[name].label, cells, "", "bold"))
        if name in with_excess and (excess := describe_excess(summary, name, brief=True)):
            lines.append(Text(f"  {excess} in all", QUIET))
    return lines


def _draw_verdicts(summary: ProgramSummary, width: int) -> list[Text]:
    shares = verdict_shares(summary, VERDICT_STYLES)
    return wrap(Text.assemble(("limit: ", QUIET), shares), width) if shares else []


def _name_kernels(view: View) -> list[str]:
    """Name each kernel. Names repeat between runs, so marked kernels carry their run's parameters."""
    if view.marked:
        return [f"{entry.kernel.name}{entry.tag} {entry.variant}" for entry in view.marked if entry.kernel]
    return [kernel.name + tag for kernel, tag in zip(view.program, name_suffixes(view.program), strict=True)]


def _draw_share(name: str, kernel: Kernel, share: float | None, longest: int, width: int) -> Text:
    name_width = min(width - 28, longest)
    style = VERDICT_STYLES[kernel.verdict or "undecided"]
    return Text.assemble(
        fit(name, name_width),
        f"{format_value(share, 'ratio'):>7} ",
        (f"{bar(share or 0, min(width - name_width - 18, 30))} {kernel.verdict or ''}", style),
    )


def _describe_span(run: Run | None) -> str:
    if not (run and run.busy_ns and run.span_ns):
        return ""
    return f"{format_value(run.span_ns, 'ns')}, {format_value(run.busy_ns / run.span_ns, 'ratio')} busy"


def _draw_contributions(program: ProgramFigures, ratio: str, names: list[str], name_width: int) -> list[PanelLine]:
    """Draw each kernel's term in a weighted ratio, heaviest first."""
    metric = program.metrics[ratio]

    def draw_term(name: str, part: Contribution | None) -> Text:
        if part is None:
            return Text.assemble(fit(name, name_width), ("   unknown, so left out", QUIET))
        value, share, product = format_term(part, metric.unit)
        return Text(f"{fit(name, name_width)}{value:>7} ×{share:>6} ={product:>7}")

    heading = Text.assemble(
        (printable(f"{metric.label[:1].upper()}{metric.label[1:]} {format_program_figure(program, ratio)}"), "bold"),
        (f"  own × share of {WEIGHT_NAMES[program.weight]}", QUIET),
    )
    terms = list(zip(names, program.figures[ratio].contributions, strict=True))
    terms.sort(key=lambda term: -term[1].share if term[1] else 0)
    return [Text(), heading, *(partial(draw_term, *term) for term in terms)]


PROGRAM = PanelSpec(
    "Whole program",
    _draw,
    "One figure for several kernels: those of the selected run, or any that you mark with space. A plain mean would "
    "let a tiny kernel count as much as a long one, so each kernel's figure is weighted.\n\n"
    "time: by its traced GPU time over all calls. This says where the time goes. Where kernels overlap, each instant "
    "is divided equally among those running.\n"
    "sectors: by its memory transactions over all calls; a store figure, by its stores.\n"
    "calls: by how often it was launched.\n\n"
    "The emulator has no times, so it weights by sectors or calls. Excess sectors are added up over all calls, and say "
    "whether a low efficiency is waste.\n\n"
    "w chooses the weight, and i shows what each kernel contributes. A kernel that lacks a figure is left out of it, "
    "and so are calls that are unlike the one replayed. The panel then says how much of the weight the figure covers. "
    "The limit line splits the traced time by verdict.\n\n"
    "The run lasts from its first kernel's start to its last one's end, and is busy while any kernel runs. A low busy "
    "share means that the GPU mostly waits for Python.",
    ("total_time_ns", *_HEADLINES, "gld_excess_sectors"),
    inputs=lambda view, entry: (view.program, view.weight, view.marks, _describe_span(entry.run)),
)
