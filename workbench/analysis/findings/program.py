"""Findings about a whole run. Their gains are shares of its steady time, or else of its running time."""

from collections import Counter
from collections.abc import Iterator

from workbench.analysis.findings.counters import more_traffic
from workbench.analysis.findings.evidence import format_count, percent
from workbench.analysis.findings.finding import Finding
from workbench.analysis.findings.host import host_findings
from workbench.analysis.findings.launch import HOST_LAUNCH_NS
from workbench.analysis.program.wall_time import has_whole_trace, running_ns, timeline_totals
from workbench.model.formatting import format_value, join_names
from workbench.model.profile import Copies, Direction, Run

MANY_CALLS = 20
WAITING = 0.25  # of the GPU's work and its waits together
SHORT_NS = 10_000  # well under what a launch from Python costs
NO_OVERLAP = 0.02  # of the GPU's work
SECOND_STREAM = 0.1  # of the kernels' time; with less on the other streams there is little to overlap
MOST_NAMED = 3

_HOST_COPIES: dict[Direction, str] = {"to_device": "to the device", "to_host": "to the host"}
_FEWER_LAUNCHES = "Do more in each launch: batch the calls, fuse kernels, or move the host's loop into the kernel."


def program_findings(run: Run) -> list[Finding]:
    """List the findings about a whole run.

    With a steady state they name host lines. Without one, copies of host arrays come first, since they also make the
    GPU wait and keep streams apart.
    """
    if run.steady:
        found = host_findings(run)
        # Host arrays may be the cause of time that no line could be charged with.
        if any(finding.line is None for finding in found) and all(finding.kind != "host-arrays" for finding in found):
            found += _find_host_arrays(run)
        return [*found, *_find_serial_streams(run)]
    launches = _find_launch_waits(run) if run.timeline else _find_short_calls(run)
    return [*_find_host_arrays(run), *_find_slow_copies(run), *more_traffic(run), *launches, *_find_serial_streams(run)]


def _format_time(time_ns: float) -> str:
    return format_value(time_ns, "ns")


def _find_host_arrays(run: Run) -> Iterator[Finding]:
    """Find kernels that are given NumPy arrays again and again.

    It goes by name, since each call may have its own launch shape. There is no gain: the host's part is not traced.
    """
    host_calls: Counter[str] = Counter()
    for kernel in run.kernels:
        host_calls[kernel.name] += kernel.host_calls
    if not (names := [name for name, count in host_calls.most_common() if count > 1]):
        return
    rows = [kernel for kernel in run.kernels if kernel.name == names[0]]
    sizes: Counter[str] = Counter()
    for kernel in rows:
        sizes |= Counter(kernel.host_arrays)
    arrays = [f"{name} ({format_value(size, 'bytes')})" for name, size in sizes.most_common()]
    given, calls = host_calls[names[0]], sum(kernel.calls for kernel in rows)
    running = run.unfinished and not has_whole_trace(run)
    how_many = f"{format_count(given, 'call')} so far" if running else f"{given:,} of its {max(given, calls):,} calls"
    which = f": {join_names(arrays, MOST_NAMED)}" if arrays else ""
    evidence = f"{names[0]} was given NumPy arrays in {how_many}{which}."
    if names[1:]:
        evidence += f" So {'were' if names[2:] else 'was'} {join_names(names[1:], MOST_NAMED)}."
    evidence += " Numba copies each to the device before the kernel, and back after it."
    if run.timeline and (split_ns := run.timeline.split_ns) and split_ns.get("copies"):
        copies, kernels = _format_time(split_ns["copies"]), _format_time(run.busy_ns or 0)
        evidence += f" The run's copies took {copies}, and its kernels {kernels}."
    yield Finding(
        "host-arrays",
        f"Host arrays are copied {'on every call' if given >= calls else 'again and again'}",
        evidence,
        "Call cuda.to_device once, pass the device arrays, and call copy_to_host only for the results that you need.",
    )


