"""A profile as a list of selectable entries, grouped by target and then by run."""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from workbench.analysis.findings import Finding, ProfileRuns, Surroundings, findings
from workbench.analysis.findings.bugs import make_bug_finding
from workbench.analysis.findings.counters import more_traffic
from workbench.analysis.findings.program import program_findings
from workbench.analysis.program.weighting import time_shares
from workbench.analysis.summary import RunSummary
from workbench.analysis.summary.priorities import Priority
from workbench.model.profile import Bug, Code, Kernel, Profile, Run
from workbench.report.names import name_suffixes
from workbench.ui.rerun import RerunDisplay
from workbench.ui.times import traced_time_differs

EntryKey = tuple[str, str | None, str | None]  # target, run, kernel

IN_ORDER = 32  # a run with more rows lists its largest first


class Entry(Struct, frozen=True, dict=True):
    """A kernel; or a run that has no kernel; or a target that has no run. Thousands are made at each update."""

    key: EntryKey
    run: Run | None = None
    kernel: Kernel | None = None
    share: float | None = None  # of its run's traced time
    source: str = ""  # its run's device, where the profile has several
    code: Code | None = None
    tag: str = ""  # what sets it apart from others of its name
    surroundings: Surroundings | None = None

    @cached_property
    def findings(self) -> list[Finding]:
        """Its kernel's bugs and then its findings, the best first."""
        if not (self.run and self.kernel):
            return []
        compared = more_traffic(self.run, self.kernel) if self.imported else ()
        return [
            *map(make_bug_finding, self.bugs),
            *compared,
            *findings(self.kernel, self.run.device, self.code, self.run.unfinished, self.run.patch, self.surroundings),
        ]

    @property
    def bugs(self) -> list[Bug]:
        """Its kernel's bugs."""
        if not (self.run and self.kernel):
            return []
        return [bug for bug in self.run.bugs if bug.kernel == self.kernel.name]

    @property
    def imported(self) -> bool:
        """Whether its run came from another profiler's file."""
        return bool(self.run and self.run.imported_from)

    @property
    def target(self) -> str:
        """The script, sample or file that it belongs to."""
        return self.key[0]

    @property
    def variant(self) -> str:
        """What sets its run apart from the target's others."""
        changed = self.run.name.removeprefix(self.target).strip() if self.run else ""
        return " · ".join(filter(None, (changed, self.source)))


