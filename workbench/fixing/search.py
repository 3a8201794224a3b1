"""The search of `gpuwb fix`: try every edit of a kernel, keep the best, and look again."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from workbench.analysis.bugs import name_bug
from workbench.capture.editable import EditableProgram
from workbench.devices.interface import Device
from workbench.fixing.calls import Contents
from workbench.fixing.code import KernelCode, ProgramVersion
from workbench.fixing.compilers import CompilerPool
from workbench.fixing.describing import describe_trial, explain_leaving_out
from workbench.fixing.diffs import list_edited_files
from workbench.fixing.editor import CannotEdit
from workbench.fixing.launch_sites import NotArithmetic
from workbench.fixing.meters import LEAST_WORK_GAIN, find_speedup
from workbench.fixing.options import BUDGET_RAN_OUT, OptionSearch, is_worth_trying
from workbench.fixing.rule import FixRule, RuleInput
from workbench.fixing.rules import RULES
from workbench.fixing.trials import EditKey, EditTrial, KernelBench, TrialMaker
from workbench.measure.timing import Timer
from workbench.model.errors import Unsupported, WorkbenchError
from workbench.model.fixes import Fix, KernelTrials, OtherKernel, Patch
from workbench.model.formatting import plural
from workbench.protocol.messages import Event, PatchChanged, Progress, Scope, TryFixes

AS_GOOD = 1.02  # an earlier edit is preferred unless a later one gains this much more
MOST_EDITS = 10  # of one kernel
FAR_SMALLER_ERROR = 10  # a second edit of one kind is offered only if the first has over this many times its error


class Fixer:
    """Holds a run's source and copied calls in the host's memory, for as many searches as are asked for."""

    def __init__(self, program: EditableProgram, contents: Sequence[Contents | None]) -> None:
        self.contents: list[list[Contents]] = []
        self.saw_every_call, kernels = program.saw_every_call, []
        arrived = iter(contents)
        for kernel in program.kernels:
            own = [next(arrived) for _ in kernel.calls]
            self.contents.append([item for item in own if item is not None])
            is_lost = any(item is None for item in own)
            kernels.append(replace(kernel, refusal="its arrays could not be read") if is_lost else kernel)
        self.program = replace(program, kernels=tuple(kernels))
        self.patch = Patch()  # of the latest search
        self.outcomes: dict[int, KernelTrials] = {}  # that patch's `kernels`, by position

    def search(
        self,
        request: TryFixes,
        device: Device,
        timer: Timer | None,
        pool: CompilerPool,
        options: OptionSearch,
        send: Callable[[Event], None],
    ) -> None:
        """Make a patch, and send it whenever it grows."""
        search = _Search(self, request, device, timer, pool, send)
        if request.chosen is None:
            search.try_everything(options)
        else:
            search.make_chosen(request.chosen)
        self.patch = search.finish()
        self.outcomes = search.outcomes


@dataclass
class _SkippedEdits:
    """The keys of one kernel's edits that are not tried again."""

    wrong: set[str] = field(default_factory=set)
    offered_at: dict[str, ProgramVersion] = field(default_factory=dict)  # with the version on which each was measured

    def __contains__(self, key: str) -> bool:
        return key in self.wrong or key in self.offered_at


