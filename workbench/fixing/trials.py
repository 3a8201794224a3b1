"""Tries an edit: builds, measures and verifies every kernel whose code, launch or arrays it changes."""

import contextlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from workbench.devices.interface import Device
from workbench.fixing.calls import Contents, KernelCalls, KernelSetup
from workbench.fixing.code import KernelCode, ProgramVersion
from workbench.fixing.compilers import CompilerPool
from workbench.fixing.meters import CLOSELY, ROUGHLY, CostMeter, ReplayCost
from workbench.fixing.references import find_reference_outside
from workbench.fixing.rule import Edit, FixRule
from workbench.fixing.verification import Verifier, compare_sums
from workbench.measure.replay import Replay
from workbench.measure.sampling import StoppingRule
from workbench.measure.timing import Timer
from workbench.model.errors import DeviceError, Unsupported
from workbench.model.fixes import FixResults

WRONG_ABOVE = 1e-2  # a larger relative error is not rounding


class KernelBench:
    """One kernel's copied calls, with the means to measure and verify them."""

    def __init__(
        self, code: KernelCode, contents: Sequence[Contents], device: Device, timer: Timer | None, pool: CompilerPool
    ) -> None:
        self.kernel, self._timer = code.kernel, timer
        self.unedited = self.setup = KernelSetup.of(code)  # `setup` is that of the patch so far
        self.calls = KernelCalls(self.kernel, contents, device, pool)
        self.verifier = Verifier(self.calls)
        self.sums_error = 0.0  # the relative error that the patch's rounding has added to its atomic sums

    @cached_property
    def meter(self) -> CostMeter:
        """Measures its replays."""
        return CostMeter(self._timer, self.calls.original(0), self.kernel.typical)

    @cached_property
    def refusal(self) -> str:
        """Why edits of it cannot be verified, as a clause, or "" if they can."""
        if self.kernel.refusal:
            return self.kernel.refusal
        try:
            self.calls.start_build(self.unedited)
            self.verifier.require_repeatable()
            if self.verifier.compare(self.unedited, 0).error:
                return "compiled again from its source, it gives other results"
        except Unsupported as error:
            return str(error)
        return ""

    def release(self) -> None:
        """Free the memory that its replays hold."""
        self.calls.release()
        self.verifier.release()


class EditKey(NamedTuple):
    """The parts of a `Fix.key`."""

    position: int  # of the kernel in the program
    kind: str
    title: str

    @classmethod
    def parse(cls, key: str) -> "EditKey":
        """Split a key, whose title may hold colons."""
        position, kind, title = key.split(":", 2)
        return cls(int(position), kind, title)

    def __str__(self) -> str:
        return f"{self.position}:{self.kind}:{self.title}"


@dataclass(eq=False)
class EditTrial:
    """An edit, and what has been learnt of it."""

    rule: FixRule
    edit: Edit
    position: int  # of the kernel for which it was proposed
    setups: dict[int, KernelSetup]  # of the kernels that it changes, by position
    costs: dict[int, tuple[ReplayCost, ReplayCost]] = field(default_factory=dict)  # of those, before and after it
    results: FixResults = "identical"
    error: float = 0
    sums_errors: dict[int, float] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """Names the edit in any version of the program."""
        return str(EditKey(self.position, self.rule.kind, self.edit.title))

    @property
    def gain(self) -> float:
        """The cost of its kernel before it, over that after it."""
        before, after = self.costs[self.position]
        return before.value / after.value


