"""One kernel in the text report: what limits it, its findings and its figures."""

from collections.abc import Collection, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from workbench.analysis.findings import Finding, findings
from workbench.analysis.kernel.derived import likely_side
from workbench.analysis.kernel.verdict import gains
from workbench.model.formatting import format_value
from workbench.model.metrics import METRICS
from workbench.model.profile import Ablation, Code, Kernel, Run, Shape, Variant
from workbench.report.components.grid import Cell, indent, labelled, text
from workbench.report.components.region import region_report
from workbench.report.facts import facts, shown
from workbench.report.formatting import bar, used_dimensions
from workbench.report.lines import source_line

VARIANT_LABELS: dict[Variant, str] = {
    "whole": "whole",
    "memory": METRICS["memory_only_ns"].label,
    "global": "global only",
    "math": METRICS["math_only_ns"].label,
    "skeleton": "skeleton",
    "empty": METRICS["empty_launch_ns"].label,
}
WIDE_COLUMNS = 120  # from here, a kernel's bars and figures stand side by side

_BAR_CELLS = 32
_BAR_COLOURS: dict[Variant, str] = {
    "whole": "default",
    "memory": "cyan",
    "global": "cyan",
    "math": "magenta",
    "skeleton": "dim",
    "empty": "dim",
}
_ABSENT_FIGURES = {
    "trace": "traced time",
    "replay": "timing",
    "ablation": "ablation",
    "counting": "counts",
    "occupancy": "occupancy",
    "disassembly": "instruction counts",
    "lifetimes": "achieved occupancy",
    "hardware": "hardware counters",
    "what-if": "what-ifs",
    "regions": "clocks",
}


def remarks(kernel: Kernel) -> list[str]:
    """A kernel's notes, and why figures are absent."""
    absent: dict[str, list[str]] = {}
    for experiment, reason in kernel.missing.items():
        if experiment == "lifetimes" and "achieved_occupancy" in kernel.metrics:  # the hardware's counters gave it
            continue
        absent.setdefault(reason, []).append(_ABSENT_FIGURES.get(experiment, experiment))
    reasons = [f"No {_either(figures)}: {reason}" for reason, figures in absent.items()]
    return [*(kernel.ablation.notes if kernel.ablation else ()), *kernel.notes, *reasons]


def _either(names: list[str]) -> str:
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def kernel_section(
    name: str, kernel: Kernel, run: Run, code: Code | None, width: int, said: Collection[str]
) -> Iterator[RenderableType]:
    """Remarks in `said` are not repeated."""
    device, launch = run.device, _launch(kernel.shape) if kernel.shape else ()
    yield Text("  ").join([text(name, "bold"), text(" · ".join(launch), "dim")])
    bars, figures = list(_bars(kernel.ablation) if kernel.ablation else _bounds(kernel)), list(facts(kernel, device))
    if kernel.ablation or bars:
        yield indent(text(kernel.ablation.sentence if kernel.ablation else _likely(kernel), "bold"))
    if bars and width >= WIDE_COLUMNS:
        panels = Table.grid(padding=(0, 4))
        panels.add_column(no_wrap=True)
        panels.add_row(labelled(bars), labelled(figures))
        yield indent(panels)
    elif bars or figures:
        yield indent(labelled([*bars, *[("", "")] * bool(bars and figures), *figures]))
    for remark in remarks(kernel):
        if remark not in said:
            yield indent(text(remark, "yellow"))
    for region in kernel.regions:
        yield from (Text(), indent(region_report(region, width - 2)))
    if found := findings(kernel, device, code, run.unfinished):
        yield from (Text(), indent(labelled(finding_rows(found, code))))


def _launch(shape: Shape) -> Iterator[str]:
    grid, block = ("×".join(f"{size:,}" for size in used_dimensions(sizes)) for sizes in (shape.grid, shape.block))
    yield f"{grid} block{'s' * (shape.blocks != 1)} of {block} thread{'s' * (shape.threads_per_block != 1)}"
    if shape.dynamic_shared_bytes:
        yield f"{format_value(shape.dynamic_shared_bytes, 'bytes')} dynamic shared"


def _bars(ablation: Ablation) -> Iterator[tuple[str, Cell]]:
    longest_ns = max(ablation.times_ns.values(), default=0)
    for variant, colour in _BAR_COLOURS.items():
        if time_ns := ablation.times_ns.get(variant):
            cells = bar(time_ns / longest_ns, _BAR_CELLS)
            yield VARIANT_LABELS[variant], Text.assemble((cells, colour), f" {format_value(time_ns, 'ns'):>7}")
    if savings := [f"{format_value(gain, 'ratio')} from {side}" for side, gain in gains(ablation).items()]:
        yield "most to gain", ", ".join(savings)


def _bounds(kernel: Kernel) -> Iterator[tuple[str, Cell]]:
    """They stand in for the ablation where there is none."""
    bounds: dict[Variant, str] = {"memory": "memory_bound_ns", "math": "math_bound_ns"}
    if longest_ns := max(kernel.value(name) or 0 for name in bounds.values()):
        for side, name in bounds.items():
            cells = bar((kernel.value(name) or 0) / longest_ns, _BAR_CELLS)
            yield METRICS[name].label, Text.assemble((cells, _BAR_COLOURS[side]), f" {shown(kernel, name):>8}")


def _likely(kernel: Kernel) -> str:
    if side := likely_side(kernel):
        return f"{side.capitalize()} is likely the limit: its lower bound is at least twice the other."
    return "Neither lower bound is twice the other, so either side may be the limit."


def finding_rows(found: Sequence[Finding], code: Code | None, of_what: str = "") -> Iterator[tuple[str, Cell]]:
    for place, finding in enumerate(found, 1):
        heading = text(finding.title, "bold green" if finding.kind == "good" else "bold" if finding.matters else "")
        if finding.matters and finding.gain is not None:
            heading.append(f"  up to ~{format_value(finding.gain, 'ratio')} {of_what}".rstrip(), "cyan")
        parts = [heading]
        if line := finding.line:
            parts.append(text(f"{line.file}:{line.number}  {(source_line(code, line) or '').strip()}", "dim"))
        if finding.matters:
            parts += [text(finding.evidence), text(f"→ {finding.advice}")]
        else:
            parts.append(text(f"{finding.evidence} {finding.advice}", "dim"))
        yield f"{place}." if finding.matters else "–", Text("\n").join(parts)
