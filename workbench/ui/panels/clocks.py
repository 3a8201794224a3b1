"""The clocks round the lines at the cursor."""

from rich.text import Text

from workbench.model.profile import Kernel
from workbench.report.components.region import REGION_TERMS, region_code, region_figures, region_name
from workbench.ui.styles import QUIET, beside, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel

_FIGURES_WIDTH, _BESIDE_FROM = 78, 140  # columns
_WITHOUT_HISTOGRAMS = 7  # lines


def _draw(subject: PanelContext, kernel: Kernel) -> Drawing:
    view, regions = subject.view, subject.view.regions
    if not (region := view.region or next(iter(regions), None)):
        return Drawing(wrap("v starts selecting lines, and enter times them.", subject.width, QUIET))
    wide = subject.width >= _BESIDE_FROM
    rows = min(max((subject.height - _WITHOUT_HISTOGRAMS - 3 * bool(region.turns)) // 2, 1), 4)
    lines = region_figures(region, _FIGURES_WIDTH if wide else subject.width, rows)
    if code := region_code(region):
        code.insert(0, Text("Machine code, by Python line", "bold"))
    if wide:
        lines = beside((lines, code), _FIGURES_WIDTH + 4)
    elif code:
        lines += [Text(), *code]
    caption = [f"region {regions.index(region) + 1} of {len(regions)} · n next"] * (len(regions) > 1)
    caption += ["a shows the line"] * (not view.roomy)
    return Drawing(lines, region_name(region.lines), " · ".join(caption))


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
    "The machine code shows what they really enclose: ▶ is a clock, dim instructions are mostly the clocks' own, and ! "
    "marks one that the compiler moved across a clock.",
    inputs=lambda view, entry: (view.regions, view.region, view.roomy),
    follows=lambda view: view.region and view.region.lines,
)
