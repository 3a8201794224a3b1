"""Findings about the user's lines on the host. A gain is the share of the steady time in which no kernel ran."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from workbench.analysis.findings.finding import Finding
from workbench.analysis.findings.host_advice import LibraryWords, advise_on_host_work, find_library
from workbench.analysis.program.steady import format_steady_time
from workbench.model.formatting import format_value, join_names
from workbench.model.host import HostLine, Steady
from workbench.model.profile import Kernel, Line, Run

LEAST_SHARE = 0.02  # of the steady time: anything smaller is not worth listing
LEAST_SAMPLES = 5  # with fewer, a line's time is uncertain by about half
LEAST_UNCLAIMED = 0.1  # of the steady time
SHORT_RUN_NS = 200_000_000  # of steady time, which gives a few dozen samples
DISPATCH_NS = 200_000  # so much Python for each launch is the library preparing it, not work of the user's
GPU_BOUND = 0.8  # of the steady time in kernels
SMALL_READ_BYTES = 2**16  # a copy this small costs its synchronisation, not its bytes

_EXPLICIT_COPY = re.compile(r"to_device\(|copy_to_host\(|\.(to|cuda|cpu|get|set|copy_)\(|\b(asarray|asnumpy|tensor)\(")
_SCALAR_READ = re.compile(r"\.(item|tolist)\(")
_DIRECTIONS = {"to_device": "to the device", "to_host": "to the host", "on_device": "on the device"}


@dataclass(frozen=True)
class _LineEvidence:
    """A host line, with what its finding needs to know of the run."""

    host: HostLine
    run: Run
    steady: Steady

    @property
    def line(self) -> Line:
        """Where it is."""
        return Line(self.host.file, self.host.line)

    @property
    def source(self) -> str:
        """Its text, or "" if that is unknown."""
        return self.run.host_source.get(self.host.file, {}).get(self.host.line, "").strip()

    @property
    def code(self) -> str:
        """Its text without any comment."""
        return self.source.partition("#")[0]

    @cached_property
    def library(self) -> LibraryWords:
        """The library in whose words to advise."""
        return find_library(self.code, self.run)

    @cached_property
    def kernels(self) -> list[Kernel]:
        """The kernels that it launched."""
        line = self.line
        return [kernel for kernel in self.run.kernels if line in kernel.launched_from]

    @property
    def has_enough_samples(self) -> bool:
        """Whether its sampled times can be claimed. A line with no samples at all has only traced times."""
        return not 0 < self.host.samples < LEAST_SAMPLES

    @cached_property
    def parts_ns(self) -> dict[str, int]:
        """Its cost, by what the time went on. Of a line with too few samples, only traced copies count."""
        host = self.host
        if not self.has_enough_samples:
            return {"copy": host.copy_ns if host.copies else 0}
        in_calls = {"allocation": host.allocation_ns, "launch": host.launch_ns, "loader": host.loader_ns}
        python_ns = max(host.idle_ns - host.transfer_ns - sum(in_calls.values()), 0)
        if python_ns <= DISPATCH_NS * (host.left_out_calls + sum(kernel.calls for kernel in self.kernels)):
            in_calls["launch"] += python_ns
            python_ns = 0
        if host.loader_ns > python_ns + host.transfer_ns:  # a loader's own copies are part of its cost
            return {"loader": host.cost_ns}
        return {"python": python_ns, "copy": host.copy_ns + host.transfer_ns, **in_calls}

    @property
    def cost_ns(self) -> int:
        """The steady time that can be claimed for it."""
        return min(sum(self.parts_ns.values()), self.host.cost_ns, self.steady.time_ns)

    @property
    def cost(self) -> str:
        """Its cost for a sentence, marked as an estimate."""
        return "~" + format_steady_time(self.cost_ns, self.steady)

    @property
    def only_waits(self) -> bool:
        """Whether the GPU is the limit, and this line mostly waits for it."""
        is_gpu_bound = sum(self.steady.kernels_ns.values()) >= GPU_BOUND * self.steady.time_ns
        return is_gpu_bound and self.host.waiting_ns > self.cost_ns and self.host.copy_ns < self.host.idle_ns

    @property
    def passes_host_arrays(self) -> bool:
        """Whether it gives NumPy arrays to a kernel or a ufunc, which then copies them."""
        if any(kernel.host_calls > 1 for kernel in self.kernels) and self.host.copies:
            return True
        launches = bool(self.kernels or self.host.left_out_calls) or self.host.launch_ns > self.host.idle_ns / 10
        return launches and "to_device" in self.host.copies and not _EXPLICIT_COPY.search(self.code)

    @property
    def reads_little(self) -> bool:
        """Whether it fetches a few values from the device, and copies nothing else."""
        if not self.host.copies:
            return bool(_SCALAR_READ.search(self.code)) and bool(self.host.waiting_ns or self.host.transfer_ns)
        read = self.host.copies.get("to_host")
        return len(self.host.copies) == 1 and read is not None and read.bytes <= SMALL_READ_BYTES * read.count

    def describe_copies(self) -> str:
        """Say what it copies, as in `10.5 MB to the host`: in each step, or in all if there are no steps."""
        steps = self.steady.steps or 1
        moved = [
            f"{format_value(round(copies.bytes / steps), 'bytes')} {_DIRECTIONS[direction]}"
            for direction, copies in self.host.copies.items()
        ]
        return " and ".join(moved) or "data"

    def how_often(self, count: int) -> str:
        """Give the ending of a title for something that happened `count` times."""
        if not self.steady.steps:
            return ""
        return " in every step" if count >= 0.9 * self.steady.steps else " in the loop"

    def finding(self, kind: str, title: str, evidence: str, advice: str) -> Finding:
        """Make the line's finding."""
        gain = self.cost_ns / self.steady.time_ns
        return Finding(kind, title, evidence, advice, self.line, gain, source=self.source)