class Listing:
    """A profile's entries, by run and by key."""

    def __init__(self, profile: Profile, targets: Sequence[str] = (), previous: Mapping[str, Run] = {}) -> None:
        """List a profile. `previous` has, by id, the runs that were replaced by being made again."""
        self.profile = profile
        self.runs: dict[str, list[Run]] = {target: [] for target in targets}
        for run in profile.runs:
            self.runs.setdefault(run.target, []).append(run)
        several_devices = len({(run.device.name, run.device.emulated) for run in profile.runs}) > 1
        self._profile_runs = ProfileRuns(profile.runs, profile.code)
        self.groups: list[list[Entry]] = []  # one for each run, or target without any
        for target, runs in self.runs.items():
            self.groups += [_list_entries(Surroundings(run, self._profile_runs), several_devices) for run in runs]
            if not runs:
                self.groups.append([Entry((target, None, None))])
        self.entries = {entry.key: entry for group in self.groups for entry in group}
        self.reruns = {
            run.id: RerunDisplay(previous[run.id], run)
            for run in profile.runs
            if run.id in previous and previous[run.id] is not run
        }
        self._priorities: dict[str, list[Priority]] = {}
        self._host_arrays: dict[str, list[Finding]] = {}

    def priorities(self, run: Run) -> list[Priority]:
        """Return what to do first in one of the profile's runs, ranking it only once.

        The timeline is left out, since a frame cannot wait to read it. What only it shows is on the Program page.
        """
        if run.id not in self._priorities:
            untimed = replace(run, timeline=None)
            summary = RunSummary(untimed, self.profile.code, profile_runs=self._profile_runs)
            self._priorities[run.id] = summary.priorities
        return self._priorities[run.id]

    def host_array_findings(self, run: Run | None) -> list[Finding]:
        """Return any finding on NumPy arrays passed to kernels, for a run with no steady state in which to rank it."""
        if run is None or run.steady:
            return []
        if run.id not in self._host_arrays:
            found = program_findings(replace(run, timeline=None))
            self._host_arrays[run.id] = [finding for finding in found if finding.kind == "host-arrays"]
        return self._host_arrays[run.id]

    @cached_property
    def name_widths(self) -> dict[str | None, int]:
        """The width of each run's longest kernel name with its tag, by the run's id."""
        return {
            group[0].key[1]: max([len(entry.kernel.name) + len(entry.tag) if entry.kernel else 0 for entry in group])
            for group in self.groups
        }

    @cached_property
    def metrics(self) -> set[str]:
        """The names of the metrics that any kernel has."""
        return set().union(*(kernel.metrics for run in self.profile.runs for kernel in run.kernels))

    @cached_property
    def runs_with_two_times(self) -> set[str]:
        """The ids of the runs in which some kernel's traced time is not that of its replay."""
        return {run.id for run in self.profile.runs if any(map(traced_time_differs, run.kernels))}

    @cached_property
    def has_verdicts(self) -> bool:
        """Whether any kernel has a verdict."""
        return any(kernel.verdict for run in self.profile.runs for kernel in run.kernels)

    def nearest(self, key: EntryKey | None) -> Entry:
        """Return the entry of this key, or else the first of its run, of its target or of all: runs come and go."""
        if key in self.entries:
            return self.entries[key]
        for length in 2, 1, 0:
            for group in self.groups:
                if key is None or group[0].key[:length] == key[:length]:
                    return group[0]
        return Entry(("", None, None))


def _find_code(run: Run, kernel: Kernel, code: Mapping[str, Code]) -> Code | None:
    """Return a kernel's code. One that was not replayed has only the source of the functions with its bugs."""
    if kernel.code and kernel.code in code:
        return code[kernel.code]
    sources = find_bug_source(run, [bug for bug in run.bugs if bug.kernel == kernel.name])
    return Code((), sources) if sources else None


def find_bug_source(run: Run, bugs: Sequence[Bug]) -> dict[str, dict[int, str]]:
    """Return the source of the functions that these bugs are in, by file and line number."""
    sources: dict[str, dict[int, str]] = {}
    for line in (line for bug in bugs for line in bug.lines):
        texts = run.bug_source.get(line.file, {})
        for step in -1, 1:
            numbers = itertools.takewhile(texts.__contains__, itertools.count(line.number, step))
            sources.setdefault(line.file, {}).update((number, texts[number]) for number in numbers)
    return {file: dict(sorted(texts.items())) for file, texts in sources.items()}


def _list_entries(surroundings: Surroundings, several_devices: bool) -> list[Entry]:
    """Return an entry for each of a run's kernels, or one for the run if it has none."""
    run, code, source = surroundings.run, surroundings.profile.code, ""
    if several_devices:
        name = run.device.name.removeprefix("NVIDIA ")
        source = f"emulated {name}" if run.device.emulated else name
    entries = [
        Entry(
            (run.target, run.id, kernel.id),
            run,
            kernel,
            share,
            source,
            _find_code(run, kernel, code),
            tag,
            surroundings,
        )
        for kernel, share, tag in zip(run.kernels, time_shares(run.kernels), name_suffixes(run.kernels), strict=True)
    ]
    if len(entries) > IN_ORDER:  # the emulator has no shares, but replays the largest
        entries.sort(key=lambda entry: (entry.share or 0, bool(entry.kernel and entry.kernel.sampled)), reverse=True)
    return entries or [Entry((run.target, run.id, None), run, source=source)]
