"""Where a run's wall time went and its kernels' traced times, for the screen and the report."""

import string
from collections.abc import Iterator
from functools import cached_property
from itertools import cycle

from rich.console import RenderableType
from rich.text import Text

from workbench.analysis.program.wall_time import Gain
from workbench.analysis.program.weighting import largest_first, time_is_shared, time_shares
from workbench.analysis.summary import RunSummary
from workbench.analysis.summary.run import WallTimeSplit
from workbench.model.formatting import ABSENT, format_value
from workbench.model.name_cutting import cut_names
from workbench.model.profile import Direction, Kernel, Run, Spent, Timeline
from workbench.report.components.grid import columns
from workbench.report.components.markup import Preformatted, bar_text
from workbench.report.formatting import bar, format_metric, printable
from workbench.report.names import fit_names, name_suffixes

WALL_TERMS = {
    "capturing": "gpuwb copying the arrays of the calls that it may replay.",
    "idle": "The GPU did nothing, while the host ran Python, launched kernels or waited for something else.",
    "running time": "The time of the steady steps. If those are unknown, the wall time less compiling and capturing.",
    "gain": "An upper bound: the share of the running time that would go if the kernel took no time at all.",
}
SPENT_STYLES: dict[Spent, str] = {
    "kernels": "cyan",
    "copies": "yellow",
    "compiling": "red",
    "capturing": "dim",
    "idle": "dim",
}
DIRECTIONS: dict[Direction, str] = {"to_device": "to device", "to_host": "to host", "on_device": "on device"}
OTHER_KERNEL = "*", "default"
GUTTER = 10  # columns for the name of a timeline's track

_BAR_CELLS = 32
_KERNEL_STYLES = ("cyan", "magenta", "green", "blue")


class RankedKernels:
    """A run's kernels, largest first, with the names and letters that its table and timeline share."""

    def __init__(self, run: Run) -> None:
        self.run, self.order = run, largest_first(run.kernels)
        self.shares, self._tags = time_shares(run.kernels), name_suffixes(run.kernels)
        self._fitted: dict[int, list[tuple[str, str]]] = {}
        self.places = {kernel.id: index for index, kernel in enumerate(run.kernels)}
        self.by_name = len(run.kernels) > len(string.ascii_lowercase)  # whether namesakes must share a letter
        ranked = dict.fromkeys(map(self._owner, self.order))
        self._symbols = dict(zip(ranked, zip(string.ascii_lowercase, cycle(_KERNEL_STYLES)), strict=False))

    def _owner(self, index: int) -> object:
        """Give what a letter belongs to: the kernel, or its name where letters are short."""
        return self.run.kernels[index].name if self.by_name else index

    @cached_property
    def time_is_shared(self) -> bool:
        """Whether kernels overlap enough that their shares need explaining."""
        return time_is_shared(self.run.kernels)

    @cached_property
    def longest_name(self) -> int:
        """The length of the longest name, with its tag."""
        return max(len(kernel.name) + len(tag) for kernel, tag in zip(self.run.kernels, self._tags, strict=True))

    def name(self, index: int, longest: int | None = None) -> str:
        """Give a kernel's name, with its tag. Both may be cut to fit `longest` characters."""
        if not longest or self.longest_name <= longest:
            return printable(self.run.kernels[index].name + self._tags[index])
        if longest not in self._fitted:
            self._fitted[longest] = fit_names(self.run.kernels, longest)
        return "".join(self._fitted[longest][index])

    @cached_property
    def brief_names(self) -> dict[str, str]:
        """Each name without its tag, cut to stand in a list or a sentence."""
        return cut_names(kernel.name for kernel in self.run.kernels)

    def symbol(self, index: int) -> tuple[str, str]:
        """Give a kernel's letter on the timeline, and its style."""
        return self._symbols.get(self._owner(index), OTHER_KERNEL)


def traced_cells(kernel: Kernel, share: float | None, gain: Gain | None) -> dict[str, str]:
    """Format a kernel's row in the table of calls, by column heading."""
    return {
        "calls": format_value(kernel.calls, "count"),
        **{name: format_metric(kernel, f"{name}_time_ns") for name in ("min", "mean", "max")},
        "replay": format_metric(kernel, "time_ns"),
        "total": format_metric(kernel, "total_time_ns"),
        "share": format_value(share, "ratio"),
        "gain": "≤" + format_value(gain.share, "ratio").lstrip("<").replace(">99.9", "100") if gain else ABSENT,
    }


def wall_lines(summary: RunSummary, timeline: Timeline, width: int) -> list[Text]:
    """Draw the split of the wall time. Until the run has ended there are only sums, which may overlap."""
    wall_time = summary.wall_time
    if wall_time is None:
        kernels_ns = sum(kernel.value("total_time_ns") or 0 for kernel in summary.run.kernels)
        sums_ns = {"kernels": kernels_ns, "copies": sum(copies.time_ns for copies in timeline.copies.values())}
        lines = [
            Text.assemble(f"{name:<10}{format_value(time_ns, 'ns'):>8}", (" so far", "dim"))
            for name, time_ns in sums_ns.items()
        ]
        return [*lines, Text("The split needs the run's end.", "dim")]
    lines = [
        Text.assemble(f"{spent:<9}{time:>8}{share:>7} ", (bar(fraction, width - 25).rstrip(), SPENT_STYLES[spent]))
        for spent, time, share, fraction in _list_spent(wall_time)
    ]
    return [*lines, *_describe_unrecorded(wall_time)]


def wall_table(summary: RunSummary, timeline: Timeline) -> list[RenderableType]:
    """Give the same split as a table, for a shared report."""
    if summary.wall_time is None:
        return [Preformatted(wall_lines(summary, timeline, 0))]
    rows = [
        (spent, time, share, bar_text(fraction, _BAR_CELLS, SPENT_STYLES[spent]))
        for spent, time, share, fraction in _list_spent(summary.wall_time)
    ]
    return [columns(("",) * 4, rows, "<>><"), *_describe_unrecorded(summary.wall_time)]


def _list_spent(wall_time: WallTimeSplit) -> Iterator[tuple[Spent, str, str, float]]:
    """Yield what the time went on, with its formatted time and share, and that share."""
    whole_ns = sum(wall_time.split_ns.values()) or 1
    for spent, time_ns in wall_time.split_ns.items():
        yield spent, format_value(time_ns, "ns"), format_value(time_ns / whole_ns, "ratio"), time_ns / whole_ns


def _describe_unrecorded(wall_time: WallTimeSplit) -> Iterator[Text]:
    if wall_time.unrecorded_ns:
        yield Text(f"and {format_value(wall_time.unrecorded_ns, 'ns')} not recorded", "dim")


def copy_facts(timeline: Timeline) -> Iterator[tuple[str, str]]:
    """Describe the copies in each direction: their number, bytes, time and rate."""
    for direction, label in DIRECTIONS.items():
        if not (copies := timeline.copies.get(direction)):
            continue
        one, many = ("copy or fill", "copies and fills") if direction == "on_device" else ("copy", "copies")
        moved = format_value(copies.time_ns, "ns")
        if copies.bytes:
            moved = f"{format_value(copies.bytes, 'bytes')} in {moved}"
        if copies.bytes and copies.time_ns:
            moved += f", {format_value(copies.bytes / copies.time_ns * 1e9, 'bytes/s')}"
        yield label, f"{copies.count:,} {one if copies.count == 1 else many}, {moved}"
