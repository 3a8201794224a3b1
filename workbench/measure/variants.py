"""Builds, verifies and times variants of the same work. What-ifs, comparisons and searches all use `try_variants`."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from workbench.analysis.kernel.occupancy import kernel_occupancy
from workbench.devices.interface import LoadedKernel
from workbench.measure.replay import Replay
from workbench.measure.sampling import Sampler, StoppingRule, sample_until
from workbench.measure.timing import TimedLaunch, Timer, rounds_per_batch
from workbench.measure.verify import Outputs, compare_outputs, not_compared
from workbench.model.errors import Unsupported
from workbench.model.profile import Agreement, Cache, Change, Kernel, Resources


class BuildResult(NamedTuple):
    """What the assembler made of a rebuilt kernel."""

    resources: Resources | None = None
    occupancy: float | None = None  # theoretical
    refusal: str | None = None  # why it cannot be launched


@dataclass(frozen=True)
class Rebuild:
    """Another binary for a replay's kernel, which is being assembled in the background."""

    replay: Replay
    kernel: Kernel
    binary: Future[LoadedKernel]
    prefer: Literal["l1", "shared"] | None = None

    @classmethod
    def with_change(cls, replay: Replay, kernel: Kernel, change: Change) -> "Rebuild":
        """Start building the kernel with a register cap, or with a preference for L1 or shared memory."""
        replay.program.require_fixed_registers()
        if change.max_registers is None:
            return cls(replay, kernel, replay.build(replay.program, replay.captured.max_registers), change.prefer)
        function = replay.program.function
        register_limits = (".maxnreg", ".minnctapersm", ".maxntid")
        directives = tuple(text for text in function.directives if not text.startswith(register_limits))
        uncapped = replay.program.changed(dataclasses.replace(function, directives=directives))
        return cls(replay, kernel, replay.build(uncapped, change.max_registers), change.prefer)

    @cached_property
    def result(self) -> BuildResult:
        """Wait for the binary, and say whether it can be launched at the replay's shape."""
        device = self.replay.launch.device.info
        if self.prefer and device.emulated:
            return BuildResult(refusal="the emulator has no caches")
        try:
            resources = self.binary.result().resources
        except Unsupported as error:
            return BuildResult(refusal=str(error))
        fit = kernel_occupancy(replace(self.kernel, resources=resources), device)
        if fit and not fit.blocks_per_sm:
            return BuildResult(resources, refusal=f"with {resources.registers} registers a block no longer fits an SM")
        if not fit or self.prefer == "l1":  # the driver does not say how much shared memory that leaves
            return BuildResult(resources)
        return BuildResult(resources, fit.theoretical_occupancy)

    def load(self, timer: Timer) -> LoadedKernel:
        """Return the new binary, with its preference for L1 or shared memory set."""
        if self.prefer:
            timer.gpu.prefer_shared(self.binary.result(), 0 if self.prefer == "l1" else 100)
        return self.binary.result()


class WeightedReplay(NamedTuple):
    """A replay, and the number of calls that its time is multiplied by."""

    replay: Replay
    about_ns: float
    calls: int = 1


@dataclass(frozen=True)
class WorkVariant:
    """One way of doing some work: a kernel or a whole run, as it was captured or with one kernel rebuilt."""

    replays: Sequence[WeightedReplay] | None = None  # whose times add up to its own; None if replays cannot give that
    rerun: Callable[[], int] | None = None  # otherwise, this runs its study again and returns the traced time
    rebuild: Rebuild | None = None  # takes the place of the original binary in one of `replays`
    outputs: Callable[[], Outputs] | None = None  # gets its results; None if they are not to be checked


class ExpectedOutputs(NamedTuple):
    """The baseline's results, which every variant should give."""

    outputs: Outputs
    tolerance: float | None = None
    are_repeatable: Callable[[], bool] = lambda: True  # asked only once a variant's results have differed


class TimingPlan(NamedTuple):
    """How variants are to be timed."""

    timer: Timer
    cache: Cache
    rule: StoppingRule
    times_wrong_variants: bool = False


@dataclass
class VariantResult:
    """What became of a variant. A step that was not taken leaves its field empty."""

    refusal: str | None = None  # why it could not be built
    agreement: Agreement | None = None
    samples_ns: tuple[int, ...] = ()

    @property
    def is_wrong(self) -> bool:
        """Whether its results differ from the baseline's."""
        return self.agreement is not None and self.agreement.verdict == "differ"


def try_variants(
    variants: Sequence[WorkVariant], expected: ExpectedOutputs | None = None, plan: TimingPlan | None = None
) -> list[VariantResult]:
    """Build each variant, verify its results against `expected`, and time those that pass, interleaved.

    Nothing is verified without `expected`, and nothing is timed without a `plan`.
    """
    results, to_time = [], []
    for variant in variants:
        result = VariantResult(variant.rebuild.result.refusal if variant.rebuild else None)
        results.append(result)
        if result.refusal:
            continue
        if expected and variant.outputs:
            result.agreement = _verify(expected, variant.outputs())
        if plan and (plan.times_wrong_variants or not result.is_wrong):
            to_time.append((variant, result))
    if plan and to_time:
        sampler = _choose_sampler([variant for variant, _ in to_time], plan)
        if sampler:
            for (_, result), samples_ns in zip(to_time, sample_until(sampler, plan.rule), strict=True):
                result.samples_ns = samples_ns
    return results


def _verify(expected: ExpectedOutputs, outputs: Outputs) -> Agreement:
    agreement = compare_outputs(expected.outputs, outputs, expected.tolerance)
    if agreement.verdict == "differ" and not expected.are_repeatable():
        return not_compared("the baseline's own results can change from launch to launch")
    return agreement


def _choose_sampler(variants: Sequence[WorkVariant], plan: TimingPlan) -> Sampler | None:
    """Replay the variants if all can be replayed, or else run them again if all can be. A script can be neither."""
    if all(variant.replays is not None for variant in variants):
        return _make_replay_sampler(variants, plan.timer, plan.cache)
    reruns = [variant.rerun for variant in variants if variant.rerun]
    if len(reruns) < len(variants):
        return None
    return lambda _rounds: [[rerun()] for rerun in reruns]


def _make_replay_sampler(variants: Sequence[WorkVariant], timer: Timer, cache: Cache) -> Sampler:
    """Make a sampler for which a variant's time is the sum of its kernels' times, each multiplied by its calls."""
    launches: dict[tuple[int, int], TimedLaunch] = {}  # by the variant's position, and then the replay's
    calls: dict[tuple[int, int], int] = {}
    for number, variant in enumerate(variants):
        for position, (replay, about_ns, call_count) in enumerate(variant.replays or ()):
            if variant.rebuild and variant.rebuild.replay is replay:
                start = timer.prepare(replay, variant.rebuild.load(timer))
            else:
                start = timer.original(replay)
            launches[number, position] = TimedLaunch(replay, start, about_ns)
            calls[number, position] = call_count
    most_rounds = rounds_per_batch(max(launch.about_ns for launch in launches.values()))

    def sample(rounds: int) -> list[list[int]]:
        rounds = min(rounds, most_rounds)
        with contextlib.ExitStack() as stack:
            for launch in launches.values():
                stack.enter_context(launch.replay.launch.borrowed())
            samples_ns = timer.sample_interleaved(launches, cache, rounds)
        totals_ns = [[0] * rounds for _ in variants]
        for (number, position), times_ns in samples_ns.items():
            for index, time_ns in enumerate(times_ns):
                totals_ns[number][index] += calls[number, position] * time_ns
        return totals_ns

    return sample
