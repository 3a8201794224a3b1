"""The bytes that a kernel asks for beside the bytes that it moves."""

from rich.text import Text

from workbench.model.formatting import format_value
from workbench.model.profile import SECTOR_BYTES, Kernel
from workbench.report.formatting import bar
from workbench.ui.styles import ACCENT, QUIET
from workbench.ui.widgets.panel import Drawing, PanelContext, PanelSpec, about_kernel, explain_absence

_ROWS = (
    ("loads  asked", "gld_requested_bytes", 1, ACCENT),
    ("       moved", "gld_transactions", SECTOR_BYTES, QUIET),
    ("stores asked", "gst_requested_bytes", 1, ACCENT),
    ("       moved", "gst_transactions", SECTOR_BYTES, QUIET),
)


def _draw(context: PanelContext, kernel: Kernel) -> Drawing:
    rows = [
        (label, value * scale, style)
        for label, name, scale, style in _ROWS
        if (value := kernel.value(name)) is not None
    ]
    if not rows:
        return Drawing(explain_absence(context, kernel, "counting"))
    most = max(size for _, size, _ in rows) or 1
    return Drawing(
        [
            Text.assemble(
                f"{label} ", (bar(size / most, context.width - 21), style), f"{format_value(size, 'bytes'):>8}"
            )
            for label, size, style in rows
        ],
        "one launch",
    )


TRAFFIC = PanelSpec(
    "Global memory",
    about_kernel(_draw),
    "Memory moves in sectors of 32 bytes. When a warp's threads touch neighbouring addresses, it moves only what they "
    "asked for: the access is coalesced. A longer bar for the bytes moved means scattered accesses, or a whole warp "
    "reading one word, which is harmless. Caches can hide the waste, so only a GPU can say what it costs.",
    ("gld_requested_bytes", "gld_transactions", "gld_efficiency", "gst_efficiency"),
    inputs=lambda view, entry: entry.kernel,
)
