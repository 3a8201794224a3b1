"""A comparison as text."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.gate import Gate, GateCheck, GateResult
from workbench.analysis.compare.pairs import Pair, describe_cut
from workbench.analysis.compare.sweeps import Sweep
from workbench.model.formatting import format_value
from workbench.report.compare import overlays, pairs, running_time, sweeps
from workbench.report.components.grid import (
    Cell,
    columns,
    heading,
    indent,
    labelled_rows,
    measure_name_room,
    rule,
    text,
)
from workbench.report.components.markup import Alternatives, Conclusion, Heading
from workbench.report.formatting import device_label

MOST_KERNELS, MOST_DIFFERENCES, MOST_SOURCE_LINES, MOST_PASSES = 20, 6, 40, 20
INTERLEAVED_TIMING = "Interleaved timing"
NOTHING_TO_COMPARE = (
    "there is nothing to compare, since no problem has two runs. Name a second target or profile, "
    "two kernels as FILE:NAME, or several values of a study's option with --set"
)
_DRAWING_COLUMNS, _HISTOGRAM_ROWS, _PLOT_ROWS = 74, 6, 11
_RESULTS: dict[GateResult, tuple[str, str]] = {
    "regression": ("✗", "bold red"),
    "undecided": ("?", "bold yellow"),
    "pass": ("✓", "green"),
    "skipped": ("–", "dim"),
}


def comparison_report(
    comparison: Comparison, width: int, gate: Gate | None = None, *, recording: bool = False
) -> Group:
    """Lay out a comparison: a table for each baseline, then each pair in full, the sweeps and the gate."""
    paragraphs: list[list[RenderableType]] = [[text(note, "yellow") for note in comparison.notes]]
    for group in comparison.groups:
        paragraphs += [_running_time_table(group, recording), [_title(group, recording), _ratio_table(group)]]
    if comparison.alone and not gate:
        paragraphs.append([text(pairs.without_counterpart(comparison.alone), "yellow")])
    for place, pair in enumerate(pair for group in comparison.groups for pair in group):
        paragraphs += _pair_in_full(pair, width, is_folded=place > 0)
    for sweep in comparison.sweeps:
        paragraphs.append([rule(f"Against {sweep.parameter}", width), *map(text, sweep.remarks)])
        paragraphs += [_sweep_plots(sweep, width), [columns(*sweeps.table(sweep))]]
    if gate:
        paragraphs.append([_conclude_gate(gate, width)])
    parts: list[RenderableType] = []
    for paragraph in filter(None, paragraphs):
        if parts:
            parts.append(Text())
        parts += paragraph
    return Group(*parts)


def _sweep_plots(sweep: Sweep, width: int) -> list[RenderableType]:
    charts = sweeps.charts(sweep)
    return [Alternatives(lambda: sweeps.plots(sweep, width, _PLOT_ROWS), lambda: charts)] if charts else []


def interleaved_section(comparison: Comparison, width: int, recording: bool) -> Iterator[RenderableType]:
    """Lay out a profile's interleaved timings in brief, for its report."""
    yield from (Text(), rule(INTERLEAVED_TIMING, width))
    for group in comparison.groups:
        causes = [(pairs.side_name(pair.other, pair.baseline), pair.cause) for pair in group if pair.cause]
        yield from _running_time_table(group, recording)
        yield _title(group, recording)
        yield _ratio_table(group)
        if causes:
            yield indent(labelled_rows(causes))
        yield Text()
    yield Text("gpuwb compare, given the saved profile, shows each pair in full.", "dim")


def _title(group: Sequence[Pair], recording: bool, measure: str = "") -> Heading:
    """Name a group's baseline, its GPU and what was measured, which by default is the kernels' time."""
    baseline = group[0].baseline
    if not measure:
        measure = "per call" if baseline.kernel else "per run"
        if any(pair.running_time for pair in group):
            measure = f"kernels alone, {measure}"
    return heading(f"{pairs.full_name(baseline)} · {device_label(baseline.run, recording)} · {measure}")


def _running_time_table(group: Sequence[Pair], recording: bool) -> list[RenderableType]:
    """Lay out a group's running times. The baseline's row is repeated only where a pair takes its time another way."""
    rows: list[list[Cell]] = []
    last_baseline_time = None
    for pair in group:
        if pair.running_time:
            baseline_row, other_row = pairs.running_time_rows(pair, pair.running_time)
            if baseline_row[1] != last_baseline_time:
                rows.append(baseline_row)
                last_baseline_time = baseline_row[1]
            rows.append(other_row)
    if not rows:
        return []
    return [_title(group, recording, "running time"), columns(pairs.HEADINGS[:5], rows, pairs.ALIGN[:5])]


def _ratio_table(group: Sequence[Pair]) -> RenderableType:
    first = group[0]
    rows = [pairs.baseline_cells(pairs.side_name(first.baseline, first.other), first)]
    rows += (pairs.cells(pairs.side_name(pair.other, pair.baseline), pair) for pair in group)
    return columns(pairs.HEADINGS, rows, pairs.ALIGN)


def _section(title: str, *content: RenderableType) -> list[RenderableType]:
    return [heading(title), indent(Group(*content))] if content else []


