"""The Advice page's state: which edits the user has ticked, and whether the patch has been applied."""

from dataclasses import dataclass, replace

from workbench.model.fixable import explain_unfixable_run, explain_unfixable_target
from workbench.model.fixes import Fix, Patch
from workbench.model.profile import NUMBAS
from workbench.model.recordings import RECORDED
from workbench.ui.kernel_list import Entry
from workbench.ui.view import View


@dataclass(frozen=True)
class AdviceState:
    """What the user has done with each patch on show. A patch that is made again starts afresh."""

    ticks: tuple[tuple[Patch, frozenset[str]], ...] = ()  # each patch whose ticks were changed, with the ticked keys
    applied: tuple[Patch, ...] = ()


def current_patch(view: View) -> Patch | None:
    """Return the selected run's patch, if fixes have been tried on it."""
    return view.selected.run.patch if view.selected.run else None


def is_being_fixed(view: View) -> bool:
    """Say whether fixes are being tried on the selected target."""
    return view.status.fixing and view.status.current_target == view.selected.target


def is_applied(view: View) -> bool:
    """Say whether the selected run's patch has been written into the user's files."""
    return current_patch(view) in view.page_state(AdviceState).applied


def explain_no_fixing(view: View) -> str:
    """Say why fixes cannot be tried on the selected target, or return "" if they can."""
    if view.selected.imported:
        return "An imported file has no source to edit. Run gpuwb fix on the program."
    run = view.selected.run
    if reason := explain_unfixable_run(run) if run else explain_unfixable_target(view.selected.target):
        return reason
    compilers = {kernel.compiler for kernel in run.kernels} if run else set()
    if any(compilers) and compilers.isdisjoint(NUMBAS):
        return "gpuwb fix edits Numba's kernels, and this run has none."
    if view.status.recording:
        return "A saved profile cannot be run, and holds no files to patch. Run gpuwb fix on the program."
    if view.selected.target in RECORDED:
        return "The samples are not edited: e changes their options. Run gpuwb fix on a program of your own."
    return ""


def list_patched_keys(patch: Patch) -> frozenset[str]:
    """List the keys of the edits that are in a patch."""
    return frozenset(fix.key for fix in patch.fixes if fix.in_patch)


def list_ticked_keys(view: View) -> frozenset[str]:
    """List the keys of the selected run's ticked edits. Until the user changes them, they are those of the patch."""
    patch = current_patch(view)
    if patch is None:
        return frozenset()
    changed = (keys for ticked_patch, keys in view.page_state(AdviceState).ticks if ticked_patch is patch)
    return next(changed, list_patched_keys(patch))


def needs_rebuild(view: View) -> bool:
    """Say whether the ticked edits have yet to be verified together and run."""
    patch = current_patch(view)
    return patch is not None and (patch.state != "finished" or list_ticked_keys(view) != list_patched_keys(patch))


def with_tick_toggled(view: View, patch: Patch, fix: Fix) -> View:
    """Tick or untick one of the selected run's edits."""
    state = view.page_state(AdviceState)
    others = tuple(entry for entry in state.ticks if entry[0] is not patch)
    return view.with_page_state(replace(state, ticks=(*others, (patch, list_ticked_keys(view) ^ {fix.key}))))


def with_patch_applied(view: View, patch: Patch) -> View:
    """Note that a patch has been applied."""
    state = view.page_state(AdviceState)
    return view.with_page_state(replace(state, applied=(*state.applied, patch)))


def _find_largest_kernel(view: View, name: str) -> Entry | None:
    """Find the selected run's kernel of this name. Of several launch shapes, it is the one with the most time."""
    run_key = view.selected.key[:2]
    entries = (entry for key, entry in view.listing.entries.items() if key[:2] == run_key)
    named = (entry for entry in entries if entry.kernel and entry.kernel.name == name)
    return max(named, key=lambda entry: entry.share or 0, default=None)


def with_next_fix(view: View) -> View:
    """Select the run's next fix, on whichever kernel it is. After the last, or from no fix, it is the first."""
    patch = current_patch(view)
    if not (patch and patch.fixes):
        return view
    kernels = list(dict.fromkeys(fix.kernel for fix in patch.fixes))
    fixes = sorted(patch.fixes, key=lambda fix: kernels.index(fix.kernel))
    current = view.finding.fix if view.finding else None
    fix = fixes[(fixes.index(current) + 1) % len(fixes)] if current else fixes[0]
    entry = _find_largest_kernel(view, fix.kernel)
    if entry is None:
        return view
    index = next((index for index, finding in enumerate(entry.findings) if finding.fix == fix), 0)
    return replace(view, cursor=entry.key, finding_cursor=(entry.key, index))


def with_fixes_in_sight(view: View) -> View:
    """Select the run's first fix, unless the selected kernel has one."""
    return view if any(finding.fix for finding in view.findings) else with_next_fix(view)
