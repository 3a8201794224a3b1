"""The selected source line: one real warp at its selected access, its instructions and its findings."""

from dataclasses import replace

from rich.text import Text

from workbench.analysis.findings import Finding
from workbench.analysis.findings.bugs import make_bug_finding
from workbench.model.formatting import format_figure, format_value
from workbench.model.profile import Figure, Kernel, Line, Site
from workbench.report.components.priorities import format_line
from workbench.report.components.warp import picture, sentence, site_name, totals
from workbench.ui.pages.source_state import source_cursors
from workbench.ui.panels.findings import draw_finding
from workbench.ui.panels.shares import mix_bars
from workbench.ui.styles import ACCENT, PROSE_WIDTH, QUIET, wrap, wrap_long_lines
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, explain_absence

_ROOMY = 14  # lines


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    view, width = context.view, min(context.width, PROSE_WIDTH)
    cursors = source_cursors(view)
    bugs = [make_bug_finding(bug) for bug in context.entry.bugs if cursors.line in bug.lines]
    if not cursors.line or not (kernel.lines or bugs):
        return Drawing(explain_absence(context, kernel, "counting"))
    costs = next((cost.metrics for cost in kernel.lines if cost.line == cursors.line), {})
    parts = [draw_finding(bug, width) for bug in bugs]
    if cursors.site:
        name = wrap(site_name(cursors.site), width, "bold") if bugs else []  # otherwise it is in the title
        parts.append([*name, *_draw_warp(context, kernel, cursors.site)])
    if share := next((timed.share for timed in kernel.line_times if timed.line == cursors.line), 0):
        parts.append(wrap(f"{format_value(share, 'ratio')} of the kernel's time", width, f"bold {ACCENT}"))
    advice = (finding for finding in view.findings if cursors.line in finding.lines and finding not in bugs)
    parts += (draw_finding(_drop_other_lines_evidence(finding, cursors.line), width) for finding in advice)
    if divergent := costs.get("divergent_branches"):
        counts = (format_value(count, "count") for count in (divergent, costs.get("branches", divergent)))
        parts.append(wrap(f"Lanes went both ways at {' of '.join(counts)} branches.", width, "yellow"))
    count = costs.get("inst_executed")
    if count and kernel.shape:
        each = format_figure(Figure(count / kernel.shape.warps, "estimated"), "number")
        active = format_figure(Figure(costs.get("warp_execution_efficiency", 0), "estimated"), "ratio")
        heading = wrap(f"{each} instructions a warp, {active} of lanes active", width, "bold")
        parts.append([*heading, *mix_bars(costs, width)])
    elif kernel.status("disassembly") != "done":
        parts.append(explain_absence(context, kernel, "disassembly"))
    else:
        parts.append(
            wrap("No instructions are counted here. A called function has them on its own lines.", width, QUIET)
        )
    lines = list(parts[0])
    for part in parts[1:]:
        lines += [Text(), *part]
    if bugs:
        return Drawing(lines, str(cursors.line.number))
    if not cursors.site:
        return Drawing(lines, str(cursors.line.number), "no access here · a goes to one" if cursors.sites else "")
    on_line = cursors.sites_on_line
    caption = f"access {on_line.index(cursors.site) + 1} of {len(on_line)} · a next" if len(on_line) > 1 else ""
    return Drawing(lines, f"{cursors.line.number} · {site_name(cursors.site)}", caption)


def _drop_other_lines_evidence(finding: Finding, line: Line) -> Finding:
    """Leave out a finding's evidence at one of its further lines, since the figures in it are the main line's."""
    if finding.line and finding.line != line:
        return replace(finding, evidence=f"This line has the same fault as {format_line(finding.line)}.")
    return finding


def _draw_warp(context: PanelContext, kernel: Kernel, site: Site) -> list[Text]:
    """Describe and draw one warp's request at a memory access."""
    width = context.width
    gap = [Text()] if context.height >= _ROOMY else []
    summary = [*wrap(sentence(site), width), *gap]
    diagram = picture(site, width, context.height - len(summary) - 2 * len(gap))
    return [*summary, *wrap_long_lines([*diagram, totals(site, kernel)], width)]


def _line_and_site(view: View) -> object:
    cursors = source_cursors(view)
    return cursors.line, cursors.site


LINE = PanelSpec(
    "Line",
    about_kernel(_draw),
    "A warp is 32 threads, its lanes, which make each memory request together. The picture is one real, typical "
    "request of the selected access, and a goes to the next access.\n\n"
    "Global memory moves in sectors of 32 bytes, each drawn in brackets. A whole sector moves even if one byte of it "
    "is wanted, so the dots are waste, unless a later request finds them in the cache. Gaps are not to scale.\n\n"
    "Shared memory has 32 banks, a column each, and consecutive 4-byte words lie in consecutive banks. A bank serves "
    "one word in a wavefront, so a stack of different words is a bank conflict. Lanes that want the same word share "
    "it for free. Accesses of 8 or 16 bytes are served part of a warp at a time.\n\n"
    "Below are the line's findings, and the kinds of SASS instruction that it executed.",
    inputs=lambda view, entry: (entry.kernel, entry.bugs, _line_and_site(view)),
    follows=_line_and_site,
)
