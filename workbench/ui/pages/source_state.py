"""The Source page's state: the line, memory access and timed region under its cursors."""

from dataclasses import dataclass, replace
from functools import cached_property

from workbench.model.profile import Line, LineCost, Lines, Region, Site
from workbench.report.components.source import is_definition, source_lines
from workbench.ui.view import View, step_along


@dataclass(frozen=True)
class SourceState:
    """What the user has chosen on the Source page. A choice holds for any kernel that has that line."""

    line: Line | None = None
    site: Site | None = None
    region: Lines | None = None
    anchor: Line | None = None  # the other end of the lines that are being selected
    show_clocks: bool | None = None  # on a small screen, in place of the line's picture; None until chosen
    show_code: bool = False  # likewise, the line's PTX and SASS


class SourceCursors:
    """Where the cursors fall in the selected kernel, and the state that each key leads to."""

    def __init__(self, view: View) -> None:
        self.state = view.page_state(SourceState)
        self._entry, self._kernel, self._roomy = view.selected, view.selected.kernel, view.roomy

    @cached_property
    def lines(self) -> list[Line]:
        """The kernel's source lines."""
        return source_lines(self._kernel, self._entry.code) if self._kernel else []

    @cached_property
    def line(self) -> Line | None:
        """The current line. By default it is a timed region's, the slowest, the best finding's, or the busiest."""
        if self.state.line in self.lines:
            return self.state.line
        for region in self.regions:
            if not region.refusal and (first := self.first_line_in(region.lines)):
                return first
        for timed in self._kernel.line_times if self._kernel else ():
            if timed.line in self.lines and not is_definition(self._entry.code, timed.line):
                return timed.line
        for finding in self._entry.findings:
            if finding.line in self.lines:
                return finding.line
        costs = self._kernel.lines if self._kernel else ()
        if costs := tuple(cost for cost in costs if not is_definition(self._entry.code, cost.line)):
            return max(costs, key=_loads_then_instructions).line
        return self.lines[0] if self.lines else None

    @property
    def selection(self) -> Lines | None:
        """The lines from the anchor to the cursor, or as far towards it as the anchor's file goes."""
        anchor = self.state.anchor
        if anchor is None or self.line is None or anchor not in self.lines:
            return None
        first, last = sorted((self.lines.index(anchor), self.lines.index(self.line)))
        numbers = [line.number for line in self.lines[first : last + 1] if line.file == anchor.file]
        return Lines(anchor.file, numbers[0], numbers[-1])

    @cached_property
    def regions(self) -> list[Region]:
        """The kernel's timed regions in source order, each before those nested in it."""
        regions = self._kernel.regions if self._kernel else ()
        return sorted(regions, key=lambda region: (region.lines.file, region.lines.first, -region.lines.last))

    @cached_property
    def region(self) -> Region | None:
        """The current region: of those that contain the line, the one chosen or else the innermost."""
        around = [region for region in self.regions if self.line and contains(region.lines, self.line)]
        for region in around:
            if region.lines == self.state.region:
                return region
        return around[-1] if around else None

    @property
    def showing_clocks(self) -> bool:
        """Whether a small screen shows the current region's cycles. By default it does, if there are any."""
        if self.region is None:
            return False
        if self.state.show_clocks is None:
            return not self.region.refusal
        return self.state.show_clocks

    @cached_property
    def sites(self) -> list[Site]:
        """The kernel's memory accesses in the order of its lines, each line's most wasteful first."""
        order = {line: index for index, line in enumerate(self.lines)}
        sites = self._kernel.sites if self._kernel else ()
        return sorted(sites, key=lambda site: (order[site.line], site.needed - site.transactions))

    @cached_property
    def sites_on_line(self) -> list[Site]:
        """The current line's memory accesses."""
        return [site for site in self.sites if site.line == self.line]

    @property
    def site(self) -> Site | None:
        """The current memory access: the one chosen if it is on this line, or else the line's first."""
        if self.state.site in self.sites_on_line:
            return self.state.site
        return self.sites_on_line[0] if self.sites_on_line else None

    def first_line_in(self, lines: Lines) -> Line | None:
        """Return the kernel's first line within a range."""
        return next((line for line in self.lines if contains(lines, line)), None)

    def go_to_next_site(self) -> SourceState:
        """Go to the next access of this line or a later one, and after the last to the first.

        If the clocks or the code hide the current access, show that instead.
        """
        hidden = (self.showing_clocks or self.state.show_code) and self.site and not self._roomy
        if hidden or not self.sites or not self.line:
            return replace(self.state, show_clocks=False, show_code=False)
        lines_below = self.lines[self.lines.index(self.line) :]
        later_sites = self.sites[self.sites.index(self.site) + 1 :] if self.site else self.sites
        site = next((site for site in later_sites if site.line in lines_below), self.sites[0])
        return replace(self.state, line=site.line, site=site, show_clocks=False, show_code=False)

    def go_to_region(self, lines: Lines) -> SourceState:
        """Go to the start of a region and show its clocks."""
        line = self.first_line_in(lines) or self.line
        return replace(self.state, line=line, region=lines, show_clocks=True, anchor=None)

    def go_to_next_region(self) -> SourceState:
        """Go to the next region, and after the last to the first. If the current one is hidden, show that instead."""
        index = 0
        if self.region:
            index = self.regions.index(self.region)
            if self._roomy or self.showing_clocks:
                index += 1
        return self.go_to_region(self.regions[index % len(self.regions)].lines)

    def toggle_code(self) -> SourceState:
        """Show the line's PTX and SASS, or if they are on show hide them."""
        if self.state.show_code and not self.showing_clocks:
            return replace(self.state, show_code=False)
        return replace(self.state, show_code=True, show_clocks=False)

    def toggle_selection(self) -> SourceState:
        """Start selecting at the current line, or drop the selection."""
        return replace(self.state, line=self.line, anchor=None if self.selection else self.line)

    def extend_selection(self, step: int) -> SourceState:
        """Move the cursor and select the lines that it passes."""
        anchor = self.state.anchor if self.selection else self.line
        return replace(self.state, line=step_along(self.lines, self.line, step), anchor=anchor)


def source_cursors(view: View) -> SourceCursors:
    """Return the Source page's cursors in this view."""
    return view.derive(SourceCursors)


def with_line(view: View, line: Line | None) -> View:
    """Put the Source page's cursor on a line."""
    return view.with_page_state(replace(view.page_state(SourceState), line=line))


def without_selection(view: View) -> View:
    """Stop selecting lines."""
    return view.with_page_state(replace(view.page_state(SourceState), anchor=None))


def contains(lines: Lines, line: Line) -> bool:
    """Say whether a line is within a range."""
    return line.file == lines.file and lines.first <= line.number <= lines.last


def _loads_then_instructions(cost: LineCost) -> tuple[float, float]:
    return cost.metrics.get("gld_transactions", 0), cost.metrics.get("inst_executed", 0)
