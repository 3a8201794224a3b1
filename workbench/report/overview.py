"""The default text report: what to do first and the kernel table, in about one screen."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from rich.console import RenderableType
from rich.text import Text

from workbench.analysis.summary import KernelSummary, RunSummary
from workbench.analysis.summary.priorities import Priority
from workbench.model.closed import describe_closed
from workbench.model.formatting import join_names
from workbench.model.name_cutting import cut_names
from workbench.model.profile import CLOSED, Run
from workbench.report.components.grid import heading, indent, text
from workbench.report.components.markup import only_shared
from workbench.report.components.priorities import FIRST_STEPS, explain_priority, priorities_list, steady_sentences
from workbench.report.components.program import format_program_figure
from workbench.report.components.wall_time import RankedKernels
from workbench.report.kernel import kernel_body, kernel_heading, kernel_section
from workbench.report.kernel_table import KERNELS, kernel_table
from workbench.report.run import run_notices, short_run_name

EXPLAINED, NAMED = 3, 5  # items of the list: in full, and then in a row each
MOST_ROWS = 10
MOST_REMARKS = 6
MOST_ADVICE = 4  # for the runs of a study together

_PROGRAM_RATIOS = ("gld_efficiency", "theoretical_occupancy")


def run_overview(summary: RunSummary, width: int) -> Iterator[list[RenderableType]]:
    """Give the paragraphs on one run, of which some may be empty."""
    ranked = RankedKernels(summary.run)
    detailed = _choose_detailed(summary)
    yield [*run_notices(summary.run), *steady_sentences(summary)]
    if summary.priorities:
        yield list(priorities_list(summary.priorities, width, EXPLAINED, NAMED))
    if summary.kernels:
        table = kernel_table(summary, ranked, MOST_ROWS, width)
        yield [only_shared(heading(KERNELS)), *table, *_program_sentence(summary)]
    yield list(_remarks([summary.kernels[index] for index in ranked.order], detailed))
    for index, kernel in enumerate(summary.kernels):
        if kernel in detailed:
            yield list(kernel_section(ranked.name(index), kernel, width, ()))


def study_overview(runs: Sequence[RunSummary], among: Sequence[Run], width: int) -> Iterator[list[RenderableType]]:
    """Give the paragraphs on some of the runs of a table, `among`. What they have in common is said once."""
    yield from study_advice(runs, among, width)
    notices: dict[str, tuple[Text, list[str]]] = {}
    for summary in runs:
        for notice in run_notices(summary.run, alone=False):
            notices.setdefault(notice.plain, (notice, []))[1].append(short_run_name(summary.run, among))
    yield [
        notice if len(names) == len(runs) else text(f"{join_names(names, 3)}: ", "bold") + notice
        for notice, names in notices.values()
    ]
    kernels = [kernel for summary in runs for kernel in summary.kernels]
    yield list(_remarks(kernels, [kernel for summary in runs for kernel in _list_requested(summary)]))
    for summary in runs:
        for kernel in _list_requested(summary):
            name = f"{short_run_name(summary.run, among)}: {kernel.kernel.name}"
            yield [kernel_heading(name, kernel.kernel, is_folded=True), *kernel_body(kernel, width, ())]


def study_advice(runs: Sequence[RunSummary], among: Sequence[Run], width: int) -> Iterator[list[RenderableType]]:
    """Give each run's first item. Runs for which it is the same share a paragraph."""
    by_advice: dict[object, tuple[Priority, list[str]]] = {}
    near_limit = []
    for summary in runs:
        item = next((item for item in summary.priorities if item.advice), None)
        if item and item.finding and item.finding.kind == "good":
            near_limit.append(short_run_name(summary.run, among))
        elif item:
            key = item.title, item.line, item.finding.kind if item.finding else None
            by_advice.setdefault(key, (item, []))[1].append(short_run_name(summary.run, among))
    for item, names in list(by_advice.values())[:MOST_ADVICE]:
        where = "every run" if len(names) == len(runs) else join_names(names, 2)
        if len(names) > 1 and item.evidence:  # its figures are those of one run
            item = replace(item, evidence=f"With {names[0]}: {item.evidence}")
        yield [heading(FIRST_STEPS, f"in {where}"), indent(explain_priority(item, width - 2))]
    if near_limit:
        yield [text(f"Already near the GPU's limit: {join_names(near_limit, 4)}.", "green")]
    if others := [name for _, names in list(by_advice.values())[MOST_ADVICE:] for name in names]:
        yield [Text(f"--lines gives the advice for the other {len(others):,} of the runs.", "dim")]


def _list_requested(summary: RunSummary) -> list[KernelSummary]:
    """List the kernels with clocked regions, or with what-ifs or hardware counters that this command asked for."""
    return [
        each
        for each in summary.kernels
        if each.kernel.regions or (not summary.recording and (each.kernel.what_ifs or each.kernel.stalls))
    ]


def _choose_detailed(summary: RunSummary) -> list[KernelSummary]:
    """Choose the kernels to show in detail: a run's only one, unless the host matters more, and those asked about."""
    host_leads = summary.run.steady and summary.priorities and summary.priorities[0].kind != "kernel"
    if len(summary.kernels) == 1 and not host_leads:
        return summary.kernels
    return _list_requested(summary)


def _program_sentence(summary: RunSummary) -> Iterator[Text]:
    """Give the leading whole-program ratios, if there are several kernels to combine."""
    if len(summary.kernels) < 2 or summary.run.steady:
        return
    program = summary.program.chosen
    ratios = [
        f"{program.metrics[name].label} {format_program_figure(program, name)}"
        for name in _PROGRAM_RATIOS
        if name in program.figures
    ]
    if ratios:
        yield text(f"Whole program, weighted by {program.weight}: {', '.join(ratios)}.", "dim")


def _remarks(kernels: Sequence[KernelSummary], detailed: Collection[KernelSummary]) -> Iterator[Text]:
    """Give each warning, and each reason that figures are missing, once with the kernels that it holds for."""
    holders: dict[str, dict[str, None]] = {}
    for summary in kernels:
        for remark in summary.warnings if summary not in detailed else ():
            holders.setdefault(remark, {})[summary.kernel.name] = None
    if any(summary.kernel.compiler == CLOSED and summary not in detailed for summary in kernels):
        yield text(describe_closed([summary.kernel for summary in kernels]), "dim")
    all_names = cut_names(summary.kernel.name for summary in kernels)
    for remark, names in list(holders.items())[:MOST_REMARKS]:
        prefix = "" if names.keys() == all_names.keys() else f"{join_names(map(all_names.__getitem__, names), 2)}: "
        yield text(prefix + remark, "yellow")
    if len(holders) > MOST_REMARKS:
        yield Text(f"--lines gives {len(holders) - MOST_REMARKS:,} more notes on kernels.", "yellow")
