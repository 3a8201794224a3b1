"""The PTX and the SASS that the selected source line became."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text

from workbench.model.profile import Kernel, ListedInstruction
from workbench.report.components.region import instruction
from workbench.ui.kernel_list import Entry
from workbench.ui.pages.source_state import source_cursors
from workbench.ui.styles import QUIET, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec, about_kernel, explain_absence

_POSITIONS_FROM = 40  # columns


def _draw(context: PanelContext, kernel: Kernel, *, sass: bool) -> Drawing:
    code, line = context.entry.code, source_cursors(context.view).line
    listing: Sequence[ListedInstruction] = ()
    if code:
        listing = code.machine if sass else code.ptx
    if not listing:
        return Drawing(explain_absence(context, kernel, "disassembly" if sass else "counting"))
    instructions = [item for item in listing if not item.text.endswith(":")]
    digits = len(str(len(instructions))) if context.width >= _POSITIONS_FROM else 0
    lines: list[PanelLine] = [
        partial(_format_instruction, f"{position:>{digits}} " if digits else "", item.text)
        for position, item in enumerate(instructions, 1)
        if item.line == line
    ]
    return Drawing(
        lines or wrap("None for this line.", context.width, QUIET), f"{len(lines):,} of {len(instructions):,}"
    )


def _format_instruction(position: str, text: str) -> Text:
    return Text.assemble((position, QUIET), instruction(text))


def _make_spec(title: str, explanation: str, *, sass: bool) -> PanelSpec:
    """Make the panel that lists the current line's SASS, or its PTX."""

    def inputs(view: View, entry: Entry) -> object:
        return entry.code, source_cursors(view).line, entry.kernel and entry.kernel.missing

    return PanelSpec(
        title,
        about_kernel(partial(_draw, sass=sass)),
        f"{explanation}\n\nThese are the instructions of the selected source line, with memory accesses in colour. The "
        "title counts them as they are written, however often each runs. Where there is room, a number gives each "
        "one's place in the kernel.",
        inputs=inputs,
        follows=lambda view: source_cursors(view).line,
    )


PTX = _make_spec(
    "PTX",
    "Numba compiles Python to PTX, an assembly language for any NVIDIA GPU. Its suffixes are types: .f64 is float64 "
    "and .s64 is a 64-bit integer.",
    sass=False,
)
SASS = _make_spec(
    "SASS",
    "The assembler turns PTX into the GPU's own instructions, called SASS, and these are what run. Names that start "
    "with F work on float32 and those with D on float64. LDG and STG load and store global memory, LDS and STS shared "
    "memory, and LDL and STL local memory. MUFU is a reciprocal, root, logarithm, exponential or sine.",
    sass=True,
)
