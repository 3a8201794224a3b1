"""A pair in words and in tables, for the screen and the report. A is the baseline, and B is set against it."""

from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from workbench.analysis.compare.differences import FiguresByName
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.ratio import ALLOWANCES, Ratio, RatioOutcome
from workbench.analysis.compare.times import Side, TimeComparison
from workbench.model.formatting import ABSENT, format_figure, format_value, listed, plural
from workbench.model.profile import Figure
from workbench.report.components.grid import Cell, text
from workbench.report.names import tags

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
_COUNTS = ("gld_transactions", "gst_transactions"), ("inst_executed",)


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def kernel_name(side: Side) -> str:
    if not (kernel := side.kernel):
        return ""
    namesakes = [each for each in side.run.kernels if each.name == kernel.name]
    return kernel.name + tags(namesakes)[[each.id for each in namesakes].index(kernel.id)]


def full_name(side: Side) -> str:
    return f"{kernel_name(side)} in {side.run.name}" if side.kernel else side.run.name


def side_name(side: Side, opposite: Side) -> str:
    """Without what the two have in common."""
    run = side.run.name
    if side.run.target == opposite.run.target:
        run = run.removeprefix(side.run.target).strip() or "defaults"
    return " · ".join(filter(None, (kernel_name(side), run * (not side.kernel or side.run is not opposite.run))))


def kernel_names(pair: Pair) -> str:
    """Of two kernels, within their runs' pair."""
    return " → ".join(dict.fromkeys(map(kernel_name, pair.sides)))


def times(value: float) -> str:
    return f"{value:#.3g}".rstrip(".") + "×" if 0.01 <= value < 999 else f"{format_value(value, 'number')}×"


def interval(ratio: Ratio) -> str:
    return f"{times(ratio.low)[:-1]}–{times(ratio.high)[:-1]}"


def _about(*figures: Figure) -> str:
    return "~" * any(figure.origin == "estimated" for figure in figures)


def _counts(pair: Pair, place: int) -> Iterator[str]:
    """They stand in for the time on the emulator."""

    def total(figures: FiguresByName, names: Sequence[str]) -> Figure | None:
        known = [figures[name] for name in names if name in figures]
        return Figure(sum(each.value for each in known), known[0].origin) if len(known) == len(names) else None

    for names in _COUNTS:
        if not any(side.run.device.emulated for side in pair.sides):
            yield ""
            continue
        one, own = (total(pair.figures[at], names) for at in (0, place))
        ratio = _about(one, own) + times(own.value / one.value) if own and one and one.value else ""
        yield f"{format_figure(own, 'count')} {ratio:>7}"


def baseline_cells(name: Cell, pair: Pair) -> list[Cell]:
    return [name, format_value(pair.times_ns[0], "ns"), "", "", Text("baseline", "dim"), *_counts(pair, 0), ""]


def cells(name: Cell, pair: Pair) -> list[Cell]:
    found, agreement = pair.speed, pair.agreement
    verdict: list[Cell] = ["", "", Text("not ranked" * (not pair.other.run.device.emulated), "dim")]
    if found:
        outcome = Text(*_OUTCOMES[found.ratio.outcome])
        if pair.size_change:
            outcome.append(", other sizes" if pair.size_change.certain else ", other sizes?", "yellow")
        verdict = [times(found.ratio.value), Text(interval(found.ratio), "dim"), outcome]
    results = agreement.verdict if agreement and agreement.verdict != "unknown" else ABSENT
    style = "bold red" if results == "differ" else ""
    return [
        name,
        format_value(pair.times_ns[1], "ns"),
        *verdict,
        *_counts(pair, 1),
        Text(results, style) if style else results,
    ]


