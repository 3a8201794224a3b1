"""Times a kernel with its memory, its math, and both removed."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.kernel.verdict import fills_device, judge, judge_doubled, wants_doubling
from workbench.measure.counter import Counter, Counts
from workbench.measure.experiments import ablation_checks
from workbench.measure.experiments.doubled_work import DoubledWork, split_by_kind
from workbench.measure.experiments.residency import ResidencyMatcher
from workbench.measure.experiments.wgmma_overlap import require_overlap
from workbench.measure.profiler import ExperimentInputs, KernelProfiler
from workbench.measure.replay import Replay
from workbench.measure.timing import Start, Timer
from workbench.model.errors import Unsupported
from workbench.model.metrics import VARIANT_METRICS
from workbench.model.profile import Ablation, Cache, Figure, Line, LineFate, Variant
from workbench.ptx.passes.ablation import AblationPlan
from workbench.ptx.passes.empty import empty_kernel
from workbench.ptx.passes.memory_only import memory_only
from workbench.ptx.syntax import Instruction, Symbol

REBUILD_NOTED, REBUILD_REJECTED = 0.03, 0.10  # how far the unchanged rebuild's time is from the original's
SLOWER_REJECTED = 1.15  # removing work should not make a kernel slower
TOLERANCE_NS = 250  # a few instruction fetches


def build_variants(profiler: KernelProfiler, replay: Replay) -> tuple["AblationVariants", DoubledWork[str] | None]:
    """Start building the ablated variants, and those that do each kind of work twice if they may be needed."""
    counts, doubled = profiler.counts, None
    variants = AblationVariants(replay, counts or profiler.kernel.missing["counting"])
    if counts and fills_device(replay.captured.shape, profiler.device):
        prints = any(Symbol("vprintf") in item.operands for item in replay.program.function.instructions)
        with contextlib.suppress(Unsupported):
            doubled = None if prints else DoubledWork(replay, split_by_kind(replay, counts))
    return variants, doubled


def ablate_kernel(profiler: KernelProfiler, replay: Replay, inputs: ExperimentInputs) -> None:
    """Time the kernel's ablated variants, and add their times and the verdict. Without counts, only the empty one."""
    kernel = profiler.kernel
    assert inputs.timer and kernel.cache and kernel.timing
    variants, doubled = profiler.prepared.pop("ablation")
    ablation = variants.time(inputs.timer, kernel.cache, kernel.timing.median_ns)
    if profiler.counts and doubled:
        with contextlib.suppress(Unsupported):  # the ablation's own verdict then stands
            ablation = _ask_doubling(ablation, doubled, profiler.counts, inputs.timer, kernel.cache)
    profiler.update(ablation=ablation)
    metrics = {}
    for variant, name in VARIANT_METRICS.items():
        if variant in ablation.times_ns:
            metrics[name] = Figure(ablation.times_ns[variant], "measured")
    profiler.add_metrics(metrics)


def _ask_doubling(
    ablation: Ablation, doubled: DoubledWork[str], counts: Counts, timer: Timer, cache: Cache
) -> Ablation:
    """Do each kind of work twice, where removing work has left the limit open, or atomics may be it."""
    device = timer.gpu.info
    cycles = ablation.times_ns["whole"] * device.clock_mhz / 1000
    ipc = _count_issued(counts) / (cycles * device.sm_count)
    if not wants_doubling(ablation, doubled.replay.captured.shape, device, "atomics" in doubled.parts, ipc):
        return ablation
    added = doubled.time(timer, cache, ablation.times_ns["whole"])
    return judge_doubled(ablation, added.shares, added.spilling)


def _count_issued(counts: Counts) -> int:
    """The PTX instructions that the launch's warps executed."""
    return sum(counts.of(block.label, "warps") * len(block.instructions) for block in counts.program.flow.blocks)


class _Unchecked(NamedTuple):
    """Variants that are being built, and what checking them needs."""

    counts: Counts
    math: ablation_checks.MathOnly
    memory: Counter
    matchers: dict[str, ResidencyMatcher]


