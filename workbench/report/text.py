"""Profiles as text, for 80 columns or more."""

import itertools
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.compare.comparison import recorded
from workbench.analysis.program.weighting import (
    SHARED_TIME,
    ProgramFigure,
    ProgramFigures,
    Weight,
    default_weight,
    summarise,
    time_is_shared,
)
from workbench.model.formatting import ABSENT, format_figure, format_value
from workbench.model.metrics import METRICS, MIX, Unit, as_counted
from workbench.model.profile import Figure, Profile, Run
from workbench.report.compare.search import searches_report
from workbench.report.compare.text import races_section
from workbench.report.components.grid import columns, indent, labelled, rule, text
from workbench.report.components.wall_time import state
from workbench.report.facts import MOST_FOREIGN, device_facts, largest
from workbench.report.formatting import device_label
from workbench.report.kernel import remarks
from workbench.report.legend import key
from workbench.report.lines import runs_lines
from workbench.report.run import run_parts

MOST_TERMS = 4  # of a weighted sum that are written out
COMPARABLE = 0.99  # a coverage at which runs can still be compared

# The whole-program figures in the text. JSON and CSV have them all.
_RATIOS = (
    *("gld_efficiency", "gst_efficiency", "bytes_per_s", "peak_bandwidth_share", "theoretical_occupancy"),
    *("achieved_occupancy", "sm_share", "warp_execution_efficiency", "inst_per_warp", "ipc"),
    *("l1_hit_rate", "l2_hit_rate"),
)
_TOTALS = (
    *("total_time_ns", "footprint_bytes", "dram_bytes", "atomic_requests", "shared_bank_conflicts"),
    *("local_requested_bytes", "divergent_branches", "inst_executed"),
)


def text_report(
    profile: Profile, width: int, weight: Weight | None = None, *, recording: bool = False, lines: bool = False
) -> Group:
    """The runs of each target and device together: a table that compares them, then each in full."""
    parts: list[RenderableType] = []
    for (target, device), group in itertools.groupby(
        profile.runs, key=lambda run: (run.target, device_label(run, recording))
    ):
        runs = list(group)
        programs = [summarise(run.kernels, weight or default_weight(run.kernels)) for run in runs]
        said = _common_remarks(runs)
        parts += [Text(), text(f"{target} · {device}", "bold")]
        if limits := list(device_facts(runs[0].device)):
            parts.append(labelled(limits))
        parts += (text(remark, "yellow") for remark in said)
        if len(runs) > 1:
            parts += [Text(), _runs_table(runs, programs)]
        for run, program in zip(runs, programs, strict=True):
            first, *rest = run_parts(run, profile, width, lines, said)
            if len(run.kernels) > 1 and (program.figures or program.missing):  # one kernel is its own whole program
                rest.append(list(_program_section(run, program)))
            body = [part for paragraph in filter(None, (first, *rest)) for part in (Text(), *paragraph)]
            parts += [Text(), rule(run.name, width), *body[1:]]
        if lines:
            parts += runs_lines(runs, width)
    if terms := list(key(profile.runs)):
        parts += [Text(), rule("Key", width), labelled(terms)]
    if profile.interleaved:
        parts += races_section(recorded(profile), width, recording)
    if profile.searches:
        parts += [Text(), searches_report(profile, width)]
    return Group(*parts[1:] or [Text("The profile has no runs.")])


def _common_remarks(runs: Sequence[Run]) -> list[str]:
    """What holds for every kernel, such as that the emulator has no times, is said once."""
    each = [remarks(kernel) for run in runs for kernel in run.kernels]
    return [remark for remark in each[0] if all(remark in other for other in each)] if len(each) > 1 else []


def _total(program: ProgramFigures, metric: str) -> str:
    figure = program.figures.get(metric)
    return format_figure(figure.figure, program.metrics[metric].unit) if figure else ABSENT


def _comparable(run: Run, program: ProgramFigures, metric: str) -> str:
    """A run that stopped early, or a figure that leaves calls out, must not pass for the whole program."""
    figure = program.figures.get(metric)
    if state(run):
        return ABSENT
    if metric == "busy_time_ns" and run.busy_ns is not None:
        return format_value(run.busy_ns, "ns")
    if figure is None:
        return ABSENT
    return _total(program, metric) + " (part)" * (figure.coverage < COMPARABLE)


