"""The Compare page's state: what it compares, and the pair under its cursor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.analysis.compare.comparison import (
    Comparison,
    compare_interleaved,
    compare_named_inputs,
    compare_sides,
    compare_variants,
)
from workbench.analysis.compare.matching import group_by
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.times import Side
from workbench.model.profile import ResultRef
from workbench.ui.kernel_list import Entry
from workbench.ui.view import View

PairKey = tuple[ResultRef, ResultRef]

_cache: list[tuple[object, Comparison]] = []  # the last comparison and its inputs: every panel asks, at every key


@dataclass(frozen=True)
class CompareState:
    """What the user has chosen on the Compare page."""

    pair: PairKey | None = None
    kernel_id: str | None = None  # within a pair of runs, a kernel of the second
    detail_index: int = 0  # which of the lower panels a small screen shows


def comparison_of(view: View) -> Comparison:
    """Compare the marked kernels, or else the command's operands, or else the selected target's variants."""
    profile, marked = view.listing.profile, view.to_compare
    inputs = [entry.key for entry in marked] or view.status.compare_inputs or view.selected.target
    for cached_inputs, comparison in _cache:
        if comparison.profile is profile and cached_inputs == inputs:
            return comparison
    comparison = compare_sides(profile, _marked_sides(marked)) if marked else _compare_unmarked(view)
    _cache[:] = [(inputs, comparison)]
    return comparison


def _marked_sides(marked: Sequence[Entry]) -> list[Side]:
    """Return a side for each marked kernel, or for each run if the marks cover several runs whole."""
    sides = [Side(entry.run, entry.kernel) for entry in marked if entry.run]
    by_run = group_by(sides, lambda side: side.run.id).values()
    if len(by_run) > 1 and all(len(group) == len(group[0].run.kernels) for group in by_run):
        return [Side(group[0].run) for group in by_run]
    return sides


def _compare_unmarked(view: View) -> Comparison:
    """Compare the command's operands; or else the target's variants, and all that was timed interleaved with it."""
    profile, target = view.listing.profile, view.selected.target
    if view.status.compare_inputs:
        return compare_named_inputs(profile, view.status.compare_inputs.operands)
    comparison = compare_variants(profile, view.listing.runs.get(target, ()))
    listed = set(map(pair_key, comparison.pairs))
    interleaved = [
        pair
        for pair in compare_interleaved(profile).pairs
        if pair_key(pair) not in listed and any(side.run.target == target for side in pair.sides)
    ]
    return replace(comparison, pairs=[*comparison.pairs, *interleaved])


def pair_key(pair: Pair) -> PairKey:
    """Return what identifies a pair from one update of the profile to the next."""
    return pair.baseline.ref, pair.other.ref


def expanded_pair(view: View) -> Pair | None:
    """Return the top-level pair that holds the cursor. By default it is the selected run's, or else the first."""
    pairs, key = comparison_of(view).pairs, view.page_state(CompareState).pair
    chosen = (pair for pair in pairs if key and pair_key(pair) == key)
    of_selected_run = (pair for pair in pairs if pair.other.run is view.selected.run)
    return next(chosen, None) or next(of_selected_run, None) or next(iter(pairs), None)


def nested_pairs(pair: Pair) -> Sequence[Pair]:
    """Return the pairs of kernels that are listed under a pair of runs."""
    return () if pair.is_one_kernel else pair.kernels


def chosen_pair(view: View) -> Pair | None:
    """Return the pair under the cursor, be it of runs or of kernels."""
    pair, state = expanded_pair(view), view.page_state(CompareState)
    if pair is None or pair_key(pair) != state.pair:
        return pair
    return next((inner for inner in nested_pairs(pair) if inner.other.ref.kernel == state.kernel_id), pair)