class _Search:
    """One search, from the user's own version of the program."""

    def __init__(
        self,
        fixer: Fixer,
        request: TryFixes,
        device: Device,
        timer: Timer | None,
        pool: CompilerPool,
        send: Callable[[Event], None],
    ) -> None:
        self.fixer, self.request, self.send, self.timer = fixer, request, send, timer
        self.saw_other_process = False  # on the GPU
        self.kernels, self.version = fixer.program.kernels, ProgramVersion.unedited(fixer.program)
        self.benches = {
            position: KernelBench(KernelCode(self.version, position), fixer.contents[position], device, timer, pool)
            for position, kernel in enumerate(self.kernels)
            if kernel.functions
        }
        self.maker = TrialMaker(self.benches, device, request.tolerance)
        self.deadline_s = time.monotonic() + (request.budget_s or math.inf)
        self.totals = [kernel.total for kernel in self.kernels]  # with the patch so far
        self.accepted: list[Fix] = []
        self.offered: dict[str, Fix] = {}  # the edits that gain but stay out of the patch, by key
        self.outcomes: dict[int, KernelTrials] = {}
        self.gained: set[tuple[int, str]] = set()  # each kernel's position, with a kind of edit that gained on it
        self.others: list[OtherKernel] = []
        self.notes: list[str] = []

    def try_everything(self, options: OptionSearch) -> None:
        """Improve each kernel that matters, the largest first. Then time options on those that cannot be edited."""
        total = sum(kernel.total for kernel in self.kernels) + options.total
        scope, done = Scope(kernels=self.request.kernels), set()
        for position, kernel in enumerate(self.kernels):
            if scope.kernels:
                is_wanted = scope.keeps(kernel.name)
            else:
                is_wanted = is_worth_trying(kernel.total, sum(self.totals[:position]), sum(self.totals))
            source = (
                (kernel.functions[0].file, kernel.name, kernel.functions[0].ordinal) if kernel.functions else position
            )
            if not is_wanted or source in done:
                continue
            done.add(source)
            started_s = time.monotonic()
            self.outcomes[position] = KernelTrials(kernel.name, kernel.total / (total or 1))
            if started_s > self.deadline_s:
                self._update(position, refusal=BUDGET_RAN_OUT)
            elif kernel.refusal:
                self._update(position, refusal=kernel.refusal)
            else:
                self._improve(position)
                self._release()
            self._update(position, seconds=time.monotonic() - started_s)
            self._report()
        for other in options.search(scope, self.deadline_s):
            self.others.append(other)
            if other.gains:
                self._look_for_other_processes()
            self._report()
        if time.monotonic() > self.deadline_s:
            self.notes.append("The budget ran out, so more may be gained.")

    def _improve(self, position: int) -> None:
        """Accept a kernel's best edit until none gains. The late rules are tried whenever the others gain nothing."""
        bench, skipped = self.benches[position], _SkippedEdits()
        is_late, count = False, 0
        while count < MOST_EDITS and time.monotonic() < self.deadline_s:
            rules = [rule for rule in RULES if rule.is_late == is_late or rule.waits_below]
            trials = [trial for trial in self._start_trials(position, rules) if trial.key not in skipped]
            if bench.refusal:
                self._update(position, refusal=bench.refusal)
                return
            self._update(position, verified_calls=len(bench.kernel.calls))
            if self._accept_best(trials, is_late, skipped):
                is_late, count = False, count + 1
            elif is_late:
                break
            else:
                is_late = True
        outdated = {key for key, version in skipped.offered_at.items() if version is not self.version}
        self._measure_again(position, outdated)

    def _accept_best(self, trials: Sequence[EditTrial], is_late: bool, skipped: _SkippedEdits) -> bool:
        """Accept the trial that gains most, is right and may join the patch. Return whether there was one."""
        for trial in self._list_gaining(trials):
            if not is_late and trial.gain < trial.rule.waits_below:
                continue
            if not self.maker.verify(trial):
                skipped.wrong.add(trial.key)
            elif self._is_confirmed(trial):
                if not self._explain_leaving_out(trial):
                    self._accept(trial)
                    return True
                self._offer(trial)
                skipped.offered_at[trial.key] = self.version
        return False

    def _measure_again(self, position: int, keys: set[str]) -> None:
        """Measure some offered edits on top of the whole patch, and offer only those that still gain."""
        kinds = {EditKey.parse(key).kind for key in keys}
        self.offered = {key: fix for key, fix in self.offered.items() if key not in keys}
        trials = self._start_trials(position, [rule for rule in RULES if rule.kind in kinds]) if kinds else []
        for trial in self._list_gaining([trial for trial in trials if trial.key in keys]):
            if self.maker.verify(trial) and self._is_confirmed(trial) and self._explain_leaving_out(trial):
                self._offer(trial)

    def make_chosen(self, keys: Sequence[str]) -> None:
        """Make just these edits, in the order in which the last search listed them."""
        last = self.fixer.patch
        self.others = list(last.others)
        for fix in last.fixes:
            if fix.key not in keys:
                self._leave_out(fix, "It was not chosen.")
            elif not self._make_again(fix):
                self._leave_out(fix, "It no longer applies or gains, with the other edits.")
        self.outcomes = {position: replace(item, speedup=None) for position, item in self.fixer.outcomes.items()}

    def _make_again(self, fix: Fix) -> bool:
        """Make an edit of the last search, if it still applies and gains."""
        trials = self._start_trials(EditKey.parse(fix.key).position, [rule for rule in RULES if rule.kind == fix.kind])
        trial = next(self._list_gaining([trial for trial in trials if trial.key == fix.key]), None)
        if not (trial and not trial.edit.obstacle and self.maker.verify(trial) and self._is_confirmed(trial)):
            return False
        self._accept(trial)
        return True

    def _leave_out(self, fix: Fix, why: str) -> None:
        self.offered[fix.key] = replace(fix, in_patch=False, left_out=why if fix.is_writable else fix.left_out)

    def _start_trials(self, position: int, rules: Sequence[FixRule]) -> list[EditTrial]:
        """Start compiling each edit that these rules propose. Those that give the same kernel count once."""
        bench, program = self.benches[position], self.fixer.program
        registers = 0
        if any(rule.is_late for rule in rules):
            with contextlib.suppress(Unsupported):
                registers = bench.calls.replay(bench.setup).captured.resources.registers
        bench.calls.start_build(bench.setup)
        code = KernelCode(self.version, position, registers)
        copied_all = all(len(kernel.calls) == kernel.call_count for kernel in code.specialisations)
        given = RuleInput(code, bench.calls.find_value_range, copied_all and len(code.specialisations) == 1)
        trials: list[EditTrial] = []
        for rule in rules:
            with self._catching_rule_errors(rule, position):
                for edit in rule.propose(given):
                    trial = self.maker.start(rule, edit, code)
                    if trial and not any(trial.setups == other.setups for other in trials):
                        trials.append(trial)
        if trials:
            self.send(Progress(f"trying {plural(len(trials), 'edit')} of {program.kernels[position].name}"))
        return trials

    @contextlib.contextmanager
    def _catching_rule_errors(self, rule: FixRule, position: int) -> Iterator[None]:
        """Go on without a rule that cannot read a kernel. A bug in the rule itself becomes a note."""
        try:
            yield
        except (CannotEdit, NotArithmetic, Unsupported):
            pass
        except WorkbenchError:
            raise
        except Exception as error:
            name, cause = self.kernels[position].name, type(error).__name__
            note = f"The {rule.kind} rule failed on {name} ({cause}), and was left out."
            if note not in self.notes:
                self.notes.append(note)

    def _list_gaining(self, trials: Sequence[EditTrial]) -> Iterator[EditTrial]:
        """Measure trials, and yield those that gain, the best first."""
        measured = self.maker.measure_roughly(trials)
        gaining = [trial for trial in measured if self._gains(trial)]
        self.gained |= {(trial.position, trial.rule.kind) for trial in gaining}
        for trial in measured:
            if outcome := self.outcomes.get(trial.position):
                tried = tuple(dict.fromkeys((*outcome.tried, trial.rule.kind)))
                no_gain = tuple(kind for kind in tried if (trial.position, kind) not in self.gained)
                self._update(trial.position, tried=tried, no_gain=no_gain)
        while gaining:
            best = max(trial.gain for trial in gaining)
            chosen = next(trial for trial in gaining if trial.gain * AS_GOOD >= best)
            gaining.remove(chosen)
            yield chosen

    def _gains(self, trial: EditTrial) -> bool:
        least = trial.rule.least_gain if self.timer else LEAST_WORK_GAIN
        return trial.gain >= least

    def _is_confirmed(self, trial: EditTrial) -> bool:
        """Time a trial closely, and say whether it still gains."""
        self.maker.measure_closely(trial)
        if not (self._gains(trial) and self.maker.is_net_gain(trial)):
            return False
        speedup = find_speedup(*trial.costs[trial.position])
        return speedup is None or speedup.low > 1

    def _explain_leaving_out(self, trial: EditTrial) -> str:
        return explain_leaving_out(trial, self.request.tolerance, self.fixer.saw_every_call)

    def _offer(self, trial: EditTrial) -> None:
        """List an edit outside the patch. After the kernel's first of a kind, another needs a far smaller error."""
        fix = describe_trial(trial, self.version, self._explain_leaving_out(trial))
        same_kernel = (other for key, other in self.offered.items() if EditKey.parse(key).position == trial.position)
        if not any(other.kind == fix.kind and other.error <= FAR_SMALLER_ERROR * fix.error for other in same_kernel):
            self.offered[fix.key] = fix
            self._report()

    def _accept(self, trial: EditTrial) -> None:
        self.accepted.append(describe_trial(trial, self.version, ""))
        self._look_for_other_processes()
        self.maker.accept(trial)
        self.version = trial.edit.version
        for position, (before, after) in trial.costs.items():
            self.totals[position] *= after.value / before.value
        self._report()

    def _look_for_other_processes(self) -> None:
        self.saw_other_process |= bool(self.timer and self.timer.monitor.other_processes())

    def _update(self, position: int, **fields: object) -> None:
        self.outcomes[position] = replace(self.outcomes[position], **fields)

    def _release(self) -> None:
        for bench in self.benches.values():
            bench.release()

    def _report(self) -> Patch:
        fixes, files = (*self.accepted, *self.offered.values()), list_edited_files(self.version)
        patch = Patch(
            fixes,
            tuple(self.outcomes.values()),
            self.request.tolerance,
            files,
            notes=tuple(self.notes),
            others=tuple(self.others),
        )
        self.send(PatchChanged(self.request.run_id, patch))
        return patch

    def finish(self) -> Patch:
        """Measure each changed kernel with the whole patch, and report that."""
        for position, bench in self.benches.items():
            if bench.setup != bench.unedited and position in self.outcomes:
                self._update(position, speedup=find_speedup(*self.maker.measure_patch(position)))
                bench.release()
        for bench in self.benches.values():
            if bugs := bench.verifier.own_bugs:
                self.notes.append(
                    f"{bench.kernel.name} has a bug of its own: {name_bug(bugs[0])}. Its results cannot be trusted, "
                    "with or without the patch. gpuwb check gives the lines and the cure."
                )
        if self.saw_other_process:
            self.notes.append("Another process was using the GPU, so the replayed speed-ups may be wrong.")
        return self._report()
