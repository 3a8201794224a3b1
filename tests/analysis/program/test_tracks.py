from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.profiles import launches
from workbench.analysis.program import tracks as module
from workbench.analysis.program.tracks import ALL, Tracks
from workbench.model.timeline import EVENT, HOST, Activity, pack

EVENTS = st.lists(st.tuples(st.integers(0, 150), st.integers(1, 60), st.integers(0, 2), st.integers(0, 2)), min_size=1)


def indexed(*chunks, earlier=None):
    return Tracks(tuple(pack(np.array(chunk, EVENT)) for chunk in chunks), earlier)


@given(EVENTS, st.integers(0, 100), st.sampled_from([ALL, 0, 1]))
def test_a_columns_busy_share_is_that_of_its_nanoseconds(events, left_ns, track):
    ran = np.zeros(400, bool)
    for start_ns, duration_ns, _, stream in events:
        ran[start_ns : start_ns + duration_ns] |= track in (ALL, stream)
    columns = indexed(events).columns(track, left_ns, left_ns + 100, 10)
    assert columns.busy == approx(ran[left_ns:][:100].reshape(10, 10).mean(axis=1))


@given(EVENTS, st.integers(0, 250))
def test_the_nearest_event_is_found_even_behind_shorter_ones(events, time_ns):
    distances_ns = [max(start - time_ns, time_ns - start - duration, 0) for start, duration, _, _ in events]
    assert indexed(events).nearest(ALL, time_ns).distance_ns(time_ns) == min(distances_ns)


def test_a_crowded_column_shows_what_takes_its_time_not_what_is_called_most():
    tracks = indexed(launches(100, 800, 1000, what=1), launches(100, 20, 1000, start_ns=850), [(10**5, 5, 0, 0)])
    assert tracks.columns(0, 0, 10**5, 4).what == [1] * 4


def test_stepping_visits_the_gpus_work_in_order_whatever_the_order_of_the_chunks():
    with mock.patch.object(module, "_BLOCK_BYTES", 1):
        tracks = indexed(
            [(50, 5, 0, 1), (70, 9, Activity.TO_HOST, 0)], [(10, 5, 1, 0), (20, 9, Activity.COMPILING, HOST)]
        )
    assert [tracks.neighbour(time_ns, True).start_ns for time_ns in (0, 10, 50)] == [10, 50, 70]
    assert (tracks.neighbour(50, False).start_ns, tracks.neighbour(10, False)) == (10, None)
    assert (tracks.streams, tracks.kernels_span_ns) == ([0, 1], (10, 55))


def test_a_run_that_grows_has_only_its_new_events_indexed():
    first, second = launches(10, 50, 100), launches(10, 50, 100, start_ns=1000)
    with mock.patch.object(module, "_BLOCK_BYTES", 1), mock.patch.object(module, "unpack", wraps=module.unpack) as read:
        grown = indexed(first, second, earlier=indexed(first))
    assert read.call_count == 2
    assert grown.columns(0, 0, 2000, 3).busy == approx([0.5] * 3, abs=0.05)
