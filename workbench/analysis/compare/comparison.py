"""Chooses the pairs to compare: the variants within a profile, or the runs of several inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis.compare.inputs import CompareInput
from workbench.analysis.compare.matching import gpu_model, group_by, match_runs, problem_differences
from workbench.analysis.compare.pairs import Pair, kernel_pairs
from workbench.analysis.compare.ratio import is_steady
from workbench.analysis.compare.sweeps import Sweep, sweeps
from workbench.analysis.compare.times import Side
from workbench.analysis.compare.tuning import choose_winner
from workbench.model.profile import Kernel, Profile, ResultRef, Run, Search

INTERLEAVED_KERNELS = 16  # of a run, the largest


@dataclass(frozen=True, eq=False)
class Comparison:
    """Pairs of kernels or runs, each with a baseline, and those that found no counterpart."""

    profile: Profile
    pairs: Sequence[Pair]
    runs: Sequence[Run] = ()  # all that it was given
    alone: Sequence[Side] = ()  # with no counterpart
    notes: Sequence[str] = ()

    @cached_property
    def groups(self) -> list[list[Pair]]:
        """The pairs of each baseline."""
        return list(group_by(self.pairs, lambda pair: pair.baseline.ref).values())

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """The runs' times against each problem parameter that varies."""
        return sweeps(self.profile, self.runs)

    @property
    def timing_groups(self) -> Iterator[tuple[ResultRef, ...]]:
        """The groups to time interleaved: each baseline with its variants, then likewise their largest kernels."""
        for group in self.groups:
            group = [pair for pair in group if not problem_differences(pair.baseline.run, pair.other.run)]
            kernels = [kernel for pair in group for kernel in pair.kernels[:INTERLEAVED_KERNELS]]
            timeable = filter(_can_interleave, group + kernels)
            for pairs in group_by(timeable, lambda pair: pair.baseline.ref).values():
                others = dict.fromkeys(pair.other.ref for pair in pairs)
                yield pairs[0].baseline.ref, *others


def _can_interleave(pair: Pair) -> bool:
    return all(map(_is_replayable, pair.sides))


def _is_replayable(side: Side) -> bool:
    """Say whether a side has launches whose replays can be compared with another's."""
    if not side.kernel:
        return side.run.error is None and any(kernel.sampled for kernel in side.kernels)
    # Where a kernel's calls differ, the two that were kept may not be the same call.
    return side.kernel.sampled is not None and (side.run.device.emulated or is_steady(side.kernel))


def compare_variants(profile: Profile, runs: Sequence[Run], kernel: str | None = None) -> Comparison:
    """Compare each problem's first run with its others. Different targets are compared only if none has a variant."""

    def problem(run: Run) -> tuple[str, str, str]:
        return gpu_model(run.device), repr(run.problem), run.process

    groups = list(group_by(runs, lambda run: (run.target, problem(run))).values())
    if all(len(group) == 1 for group in groups):
        groups = list(group_by(runs, problem).values())
    pairs = []
    for first, *rest in groups:
        for run in rest:
            pairs += _make_pairs(profile, first, run, kernel, kernel)
    return Comparison(profile, pairs, runs if kernel is None else ())


def compare_interleaved(profile: Profile) -> Comparison:
    """Compare what a profile timed interleaved. A pair of kernels is left inside its runs' pair, if there is one."""
    refs = dict.fromkeys((timing.refs[0], other) for timing in profile.interleaved for other in timing.refs[1:])
    pairs = [Pair(profile, Side.of(profile, first), Side.of(profile, other)) for first, other in refs]
    nested = {(inner.baseline.ref, inner.other.ref) for pair in pairs for inner in pair.kernels}
    return Comparison(profile, [pair for key, pair in zip(refs, pairs, strict=True) if key not in nested])


def compare_within(profile: Profile, runs: Sequence[Run], kernel: str | None = None) -> Comparison:
    """Repeat the comparison of targets that these runs were saved from, or else compare their variants."""
    ids = {run.id for run in runs}
    interleaved_pairs = (
        pair for pair in compare_interleaved(profile).pairs if all(side.run.id in ids for side in pair.sides)
    )
    across = [pair for pair in interleaved_pairs if pair.baseline.run.target != pair.other.run.target]
    return Comparison(profile, across, runs) if across and kernel is None else compare_variants(profile, runs, kernel)


