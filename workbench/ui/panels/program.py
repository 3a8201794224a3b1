"""Whole-program figures over the selected run or the marked kernels."""

from collections.abc import Sequence
from functools import partial

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.program.weighting import (
    SHARED_TIME,
    Contribution,
    ProgramFigure,
    ProgramFigures,
    Weight,
    summarise,
    time_is_shared,
)
from workbench.model.formatting import format_figure, format_value
from workbench.model.metrics import Metric
from workbench.model.profile import Figure, Kernel, Run, Verdict
from workbench.report.formatting import bar, printable
from workbench.report.names import tags
from workbench.ui.styles import ACCENT, QUIET, VERDICT_STYLES, fit, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec

WEIGHT_NAMES: dict[Weight, str] = {"duration": "time", "transactions": "sectors", "calls": "calls"}

_HEADLINES = (
    *("gld_efficiency", "theoretical_occupancy", "achieved_occupancy", "gst_efficiency"),
    *("warp_execution_efficiency", "peak_bandwidth_share", "peak_ipc_share"),
)
_EXCESS = {"gld_efficiency": "gld", "gst_efficiency": "gst"}
_BRIEF_BELOW = 10  # lines
_NAME_WIDTH = 46


def _draw(subject: PanelContext) -> Drawing:
    view, width = subject.view, subject.width
    kernels = view.program
    scope = f"{len(kernels)} marked" if view.marked else "this run"
    if len({entry.source for entry in view.marked}) > 1:
        scope += ", mixed devices"
    if not kernels:
        return Drawing(wrap("No kernels yet.", width, QUIET))
    programs = {weight: summarise(kernels, weight) for weight in dict.fromkeys((*view.weights, view.weight))}
    program = programs[view.weight]
    weighted = [
        name for name, figure in programs["calls"].figures.items() if figure.weight and not name.endswith("_per_s")
    ]
    weighted.sort(key=lambda name: (*_HEADLINES, name).index(name))
    headlines = [name for name in weighted if name in _HEADLINES] or weighted[: len(_HEADLINES)]
    verdicts = _verdicts(program, width)

    run = None if view.marked else view.selected.run
    if subject.height < _BRIEF_BELOW and not weighted and subject.entry.imported:
        time = program.figures.get("total_time_ns")
        said = f"The kernels took {format_figure(time.figure, 'ns')}. " if time else ""
        return Drawing(wrap(f"{said}The file has no ratios to weight.", width), scope, "i details")
    if subject.height < _BRIEF_BELOW:
        room = max(subject.height - 1 - len(verdicts), 1)
        excess = _excess(program, "gld_efficiency")
        below = bool(excess) and room > 2  # or else it goes in the caption
        names = headlines[: room - below]
        least = min(filter(None, map(program.figures.get, names)), key=lambda figure: figure.coverage, default=None)
        remark = (least and _coverage(least)) or (not below and excess) or _span(run)
        table = _weights(programs, view.weight, names, width, excesses=names[:below])
        return Drawing([*table, *verdicts], scope, " · ".join(filter(None, (remark, "i details"))))

    lines: list[PanelLine] = [*_weights(programs, view.weight, headlines, width, excesses=headlines)]
    lines += _remarks(program, headlines, width)
    names = _names(view)
    longest = min(max(map(cell_len, names)) + 1, _NAME_WIDTH)
    if any(program.shares):
        lines += [Text(), Text("Share of traced time", "bold"), *verdicts]
        lines += wrap(SHARED_TIME, width, QUIET) if time_is_shared(kernels) else []
        order = sorted(range(len(kernels)), key=lambda index: -(program.shares[index] or 0))
        lines += [
            partial(_share, names[index], kernels[index], program.shares[index], longest, width) for index in order
        ]
    if span := _span(run):
        lines += wrap(f"First kernel to last: {span}", width, QUIET)
    others = weighted[len(headlines) :]
    for name in weighted:
        if name in others[:1]:
            lines += [Text(), Text("Other ratios", "bold"), *_weights(programs, view.weight, others, width)]
            lines += _remarks(program, others, width)
        if (figure := program.figures.get(name)) and len(kernels) > 1:
            lines += _contributions(program.metrics[name], figure, names, view.weight, min(width - 24, longest))
    lines += [Text(), Text("Totals over all calls", "bold")]
    for name, figure in program.figures.items():
        if figure.weight is None:
            total = format_figure(figure.figure, program.metrics[name].unit)
            lines.append(
                Text.assemble(f"{printable(program.metrics[name].label):<22}{total:>9}  ", (_coverage(figure), QUIET))
            )
    return Drawing(lines, scope, "w changes the weight")


def _excess(program: ProgramFigures, efficiency: str) -> str:
    """The sectors that were wasted, without which a low efficiency says little: a broadcast has none."""
    figure = program.figures.get(f"{_EXCESS.get(efficiency)}_excess_sectors")
    return f"{format_figure(figure.figure, 'count')} excess sectors" if figure else ""


