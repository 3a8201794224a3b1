"""Shares out time among events that overlap."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.model.profile import Spent
from workbench.model.timeline import COPIES, EVENT, Activity, Events, unpack

STRETCH = 2**16  # events
_NEVER = np.iinfo(np.int64).max

# An instant goes to the first of these that has an event then.
_CLAIMS: dict[Spent, tuple[Activity, ...]] = {
    "kernels": (Activity.OTHER_KERNEL,),
    "copies": tuple(COPIES.values()),
    "compiling": (Activity.COMPILING,),
    "capturing": (Activity.CAPTURING,),
}


def split_at_idle(chunks: Sequence[bytes]) -> Iterator[Events]:
    """The events in order of start, cut where nothing runs. Figures add up over these, which take little memory."""
    firsts_ns = [unpack([chunk])["start_ns"].min(initial=_NEVER) for chunk in chunks[1:]]
    horizons_ns = np.minimum.accumulate([_NEVER, *reversed(firsts_ns)])[::-1]  # no later chunk has an earlier event
    held: list[Events] = []
    count, due = 0, STRETCH
    for chunk, horizon_ns in zip(chunks, horizons_ns, strict=False):
        held.append(unpack([chunk]))
        count += len(held[-1])
        if count < due and horizon_ns != _NEVER:
            continue
        events = np.concatenate([part.view(f"V{EVENT.itemsize}") for part in held]).view(EVENT)  # whole, not by field
        held.clear()
        events = events.take(np.argsort(events["start_ns"], kind="stable"))
        reached_ns = np.maximum.accumulate(events["start_ns"] + events["duration_ns"])
        quiet = np.flatnonzero(reached_ns <= np.append(events["start_ns"][1:], _NEVER).clip(max=horizon_ns))
        cut = quiet[-1] + 1 if len(quiet) else 0
        if cut:
            yield events[:cut]
        held, count = [events[cut:]], len(events) - cut
        due = max(STRETCH, 2 * count)


def covered_ns(starts_ns: NDArray[np.int64], durations_ns: NDArray[np.int64]) -> int:
    """The time in which at least one ran. Starts and ends can be sorted apart: only their counts matter."""
    starts, ends = np.sort(starts_ns, kind="stable"), np.sort(starts_ns + durations_ns, kind="stable")
    return int((ends - np.maximum(starts, np.concatenate([starts[:1], ends[:-1]]))).clip(0).sum())


def shared_ns(starts_ns: NDArray[np.int64], durations_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Each event's part of the covered time: every instant is divided equally among those running."""
    count = len(starts_ns)
    if covered_ns(starts_ns, durations_ns) == durations_ns.sum():
        return durations_ns.astype(float)
    edges = np.concatenate([starts_ns, starts_ns + durations_ns])
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.where(order < count, np.int32(1), np.int32(-1)), dtype=np.int32)[:-1]
    each = np.zeros(2 * count)  # what one event running all along would have had, up to each edge
    each[order[1:]] = np.cumsum(np.diff(edges[order]) / running.clip(1))
    return each[count:] - each[:count]


def split_ns(parts: Iterable[Events], wall_ns: int) -> dict[Spent, int]:
    """The recorded part of the wall time, by what it went on. The parts must not overlap."""
    split, taken_ns = dict.fromkeys(_CLAIMS, 0), 0
    for events in parts:
        what = events["what"]
        claimed = what == Activity.UNRECORDED
        total_ns = covered_ns(events["start_ns"][claimed], events["duration_ns"][claimed])
        claimed |= what >= 0
        for spent, activities in _CLAIMS.items():
            claimed |= np.isin(what, activities)
            before_ns, total_ns = total_ns, covered_ns(events["start_ns"][claimed], events["duration_ns"][claimed])
            split[spent] += total_ns - before_ns
        taken_ns += total_ns
    return split | {"idle": max(0, wall_ns - taken_ns)}
