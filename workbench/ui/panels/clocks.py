"""The clocks round the lines at the cursor."""

from rich.text import Text

from workbench.model.profile import Kernel, Lines
from workbench.report.components.region import REGION_TERMS, region_code, region_figures, region_name
from workbench.ui.pages.source_state import source_cursors
from workbench.ui.styles import QUIET, side_by_side, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel

_FIGURES_WIDTH, _BESIDE_FROM = 78, 140  # columns
_WITHOUT_HISTOGRAMS = 7  # lines


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    cursors = source_cursors(context.view)
    regions = cursors.regions
    if not regions:
        return Drawing(wrap("v starts selecting lines, and enter times them.", context.width, QUIET))
    region = cursors.region or regions[0]
    wide = context.width >= _BESIDE_FROM
    text_rows = _WITHOUT_HISTOGRAMS + 3 if region.turns else _WITHOUT_HISTOGRAMS
    histogram_rows = min(max((context.height - text_rows) // 2, 1), 4)
    lines = region_figures(region, _FIGURES_WIDTH if wide else context.width, histogram_rows)
    if code := region_code(region):
        code.insert(0, Text("SASS, by source line", "bold"))
    if wide:
        lines = side_by_side((lines, code), _FIGURES_WIDTH + 4)
    elif code:
        lines += [Text(), *code]
    caption = []
    if len(regions) > 1:
        caption.append(f"region {regions.index(region) + 1} of {len(regions)} · n next")
    if not context.view.roomy:
        caption.append("a shows the line")
    return Drawing(lines, region_name(region.lines), " · ".join(caption))


def _current_lines(view: View) -> Lines | None:
    region = source_cursors(view).region
    return region.lines if region else None


CLOCKS = PanelSpec(
    "Clocks",
    about_kernel(_draw),
    "gpuwb reads the GPU's cycle counter before and after a region of lines, in a copy of the kernel. To time some, "
    "press v, move to the last line, and press enter. Or pass --region FILE:FIRST-LAST, or put the comments "
    "# gpuwb: begin NAME and # gpuwb: end round them. It needs a GPU.\n\n"
    + "\n".join(f"{term}: {meaning}" for term, meaning in REGION_TERMS.items())
    + "\nin all: A warp's cycles over all its turns.\n\n"
    "Each warp gives one figure, that of its slowest lane. The histograms count the warps that took each number of "
    "cycles, on one axis. Warps overlap, so their cycles do not add up to the kernel's time.\n\n"
    "The clocks keep the region from overlapping with the code round it, which slows the kernel by the factor given. "
    "The SASS shows what they really enclose: ▶ is a clock, dim instructions are mostly the clocks' own, and ! "
    "marks one that the compiler moved across a clock.",
    inputs=lambda view, entry: (source_cursors(view).regions, _current_lines(view), view.roomy),
    follows=_current_lines,
)
