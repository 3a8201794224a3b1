"""What the Compare page compares: the marks, or else the command's operands, or else the selected target's variants."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.compare.comparison import Comparison, of_operands, of_sides, recorded, variants
from workbench.analysis.compare.matching import grouped
from workbench.analysis.compare.pairs import Pair
from workbench.analysis.compare.times import Side
from workbench.model.profile import ResultRef
from workbench.ui.kernel_list import Entry
from workbench.ui.view import View

_last: list[tuple[object, Comparison]] = []  # every panel asks, at every key


def comparison_of(view: View) -> Comparison:
    profile, marked = view.listing.profile, view.rivals
    asked = [entry.key for entry in marked] or view.status.compare_inputs or view.selected.target
    if not (_last and _last[0][1].profile is profile and _last[0][0] == asked):
        _last[:] = [(asked, of_sides(profile, _sides(marked)) if marked else _unmarked(view))]
    return _last[0][1]


def _sides(marked: Sequence[Entry]) -> list[Side]:
    """Marks that cover the whole of each of their runs stand for those runs."""
    sides = [Side(entry.run, entry.kernel) for entry in marked if entry.run]
    runs = grouped(sides, lambda side: side.run.id).values()
    whole = len(runs) > 1 and all(len(group) == len(group[0].run.kernels) for group in runs)
    return [Side(group[0].run) for group in runs] if whole else sides


def _unmarked(view: View) -> Comparison:
    profile, target = view.listing.profile, view.selected.target
    if view.status.compare_inputs:
        return of_operands(profile, view.status.compare_inputs.operands)
    comparison = variants(profile, view.listing.runs.get(target, ()))
    known = set(map(key_of, comparison.pairs))
    raced = [pair for pair in recorded(profile).pairs if target in (side.run.target for side in pair.sides)]
    return replace(comparison, pairs=[*comparison.pairs, *(pair for pair in raced if key_of(pair) not in known)])


def key_of(pair: Pair) -> tuple[ResultRef, ResultRef]:
    return pair.baseline.ref, pair.other.ref


def opened(view: View) -> Pair | None:
    """The pair that holds the cursor. Until the user chooses, that of the selected run, or else the first."""
    pairs = comparison_of(view).pairs
    chosen = (pair for pair in pairs if view.pair_cursor and key_of(pair) == view.pair_cursor[0])
    selected = (pair for pair in pairs if pair.other.run is view.selected.run)
    return next(chosen, None) or next(selected, None) or next(iter(pairs), None)


def nested(pair: Pair) -> Sequence[Pair]:
    return () if pair.is_one_kernel else pair.kernels


def chosen_pair(view: View) -> Pair | None:
    if not (pair := opened(view)) or not view.pair_cursor or key_of(pair) != view.pair_cursor[0]:
        return pair
    return next((inner for inner in nested(pair) if inner.other.ref.kernel == view.pair_cursor[1]), pair)