class TrialMaker:
    """Makes the trials of edits to one version of the program."""

    def __init__(self, benches: Mapping[int, KernelBench], device: Device, tolerance: float) -> None:
        self.benches, self._device, self._wrong_above = benches, device, max(WRONG_ABOVE, tolerance)

    def start(self, rule: FixRule, edit: Edit, code: KernelCode) -> EditTrial | None:
        """Start compiling what an edit changes. Return None if it changes a kernel that cannot be verified."""
        setups = {}
        try:
            for position, bench in self.benches.items():
                relaunch = edit.relaunch if code.is_same_source(bench.kernel) else None
                setup = KernelSetup.of(KernelCode(edit.version, position), relaunch)
                if setup == bench.setup:
                    continue
                if bench.kernel.refusal:
                    return None
                setups[position] = setup
            if code.position not in setups:
                return None
            self.benches[code.position].calls.start_build(setups[code.position])
        except Unsupported:
            return None
        if not edit.obstacle and (place := _find_unverified_user(code, edit.version)):
            edit = replace(
                edit, obstacle=f"It changes a device function that {place} uses too, which this run did not verify."
            )
        return EditTrial(rule, edit, code.position, setups)

    def measure_roughly(self, trials: Iterable[EditTrial]) -> list[EditTrial]:
        """Measure trials in the one kernel that they were proposed for. Return those that compile and launch."""
        runnable = [trial for trial in trials if self.can_run(trial, [trial.position])]
        if runnable:
            position = runnable[0].position
            bench, setups = self.benches[position], [trial.setups[position] for trial in runnable]
            before, *others = self._measure(bench, [bench.setup, *setups], ROUGHLY)
            for trial, after in zip(runnable, others, strict=True):
                trial.costs[position] = before, after
        return runnable

    def measure_closely(self, trial: EditTrial) -> None:
        """Measure a trial in every kernel that it changes."""
        for position, setup in trial.setups.items():
            bench = self.benches[position]
            stopping = CLOSELY if position == trial.position else ROUGHLY
            before, after = self._measure(bench, [bench.setup, setup], stopping)
            trial.costs[position] = before, after

    def measure_patch(self, position: int) -> list[ReplayCost]:
        """Measure a kernel without the patch and with it."""
        bench = self.benches[position]
        return self._measure(bench, [bench.unedited, bench.setup], CLOSELY)

    def _measure(self, bench: KernelBench, setups: Sequence[KernelSetup], stopping: StoppingRule) -> list[ReplayCost]:
        return bench.meter.measure([bench.calls.replay(setup) for setup in setups], stopping)

    def can_run(self, trial: EditTrial, positions: Collection[int]) -> bool:
        """Whether these kernels of a trial compile and launch. A fault on a GPU ends the search, and is raised."""
        try:
            for position in positions:
                self.benches[position].calls.start_build(self.benches[position].setup)
                self.benches[position].calls.start_build(trial.setups[position])
            if not trial.rule.keeps_meaning and any(self.benches[position].refusal for position in positions):
                return False
            for position in positions:
                self.benches[position].calls.replay(self.benches[position].setup)
                _launch(self.benches[position].calls.replay(trial.setups[position]))
        except (Unsupported, DeviceError):
            self._device.synchronize()
            return False
        return True

    def is_net_gain(self, trial: EditTrial) -> bool:
        """Whether at least half of what a trial saves in its kernel is left after what it costs the others."""
        totals = {
            at: self.benches[at].kernel.total * self._find_remaining(at, before)
            for at, (before, _) in trial.costs.items()
        }
        saved = {at: totals[at] * (1 - after.value / before.value) for at, (before, after) in trial.costs.items()}
        return sum(saved.values()) >= saved[trial.position] / 2

    def _find_remaining(self, position: int, now: ReplayCost) -> float:
        """A kernel's time with the patch so far, over its time in the program. On the emulator it is 1."""
        return now.value / self.benches[position].kernel.typical if now.samples_ns else 1

    def verify(self, trial: EditTrial) -> bool:
        """Fill in how a trial's results differ from those before it. Return False if they are wrong."""
        if not self.can_run(trial, trial.setups):
            return False
        for position, setup in trial.setups.items():
            bench = self.benches[position]
            if bench.refusal:
                continue
            before, after = bench.verifier.compare(bench.setup, math.inf), None
            with contextlib.suppress(Unsupported, DeviceError):
                after = bench.verifier.compare(setup, self._wrong_above)
            self._device.synchronize()
            if after is None or after.error > self._wrong_above:
                return False
            if position == trial.position and bench.verifier.adds_bug(bench.unedited, setup):
                return False
            # An edit's rounding cannot be told from the sums' order, so all of the difference counts.
            rounds_sums = trial.rule.rounds and any(after.sums)
            trial.sums_errors[position] = bench.sums_error + (compare_sums(before, after) if rounds_sums else 0)
            if rounds_sums or after.checksums != before.checksums or after.error > before.error:
                trial.error = max(trial.error, after.error, trial.sums_errors[position])
            if trial.error:
                trial.results = "rounded"
            elif after.has_other_sums:
                trial.results = "reordered"
        return trial.error <= self._wrong_above

    def accept(self, trial: EditTrial) -> None:
        """Make a trial's version the present one."""
        for position, setup in trial.setups.items():
            bench = self.benches[position]
            bench.setup, bench.sums_error = setup, trial.sums_errors.get(position, bench.sums_error)


def _launch(replay: Replay) -> None:
    replay.launch.restore()
    replay.run()
    replay.launch.device.synchronize()


def _find_unverified_user(code: KernelCode, edited: ProgramVersion) -> str:
    """Give a place outside the run's kernels that names a device function that was edited, or "" if there is none."""
    after = code.in_version(edited)
    pairs = zip(code.functions[1:], after.functions[1:], strict=True)
    changed = [new for old, new in pairs if old.as_text() != new.as_text()]
    if not changed:
        return ""
    kernels = (KernelCode(edited, at) for at, kernel in enumerate(edited.program.kernels) if kernel.functions)
    known = {function.node for kernel in kernels for function in kernel.functions}
    for function in changed:
        if place := find_reference_outside(function, known):
            return place
    return ""
