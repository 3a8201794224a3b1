"""A kernel or a run, compared with a baseline."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property

from workbench.analysis.compare import cause
from workbench.analysis.compare.differences import FigureDifference, FiguresByName, differences, figures
from workbench.analysis.compare.host_changes import HostLineChange, find_host_changes
from workbench.analysis.compare.matching import gpu_model, match_kernels, problem_differences, specialisation
from workbench.analysis.compare.running_time import RunningTime, compare_running_times
from workbench.analysis.compare.sizes import Resized, SizeChange, find_scratch_sizes, find_size_change
from workbench.analysis.compare.times import Side, TimeComparison, compare_times, find_agreement, own_time_ns
from workbench.analysis.program.weighting import largest_first
from workbench.model.formatting import format_value, plural
from workbench.model.profile import Agreement, Kernel, Profile, Run
from workbench.model.study import format_typed


def describe_damage(run: Run) -> str:
    """Say why a run's figures lack calls that were meant to be recorded, or return "" if they lack none."""
    if run.error is not None:
        return "failed"
    if run.unfinished:
        return "is unfinished"
    if run.thread_errors:
        return f"had {plural(run.thread_errors, 'thread')} end with an exception"
    if run.replaced_itself:
        return "replaced itself by exec, after which nothing was recorded"
    if run.trace_lost:
        return "lost part of its trace to another profiler"
    if run.lost_records:
        return f"lost {plural(run.lost_records, 'record')} of its trace"
    if run.overflowed:
        return "was too long to record to its end"
    return ""


def describe_cut(run: Run) -> str:
    """Say why a run's figures are not those of the whole program, or return "" if they are."""
    if run.stopped and run.error is None:
        return "was stopped"
    return describe_damage(run)


