"""The evidence on a pair: its times, its ablations, the figures that differ and its source; and the sweeps."""

from rich.text import Text

from workbench.analysis.compare.pairs import Pair
from workbench.report.compare import overlays, sweeps
from workbench.report.compare import pairs as words
from workbench.report.components.grid import table
from workbench.ui.pages.compare_state import comparison_of
from workbench.ui.panels.pairs import make_pair_spec
from workbench.ui.styles import QUIET, wrap, wrap_long_lines
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec

_TALLEST, _LEAST_PLOT = 14, 7  # rows


def _times(context: PanelContext, pair: Pair) -> Drawing:
    shown, samples_ns = overlays.samples_of(pair)
    if not samples_ns:
        reason = shown.unranked or "a traced or imported time has no samples"
        return Drawing(wrap(words.sentence(reason), context.width, QUIET))
    *lines, key = overlays.distributions(samples_ns, context.width, min(context.height, _TALLEST) + 1)
    return Drawing(lines, words.kernel_names(shown) or "a run", key.plain)


def _ablations(context: PanelContext, pair: Pair) -> Drawing:
    if not (pair.lead and (lines := overlays.ablations(pair.lead, context.width))):
        return Drawing(wrap("Neither has an ablation.", context.width, QUIET))
    for letter, side in zip("AB", pair.lead.sides, strict=True):
        if side.kernel and side.kernel.ablation:
            lines += wrap(f"{letter}: {side.kernel.ablation.sentence}", context.width, QUIET)
    return Drawing(lines, words.kernel_names(pair.lead))


def name_scope(pair: Pair) -> str:
    """Say what a pair's times and counts cover."""
    return "a call" if pair.baseline.kernel else "all calls"


def _differences(context: PanelContext, pair: Pair) -> Drawing:
    scope = name_scope(pair)
    if not (rows := words.difference_cells(pair)):
        return Drawing(wrap(words.no_differences(pair), context.width, QUIET), scope)
    heading, *lines = table(words.DIFFERENCE_HEADINGS, rows, words.DIFFERENCE_ALIGN, context.width)
    return Drawing(lines, scope, heading=heading)


def _source(context: PanelContext, pair: Pair) -> Drawing:
    if not pair.lead:
        return Drawing(wrap("They have no kernels to set side by side.", context.width, QUIET))
    lines = overlays.source_lines(pair.lead)
    parts = [part for line in lines for part in ([line] if line.no_wrap else wrap(line, context.width))]
    return Drawing(parts, words.kernel_names(pair.lead))


def _sweeps(context: PanelContext) -> Drawing:
    found = comparison_of(context.view).sweeps
    lines: list[Text] = []
    for sweep in found:
        remarks = [line for remark in sweep.remarks for line in wrap(remark, context.width)]
        height = min(max(context.height - len(remarks) - 2, _LEAST_PLOT), _TALLEST)
        lines += [*remarks, *wrap_long_lines(sweeps.plots(sweep, context.width, height), context.width), Text()]
        lines += [*table(*sweeps.table(sweep), context.width), Text()]
    how = "Give a problem's parameter several values to plot against it, as in --set n=2**20,2**22,2**24."
    return Drawing(lines[:-1] or wrap(how, context.width, QUIET), ", ".join(sweep.parameter for sweep in found))


TIMES = make_pair_spec(
    "Times",
    _times,
    "Both distributions on one axis, which does not start at zero. A is ░, B is █, and they are ▒ where they overlap. "
    "Each is scaled to its own tallest column, and the letters on the axis mark the medians. The 2% of samples at "
    "each end count in the end columns.\n\nTwo runs that were not timed interleaved show their leading kernels.",
)
ABLATIONS = make_pair_spec(
    "Memory or math?",
    _ablations,
    "Each kernel timed whole, without its arithmetic, without its memory accesses, and as an empty grid, on one scale. "
    "The part that changed with the whole is where to look for the cause. Each is in its own cache state, which "
    "follows its verdict. For two runs, these are the kernels whose time changed most, or else the largest.\n\n"
    "The emulator gives estimated lower bounds instead, which are not times.",
)
DIFFERENCES = make_pair_spec(
    "What differs",
    _differences,
    "The figures that differ by 2% or more, with the largest ratio first. A count that is tiny in both ranks lower. "
    "Figures that follow from the time, such as throughput, are left out, since they cannot explain it. For two runs, "
    "counts are over all calls and ratios are weighted. ~ marks an estimate.",
)
SOURCE = make_pair_spec(
    "Source",
    _source,
    "The parameters, launch shape and types that differ, and then the Python of the kernels and their device "
    "functions. A- is a line that only A has, and B+ one that only B has. Indentation is ignored. Constants from "
    "outside a kernel, and options such as fastmath, do not show here, but change the SASS.",
)
SWEEPS = PanelSpec(
    "Against a parameter",
    _sweeps,
    "Each variant's time for a whole run, and its throughput, against a numeric parameter of the problem. An axis "
    "that spans 8× or more is logarithmic. Throughput is the footprint of all calls over the time, so data that stays "
    "in L2 can pass the DRAM's peak, and falls off a cliff when it outgrows the cache.\n\n"
    "A fall of over a fifth is remarked on, if memory is the limit. So is a cross-over, where a variant is surely "
    "faster than the first at one value and surely slower at another.",
    inputs=lambda view, entry: comparison_of(view),
    plots=True,
)
