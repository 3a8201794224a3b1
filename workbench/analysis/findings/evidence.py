"""What the rules know of a kernel, and how much room its measurements leave for a gain."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from workbench.analysis.findings.finding import WORTHWHILE, Finding, GainBound
from workbench.analysis.kernel.derived import INSTRUCTION_ERROR, likely_side
from workbench.analysis.kernel.peaks import Peaks, peaks
from workbench.analysis.kernel.verdict import fills_device, gains
from workbench.model.formatting import format_figure, format_value, join_names
from workbench.model.metrics import METRICS
from workbench.model.profile import CUDA_CPP, CUPY, Code, DeviceInfo, Kernel, Line, Variant, is_editable

Resource = Literal["memory", "math"]

BUSY = 0.4  # from this share of its peak issue rate, an SM's time follows its instruction count
BUSY_UNTIMED = 0.8  # of the larger lower bound, which the real time exceeds
MOST_NAMED = 6  # further lines in a finding's evidence
LINE_NOISE = 0.05  # of the time: lines whose measured shares differ by less cost about the same
LEAST_FLOOR = 0.1  # of the time: a smaller part that must stay gives no useful bound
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

    @property
    def is_cpp(self) -> bool:
        """Whether the kernel is written in C++. CuPy's may be in the strings of a Python file."""
        return self.kernel.compiler in (CUDA_CPP, CUPY)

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
        if line not in self.lines or not self["inst_executed"]:
            return 0
        return self.lines[line]["inst_executed"] / self["inst_executed"]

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

    # Bounds. Each holds only for edits that leave its part of the time as it is.

    def dram_bound(self, size_bytes: float | None = None) -> Iterator[GainBound]:
        """Bound a gain by the time that these bytes, or else `dram_bytes`, need to cross DRAM."""
        share = self.dram_share(self.dram_bytes if size_bytes is None else size_bytes)
        yield from _bound_by_floor(share, f"the bytes that must cross DRAM need {percent(share)} of the time")

    def same_grid_bounds(self, size_bytes: float | None = None) -> Iterator[GainBound]:
        """Bound the gain of an edit that keeps the grid: the bytes must still move, and the blocks must start."""
        yield from self.dram_bound(size_bytes)
        if self.time_ns:
            share = min(1, self["empty_launch_ns"] / self.time_ns)
            yield from _bound_by_floor(share, f"an empty kernel takes {percent(share)} of the time")

    def arithmetic_bounds(self) -> Iterator[GainBound]:
        """Bound the gain of cheaper arithmetic on values, which leaves the accesses as they are."""
        yield from self.same_grid_bounds()
        yield from self.variant_bound("memory", "memory alone takes")

    def pattern_bounds(self, lines: Iterable[Line], size_bytes: float | None = None) -> Iterator[GainBound]:
        """Bound the gain of a better pattern for these lines' accesses, which leaves the arithmetic on values.

        The math-only variant also works out the addresses, which such an edit changes, so their share is taken off.
        """
        yield from self.same_grid_bounds(size_bytes)
        if "address_share" in self.kernel.metrics and not self._keeps_loads(lines):
            yield from self.variant_bound("math", "the arithmetic on values alone takes", 1 - self["address_share"])

    def variant_bound(self, variant: Variant, subject: str, kept: float = 1) -> Iterator[GainBound]:
        """Bound a gain by the time of an ablated variant, of which the edit leaves the share `kept`.

        Every variant holds the skeleton, which an edit may speed up too, so the skeleton's time is taken off.
        """
        ablation = self.kernel.ablation
        if not (ablation and gains(ablation) and variant in ablation.times_ns):
            return
        times_ns = ablation.times_ns
        skeleton_ns = max(0, times_ns.get("skeleton", 0) - times_ns.get("empty", 0))
        share = min(1, kept * (times_ns[variant] - skeleton_ns) / times_ns["whole"])
        yield from _bound_by_floor(share, f"{subject} {percent(share)} of the time")

    def _keeps_loads(self, lines: Iterable[Line]) -> bool:
        """Say whether the math-only variant had to keep a load on any of these lines."""
        fates = self.kernel.ablation.lines if self.kernel.ablation else ()
        return not {fate.line for fate in fates if fate.real_loads}.isdisjoint(lines)

    # Estimates. They rank findings and are never shown, since edits often gain much more or much less.

    @property
    def idle_share(self) -> float:
        """The share of the time in which the SMs issue nothing, or 1 without a time."""
        return 1 - self.issue_share if self.time_ns else 1

    def estimate_side(self, side: Resource, lines: Iterable[Line] = ()) -> float:
        """Estimate the share of the time that memory or math costs, from the ablation or from doubling.

        Loads of `lines` that math-only had to keep may add memory-only's time.
        """
        ablation = self.kernel.ablation
        if not ablation:
            return 1
        if (gain := gains(ablation).get(side)) is not None:
            if not self._keeps_loads(lines):
                return gain
            if side == "memory" and "memory" in ablation.times_ns:
                return gain + ablation.times_ns["memory"] / ablation.times_ns["whole"]
        # A repeated load hits the cache, so doubling understates memory unless math is the limit.
        if side == "math" or ablation.verdict == "math":
            return ablation.doubled.get(side, 1)
        return 1

    @cached_property
    def time_shares(self) -> dict[Line, float]:
        """Each line's measured share of the time. It is empty if lines were not timed."""
        return {timed.line: timed.share for timed in self.kernel.line_times}

    def estimate_lines(self, lines: Iterable[Line]) -> float:
        """Estimate these lines' share of the time, as what was not measured on the others."""
        own = set(lines)
        return 1 - sum(share for line, share in self.time_shares.items() if line not in own)

    def costliest(self, lines: Iterable[Line], default: Line) -> Line:
        """Pick the line with the most measured time, if that is clearly more than `default` has."""
        best = max(filter(is_editable, lines), key=lambda line: self.time_shares.get(line, 0), default=default)
        return best if self.time_shares.get(best, 0) > self.time_shares.get(default, 0) + LINE_NOISE else default

    def _rank_lines(self, lines: Iterable[Line]) -> tuple[Line, ...]:
        """Put the costliest lines first, by their measured time and then by their instructions."""
        return tuple(sorted(lines, key=lambda line: (-self.time_shares.get(line, 0), -self.instructions(line), line)))

    def estimate_fewer_instructions(self, share: float, addressing: float = 0) -> float:
        """Estimate the gain from removing this share of the instructions.

        The part that is `addressing` belongs to both memory and math.
        """
        busy = 1 if self.starved and self.time_ns else self.issue_share
        if busy < (BUSY if self.time_ns else BUSY_UNTIMED):
            share *= busy
        of_math = self.estimate_side("math") + share * addressing
        return min(share, of_math, *(bound.share for bound in self.same_grid_bounds()))

    def finding(
        self,
        kind: str,
        title: str,
        evidence: str,
        advice: str,
        line: Line | None,
        estimate: float,
        bounds: Iterable[GainBound] = (),
        side: Resource | None = None,
        among: Iterable[Line] = (),
    ) -> Finding:
        """Make a finding that is ranked by `estimate`, and whose gain is the least of `bounds`.

        `among` has all the lines with this fault, of which `line` is the worst.
        """
        estimate = min(1, max(0, estimate))
        more_lines = self._rank_lines(set(filter(is_editable, among)) - {line})
        if line and more_lines:
            evidence += _mention_lines(more_lines, line.file)
        finding = Finding(kind, title, evidence, advice, line, estimate=estimate, more_lines=more_lines)
        if not self.time_ns:
            if side and (likely := likely_side(self.kernel)) and likely != side:
                evidence += f" But {likely} is the likely limit."
                return replace(finding, evidence=evidence, estimate=estimate * UNLIKELY)
            return finding
        bound = min(bounds, default=None)
        if bound is None:
            return finding
        finding = replace(finding, gain=bound.share, bound_reason=bound.reason, estimate=min(estimate, bound.share))
        if bound.share < WORTHWHILE:
            return replace(finding, matters=False, advice=f"Little to gain as the kernel stands: {bound.reason}.")
        return finding


def _bound_by_floor(share: float, reason: str) -> Iterator[GainBound]:
    """Bound a gain by a share of the time that must stay, unless that is too small to say anything."""
    if share >= LEAST_FLOOR:
        yield GainBound(1 - share, reason)


def _mention_lines(lines: Sequence[Line], file: str) -> str:
    """Say in a sentence that these lines have the fault too. Only files other than `file` are named."""
    named = sorted(lines[:MOST_NAMED])
    files = {line.file for line in named}
    names = [f"{line.file}:{line.number}" if len(files) > 1 else str(line.number) for line in named]
    if len(files) == 1 and file not in files:
        names[-1] += f" of {named[0].file}"
    listed = join_names([*names, *map(str, lines[MOST_NAMED:])], MOST_NAMED)
    return f" Line {listed} does this too." if len(lines) == 1 else f" Lines {listed} do this too."
