"""Times parts of a kernel's work by doing each twice: a line, or all of its loads and stores, atomics or arithmetic."""

import statistics
from collections.abc import Hashable, Mapping, Set
from concurrent.futures import Future
from typing import Generic, NamedTuple, TypeVar

from workbench.analysis.kernel.verdict import fills_device
from workbench.capture.launch import Allocation, allocate_like
from workbench.devices.interface import LoadedKernel
from workbench.measure.counter import Counts
from workbench.measure.experiments.residency import occupancy_register_cap
from workbench.measure.experiments.wgmma_overlap import require_overlap
from workbench.measure.replay import Replay, encode_words
from workbench.measure.timing import Start, Timer
from workbench.model.profile import Cache
from workbench.ptx.flat_kernel import FlatKernel
from workbench.ptx.passes.doubling import double, find_arithmetic, shadowed_buffer
from workbench.ptx.syntax import Instruction

Part = TypeVar("Part", bound=Hashable)

TIMING_NS, MOST_ROUNDS = 0.1e9, 9  # of GPU time for all the variants, beyond their first round
HOT_BYTES = 4096  # a buffer this small stays in the cache, and its cost is that many threads meet at one address
HARMLESS_SPILL_BYTES = 16  # a store and a load of two registers


def find_work(replay: Replay, counts: Counts) -> set[Instruction]:
    """The accesses and arithmetic that the launch executed, and that can be doubled.

    Raises `Unsupported` if it executed something else that takes time, since the shares would then leave that out.
    """
    kernel, executed = replay.program, counts.executed
    kernel.require_modelled(kernel.list_instructions(executed))
    return {item for item in find_arithmetic(kernel) | kernel.accesses.keys() if kernel.block_of[item] in executed}


def split_by_kind(replay: Replay, counts: Counts) -> dict[str, set[Instruction]]:
    """The work that can be doubled, as "memory", "atomics" and "math". A kind that the kernel lacks is left out."""
    kinds: dict[str, set[Instruction]] = {}
    for instruction in find_work(replay, counts):
        access = replay.program.accesses.get(instruction)
        if access is None or access.is_constant_table:
            kind = "math"
        else:
            kind = "atomics" if access.kind == "atomic" else "memory"
        kinds.setdefault(kind, set()).add(instruction)
    return kinds


class AddedTime(NamedTuple, Generic[Part]):
    """The time that each part's copy adds to its placebo's, as a share of the kernel's time."""

    shares: dict[Part, float]
    spilling: set[Part]  # the parts whose copies spill registers, so that their shares are only upper bounds


class _Builds(NamedTuple):
    """A part's variant and its placebo, and those of the two that have more arithmetic than the kernel."""

    doubled: Future[LoadedKernel]
    placebo: Future[LoadedKernel]
    with_more_math: tuple[FlatKernel, ...] = ()


class DoubledWork(Generic[Part]):
    """Starts building a variant for each part at once. `time` gives what each one's copy adds."""

    def __init__(self, replay: Replay, parts: Mapping[Part, Set[Instruction]]) -> None:
        self.replay, self.parts = replay, parts
        self._serial = not fills_device(replay.captured.shape, replay.launch.device.info)
        self._cap = occupancy_register_cap(replay)
        self._plain = replay.build(double(replay.program, set(), self._serial, placebo=True), self._cap)
        self._builds = {part: self._start_builds(chosen, interleaved=False) for part, chosen in parts.items()}

    def _start_builds(self, chosen: Set[Instruction], interleaved: bool) -> _Builds:
        replay, kernel = self.replay, self.replay.program
        variant = double(kernel, chosen, self._serial, False, interleaved)
        doubled = replay.build(variant, self._cap)
        if not chosen - kernel.accesses.keys():
            return _Builds(doubled, self._plain)
        placebo = double(kernel, chosen, self._serial, True, interleaved)
        return _Builds(doubled, replay.build(placebo, self._cap), (variant, placebo))

    def _spills(self, builds: _Builds) -> bool:
        """Whether a variant spills more than the kernel does without any copies."""
        doubled, plain = (build.result().resources.spill_bytes or 0 for build in (builds.doubled, self._plain))
        return doubled > plain + HARMLESS_SPILL_BYTES

    def _avoid_spills(self) -> None:
        """Build the variants that spill again with their arithmetic interleaved, and keep those that then do not."""
        rebuilt = {
            part: self._start_builds(self.parts[part], interleaved=True)
            for part, builds in self._builds.items()
            if builds.with_more_math and self._spills(builds)
        }
        self._builds |= {part: builds for part, builds in rebuilt.items() if not self._spills(builds)}

    def time(self, timer: Timer, cache: Cache, about_ns: float) -> AddedTime[Part]:
        """Time every variant and placebo, interleaved."""
        replay = self.replay
        self._avoid_spills()
        require_overlap(replay, [item for builds in self._builds.values() for item in builds.with_more_math], self._cap)
        shadows, distances = self._make_shadows()
        extra = encode_words(0, *(distance % 2**64 for distance in distances))
        starts: dict[Future[LoadedKernel], Start] = {}
        variants = (item for builds in self._builds.values() for item in (builds.doubled, builds.placebo))
        for build in dict.fromkeys([self._plain, *variants]):
            starts[build] = timer.prepare(replay, build.result(), extra)
        rounds = max(1, min(MOST_ROUNDS, int(TIMING_NS / (2 * about_ns * len(starts)))))
        samples_ns = timer.sample(replay, starts, cache, rounds, about_ns)
        del shadows
        times_ns = {build: statistics.median(samples) for build, samples in samples_ns.items()}
        shares = {
            part: max(0.0, times_ns[builds.doubled] - times_ns[builds.placebo]) / times_ns[self._plain]
            for part, builds in self._builds.items()
        }
        return AddedTime(shares, {part for part, builds in self._builds.items() if self._spills(builds)})

    def _make_shadows(self) -> tuple[list[Allocation], list[int]]:
        """Copy the buffers whose accesses are doubled. Returns the copies, and each buffer's distance to its own.

        If a buffer is tiny or there is no room, the distance is 0: the accesses are repeated at their own addresses.
        """
        launch, kernel = self.replay.launch, self.replay.program
        accesses = (item for chosen in self.parts.values() for item in chosen if item in kernel.accesses)
        needed = {shadowed_buffer(kernel, item) for item in accesses}
        shadows, distances = [], [0] * len(launch.buffers)
        for number, buffer in enumerate(launch.buffers):
            if number in needed and HOT_BYTES < len(buffer) < launch.device.free_bytes() // 2:
                memory, place = allocate_like(launch.device, buffer)
                launch.device.copy(place.start, launch.snapshots[number].address, len(buffer))
                shadows.append(memory)
                distances[number] = place.start - buffer.start
        return shadows, distances
