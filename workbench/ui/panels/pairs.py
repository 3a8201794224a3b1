"""The list of what is compared, and the verdict on the pair under its cursor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from rich.text import Text

from workbench.analysis.compare.pairs import Pair
from workbench.report.compare import pairs as words
from workbench.report.components.grid import Cell, text
from workbench.ui.comparisons import chosen_pair, comparison_of, key_of, nested, opened
from workbench.ui.styles import QUIET, fit, wrap, wrapped
from workbench.ui.tables import aligned
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec

_WIDTHS = (8, 7, 13, 10, 16, 16, 9)  # of the columns after the name
_INTERVAL_FROM = 90  # columns
_HOW = (
    "Nothing to compare yet. On the Overview, mark two or more kernels with space, or whole runs with m, and press c. "
    "With no marks, this page compares the variants of the selected study."
)


def about_pair(draw: Callable[[PanelContext, Pair], Drawing]) -> Callable[[PanelContext], Drawing]:
    return lambda subject: draw(subject, pair) if (pair := chosen_pair(subject.view)) else Drawing(())


def pair_topic(title: str, draw: Callable[[PanelContext, Pair], Drawing], explanation: str) -> PanelSpec:
    return PanelSpec(
        title,
        about_pair(draw),
        explanation,
        inputs=lambda view, entry: (chosen_pair(view), view.status.notes),
        follows=lambda view: (pair := chosen_pair(view)) and key_of(pair),
    )


def _choices(view: View) -> list[tuple[Pair, Pair]]:
    """Each row's pair, after the pair that holds it. Only the runs under the cursor list their kernels."""
    here = opened(view)
    pairs = (pair for group in comparison_of(view).groups for pair in group)
    return [(pair, inner) for pair in pairs for inner in (pair, *(nested(pair) if pair is here else ()))]


def _choose(choices: Sequence[tuple[Pair, Pair]], view: View, item: int) -> View:
    outer, inner = choices[item]
    return replace(view, pair_cursor=(key_of(outer), None if inner is outer else inner.other.ref.kernel))


def _list(subject: PanelContext) -> Drawing:
    view, comparison, choices = subject.view, comparison_of(subject.view), _choices(subject.view)
    if not choices:
        waiting = "Waiting for the runs…" if view.status.compare_inputs and view.status.waiting else _HOW
        return Drawing([*wrap(waiting, subject.width, QUIET), *_alone(subject)])
    emulated = any(side.run.device.emulated for side in choices[0][0].sides)
    places = (5, 6, 7) if emulated else (1, 2, 3, 4, 7) if subject.width >= _INTERVAL_FROM else (1, 2, 4, 7)
    widths = [_WIDTHS[place - 1] for place in places]
    name_width = max(subject.width - sum(widths) - 2 * len(widths) - 2, 8)
    align, current = "<" + "".join(words.ALIGN[place] for place in places), chosen_pair(view)

    def line(cells: Sequence[Cell], style: str = "") -> Text:
        name = Text.assemble("▸ " if "reverse" in style else "  ", (fit(str(cells[0]), name_width), style))
        return aligned([name, *(cells[place] for place in places)], [name_width + 2, *widths], align)

    def row(outer: Pair, pair: Pair) -> Text:
        name = words.side_name(pair.other, pair.baseline) if pair is outer else f"└ {words.kernel_names(pair)}"
        return line(words.cells(f"  {name}", pair), "bold reverse" * (pair is current))

    def baseline(pair: Pair) -> Text:
        return line(words.baseline_cells(words.side_name(pair.baseline, pair.other), pair), "bold")

    lines: list[PanelLine] = []
    items: list[int | None] = []
    firsts = {id(group[0]) for group in comparison.groups}
    for item, (outer, pair) in enumerate(choices):
        lines += [*[partial(baseline, pair)] * (id(pair) in firsts), partial(row, outer, pair)]
        items += [item] * (len(lines) - len(items))
    heading = line(words.HEADINGS)
    heading.stylize(QUIET)
    targets = dict.fromkeys(side.run.target for pair in comparison.pairs for side in pair.sides)
    unraced = any(pair.speed and pair.speed.ratio.basis != "in turn" for pair in comparison.pairs)
    caption = ["c times them in turn"] * bool(unraced and view.status.live) + ["u unmarks"] * bool(view.rivals)
    chosen = next(item for item, (_, pair) in enumerate(choices) if pair is current)
    lines += _alone(subject)
    return Drawing(lines, ", ".join(targets), " · ".join(caption), heading, items, chosen, partial(_choose, choices))


def _alone(subject: PanelContext) -> list[Text]:
    alone = comparison_of(subject.view).alone
    return wrap(words.without_counterpart(alone), subject.width, "yellow") if alone else []


def _verdict(subject: PanelContext, pair: Pair) -> Drawing:
    lines = [*words.verdict_lines(pair), *words.unpaired_lines(pair)]
    lines += (text(note, "yellow") for note in subject.view.status.notes)
    if subject.height > len(wrapped(lines, subject.width)) + 2:
        return Drawing(wrapped([*words.legend(pair), Text(), *lines], subject.width))
    one, two = (words.side_name(*sides) for sides in (pair.sides, pair.sides[::-1]))
    return Drawing(wrapped(lines, subject.width), f"B: {two} · A: {one}")


PAIRS = PanelSpec(
    "Compared",
    _list,
    "Each baseline, with what is set against it. These are the marked kernels or runs, of which the first marked is "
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
VERDICT = pair_topic(
    "Verdict",
    _verdict,
    "A is the baseline, and B is set against it. Live variants are timed in turn, so that a drifting clock favours "
    "neither. The ratio's interval is the 95% interval from sampling, widened by an allowance for what more samples "
    "cannot remove. That is larger for times taken apart, and largest for traced or imported times.\n\n"
    "A likely cause is a figure that moved the same way as the time, by enough to account for half of the change, on "
    "the side whose ablation changed. It is evidence, and not proof. Where there is none, try the options and measure: "
    "the Tune page does that.",
)
