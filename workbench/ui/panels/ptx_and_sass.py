"""The PTX and the machine code that the selected Python line became."""

from functools import partial

from rich.text import Text

from workbench.model.profile import Kernel
from workbench.report.components.region import instruction
from workbench.ui.kernel_list import Entry
from workbench.ui.styles import QUIET, wrap
from workbench.ui.view import View
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelLine, PanelSpec, about_kernel, absent

_POSITIONS_FROM = 40  # columns


def _draw(subject: PanelContext, kernel: Kernel, *, machine: bool) -> Drawing:
    code, line = subject.entry.code, subject.view.line
    listing = (code.machine if machine else code.ptx) if code else ()
    if not listing:
        return Drawing(absent(subject, kernel, "disassembly" if machine else "counting"))
    instructions = [item for item in listing if not item.text.endswith(":")]
    digits = len(str(len(instructions))) if subject.width >= _POSITIONS_FROM else 0
    lines: list[PanelLine] = [
        partial(_instruction, f"{position:>{digits}} " if digits else "", item.text)
        for position, item in enumerate(instructions, 1)
        if item.line == line
    ]
    return Drawing(
        lines or wrap("None for this line.", subject.width, QUIET), f"{len(lines):,} of {len(instructions):,}"
    )


def _instruction(position: str, text: str) -> Text:
    return Text.assemble((position, QUIET), instruction(text))


def _topic(title: str, explanation: str, *, machine: bool) -> PanelSpec:
    def inputs(view: View, entry: Entry) -> object:
        return entry.code, view.line, entry.kernel and entry.kernel.missing

    return PanelSpec(
        title,
        about_kernel(partial(_draw, machine=machine)),
        f"{explanation}\n\nThese are the instructions of the selected Python line, with memory accesses in colour. The "
        "title counts them as they are written, however often each runs. Where there is room, a number gives each "
        "one's place in the kernel.",
        inputs=inputs,
        follows=lambda view: view.line,
    )


PTX = _topic(
    "PTX",
    "Numba compiles Python to PTX, an assembly language for any NVIDIA GPU. Its suffixes are types: .f64 is float64 "
    "and .s64 is a 64-bit integer.",
    machine=False,
)
MACHINE_CODE = _topic(
    "Machine code",
    "The assembler turns PTX into the GPU's own instructions, called SASS, and these are what run. Names that start "
    "with F work on float32 and those with D on float64. LDG and STG load and store global memory, LDS and STS shared "
    "memory, and LDL and STL local memory. MUFU is a reciprocal, root, logarithm, exponential or sine.",
    machine=True,
)