def host_findings(run: Run) -> list[Finding]:
    """List the host lines that keep the GPU from running kernels, and any such time that no one line explains."""
    if not (steady := run.steady):
        return []
    lines = [_LineEvidence(host, run, steady) for host in run.host_lines]
    listed = [case for case in lines if case.cost_ns >= LEAST_SHARE * steady.time_ns]
    found = [_explain_line(case) for case in listed if not case.only_waits]
    found += _find_unclaimed(run, steady, listed)
    return sorted(found, key=lambda finding: -(finding.gain or 0))


def _explain_line(case: _LineEvidence) -> Finding:
    """Make one finding for a line, from what most of its cost went on."""
    host = case.host
    largest = max(case.parts_ns, key=case.parts_ns.__getitem__)
    if largest == "loader":
        evidence = f"The GPU waits {case.cost} for the next batch."
        advice = "Give the DataLoader more num_workers and pin_memory=True, or prepare the data beforehand."
        return case.finding("loader", "A slow data loader", evidence, advice)
    if case.passes_host_arrays and 2 * case.parts_ns.get("python", 0) < case.cost_ns:
        return _explain_host_arrays(case)
    if largest == "allocation":
        evidence = f"The GPU waits {case.cost} while memory is allocated and freed."
        title = "An allocation in the loop" if case.steady.steps else "Allocations while the GPU waits"
        return case.finding("allocation", title, evidence, case.library.allocation)
    if largest == "launch":
        evidence = f"The GPU waits {case.cost} while the host launches kernels."
        return case.finding("launches", "Launch overhead", evidence, case.library.launches)
    if case.reads_little or (host.waiting_ns > case.cost_ns / 2 and not host.copies):
        return _explain_synchronisation(case)
    if largest == "copy":
        return _explain_copy(case)
    if "to_host" in host.copies:
        evidence = f"It copies {case.describe_copies()} and works on that, while the GPU waits {case.cost}."
        advice = "Compute it on the GPU and copy only the result, or do it less often."
        return case.finding("synchronising-read", "A synchronising read, then host work", evidence, advice)
    evidence = f"The GPU waits {case.cost} for this line."
    return case.finding("host-work", "Host work while the GPU waits", evidence, advise_on_host_work(case.code))