def _pair_in_full(pair: Pair, width: int, is_folded: bool) -> Iterator[list[RenderableType]]:
    """Yield the paragraphs on one pair: its verdict, kernels, samples, figures, ablations and source."""
    title = f"{pairs.side_name(pair.other, pair.baseline)} against {pairs.side_name(pair.baseline, pair.other)}"
    yield [rule(title, width, is_folded=is_folded), *pairs.legend(pair)]
    yield [*pairs.verdict_lines(pair)]
    if pair.running_time and pair.host_changes:
        host_table = columns(running_time.HOST_HEADINGS, [*running_time.host_line_cells(pair)], running_time.HOST_ALIGN)
        span = running_time.SPAN_WORDS[pair.running_time.span]
        yield _section(f"Host lines that changed: time with no kernel running, {span}", host_table)
    if not pair.baseline.kernel and not pair.is_one_kernel:
        yield _section("Kernels, per call", *_kernel_table(pair, width - 2))
    shown, samples_ns = overlays.samples_of(pair)
    if samples_ns:
        of = "a run" if not shown.baseline.kernel else pairs.kernel_names(shown)
        histograms = Alternatives(
            terminal=lambda: overlays.distributions(samples_ns, _DRAWING_COLUMNS, _HISTOGRAM_ROWS),
            shared=lambda: [overlays.distribution_chart(samples_ns)],
        )
        yield _section(f"Times of {of}", histograms)
    if any(describe_cut(side.run) and not side.kernel for side in pair.sides):
        pair = pair.lead or pair
    rows = pairs.difference_cells(pair, MOST_DIFFERENCES)
    table = columns(pairs.DIFFERENCE_HEADINGS, rows, pairs.DIFFERENCE_ALIGN)
    scope = f"in a call of {pairs.kernel_names(pair)}" if pair.baseline.kernel else "over all calls"
    yield _section(f"What differs most, {scope}", table if rows else Text(pairs.no_differences(pair), "dim"))
    if lead := pair.lead:
        if bars := overlays.ablations(lead, _DRAWING_COLUMNS):
            drawn = Alternatives(terminal=lambda: bars, shared=lambda: [overlays.ablation_table(lead)])
            yield _section(f"Memory or math in {pairs.kernel_names(lead)}", drawn)
        lines = overlays.source_lines(lead)
        if len(lines) > MOST_SOURCE_LINES:
            more = Text(f"{len(lines) - MOST_SOURCE_LINES:,} more lines are in --format json.", "dim")
            lines = [*lines[:MOST_SOURCE_LINES], more]
        yield _section("Source", *lines)


def _kernel_table(pair: Pair, width: int) -> Iterator[RenderableType]:
    rows: list[list[Cell]] = []
    listed = pair.kernels[:MOST_KERNELS]
    for inner in listed:
        calls = " → ".join(dict.fromkeys(f"{side.kernel.calls:,}" for side in inner.sides if side.kernel))
        rows.append([calls, *pairs.cells("", inner)[1:-1]])
    if rows:
        headings = "calls", "B's time", *pairs.HEADINGS[2:-1]
        room = measure_name_room(headings, rows, width)
        named = [[pairs.kernel_names(inner, room), *row] for inner, row in zip(listed, rows, strict=True)]
        yield columns(("", *headings), named, "~>" + pairs.ALIGN[1:])
    if len(pair.kernels) > MOST_KERNELS:
        yield Text(f"--format csv or json gives all {len(pair.kernels):,}.", "dim")
    yield from pairs.unpaired_lines(pair)


def _conclude_gate(gate: Gate, width: int) -> Conclusion:
    """Give the gate's result and its checks, the worst first. Those that passed are left out if they are many."""
    counts = Counter(check.result for check in gate.checks)
    checks = sorted(gate.checks, key=lambda check: [*_RESULTS].index(check.result))
    listed = [check for check in checks if check.result != "pass" or counts["pass"] <= MOST_PASSES]
    table = columns(("", "", ""), [*map(_check_cells, listed)], "<~~")
    notes = (text(note, "yellow") for note in gate.notes)
    return Conclusion(text(_count_checks(gate), _RESULTS[gate.result][1]), [rule("Gate", width), table, *notes])


def _check_cells(check: GateCheck) -> list[Cell]:
    mark, style = _RESULTS[check.result]
    name = pairs.full_name(check.side)
    if check.running_time:
        name += ", running time"
    elif check.pair and check.pair.running_time:
        name += ", all kernels"
    elif check.side.kernel is None:
        name += " as a whole"
    return [Text(f"{mark} {check.result}", style), name, check.reason]


def gate_summary(gate: Gate) -> str:
    """State the gate's result, and what it could not check."""
    return " ".join([_count_checks(gate), *gate.notes])


def _count_checks(gate: Gate) -> str:
    """State the gate's result and count its checks, in a sentence."""
    counts = Counter(check.result for check in gate.checks)
    words: dict[GateResult, str] = {
        "regression": "slower",
        "undecided": "undecided",
        "pass": "passed",
        "skipped": "skipped",
    }
    tally = ", ".join(f"{counts[result]:,} {word}" for result, word in words.items() if counts[result])
    result = {"regression": "failed", "pass": "passed"}.get(gate.result, "could not decide")
    return f"The gate of {format_value(gate.limit, 'ratio')} {result}: {tally or 'there was nothing to check'}."
