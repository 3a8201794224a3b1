"""Times register caps and cache preferences on the kernels that `gpuwb fix` cannot edit."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from workbench.analysis.findings.resources import WORTH_AN_OPTION
from workbench.analysis.kernel.occupancy import kernel_occupancy, register_limit
from workbench.analysis.kernel.what_if import describe_change, find_speedup
from workbench.analysis.languages import explain_change
from workbench.measure.experiments.what_if import CHANGES_RESULTS, suggest_changes
from workbench.measure.profiler import NO_TIMER, KernelProfiler
from workbench.model.changes import LEAST_REGISTERS
from workbench.model.fixes import OptionGain, OtherKernel, Speedup
from workbench.model.profile import CLOSED, NUMBAS, Change, DeviceInfo, Kernel
from workbench.protocol.messages import Scope

LEAST_SHARE, LEAST_COVERED = 0.02, 0.5  # of the kernels' time
MOST_CAPS = 4  # below the kernel's own registers
BUDGET_RAN_OUT = "the budget ran out"
IS_CLOSED = "it is closed, and its library comes without PTX"

# Verifies and times changes, and leaves the results in the profiler's `kernel.what_ifs`.
TryChanges = Callable[[KernelProfiler, tuple[Change, ...]], None]


def is_worth_trying(own: float, before: float, whole: float) -> bool:
    """Say whether to try a kernel that was not named: if it is large, or those `before` it leave most of the time."""
    return own >= LEAST_SHARE * whole or before < LEAST_COVERED * whole


class OptionSearch:
    """Tries options on those of a run's kernels that no Numba compiled."""

    def __init__(self, profilers: Sequence[KernelProfiler], try_changes: TryChanges) -> None:
        self._try_changes = try_changes
        self._run_total = sum(map(_weigh, profilers))
        self._by_name: dict[str, list[KernelProfiler]] = defaultdict(list)  # each with its costliest shape first
        for profiler in sorted(profilers, key=_weigh, reverse=True):
            if profiler.kernel.compiler not in NUMBAS:
                self._by_name[profiler.kernel.name].append(profiler)

    @property
    def total(self) -> float:
        """The time of these kernels, or on the emulator their steps."""
        return sum(_weigh(profiler) for shapes in self._by_name.values() for profiler in shapes)

    def search(self, scope: Scope, deadline_s: float) -> Iterator[OtherKernel]:
        """Yield the results for each kernel that matters, the largest first."""
        totals = {name: sum(map(_weigh, shapes)) for name, shapes in self._by_name.items()}
        before = self._run_total - self.total  # Numba's kernels come first
        for name, total in sorted(totals.items(), key=lambda item: -item[1]):
            if not (scope.keeps(name) if scope.kernels else is_worth_trying(total, before, self._run_total)):
                continue
            before += total
            shapes = self._by_name[name]
            profiler = next((each for each in shapes if each.replay), shapes[0])
            about = name, profiler.kernel.compiler, total / (self._run_total or 1)
            refusal = _explain_not_trying(profiler)
            if not refusal and time.monotonic() > deadline_s:
                refusal = BUDGET_RAN_OUT
            if refusal:
                yield OtherKernel(*about, refusal=refusal)
                continue
            tried, gains, refusal = self._try_kernel(profiler)
            yield OtherKernel(*about, tried, gains, refusal, timed_share=_weigh(profiler) / (total or 1))

    def _try_kernel(self, profiler: KernelProfiler) -> tuple[tuple[str, ...], tuple[OptionGain, ...], str]:
        """Return the changes that were timed, those that gain, and the reason if none could be timed."""
        changes = list_changes(profiler.kernel, profiler.device)
        speedups = self._time(profiler, changes)
        refusals = [each.refusal for each in profiler.kernel.what_ifs if each.refusal and each.change in changes]
        if CHANGES_RESULTS in refusals:
            return (), (), "its results change with its registers or its cache, which suggests a data race"
        if not speedups:
            return (), (), profiler.kernel.missing.get("what-if") or next(iter(refusals), "it could not be timed")
        best: dict[str, Change] = {}  # of each kind
        for change in sorted(speedups, key=lambda change: -speedups[change].value):
            if _is_clear_gain(speedups[change]):
                best.setdefault(_name_kind(change), change)
        # They are timed again for their stated figures, so that the luck of coming first is not part of those.
        confirmed = self._time(profiler, tuple(best.values())) if best else {}
        gains = (
            _describe_gain(change, speedup, profiler.kernel)
            for change, speedup in confirmed.items()
            if _is_clear_gain(speedup)
        )
        return tuple(map(describe_change, speedups)), tuple(gains), ""

    def _time(self, profiler: KernelProfiler, changes: tuple[Change, ...]) -> dict[Change, Speedup]:
        self._try_changes(profiler, changes)
        found = {each.change: find_speedup(each) for each in profiler.kernel.what_ifs}
        return {change: speedup for change in changes if (speedup := found.get(change))}


def list_changes(kernel: Kernel, device: DeviceInfo) -> tuple[Change, ...]:
    """List a few caps that each let more blocks fit on an SM, and whatever else `--what-if auto` tries."""
    caps = []
    fit = kernel_occupancy(kernel, device)
    if fit and fit.limiter == "registers" and kernel.shape:
        for blocks in range(fit.blocks_per_sm + 1, 4 * fit.blocks_per_sm + 1):
            cap = register_limit(device, kernel.shape.threads_per_block, blocks)
            if cap and cap >= LEAST_REGISTERS and cap not in caps:
                caps.append(cap)
    lower = (Change(max_registers=cap) for cap in caps[:MOST_CAPS])
    return tuple(dict.fromkeys([*lower, *suggest_changes(kernel, device)]))


def _explain_not_trying(profiler: KernelProfiler) -> str:
    """Say why no option can be timed on a kernel, as a clause, or "" if they can."""
    kernel = profiler.kernel
    if kernel.compiler == CLOSED:
        return IS_CLOSED
    if profiler.device.emulated:
        return NO_TIMER
    if not (profiler.replay and kernel.timing):
        return kernel.missing.get("replay", "it could not be replayed")
    return ""


def _weigh(profiler: KernelProfiler) -> float:
    """Give the time of a kernel's calls, or on the emulator about their steps."""
    return profiler.kernel.value("total_time_ns") or profiler.traced_ns * profiler.kernel.calls


def _is_clear_gain(speedup: Speedup) -> bool:
    return speedup.low > 1 and 1 - 1 / speedup.value >= WORTH_AN_OPTION


def _name_kind(change: Change) -> str:
    return "register-cap" if change.max_registers else "cache-preference"


def _describe_gain(change: Change, speedup: Speedup, kernel: Kernel) -> OptionGain:
    title = f"Use {describe_change(change)}"
    return OptionGain(_name_kind(change), title, explain_change(change, kernel), speedup)