def _explain_host_arrays(case: _LineEvidence) -> Finding:
    """Explain a launch that copies its NumPy arguments."""
    sizes: Counter[str] = Counter()
    for kernel in case.kernels:
        sizes |= Counter(kernel.host_arrays)
    arrays = f" ({join_names((name for name, _ in sizes.most_common()), 3)})" if sizes else ""
    evidence = f"Copying its arguments{arrays} costs {case.cost}, and moves {case.describe_copies()}."
    return case.finding("host-arrays", "NumPy arrays given to a kernel", evidence, case.library.host_arrays)


def _explain_synchronisation(case: _LineEvidence) -> Finding:
    """Explain a line that empties the GPU's queue: a read of a few values, or a plain wait."""
    evidence = f"It waits for all queued kernels, and the GPU then idles {case.cost}."
    if "synchronize" in case.code:
        advice = "Synchronise once, after the loop, so that the host can queue kernels ahead."
        return case.finding("synchronisation", "A wait that empties the GPU's queue", evidence, advice)
    advice = "Keep the value on the device, and read it after the loop or only every few steps."
    return case.finding("synchronising-read", "A synchronising read", evidence, advice)


def _explain_copy(case: _LineEvidence) -> Finding:
    """Explain a line whose cost is its copies."""
    copies = case.host.copies.values()
    often = case.how_often(sum(each.count for each in copies))
    evidence = f"Copying {case.describe_copies()} costs {case.cost}."
    if re.search(r"\bnp\.(zeros|ones|full)\w*\(", case.code):
        remedy = "Allocate it on the device once, and fill it there with a kernel."
        return case.finding("copies", f"A constant array is copied{often}", evidence, remedy)
    remedy = "Keep the data on the device, or copy less of it or less often."
    if 2 * sum(each.pageable_bytes for each in copies) > sum(each.bytes for each in copies):
        remedy += f" What must move is faster through {case.library.pinned}."
        return case.finding("pageable-copies", f"A pageable copy{often}", evidence, remedy)
    remedy += " What must move can overlap kernels, on another stream."
    return case.finding("copies", f"A copy{often}", evidence, remedy)


def _find_unclaimed(run: Run, steady: Steady, listed: list[_LineEvidence]) -> Iterator[Finding]:
    """Find idle and copying time that is spread over small lines, or that too few samples saw."""
    claimed = [case.host for case in listed if case.has_enough_samples]
    idle_ns = steady.idle_ns - sum(host.idle_ns for host in claimed)
    if idle_ns >= LEAST_UNCLAIMED * steady.time_ns:
        rest = [host for host in run.host_lines if host not in claimed]
        evidence = f"The GPU waits {format_steady_time(idle_ns, steady)}"
        title, kind = "The GPU waits, on no one line", "idle"
        if steady.time_ns < SHORT_RUN_NS:
            evidence += ", but the run is too short for samples to show where."
            advice = "Run more steps, for a second or so, to see the lines."
        elif 2 * sum(host.launch_ns for host in rest) > idle_ns:
            title, kind = "Launch overhead, over many lines", "launches"
            evidence += ", mostly while the host launches kernels."
            advice = find_library("", run).launches
        else:
            evidence += ", in pieces that are too small to list or outside your own code."
            advice = "Give the GPU more work in each step. --lines lists the host's lines."
        yield Finding(kind, title, evidence, advice, gain=idle_ns / steady.time_ns)
    copies_ns = steady.copies_ns - sum(case.host.copy_ns for case in listed)
    if copies_ns >= LEAST_UNCLAIMED * steady.time_ns:
        evidence = f"They take {format_steady_time(copies_ns, steady)}, in which no kernel runs."
        advice = "Keep data on the device between kernels, and copy back only the results."
        yield Finding("copies", "Copies, on no one line", evidence, advice, gain=copies_ns / steady.time_ns)
