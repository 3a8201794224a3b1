"""A run as a whole: its timeline, where its time went, and what holds it back."""

import asyncio
from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container

from workbench.model.profile import Run
from workbench.ui.pages.page import Page
from workbench.ui.panels.calls import CallsPanel
from workbench.ui.panels.program_findings import findings_for_program
from workbench.ui.panels.timeline import TimelinePanel
from workbench.ui.panels.wall_time import wall_time
from workbench.ui.panels.whole_run import EventLoader
from workbench.ui.view import View
from workbench.ui.widgets.panel import Panel

_LEAST_SUMMARY = 7  # rows
_AT_ONCE = 20_000  # events that can be read between two frames


class ProgramPage(Page):
    DEFAULT_CSS = """
    #summary { layout: horizontal; height: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("less_than_sign,comma", "other_run(-1)"),
        ("greater_than_sign,full_stop", "other_run(1)"),
    ]

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self._reader, self._busy = EventLoader(), False
        self._timeline, self._calls = TimelinePanel(self._reader), CallsPanel(self._reader)
        self._summary = Container(id="summary")

    def compose(self) -> ComposeResult:
        yield self._timeline
        yield self._calls
        with self._summary:
            yield Panel(wall_time(self._reader), id="wall")
            yield Panel(findings_for_program(self._reader))

    def hints(self, view: View) -> Mapping[str, str]:
        runs = {"<>": "run"} if len(view.listing.groups) > 1 else {}
        if not (view.selected.run and view.selected.run.timeline):
            return {"tab": "panel", **runs, "esc": "back"}
        return {"+-": "zoom", "←→": "move", "n b": "next, back", "f": "fit", **runs, "tab": "panel", "enter": "enlarge"}

    def show(self, view: View) -> None:
        run = view.selected.run
        if run and run.timeline and not self._busy and self._reader.lacks(run):
            if run.timeline.events < _AT_ONCE and self._reader.has_read:  # the first time, it imports NumPy
                self._reader.read(run)
            else:
                self._busy = True
                self.run_worker(self._read(run))
        super().show(view)
        self.on_resize()

    def on_resize(self) -> None:
        """The calls and the timeline take the rows that they want, if there is room. The summary has the rest."""
        height, run = self.size.height, self.view.selected.run
        calls = min(3 + max(len(run.kernels) if run else 0, 1), height // (3 if run and run.timeline else 2))
        timeline = min(self._timeline.rows_wanted(), height - calls - max(_LEAST_SUMMARY, height // 4))
        self._calls.styles.height = calls
        self._timeline.styles.height = max(timeline, 3) if self._calls.display else "1fr"

    def on_timeline_enlarged(self) -> None:
        """The timeline grows in place, to keep its keys."""
        self._calls.display = self._summary.display = not self._calls.display
        self.on_resize()

    async def _read(self, run: Run) -> None:
        await asyncio.to_thread(self._reader.read, run)
        self._busy = False
        self.show(self.view)

    async def action_other_run(self, step: int) -> None:
        listing, key = self.view.listing, self.view.selected.key
        firsts, keys = [group[0].key for group in listing.groups], list(listing.entries)
        if firsts:
            wanted = firsts[([first[:2] for first in firsts].index(key[:2]) + step) % len(firsts)]
            await self.app.run_action(f"step({keys.index(wanted) - keys.index(key)})")
