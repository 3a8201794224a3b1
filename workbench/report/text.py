"""Profiles as text, for 80 columns or more."""

import itertools
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.program.weighting import (
    SHARED_TIME,
    ProgramFigure,
    ProgramFigures,
)
from workbench.analysis.summary import ProfileSummary, RunSummary
from workbench.analysis.summary.kernel import instruction_mix, other_metrics
from workbench.model.formatting import ABSENT, format_value
from workbench.model.metrics import METRICS, Unit, as_counted
from workbench.model.profile import Run
from workbench.report.bugs import bugs_section, checked_section
from workbench.report.compare.search import searches_report
from workbench.report.compare.text import interleaved_section
from workbench.report.components.grid import Cell, columns, heading, indent, labelled_rows, rule, text
from workbench.report.components.markup import mark, only_terminal, run_anchor
from workbench.report.components.program import (
    describe_coverage,
    describe_excess,
    format_program_figure,
    format_term,
    verdict_shares,
)
from workbench.report.components.shares import list_shares
from workbench.report.facts import MOST_FOREIGN, device_facts
from workbench.report.formatting import title_group, title_run
from workbench.report.legend import legend_terms
from workbench.report.lines import runs_lines
from workbench.report.overview import run_overview, study_overview
from workbench.report.run import full_run_name, run_paragraphs, short_run_name

HOW_TO_GET_MORE = "More: --kernel NAME for one kernel, --lines for everything, or --format json."
NO_RUNS = "The profile has no runs."
KEY = "Key"

MOST_PROCESSES = 2  # that the short report gives in full
MOST_TERMS = 4  # of a weighted sum that are written out
COMPARABLE = 0.99  # a coverage at which runs can still be compared

# The whole-program figures that lead the text. Imported figures and `other_metrics` follow them.
_RATIOS = (
    *("gld_efficiency", "gst_efficiency", "bytes_per_s", "peak_bandwidth_share", "theoretical_occupancy"),
    *("achieved_occupancy", "sm_share", "warp_execution_efficiency", "inst_per_warp", "ipc"),
    *("l1_hit_rate", "l2_hit_rate"),
)
_TOTALS = (
    *("total_time_ns", "footprint_bytes", "dram_bytes", "atomic_requests", "shared_bank_conflicts"),
    *("local_requested_bytes", "divergent_branches", "inst_executed"),
)


def profile_text(summary: ProfileSummary, width: int, lines: bool = False, detail: bool = False) -> Group:
    """Give the runs of each target and device together, then the comparisons and the searches.

    `detail` adds every kernel's figures and a key, as does a profile from which some kernels or runs were picked.
    `lines` adds those, and the source lines' figures, the timeline and the roofline.
    """
    profile = summary.profile
    detail = detail or lines or profile.trimmed or any(run.left_out for run in profile.runs)
    parts: list[RenderableType] = []
    for title, runs in group_runs(summary):
        parts += [Text(), heading(title, level=1)]
        if are_only_checked(runs):
            parts += checked_section(_list_runs(runs), width)
            continue
        bugs = list(bugs_section(_list_runs(runs), width))
        section = list(_detailed_section(runs, width, lines) if detail else _overview_section(runs, width))
        has_bugs = any(each.run.bugs or each.run.unchecked for each in runs)
        gap = [Text()] if has_bugs and section[:1] != [Text()] else []
        parts += [*bugs, *gap, *section]
    if detail and (terms := list(legend_terms(profile.runs))):
        parts += [Text(), rule(KEY, width, is_folded=True), labelled_rows(terms)]
    if profile.interleaved:
        parts += interleaved_section(summary.comparison, width, summary.recording)
    if profile.searches:
        parts += [Text(), searches_report(profile, width)]
    if not detail and any(not kernel.is_only_checked for run in profile.runs for kernel in run.kernels):
        parts += [Text(), only_terminal(Text(HOW_TO_GET_MORE, "dim"))]
    if not parts:
        return Group(Text(NO_RUNS))
    return Group(*parts[1:])  # without the first blank line


def group_runs(summary: ProfileSummary) -> Iterator[tuple[str, list[RunSummary]]]:
    """Yield the runs of each target and device, after their title."""
    for _, group in itertools.groupby(summary.runs, key=lambda each: title_run(each.run, each.recording)):
        runs = list(group)
        yield title_group(_list_runs(runs), runs[0].recording), runs


def _list_runs(summaries: Sequence[RunSummary]) -> list[Run]:
    return [summary.run for summary in summaries]


