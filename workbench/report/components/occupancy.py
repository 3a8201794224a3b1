"""What limits occupancy, and plots of how it would change with each setting of a launch."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from workbench.analysis.kernel.architectures import KIB
from workbench.analysis.kernel.occupancy import Limiter, OccupancyCurves
from workbench.model.formatting import format_value
from workbench.report.components.plot import Mark, Series, line_plot

LIMITER_NAMES: dict[Limiter, str] = {
    "registers": "registers",
    "shared": "shared memory",
    "warps": "warp slots",
    "blocks": "block slots",
}
_ROUND_TICKS_FROM = 60  # columns


@dataclass(frozen=True)
class OccupancyPlot:
    """Occupancy against one setting, with the launch's own value of it."""

    title: str
    points: Sequence[tuple[float, float]]
    current: float

    def draw(self, occupancy: float, width: int, height: int) -> Text:
        """Draw the curve, with a mark at the launch's own setting and `occupancy`."""
        settings = [setting for setting, _ in self.points]
        ticks = None
        if width >= _ROUND_TICKS_FROM:
            highest = int(settings[-1])
            ticks = range(0, highest + 1, 2 ** max(highest.bit_length() - 3, 0))  # four to eight of them
        return line_plot(
            [Series([ratio for _, ratio in self.points], settings)],
            width,
            height,
            x_format=lambda setting: f"{setting:.0f}",
            y_format=lambda ratio: format_value(ratio, "ratio"),
            x_ticks=ticks,
            y_limits=(0, 1),
            marks=[Mark(self.current, occupancy, colour="magenta")],
        )


def occupancy_plots(curves: OccupancyCurves, threads: int, registers: int, shared_bytes: int) -> list[OccupancyPlot]:
    """Make a plot for the block size, the register count and the shared memory of a launch."""
    by_shared_kib = [(size / KIB, ratio) for size, ratio in curves.shared_bytes]
    return [
        OccupancyPlot("threads per block", curves.threads, threads),
        OccupancyPlot("registers per thread", curves.registers, registers),
        OccupancyPlot("shared KiB per block", by_shared_kib, shared_bytes / KIB),
    ]
