"""What must hold of a profile beyond its types, so that whatever reads one can rely on it."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, get_args

from msgspec import Struct
from msgspec.structs import astuple

from workbench.model.changes import LEAST_REGISTERS, MOST_REGISTERS
from workbench.model.errors import WorkbenchError
from workbench.model.host import Steady
from workbench.model.metrics import METRICS
from workbench.model.profile import (
    MOST_EVENTS,
    WARP_SIZE,
    Direction,
    Kernel,
    Profile,
    ResultRef,
    Run,
    Search,
    Site,
    Timeline,
    WhatIf,
)

if TYPE_CHECKING:
    from workbench.model.timeline import Events

# Far above any real figure, yet small enough that products of a few of them stay finite.
LARGEST = 1e30
ROUNDING = 0.01  # by which shares may add up to more than 1
WIDEST_BYTES = 32  # of one lane's access
FARTHEST_BYTES = WARP_SIZE * 256  # gaps are closed up, so each lane adds at most two rows of banks

_UNCHECKED = {"params", "choices", "problem", "space", "software"}  # a study's values may be any numbers
_UNCHECKED |= {"index", "offset_bytes", "length"}  # and so may those of a bug


def find_problems(profile: Profile) -> Iterator[str]:
    """List each way in which a profile contradicts itself."""
    if len({run.id for run in profile.runs}) < len(profile.runs):
        yield "two runs have the same id"
    for run in profile.runs:
        for problem in _run_problems(run, profile):
            yield f"run {run.name}: {problem}"
    refs = {ResultRef(run.id) for run in profile.runs}
    refs |= {ResultRef(run.id, kernel.id) for run in profile.runs for kernel in run.kernels}
    for timing in profile.interleaved:
        yield from _number_problems(timing, "interleaved")
        sizes = {len(timing.refs), len(timing.agreements) + 1, len(timing.samples_ns or timing.refs)}
        if len(sizes) > 1 or not refs.issuperset(timing.refs) or not all(map(_are_times, timing.samples_ns)):
            yield "a comparison does not match the runs"
    for search in profile.searches:
        yield from _search_problems(search)


def _are_times(samples_ns: tuple[int, ...]) -> bool:
    return min(samples_ns, default=0) >= 1


def _search_problems(search: Search) -> Iterator[str]:
    yield from _number_problems(search, "search")
    sizes = [*map(len, search.space.values())]
    if not all(sizes) or not all(_are_times(trial.samples_ns) and trial.time_ns for trial in search.finalists):
        yield "a search has an option without values, or a finalist without times"
    for trial in (*search.trials, *search.finalists):
        if len(trial.point) != len(sizes) or any(at >= size for at, size in zip(trial.point, sizes, strict=True)):
            yield "a search has a configuration outside its space"
        if bool(trial.time_ns) != (trial.outcome in ("timed", "dropped")):
            yield "a search has a time that does not fit its outcome"


def _run_problems(run: Run, profile: Profile) -> Iterator[str]:
    yield from _number_problems(run, "run")
    try:
        if run.date or not run.imported_from:
            datetime.fromisoformat(run.date)
    except ValueError:
        yield "its date is not in ISO 8601"
    if run.device.sm_count < 1 and not run.imported_from:
        yield "its device has no SMs"
    if run.device.ceilings and not all(astuple(run.device.ceilings)):
        yield "its device has a measured ceiling of 0"
    if run.timeline:
        yield from _timeline_problems(run.timeline, {kernel.id for kernel in run.kernels})
    yield from _host_problems(run)
    if not all(run.choices.values()):
        yield "a parameter has no values"
    if len({kernel.id for kernel in run.kernels}) < len(run.kernels):
        yield "two kernels have the same id"
    for kernel in run.kernels:
        for problem in _kernel_problems(kernel, profile):
            yield f"kernel {kernel.name} {problem}"


def _steady_problems(steady: Steady) -> Iterator[str]:
    if steady.time_ns < 1 or steady.end_ns < steady.start_ns:
        yield "its steady state takes no time"
    if max(steady.idle_ns, steady.copies_ns, *steady.kernels_ns.values()) > steady.time_ns:
        yield "its steady state has a part that is longer than the whole"
    if not _are_times(steady.step_samples_ns or (1,)):
        yield "its steady state has a step that takes no time"


def _host_problems(run: Run) -> Iterator[str]:
    """Check the steady state, the host lines and the NVTX ranges, and whatever refers to them."""
    for steady in filter(None, (run.steady, *run.reruns)):
        yield from _steady_problems(steady)
    if len({(host.file, host.line) for host in run.host_lines}) < len(run.host_lines):
        yield "it lists a host line twice"
    for host in run.host_lines:
        if host.file not in run.host_source:
            yield "it has a host line in a file that it does not hold"
        for direction, copies in host.copies.items():
            if direction not in get_args(Direction) or copies.count < 1 or copies.pageable_bytes > copies.bytes:
                yield "it has a host line whose copies do not add up"
    for position, nvtx in enumerate(run.ranges):
        if nvtx.parent is not None and nvtx.parent >= position:
            yield "it has an NVTX range that does not come after its parent"
        if nvtx.count < 1 or nvtx.kernels_ns.keys() != nvtx.kernel_calls.keys() or 0 in nvtx.kernel_calls.values():
            yield "it has an NVTX range whose counts do not add up"
    if run.timeline:
        yield from _track_problems(run.timeline.host_chunks, len(run.host_lines), run.timeline.wall_ns, "host lines")
        yield from _track_problems(run.timeline.range_chunks, len(run.ranges), run.timeline.wall_ns, "NVTX ranges")


def _track_problems(chunks: tuple[bytes, ...], count: int, wall_ns: int, name: str) -> Iterator[str]:
    """Check a track of the timeline whose events refer to one of `count` host lines or ranges."""
    if not chunks:
        return
    from workbench.model.timeline import HOST, unpack

    try:
        events = unpack(chunks)
    except WorkbenchError as error:
        yield str(error)
        return
    if _has_event_outside(events, wall_ns):
        yield f"its track of {name} has an event outside the run"
    what, streams = events["what"], events["stream"]
    if ((what < 0) | (what >= count) | (streams < HOST) | (streams > count)).any():
        yield f"its track of {name} has an event of none of them"


def _has_event_outside(events: "Events", wall_ns: int) -> bool:
    """Say whether any event starts before the run or ends after it."""
    starts_ns, durations_ns = events["start_ns"], events["duration_ns"]
    return bool(((starts_ns < 0) | (durations_ns < 0) | (durations_ns > min(wall_ns, 2**62) - starts_ns)).any())


def _kernel_problems(kernel: Kernel, profile: Profile) -> Iterator[str]:
    if kernel.calls < 1:
        yield "has no calls"
    if kernel.pending and not kernel.compiler:
        yield "has pending experiments, though its launches were not captured"
    if len(set(kernel.pending)) < len(kernel.pending) or "" in kernel.pending:
        yield "has a pending experiment that is listed twice or has no name"
    if kernel.compiler and not kernel.compiler.isidentifier():
        yield "has a compiler whose name is not one word"
    if kernel.code is not None and kernel.code not in profile.code:
        yield "refers to code that is not in the profile"
    if kernel.shape and 0 in kernel.shape.grid + kernel.shape.block:
        yield "has a grid or block of size 0"
    names = kernel.metrics.keys() - kernel.units
    names.update(name for cost in kernel.lines for name in cost.metrics)
    for name in names - METRICS.keys():
        yield f"has the metric {name}, which this version of gpuwb does not know"
    tried = (timing for what_if in kernel.what_ifs for timing in (what_if.before, what_if.after) if timing)
    for timing in (*kernel.timings.values(), *tried):
        if not timing.samples_ns or not timing.count:
            yield "has a timing without samples"
        if not 1 <= timing.median_ns <= timing.max_ns or timing.min_ns > timing.median_ns:
            yield "has a median time that is under 1 ns or outside its own range"
    if kernel.ablation:
        if any(time_ns < 1 for time_ns in kernel.ablation.times_ns.values()):
            yield "has a variant that took under 1 ns"
        if any(fate.instructions < 1 for fate in kernel.ablation.lines):
            yield "has a line without instructions"
    if len({cost.line for cost in kernel.lines}) < len(kernel.lines):
        yield "has two costs for one line"
    if len({timed.line for timed in kernel.line_times}) < len(kernel.line_times):
        yield "has two times for one line"
    if sum(timed.share for timed in kernel.line_times) > 1 + ROUNDING:
        yield "has lines that take more than all of its time"
    if any(share > 1 for share in kernel.stalls.values()):
        yield "has a stall reason with a share over 1"
    if (sampled := kernel.sampled) and not (min(sampled.call, sampled.calls) >= 1 and 0 < sampled.time_share <= 1):
        yield "has a replayed call that stands for none"
    for region in kernel.regions:
        lengths = {len(region.turns or region.issue_cycles), len(region.issue_cycles), len(region.ready_cycles)}
        if not region.refusal and (len(lengths) > 1 or not all((*lengths, *region.turns, region.clock_mhz))):
            yield "has a region whose warps do not match, or that has no clock"
    for site in kernel.sites:
        for problem in _site_problems(site):
            yield f"has an access at line {site.line.number} {problem}"
    for what_if in kernel.what_ifs:
        for problem in _what_if_problems(what_if):
            yield f"has a what-if {problem}"


def _timeline_problems(timeline: Timeline, kernel_ids: set[str]) -> Iterator[str]:
    import numpy as np

    from workbench.model.timeline import HOST, Activity, unpack

    count = 0
    for chunk in timeline.chunks:
        try:
            events = unpack([chunk])
        except WorkbenchError as error:
            yield str(error)
            return
        count += len(events)
        if count > min(timeline.events, 2 * MOST_EVENTS):
            break
        streams = events["stream"]
        if _has_event_outside(events, timeline.wall_ns):
            yield "its timeline has an event outside the run"
        if ((streams < HOST) | (streams >= timeline.events)).any():
            yield "its timeline has an event on no stream"
        if any(
            what < min(Activity) or (what >= 0 and str(what) not in kernel_ids) for what in np.unique(events["what"])
        ):
            yield "its timeline has an event of no kernel"
    if count != timeline.events:
        yield "its timeline has not the number of events that it claims"


def _site_problems(site: Site) -> Iterator[str]:
    active = [lane for lane in site.lanes if lane is not None]
    if not 1 <= site.needed <= site.transactions or site.requests < 1 or site.lane_transactions < 1:
        yield "whose requests and transactions do not add up"
    if not 1 <= site.width_bytes <= WIDEST_BYTES:
        yield f"that is {site.width_bytes} bytes wide"
    if len(site.lanes) != WARP_SIZE or not active:
        yield f"without {WARP_SIZE} lanes, of which one is active"
    elif max(active) >= FARTHEST_BYTES:
        yield "whose lanes lie too far apart"


def _what_if_problems(what_if: WhatIf) -> Iterator[str]:
    cap = what_if.change.max_registers
    if what_if.change.auto or (cap is None) == (what_if.change.prefer is None):
        yield "that is not one change"
    elif cap is not None and not LEAST_REGISTERS <= cap <= MOST_REGISTERS:
        yield f"with a cap of {cap} registers"
    if (what_if.before is None) != (what_if.after is None):
        yield "with only one of its two timings"


def _number_problems(value: object, name: str) -> Iterator[str]:
    """Check that every number is in range for a size, a count, a time or a ratio."""
    if isinstance(value, int | float):
        if not (value == 0 or 1 / LARGEST < value < LARGEST):
            yield f"{name} is negative or out of range"
    elif isinstance(value, Struct):
        for field in value.__struct_fields__:
            if field not in _UNCHECKED:
                yield from _number_problems(getattr(value, field), name if field == "value" else field)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _number_problems(item, key)
    elif isinstance(value, tuple) and value:
        # Only the extremes of a long row of samples need a look.
        is_samples = name in ("samples_ns", "issue_cycles", "ready_cycles", "turns")
        items = (min(value), max(value)) if is_samples else value
        for item in items:
            yield from _number_problems(item, name)