def _remarks(program: ProgramFigures, names: Sequence[str], width: int) -> list[Text]:
    """The figures that leave kernels out or are absent, grouped by what there is to say of them."""
    labels: dict[str, list[str]] = {}
    for name in names:
        if remark := _coverage(program.figures[name]) if name in program.figures else program.missing.get(name):
            labels.setdefault(remark, []).append(program.metrics[name].label)
    return [line for remark, some in labels.items() for line in wrap(f"{', '.join(some)}: {remark}", width, QUIET)]


def _weights(
    programs: dict[Weight, ProgramFigures],
    chosen: Weight,
    names: Sequence[str],
    width: int,
    excesses: Sequence[str] = (),
) -> list[Text]:
    """A row for each metric, and a column for each weight. Those in `excesses` have their excess sectors below."""
    columns = {}
    for weight, program in programs.items():
        figures = {name: figure.figure for name, figure in program.figures.items()}
        if weight != chosen and not any(name in figures for name in names):
            continue
        heading = f"[{WEIGHT_NAMES[weight]}]" if weight == chosen else WEIGHT_NAMES[weight]
        columns[weight] = [heading, *(format_figure(figures.get(name), program.metrics[name].unit) for name in names)]
    widths = {weight: max(map(len, cells)) + 1 + 2 * (width > 48) for weight, cells in columns.items()}
    lines = []
    for row, label in enumerate(["weighted by", *(program.metrics[name].label for name in names)]):
        line = Text.assemble((fit(label, min(width - sum(widths.values()), 22)), "" if row else QUIET))
        for weight, cells in columns.items():
            styles = ("", "bold") if row else (QUIET, f"bold {ACCENT}")
            line.append(cells[row].rjust(widths[weight]), styles[weight == chosen])
        lines.append(line)
        if row and names[row - 1] in excesses and (excess := _excess(programs[chosen], names[row - 1])):
            lines.append(Text(f"  {excess} in all", QUIET))
    return lines


def _coverage(figure: ProgramFigure) -> str:
    if round(figure.coverage, 9) >= 1:
        return ""
    return f"covers {format_value(figure.coverage, 'ratio')} of the {WEIGHT_NAMES[figure.coverage_weight]}"


def _verdicts(program: ProgramFigures, width: int) -> list[Text]:
    def part(verdict: Verdict, share: float) -> Text:
        return Text.assemble((verdict, VERDICT_STYLES[verdict]), f" {format_value(share, 'ratio')}")

    parts = [part(*item) for item in program.verdict_shares.items()]
    if parts and (rest := round(1 - sum(program.verdict_shares.values()), 9)) > 0:
        parts.append(Text(f"unknown {format_value(rest, 'ratio')}", QUIET))
    return wrap(Text.assemble(("limit: ", QUIET), Text(", ").join(parts)), width) if parts else []


def _names(view: View) -> list[str]:
    """Kernel names repeat between runs, so marked kernels carry their run's parameters."""
    if view.marked:
        return [f"{entry.kernel.name}{entry.tag} {entry.variant}" for entry in view.marked if entry.kernel]
    return [kernel.name + tag for kernel, tag in zip(view.program, tags(view.program), strict=True)]


def _share(name: str, kernel: Kernel, share: float | None, longest: int, width: int) -> Text:
    name_width = min(width - 28, longest)
    style = VERDICT_STYLES[kernel.verdict or "undecided"]
    return Text.assemble(
        fit(name, name_width),
        f"{format_figure(None if share is None else Figure(share, 'derived'), 'ratio'):>7} ",
        (f"{bar(share or 0, min(width - name_width - 18, 30))} {kernel.verdict or ''}", style),
    )


def _span(run: Run | None) -> str:
    if not (run and run.busy_ns and run.span_ns):
        return ""
    return f"{format_value(run.span_ns, 'ns')}, {format_value(run.busy_ns / run.span_ns, 'ratio')} busy"


def _contributions(
    metric: Metric, figure: ProgramFigure, names: list[str], weight: Weight, room: int
) -> list[PanelLine]:
    def line(name: str, part: Contribution | None) -> Text:
        start = fit(name, room)
        if part is None:
            return Text.assemble(start, ("   unknown, so left out", QUIET))
        value, product = (
            format_figure(Figure(number, part.origin), metric.unit) for number in (part.value, part.product)
        )
        return Text(f"{start}{value:>7} ×{format_value(part.share, 'ratio'):>6} ={product:>7}")

    total = format_figure(figure.figure, metric.unit)
    heading = Text.assemble(
        (printable(f"{metric.label[:1].upper()}{metric.label[1:]} {total}"), "bold"),
        (f"  own × share of {WEIGHT_NAMES[weight]}", QUIET),
    )
    parts = sorted(zip(names, figure.contributions, strict=True), key=lambda item: -item[1].share if item[1] else 0)
    return [Text(), heading, *(partial(line, *part) for part in parts)]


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
    inputs=lambda view, entry: (view.program, view.weight, view.marks, _span(entry.run)),
)