def are_only_checked(runs: Sequence[RunSummary]) -> bool:
    """Say whether these runs looked for bugs, and measured nothing."""
    return any(kernel.is_only_checked for each in runs for kernel in each.run.kernels)


def _overview_section(runs: Sequence[RunSummary], width: int) -> Iterator[RenderableType]:
    """Give the runs of one target and device in short. An import or a chosen weight brings the weighted figures."""
    if len(runs) == 1:
        paragraphs = [*run_overview(runs[0], width), _weighted_figures(runs[0])]
    elif any(summary.run.process or summary.run.imported_from for summary in runs) and not runs[0].run.params:
        paragraphs = [[], [runs_table(runs)], *_process_overviews(runs, width)]
    else:
        paragraphs = [[], [runs_table(runs)], *_joint_overview(runs, _list_runs(runs), width)]
    yield from paragraphs[0]
    for paragraph in filter(None, paragraphs[1:]):
        yield from (Text(), *paragraph)


def _process_overviews(runs: Sequence[RunSummary], width: int) -> Iterator[list[RenderableType]]:
    """Give the busiest of a program's processes, or of a file's runs, in full, and the rest together."""
    ranked = sorted(runs, key=lambda summary: -(summary.run.busy_ns or 0))
    for summary in runs:
        if summary in ranked[:MOST_PROCESSES]:
            opening, *paragraphs = run_overview(summary, width)
            title = rule(full_run_name(summary.run, _list_runs(runs)), width)
            yield from ([title, *opening], *paragraphs, _weighted_figures(summary))
    if others := ranked[MOST_PROCESSES:]:
        yield [rule("The other runs" if runs[0].run.imported_from else "The other processes", width)]
        yield from _joint_overview(others, _list_runs(runs), width)


def _joint_overview(runs: Sequence[RunSummary], among: Sequence[Run], width: int) -> Iterator[list[RenderableType]]:
    """Give what several runs have in common, and then each one's weighted figures."""
    yield from study_overview(runs, among, width)
    for summary in runs:
        if figures := _weighted_figures(summary):
            yield [rule(full_run_name(summary.run, among), width), *figures]


def _weighted_figures(summary: RunSummary) -> list[RenderableType]:
    """Give the whole program's figures if the run was imported or a weight was chosen, and otherwise nothing."""
    is_wanted = summary.weight or summary.run.imported_from
    return list(program_section(summary)) if is_wanted and has_program_figures(summary) else []


def has_program_figures(summary: RunSummary) -> bool:
    """Say whether there are whole-program figures to give. One kernel is its own whole program."""
    program = summary.program.chosen
    return len(summary.kernels) > 1 and bool(program.figures or program.missing)


def _detailed_section(runs: Sequence[RunSummary], width: int, lines: bool) -> Iterator[RenderableType]:
    """Give the runs of one target and device: a table that compares them, then each in full."""
    if limits := list(device_facts(runs[0].run.device)):
        yield labelled_rows(limits)
    said = common_remarks(runs)
    yield from (text(remark, "yellow") for remark in said)
    if len(runs) > 1:
        yield from (Text(), runs_table(runs))
    for summary in runs:
        paragraphs = [paragraph for paragraph in run_paragraphs(summary, width, lines, said) if paragraph]
        if has_program_figures(summary):
            paragraphs.append(list(program_section(summary)))
        yield from (Text(), rule(full_run_name(summary.run, _list_runs(runs)), width))
        for index, paragraph in enumerate(paragraphs):
            if index:
                yield Text()
            yield from paragraph
    if lines:
        yield from runs_lines([summary.run for summary in runs], width)


def common_remarks(runs: Sequence[RunSummary]) -> list[str]:
    """Find what holds for every kernel, such as that the emulator has no times, so that it is said once."""
    remarks = [kernel.remarks for run in runs for kernel in run.kernels]
    if len(remarks) < 2:
        return []
    return [remark for remark in remarks[0] if all(remark in others for others in remarks)]


def _comparable_figure(summary: RunSummary, metric: str) -> str:
    """Format a run's figure for the table of runs. One that leaves calls out must not pass for the whole program."""
    if metric == "busy_time_ns" and summary.run.busy_ns is not None:
        return format_value(summary.run.busy_ns, "ns")
    program = summary.program.chosen
    formatted = format_program_figure(program, metric)
    figure = program.figures.get(metric)
    return f"{formatted} (part)" if figure and figure.coverage < COMPARABLE else formatted


