"""Arranges a profile for a page: what to do first, and then all the detail, folded. The parts are the text report's."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from workbench.analysis.summary import KernelSummary, ProfileSummary, RunSummary
from workbench.model.host import Steady
from workbench.model.profile import Line, Run
from workbench.report import text as text_report
from workbench.report.bugs import bugs_section, checked_section
from workbench.report.compare.search import searches_report
from workbench.report.compare.text import INTERLEAVED_TIMING, comparison_report
from workbench.report.components.grid import heading, labelled_rows, rule, text
from workbench.report.components.markup import UNWRAPPED, Heading, Picture, end_section, run_anchor
from workbench.report.components.priorities import priorities_list, split_steady_time, steady_sentences
from workbench.report.components.source import NO_SOURCE, Margin, SourceRow, source_tables
from workbench.report.components.wall_time import RankedKernels
from workbench.report.facts import device_facts
from workbench.report.fixes import fix_report
from workbench.report.formatting import printable
from workbench.report.html.roofline import chart_roofline
from workbench.report.kernel import kernel_body, kernel_heading
from workbench.report.kernel_table import KERNELS, kernel_table
from workbench.report.legend import legend_terms
from workbench.report.lines import ROOFLINE, access_section, kept_tables
from workbench.report.overview import study_advice
from workbench.report.run import (
    HOST_HEADINGS,
    TIMELINE,
    explain_no_timeline,
    full_run_name,
    host_cells,
    host_heading,
    run_notices,
    traced_paragraphs,
)

# These keep a page small, whatever the profile. Its JSON and CSV have the rest.
MOST_RUNS, MOST_KERNELS = 48, 120  # in detail, on a whole page
MOST_ROWS, MOST_SITES, MOST_EXPLAINED = 100, 12, 8

_PICTURE_COLUMNS = 108
_CONTEXT = 3  # lines on each side of a host line


@dataclass(frozen=True)
class SplitBar(Picture):
    """A bar that is divided into named shares."""

    shares: dict[str, float]


def arrange_profile(summary: ProfileSummary) -> Iterator[object]:
    """Yield the parts of a profile's page: any searches and fixes, each target's runs, and then the comparisons."""
    profile = summary.profile
    if not (profile.runs or profile.searches):
        yield Text(text_report.NO_RUNS)
    yield searches_report(profile, UNWRAPPED)
    yield from (fix_report(run, UNWRAPPED, summary.recording) for run in profile.runs if run.patch)
    detailed = summary.runs[:MOST_RUNS]
    for title, runs in text_report.group_runs(summary):
        yield heading("The program without the patch" if all(each.run.patch for each in runs) else title, level=1)
        if text_report.are_only_checked(runs):
            yield from checked_section([each.run for each in runs], UNWRAPPED)
        else:
            yield from _arrange_target(runs, detailed)
    if profile.interleaved:
        yield heading(INTERLEAVED_TIMING, level=1)
        yield comparison_report(summary.comparison, UNWRAPPED, recording=summary.recording)


def _arrange_target(runs: Sequence[RunSummary], detailed: Collection[RunSummary]) -> Iterator[object]:
    """Yield the parts on the runs of one target and device."""
    plain_runs = [summary.run for summary in runs]
    most_kernels = MOST_KERNELS // len(detailed)
    said = text_report.common_remarks(runs)
    yield from (text(remark, "yellow") for remark in said)
    yield from bugs_section(plain_runs, UNWRAPPED)
    if len(runs) == 1 and runs[0] in detailed:
        yield from _arrange_run(runs[0], said, most_kernels)
    else:
        yield from (heading("Runs"), text_report.runs_table(runs))
        yield from (part for paragraph in study_advice(runs, plain_runs, UNWRAPPED) for part in paragraph)
        yield end_section()
        if left_out := sum(summary not in detailed for summary in runs):
            yield Text(f"{left_out:,} of these are not shown in detail. FILE:NAME picks a run out of a profile.", "dim")
        for summary in filter(detailed.__contains__, runs):
            name = full_run_name(summary.run, plain_runs)
            yield Heading(text(name), level=2, is_folded=True, anchor=run_anchor(summary.run.id))
            yield from _arrange_run(summary, said, most_kernels)
    if chart := chart_roofline(plain_runs):
        yield from (heading(ROOFLINE, level=2), chart)
    if terms := [*device_facts(plain_runs[0].device), *legend_terms(plain_runs)]:
        yield from (rule(text_report.KEY, UNWRAPPED, is_folded=True), labelled_rows(terms))


def _arrange_run(summary: RunSummary, said: Collection[str], most_kernels: int) -> Iterator[object]:
    run, ranked = summary.run, RankedKernels(summary.run)
    yield from (*run_notices(run), *steady_sentences(summary))
    if run.steady:
        yield SplitBar(split_steady_time(run.steady))
    if summary.priorities:
        yield from priorities_list(summary.priorities, UNWRAPPED, MOST_EXPLAINED, len(summary.priorities))
    if run.timeline and run.timeline.events:
        from workbench.report.html.timeline import draw_timeline

        yield from (heading(TIMELINE), *draw_timeline(ranked))
    if run.steady and (tables := _annotate_host_source(run, run.steady)):
        yield from (host_heading(run.steady), *tables)
    if run.kernels:
        yield from (heading(KERNELS), *kernel_table(summary, ranked, MOST_ROWS))
        if not run.timeline:
            yield Text(explain_no_timeline(summary), "dim")
        if len(run.kernels) > most_kernels:
            yield Text(f"The largest {most_kernels:,} are shown in detail. --kernel NAME picks others.", "dim")
    for rank, index in enumerate(ranked.order[:most_kernels]):
        yield kernel_heading(ranked.name(index), run.kernels[index], is_folded=rank > 0)
        yield from _arrange_kernel(summary.kernels[index], said)
    yield from (part for parts in traced_paragraphs(summary, ranked, ranked.order[:MOST_ROWS]) for part in parts)
    if text_report.has_program_figures(summary):
        yield from text_report.program_section(summary)


def _arrange_kernel(summary: KernelSummary, said: Collection[str]) -> Iterator[object]:
    kernel = summary.kernel
    yield from kernel_body(summary, UNWRAPPED, said)
    if kernel.lines or kernel.line_times:
        yield from (heading("Source", level=4), *Margin(kernel, summary.code, UNWRAPPED).tables())
    if sites := sorted(kernel.sites, key=lambda site: site.needed - site.transactions)[:MOST_SITES]:
        some = f"the {len(sites)} of {len(kernel.sites):,} that waste most" if len(sites) < len(kernel.sites) else ""
        yield heading("What one warp accesses", some, level=4, is_folded=True)
        yield from (access_section(site, kernel, _PICTURE_COLUMNS) for site in sites)
    if summary.kept_lines:
        yield from (heading("What the ablation kept", level=4, is_folded=True), *kept_tables(summary))


def _annotate_host_source(run: Run, steady: Steady) -> Sequence[object]:
    """Give the host code round the lines that took steady time. A bar is the time in which a line kept kernels away."""
    timed = {Line(host.file, host.line): host for host in run.host_lines if host.time_ns or host.cost_ns}
    most_ns = max((host.cost_ns for host in timed.values()), default=0) or 1
    rows = {}
    for file in dict.fromkeys(line.file for line in timed):
        texts = {line.number: NO_SOURCE for line in timed if line.file == file} | run.host_source.get(file, {})
        near = {line.number + step for line in timed if line.file == file for step in range(-_CONTEXT, _CONTEXT + 1)}
        numbers = sorted(near.intersection(texts))
        source = textwrap.dedent("\n".join(printable(texts[number].expandtabs(4).rstrip()) for number in numbers))
        for number, code in zip(numbers, source.split("\n"), strict=True):
            host = timed.get(Line(file, number))
            cells = host_cells(host, steady) if host else [""] * len(HOST_HEADINGS)
            rows[Line(file, number)] = SourceRow(host.cost_ns / most_ns if host else 0, cells, code)
    return source_tables(HOST_HEADINGS, rows)
