"""Everything that the panels draw from, as one frozen value, and the moves that the keys make on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from workbench.analysis.compare.inputs import CompareInputs
from workbench.analysis.findings import Finding
from workbench.analysis.program.weighting import WEIGHTS, Weight, default_weight
from workbench.model.profile import DeviceInfo, Kernel, Line, LineCost, Lines, Profile, Region, ResultRef, Search, Site
from workbench.protocol.messages import Health, Progress
from workbench.report.components.source import source_lines
from workbench.ui.kernel_list import Entry, EntryKey, Listing
from workbench.ui.rerun import RerunComparison


@dataclass(frozen=True)
class Status:
    """What a feed is doing."""

    playhead: int | None = None  # how far a recording has played; None if the figures are not a recording's
    device: DeviceInfo | None = None
    progress: Progress | None = None  # None when no run is being made
    health: Health = field(default_factory=Health)
    live: tuple[str, ...] = ()  # the runs whose kernels are still being timed
    failure: str | None = None  # why nothing can run on this device
    waiting: tuple[str, ...] = ()  # targets that are running or queued
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a target could not be run
    trying: str | None = None  # the what-if or region that is being measured
    executing: bool = False  # the first of `waiting` is running its own code, rather than being loaded or analysed
    stoppable: bool = False  # and has not yet been asked to stop
    output: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the lines that each target last printed
    compare_inputs: CompareInputs | None = None  # what `gpuwb compare` was given
    notes: Sequence[str] = ()  # on the last races
    searching: bool = False

    @property
    def recording(self) -> bool:
        return self.playhead is not None


@dataclass(frozen=True)
class View:
    listing: Listing = field(default_factory=lambda: Listing(Profile()))
    status: Status = field(default_factory=Status)
    cursor: EntryKey | None = None
    marks: tuple[EntryKey, ...] = ()  # in the order they were made
    folds: Mapping[str, bool] = field(default_factory=dict)  # the user's own choices, by target
    roomy: bool = False  # whether the screen can list every run
    comparing: bool = False
    chosen_weight: Weight | None = None
    pause: str | None = None  # how the screen came to be paused
    line_cursor: Line | None = None  # it stays as the kernel changes, and holds for any kernel that has the line
    site_cursor: Site | None = None
    finding_cursor: tuple[EntryKey, int] | None = None
    anchor: Line | None = None  # the other end of the lines that are being selected
    region_cursor: Lines | None = None
    clocks: bool | None = None  # whether a small screen shows the line's region, if the user has chosen
    pair_cursor: tuple[tuple[ResultRef, ResultRef], str | None] | None = None  # a pair, and a kernel of its second run
    search_cursor: int | None = None
    map_cursor: int = 0

    @cached_property
    def selected(self) -> Entry:
        return self.listing.nearest(self.cursor)

    @cached_property
    def marked(self) -> tuple[Entry, ...]:
        return tuple(self.listing.entries[key] for key in self.marks if key in self.listing.entries)

    @property
    def pair(self) -> tuple[Entry, ...]:
        """The last two marked kernels, or the only marked one and the selected one. Empty if there are not two."""
        pair = self.marked[-2:]
        if len(pair) == 1 and self.selected.kernel and self.selected.key not in self.marks:
            pair += (self.selected,)
        return pair if len(pair) == 2 else ()

    @property
    def rivals(self) -> tuple[Entry, ...]:
        """What the marks ask to have compared."""
        return self.marked if len(self.marked) > 1 else self.pair

    @property
    def search(self) -> Search | None:
        """The one chosen; or else the newest, of the selected target if it has any and none is being made."""
        searches = self.listing.profile.searches
        if searches and self.search_cursor is not None:
            return searches[self.search_cursor % len(searches)]
        own = [search for search in searches if search.target == self.selected.target and not self.status.searching]
        return max(reversed(own or searches), key=lambda search: search.date, default=None)

    @property
    def shown(self) -> tuple[Entry, ...]:
        return (self.comparing and self.pair) or (self.selected,)

    @cached_property
    def program(self) -> tuple[Kernel, ...]:
        """The kernels that whole-program figures cover."""
        if self.marked:
            return tuple(entry.kernel for entry in self.marked if entry.kernel)
        return self.selected.run.kernels if self.selected.run else ()

    @property
    def weights(self) -> tuple[Weight, ...]:
        return tuple(weight for weight in WEIGHTS if weight != "duration" or not self.emulated)

    @property
    def weight(self) -> Weight:
        return self.chosen_weight if self.chosen_weight in self.weights else default_weight(self.program)

    def arriving(self, entry: Entry, experiment: str) -> bool:
        """Whether an experiment's figures may yet come. Disassembly is the last that every kernel goes through."""
        if not entry.kernel or entry.target not in self.status.waiting[:1] or experiment == "hardware":
            return False
        return "inst_executed" not in entry.kernel.metrics and not {experiment, "disassembly"} & {*entry.kernel.missing}

    @cached_property
    def lines(self) -> list[Line]:
        """The selected kernel's Python."""
        kernel = self.selected.kernel
        return source_lines(kernel, self.selected.code) if kernel else []

    @cached_property
    def line(self) -> Line | None:
        """Until the user chooses one: a timed region's, the best finding's, or else the one that moves the most."""
        if self.line_cursor in self.lines:
            return self.line_cursor
        if timed := [line for one in self.regions if not one.refusal for line in self.lines if holds(one.lines, line)]:
            return timed[0]
        if flagged := [finding.line for finding in self.findings if finding.line in self.lines]:
            return flagged[0]
        costs = self.selected.kernel.lines if self.selected.kernel else ()
        return max(costs, key=_expense).line if costs else next(iter(self.lines), None)

    @property
    def selection(self) -> Lines | None:
        """From the anchor to the cursor, or as far towards it as the anchor's file goes."""
        if not (self.anchor in self.lines and self.anchor and self.line):
            return None
        first, last = sorted(map(self.lines.index, (self.anchor, self.line)))
        numbers = [line.number for line in self.lines[first : last + 1] if line.file == self.anchor.file]
        return Lines(self.anchor.file, numbers[0], numbers[-1])

    @cached_property
    def regions(self) -> list[Region]:
        regions = self.selected.kernel.regions if self.selected.kernel else ()
        return sorted(regions, key=lambda region: (region.lines.file, region.lines.first, -region.lines.last))

    @property
    def region(self) -> Region | None:
        """Of those that hold the line, the one chosen or else the innermost."""
        here = [region for region in self.regions if self.line and holds(region.lines, self.line)]
        return next((region for region in here if region.lines == self.region_cursor), here[-1] if here else None)

    @property
    def showing_clocks(self) -> bool:
        return self.region is not None and (not self.region.refusal if self.clocks is None else self.clocks)

    @cached_property
    def sites(self) -> list[Site]:
        """The selected kernel's accesses in the order of its lines, each line's most wasteful first."""
        order = {line: index for index, line in enumerate(self.lines)}
        sites = self.selected.kernel.sites if self.selected.kernel else ()
        return sorted(sites, key=lambda site: (order[site.line], site.needed - site.transactions))

    @property
    def site(self) -> Site | None:
        on_line = [site for site in self.sites if site.line == self.line]
        return self.site_cursor if self.site_cursor in on_line else next(iter(on_line), None)

    @property
    def findings(self) -> list[Finding]:
        return self.selected.findings

    @property
    def finding(self) -> Finding | None:
        key, index = self.finding_cursor or (None, 0)
        return self.findings[min(index * (key == self.selected.key), len(self.findings) - 1)] if self.findings else None

    def rerun(self, entry: Entry) -> RerunComparison | None:
        return self.listing.reruns.get(entry.key[1] or "")

    def running(self, entry: Entry) -> bool:
        """Whether its run is that of a program that is still going."""
        ours = self.status.executing and entry.target in self.status.waiting[:1]
        return ours and (entry.run is None or entry.run.unfinished)

    @property
    def emulated(self) -> bool:
        device = self.selected.run.device if self.selected.run else self.status.device
        return device is not None and device.emulated

    def folded(self, target: str) -> bool:
        return self.folds.get(target, len(self.listing.runs) > 1 and not self.roomy)

    @cached_property
    def listed(self) -> list[list[Entry]]:
        """By run. A folded target lists its first run, and any other that failed, is selected or has a mark."""
        kept = {key[1] for key in (self.selected.key, *self.marks)}
        for target, runs in self.listing.runs.items():
            kept.update(run.id for index, run in enumerate(runs) if not index or run.error or not self.folded(target))
        return [group for group in self.listing.groups if not group[0].run or group[0].run.id in kept]

    def recent_ns(self, kernel: Kernel, count: int) -> Sequence[int]:
        """The newest times. A recording's go round in a loop."""
        samples = kernel.timing.samples_ns if kernel.timing else ()
        turn = (self.status.playhead or 0) % (len(samples) or 1)
        return (samples[turn:] + samples[:turn])[-count:]

    def moved(self, step: int, *, through_folds: bool = False) -> "View":
        keys = list(self.listing.entries) if through_folds else [entry.key for run in self.listed for entry in run]
        if not keys:
            return self
        return replace(self, cursor=keys[min(max(keys.index(self.selected.key) + step, 0), len(keys) - 1)], anchor=None)

    def jumped(self, step: int) -> "View":
        """To the start of the next or the previous target."""
        targets = list(self.listing.runs) or [""]
        return replace(self, cursor=(targets[(targets.index(self.selected.target) + step) % len(targets)], None, None))

    def with_fold(self, folded: bool) -> "View":
        target = self.selected.target
        cursor = (target, None, None) if folded else self.cursor
        return replace(self, folds={**self.folds, target: folded}, cursor=cursor)

    def with_mark_toggled(self) -> "View":
        key = self.selected.key
        if key in self.marks:
            return replace(self, marks=tuple(mark for mark in self.marks if mark != key))
        return replace(self, marks=(*self.marks, key)) if self.selected.kernel else self

    def with_run_toggled(self) -> "View":
        """Marks all the selected run's kernels, or unmarks them if all are marked."""
        keys = [key for key in self.listing.entries if key[:2] == self.selected.key[:2] and key[2] is not None]
        others = tuple(mark for mark in self.marks if mark[:2] != self.selected.key[:2])
        return replace(self, marks=others if {*keys} <= {*self.marks} else (*others, *keys))

    def with_next_site(self) -> "View":
        """The next access of this line or a later one, and after the last the first."""
        if not (self.sites and self.line) or (self.showing_clocks and self.site and not self.roomy):
            return replace(self, clocks=False)
        below = self.lines[self.lines.index(self.line) :]
        later = self.sites[self.sites.index(self.site) + 1 :] if self.site else self.sites
        site = next((site for site in later if site.line in below), self.sites[0])
        return replace(self, line_cursor=site.line, site_cursor=site, clocks=False)

    def with_region(self, lines: Lines) -> "View":
        line = next((line for line in self.lines if holds(lines, line)), self.line)
        return replace(self, line_cursor=line, region_cursor=lines, clocks=True, anchor=None)

    def with_next_region(self) -> "View":
        """The line's own region if that is out of sight, or else the next, and after the last the first."""
        at = self.regions.index(self.region) + (self.roomy or self.showing_clocks) if self.region else 0
        return self.with_region(self.regions[at % len(self.regions)].lines)


def holds(lines: Lines, line: Line) -> bool:
    return line.file == lines.file and lines.first <= line.number <= lines.last


def _expense(cost: LineCost) -> tuple[float, float]:
    return cost.metrics.get("gld_transactions", 0), cost.metrics.get("inst_executed", 0)
