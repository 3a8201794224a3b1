"""A search: its status, its heat maps and its configurations."""

from collections.abc import Callable
from functools import partial

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.compare.comparison import pair_start_and_winner
from workbench.analysis.compare.tuning import count_tried, rank_trials
from workbench.model.profile import Search, Trial
from workbench.report.compare import heat_map
from workbench.report.compare import search as words
from workbench.report.components.grid import align_row, narrow_columns, text
from workbench.report.formatting import format_param
from workbench.ui.kernel_list import Entry
from workbench.ui.pages.tune_state import TuneState, current_search
from workbench.ui.styles import QUIET, meter, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec

_METER = 12
_STATES = {"searching": "searching", "retiming": "timing the finalists", "finished": "finished", "stopped": "stopped"}


def _make_spec(title: str, draw: Callable[[PanelContext, Search], Drawing], help_text: str) -> PanelSpec:
    """Make a panel about the current search. Without one, only the status panel says anything."""

    def scroll_key(view: View) -> object:
        search = current_search(view)
        map_index = view.page_state(TuneState).map_index if draw is _draw_heat_maps else None
        return (search.target, search.problem, map_index) if search else None

    def inputs(view: View, entry: Entry) -> object:
        return current_search(view), view.listing.profile.interleaved, view.status.searching

    def draw_or_explain(context: PanelContext) -> Drawing:
        if search := current_search(context.view):
            return draw(context, search)
        return Drawing(wrap(_explain_no_search(context.view), context.width, QUIET) if draw is _draw_status else ())

    return PanelSpec(title, draw_or_explain, help_text, inputs=inputs, follows=scroll_key)


def _explain_no_search(view: View) -> str:
    if view.status.failure or view.status.searching:
        return view.status.failure or "Starting the search…"
    if view.status.recording:
        return "This profile holds no search. gpuwb tune TARGET makes one."
    return "Press t to search the selected study's options, and the register cap, for the fastest."


def _draw_status(context: PanelContext, search: Search) -> Drawing:
    view, width = context.view, context.width
    progress = Text(words.tally(search), QUIET)
    if search.state == "searching" and view.status.searching:
        done = max(count_tried(search) / search.size, search.seconds / (search.budget_s or float("inf")))
        progress = Text(" ").join([meter(done, _METER), progress])
    lines = [progress]
    lines += (Text(line.plain, line.style) if line.no_wrap else line for line in words.conclusion(search))
    pair = pair_start_and_winner(view.listing.profile, search)
    if pair and pair.cause:
        lines.append(text(pair.cause))
    searches = view.listing.profile.searches
    caption = [words.search_device(search)]
    if len(searches) > 1:
        caption.append(f"<> {searches.index(search) + 1} of {len(searches)}")
    if search.state == "stopped" and not view.status.recording:
        caption.append("t resumes it")
    state = "unfinished" if view.status.recording and search.state != "finished" else _STATES[search.state]
    return Drawing(
        [part for line in lines for part in wrap(line, width)],
        f"{words.search_name(search)} · {state}",
        " · ".join(caption),
    )


def _draw_heat_maps(context: PanelContext, search: Search) -> Drawing:
    """Draw as many heat maps as fit, starting with the one chosen."""
    axes = heat_map.axes(search)
    if not axes:
        return Drawing(wrap("No option has more than one value.", context.width, QUIET))
    first = context.view.page_state(TuneState).map_index % len(axes)
    lines: list[Text] = []
    count = 0
    for shown in (*axes[first:], *axes[:first]):
        drawn = heat_map.heat_map(search, shown, context.width, context.height)
        if lines and len(lines) + 1 + len(drawn) > context.height:
            break
        if lines:
            lines.append(Text())
        lines += drawn
        count += 1
    detail = "" if search.device.emulated else "time over the best"
    more = f"←→ other options ({first + 1} of {len(axes)})" if count < len(axes) else ""
    return Drawing(lines, " · ".join(filter(None, (detail, more))), heat_map.key(search))


def _draw_trials(context: PanelContext, search: Search) -> Drawing:
    trials, (headings, align) = rank_trials(search), words.trial_headings(search)
    options = [(name, values) for name, values in search.space.items() if len(values) > 1]
    wanted = [max(map(cell_len, (name, *map(format_param, values)))) for name, values in options]
    widths = narrow_columns([8, 6, *wanted, 3, 8], align, context.width)
    best_ns = trials[0].time_ns if trials else None

    def format_row(trial: Trial) -> Text:
        return align_row(words.trial_cells(search, trial, best_ns), widths, align)

    lines: list[PanelLine] = []
    for trial in trials:
        lines.append(partial(format_row, trial))
        if trial.outcome in ("wrong", "failed"):
            lines += (Text("    ") + line for line in wrap(trial.reason, context.width - 4, QUIET))
    heading = align_row(headings, widths, align)
    heading.stylize(QUIET)
    failed = sum(trial.outcome in ("wrong", "failed") for trial in trials)
    caption = f"the last {failed:,} cannot win: end shows why" if failed and not search.device.emulated else ""
    return Drawing(lines, f"{len(trials):,}", caption, heading)


SEARCH_STATUS = _make_spec(
    "Search",
    _draw_status,
    "A search tries the combinations of a study's options on one problem: all of them if there are at most 256, and "
    "otherwise those that Optuna chooses within a time budget. It starts from each option's first value, and every "
    "configuration must give the same results as that. Promising ones are also tried with a cap on registers.\n\n"
    "The best so far may owe something to luck. So at the end the fastest few are timed again, interleaved with "
    "the starting point, and one wins only if it is surely faster. Its settings are printed again when you quit.\n\n"
    "t starts or resumes a search. x stops trying and goes on to the finalists, and a second x cancels. < and > show "
    "another search.",
)
HEAT_MAP = _make_spec(
    "Heat map",
    _draw_heat_maps,
    "Two options at a time. Each cell is the best time that was found with those two values, whatever the other "
    "options and the cap, over the best time of all. The fuller the shade, the nearer the best: ██ is within 2%, ▓▓ "
    "10% and ▒▒ 50%. ✗ is a cell in which everything tried was wrong or failed, and · one in which nothing was tried. "
    "A label that ends in … stands for several neighbouring values. ← and → choose the options.\n\n"
    "The emulator has no times, and marks with ✓ what gave the right results, and with ? what could not be compared.",
)
TRIALS = _make_spec(
    "Configurations",
    _draw_trials,
    "Everything that was tried, with the fastest first.\n\n"
    "time: that in which the study's kernels keep the GPU busy.\n"
    "cap: a limit on the registers of its largest kernel.\n"
    "dropped: it was over 15% slower than the best so far, so it got only a few samples, and its time is marked ~.\n"
    "wrong: its results differ from the starting point's.\n"
    "failed: it did not compile, raised an error, faulted or hung. The reason is below it.",
)
