"""Everything that the panels draw from, as one frozen value: the profile, the selection and the marks.

A page keeps its own cursors in a frozen object of its own, which the view carries without looking inside.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from workbench.analysis.compare.inputs import CompareInputs
from workbench.analysis.findings import Finding
from workbench.analysis.program.weighting import WEIGHTS, Weight, default_weight
from workbench.model.profile import DeviceInfo, Kernel, Profile
from workbench.protocol.messages import Health, Progress
from workbench.ui.kernel_list import Entry, EntryKey, Listing
from workbench.ui.rerun import RerunDisplay

T = TypeVar("T")


@dataclass(frozen=True)
class Status:
    """What a profile's source, live or recorded, is doing."""

    playhead: int | None = None  # how far a recording has played; None if the figures are not a recording's
    device: DeviceInfo | None = None
    progress: Progress | None = None  # None when no run is being made
    health: Health = field(default_factory=Health)
    live: tuple[str, ...] = ()  # the runs whose kernels are still being timed
    failure: str | None = None  # why nothing can run on this device
    waiting: tuple[str, ...] = ()  # targets that are running or queued
    variants_left: Mapping[str, int] = field(default_factory=dict)  # by sample, those running or queued
    paused: tuple[str, ...] = ()  # the runs that have ended, and are being analysed in steps
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a target could not be run
    trying: str | None = None  # the what-if or region that is being measured
    executing: bool = False  # the current target is running its own code, rather than being loaded or analysed
    stoppable: bool = False  # and has not yet been asked to stop
    output: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the lines that each target last printed
    compare_inputs: CompareInputs | None = None  # what `gpuwb compare` was given
    notes: Sequence[str] = ()  # on the last interleaved timing
    searching: bool = False
    fixing: bool = False  # fixes are being tried on the current target

    @property
    def recording(self) -> bool:
        """Whether the figures come from a saved profile."""
        return self.playhead is not None

    @property
    def current_target(self) -> str | None:
        """The target that is being run or analysed now."""
        return self.waiting[0] if self.waiting else None


