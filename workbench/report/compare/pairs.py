"""A pair in words and in tables, for the screen and the report. A is the baseline, and B is compared with it."""

from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from workbench.analysis.compare.differences import FiguresByName
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.ratio import ALLOWANCES, INTERLEAVED, Ratio, RatioOutcome
from workbench.analysis.compare.running_time import RunningTime
from workbench.analysis.compare.times import Side, TimeComparison
from workbench.model.formatting import ABSENT, format_figure, format_value, join_names, plural
from workbench.model.name_cutting import LONGEST_LABEL
from workbench.model.profile import Figure
from workbench.report.compare.running_time import SPAN_WORDS, describe_host_cause, describe_method
from workbench.report.components.grid import Cell, text
from workbench.report.names import fit_names, name_suffixes

MOST_NAMES = 20
A_STYLE, B_STYLE = "cyan", "magenta"
HEADINGS, ALIGN = ("", "time", "ratio", "interval", "verdict", "sectors", "instructions", "results"), "~>><<>><"
DIFFERENCE_HEADINGS, DIFFERENCE_ALIGN = ("", "A", "B", "B/A"), "~>>>"

_OUTCOMES: dict[RatioOutcome, tuple[str, str]] = {
    "faster": ("▼ faster", "bold green"),
    "slower": ("▲ slower", "bold yellow"),
    "same": ("= same", ""),
    "too close to call": ("? close", "dim"),
}
_PLAIN_STARTS = "the ", "they ", "their ", "it ", "its ", "a traced ", "kernels "
_COUNTS = ("gld_transactions", "gst_transactions"), ("inst_executed",)


def sentence(clause: str) -> str:
    """Turn a clause into a sentence. One that may start with the name of a file, a run or an array keeps its case."""
    is_plain = clause.startswith(_PLAIN_STARTS)
    return f"{clause[0].upper()}{clause[1:]}." if is_plain else f"{clause}."


def kernel_name(side: Side, longest: int | None = None) -> str:
    """Name a side's kernel, tagged to tell it from others of that name. Return "" for a whole run."""
    if not (kernel := side.kernel):
        return ""
    namesakes = [each for each in side.run.kernels if each.name == kernel.name]
    name = kernel.name + name_suffixes(namesakes)[[each.id for each in namesakes].index(kernel.id)]
    if longest is None or len(name) <= longest:
        return name
    kernels = side.run.kernels
    return "".join(fit_names(kernels, longest)[[each.id for each in kernels].index(kernel.id)])


def full_name(side: Side) -> str:
    """Name a side's run, and its kernel if it has one."""
    return f"{kernel_name(side)} in {side.run.name}" if side.kernel else side.run.name


def side_name(side: Side, opposite: Side) -> str:
    """Name a side, leaving out what it shares with the opposite one."""
    run = side.run.name
    if side.run.target == opposite.run.target:
        run = run.removeprefix(side.run.target).strip() or "defaults"
    if not side.kernel:
        return run
    if side.run is opposite.run:
        return kernel_name(side)
    return f"{kernel_name(side)} · {run}"


def kernel_names(pair: Pair, longest: int = LONGEST_LABEL) -> str:
    """Name a pair of kernels: once if their names are the same, or else as `old → new`."""
    if len(set(map(kernel_name, pair.sides))) == 1:
        return kernel_name(pair.other, longest)
    return " → ".join(kernel_name(side, longest) for side in pair.sides)


def format_ratio(value: float) -> str:
    """Format a ratio, such as `1.25×`."""
    return f"{value:#.3g}".rstrip(".") + "×" if 0.01 <= value < 999 else f"{format_value(value, 'number')}×"


def format_interval(ratio: Ratio) -> str:
    """Format a ratio's interval, such as `1.20–1.30`."""
    return f"{format_ratio(ratio.low)[:-1]}–{format_ratio(ratio.high)[:-1]}"


def _estimate_mark(*figures: Figure) -> str:
    return "~" if any(figure.origin == "estimated" for figure in figures) else ""


