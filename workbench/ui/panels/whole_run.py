"""What the Program page's panels share about the selected run."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.analysis.findings import Finding
from workbench.analysis.findings.program import program_findings
from workbench.analysis.program.wall_time import Gain, best_gains, digest_of, ended
from workbench.model.profile import Run
from workbench.report.components.wall_time import RankedKernels
from workbench.ui.styles import QUIET, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, no_kernel

if TYPE_CHECKING:
    from workbench.analysis.program.tracks import Tracks


class LoadedRun:
    """A run, with its events if they have been read."""

    def __init__(self, run: Run, lanes: "Tracks | None", whole: bool) -> None:
        self.run, self.lanes = run, lanes
        self.whole = whole  # whether its gains and findings can be had without waiting

    @cached_property
    def rows(self) -> RankedKernels:
        return RankedKernels(self.run)

    @cached_property
    def gains(self) -> dict[str, Gain]:
        return best_gains(self.run) if self.whole else {}

    @cached_property
    def findings(self) -> list[Finding]:
        return program_findings(self.run) if self.whole else []


class EventLoader:
    """Millions of events take seconds to read, so `read` is for another thread."""

    def __init__(self) -> None:
        self._read: tuple[Run, Tracks] | None = None
        self._reading: LoadedRun | None = None

    @property
    def has_read(self) -> bool:
        return self._read is not None

    def lacks(self, run: Run) -> bool:
        if not run.timeline:
            return False
        return not self._read or self._read[1].chunks != run.timeline.chunks or ended(self._read[0]) != ended(run)

    def read(self, run: Run) -> None:
        from workbench.analysis.program.tracks import Tracks

        assert run.timeline
        digest_of(run)  # which is remembered
        self._read = run, Tracks(run.timeline.chunks, self._read[1] if self._read else None)

    def reading(self, run: Run) -> LoadedRun:
        """A run that has grown keeps its earlier events until the new ones have been read."""
        lanes, chunks = self._read[1] if self._read else None, run.timeline.chunks if run.timeline else None
        if lanes and (chunks is None or chunks[: len(lanes.chunks)] != lanes.chunks):
            lanes = None
        known = self._reading
        if not (known and known.run is run and known.lanes is lanes):
            known = self._reading = LoadedRun(run, lanes, not (ended(run) and self.lacks(run)))
        return known

    def drawing(self, draw: Callable[[PanelContext, LoadedRun], Drawing]) -> Callable[[PanelContext], Drawing]:
        """Where the entry has no run, say why instead."""

        def drawn(subject: PanelContext) -> Drawing:
            if subject.entry.run:
                return draw(subject, self.reading(subject.entry.run))
            return Drawing(wrap(no_kernel(subject.view, subject.entry)[0], subject.width, QUIET))

        return drawn

    def inputs(self, run: Run | None) -> object:
        return run and self.reading(run)