def pair_start_and_winner(profile: Profile, search: Search) -> Pair | None:
    """Pair the runs of a search's starting point and winner, if they were made and the winner's is faster."""
    if not (won := choose_winner(search)):
        return None
    runs = {repr(run.params): run for run in profile.runs if run.target == search.target}
    start, best = (runs.get(repr(search.problem | search.options(at))) for at in (search.start, won.trial.point))
    if not (start and best):
        return None
    pair = Pair(profile, Side(start), Side(best))
    return pair if pair.speed and pair.speed.ratio.outcome == "faster" else None


def compare_sides(profile: Profile, sides: Sequence[Side]) -> Comparison:
    """Compare the first side with each of the others."""
    targets = {side.run.target for side in sides}
    runs = [run for run in profile.runs if run.target in targets]
    return Comparison(profile, [Pair(profile, sides[0], side) for side in sides[1:]], runs)


def compare_named_inputs(profile: Profile, operands: Sequence[CompareInput]) -> Comparison:
    """Compare the inputs that the user named. The first is the baseline."""
    first, *others = operands
    before = first.runs(profile)
    if not others:
        return compare_within(profile, before, first.kernel)
    pairs, alone, runs = [], [], {run.id: run for run in before}
    for operand in others:
        after = operand.runs(profile)
        found = _match_runs(first, before, operand, after)
        runs |= {run.id: run for run in after}
        names = first.kernel or operand.kernel, operand.kernel or first.kernel
        for run in before:
            if run.id not in found:
                alone.append(Side(run))
                continue
            made = _make_pairs(profile, run, found[run.id], *names)
            pairs += made
            alone += _find_unpaired(run, found[run.id], names, made)
        taken = {run.id for run in found.values()}
        alone += [Side(run) for run in after if run.id not in taken]
    names_a_kernel = any(operand.kernel for operand in operands)
    distinct_alone = {side.ref: side for side in alone}
    return Comparison(profile, pairs, [] if names_a_kernel else list(runs.values()), list(distinct_alone.values()))


def _match_runs(
    first: CompareInput, before: Sequence[Run], second: CompareInput, after: Sequence[Run]
) -> dict[str, Run]:
    """Map each baseline run's id to its counterpart.

    Two lone runs always pair up. Where an operand has several targets, only runs of one target do.
    """
    if len(before) == len(after) == 1:
        return {before[0].id: after[0]}
    old = group_by(before, lambda run: run.target.removeprefix(first.prefix))
    new = group_by(after, lambda run: run.target.removeprefix(second.prefix))
    if len(old) == len(new) == 1:
        return match_runs(before, after)
    matches: dict[str, Run] = {}
    for target, runs in old.items():
        matches |= match_runs(runs, new.get(target, ()))
    return matches


def _kernels_named(run: Run, name: str | None) -> list[Kernel]:
    return [kernel for kernel in run.kernels if kernel.name == name]


def _make_pairs(profile: Profile, before: Run, after: Run, old: str | None, new: str | None) -> list[Pair]:
    """Pair two runs, or else their kernels of these names. Kernels that the user named apart count as alike."""
    if old is None:
        return [Pair(profile, Side(before), Side(after))]
    pairs = kernel_pairs(profile, before, _kernels_named(before, old), after, _kernels_named(after, new))
    return pairs if old == new else [Pair(profile, *pair.sides) for pair in pairs]


def _find_unpaired(before: Run, after: Run, names: Sequence[str | None], pairs: Sequence[Pair]) -> list[Side]:
    """List the two runs' kernels of these names that are in none of the pairs."""
    paired = {side.ref for pair in pairs for side in pair.sides}
    sides = (
        Side(run, kernel)
        for run, name in zip((before, after), names, strict=True)
        for kernel in _kernels_named(run, name)
    )
    return [side for side in sides if side.ref not in paired]
