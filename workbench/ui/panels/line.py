"""The selected Python line: one real warp at its selected access, its instructions and its findings."""

from rich.text import Text

from workbench.model.formatting import format_figure, format_value
from workbench.model.profile import Figure, Kernel, Site
from workbench.report.components.warp import picture, sentence, site_name, totals
from workbench.ui.panels.findings import described
from workbench.ui.panels.shares import mix_bars
from workbench.ui.styles import PROSE_WIDTH, QUIET, wrap, wrapped
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, absent

_ROOMY = 14  # lines


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    view, width = subject.view, min(subject.width, PROSE_WIDTH)
    if not view.line or not kernel.lines:
        return Drawing(absent(subject, kernel, "counting"))
    costs = next((cost.metrics for cost in kernel.lines if cost.line == view.line), {})
    parts = [_warp(subject, kernel, view.site)] if view.site else []
    parts += (described(finding, width) for finding in view.findings if finding.line == view.line)
    if divergent := costs.get("divergent_branches"):
        counts = (format_value(count, "count") for count in (divergent, costs.get("branches", divergent)))
        parts.append(wrap(f"Lanes went both ways at {' of '.join(counts)} branches.", width, "yellow"))
    if (count := costs.get("inst_executed")) and kernel.shape:
        each = format_figure(Figure(count / kernel.shape.warps, "estimated"), "number")
        active = format_figure(Figure(costs.get("warp_execution_efficiency", 0), "estimated"), "ratio")
        said = wrap(f"{each} instructions a warp, {active} of lanes active", width, "bold")
        parts.append([*said, *mix_bars(costs, width)])
    elif "inst_executed" not in kernel.metrics:
        parts.append(absent(subject, kernel, "disassembly"))
    else:
        parts.append(wrap("No instruction of this line ran.", width, QUIET))
    lines = [line for part in parts for line in (Text(), *part)][1:]
    if not view.site:
        return Drawing(lines, str(view.line.number), "no access here · a goes to one" if view.sites else "")
    on_line = [site for site in view.sites if site.line == view.line]
    caption = f"access {on_line.index(view.site) + 1} of {len(on_line)} · a next" if len(on_line) > 1 else ""
    return Drawing(lines, f"{view.line.number} · {site_name(view.site)}", caption)


def _warp(subject: PanelContext, kernel: Kernel, site: Site) -> list[Text]:
    width, gap = subject.width, [Text()] * (subject.height >= _ROOMY)
    said = [*wrap(sentence(site), width), *gap]
    drawn = picture(site, width, subject.height - len(said) - 2 * len(gap))
    return [*said, *wrapped([*drawn, totals(site, kernel)], width)]


LINE = PanelSpec(
    "Line",
    about_kernel(_draw),
    "A warp is 32 threads, its lanes, which make each memory request together. The picture is one real, typical "
    "request of the selected access, and a goes to the next access.\n\n"
    "Global memory moves in sectors of 32 bytes, each drawn in brackets. A whole sector moves even if one byte of it "
    "is wanted, so the dots are waste, unless a later request finds them in the cache. Gaps are not to scale.\n\n"
    "Shared memory has 32 banks, a column each, and consecutive 4-byte words lie in consecutive banks. A bank serves "
    "one word in a pass, so a stack of different words is a conflict. Lanes that want the same word share it for "
    "free. Accesses of 8 or 16 bytes are served part of a warp at a time.\n\n"
    "Below are the line's findings, and the kinds of machine instruction that it executed.",
    inputs=lambda view, entry: (entry.kernel, view.line, view.site),
    follows=lambda view: (view.line, view.site),
)
