"""What `--lines` adds: each source line's cost, its accesses, the variants that kept it, and the roofline."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from workbench.analysis.summary import KernelSummary
from workbench.model.profile import Kernel, Run, Site
from workbench.report.components.ablation import kept_cells, kept_sources
from workbench.report.components.grid import columns, heading, indent, labelled_rows, text
from workbench.report.components.markup import Heading, Preformatted, mark
from workbench.report.components.roofline import roofline
from workbench.report.components.source import MARGIN_TERMS, Margin
from workbench.report.components.warp import picture, sentence, site_name, totals

ROOFLINE = "Roofline"

_INDENT = 2
_PICTURE_ROWS, _PLOT_ROWS, _PLOT_COLUMNS = 10, 18, 100


def kernel_lines(summary: KernelSummary, width: int) -> Iterator[RenderableType]:
    """Give a kernel's annotated source, its access sites, and what the variants kept."""
    kernel = summary.kernel
    parts: list[RenderableType] = []
    if kernel.lines or kernel.line_times:
        margin = Margin(kernel, summary.code, width - _INDENT)
        above, rows = margin.breaks(), [margin.heading()]
        for line in margin.lines:
            if line in above:
                rows.append(above[line])
            rows += margin.rows(line)
        parts.append(Group(*rows))
    parts += (access_section(site, kernel, width - 2 * _INDENT) for site in kernel.sites)
    parts += kept_tables(summary)
    for part in parts:
        yield from (Text(), indent(part))


def access_section(site: Site, kernel: Kernel, width: int) -> Group:
    """Give an access site, with a picture of one warp's request."""
    title = text(f"{site.line.file}:{site.line.number} ", "dim") + text(site_name(site), "bold")
    drawn = Preformatted(picture(site, width, _PICTURE_ROWS))
    return Group(Heading(title, level=5), indent(Group(sentence(site), drawn, totals(site, kernel))))


def runs_lines(runs: Sequence[Run], width: int) -> Iterator[RenderableType]:
    """Give the key to the margins, and the roofline, for runs on one device."""
    if any(kernel.lines for run in runs for kernel in run.kernels):
        drawn = roofline(runs, runs[0].device, min(width - _INDENT, _PLOT_COLUMNS), _PLOT_ROWS)
        yield from (Text(), heading("Margins"), indent(labelled_rows(MARGIN_TERMS.items())))
        yield from (Text(), heading(ROOFLINE), indent(Group(*drawn)))


def kept_tables(summary: KernelSummary) -> Iterator[RenderableType]:
    """Give a table for each source file, of what the ablated variants kept of its lines."""
    for file, fates in summary.kept_lines.items():
        rows = [
            (str(fate.line.number), *kept_cells(fate, brief=False), mark(Text(source), "code"))
            for fate, source in zip(fates, kept_sources(fates, summary.code), strict=True)
        ]
        yield columns(("line", "memory only", "math only", file), rows, "><<~", "source")
