"""The list of what is compared, and the verdict on the pair under its cursor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from rich.text import Text

from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.ratio import INTERLEAVED
from workbench.model.name_cutting import BRIEF_NAME
from workbench.report.compare import pairs as words
from workbench.report.components.grid import Cell, align_row, text
from workbench.ui.pages.compare_state import (
    CompareState,
    chosen_pair,
    comparison_of,
    expanded_pair,
    nested_pairs,
    pair_key,
)
from workbench.ui.styles import QUIET, fit, wrap, wrap_long_lines
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec

_WIDTHS = (8, 7, 13, 10, 16, 16, 9)  # of the columns after the name
_TIMED_COLUMNS, _COUNTED_COLUMNS, _INTERVAL_COLUMN = [1, 2, 3, 4, 7], [5, 6, 7], 3  # indices into `words.HEADINGS`
_INTERVAL_FROM = 90  # the least width with room for the interval
_HOW = (
    "Nothing to compare yet. On the Overview, mark two or more kernels with space, or whole runs with m, and press c. "
    "With no marks, this page compares the variants of the selected study."
)


def make_pair_spec(title: str, draw: Callable[[PanelContext, Pair], Drawing], explanation: str) -> PanelSpec:
    """Make a panel about the pair under the cursor. It is empty if there is none."""

    def draw_chosen(context: PanelContext) -> Drawing:
        pair = chosen_pair(context.view)
        return draw(context, pair) if pair else Drawing(())

    def scroll_key(view: View) -> object:
        pair = chosen_pair(view)
        return pair_key(pair) if pair else None

    return PanelSpec(
        title,
        draw_chosen,
        explanation,
        inputs=lambda view, entry: (chosen_pair(view), view.status.notes),
        follows=scroll_key,
    )


def _list_pairs(view: View) -> list[tuple[Pair, Pair]]:
    """Return each row's top-level pair and its own. Only the runs under the cursor list their kernels."""
    expanded, rows = expanded_pair(view), []
    for group in comparison_of(view).groups:
        for pair in group:
            rows.append((pair, pair))
            if pair is expanded:
                rows += [(pair, inner) for inner in nested_pairs(pair)]
    return rows


def _choose(choices: Sequence[tuple[Pair, Pair]], view: View, item: int) -> View:
    """Put the cursor on a row."""
    outer, inner = choices[item]
    kernel_id = None if inner is outer else inner.other.ref.kernel
    return view.with_page_state(replace(view.page_state(CompareState), pair=pair_key(outer), kernel_id=kernel_id))


def _draw_list(context: PanelContext) -> Drawing:
    view, comparison, choices = context.view, comparison_of(context.view), _list_pairs(context.view)
    if not choices:
        waiting = "Waiting for the runs…" if view.status.compare_inputs and view.status.waiting else _HOW
        return Drawing([*wrap(waiting, context.width, QUIET), *_describe_unpaired(context)])
    emulated = any(side.run.device.emulated for side in choices[0][0].sides)
    columns = _COUNTED_COLUMNS if emulated else _TIMED_COLUMNS
    if context.width < _INTERVAL_FROM:
        columns = [column for column in columns if column != _INTERVAL_COLUMN]
    widths = [_WIDTHS[column - 1] for column in columns]
    name_width = max(context.width - sum(widths) - 2 * len(widths) - 2, 8)
    align, current = "<" + "".join(words.ALIGN[column] for column in columns), chosen_pair(view)

    def format_cells(cells: Sequence[Cell], style: str = "") -> Text:
        name = Text.assemble("▸ " if "reverse" in style else "  ", (fit(str(cells[0]), name_width), style))
        return align_row([name, *(cells[column] for column in columns)], [name_width + 2, *widths], align)

    def format_pair(outer: Pair, pair: Pair) -> Text:
        name = (
            words.side_name(pair.other, pair.baseline) if pair is outer else f"└ {words.kernel_names(pair, BRIEF_NAME)}"
        )
        return format_cells(words.cells(f"  {name}", pair), "bold reverse" if pair is current else "")

    def format_baseline(pair: Pair) -> Text:
        return format_cells(words.baseline_cells(words.side_name(pair.baseline, pair.other), pair), "bold")

    lines: list[PanelLine] = []
    items: list[int | None] = []
    firsts = {id(group[0]) for group in comparison.groups}
    for item, (outer, pair) in enumerate(choices):
        if id(pair) in firsts:
            lines.append(partial(format_baseline, pair))
        lines.append(partial(format_pair, outer, pair))
        items += [item] * (len(lines) - len(items))
    heading = format_cells(words.HEADINGS)
    heading.stylize(QUIET)
    targets = dict.fromkeys(side.run.target for pair in comparison.pairs for side in pair.sides)
    timed_apart = any(pair.speed and pair.speed.ratio.basis != INTERLEAVED for pair in comparison.pairs)
    caption = []
    if timed_apart and view.status.live:
        caption.append("c times them interleaved")
    if view.to_compare:
        caption.append("u unmarks")
    chosen = next(item for item, (_, pair) in enumerate(choices) if pair is current)
    lines += _describe_unpaired(context)
    return Drawing(lines, ", ".join(targets), " · ".join(caption), heading, items, chosen, partial(_choose, choices))


def _describe_unpaired(context: PanelContext) -> list[Text]:
    alone = comparison_of(context.view).alone
    return wrap(words.without_counterpart(alone), context.width, "yellow") if alone else []


def _draw_verdict(context: PanelContext, pair: Pair) -> Drawing:
    lines = [*words.verdict_lines(pair), *words.unpaired_lines(pair)]
    lines += (text(note, "yellow") for note in context.view.status.notes)
    if context.height > len(wrap_long_lines(lines, context.width)) + 2:
        return Drawing(wrap_long_lines([*words.legend(pair), Text(), *lines], context.width))
    one, two = (words.side_name(*sides) for sides in (pair.sides, pair.sides[::-1]))
    return Drawing(wrap_long_lines(lines, context.width), f"B: {two} · A: {one}")


PAIRS = PanelSpec(
    "Compared",
    _draw_list,
    "Each baseline, with what is compared with it. These are the marked kernels or runs, of which the first marked is "
    "the baseline; or else what gpuwb compare was given; or else the selected study's runs, with a baseline for each "
    "problem. The run under the cursor lists its kernels. Runs of different problems are never ranked.\n\n"
    "time: for a kernel, of one call. For a run, the time in which its kernels kept the GPU busy.\n"
    "ratio: that time over the baseline's.\n"
    "interval: where the true ratio lies.\n"
    "verdict: faster or slower if the interval leaves out 1, same if it lies within 3%, or else too close to call.\n"
    "results: whether what it computed is identical to the baseline's, agrees within rounding, or differs.\n\n"
    "The emulator has no clock, so it compares global sectors and instructions.",
    inputs=lambda view, entry: (comparison_of(view), chosen_pair(view), bool(view.status.live)),
)
VERDICT = make_pair_spec(
    "Verdict",
    _draw_verdict,
    "B is compared with A, the baseline. Live variants are timed interleaved, so that a drifting clock "
    "favours neither. The ratio's interval is the 95% interval from sampling, widened by an allowance for what more "
    "samples cannot remove. That is larger for times taken apart, and largest for traced or imported times.\n\n"
    "A likely cause is a figure that moved the same way as the time, by enough to account for half of the change, on "
    "the side whose ablation changed. It is evidence, and not proof. Where there is none, try the options and measure: "
    "the Tune page does that.",
)
