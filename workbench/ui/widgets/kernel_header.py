"""The line that names the kernel, or the two kernels, on show."""

from rich.text import Text

from workbench.model.formatting import format_value
from workbench.report.formatting import format_shape, printable
from workbench.ui.kernel_list import Entry
from workbench.ui.styles import QUIET, spread
from workbench.ui.widgets.canvas import Canvas


class KernelHeader(Canvas):
    DEFAULT_CSS = "Nameplate { height: 1; }"

    def redraw(self) -> None:
        width = self.size.width // len(self.view.shown)
        self.paint([Text().join(spread(self._plate(entry), Text(), width) for entry in self.view.shown)])

    def _plate(self, entry: Entry) -> Text:
        """Two kernels of one target leave it out, to make room for what sets them apart."""
        one_target = len(self.view.shown) > len({other.target for other in self.view.shown})
        run = printable((entry.variant or "defaults") if one_target else f"{entry.target} {entry.variant}".strip())
        if (kernel := entry.kernel) is None:
            return Text(f" {run}")
        calls = f"{format_value(kernel.calls, 'count')} call{'s' * (kernel.calls != 1)}"
        name = "● " * (entry.key in self.view.marks) + printable(
            kernel.name + entry.tag.replace(f" {format_shape(kernel.shape)}", "")
        )
        shape = f" · {format_shape(kernel.shape)}" * bool(kernel.shape)
        return Text.assemble((f" {name}", "bold"), f" · {run}", (f"{shape} · {calls}", QUIET))