class Pair:
    """A baseline and another kernel or run, with all that can be said of their difference.

    Each part is worked out when it is first asked for, since a run may have thousands of kernels.
    """

    def __init__(
        self,
        profile: Profile,
        baseline: Side,
        other: Side,
        alike: bool = True,
        scratch: Collection[Resized] | None = None,
    ) -> None:
        self.profile, self.baseline, self.other = profile, baseline, other
        self.alike = alike  # false for kernels that were paired though their names or types differ
        self._scratch = scratch  # the sizes of the two runs' scratch arrays, if they have been worked out

    @property
    def sides(self) -> tuple[Side, Side]:
        """The baseline, and then the other."""
        return self.baseline, self.other

    @cached_property
    def unranked(self) -> str:
        """Why there is no verdict on speed, if there is none."""
        one, two = self.baseline.run, self.other.run
        if names := problem_differences(one, two):
            values = (
                f"{name} is {format_typed(two.params[name])} against {format_typed(one.params[name])}" for name in names
            )
            return f"they solve different problems: {', '.join(values)}"
        if one.device.emulated or two.device.emulated:
            return "the emulator has no clock"
        if not self.baseline.kernel and (reason := _describe_unequal_coverage(one, two)):
            return reason
        if self._other_problem_size:
            return self._other_problem_size
        return "" if self._speed else "they do not both have a measured or imported time"

    @property
    def _other_problem_size(self) -> str:
        """How one kernel's arrays differ between the sides, if that shows them to solve different problems."""
        for pair, change in self._size_changes:
            if change.certain and pair._is_same_kernel and not self._are_variants:
                return change.description
        return ""

    @property
    def size_change(self) -> SizeChange | None:
        """How the kernels' arrays differ in size, if they do. The pair is then either unranked or has a warning."""
        changes = (change for _, change in self._size_changes)
        return max(changes, key=lambda change: (change.certain, not change.weak), default=None)

    @cached_property
    def _size_changes(self) -> list[tuple["Pair", SizeChange]]:
        """Each pair of kernels whose arrays differ in size. A whole run may split its work into other calls."""
        old, new = self.baseline.kernel, self.other.kernel
        if not (old and new):
            return [(pair, change) for pair in self.kernels if (change := pair.size_change) and not change.batched]
        scratch = self._scratch
        if scratch is None:
            scratch = _scratch_sizes(self.baseline.run, self.other.run, [(old, new)])
        change = find_size_change(old, new, scratch)
        return [(self, change)] if change and (change.certain or not self._are_variants) else []

    @property
    def _is_same_kernel(self) -> bool:
        """Whether one kernel is on both sides. Two different ones may need different arrays for one problem."""
        return len({specialisation(side.kernel) for side in self.sides if side.kernel}) == 1

    @property
    def _are_variants(self) -> bool:
        """Whether both belong to one study, whose author has said which of its runs solve the same problem."""
        one, two = self.baseline.run, self.other.run
        return one is two or (one.target == two.target and one.params != two.params)

    @cached_property
    def _speed(self) -> TimeComparison | None:
        return compare_times(self.profile, self.baseline, self.other)

    @property
    def speed(self) -> TimeComparison | None:
        """The two times and their ratio, or None if the pair is `unranked`."""
        return None if self.unranked else self._speed

    @cached_property
    def _running_time(self) -> RunningTime | str:
        """The running times, or why there are none. The reason is "" where `unranked` gives it, and for kernels."""
        runs = self.baseline.run, self.other.run
        if self.baseline.kernel or any(run.device.emulated or describe_damage(run) for run in runs):
            return ""
        if problem_differences(*runs) or self._other_problem_size:
            return ""
        return compare_running_times(*runs)

    @property
    def running_time(self) -> RunningTime | None:
        """Two runs' steady running times, with the host's time and copies, if they can be compared fairly."""
        return self._running_time if isinstance(self._running_time, RunningTime) else None

    @property
    def no_running_time(self) -> str:
        """Why two runs whose kernels can be compared have no `running_time`, or else ""."""
        return self._running_time if isinstance(self._running_time, str) else ""

    @cached_property
    def host_changes(self) -> list[HostLineChange]:
        """The host lines that explain a change in the running time."""
        found = self.running_time
        return find_host_changes(self.baseline.run, self.other.run, found) if found else []

    @cached_property
    def times_ns(self) -> tuple[float | None, ...]:
        """Each side's time, even where the two cannot be ranked. A run that was cut short has none."""
        if found := self.speed:
            return found.baseline.time_ns, found.other.time_ns
        return tuple(None if not side.kernel and describe_cut(side.run) else own_time_ns(side) for side in self.sides)

    @cached_property
    def agreement(self) -> Agreement | None:
        """Whether the two computed the same results, if that was checked."""
        return find_agreement(self.profile, self.baseline, self.other)

    @property
    def other_gpu(self) -> str:
        """A clause that names the two GPUs if they are known to differ, or else "".

        An imported file may give just a compute capability, or nothing.
        """
        devices = [side.run.device for side in self.sides]
        names = [gpu_model(device) for device in devices]
        capabilities = [device.compute_capability for device in devices]
        if not all(names) and all(map(any, capabilities)):
            names = [f"compute capability {major}.{minor}" for major, minor in capabilities]
        if not all(names) or names[0] == names[1]:
            return ""
        return f"they ran on different GPUs: {names[1]} against {names[0]}"

    @property
    def gpu_mismatch(self) -> str:
        """Why the two cannot be taken to share a model of GPU, if they cannot."""
        unnamed = [side.run.name for side in self.sides if not side.run.device.name]
        if len(unnamed) == 1 and not self.other_gpu:
            return f"{unnamed[0]} does not name its GPU, which may be another model"
        return self.other_gpu

    @cached_property
    def kernels(self) -> list["Pair"]:
        """The pairs of two runs' kernels, the largest first.

        Those of one name pair up though their types differ, and so do the two largest if both are left over.
        """
        if self.baseline.kernel:
            return []
        before, after = self.baseline.run, self.other.run
        return kernel_pairs(self.profile, before, before.kernels, after, after.kernels)

    @cached_property
    def unpaired(self) -> list[list[Side]]:
        """The kernels of each run that are in none of those pairs."""
        unpaired = []
        for place, side in enumerate(self.sides):
            paired_ids = {pair.sides[place].ref.kernel for pair in self.kernels}
            kernels = () if side.kernel else side.run.kernels
            unpaired.append([Side(side.run, kernel) for kernel in kernels if kernel.id not in paired_ids])
        return unpaired

    @cached_property
    def lead(self) -> "Pair | None":
        """The kernels whose ablations and source are shown: those whose time changed most, or else the largest."""
        if self.baseline.kernel:
            return self

        def change_ns(pair: Pair) -> float:
            found, run = pair.speed, self.speed
            if not (found and run and pair.other.kernel) or found.ratio.outcome not in ("faster", "slower"):
                return 0
            sign = 1 if run.ratio.value >= 1 else -1
            return max(0, sign * (found.other.time_ns - found.baseline.time_ns) * pair.other.kernel.calls)

        lead = max(self.kernels, key=change_ns, default=None)
        noticeable_ns = 0.25 * abs((self.times_ns[1] or 0) - (self.times_ns[0] or 0))
        return lead if lead is None or change_ns(lead) >= noticeable_ns else self.kernels[0]

    @property
    def is_one_kernel(self) -> bool:
        """Whether two runs say no more than their kernels do."""
        return all(len(side.kernels) == 1 for side in self.sides) and self.baseline.calls == self.other.calls

    @cached_property
    def figures(self) -> tuple[FiguresByName, FiguresByName]:
        """Each side's figures, by metric name."""
        return figures(self.baseline), figures(self.other)

    @cached_property
    def differences(self) -> list[FigureDifference]:
        """The figures that differ, the largest difference first."""
        return differences(self.baseline, self.other, *self.figures)

    @cached_property
    def cause(self) -> str:
        """The likely cause of the difference, as a sentence, or "" if none fits."""
        found, lead = self.speed, self.lead
        if not found:
            other_problem = problem_differences(self.baseline.run, self.other.run) or (
                self.size_change and self.unranked == self.size_change.description
            )
            return "" if other_problem else self._describe_counts()
        if found.ratio.outcome == "same":
            return cause.describe_harmless_cost(*self.figures)
        if found.ratio.outcome == "too close to call":
            return ""
        if self.other_gpu:
            return f"Likely cause: {self.other_gpu}."
        if self.baseline.kernel and self.other.kernel:
            return cause.kernel_cause(self.baseline.kernel, self.other.kernel, *self.figures, found.ratio.value)
        if said := cause.program_cause(self.baseline, self.other, self.figures, found.ratio.value):
            return said
        if not (lead and lead.speed and lead.other.kernel and lead.speed.ratio.outcome == found.ratio.outcome):
            return cause.UNEXPLAINED
        if self.is_one_kernel:
            return lead.cause
        return f"{lead.other.kernel.name} changed most. {lead.cause}"

    def _describe_counts(self) -> str:
        comparable = all("gld_transactions" in each for each in self.figures)
        return cause.describe_main_counts(*self.figures, self.differences) if comparable else ""

    @property
    def warnings(self) -> Iterator[str]:
        """Clauses that say why the ratio may mislead."""
        runs = [side.run for side in self.sides]
        if (sizes := self.size_change) and sizes.description != self.unranked and not problem_differences(*runs):
            yield sizes.description
        if self.speed and self.gpu_mismatch:
            yield self.gpu_mismatch
        elif self.speed and not any(run.device.name for run in runs):
            yield "the files do not name their GPU, so it is taken to be the same"
        if self.speed and any(run.disturbed for run in runs):
            yield "the GPU was shared or throttled"
        if self.speed and not self.baseline.kernel and not self.running_time:
            yield from _warn_of_copies(runs)