def _find_slow_copies(run: Run) -> Iterator[Finding]:
    """Find an imported trace that is mostly copies. It cannot show host arrays, only their cost."""
    copies_ns = run.timeline.split_ns.get("copies", 0) if run.timeline and run.imported_from else 0
    if not run.timeline or 2 * copies_ns <= running_ns(run):
        return
    kernels = f"the kernels {_format_time(run.busy_ns or 0)}" if run.kernels else "no kernel ran"
    evidence = f"Copies and fills took {_format_time(copies_ns)}, and {kernels}."
    advice = "Keep data on the device between kernels, copy back only the results, and copy from pinned memory."
    pageable = [
        _describe_copies(copies, way)
        for direction, way in _HOST_COPIES.items()
        if (copies := run.timeline.pageable.get(direction))
    ]
    if pageable:
        evidence += f" The host's memory was pageable in {' and '.join(pageable)}."
        advice = (
            "Use pinned memory (cuda.pinned_array, or cudaMallocHost), which the driver need not stage through a "
            "buffer of its own. Keep data on the device between kernels, and copy back only the results."
        )
    yield Finding("copies", "Copies take most of the time", evidence, advice, gain=copies_ns / running_ns(run))


def _describe_copies(copies: Copies, way: str) -> str:
    """Describe copies, such as `3 copies to the device at 4.00 GB/s`."""
    text = f"{copies.count:,} {'copy' if copies.count == 1 else 'copies'} {way}"
    if copies.bytes and copies.time_ns:
        text += f" at {format_value(copies.bytes / copies.time_ns * 1e9, 'bytes/s')}"
    return text


def _find_launch_waits(run: Run) -> Iterator[Finding]:
    """Find a GPU that often waits for the next launch.

    A short kernel costs nothing extra while it is queued behind others, so this goes by the waits that were seen.
    """
    events = timeline_totals(run)
    if not events or events.waits < MANY_CALLS or events.waits_ns < WAITING * (events.waits_ns + events.work_ns):
        return
    yield Finding(
        "launches",
        "Bound by launches",
        f"The GPU ran out of work before {events.waits:,} of {events.launches:,} launches, and waited "
        f"{_format_time(events.waits_ns / events.waits)} each time, on average. "
        f"It waited {_format_time(events.waits_ns)} in all, and worked for {_format_time(events.work_ns)}.",
        f"{_FEWER_LAUNCHES} Do not synchronize between launches.",
        gain=min(1, events.waits_ns / running_ns(run)),
    )


def _find_short_calls(run: Run) -> Iterator[Finding]:
    """Find many calls that are far shorter than a launch, which is the only evidence without a timeline."""
    timed = [(kernel.calls, time_ns) for kernel in run.kernels if (time_ns := kernel.value("total_time_ns"))]
    short = [(calls, time_ns) for calls, time_ns in timed if time_ns < SHORT_NS * calls]
    calls, time_ns = sum(calls for calls, _ in short), sum(time_ns for _, time_ns in short)
    if calls >= MANY_CALLS and 2 * calls >= sum(calls for calls, _ in timed):
        evidence = (
            f"{format_count(calls, 'call')} take {_format_time(time_ns / calls)} each on average, "
            "and a launch costs the host several microseconds, or tens from Python."
        )
        yield Finding("calls", "Launches cost as much as the kernels", evidence, _FEWER_LAUNCHES)


def _find_serial_streams(run: Run) -> Iterator[Finding]:
    """Find streams that never overlap. Those that overlap copies with kernels are doing their job."""
    events = timeline_totals(run)
    if not events or events.overlap_ns > NO_OVERLAP * events.work_ns:
        return
    if sum(events.streams_ns[1:]) <= SECOND_STREAM * sum(events.streams_ns):
        return
    full_ns = sum(kernel.value("total_time_ns") or 0 for kernel in run.kernels if (kernel.value("waves") or 0) >= 1)
    if 2 * full_ns > sum(events.streams_ns):
        cause = "Most of the time goes to grids that fill the GPU alone."
        advice = "Such kernels gain little from streams. Use streams to overlap copies from pinned memory with them."
    elif sum(events.streams_ns) < HOST_LAUNCH_NS * events.launches and 2 * events.waits > events.launches:
        cause, advice = "Each tends to end before the host has launched the next.", "Batch them into one launch."
    else:
        cause = "Something may make each wait for the one before."
        advice = "Between launches, avoid synchronize, the default stream, NumPy arguments and unpinned copies."
    overlap = f"only {percent(events.overlap_ns / events.work_ns)} of the work" if events.overlap_ns else "nothing"
    yield Finding(
        "streams",
        f"Streams {'hardly' if events.overlap_ns else 'never'} overlap",
        f"Kernels ran on {len(events.streams_ns):,} streams, but {overlap} ran beside other work. {cause}",
        advice,
    )