@dataclass(frozen=True)
class View:
    """A profile, with what the user has chosen in it. A key replaces the view, and never changes it."""

    listing: Listing = field(default_factory=lambda: Listing(Profile()))
    status: Status = field(default_factory=Status)
    cursor: EntryKey | None = None  # the selected kernel
    finding_cursor: tuple[EntryKey, int] | None = None  # a kernel, and the index of its selected finding
    marks: tuple[EntryKey, ...] = ()  # in the order they were made
    comparing: bool = False  # whether two marked kernels are shown side by side
    chosen_weight: Weight | None = None
    pause: str | None = None  # why the screen is paused, if it is
    roomy: bool = False  # whether the terminal is both wide and tall
    page_states: Mapping[type, Any] = field(default_factory=dict)  # each page's own state, by its class

    def page_state(self, state_class: type[T]) -> T:
        """Return a page's own state, or its default if no key has changed it."""
        return self.page_states.get(state_class) or state_class()

    def with_page_state(self, state: object) -> "View":
        """Return this view with one page's state replaced."""
        return replace(self, page_states={**self.page_states, type(state): state})

    def derive(self, compute: Callable[["View"], T]) -> T:
        """Return `compute(self)`, computed once however many panels ask.

        The result should not refer to the view: that cycle would keep old profiles alive until a full collection.
        """
        if compute not in self._derived:
            self._derived[compute] = compute(self)
        result: T = self._derived[compute]
        return result

    @cached_property
    def _derived(self) -> dict[object, Any]:
        return {}

    @cached_property
    def selected(self) -> Entry:
        """The entry under the cursor."""
        return self.listing.nearest(self.cursor)

    @cached_property
    def marked(self) -> tuple[Entry, ...]:
        """The marked kernels that are still in the profile."""
        return tuple(self.listing.entries[key] for key in self.marks if key in self.listing.entries)

    @property
    def pair(self) -> tuple[Entry, ...]:
        """The last two marked kernels, or the only marked one and the selected one. Empty if there are not two."""
        pair = self.marked[-2:]
        if len(pair) == 1 and self.selected.kernel and self.selected.key not in self.marks:
            pair += (self.selected,)
        return pair if len(pair) == 2 else ()

    @property
    def to_compare(self) -> tuple[Entry, ...]:
        """The kernels that the marks ask to have compared."""
        return self.marked if len(self.marked) > 1 else self.pair

    @property
    def shown(self) -> tuple[Entry, ...]:
        """The entries that kernel panels show: the selected one, or two side by side."""
        if self.comparing and self.pair:
            return self.pair
        return (self.selected,)

    @cached_property
    def program(self) -> tuple[Kernel, ...]:
        """The kernels that whole-program figures cover."""
        if self.marked:
            return tuple(entry.kernel for entry in self.marked if entry.kernel)
        return self.selected.run.kernels if self.selected.run else ()

    @property
    def weights(self) -> tuple[Weight, ...]:
        """The weights that whole-program figures can have. The emulator has no durations."""
        return tuple(weight for weight in WEIGHTS if weight != "duration" or not self.emulated)

    @property
    def weight(self) -> Weight:
        """The weight of whole-program figures: the user's choice if it applies, or else the default."""
        return self.chosen_weight if self.chosen_weight in self.weights else default_weight(self.program)

    @property
    def findings(self) -> list[Finding]:
        """The selected kernel's findings."""
        return self.selected.findings

    @property
    def finding(self) -> Finding | None:
        """The selected finding, which is the first until the user chooses another of this kernel's."""
        if not self.findings:
            return None
        key, index = self.finding_cursor or (None, 0)
        if key != self.selected.key:
            return self.findings[0]
        return self.findings[min(index, len(self.findings) - 1)]

    @property
    def emulated(self) -> bool:
        """Whether the selected run was made on the emulator, or will be."""
        device = self.selected.run.device if self.selected.run else self.status.device
        return device is not None and device.emulated

    def is_pending(self, entry: Entry, experiment: str) -> bool:
        """Say whether an experiment's figures for this kernel are still to come."""
        if not entry.kernel or not (entry.target == self.status.current_target or entry.key[1] in self.status.paused):
            return False
        return entry.kernel.status(experiment) == "pending"

    def running(self, entry: Entry) -> bool:
        """Say whether the entry belongs to a program that is still running."""
        executing = self.status.executing and entry.target == self.status.current_target
        return executing and (entry.run is None or (entry.run.unfinished and entry.run.id not in self.status.paused))

    def rerun(self, entry: Entry) -> RerunDisplay | None:
        """Return how the entry's run differs from the one that it replaced, if it is a re-run."""
        return self.listing.reruns.get(entry.run.id) if entry.run else None

    def with_cursor_moved(self, step: int, keys: Sequence[EntryKey]) -> "View":
        """Move the selection `step` places along `keys`, stopping at either end."""
        if not keys:
            return self
        return replace(self, cursor=step_along(keys, self.selected.key, step))

    def with_other_target(self, step: int) -> "View":
        """Select the first kernel of the next or the previous target."""
        targets = list(self.listing.runs) or [""]
        index = (targets.index(self.selected.target) + step) % len(targets)
        return replace(self, cursor=(targets[index], None, None))

    def with_mark_toggled(self) -> "View":
        """Mark or unmark the selected kernel."""
        key = self.selected.key
        if key in self.marks:
            return replace(self, marks=tuple(mark for mark in self.marks if mark != key))
        return replace(self, marks=(*self.marks, key)) if self.selected.kernel else self

    def with_run_toggled(self) -> "View":
        """Mark all the selected run's kernels, or unmark them if all are marked."""
        run_key = self.selected.key[:2]
        kernels = [key for key, entry in self.listing.entries.items() if key[:2] == run_key and entry.kernel]
        other_marks = tuple(mark for mark in self.marks if mark[:2] != run_key)
        if set(kernels) <= set(self.marks):
            return replace(self, marks=other_marks)
        return replace(self, marks=(*other_marks, *kernels))


def step_along(items: Sequence[T], current: T, step: int) -> T:
    """Return the item `step` places after `current`, stopping at either end."""
    index = items.index(current) + step
    return items[min(max(index, 0), len(items) - 1)]