class AblationVariants:
    """Builds and checks the variants. Any that cannot be trusted is left out, and `problem` says why."""

    def __init__(self, replay: Replay, counts: Counts | str) -> None:
        """Start building the variants. `counts` may be the reason that there are none."""
        self.replay = replay
        self.matchers: dict[Variant, ResidencyMatcher] = {}
        self.plan: AblationPlan | None = None
        self.problem: str | None = None
        self.rebuilt = None
        self._unchecked: _Unchecked | None = None
        try:
            self.matchers["empty"] = ResidencyMatcher(
                replay, empty_kernel(replay.module, replay.captured.entry), light=True
            )
            if isinstance(counts, str):
                raise Unsupported(counts)
            replay.program.require_modelled(replay.program.list_instructions(counts.executed))
            replay.program.require_fixed_registers()
            self.rebuilt = replay.rebuilt
            self._unchecked = self._start_builds(counts)
        except Unsupported as error:
            self.problem = str(error)

    def _start_builds(self, counts: Counts) -> _Unchecked:
        """Start building each variant, and the instrumented copies that will check them."""
        replay = self.replay
        first = ablation_checks.start_math(replay, counts)
        plan, memory = first.plan, ablation_checks.start_memory(replay, first.plan)
        pending = {
            "memory": ResidencyMatcher(replay, memory.program),
            "math": ResidencyMatcher(replay, first.program),
        }
        global_accesses = {item for item in plan.accesses if plan.program.accesses[item].space != "shared"}
        if global_accesses != plan.accesses:
            pending["global"] = ResidencyMatcher(replay, memory_only(plan, global_accesses))
        pending["skeleton"] = self._build_skeleton(plan)
        return _Unchecked(counts, first, memory, pending)

    def check(self) -> None:
        """Wait for the builds, and put each variant in `matchers` if counting shows that it does what it claims."""
        unchecked, self._unchecked = self._unchecked, None
        try:
            if unchecked:
                self._keep_checked(*unchecked)
        except Unsupported as error:
            self.problem = str(error)

    def _keep_checked(
        self, counts: Counts, first: ablation_checks.MathOnly, memory: Counter, pending: dict[str, ResidencyMatcher]
    ) -> None:
        replay, matchers, plan = self.replay, self.matchers, first.plan
        ablation_checks.check_memory(counts, plan, memory)
        matchers["memory"] = pending["memory"]
        if "global" in pending:
            matchers["global"] = pending["global"]
        checked = ablation_checks.check_math(replay, counts, first)
        math = pending["math"] if checked is first else ResidencyMatcher(replay, checked.program)
        if replay.program.has_wgmma:
            require_overlap(replay, [checked.program], math.result().max_registers or replay.captured.max_registers)
        self.plan, matchers["math"] = checked.plan, math
        matchers["skeleton"] = pending["skeleton"] if checked is first else self._build_skeleton(checked.plan)

    def _build_skeleton(self, plan: AblationPlan) -> ResidencyMatcher:
        """Start building all that both variants contain, which includes the loads that math-only keeps."""
        return ResidencyMatcher(self.replay, memory_only(plan, plan.accesses & plan.real_in_math))

    def time(self, timer: Timer, cache: Cache, about_ns: float) -> Ablation:
        """Time the kernel and its variants interleaved, and judge what limits it."""
        self.check()
        replay, problem = self.replay, self.problem
        starts: dict[str, Start] = {"whole": timer.original(replay)}
        notes = []
        for name, matcher in self.matchers.items():
            matched = matcher.result()
            starts[name] = timer.prepare(replay, matched.kernel, ablation_checks.ZERO, matched.shape)
            if not matched.has_same_occupancy and name in ("memory", "math"):
                notes.append(f"The {name} variant could not be held to the kernel's occupancy.")
        if self.rebuilt:
            starts["rebuilt"] = timer.prepare(replay, self.rebuilt.result())
        if "skeleton" in starts:  # last, so that the whole and its rebuild both follow a variant that leaves L2 alone
            starts["skeleton"] = starts.pop("skeleton")
        medians = {name: found.median_ns for name, found in timer.settle(replay, starts, cache, about_ns).items()}
        whole, rebuilt = medians["whole"], medians.get("rebuilt")
        times_ns: dict[Variant, float] = {"whole": whole, **{name: medians[name] for name in self.matchers}}

        if rebuilt and abs(rebuilt - whole) > max(REBUILD_NOTED * whole, TOLERANCE_NS):
            difference = f"rebuilt with nothing removed, it takes {rebuilt / whole:.0%} of its own time"
            if abs(rebuilt - whole) > REBUILD_REJECTED * whole:
                problem = problem or difference
                times_ns = {"whole": whole, "empty": times_ns["empty"]}
            else:
                notes.append(f"{difference.capitalize()}.")
        for side in ("memory", "math"):
            if times_ns.get(side, 0) > SLOWER_REJECTED * whole + TOLERANCE_NS:
                problem = problem or f"its {side} alone takes longer than the whole, so the parts do not explain it"
        verdict, sentence = judge(times_ns, replay.captured.shape, timer.gpu.info, problem)
        if problem and verdict != "undecided":
            notes.append(f"Its memory and math could not be compared: {problem}.")
        lines = tuple(_list_line_fates(replay, self.plan)) if self.plan else ()
        real = [str(fate.line.number) for fate in lines if fate.real_loads]
        if real:
            noun = "lines" if len(real) > 1 else "line"
            notes.append(f"Math-only keeps the loads on {noun} {', '.join(real)}, which decide addresses or branches.")
        if self.plan and self.plan.program.has_wgmma:
            notes.append("wgmma reads its factors from shared memory itself, so those reads count as math.")
        return Ablation(verdict, sentence, times_ns, rebuilt, lines, tuple(notes))


def _list_line_fates(replay: Replay, plan: AblationPlan) -> Iterator[LineFate]:
    """Count, for each source line, the PTX instructions that each variant keeps."""
    by_line: dict[Line, set[Instruction]] = defaultdict(set)
    for number in plan.executed:
        for instruction in plan.program.flow.blocks[number].instructions:
            is_plumbing = instruction.space == "param" or instruction.opcode in ("bra", "ret")
            if not is_plumbing and (line := replay.line_of[instruction]):
                by_line[line].add(instruction)
    real = {item for item in plan.accesses & plan.real_in_math if plan.program.accesses[item].kind != "store"}
    for line, items in sorted(by_line.items()):
        in_memory = (items & plan.skeleton) | (items & plan.accesses)
        faked = (items & plan.accesses) - plan.real_in_math
        yield LineFate(line, len(items), len(in_memory), len(items - faked), len(items & real))
