"""What is reported about a run, and about a whole profile."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from workbench.analysis.compare.comparison import Comparison, compare_interleaved
from workbench.analysis.findings import Finding, ProfileRuns, Surroundings
from workbench.analysis.findings.program import program_findings
from workbench.analysis.program.steady import OutsideSteady, measure_outside
from workbench.analysis.program.wall_time import Gain, best_gains, has_whole_trace, running_ns
from workbench.analysis.program.weighting import Weight, default_weight, duration_metric, time_shares
from workbench.analysis.summary.kernel import KernelSummary
from workbench.analysis.summary.priorities import Priority, rank_priorities
from workbench.analysis.summary.program import ProgramSummary
from workbench.model.profile import Code, Profile, Run, Spent


@dataclass(frozen=True)
class WallTimeSplit:
    """Where the wall time of a run that has ended went."""

    split_ns: Mapping[Spent, int]
    unrecorded_ns: int
    running_ns: int  # without compiling and capturing


@dataclass(frozen=True, eq=False)
class RunSummary:
    """One run's ending, wall time, findings, kernels and whole-program figures, as they are reported."""

    run: Run
    code: Mapping[str, Code] = field(default_factory=dict)
    weight: Weight | None = None  # None chooses the best that the kernels have
    recording: bool = False  # it was read from a file
    profile_runs: ProfileRuns = field(default_factory=ProfileRuns)  # against which its kernels' advice is held

    @cached_property
    def kernels(self) -> list[KernelSummary]:
        """The run's kernels, in order."""
        run, surroundings = self.run, Surroundings(self.run, self.profile_runs)
        return [
            KernelSummary(each, run.device, self.code.get(each.code or ""), run.unfinished, run.patch, surroundings)
            for each in run.kernels
        ]

    @cached_property
    def program(self) -> ProgramSummary:
        """The figures for all the kernels together."""
        return ProgramSummary(self.run.kernels, self.weight or default_weight(self.run.kernels))

    @cached_property
    def shares(self) -> tuple[float | None, ...]:
        """Each kernel's share of the kernels' time, in order."""
        return time_shares(self.run.kernels)

    @property
    def shares_by(self) -> str | None:
        """The metric that `shares` divides up, if there are any."""
        return duration_metric(self.run.kernels) if any(self.shares) else None

    @cached_property
    def best_gains(self) -> dict[str, Gain]:
        """The most that the run would save if a kernel took no time, by kernel id. It reads the whole timeline."""
        return best_gains(self.run)

    @cached_property
    def priorities(self) -> list[Priority]:
        """What to do first, over host lines, copies and kernels together. It reads the whole timeline."""
        return rank_priorities(self.run, self.kernels, self.findings)

    @property
    def outside_steady(self) -> OutsideSteady | None:
        """The start-up and the ending, if the run has a steady state."""
        return measure_outside(self.run)

    @cached_property
    def findings(self) -> list[Finding]:
        """What holds back the program rather than one kernel. It reads the whole timeline."""
        return program_findings(self.run)

    @property
    def early_end(self) -> str:
        """A word for why the figures are not those of the whole program, or "" if they are."""
        if self.run.error is not None:
            return "failed"
        if self.run.stopped:
            return "stopped"
        return "unfinished" if self.run.unfinished else ""

    @cached_property
    def wall_time(self) -> WallTimeSplit | None:
        """The split of the wall time, which is known only once a traced run has ended."""
        timeline = self.run.timeline
        if not (timeline and has_whole_trace(self.run)):
            return None
        unrecorded_ns = max(timeline.wall_ns - sum(timeline.split_ns.values()), 0)
        return WallTimeSplit(timeline.split_ns, unrecorded_ns, running_ns(self.run))

    @property
    def why_no_timeline(self) -> str:
        """The reason to give if the run has no timeline."""
        if self.run.device.emulated:
            return "the emulator does not measure time"
        if self.run.left_out:
            return "only some of the run's kernels were picked"
        if self.run.imported_from:
            return "that needs a GPU trace with exact start times"
        if self.early_end and not self.run.kernels:
            return "nothing was traced"
        return "the profile does not hold this run's launches"


@dataclass(frozen=True, eq=False)
class ProfileSummary:
    """A profile's runs and the comparisons that were made between them, as they are reported."""

    profile: Profile
    weight: Weight | None = None
    recording: bool = False

    @cached_property
    def runs(self) -> list[RunSummary]:
        """The profile's runs, in order."""
        shared = ProfileRuns(self.profile.runs, self.profile.code)
        return [RunSummary(run, shared.code, self.weight, self.recording, shared) for run in shared.runs]

    @cached_property
    def comparison(self) -> Comparison:
        """The comparisons whose interleaved timings the profile holds."""
        return compare_interleaved(self.profile)
