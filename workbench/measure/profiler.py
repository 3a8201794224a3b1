"""One row of a run, and the experiments that fill it in."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.msgpack import encode
from msgspec.structs import replace

from workbench.analysis import statistics
from workbench.analysis.kernel.derived import derived
from workbench.capture.launch import CapturedKernel, Launch
from workbench.measure.experiments.ablation import AblationVariants
from workbench.measure.experiments.access_sites import sites
from workbench.measure.experiments.counting import Counter, Counts, Unaccounted
from workbench.measure.experiments.instructions import executions, listing
from workbench.measure.experiments.line_costs import costs
from workbench.measure.experiments.ncu import read_counters
from workbench.measure.experiments.occupancy import Lifetimes
from workbench.measure.experiments.regions.locating import located
from workbench.measure.experiments.regions.timing import time_region
from workbench.measure.experiments.what_if import try_changes
from workbench.measure.replay import Replay, sources_of
from workbench.measure.timing import Timer
from workbench.model.errors import Unsupported, WorkbenchError, without_folders
from workbench.model.metrics import VARIANT_METRICS
from workbench.model.profile import (
    REPLAY_EXPERIMENTS,
    Cache,
    Change,
    Code,
    DeviceInfo,
    Figure,
    Kernel,
    Lines,
    SampledCall,
    Timing,
)
from workbench.ptx.scrub import without_numbers

NEAR, NEAR_NS = 1.3, 1000  # a replay within this ratio or this distance stands for the traced calls
LIVE_SAMPLES, LIVE_NS = 4, 10e6  # at most, for each kernel in each round
_CACHES: tuple[Cache, ...] = ("cold", "warm")


class KernelProfiler:
    """`kernel` holds the figures so far. An experiment that cannot be made leaves its reason there."""

    def __init__(self, kernel: Kernel, device: DeviceInfo) -> None:
        self.kernel, self.device = kernel, device
        self.captured: CapturedKernel | None = None
        self.subject: Replay | None = None
        self.counts: Counts | None = None
        self._counter: Counter | None = None
        self._lifetimes: Lifetimes | None = None
        self.traced_ns = 0.0  # of a typical call like the one replayed
        self._add({})
        if device.emulated:
            self._lacks("the emulator does not measure time", "trace", "replay", "ablation", "lifetimes")

    def stand_for(self, captured: CapturedKernel, launch: Launch, sampled: SampledCall, typical_ns: float) -> None:
        self.captured = captured
        self.subject, self.traced_ns = Replay(self.captured, launch), typical_ns
        self._change(sampled=sampled)

    def give_up(self, reason: str, *also: str) -> None:
        self.subject = None
        self._lacks(reason, *REPLAY_EXPERIMENTS, *also)

    def code(self) -> dict[str, Code]:
        """The machine code is there once `disassemble` has been called."""
        if not self.captured:
            return {}
        try:
            code = sources_of(self.captured.ptx()).code()
        except Unsupported:
            return {}
        self._change(code=hashlib.sha256(encode([code, self.captured.max_registers])).hexdigest()[:16])
        if self.subject and "inst_executed" in self.kernel.metrics:
            code = replace(code, machine=listing(self.subject))
        if self.captured.has_tables:
            code = replace(code, ptx=without_numbers(code.ptx), machine=without_numbers(code.machine))
        return {str(self.kernel.code): code}

    def prepare(self) -> None:
        """Start the compilers on all that needs no result yet."""
        if self.subject and not self._counter and "counting" not in self.kernel.missing:
            with self._experiment("counting", "disassembly"):
                self._counter = Counter(self.subject, self.subject.program)
                self.subject.sass  # noqa: B018
        if self.subject and not self._lifetimes and "lifetimes" not in self.kernel.missing:
            with self._experiment("lifetimes"):
                self._lifetimes = Lifetimes(self.subject)

    def time(self, timer: Timer) -> None:
        if self.subject and self.subject.follows_stored_pointers:
            self.count()  # it finds out whether they lead to captured memory
        if subject := self.subject:
            with self._experiment("replay", "ablation"):
                starts = {"whole": timer.original(subject)}
                timings = {cache: timer.settle(subject, starts, cache, self.traced_ns)["whole"] for cache in _CACHES}
                self._timed(timings, self._nearer(timings))

    def resample(self, timer: Timer) -> None:
        """Add a few samples, and drop the oldest."""
        subject, cache, timing = self.subject, self.kernel.cache, self.kernel.timing
        if subject and cache and timing:
            rounds = max(1, min(LIVE_SAMPLES, int(LIVE_NS / timing.median_ns)))
            new = timer.sample(subject, {"whole": timer.original(subject)}, cache, rounds, timing.median_ns)["whole"]
            samples_ns = (*timing.samples_ns, *new)[-statistics.KEPT_SAMPLES :]
            self._timed({**self.kernel.timings, cache: statistics.summarise(samples_ns)}, cache)

    def count(self) -> None:
        self.prepare()
        if self.subject and self._counter and not self.counts and "counting" not in self.kernel.missing:
            with self._experiment("counting", "disassembly"):
                self.counts = self._counter.run()
                found = costs(self.counts, self.subject.line_of)
                self._change(lines=found.lines, sites=sites(self.subject, self.counts))
                self._add(found.metrics)

    def disassemble(self) -> None:
        """Add the spills, which ptxas gives, and then the figures that need nvdisasm too."""
        self._change(pending=())
        if (subject := self.subject) and self.counts and (resources := self.kernel.resources):
            with self._experiment("disassembly"):
                rebuilt = subject.rebuilt.result().resources
                if rebuilt.registers == resources.registers:  # the driver does not report spills
                    self._change(resources=replace(resources, spill_bytes=rebuilt.spill_bytes))
                    self._add({})
                executed = list(executions(subject.sass.result(), self.counts))
                found = costs(self.counts, subject.line_of, executed)
                self._change(lines=found.lines)
                self._add(found.metrics)

    def watch_warps(self, timer: Timer) -> None:
        if (
            self.subject
            and self._lifetimes
            and self.kernel.cache
            and (empty_ns := self.kernel.value("empty_launch_ns"))
        ):
            with self._experiment("lifetimes"):
                achieved = self._lifetimes.achieved_occupancy(timer, self.kernel.cache, self.traced_ns, empty_ns)
                self._add({"achieved_occupancy": Figure(achieved, "estimated")})

    def what_if(self, changes: Sequence[Change], timer: Timer | None) -> None:
        """A change that was tried before is tried again."""
        if self.subject and changes:
            with self._experiment("what-if"):
                results = (*self.kernel.what_ifs, *try_changes(self.subject, self.kernel, changes, timer))
                self._change(what_ifs=tuple({result.change: result for result in results}.values()))

    def time_regions(self, asked: Sequence[Lines], timer: Timer | None, marked: bool = True) -> None:
        """Those asked for that are in this kernel's code, and with `marked` those that its source marks."""
        if subject := self.subject:
            with self._experiment("regions"):
                for lines in located(subject, asked, marked):  # a faulty marker leaves those before it
                    found = *self.kernel.regions, time_region(subject, lines, self.kernel, timer)
                    self._change(regions=tuple({item.lines: item for item in found}.values()))

    def ablate(self, timer: Timer) -> None:
        subject, cache, timing = self.subject, self.kernel.cache, self.kernel.timing
        if subject and cache and timing:
            with self._experiment("ablation"):
                experiment = AblationVariants(subject, self.counts or self.kernel.missing["counting"])
                ablation = experiment.time(timer, cache, timing.median_ns)
                self._change(ablation=ablation)
                timed = ((name, ablation.times_ns.get(variant)) for variant, name in VARIANT_METRICS.items())
                self._add({name: Figure(time_ns, "measured") for name, time_ns in timed if time_ns is not None})

    def _nearer(self, timings: Mapping[Cache, Timing]) -> Cache:
        """Where the two hardly differ, cold: then the throughput is a true bound on DRAM traffic."""
        distance = {cache: abs(math.log(timing.median_ns / self.traced_ns)) for cache, timing in timings.items()}
        cache: Cache = "warm" if distance["warm"] < distance["cold"] - 0.01 else "cold"
        if distance[cache] > math.log(NEAR) and abs(timings[cache].median_ns - self.traced_ns) > NEAR_NS:
            ratio = self.traced_ns / timings[cache].median_ns
            note = (
                f"In the program, calls like the one replayed took {ratio:.2g}× as long: "
                "they may have run beside other kernels, or waited for managed memory."
            )
            self._change(notes=(*self.kernel.notes, note))
        return cache

    def _timed(self, timings: dict[Cache, Timing], cache: Cache) -> None:
        self._change(timings=timings, cache=cache)
        self._add({"time_ns": Figure(timings[cache].median_ns, "measured")})

    @contextlib.contextmanager
    def _experiment(self, *names: str) -> Iterator[None]:
        try:
            yield
        except Unaccounted as error:
            self.give_up(str(error))
        except WorkbenchError as error:
            self._lacks(without_folders(str(error)), *names)
            if self.subject:
                self.subject.launch.device.synchronize()  # raises again if the GPU is lost to this process

    def _lacks(self, reason: str, *experiments: str) -> None:
        self._change(missing=dict.fromkeys(experiments, reason) | self.kernel.missing)
        self._change(pending=tuple(name for name in self.kernel.pending if name not in experiments))

    def _add(self, metrics: Mapping[str, Figure]) -> None:
        self._change(metrics={**self.kernel.metrics, **metrics})
        self._change(metrics=self.kernel.metrics | derived(self.kernel, self.device))

    def _change(self, **fields: Any) -> None:
        self.kernel = replace(self.kernel, **fields)

    @staticmethod
    def add_hardware_counters(rows: Sequence["KernelProfiler"]) -> None:
        """One process under `ncu` serves all the rows, since starting it takes seconds."""
        subjects = {row: row.subject for row in rows if row.subject and not row.subject.follows_stored_pointers}
        try:
            if any(row.device.emulated for row in rows):
                raise Unsupported("the emulator has no hardware counters")
            found = dict(zip(subjects, read_counters(list(subjects.values())) if subjects else (), strict=True))
            reason = "it cannot be replayed in another process"
        except Unsupported as error:
            found, reason = {}, str(error)
        for row in rows:
            if counters := found.get(row):
                row._change(stalls=counters.stalls)
                row._add(counters.metrics)
            else:
                row._lacks(reason, "hardware")
