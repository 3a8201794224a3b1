"""Charges a run's steady time to its kernels, and what is left of it to the user's lines on the host."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.program.overlap import shared_ns, split_at_idle
from workbench.devices.gpu.driver_calls import DriverCall
from workbench.measure.spans import Spans, Times
from workbench.measure.steady_state import SteadyPart
from workbench.model.host import HostCall, LineCopies, Steady
from workbench.model.timeline import COPIES, HOST, is_kernel

Numbers = NDArray[np.int32]
Table = NDArray[np.void]

UNKNOWN = 0  # the number of the site that stands for no line
MARK_REACH_NS = 1_000_000  # a mark names the line of the next driver call, if that starts so soon
MARK_LEAD_NS = 5_000  # at least so long passes between a typical mark and its call
GLIMPSE_NS = 1000  # the stretch of the trace that a sample sees
READING_NS = 300_000  # a call that goes on for so long has outlasted the reading of a stack
AGREEMENT = 0.9  # of the copies whose line was seen must agree, for their likes to be given that line too


class HostSite(NamedTuple):
    """A line of the user's code, and the kind of library call that it was in."""

    file: str
    line: int
    function: str
    call: HostCall


@dataclass(frozen=True)
class Sightings:
    """Where the working thread was at some moments, which count from the start of the run."""

    times_ns: Times
    site_numbers: Numbers
    threads: NDArray[np.uint32]

    def find_calls(self, calls: Table) -> NDArray[np.intp]:
        """For each, the position of the driver call that its thread was in, or -1. `calls` are in order."""
        if not len(calls):
            return np.full(len(self.times_ns), -1)
        latest = (np.searchsorted(calls["start_ns"], self.times_ns, side="right") - 1).clip(0)
        found = calls[latest]
        inside = (found["start_ns"] <= self.times_ns) & (self.times_ns <= found["end_ns"])
        return np.where(inside & (found["thread"] == self.threads), latest, -1)


@dataclass(frozen=True)
class HostSamples(Sightings):
    """The samples, each of which stands for the time since the one before, and what ties driver calls to lines."""

    sites: Sequence[HostSite]
    stacks: Sightings  # made with the GIL held, so that a thread in a driver call could not leave its line
    are_exact: NDArray[np.bool_]  # for each of those, whether it was read before the thread could take the GIL back
    mark_times_ns: Times
    mark_sites: Numbers

    @property
    def starts_ns(self) -> Times:
        """The start of the time that each sample stands for."""
        return np.concatenate([[0], self.times_ns[:-1]])[: len(self.times_ns)].astype(np.int64)

    @property
    def seen_from_ns(self) -> Times:
        """The start of the moment that each sample saw."""
        return self.times_ns - GLIMPSE_NS

    def is_in(self, call: HostCall) -> NDArray[np.bool_]:
        """Mark the samples that were taken inside one kind of library call."""
        return np.array([site.call == call for site in self.sites])[self.site_numbers]

    def link_calls(self, calls: Table, use_marks: bool = True) -> Numbers:
        """The site from which each driver call was made, where a stack or a mark shows it."""
        sites = np.full(len(calls), UNKNOWN, np.int32)
        positions = self.stacks.find_calls(calls)
        is_sure = positions >= 0
        is_sure[is_sure] = self.are_exact[is_sure] | (
            calls["end_ns"][positions[is_sure]] > self.stacks.times_ns[is_sure] + READING_NS
        )
        sites[positions[is_sure]] = self.stacks.site_numbers[is_sure]
        if not use_marks:
            return sites
        mark_times_ns = self.mark_times_ns - _estimate_mark_lag(self.mark_times_ns, calls["start_ns"])
        following = np.searchsorted(calls["start_ns"], mark_times_ns)
        marked = np.flatnonzero(following < len(calls))
        marked = marked[calls["start_ns"][following[marked]] - mark_times_ns[marked] < MARK_REACH_NS]
        sites[following[marked]] = self.mark_sites[marked]
        return sites


def _estimate_mark_lag(marks_ns: Times, starts_ns: Times) -> int:
    """Estimate by how much marks must be moved back to come before their calls, since CUPTI's clock may be behind."""
    if not (len(marks_ns) and len(starts_ns)):
        return 0
    after = np.searchsorted(starts_ns, marks_ns)
    lags_ns = marks_ns - starts_ns[np.stack([after - 1, after]).clip(0, len(starts_ns) - 1)]
    nearest_ns = np.take_along_axis(lags_ns, np.abs(lags_ns).argmin(axis=0)[np.newaxis], axis=0)[0]
    nearest_ns = nearest_ns[np.abs(nearest_ns) < MARK_REACH_NS]
    return max(0, int(np.median(nearest_ns)) + MARK_LEAD_NS) if len(nearest_ns) else 0


