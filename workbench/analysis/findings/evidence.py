"""What the rules know of a kernel, and how much room its measurements leave for a gain."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workbench.analysis.findings.finding import WORTHWHILE, Finding, Limit, is_editable
from workbench.analysis.kernel.derived import INSTRUCTION_ERROR, likely_side
from workbench.analysis.kernel.peaks import Peaks, peaks
from workbench.analysis.kernel.verdict import fills_device, gains
from workbench.model.formatting import format_figure, format_value, join_names
from workbench.model.metrics import METRICS
from workbench.model.profile import Code, DeviceInfo, Kernel, Line

Resource = Literal["memory", "math"]

BUSY = 0.4  # from this share of its peak issue rate, an SM's time follows its instruction count
BUSY_UNTIMED = 0.8  # of the larger lower bound, which the real time exceeds
LINE_NOISE = 0.05  # of the time: lines whose measured shares differ by less cost about the same
UNLIKELY = 0.25  # without times, what is left of a gain on the side that is not the likely limit


def percent(share: float) -> str:
    """Format a share, such as 0.25, as a percentage."""
    return format_value(share, "ratio")


def format_count(number: float, noun: str) -> str:
    """Format a count with its noun, such as `1 block` or `2.10M blocks`."""
    ending = "" if number == 1 else "s"
    return f"{format_value(number, 'count')} {noun}{ending}"


@dataclass(frozen=True)
class KernelEvidence:
    """A kernel with its device and code, as the rules of the findings read it."""

    kernel: Kernel
    device: DeviceInfo
    code: Code | None

    def __getitem__(self, metric: str) -> float:
        """Return a metric's value, or 0 where it is absent, so that no rule fires on it."""
        return self.kernel.value(metric) or 0

    def shown(self, metric: str) -> str:
        """Format a metric's figure for a sentence."""
        return format_figure(self.kernel.metrics.get(metric), METRICS[metric].unit)

    def source(self, line: Line) -> str:
        """Return a line's source text, or "" if it is unknown."""
        return self.code.sources.get(line.file, {}).get(line.number, "") if self.code else ""

    def mentions(self, pattern: str) -> bool:
        """Whether the source has this anywhere outside its comments."""
        texts = (text for source in self.code.sources.values() for text in source.values()) if self.code else ()
        return any(re.search(pattern, text.partition("#")[0]) for text in texts)

    def draws_random(self, line: Line) -> bool:
        """Say whether a line calls Numba's random number generator.

        Numba's generator is inlined into the user's line, and its layout and arithmetic are not theirs to change.
        """
        return "xoroshiro128p" in self.source(line)

    def is_in_wrapper(self, line: Line) -> bool:
        """Say whether a line belongs to the kernel that Numba writes round a ufunc."""
        return not is_editable(line) and self.kernel.name.startswith(("__vectorized_", "__gufunc_"))

    def lines_with(self, pattern: str) -> set[Line]:
        """The lines that have a PTX instruction like this."""
        search = re.compile(pattern).search
        return {item.line for item in self.code.ptx if item.line and search(item.text)} if self.code else set()

    @cached_property
    def lines(self) -> dict[Line, dict[str, float]]:
        """Each line's metrics, with 0 for those that it lacks."""
        return {cost.line: defaultdict(float, cost.metrics) for cost in self.kernel.lines}

    def instructions(self, line: Line) -> float:
        """A line's share of the kernel's instructions."""
        return self.lines[line]["inst_executed"] / self["inst_executed"] if self["inst_executed"] else 0

    @cached_property
    def peaks(self) -> Peaks | None:
        """The device's theoretical peaks, if they are known."""
        return peaks(self.device)

    @property
    def starved(self) -> bool:
        """Whether the grid is too small to fill the GPU."""
        return self.kernel.shape is not None and not fills_device(self.kernel.shape, self.device)

    @property
    def sm_share(self) -> float:
        """The share of the SMs that get a block, or 1 if that is unknown."""
        return self["sm_share"] or 1

    @property
    def time_ns(self) -> float:
        """The time of one call, or 0 if none was measured."""
        return self["time_ns"] or self["total_time_ns"] / self.kernel.calls

    def of_time(self, busy_ns: float) -> float:
        """The share of the time, or of its lower bound, that the SMs in use need for the whole device's `busy_ns`."""
        whole_ns = (self.time_ns * self.sm_share) or max(self["memory_bound_ns"], self["math_bound_ns"])
        return min(1, busy_ns / whole_ns) if whole_ns else 1

    @property
    def issue_share(self) -> float:
        """How busy the busiest of an SM's schedulers and arithmetic units is."""
        return self["compute_busy"] or self.of_time(self["math_bound_ns"] / (1 - INSTRUCTION_ERROR))

    @property
    def dram_bytes(self) -> float:
        """The fewest bytes that cross DRAM.

        A warm L2 may hold all of a small footprint, and a cold one what is written.
        """
        if self["footprint_bytes"] > self.device.l2_bytes:
            return self["footprint_bytes"]
        return 0 if self.kernel.cache == "warm" else self["read_footprint_bytes"]

    def dram_share(self, size_bytes: float) -> float:
        """The share of the time that these bytes need. An imported kernel has only that of the bytes that it moved."""
        if self["dram_busy"]:
            return self["dram_busy"]
        rate = self.device.ceilings.bytes_per_s if self.device.ceilings else self.device.peak_bytes_per_s
        return min(1, size_bytes / rate * 1e9 / self.time_ns) if rate and self.time_ns else 0

    def dram_limit(self, size_bytes: float) -> Limit:
        """Limit a gain to the time left once these bytes have crossed DRAM."""
        share = self.dram_share(size_bytes)
        return Limit(1 - share, f"its bytes need {percent(share)} of the time at DRAM's full speed", is_bound=True)

    def idle_limit(self) -> Limit:
        """Limit the gain from hiding waits to the time in which the SMs issue nothing."""
        busy = self.issue_share if self.time_ns else 0
        return Limit(1 - busy, f"the SMs are already busy ~{percent(busy)} of the time")

    def floors(self, size_bytes: float | None = None) -> Iterator[Limit]:
        """List the limits that hold whatever changes inside the kernel: moving its bytes, and starting its blocks."""
        yield self.dram_limit(self.dram_bytes if size_bytes is None else size_bytes)
        if self["empty_launch_ns"] and self.time_ns:
            share = min(1, self["empty_launch_ns"] / self.time_ns)
            yield Limit(1 - share, f"an empty kernel takes {percent(share)} of the time", is_bound=True)

    def side_limit(self, side: Resource, lines: Iterable[Line] = ()) -> Limit:
        """Limit a gain to what the ablation won by removing all memory or all math.

        Loads of `lines` that math-only had to keep may add memory-only's time.
        """
        ablation, rest = self.kernel.ablation, "math" if side == "memory" else "memory"
        gain = gains(ablation).get(side) if ablation else None
        if ablation and gain is not None:
            kept = {fate.line for fate in ablation.lines if fate.real_loads}
            if kept.isdisjoint(lines):
                return Limit(gain, f"{rest} alone takes {percent(1 - gain)} of the time", is_bound=True)
            alone = ablation.times_ns.get("memory", 0) / ablation.times_ns["whole"]
            if side == "memory" and alone:
                return Limit(
                    min(1, gain + alone), f"memory alone takes only {percent(alone)} of the time", is_bound=True
                )
        # Removing work gains no more than doubling it costs. A repeated load hits the cache, so doubling understates
        # memory, and bounds it only where math is the limit.
        if ablation and side in ablation.doubled and (side == "math" or ablation.verdict == "math"):
            added = ablation.doubled[side]
            return Limit(
                min(1, added), f"doing all its {side} twice adds only {percent(added)} to the time", is_bound=True
            )
        return Limit(1)

    @cached_property
    def time_shares(self) -> dict[Line, float]:
        """Each line's measured share of the time. It is empty if lines were not timed."""
        return {timed.line: timed.share for timed in self.kernel.line_times}

    def line_limit(self, lines: Iterable[Line]) -> Limit:
        """Limit a gain on these lines to the time that was not measured on the others."""
        own = set(lines)
        others = min(1, sum(share for line, share in self.time_shares.items() if line not in own))
        return Limit(1 - others, f"other lines were measured to take {percent(others)} of the time", is_bound=True)

    def costliest(self, lines: Iterable[Line], default: Line) -> Line:
        """Pick the line with the most measured time, if that is clearly more than `default` has."""
        best = max(filter(is_editable, lines), key=lambda line: self.time_shares.get(line, 0), default=default)
        return best if self.time_shares.get(best, 0) > self.time_shares.get(default, 0) + LINE_NOISE else default

    def fewer_instructions(self, share: float, addressing: float = 0) -> Limit:
        """Limit the gain from removing this share of the instructions.

        The part that is `addressing` belongs to both memory and math.
        """
        busy = 1 if self.starved and self.time_ns else self.issue_share
        if busy < (BUSY if self.time_ns else BUSY_UNTIMED):
            own = Limit(share * busy, f"issuing instructions takes only ~{percent(busy)} of the time")
        else:
            own = Limit(share)
        math = self.side_limit("math")
        of_math = Limit(math.share + own.share * addressing, math.reason, math.is_bound and not addressing)
        return min(own, of_math, *self.floors())

    def finding(
        self,
        kind: str,
        title: str,
        evidence: str,
        advice: str,
        line: Line | None,
        most: Limit,
        side: Resource | None = None,
    ) -> Finding:
        """Make a finding that can gain up to `most`, and say so if that is a bound and too little.

        A guess serves only to rank, and rules nothing out. So does any gain without times.
        """
        gain = min(1, max(0, most.share))
        if not self.time_ns:
            if side and (likely := likely_side(self.kernel)) and likely != side:
                gain *= UNLIKELY
                evidence += f" But {likely} is the likely limit, so this may gain little."
        elif most.is_bound and gain < WORTHWHILE:
            return Finding(kind, title, evidence, f"Little to gain: {most.reason}.", line, gain, matters=False)
        # A limit of the whole time says nothing.
        return Finding(kind, title, evidence, advice, line, gain, is_guess=not most.is_bound or gain == 1)


def mention_other_lines(lines: Iterable[Line], first: Line) -> str:
    """A sentence that names the rest of the lines, or nothing."""
    rest = sorted(set(filter(is_editable, lines)) - {first})
    names = [str(line.number) if line.file == first.file else f"{line.file}:{line.number}" for line in rest]
    if not names:
        return ""
    noun = "line" if len(names) == 1 else "lines"
    return f" See also {noun} {join_names(names, 6)}."
