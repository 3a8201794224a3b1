"""Whole-program figures as text: a figure by each weight, its coverage, its excess sectors and its terms."""

from collections.abc import Mapping, Sequence

from rich.text import Text

from workbench.analysis.program.weighting import Contribution, ProgramFigure, ProgramFigures, Weight
from workbench.analysis.summary import ProgramSummary
from workbench.model.formatting import ABSENT, format_figure, format_value
from workbench.model.metrics import Unit
from workbench.model.profile import Figure, Verdict

# Short names, for the screen. A printed report has room for the names that --weight takes.
WEIGHT_NAMES: dict[Weight, str] = {"duration": "time", "transactions": "sectors", "calls": "calls"}


def format_program_figure(program: ProgramFigures, metric: str) -> str:
    """Format a whole-program figure, or a dash if there is none."""
    figure = program.figures.get(metric)
    return format_figure(figure.figure, program.metrics[metric].unit) if figure else ABSENT


def describe_coverage(figure: ProgramFigure, *, brief: bool = True) -> str:
    """Say how much of the weight a figure covers, or "" if it covers all of it."""
    if round(figure.coverage, 9) >= 1:
        return ""
    weight = f"the {WEIGHT_NAMES[figure.coverage_weight]}" if brief else figure.coverage_weight
    return f"covers {format_value(figure.coverage, 'ratio')} of {weight}"


def describe_gaps(program: ProgramFigures, metrics: Sequence[str]) -> list[str]:
    """List the figures that leave calls out or are missing, grouped by what there is to say of them."""
    labels_by_remark: dict[str, list[str]] = {}
    for name in metrics:
        figure = program.figures.get(name)
        remark = describe_coverage(figure) if figure else program.missing.get(name)
        if remark:
            labels_by_remark.setdefault(remark, []).append(program.metrics[name].label)
    return [f"{', '.join(labels)}: {remark}" for remark, labels in labels_by_remark.items()]


def describe_excess(summary: ProgramSummary, efficiency: str, *, brief: bool) -> str:
    """Say how many sectors a load or store efficiency wasted, or "" for any other metric."""
    if not (sectors := summary.excess_sectors(efficiency)):
        return ""
    excess, moved = (format_figure(figure, "count") for figure in sectors)
    return f"{excess} excess sectors" if brief else f"{excess} of {moved} sectors are excess"


def format_term(part: Contribution, unit: Unit) -> tuple[str, str, str]:
    """Format one kernel's term in a weighted sum: its own figure, its share of the weight, and their product."""
    return (
        format_figure(Figure(part.value, part.origin), unit),
        format_value(part.share, "ratio"),
        format_figure(Figure(part.product, part.origin), unit),
    )


def verdict_shares(summary: ProgramSummary, styles: Mapping[Verdict, str]) -> Text:
    """Split the kernels' time by verdict, as in `memory 60%, unknown 40%`. It is empty if no kernel has one."""
    parts = [
        Text.assemble((verdict, styles.get(verdict, "")), f" {format_value(share, 'ratio')}")
        for verdict, share in summary.chosen.verdict_shares.items()
    ]
    if parts and summary.share_without_verdict:
        parts.append(Text(f"unknown {format_value(summary.share_without_verdict, 'ratio')}", "dim"))
    return Text(", ").join(parts)
