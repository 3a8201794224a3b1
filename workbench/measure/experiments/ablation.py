"""Times a kernel with its memory, its math, and both removed."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.kernel.verdict import judge
from workbench.measure.experiments import ablation_checks
from workbench.measure.experiments.counting import Counts
from workbench.measure.experiments.residency import ResidencyMatcher
from workbench.measure.replay import Replay
from workbench.measure.timing import Start, Timer
from workbench.model.errors import Unsupported
from workbench.model.profile import Ablation, Cache, Line, LineFate, Variant
from workbench.ptx.passes.ablation import AblationPlan
from workbench.ptx.passes.empty import empty_kernel
from workbench.ptx.passes.memory_only import memory_only
from workbench.ptx.syntax import Instruction

REBUILD_NOTED, REBUILD_DOUBTED = 0.03, 0.10
SLOWER_DOUBTED = 1.15  # removing work should not make a kernel slower
TOLERANCE_NS = 250  # a few instruction fetches


class AblationVariants:
    """Builds and checks the variants. Any that cannot be trusted is left out, and `doubt` says why."""

    def __init__(self, subject: Replay, counts: Counts | str) -> None:
        """`counts` may be the reason that there are none."""
        self.subject = subject
        self.holders: dict[Variant, ResidencyMatcher] = {}
        self.plan: AblationPlan | None = None
        self.doubt: str | None = None
        self.rebuilt = None
        try:
            self.holders["empty"] = ResidencyMatcher(
                subject, empty_kernel(subject.module, subject.captured.entry), light=True
            )
            if isinstance(counts, str):
                raise Unsupported(counts)
            self.rebuilt = subject.rebuilt
            self._derive(counts)
        except Unsupported as error:
            self.doubt = str(error)

    def _derive(self, counts: Counts) -> None:
        subject, holders = self.subject, self.holders
        first = ablation_checks.start_math(subject, counts)
        plan, memory = first.plan, ablation_checks.start_memory(subject, first.plan)
        pending = {
            "memory": ResidencyMatcher(subject, memory.program),
            "math": ResidencyMatcher(subject, first.program),
        }
        global_accesses = {item for item in plan.accesses if plan.program.accesses[item].space != "shared"}
        if global_accesses != plan.accesses:
            pending["global"] = ResidencyMatcher(subject, memory_only(plan, global_accesses))
        skeleton = self._skeleton(plan)

        ablation_checks.check_memory(counts, plan, memory)
        holders["memory"] = pending["memory"]
        if "global" in pending:
            holders["global"] = pending["global"]
        checked = ablation_checks.check_math(subject, counts, first)
        self.plan = checked.plan
        holders["math"] = pending["math"] if checked is first else ResidencyMatcher(subject, checked.program)
        holders["skeleton"] = skeleton if checked is first else self._skeleton(checked.plan)

    def _skeleton(self, plan: AblationPlan) -> ResidencyMatcher:
        """All that both variants contain, which includes the loads that math-only keeps."""
        return ResidencyMatcher(self.subject, memory_only(plan, plan.accesses & plan.real_in_math))

    def time(self, timer: Timer, cache: Cache, about_ns: float) -> Ablation:
        subject, doubt = self.subject, self.doubt
        starts: dict[str, Start] = {"whole": timer.original(subject)}
        notes = []
        for name, holder in self.holders.items():
            held = holder.result()
            starts[name] = timer.gpu.prepare(held.kernel, held.shape, subject.launch.params + ablation_checks.ZERO)
            if not held.equal and name in ("memory", "math"):
                notes.append(f"The {name} variant could not be held to the kernel's occupancy.")
        if self.rebuilt:
            starts["rebuilt"] = timer.gpu.prepare(self.rebuilt.result(), subject.captured.shape, subject.launch.params)
        medians = {name: found.median_ns for name, found in timer.settle(subject, starts, cache, about_ns).items()}
        whole, rebuilt = medians["whole"], medians.get("rebuilt")
        times_ns: dict[Variant, float] = {"whole": whole, **{name: medians[name] for name in self.holders}}

        if rebuilt and abs(rebuilt - whole) > max(REBUILD_NOTED * whole, TOLERANCE_NS):
            difference = f"rebuilt with nothing removed, it takes {rebuilt / whole:.0%} of its own time"
            if abs(rebuilt - whole) > REBUILD_DOUBTED * whole:
                doubt, times_ns = doubt or difference, {"whole": whole, "empty": times_ns["empty"]}
            else:
                notes.append(f"{difference.capitalize()}.")
        for side in ("memory", "math"):
            if times_ns.get(side, 0) > SLOWER_DOUBTED * whole + TOLERANCE_NS:
                doubt = doubt or f"its {side} alone takes longer than the whole, so the parts do not explain it"
        verdict, sentence = judge(times_ns, subject.captured.shape, timer.gpu.info, doubt)
        if doubt and verdict != "undecided":
            notes.append(f"Its memory and math could not be compared: {doubt}.")
        lines = tuple(_fates(subject, self.plan)) if self.plan else ()
        if real := [str(fate.line.number) for fate in lines if fate.real_loads]:
            where = f"line{'s' * (len(real) > 1)} {', '.join(real)}"
            notes.append(f"Math-only keeps the loads on {where}, which decide addresses or branches.")
        return Ablation(verdict, sentence, times_ns, rebuilt, lines, tuple(notes))


def _fates(subject: Replay, plan: AblationPlan) -> Iterator[LineFate]:
    by_line: dict[Line, set[Instruction]] = defaultdict(set)
    for number in plan.executed:
        for instruction in plan.program.flow.blocks[number].instructions:
            is_plumbing = instruction.space == "param" or instruction.opcode in ("bra", "ret")
            if not is_plumbing and (line := subject.sources.line(instruction.location)):
                by_line[line].add(instruction)
    real = {item for item in plan.accesses & plan.real_in_math if plan.program.accesses[item].kind != "store"}
    for line, items in sorted(by_line.items()):
        in_memory = (items & plan.skeleton) | (items & plan.accesses)
        faked = (items & plan.accesses) - plan.real_in_math
        yield LineFate(line, len(items), len(in_memory), len(items - faked), len(items & real))