def _describe_unequal_coverage(one: Run, two: Run) -> str:
    """Say why two runs' whole times do not cover the same part of a program, or return "" if they do."""
    for run in one, two:
        if reason := describe_cut(run):
            return f"{run.name} {reason}"
    if (one.skipped_launches, one.skipped_s) != (two.skipped_launches, two.skipped_s):
        return "they were not recorded with the same --skip"
    for run, other in (one, two), (two, one):
        if not (run.busy_ns and other.busy_ns) and any(kernel.name in run.left_out for kernel in other.kernels):
            return f"kernels were left out of {run.name}"
    return ""


def _scratch_sizes(before: Run, after: Run, pairs: Sequence[tuple[Kernel, Kernel]]) -> set[Resized]:
    """Look for scratch arrays in all the kernels that two runs share, and then in these pairs."""
    matched = match_kernels(before.kernels, after.kernels)
    shared = [(matched[kernel.id], kernel) for kernel in after.kernels if kernel.id in matched]
    return find_scratch_sizes([*shared, *pairs])


def _warn_of_copies(runs: Sequence[Run]) -> Iterator[str]:
    """Warn if two runs' copies differ much and take a notable time, since the ratio leaves them out."""
    copies = [run.timeline.copies.values() for run in runs if run.timeline]
    if len(copies) < 2:
        return
    sizes = [sum(direction.bytes for direction in each) for each in copies]  # steadier than a copy's time
    times_ns = [sum(direction.time_ns for direction in each) for each in copies]
    if max(sizes) > 2 * min(sizes) and 10 * max(times_ns) > max(run.busy_ns or 0 for run in runs):
        before, after = (format_value(time_ns, "ns") for time_ns in times_ns)
        yield f"the ratio leaves out copies, which took {after} against {before}"


def kernel_pairs(profile: Profile, before: Run, old: Sequence[Kernel], after: Run, new: Sequence[Kernel]) -> list[Pair]:
    """Pair two runs' kernels, with the baseline's largest first."""
    unsigned = {kernel.name for kernel in (*old, *new) if not kernel.signature}  # an imported file may give no types

    def name_if_unsigned(kernel: Kernel) -> Hashable:
        return kernel.name if kernel.name in unsigned else id(kernel)

    alike = match_kernels(old, new, name_if_unsigned)
    matched = match_kernels(old, new, name_if_unsigned, lambda kernel: kernel.name)
    became = {matched[kernel.id].id: kernel for kernel in new if kernel.id in matched}
    ordered = [old[place] for place in largest_first(old)]
    if old and new:
        old_largest, new_largest = ordered[0], new[largest_first(new)[0]]
        if old_largest.id not in became and new_largest.id not in matched:
            became[old_largest.id] = new_largest
    pairs = [(kernel, became[kernel.id]) for kernel in ordered if kernel.id in became]
    scratch = _scratch_sizes(before, after, pairs)
    return [Pair(profile, Side(before, one), Side(after, two), two.id in alike, scratch) for one, two in pairs]
