"""Measures what replays cost: their time on a GPU, and their counted work on the emulator."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from workbench.analysis.compare.ratio import INTERLEAVED, TimeEstimate, ratio
from workbench.measure.counter import Counter, Counts
from workbench.measure.replay import Replay
from workbench.measure.sampling import StoppingRule
from workbench.measure.timing import Timer
from workbench.measure.variants import TimingPlan, WeightedReplay, WorkVariant, try_variants
from workbench.model.fixes import Speedup
from workbench.model.profile import Cache

# All the edits are timed roughly. The best is timed again for its stated figure, so that its luck is not part of that.
ROUGHLY = StoppingRule(first_rounds=3, growth=1, least_rounds=3, most_rounds=6, precision=0.01, limit_s=0.1, patience=5)
CLOSELY = StoppingRule(
    first_rounds=9, growth=1, least_rounds=9, most_rounds=72, precision=0.004, limit_s=0.2, patience=15
)
COLD_MARGIN = math.log(1.05)  # by which the cold time must be nearer to the program's than the warm time is

# What the emulator counts, and each count's weight in choosing between edits. No time is claimed from them.
_WEIGHTS = {
    "global sectors": 4,
    "shared wavefronts": 2,
    "global atomics": 8,
    "float64 instructions": 2,
    "instructions": 1,
}
LEAST_WORK_GAIN = 1.2  # before over after, for a fall in counted work to be reported


@dataclass(frozen=True)
class ReplayCost:
    """The cost of one call: its time in nanoseconds, or on the emulator its weighted work."""

    value: float
    samples_ns: tuple[int, ...] = ()
    work: dict[str, int] = field(default_factory=dict)


def find_speedup(before: ReplayCost, after: ReplayCost) -> Speedup | None:
    """The ratio of two times that were taken interleaved."""
    if not before.samples_ns:
        return None
    found = ratio(TimeEstimate.sampled(after.samples_ns), TimeEstimate.sampled(before.samples_ns), INTERLEAVED)
    return Speedup(found.value, found.low, found.high)


def list_cut_work(before: ReplayCost, after: ReplayCost) -> dict[str, float]:
    """Each count that fell clearly, as before over after. One that fell to nothing counts as falling to one."""
    ratios = {name: count / max(1, after.work[name]) for name, count in before.work.items()}
    return {name: value for name, value in ratios.items() if value >= LEAST_WORK_GAIN}


class CostMeter:
    """Measures replays of one kernel, in the cache state that its calls had in the program."""

    def __init__(self, timer: Timer | None, original: Replay, typical_ns: float) -> None:
        self.timer, self._about_ns = timer, typical_ns
        self._cache: Cache = "warm"
        self._counted: dict[int, tuple[Replay, ReplayCost]] = {}
        if timer:
            [warm], self._cache = self.measure([original], ROUGHLY), "cold"
            [cold] = self.measure([original], ROUGHLY)
            # Calls that follow one another are warm, so the cold state must be clearly nearer.
            distances = [abs(math.log(cost.value / typical_ns)) for cost in (warm, cold)]
            self._cache = "cold" if distances[1] < distances[0] - COLD_MARGIN else "warm"

    def measure(self, replays: Sequence[Replay], stopping: StoppingRule) -> list[ReplayCost]:
        """Time some replays interleaved, or count their work."""
        if not self.timer:
            return [self._count(replay) for replay in replays]
        variants = [WorkVariant([WeightedReplay(replay, self._about_ns)]) for replay in replays]
        results = try_variants(variants, plan=TimingPlan(self.timer, self._cache, stopping))
        costs = [ReplayCost(TimeEstimate.sampled(item.samples_ns).time_ns, item.samples_ns) for item in results]
        self._about_ns = costs[0].value
        return costs

    def _count(self, replay: Replay) -> ReplayCost:
        if id(replay) not in self._counted:
            work = _sum_work(Counter(replay, replay.program).run())
            value = sum(_WEIGHTS[name] * count for name, count in work.items())
            self._counted[id(replay)] = replay, ReplayCost(max(1, value), work=work)
        return self._counted[id(replay)][1]


def _sum_work(counts: Counts) -> dict[str, int]:
    work = dict.fromkeys(_WEIGHTS, 0)
    for block in counts.program.flow.blocks:
        warps = counts.of(block.label, "warps")
        for instruction in block.instructions:
            sectors, access = counts.of(instruction, "sectors"), counts.program.accesses.get(instruction)
            work["instructions"] += warps
            work["global sectors"] += sectors
            work["shared wavefronts"] += counts.of(instruction, "wavefronts")
            if access and access.kind == "atomic" and sectors:
                work["global atomics"] += counts.of(block.label, "threads")
            if not access and "f64" in instruction.types and instruction.space != "param":
                work["float64 instructions"] += warps
    return work