def _count_cells(pair: Pair, place: int) -> Iterator[str]:
    """Yield one side's sectors and instructions, which are shown on the emulator since it has no times."""

    def total(figures: FiguresByName, names: Sequence[str]) -> Figure | None:
        known = [figures[name] for name in names if name in figures]
        return Figure(sum(each.value for each in known), known[0].origin) if len(known) == len(names) else None

    for names in _COUNTS:
        if not any(side.run.device.emulated for side in pair.sides):
            yield ""
            continue
        one, own = (total(pair.figures[at], names) for at in (0, place))
        ratio = _estimate_mark(one, own) + format_ratio(own.value / one.value) if own and one and one.value else ""
        yield f"{format_figure(own, 'count')} {ratio:>7}"


def baseline_cells(name: Cell, pair: Pair) -> list[Cell]:
    """Make the baseline's row, under `HEADINGS`."""
    return [name, format_value(pair.times_ns[0], "ns"), "", "", Text("baseline", "dim"), *_count_cells(pair, 0), ""]


def cells(name: Cell, pair: Pair) -> list[Cell]:
    """Make the other side's row, under `HEADINGS`."""
    found, agreement = pair.speed, pair.agreement
    verdict: list[Cell] = ["", "", Text("" if pair.other.run.device.emulated else "not ranked", "dim")]
    if found:
        outcome = Text(*_OUTCOMES[found.ratio.outcome])
        if pair.size_change:
            outcome.append(", other sizes" if pair.size_change.certain else ", other sizes?", "yellow")
        verdict = [format_ratio(found.ratio.value), Text(format_interval(found.ratio), "dim"), outcome]
    results = agreement.verdict if agreement and agreement.verdict != "unknown" else ABSENT
    return [
        name,
        format_value(pair.times_ns[1], "ns"),
        *verdict,
        *_count_cells(pair, 1),
        Text(results, "bold red") if results == "differ" else results,
    ]


def running_time_rows(pair: Pair, found: RunningTime) -> list[list[Cell]]:
    """Make the baseline's row and the other side's for their running times, under the first five `HEADINGS`."""
    before, after = (f"{format_value(time_ns, 'ns')} {SPAN_WORDS[found.span]}" for time_ns in found.times_ns)
    ratio, interval = format_ratio(found.ratio.value), Text(format_interval(found.ratio), "dim")
    return [
        [side_name(pair.baseline, pair.other), before, "", "", Text("baseline", "dim")],
        [side_name(pair.other, pair.baseline), after, ratio, interval, Text(*_OUTCOMES[found.ratio.outcome])],
    ]


def headline(pair: Pair) -> Text:
    """State the verdict on the kernels' speed, with both times."""
    unit = "a call" if pair.baseline.kernel else "a run"
    before, after = (format_value(time_ns, "ns") for time_ns in pair.times_ns)
    if not (found := pair.speed):
        taken = f" B takes {after} {unit}, and A {before}." if all(pair.times_ns) else ""
        return Text.assemble(("No verdict on speed", "bold"), text(f": {pair.unranked}.{taken}"))
    return _state_verdict(found.ratio, f"{after} {unit} against {before}")


def _state_verdict(ratio: Ratio, times: str) -> Text:
    """State a ratio's verdict, its value and its interval, and then the times."""
    outcome = ratio.outcome
    said = {"same": "B is the same", "too close to call": "Too close to call"}
    inverse = f" That is {format_ratio(1 / ratio.value)} as fast." if ratio.value < 0.2 else ""
    return Text.assemble(
        (said.get(outcome, f"B is {outcome}"), _OUTCOMES[outcome][1].replace("dim", "") or "bold"),
        f": {format_ratio(ratio.value)} the time ({format_interval(ratio)}), {times}.{inverse}",
    )


def running_time_lines(pair: Pair) -> Iterator[Text]:
    """Yield the verdict on two programs' running time and the host line that changed most, if they have one."""
    if found := pair.running_time:
        before, after = (format_value(time_ns, "ns") for time_ns in found.times_ns)
        times = f"{after} {SPAN_WORDS[found.span]} against {before}"
        yield Text.assemble("Running time. ", _state_verdict(found.ratio, times))
        if cause := describe_host_cause(pair):
            yield text(cause)


