"""What the Program page's panels share about the selected run."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.analysis.findings import Finding
from workbench.analysis.findings.program import program_findings
from workbench.analysis.program.wall_time import Gain, best_gains, has_whole_trace, timeline_totals
from workbench.model.profile import Run
from workbench.report.components.wall_time import RankedKernels
from workbench.ui.styles import QUIET, wrap
from workbench.ui.widgets.panel import Drawing, PanelContext, explain_no_kernel

if TYPE_CHECKING:
    from workbench.analysis.program.tracks import Tracks


class LoadedRun:
    """A run, with its events if they have been read."""

    def __init__(self, run: Run, tracks: "Tracks | None", whole: bool) -> None:
        self.run, self.tracks = run, tracks
        self.whole = whole  # whether its gains and findings can be had without waiting

    @cached_property
    def rows(self) -> RankedKernels:
        """Its kernels, largest first."""
        return RankedKernels(self.run)

    @cached_property
    def gains(self) -> dict[str, Gain]:
        """The most that the program could gain from each kernel, by the kernel's id."""
        return best_gains(self.run) if self.whole else {}

    @cached_property
    def findings(self) -> list[Finding]:
        """Its whole-program findings."""
        return program_findings(self.run) if self.whole else []


class EventLoader:
    """Reads a run's trace for the Program page's panels.

    Millions of events take seconds, so `read` may be called in another thread.
    """

    def __init__(self) -> None:
        self._loaded_events: tuple[Run, Tracks] | None = None
        self._loaded_run: LoadedRun | None = None

    @property
    def has_read(self) -> bool:
        """Whether any trace has been read, so that NumPy has been imported."""
        return self._loaded_events is not None

    def lacks(self, run: Run) -> bool:
        """Say whether a run has events that are still to be read."""
        if not run.timeline:
            return False
        if self._loaded_events is None:
            return True
        last_run, tracks = self._loaded_events
        return tracks.chunks != run.timeline.chunks or has_whole_trace(last_run) != has_whole_trace(run)

    def read(self, run: Run) -> None:
        """Read a run's events, reusing those that were read before it grew."""
        from workbench.analysis.program.tracks import Tracks

        assert run.timeline
        timeline_totals(run)  # which is remembered
        self._loaded_events = run, Tracks(run.timeline.chunks, self._loaded_events[1] if self._loaded_events else None)

    def loaded_run(self, run: Run) -> LoadedRun:
        """Return a run with its events.

        One that has grown keeps its earlier events until the new ones have been read.
        """
        tracks = self._loaded_events[1] if self._loaded_events else None
        chunks = run.timeline.chunks if run.timeline else None
        if tracks and (chunks is None or chunks[: len(tracks.chunks)] != tracks.chunks):
            tracks = None
        loaded = self._loaded_run
        if not (loaded and loaded.run is run and loaded.tracks is tracks):
            loaded = self._loaded_run = LoadedRun(run, tracks, not (has_whole_trace(run) and self.lacks(run)))
        return loaded

    def drawing(self, draw: Callable[[PanelContext, LoadedRun], Drawing]) -> Callable[[PanelContext], Drawing]:
        """Wrap a function that draws a run, so that it says why if the entry has none."""

        def draw_or_explain(context: PanelContext) -> Drawing:
            if context.entry.run:
                return draw(context, self.loaded_run(context.entry.run))
            return Drawing(wrap(explain_no_kernel(context.view, context.entry)[0], context.width, QUIET))

        return draw_or_explain

    def inputs(self, run: Run | None) -> object:
        """Return a value that changes when a run does, or when more of its events have been read."""
        return self.loaded_run(run) if run else None
