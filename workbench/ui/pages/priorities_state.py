"""The Overview's list of what to do first: when it shows, and where its cursor is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.analysis.summary.priorities import Priority
from workbench.model.recordings import RECORDED
from workbench.ui.kernel_list import EntryKey
from workbench.ui.view import View


@dataclass(frozen=True)
class PrioritiesState:
    """The list's cursor, and whether the user has asked for the kernels instead."""

    run: object = None  # the run that the cursor is in
    item: object = None  # what `_identify` gives for the item under it; None for the top one
    selection: EntryKey | None = None  # the selected kernel, as the list last saw it
    hidden: bool | None = None  # None until chosen


def priorities_of(view: View) -> Sequence[Priority]:
    """Return what to do first in the selected run. A sample has no such list, nor has a program that is running."""
    entry = view.selected
    if not (entry.run and entry.run.steady) or entry.target in RECORDED or view.running(entry):
        return ()
    return view.listing.priorities(entry.run)


def shows_priorities(view: View) -> bool:
    """Say whether the Overview leads with the list. By default a study and a failed run lead with their kernels."""
    run, hidden = view.selected.run, view.page_state(PrioritiesState).hidden
    if not (run and priorities_of(view)):
        return False
    if hidden is None:
        return not (run.params or run.error)
    return not hidden


def with_priorities_hidden(view: View, hidden: bool) -> View:
    """Have the Overview lead with the kernels, or with the list."""
    return view.with_page_state(replace(view.page_state(PrioritiesState), hidden=hidden))


def chosen_rank(view: View) -> int:
    """Return the position of the item under the cursor."""
    item = view.page_state(PrioritiesState).item
    return next((rank for rank, each in enumerate(priorities_of(view)) if _identify(each) == item), 0)


def chosen_priority(view: View) -> Priority | None:
    """Return the item under the cursor, if there is a list."""
    priorities = priorities_of(view)
    return priorities[chosen_rank(view)] if priorities else None


def with_priority(view: View, priority: Priority) -> View:
    """Put the cursor on an item. If it is a kernel, that becomes the selection."""
    if priority.kind == "kernel":
        view = _with_kernel(view, priority)
    state = replace(view.page_state(PrioritiesState), item=_identify(priority), selection=view.selected.key)
    return view.with_page_state(state)


def with_cursor_placed(view: View) -> View:
    """Start a new run on its top item and its costliest kernel, and follow a kernel that was selected elsewhere."""
    run, state = view.selected.run, view.page_state(PrioritiesState)
    if not (run and shows_priorities(view)):
        return view
    kernels = [priority for priority in priorities_of(view) if priority.kind == "kernel"]
    if state.run != (run.id, run.date):
        if kernels:
            view = _with_kernel(view, kernels[0])
        return view.with_page_state(PrioritiesState((run.id, run.date), None, view.selected.key, state.hidden))
    if state.selection == view.selected.key:
        return view
    for priority in kernels:
        if priority.kernel_id == view.selected.key[2]:
            return with_priority(view, priority)
    return view.with_page_state(replace(state, selection=view.selected.key))


def _with_kernel(view: View, priority: Priority) -> View:
    """Select an item's kernel, if it is in the profile."""
    target, run_id, _ = view.selected.key
    key = target, run_id, priority.kernel_id
    return replace(view, cursor=key) if key in view.listing.entries else view


def _identify(priority: Priority) -> object:
    """Return what stays the same about an item while its kernel is being analysed."""
    return priority.kernel_id if priority.kind == "kernel" else (priority.title, priority.line)