def method(pair: Pair, found: TimeComparison) -> str:
    """Say how a pair was timed, and what the interval allows for that."""
    basis, cache = found.ratio.basis, f"{found.cache} cache"
    if basis == INTERLEAVED:
        rounds = plural(len(found.samples_ns[0]), "round")
        how = f"Interleaved timing, {rounds}, {cache if found.cache else 'whole runs'}"
    elif basis == "traced":
        imported = any(side.run.imported_from for side in pair.sides)
        how = "From imported times" if imported else "From one trace of each"
    else:
        how = f"Timed apart, {'on one card' if basis == 'same card' else 'perhaps on two cards'}, {cache}"
    share, call_ns = ALLOWANCES[basis]
    return f"{how}. Allowance: {100 * share:g}% + {format_value(call_ns, 'ns')} a call."


def legend(pair: Pair) -> Iterator[Text]:
    """Say which side is A and which is B."""
    for letter, style, side in zip("AB", (A_STYLE, B_STYLE), pair.sides, strict=True):
        yield Text.assemble((f"{letter}  ", f"bold {style}"), text(full_name(side)))


def _list_sides(sides: Sequence[Side], name: Callable[[Side], str]) -> str:
    """List the first few sides by name. Only those names are worked out, since each takes a walk through its run."""
    return join_names((name(side) if place < MOST_NAMES else "" for place, side in enumerate(sides)), MOST_NAMES)


def without_counterpart(sides: Sequence[Side]) -> str:
    """Name the runs or kernels that were compared with nothing, in a sentence."""
    return f"With no counterpart: {_list_sides(sides, full_name)}."


def unpaired_lines(pair: Pair) -> Iterator[Text]:
    """Name the kernels that only one of two runs has."""
    for letter, sides in zip("AB", pair.unpaired, strict=True):
        if sides:
            names = _list_sides(sides, lambda side: kernel_name(side, LONGEST_LABEL))
            yield text(f"Only in {letter}: {names}.", "yellow")


def verdict_lines(pair: Pair) -> Iterator[Text]:
    """Yield the verdicts on running time and kernels, their causes, whether results agree, warnings and the method."""
    yield from running_time_lines(pair)
    yield Text.assemble("Kernels alone. ", headline(pair)) if pair.running_time else headline(pair)
    if pair.cause:
        yield text(pair.cause)
    if pair.agreement:
        yield text(pair.agreement.sentence, "bold red" if pair.agreement.verdict == "differ" else "")
    yield from (text(f"! {sentence(warning)}", "yellow") for warning in pair.warnings)
    if pair.speed:
        yield text(method(pair, pair.speed), "dim")
    if pair.running_time:
        yield text(describe_method(pair, pair.running_time), "dim")
    elif pair.no_running_time and any(side.run.steady and not side.run.params for side in pair.sides):
        yield text(f"The running time was not compared: {pair.no_running_time}.", "dim")
    if not pair.agreement:
        yield Text("The results were not compared: that needs a live comparison.", "dim")


def difference_cells(pair: Pair, most: int | None = None) -> list[list[Cell]]:
    """Make a row for each of the figures that differ most, under `DIFFERENCE_HEADINGS`."""
    rows: list[list[Cell]] = []
    for item in pair.differences[:most]:
        metric, rose = item.metric, item.other.value > item.baseline.value
        style = ""
        if metric.better:
            improved = rose == (metric.better == "higher")
            style = "green" if improved else "yellow"
        if item.ratio is None:
            change = "from 0"
        elif item.ratio == 0:
            change = "to 0"
        else:
            change = _estimate_mark(item.baseline, item.other) + format_ratio(item.ratio)
        figures = (format_figure(figure, metric.unit) for figure in (item.baseline, item.other))
        rows.append([metric.label, *figures, Text(f"{change} {'▲' if rose else '▼'}", style)])
    return rows


def no_differences(pair: Pair) -> str:
    """Say why a pair's table of differences is empty."""
    shared = pair.figures[0].keys() & pair.figures[1].keys() & {"gld_transactions", "inst_executed"}
    return "No figure differs by 2% or more." if shared else "They have no counts in common that differ."