def runs_table(runs: Sequence[RunSummary]) -> RenderableType:
    """Compare runs, by busy time where there is one: traced times add up kernels that ran side by side."""
    present = {name for summary in runs for name in summary.program.chosen.figures}
    if any(summary.run.busy_ns is not None for summary in runs):
        present.add("busy_time_ns")
    cost = next((name for name in ("busy_time_ns", "total_time_ns") if name in present), "gld_transactions")
    metrics = cost, "gld_efficiency", "theoretical_occupancy"
    rows: list[list[Cell]] = []
    for summary in runs:
        run = summary.run
        name = mark(text(short_run_name(run, _list_runs(runs))), "link", run_anchor(run.id))
        if summary.early_end:
            ending = Text(summary.early_end, "yellow" if run.error is None else "red")
            rows.append([name, *(ABSENT for _ in metrics), ABSENT, ending])
        else:
            limit = next(iter(summary.program.chosen.verdict_shares), ABSENT)
            rows.append([name, *(_comparable_figure(summary, metric) for metric in metrics), limit, ""])
    labels = (as_counted(METRICS[metric], present).label for metric in metrics)
    return columns(("run", *labels, "limit", ""), rows, "~>>><<")


def program_section(summary: RunSummary) -> Iterator[RenderableType]:
    """Give the weighted ratios, then the totals."""
    program = summary.program.chosen
    extra = [*_imported_metrics(summary.run, program), *other_metrics(program.figures)]
    ratios = list(dict.fromkeys((*_RATIOS, *(name for name in extra if program.metrics[name].combine == "weighted"))))
    totals = list(dict.fromkeys((*_TOTALS, *(name for name in extra if name not in ratios))))
    yield heading("Whole program", is_folded=True)
    if any(name in program.figures for name in ratios):
        yield indent(_ratios_table(summary, ratios))
    if rows := [(label, content) for label, content in _total_rows(summary, totals, ratios) if content]:
        yield from (Text(), indent(labelled_rows(rows)))


def _ratios_table(summary: RunSummary, names: Sequence[str]) -> RenderableType:
    """Give each ratio by another weight and by the chosen one, with its terms."""
    program = summary.program.chosen
    other = summary.program.weighted_by("transactions" if program.weight == "duration" else "duration")
    rows = []
    for name in names:
        if figure := program.figures.get(name):
            metric = program.metrics[name]
            by_weight = format_program_figure(other, name), format_program_figure(program, name)
            rows.append((metric.label, *by_weight, _format_terms(figure, metric.unit)))
            if excess := describe_excess(summary.program, name, brief=False):
                rows.append(("", "", "", excess))
    headings = "weighted by", other.weight, program.weight, "= sum of kernel × weight"
    return columns(headings, rows, "~>>~" if summary.run.imported_from else "<>>~")


def _total_rows(summary: RunSummary, totals: Sequence[str], ratios: Sequence[str]) -> Iterator[tuple[str, Cell]]:
    program = summary.program.chosen
    for name in totals:
        figure = program.figures.get(name)
        if figure and figure.value:
            label = as_counted(program.metrics[name], program.figures).label
            yield label, _with_coverage(f"{format_program_figure(program, name)} over all calls", figure)
    yield "mix", list_shares(instruction_mix({name: figure.value for name, figure in program.figures.items()}))
    yield "time by limit", verdict_shares(summary.program, {})
    absent = [name for name in ratios if name in program.missing]
    yield "absent", ", ".join(f"{program.metrics[name].label} ({program.missing[name]})" for name in absent)
    if summary.program.time_is_shared:
        yield "duration", f"{format_program_figure(program, 'busy_time_ns')} of busy time. {SHARED_TIME}"


def _imported_metrics(run: Run, program: ProgramFigures) -> list[str]:
    """List the figures that a file gave. Those under another profiler's names are listed only if they are few."""
    given = {name for kernel in run.kernels for name, figure in kernel.metrics.items() if figure.origin == "imported"}
    few = len(program.metrics) - len(METRICS) <= MOST_FOREIGN
    return [name for name in program.metrics if name in given and (few or name in METRICS)]


def _format_terms(figure: ProgramFigure, unit: Unit) -> str:
    """Write out a weighted sum. Of many kernels, only the heaviest are given."""
    parts = figure.contributions
    many = len(parts) > MOST_TERMS
    if many:
        parts = tuple(sorted(filter(None, parts), key=lambda part: -part.share)[: MOST_TERMS - 2])
    terms = [" × ".join(format_term(part, unit)[:2]) if part else ABSENT for part in parts]
    if many:
        terms.append("...")
    return _with_coverage(f"= {' + '.join(terms)}", figure)


def _with_coverage(phrase: str, figure: ProgramFigure) -> str:
    coverage = describe_coverage(figure, brief=False)
    return f"{phrase} ({coverage})" if coverage else phrase