@dataclass
class LineTotals:
    """A host line's times, by the names of `HostLine`'s fields, and its copies."""

    times_ns: Counter[str] = field(default_factory=Counter)
    copies: dict[str, LineCopies] = field(default_factory=dict)


class _GpuUse(NamedTuple):
    """What the GPU did in the steady state, and during each sample and copy."""

    steady: Steady
    kernel_share: NDArray[np.float64]  # for each sample, of the time that it saw
    work_share: NDArray[np.float64]  # likewise, of kernels and copies
    exposed_ns: Times  # for each copy, its steady time in which no kernel ran


def charge_time(
    chunks: Sequence[bytes], part: SteadyPart, samples: HostSamples, calls: Table, copies: Table
) -> tuple[Steady, dict[tuple[str, int], LineTotals]]:
    """The steady state, and each host line's part in it by file and line. `copies` are in order of their start."""
    use = _measure_gpu_use(chunks, part, samples, copies)
    weights_ns = part.spans.covered_ns(samples.starts_ns, samples.times_ns)
    copy_sites = _link_copies(samples, calls, copies)
    idle_ns = _scale(weights_ns * (1 - use.work_share), use.steady.idle_ns)
    # A copy whose line was not seen is charged to the line that the host was on meanwhile.
    unlinked_ns = int(use.exposed_ns[copy_sites == UNKNOWN].sum())
    copying_ns = _scale(weights_ns * (use.work_share - use.kernel_share), unlinked_ns)

    positions = samples.find_calls(calls)
    in_driver = np.append(calls["call"], DriverCall.NONE)[positions]
    in_allocation = (in_driver == DriverCall.ALLOCATION) | samples.is_in("allocation")
    in_transfer = ~in_allocation & ((in_driver == DriverCall.COPY) | samples.is_in("copy"))
    in_launch = ~in_allocation & ~in_transfer & ((in_driver == DriverCall.LAUNCH) | samples.is_in("launch"))
    is_blocked = np.isin(in_driver, (DriverCall.COPY, DriverCall.SYNCHRONIZE, DriverCall.ALLOCATION))
    columns = {
        "samples": weights_ns > 0,
        "time_ns": weights_ns,
        "idle_ns": idle_ns,
        "copy_ns": copying_ns,
        "waiting_ns": np.where(is_blocked, weights_ns * use.kernel_share, 0),
        "allocation_ns": np.where(in_allocation, idle_ns, 0),
        "transfer_ns": np.where(in_transfer, idle_ns, 0),
        "launch_ns": np.where(in_launch, idle_ns, 0),
        "loader_ns": np.where(samples.is_in("loader"), idle_ns, 0),
        "outside_ns": samples.times_ns - samples.starts_ns - weights_ns,
    }
    lines: dict[tuple[str, int], LineTotals] = defaultdict(LineTotals)
    for name, values_ns in columns.items():
        for site, total_ns in zip(samples.sites, np.bincount(samples.site_numbers, values_ns), strict=False):
            lines[site.file, site.line].times_ns[name] += int(total_ns)
    is_steady = part.spans.covered_ns(copies["start_ns"], copies["start_ns"] + 1) > 0
    for number in np.unique(copy_sites[is_steady & (copy_sites != UNKNOWN)]):
        site, own = samples.sites[number], copy_sites == number
        lines[site.file, site.line].times_ns["copy_ns"] += int(use.exposed_ns[own].sum())
        _add_copies(lines[site.file, site.line].copies, copies[own & is_steady])
    lines.pop(("", 0), None)
    return use.steady, lines