def headline(pair: Pair) -> Text:
    unit = "a call" if pair.baseline.kernel else "a run"
    before, after = (format_value(time_ns, "ns") for time_ns in pair.times_ns)
    if not (found := pair.speed):
        taken = f" B takes {after} {unit}, and A {before}." * all(pair.times_ns)
        return Text.assemble(("No verdict on speed", "bold"), text(f": {pair.unranked}.{taken}"))
    outcome = found.ratio.outcome
    said = {"same": "B is the same", "too close to call": "Too close to call"}
    inverse = f" That is {times(1 / found.ratio.value)} as fast." * (found.ratio.value < 0.2)
    return Text.assemble(
        (said.get(outcome, f"B is {outcome}"), _OUTCOMES[outcome][1].replace("dim", "") or "bold"),
        f": {times(found.ratio.value)} the time ({interval(found.ratio)}), {after} {unit} against {before}.{inverse}",
    )


def method(pair: Pair, found: TimeComparison) -> str:
    """How it was timed, and what the interval allows for that."""
    basis, cache = found.ratio.basis, f"{found.cache} cache"
    if basis == "in turn":
        rounds = plural(len(found.samples_ns[0]), "round")
        how = f"Timed in turn, {rounds}, {cache if found.cache else 'whole runs'}"
    elif basis == "traced":
        imported = any(side.run.imported_from for side in pair.sides)
        how = "From imported times" if imported else "From one trace of each"
    else:
        how = f"Timed apart, {'on one card' if basis == 'same card' else 'perhaps on two cards'}, {cache}"
    share, call_ns = ALLOWANCES[basis]
    return f"{how}. Allowance: {100 * share:g}% + {format_value(call_ns, 'ns')} a call."


def legend(pair: Pair) -> Iterator[Text]:
    for letter, style, side in zip("AB", (A_STYLE, B_STYLE), pair.sides, strict=True):
        yield Text.assemble((f"{letter}  ", f"bold {style}"), text(full_name(side)))


def _listed(sides: Sequence[Side], name: Callable[[Side], str]) -> str:
    """Only the names that are shown are worked out, since each takes a walk through its run."""
    return listed((name(side) if place < MOST_NAMES else "" for place, side in enumerate(sides)), MOST_NAMES)


def without_counterpart(sides: Sequence[Side]) -> str:
    return f"With no counterpart: {_listed(sides, full_name)}."


def unpaired_lines(pair: Pair) -> Iterator[Text]:
    for letter, sides in zip("AB", pair.unpaired, strict=True):
        if sides:
            yield text(f"Only in {letter}: {_listed(sides, kernel_name)}.", "yellow")


def verdict_lines(pair: Pair) -> Iterator[Text]:
    yield headline(pair)
    if pair.cause:
        yield text(pair.cause)
    if pair.agreement:
        yield text(pair.agreement.sentence, "bold red" * (pair.agreement.verdict == "differ"))
    yield from (text(f"! {sentence(warning)}", "yellow") for warning in pair.warnings)
    if pair.speed:
        yield text(method(pair, pair.speed), "dim")
    if not pair.agreement:
        yield Text("The results were not compared: that needs a live comparison.", "dim")


def difference_cells(pair: Pair, most: int | None = None) -> list[list[Cell]]:
    rows: list[list[Cell]] = []
    for item in pair.differences[:most]:
        metric, rose = item.metric, item.other.value > item.baseline.value
        style = "" if not metric.better else "green" if rose == (metric.better == "higher") else "yellow"
        about = _about(item.baseline, item.other)
        change = "from 0" if item.ratio is None else about + times(item.ratio) if item.ratio else "to 0"
        figures = (format_figure(figure, metric.unit) for figure in (item.baseline, item.other))
        rows.append([metric.label, *figures, Text(f"{change} {'▲' if rose else '▼'}", style)])
    return rows


def no_differences(pair: Pair) -> str:
    shared = pair.figures[0].keys() & pair.figures[1].keys() & {"gld_transactions", "inst_executed"}
    return "No figure differs by 2% or more." if shared else "They have no counts in common that differ."
