"""A kernel's source, and what the selected line does and became; or the program's Python on the host."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

from textual.actions import SkipAction
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from workbench.model.profile import CLOSED, Lines
from workbench.report.components.region import region_name
from workbench.ui.pages.host_state import HostState, has_source, host_cursor, with_host_line
from workbench.ui.pages.page import DetailPage
from workbench.ui.pages.source_state import source_cursors, without_selection
from workbench.ui.panels.bugs import list_bugs
from workbench.ui.panels.clocks import CLOCKS
from workbench.ui.panels.host_source import HOST_FILES, HOST_LINE
from workbench.ui.panels.line import LINE
from workbench.ui.panels.ptx_and_sass import PTX, SASS
from workbench.ui.panels.source import PYTHON
from workbench.ui.sources import LiveSource
from workbench.ui.view import View
from workbench.ui.widgets.kernel_header import KernelHeader
from workbench.ui.widgets.panel import Panel, can_rebuild


def _is_sourceless(view: View) -> bool:
    """Say whether the selected kernel is closed, so that there is no line to say anything about."""
    return view.selected.kernel is not None and view.selected.kernel.compiler == CLOSED


class SourcePage(DetailPage):
    """The selected kernel's source, with one line's PTX, SASS, memory access and cycles; or the host's Python."""

    SCOPED_CSS = False
    # The Python is above one of these: the line's picture, its PTX and SASS, or its region's clocks. A large screen has
    # them all, with the PTX and SASS beside the Python and the picture.
    DEFAULT_CSS = """
    #source Container { layout: grid; grid-size: 2 2; grid-rows: 13fr 8fr; }
    #python, #line, #clocks { column-span: 2; }
    #source.clocked Container { grid-rows: 10fr 11fr; }
    .wide.tall #source {
        Container { grid-columns: 1fr 46; grid-rows: 3fr 2fr; }
        #python, #line { column-span: 1; }
    }
    .wide.tall #source.clocked Container { grid-size: 2 3; grid-rows: 3fr 2fr 15; }
    #source.on-host Container { layout: vertical; }
    .wide #source.on-host Container { layout: horizontal; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        ("a", "next_site"),
        ("n", "next_region"),
        ("g", "switch_side"),
        ("b", "app.next_bug"),
        ("z", "toggle_code"),
        ("v", "toggle_selection"),
        ("shift+up", "extend_selection(-1)"),
        ("shift+down", "extend_selection(1)"),
        Binding("enter", "time_selection", priority=True),
        ("escape", "unselect"),
    ]

    def compose(self) -> ComposeResult:
        """Put the Python before the panels about its current line."""
        yield KernelHeader()
        with Container():
            yield Panel(PYTHON, id="python")
            yield Panel(PTX, id="ptx")
            yield Panel(LINE, id="line")
            yield Panel(SASS, id="sass")
            yield Panel(CLOCKS, id="clocks")
            yield Panel(HOST_FILES, id="host")
            yield Panel(HOST_LINE, id="host-line")

    def show(self, view: View) -> None:
        """Draw the panels. A small screen has room for the line's picture, its code or its region's clocks."""
        cursors = source_cursors(view)
        clocked = bool(cursors.regions) if view.roomy else cursors.showing_clocks
        on_host = host_cursor(view).line is not None
        clocked = clocked and not on_host
        switched = on_host != self.has_class("on-host")
        alone = view.selected.imported or _is_sourceless(view)
        self.set_class(clocked, "clocked").set_class(alone, "alone").set_class(on_host, "on-host")
        self.reveal("#host, #host-line", on_host)
        self.reveal("KernelHeader, #python", not on_host)
        self.reveal("#clocks", clocked)
        has_line = (view.roomy or not clocked) and not (alone or on_host)
        self.reveal("#line", has_line and (view.roomy or not cursors.state.show_code))
        self.reveal("#ptx, #sass", has_line and (view.roomy or cursors.state.show_code))
        if switched:
            self.focus_main_panel()
        super().show(view)

    def hints(self, view: View) -> Mapping[str, str]:
        """Return the keys for moving about, or for finishing a selection."""
        if view.selected.imported:
            return super().hints(view)
        if host_cursor(view).line:
            return {"g": "kernel", "n": "next costliest", "a": "next launch", **super().hints(view), "↑↓": "line"}
        cursors = source_cursors(view)
        host = {"g": "host line"} if view.selected.run and view.selected.run.host_source else {}
        if _is_sourceless(view):
            return {**host, **super().hints(view)}
        if cursors.selection:
            return {"enter": "time these lines", "esc": "cancel", "↑↓": "extend"}
        timed_regions = sum(not region.refusal for region in cursors.regions)
        regions_in_sight = 1 if view.roomy or cursors.showing_clocks else 0
        first = {"n": "next region"} if timed_regions > regions_in_sight else {"a": "next access"}
        second = {"v": "time lines"} if can_rebuild(view) and not view.emulated else {"↑↓": "line"}
        code = {} if view.roomy else {"z": "line" if cursors.state.show_code else "PTX, SASS"}
        bugs = {"b": "next bug"} if len(list_bugs(view)) > 1 else {}
        keys = {**bugs, **first, **code, **host, **second, "a": "next access", "tab": "panel"}
        return {**keys, **super().hints(view), "↑↓": "line"}

    def zoom_keys(self) -> Mapping[str, Callable[[], None]]:
        """Keep the keys for the next access and the next region."""
        return {"a": self.action_next_site, "n": self.action_next_region}

    def leave(self, view: View) -> View:
        """Stop selecting lines, and go back from the host's lines to the kernel's."""
        return with_host_line(without_selection(view), None)

    def action_other_kernel(self, step: int) -> None:
        """Select the next or the previous kernel. Among the host's lines, go to the one that launches it."""
        view = self.leave(self.view).with_cursor_moved(step, list(self.view.listing.entries))
        if self.view.page_state(HostState).line:
            view = with_host_line(view, host_cursor(view).launching_line)
        self.workbench.show(view)

    async def action_switch_side(self) -> None:
        """Go from a kernel to the line that launches it, or from a host line to its kernel."""
        view, cursor = without_selection(self.view), host_cursor(self.view)
        if cursor.line is None:
            if cursor.launching_line:
                self.workbench.show(with_host_line(view, cursor.launching_line))
            else:
                self.workbench.say("This run has no host lines. They come from a program that is traced on a GPU.")
        elif kernel := cursor.launched_kernel:
            target, run_id, _ = view.selected.key
            self.workbench.show(with_host_line(replace(view, cursor=(target, run_id, kernel.id)), None))
            if not has_source(kernel):
                await self.workbench.action_page("kernel")

    def action_next_site(self) -> None:
        """Go to the next memory access, or on the host to the next launch."""
        if host_cursor(self.view).line:
            self.set_state(HostState(host_cursor(self.view).find_next_launch()))
        else:
            self.set_state(source_cursors(self.view).go_to_next_site())

    def action_next_region(self) -> None:
        """Go to the next timed region, or on the host to the next costliest line."""
        cursors = source_cursors(self.view)
        if host_cursor(self.view).line:
            self.set_state(HostState(host_cursor(self.view).find_next_costliest()))
        elif cursors.regions:
            self.set_state(cursors.go_to_next_region())
        else:
            self.workbench.say(
                "No lines of this kernel have been timed. v starts selecting some, and enter times them."
            )

    def action_toggle_code(self) -> None:
        """On a small screen, show the line's PTX and SASS in place of its picture, or the other way round."""
        self.set_state(source_cursors(self.view).toggle_code())

    def action_toggle_selection(self) -> None:
        """Start selecting lines, or stop."""
        cursors = source_cursors(self.view)
        if cursors.line and not host_cursor(self.view).line:
            self.set_state(cursors.toggle_selection())
            self.focus_main_panel()

    def action_extend_selection(self, step: int) -> None:
        """Select the line above or below as well."""
        cursors = source_cursors(self.view)
        if cursors.line and not host_cursor(self.view).line:
            self.set_state(cursors.extend_selection(step))
            self.focus_main_panel()

    def action_unselect(self) -> None:
        """Stop selecting lines."""
        if not source_cursors(self.view).selection:
            raise SkipAction  # esc leaves the page instead
        self.workbench.show(without_selection(self.view))

    def action_time_selection(self) -> None:
        """Put clocks round the selected lines, or say why that cannot be done."""
        cursors, source = source_cursors(self.view), self.workbench.source
        lines = cursors.selection
        if not lines:
            raise SkipAction  # enter enlarges the panel instead
        if not isinstance(source, LiveSource):
            self._refuse_to_time(lines, "A recording keeps no launch to time")
        elif self.view.emulated:
            self._refuse_to_time(lines, "The emulator has no clock")
        elif replayable := self.workbench.require_replayable_kernel(source):
            run, kernel = replayable
            self.set_state(cursors.go_to_region(lines))
            self.workbench.start_measurement(source.time_region(run, kernel, lines))

    def _refuse_to_time(self, lines: Lines, reason: str) -> None:
        self.workbench.show(without_selection(self.view))
        self.workbench.say(
            f"{reason}. On a GPU, select these lines or pass --region {region_name(lines)} to gpuwb run."
        )