def _measure_gpu_use(chunks: Sequence[bytes], part: SteadyPart, samples: HostSamples, copies: Table) -> _GpuUse:
    """Go through the timeline once. Measuring on a clock that runs only in the steady part cuts events to that part."""
    clock = part.spans.elapsed_ns
    kernels_ns: Counter[str] = Counter()
    in_kernels_ns, in_work_ns = np.zeros((2, len(samples.times_ns)), np.int64)
    copy_starts, copy_ends = clock(copies["start_ns"]), clock(copies["end_ns"])
    exposed_ns, busy_ns, work_ns = copy_ends - copy_starts, 0, 0
    for events in split_at_idle(chunks):
        events = events.compress(events["stream"] != HOST)
        if not len(events):
            continue
        starts, ends, kernel = events["start_ns"], events["start_ns"] + events["duration_ns"], is_kernel(events["what"])
        in_kernels_ns += Spans.merge(starts[kernel], ends[kernel]).covered_ns(samples.seen_from_ns, samples.times_ns)
        in_work_ns += Spans.merge(starts, ends).covered_ns(samples.seen_from_ns, samples.times_ns)
        here = slice(*np.searchsorted(copies["start_ns"], [starts[0], starts[-1] + 1]))
        starts, ends = clock(starts), clock(ends)
        running = Spans.merge(starts[kernel], ends[kernel])
        exposed_ns[here] -= running.covered_ns(copy_starts[here], copy_ends[here])
        busy_ns, work_ns = busy_ns + running.total_ns, work_ns + Spans.merge(starts, ends).total_ns
        if kernel.any():
            parts_ns = shared_ns(starts[kernel], (ends - starts)[kernel])
            totals_ns = np.bincount(events["what"][kernel].clip(-1) + 1, parts_ns)
            kernels_ns.update({str(at - 1) if at else "": int(totals_ns[at]) for at in np.flatnonzero(totals_ns)})
    copies_ns = work_ns - busy_ns
    if exposed_ns.sum() > copies_ns:  # copies that overlap one another share their time
        exposed_ns = (exposed_ns * (copies_ns / exposed_ns.sum())).astype(np.int64)
    steady = Steady(
        start_ns=int(part.spans.starts_ns[0]),
        end_ns=int(part.spans.ends_ns[-1]),
        time_ns=part.spans.total_ns,
        kernels_ns=dict(kernels_ns),
        copies_ns=copies_ns,
        idle_ns=part.spans.total_ns - work_ns,
        steps=len(part.steps_ns),
        step_samples_ns=part.samples_ns,
        loop_steps=part.loop_steps,
        slow_steps=part.count_slow_steps(),
    )
    return _GpuUse(steady, in_kernels_ns / GLIMPSE_NS, in_work_ns / GLIMPSE_NS, exposed_ns)


def _scale(parts_ns: NDArray[np.float64], total_ns: int) -> NDArray[np.float64]:
    """Scale sampled times so that they add up to what the trace measured.

    Where few samples saw that kind of time, they cannot say whose it all is, so they are at most doubled.
    """
    if not parts_ns.any():
        return parts_ns
    scaled: NDArray[np.float64] = parts_ns * min(2.0, total_ns / parts_ns.sum())
    return scaled


def _link_copies(samples: HostSamples, calls: Table, copies: Table) -> Numbers:
    """The site that started each copy. One that was not seen takes that of its likes: same size, same work before."""
    calls = calls[calls["call"] == DriverCall.COPY]
    sites = find_by_correlation(calls, samples.link_calls(calls), copies["correlation"])
    if (sites == UNKNOWN).all() or (sites != UNKNOWN).all():
        return sites
    _, likes = np.unique(copies["bytes"] * 1_000_003 + copies["after"] * 7 + copies["what"], return_inverse=True)
    line_numbers: dict[tuple[str, int], int] = {}
    first_of_line = np.array([line_numbers.setdefault(site[:2], at) for at, site in enumerate(samples.sites)])
    seen = sites != UNKNOWN
    votes = Counter(zip(likes[seen].tolist(), first_of_line[sites[seen]].tolist(), strict=True))
    totals, chosen = np.bincount(likes[seen]), np.full(likes.max() + 1, UNKNOWN, np.int32)
    for (like, site), count in votes.items():
        if count >= AGREEMENT * totals[like]:
            chosen[like] = site
    return np.where(seen, sites, chosen[likes])


def find_by_correlation(calls: Table, values: Numbers, correlations: NDArray[np.uint32], absent: int = 0) -> Numbers:
    """For each piece of GPU work, the value that goes with the driver call that queued it."""
    if not len(calls):
        return np.full(len(correlations), absent, np.int32)
    order = np.argsort(calls["correlation"], kind="stable")
    found = order[np.searchsorted(calls["correlation"][order], correlations).clip(max=len(calls) - 1)]
    return np.where(calls["correlation"][found] == correlations, values[found], absent).astype(np.int32)


def _add_copies(totals: dict[str, LineCopies], copies: Table) -> None:
    """Add copies to a line's totals for each direction."""
    for direction, activity in COPIES.items():
        if len(some := copies[copies["what"] == activity]):
            before = totals.get(direction, LineCopies(0, 0, 0))
            totals[direction] = LineCopies(
                before.count + len(some),
                before.bytes + int(some["bytes"].sum()),
                before.time_ns + int((some["end_ns"] - some["start_ns"]).sum()),
                before.pageable_bytes + int(some["bytes"][some["pageable"]].sum()),
            )
