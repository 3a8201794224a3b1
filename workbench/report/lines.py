"""What `--lines` adds: each Python line's cost, its accesses, the variants that kept it, and the roofline."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.model.profile import Code, Kernel, Line, LineFate, Run, Site
from workbench.report.components.grid import columns, indent, labelled, text
from workbench.report.components.roofline import roofline
from workbench.report.components.source import MARGIN_TERMS, Margin
from workbench.report.components.warp import picture, sentence, site_name, totals

_INDENT = 2
_PICTURE_ROWS, _PLOT_ROWS, _PLOT_COLUMNS = 10, 18, 100


def source_line(code: Code | None, line: Line) -> str | None:
    return code.sources.get(line.file, {}).get(line.number) if code else None


def kernel_lines(kernel: Kernel, code: Code | None, width: int) -> Iterator[RenderableType]:
    parts: list[RenderableType] = []
    if kernel.lines:
        margin = Margin(kernel, code, width - _INDENT)
        above, rows = margin.breaks(), [margin.heading()]
        for line in margin.lines:
            rows += [above[line], *margin.rows(line)] if line in above else margin.rows(line)
        parts.append(Group(*rows))
    parts += (_access(site, kernel, width - 2 * _INDENT) for site in kernel.sites)
    parts += line_tables(kernel.ablation.lines, code) if kernel.ablation else ()
    for part in parts:
        yield from (Text(), indent(part))


def _access(site: Site, kernel: Kernel, width: int) -> Group:
    title = text(f"{site.line.file}:{site.line.number} ", "dim") + text(site_name(site), "bold")
    return Group(title, indent(Group(sentence(site), *picture(site, width, _PICTURE_ROWS), totals(site, kernel))))


def runs_lines(runs: Sequence[Run], width: int) -> Iterator[RenderableType]:
    """The key to the margins, and the roofline, for runs on one device."""
    if any(kernel.lines for run in runs for kernel in run.kernels):
        drawn = roofline(runs, runs[0].device, min(width - _INDENT, _PLOT_COLUMNS), _PLOT_ROWS)
        yield from (Text(), Text("Margins", "bold"), indent(labelled(MARGIN_TERMS.items())))
        yield from (Text(), Text("Roofline", "bold"), indent(Group(*drawn)))


def line_tables(fates: Sequence[LineFate], code: Code | None) -> Iterator[RenderableType]:
    """A table for each source file."""
    for file, group in itertools.groupby(sorted(fates, key=lambda fate: fate.line), key=lambda fate: fate.line.file):
        in_file = list(group)
        source = "\n".join((source_line(code, fate.line) or "").replace("\n", " ").expandtabs(4) for fate in in_file)
        rows = [
            (
                str(fate.line.number),
                _kept(fate.in_memory, fate.instructions),
                _kept(fate.in_math, fate.instructions) + (", real load" if fate.real_loads else ""),
                line,
            )
            for fate, line in zip(in_file, textwrap.dedent(source).split("\n"), strict=True)
        ]
        yield columns(("line", "memory only", "math only", file), rows, "><<~")


def _kept(kept: int, instructions: int) -> str:
    return "dropped" if not kept else "kept" if kept >= instructions else f"kept {kept}/{instructions}"
