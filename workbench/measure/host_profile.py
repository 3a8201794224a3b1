"""Adds to a finished run what the host did: its steady state, costly lines, NVTX ranges and launching lines."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from workbench.devices.gpu.driver_calls import DriverCall
from workbench.measure.host_time import UNKNOWN, HostSamples, HostSite, LineTotals, charge_time, find_by_correlation
from workbench.measure.nvtx_ranges import group_by_range
from workbench.measure.spans import Spans
from workbench.measure.steady_state import find_steady_part
from workbench.measure.trace import Trace
from workbench.model.host import HostLine
from workbench.model.profile import Line, Run
from workbench.model.timeline import EVENT, HOST, Events, pack
from workbench.ptx.scrub import shorten_paths
from workbench.ptx.source_text import host_source

MOST_LINES = 64
MOST_LAUNCH_LINES = 8  # for each kernel
MOST_TRACK_EVENTS = 200_000  # of host lines and of ranges; the shortest are left off the timeline

FileLine = tuple[str, int]


def add_host_profile(
    run: Run,
    trace: Trace,
    samples: HostSamples,
    names: Sequence[str],
    launch_sites: Mapping[int, Sequence[HostSite]],
    tuning: Spans,
) -> tuple[Run, dict[int, tuple[Line, ...]]]:
    """Return the run with the host's figures, and by kernel id the lines that launched it.

    `names` gives each kernel id's name. `launch_sites` holds the lines of its first calls, if hooks saw them. In the
    spans of `tuning`, an auto-tuner was timing kernels.
    """
    assert run.timeline
    timeline, calls = run.timeline, trace.driver_calls()
    launches = calls[calls["call"] == DriverCall.LAUNCH]
    launched_from = _find_launch_lines(trace, samples, launches, launch_sites)
    in_start_up = samples.is_in("start-up")
    start_up = Spans.merge(samples.starts_ns[in_start_up], samples.times_ns[in_start_up])
    steady = None
    totals: dict[FileLine, LineTotals] = {}
    if part := find_steady_part(timeline.chunks, names, start_up, tuning, launch_sites):
        steady, totals = charge_time(timeline.chunks, part, samples, calls, trace.copy_rows())

    kept = sorted(totals, key=lambda key: -_importance(totals[key]))[:MOST_LINES]
    kept = [key for key in kept if _importance(totals[key])]
    wanted: dict[str, set[int]] = defaultdict(set)
    for file, number in (*kept, *(key for keys in launched_from.values() for key in keys)):
        wanted[file].add(number)
    short = shorten_paths(wanted.keys())
    functions = {(site.file, site.line): site.function for site in samples.sites}
    host_lines = tuple(_make_line(short[key[0]], key[1], functions[key], totals[key]) for key in kept)
    ranges, range_events = group_by_range(trace.list_markers(), launches, trace.list_work(), timeline.wall_ns)
    timeline = replace(
        timeline,
        host_chunks=_pack_track(_make_host_track(samples, kept, timeline.wall_ns)),
        range_chunks=_pack_track(range_events),
    )
    sources = {short[file]: host_source(file, numbers) for file, numbers in wanted.items()}
    run = replace(run, timeline=timeline, steady=steady, host_lines=host_lines, host_source=sources, ranges=ranges)
    return run, {
        kernel: tuple(Line(short[file], number) for file, number in keys) for kernel, keys in launched_from.items()
    }


def _importance(totals: LineTotals) -> float:
    """What ranks the lines that are kept. Time outside the steady state counts for little, but names the start-up."""
    times_ns = totals.times_ns
    return times_ns["time_ns"] + times_ns["copy_ns"] + times_ns["outside_ns"] / 100 + len(totals.copies)


def _make_line(file: str, number: int, function: str, totals: LineTotals) -> HostLine:
    times_ns = {"time_ns": 0, "idle_ns": 0, **totals.times_ns}
    times_ns["time_ns"] = max(times_ns["time_ns"], times_ns["idle_ns"])  # which was scaled to the trace's total
    return HostLine(file, number, function, copies=totals.copies, **times_ns)


def _find_launch_lines(
    trace: Trace, samples: HostSamples, launches: Events, known: Mapping[int, Sequence[HostSite]]
) -> dict[int, list[FileLine]]:
    """The lines that launched each kernel: those that hooks saw, or else those sampled inside the launch."""
    sites = {kernel: list(found) for kernel, found in known.items() if any(site.file for site in found)}
    linked = samples.link_calls(launches, use_marks=False)
    launches, linked = launches[linked != UNKNOWN], linked[linked != UNKNOWN]
    votes: dict[int, Counter[HostSite]] = defaultdict(Counter)
    for events, correlations in trace.list_work() if len(launches) else ():
        numbers = find_by_correlation(launches, linked, correlations)
        seen = (numbers != UNKNOWN) & (events["what"] >= 0)
        for kernel, number in zip(events["what"][seen].tolist(), numbers[seen].tolist(), strict=True):
            votes[kernel][samples.sites[number]] += 1
    for kernel in votes.keys() - sites.keys():  # the two clocks can differ by microseconds, so a rare line is dropped
        sites[kernel] = [site for site, count in votes[kernel].items() if count >= votes[kernel].total() / 5]
    return {
        kernel: sorted({(site.file, site.line) for site in found if site.file})[:MOST_LAUNCH_LINES]
        for kernel, found in sites.items()
    }


def _make_host_track(samples: HostSamples, kept: Sequence[FileLine], wall_ns: int) -> Events:
    """An event for each stretch that the host spent on one of the lines that are kept."""
    positions = {key: position for position, key in enumerate(kept)}
    lines = np.array([positions.get((site.file, site.line), -1) for site in samples.sites])[samples.site_numbers]
    firsts = np.flatnonzero(np.diff(lines, prepend=-2))
    events = np.empty(len(firsts), EVENT)
    events["start_ns"] = samples.starts_ns[firsts].clip(max=wall_ns)
    ends_ns = np.append(events["start_ns"][1:], samples.times_ns[-1:]).clip(max=wall_ns)
    events["duration_ns"], events["what"], events["stream"] = ends_ns - events["start_ns"], lines[firsts], HOST
    return events[events["what"] >= 0]


def _pack_track(events: Events) -> tuple[bytes, ...]:
    if len(events) > MOST_TRACK_EVENTS:
        events = events[np.sort(np.argsort(events["duration_ns"])[-MOST_TRACK_EVENTS:])]
    return (pack(events),) if len(events) else ()