def _runs_table(runs: Sequence[Run], programs: Sequence[ProgramFigures]) -> RenderableType:
    """By busy time where there is one: traced times add up kernels that ran side by side."""
    known = {name for program in programs for name in program.figures}
    known |= {"busy_time_ns" for run in runs if run.busy_ns is not None}
    cost = next((name for name in ("busy_time_ns", "total_time_ns") if name in known), "gld_transactions")
    metrics = cost, "gld_efficiency", "theoretical_occupancy"
    rows = [
        (
            run.name.removeprefix(run.target).strip() or "defaults",
            *(_comparable(run, program, metric) for metric in metrics),
            ABSENT if state(run) else next(iter(program.verdict_shares), ABSENT),
            Text(state(run), "yellow" if run.error is None else "red") if state(run) else "",
        )
        for run, program in zip(runs, programs, strict=True)
    ]
    labels = (as_counted(METRICS[metric], known).label for metric in metrics)
    return columns(("run", *labels, "limit", ""), rows, "~>>><<")


def _program_section(run: Run, program: ProgramFigures) -> Iterator[RenderableType]:
    other = summarise(run.kernels, "transactions" if program.weight == "duration" else "duration")
    ratios = []
    table, imported = program.metrics, _imported(run, program)
    weighted = dict.fromkeys((*_RATIOS, *(name for name in imported if table[name].combine == "weighted")))
    for name in weighted:
        if figure := program.figures.get(name):
            unit = table[name].unit
            ratios.append((table[name].label, _total(other, name), _total(program, name), _terms(figure, unit)))
            if name in ("gld_efficiency", "gst_efficiency") and (excess := _excess(program, name[:3])):
                ratios.append(("", "", "", excess))
    totals = [
        (as_counted(table[name], program.figures).label, f"{_total(program, name)} over all calls{_coverage(figure)}")
        for name in dict.fromkeys((*_TOTALS, *(name for name in imported if name not in weighted)))
        if (figure := program.figures.get(name)) and figure.value
    ]
    mix = {kind: figure.value for kind in MIX if (figure := program.figures.get(f"mix_{kind}"))}
    verdicts = [f"{verdict} {format_value(share, 'ratio')}" for verdict, share in program.verdict_shares.items()]
    absent = [f"{table[name].label} ({program.missing[name]})" for name in weighted if name in program.missing]
    yield Text("Whole program", "bold")
    if ratios:
        headings = "weighted by", other.weight, program.weight, "= sum of kernel × weight"
        yield indent(columns(headings, ratios, "~>>~" if run.imported_from else "<>>~"))
    lists = {"mix": largest(mix, len(MIX), "~"), "time by limit": ", ".join(verdicts), "absent": ", ".join(absent)}
    if time_is_shared(run.kernels):
        lists["duration"] = f"{_total(program, 'busy_time_ns')} of busy time. {SHARED_TIME}"
    if rows := [*totals, *((label, content) for label, content in lists.items() if content)]:
        yield from (Text(), indent(labelled(rows)))


def _imported(run: Run, program: ProgramFigures) -> list[str]:
    """The figures that a file gave. Those under another profiler's names are listed only if they are few."""
    given = {name for kernel in run.kernels for name, figure in kernel.metrics.items() if figure.origin == "imported"}
    few = len(program.metrics) - len(METRICS) <= MOST_FOREIGN
    return [name for name in program.metrics if name in given and (few or name in METRICS)]


def _excess(program: ProgramFigures, kind: str) -> str:
    """Efficiency alone would blame a broadcast."""
    if f"{kind}_excess_sectors" not in program.figures:
        return ""
    return (
        f"{_total(program, f'{kind}_excess_sectors')} of {_total(program, f'{kind}_transactions')} sectors are excess"
    )


def _terms(figure: ProgramFigure, unit: Unit) -> str:
    """Of many kernels, only the heaviest."""
    parts = figure.contributions
    if many := len(parts) > MOST_TERMS:
        parts = tuple(sorted(filter(None, parts), key=lambda part: -part.share)[: MOST_TERMS - 2])
    terms = [
        f"{format_figure(Figure(part.value, part.origin), unit)} × {format_value(part.share, 'ratio')}"
        if part
        else ABSENT
        for part in parts
    ]
    return f"= {' + '.join(terms)}{' + ...' * many}{_coverage(figure)}"


def _coverage(figure: ProgramFigure) -> str:
    if round(figure.coverage, 9) >= 1:
        return ""
    return f" (covers {format_value(figure.coverage, 'ratio')} of {figure.coverage_weight})"
