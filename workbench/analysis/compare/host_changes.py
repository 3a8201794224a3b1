"""Finds the host lines, and their copies, that explain a change in running time."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from workbench.analysis.compare.matching import group_by
from workbench.analysis.compare.running_time import RunningTime, TimeSpan, scale_to_span
from workbench.model.host import HostLine
from workbench.model.profile import Run

LEAST_SHARE_OF_CHANGE = 0.05  # of the change in running time: a line whose cost changed by less is left out


@dataclass(frozen=True)
class HostLineCost:
    """What a host line costs in one run, over the span that is compared."""

    line: HostLine
    source: str
    cost_ns: float  # in which no kernel ran because of it
    copied_bytes: float


@dataclass(frozen=True)
class HostLineChange:
    """A host line's cost on each side. A side that spent no steady time on such a line has None."""

    baseline: HostLineCost | None
    other: HostLineCost | None

    @property
    def shown(self) -> HostLineCost:
        """The side whose file and line number name it: the newer one, unless the line has gone."""
        cost = self.other or self.baseline
        assert cost
        return cost

    @property
    def costs_ns(self) -> list[float]:
        """The baseline's cost, and then the other's."""
        return [cost.cost_ns if cost else 0 for cost in (self.baseline, self.other)]

    @property
    def copied_bytes(self) -> list[float]:
        """The bytes that it copies in the baseline, and then in the other."""
        return [cost.copied_bytes if cost else 0 for cost in (self.baseline, self.other)]

    @property
    def change_ns(self) -> float:
        """How much more it costs than in the baseline."""
        before_ns, after_ns = self.costs_ns
        return after_ns - before_ns


def find_host_changes(baseline: Run, other: Run, running_time: RunningTime) -> list[HostLineChange]:
    """List the lines whose cost changed, with those that explain most of the change in running time first."""
    if running_time.ratio.outcome not in ("faster", "slower"):
        return []
    before, after = (_sum_line_costs(run, running_time.span) for run in (baseline, other))
    changes = [HostLineChange(before.get(key), after.get(key)) for key in before | after]
    total_change_ns = running_time.times_ns[1] - running_time.times_ns[0]
    notable = [change for change in changes if abs(change.change_ns / total_change_ns) >= LEAST_SHARE_OF_CHANGE]
    return sorted(notable, key=lambda change: -change.change_ns / total_change_ns)


def _sum_line_costs(run: Run, span: TimeSpan) -> dict[Hashable, HostLineCost]:
    """Sum a run's host lines by function and source text, since an edit moves line numbers."""
    assert run.steady
    scale = scale_to_span(run.steady, span)

    def read_source(line: HostLine) -> str:
        return run.host_source.get(line.file, {}).get(line.line, "").strip()

    def identify(line: HostLine) -> tuple[str, str]:
        return line.function, read_source(line) or f"{line.file}:{line.line}"

    def sum_costs(lines: Sequence[HostLine]) -> HostLineCost:
        costliest = max(lines, key=lambda line: line.cost_ns)
        cost_ns = sum(line.cost_ns for line in lines)
        copied_bytes = sum(copies.bytes for line in lines for copies in line.copies.values())
        return HostLineCost(costliest, read_source(costliest), cost_ns * scale, copied_bytes * scale)

    steady_lines = (line for line in run.host_lines if line.time_ns or line.cost_ns or line.copies)
    return {key: sum_costs(lines) for key, lines in group_by(steady_lines, identify).items()}
