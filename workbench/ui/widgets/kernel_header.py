"""The line that names the kernel, or the two kernels, on show."""

from rich.text import Text

from workbench.model.formatting import format_value
from workbench.model.name_cutting import cut_name
from workbench.report.formatting import format_shape, printable
from workbench.ui.kernel_list import Entry
from workbench.ui.styles import QUIET, spread
from workbench.ui.widgets.canvas import Canvas


class KernelHeader(Canvas):
    """A kernel's name, run, launch shape and number of calls."""

    DEFAULT_CSS = "KernelHeader { height: 1; }"

    def redraw(self) -> None:
        """Give each kernel on show an equal part of the line."""
        width = self.size.width // len(self.view.shown)
        self.paint([Text().join(spread(self._describe(entry, width), Text(), width) for entry in self.view.shown)])

    def _describe(self, entry: Entry, width: int) -> Text:
        """Describe one entry. Two kernels of one target leave it out, to make room for what sets them apart."""
        one_target = len(self.view.shown) > len({other.target for other in self.view.shown})
        run = printable((entry.variant or "defaults") if one_target else f"{entry.target} {entry.variant}".strip())
        if (kernel := entry.kernel) is None:
            return Text(f" {run}")
        mark = "● " if entry.key in self.view.marks else ""
        tag = entry.tag.replace(f" {format_shape(kernel.shape)}", "")
        shape = f" · {format_shape(kernel.shape)}" if kernel.shape else ""
        calls = "1 call" if kernel.calls == 1 else f"{format_value(kernel.calls, 'count')} calls"
        room = max(width - len(f" {mark}{tag} · {run}{shape} · {calls} "), width // 3)
        name = printable(cut_name(kernel.name, room) + tag)
        return Text.assemble((f" {mark}{name}", "bold"), f" · {run}", (f"{shape} · {calls}", QUIET))
