"""A trace's timeline, and the figures that need it."""

import re

import numpy as np
from msgspec.structs import replace

from workbench.analysis.program.overlap import covered_ns, shared_ns, split_ns
from workbench.analysis.program.weighting import LEAST_OVERLAP
from workbench.importers.records import CallTable
from workbench.importers.table.numbers import Places, Values
from workbench.model.profile import Copies, Direction, Figure, Run, Timeline
from workbench.model.timeline import COPIES, EVENT, Activity, Events, pack

_COPY = re.compile(  # a bare memcpy or memset32 is a kernel's name
    r"\[(?:CUDA )?(?:Unified Memory )?mem(?:cpy|set)\b.*\]|CUDA mem(?:cpy|set)(?: .*)?"
    r"|mem(?:copy|cpy|set) .+|memcpy[hda]to[hda](?:async)?(?: .*)?",
    re.IGNORECASE,
)
_MOST_SIZE_ERROR = 0.01  # of the bytes
_LONGEST_NS = 2**53


def copy_activity(name: str) -> Activity | None:
    """Tell from a row's name which way it copies, or return None if it is not a copy or a fill."""
    if not _COPY.fullmatch(name):
        return None
    if re.search(r"hto[da]|host-to-[da]", name, re.IGNORECASE):
        return Activity.TO_DEVICE
    if re.search(r"[da]toh|[ey]-to-host", name, re.IGNORECASE):
        return Activity.TO_HOST
    return Activity.ON_DEVICE


def with_timeline(run: Run, calls: CallTable, durations_ns: Values, ids: Places, gpu: tuple[str, str]) -> Run:
    """Add a trace's timeline to a run, with the busy times that follow from it.

    `ids` holds the kernel of each row, or -1. The timeline runs from the first GPU work to the last.
    """
    assert calls.starts_ns is not None
    copies = [(copy_activity(each.name) or 0) if each.gpu == gpu else 0 for each in calls.launches]
    what = np.where(ids >= 0, ids, np.array(copies)[calls.which])
    timed = calls.starts_ns + durations_ns < _LONGEST_NS
    if not timed[ids >= 0].all():
        return replace(run, notes=(*run.notes, "There is no timeline, since some kernels lack a start or a duration."))
    rows = np.flatnonzero(timed & ((ids >= 0) | (what < 0)))
    if not rows.size:
        return run
    rows = rows[np.argsort(calls.starts_ns[rows], kind="stable")]
    streams = np.unique([each.stream for each in calls.launches], return_inverse=True)[1][calls.which[rows]]
    events = np.empty(len(rows), EVENT)
    events["start_ns"], events["duration_ns"] = calls.starts_ns[rows].round(), durations_ns[rows].round()
    events["what"], events["stream"] = what[rows], (np.cumsum(np.bincount(streams) > 0) - 1)[streams]
    if _is_too_coarse(events):
        note = "There is no timeline, since the start times are rounded too coarsely. nvprof -u ns --csv keeps them."
        return replace(run, notes=(*run.notes, note))
    events["start_ns"] -= events["start_ns"][0]
    wall_ns = int((events["start_ns"] + events["duration_ns"]).max())
    sizes = np.full(len(rows), np.nan) if calls.sizes_bytes is None else calls.sizes_bytes[rows]
    moved = _sum_copies(events, sizes, calls.size_error_bytes)
    unpinned = np.array([each.pageable for each in calls.launches])[calls.which[rows]]
    pageable = _sum_copies(events[unpinned], sizes[unpinned], calls.size_error_bytes)
    starts, durations, kernel_ids, kernel_streams = (events[name][events["what"] >= 0] for name in EVENT.names or ())
    split = split_ns([events], wall_ns)
    del split["compiling"], split["capturing"]
    stream_count = len(np.flatnonzero(np.bincount(kernel_streams)))
    timeline = Timeline((pack(events),), len(events), wall_ns, moved, split, stream_count, pageable=pageable)
    busy_ns = np.bincount(kernel_ids, shared_ns(starts, durations), len(run.kernels)).clip(0).tolist()
    kernels = tuple(
        replace(kernel, metrics=kernel.metrics | {"busy_time_ns": Figure(time_ns, "derived")})
        for kernel, time_ns in zip(run.kernels, busy_ns, strict=True)
    )
    if not kernels:
        return replace(run, timeline=timeline)
    span_ns = int((starts + durations).max() - starts.min())
    return replace(run, kernels=kernels, timeline=timeline, busy_ns=covered_ns(starts, durations), span_ns=span_ns)


def _sum_copies(events: Events, sizes: Values, size_error_bytes: float) -> dict[Direction, Copies]:
    """Add up the number, bytes and time of the copies in each direction."""
    copies = {}
    for direction, activity in COPIES.items():
        chosen = events["what"] == activity
        if chosen.any():
            size_bytes = _total_bytes(sizes[chosen], size_error_bytes)
            copies[direction] = Copies(int(chosen.sum()), size_bytes, int(events["duration_ns"][chosen].sum()))
    return copies


def _total_bytes(sizes: Values, error: float) -> int:
    """Add up copies' sizes, or return 0 if the total is unknown, as it is for small copies with rounded sizes."""
    return round(sizes.sum()) if error * len(sizes) <= _MOST_SIZE_ERROR * sizes.sum() else 0


def _is_too_coarse(events: Events) -> bool:
    """Tell whether start times are rounded too much for a timeline.

    nvprof gives a start to six figures, which can make one stream's short kernels seem to overlap.
    """
    if (events["start_ns"][-20:] % 100).any():
        return False
    ordered = events[np.argsort(events["stream"], kind="stable")]
    starts, durations, streams = ordered["start_ns"], ordered["duration_ns"], ordered["stream"]
    same_stream = streams[:-1] == streams[1:]
    overlaps_ns = np.where(same_stream, ((starts + durations)[:-1] - starts[1:]).clip(0), 0)
    return bool(overlaps_ns.sum() > LEAST_OVERLAP * durations.sum())
